"""Choosing the prior of an incremental run.

Each model records the time at which its training rows end, and a run reads on from its prior's. That is all the
state there is, so a retry, a rejection or a rollback can neither skip a row nor count one twice.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparklr.data.block import Block
from sparklr.data.spec import ModelSpec, Span
from sparklr.glm.dataset import Dataset
from sparklr.glm.prior import TooFewNewRows, UnusablePrior
from sparklr.lifecycle.records import Version
from sparklr.lifecycle.store import Store
from sparklr.model.fitted import FittedModel
from sparklr.settings.retraining import RetrainSettings
from sparklr.workflows.data.holdout import as_text, microseconds
from sparklr.workflows.data.loading import load
from sparklr.workflows.data.prior import end_of
from sparklr.workflows.models import given_model
from sparklr.workflows.validation import Champion, judged_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunRows:
    dataset: Dataset
    prior: int | None = None  # the version that stands for the earlier rows
    warnings: tuple[str, ...] = ()
    rows_before: int | None = None


@contextmanager
def load_run(data: Any, settings: RetrainSettings, store: Store | None, champion: Champion | None) -> Iterator[RunRows]:
    """Load the rows after the champion's or, if those are too few, after those of the prior that it had in turn."""
    warnings: tuple[str, ...] = ()
    for version, model in _ancestors(store, champion, settings) if store and champion and settings.incremental else ():
        number = version.number
        with ExitStack() as stack:
            try:
                if end_of(model) is None:
                    raise UnusablePrior("It was not trained by `time`.")
                dataset = stack.enter_context(load(data, settings, settings.segment, prior=model))
                _refuse_gap(dataset, settings)
            except TooFewNewRows as error:
                log.info("Going back from version %d. %s", number, error)
                continue
            except UnusablePrior as error:
                warnings = (f"The whole window was fitted, as version {number} cannot be the prior. {error}",)
                log.warning("%s", *warnings)
                break
            seen, rows_before = _rows_before(dataset)
            if (late := seen - (version.details.get("rows_before") or seen)) > 0:
                warnings = (
                    f"{late:,} rows arrived after version {number} had read their time, or `where` has changed. "
                    "The model has not seen them: run once without `incremental`. If rows come late, raise "
                    "`label_delay`.",
                )
            yield RunRows(dataset, number, warnings + _unlabelled(dataset, settings), rows_before)
            return
    with load(data, settings, settings.segment, prior=given_model(settings.prior)) as dataset:
        counted = _rows_before(dataset)[1] if settings.incremental else None
        yield RunRows(dataset, None, warnings + _unlabelled(dataset, settings), counted)


def _refuse_gap(dataset: Dataset, settings: RetrainSettings) -> None:
    """A break that keeps the champion in service must leave the window some day, as it does in any other job."""
    split, window = dataset.spec.split, microseconds(settings.window)
    assert split is not None and split.train.start is not None and split.holdout.end is not None
    if window and split.train.start < split.holdout.end + (microseconds(settings.label_delay) or 0) - window:
        raise UnusablePrior(f"Its rows end at {as_text(split.train.start)}, before the window starts.")


def _rows_before(dataset: Dataset) -> tuple[int, int]:
    """Count the table's rows before the prior's end, and before this fit's. Parquet's footers count the old ones."""
    split = dataset.spec.split
    assert split is not None and dataset.table is not None
    start = split.train.start if dataset.prior else split.train.end
    spec = ModelSpec((), split.column, split=replace(split, train=Span(start), holdout=Span(0, 0)))
    with dataset.table.blocks(spec, once=True) as blocks:
        older, new = blocks.aggregate(_count_before, split.train.end).tolist()
    return older, older + new


def _count_before(blocks: Iterable[Block], end: float) -> np.ndarray:
    counts = np.zeros(2, int)
    for block in blocks:
        counts += block.dropped["outside the window"], 0 if block.position is None else np.sum(block.position < end)
    return counts


def _ancestors(store: Store, champion: Champion, settings: RetrainSettings) -> Iterator[tuple[Version, FittedModel]]:
    version = champion.version
    yield version, champion.fitted
    while (number := version.details.get("prior")) is not None:
        version = store.pick(number)
        # A backfill need not open the many versions that came after it.
        if not (settings.as_of and version.as_of and version.as_of >= settings.as_of):
            yield version, judged_model(store, version)


def _unlabelled(dataset: Dataset, settings: RetrainSettings) -> tuple[str, ...]:
    count, split = dataset.statistics.row_counts.dropped["no label"], dataset.spec.split
    if not (count and settings.incremental and split and split.train.end):
        return ()
    return (
        f"{count:,} rows have no label, and those before {as_text(split.train.end)} will not be read again. If labels "
        "arrive late, raise `label_delay`.",
    )
