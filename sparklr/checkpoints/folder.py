"""Checkpoints: one immutable Parquet file per saved iteration.

A file holds each model's weights in the solver's coordinates, with its iteration and step length. Hessians
and gradients are left out: the first pass after a resume rebuilds them from the rows, so a checkpoint can
only ever choose where the solver starts.
"""

import json
import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparklr.backports import PAGE_CHECKS, PAGE_CHECKSUMS
from sparklr.solvers.run import SolverRun
from sparklr.storage.location import Location, StorageError

log = logging.getLogger(__name__)

FORMAT = 1
_NAME = re.compile(r"([0-9a-f]{16})-([a-z0-9]+)-(\d{8,})\.parquet")
_KEPT = 3
# Saving waits until it would have taken no more than this share of the time since the last save.
_TIME_SHARE = 0.03


class Checkpoints:
    def __init__(self, folder: Location, fingerprint: str) -> None:
        """``fingerprint`` is a hash of the rows and the settings. Files with any other are never read."""
        self.folder, self._fingerprint = folder, fingerprint
        self._saved: dict[str, list[int]] = {}
        self._cost, self._saved_at = 0.0, 0.0

    def only_others_exist(self) -> bool:
        """Return whether the folder has checkpoints, and none of them is this fit's."""
        keys = {key for key, _, _ in self._listing()}
        return bool(keys) and self._fingerprint[:16] not in keys

    def restore(self, stage: str, runs: Sequence[SolverRun]) -> int | None:
        """Put the runs where the newest whole checkpoint of ``stage`` left them, and return its iteration."""
        found = [int(number) for key, name, number in self._listing() if (key, name) == (self._fingerprint[:16], stage)]
        self._saved[stage] = sorted(found)
        for iteration in sorted(found, reverse=True):
            try:
                self._read(self._file(stage, iteration), runs)
            except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
                log.warning("Passing over %s, which is damaged.", self._file(stage, iteration))
                self._saved[stage].remove(iteration)
            else:
                return iteration
        return None

    def save(self, stage: str, runs: Sequence[SolverRun], force: bool = False) -> None:
        saved, iteration = self._saved.setdefault(stage, []), max(run.iteration for run in runs)
        started = time.perf_counter()
        due = force or len(saved) < 2 or self._cost <= _TIME_SHARE * (started - self._saved_at)
        if not due or iteration <= max(saved, default=0):
            return
        try:
            self._file(stage, iteration).write(self._encoded(runs), replace=True, durable=False)
            saved.append(iteration)
            while len(saved) > _KEPT:
                self._file(stage, saved.pop(0)).delete()
        except StorageError as error:
            # The fit is worth more than its safety net.
            log.warning("A checkpoint was not saved. %s", error)
        self._saved_at = time.perf_counter()
        self._cost = self._saved_at - started

    def clear(self, others_too: bool = False) -> None:
        """Remove this fit's checkpoints, or those of every fit; never a file that is not a checkpoint."""
        with suppress(StorageError):
            for key, stage, number in self._listing():
                if others_too or key == self._fingerprint[:16]:
                    (self.folder / f"{key}-{stage}-{number}.parquet").delete()
            self.folder.remove_if_empty()

    def _listing(self) -> list[tuple[str, ...]]:
        return [match.groups() for match in map(_NAME.fullmatch, self.folder.list()) if match]

    def _file(self, stage: str, iteration: int) -> Location:
        return self.folder / f"{self._fingerprint[:16]}-{stage}-{iteration:08d}.parquet"

    def _encoded(self, runs: Sequence[SolverRun]) -> pa.Buffer:
        state = {
            "format": FORMAT,
            "fingerprint": self._fingerprint,
            "runs": [{"size": len(run.point), "iteration": run.iteration, "step": run.step} for run in runs],
        }
        table = pa.table(
            {"weight": np.concatenate([run.point for run in runs])}, metadata={"sparklr": json.dumps(state)}
        )
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="none", use_dictionary=False, **PAGE_CHECKSUMS)
        return sink.getvalue()

    def _read(self, file: Location, runs: Sequence[SolverRun]) -> None:
        table = pq.ParquetFile(pa.BufferReader(file.read_bytes()), **PAGE_CHECKS).read()
        state, weights = json.loads(table.schema.metadata[b"sparklr"]), table["weight"].to_numpy()
        sizes = [len(run.point) for run in runs]
        expected = (FORMAT, self._fingerprint, sizes, sum(sizes))
        if (
            state["format"],
            state["fingerprint"],
            [saved["size"] for saved in state["runs"]],
            len(weights),
        ) != expected:
            raise ValueError("not this fit's checkpoint")
        for run, saved, point in zip(runs, state["runs"], np.split(weights, np.cumsum(sizes)[:-1]), strict=True):
            run.point, run.iteration, run.step = point.copy(), saved["iteration"], saved["step"]
