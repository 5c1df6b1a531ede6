"""A store of numbered model versions, one of which is in service.

    sparklr-store.json              marks the folder
    log/00000001.json               a decision, a rollback or an approval
    models/RUN/DIGEST/              a version's files
    runs/RUN/claim.json             the run's settings
    runs/RUN/checkpoints/

A model's files are written first, under a name that depends on their contents. One log entry then
numbers the version, records the decision and promotes, all at once. So whenever a run is stopped, it
has either done all of that or none of it.
"""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from sparklr.errors import InputError, listing
from sparklr.lifecycle import records
from sparklr.lifecycle.log import Log, choice_after, decision_after
from sparklr.lifecycle.records import Claim, Event, Kind, Marker, Version, in_utc
from sparklr.storage.backend import Data
from sparklr.storage.location import Location, StorageError, locate, redact

MARKER = "sparklr-store.json"

_DIGEST = re.compile(r"[0-9a-f]{32}")
_FILE_NAME = re.compile(r"\w[\w.-]*")


class ChampionChanged(Exception):
    """Another version went into service after the challenger was judged. Judge it against `current`."""

    def __init__(self, current: Version | None) -> None:
        super().__init__(current)
        self.current = current


def is_store(location: Location) -> bool:
    return (location / MARKER).exists()


def refuse_occupied(location: Location) -> None:
    """Refuse a folder that is neither a store nor free to become one."""
    # A fresh volume has lost+found, and a fresh checkout may have .gitkeep.
    others = [name for name in location.list() if not name.startswith(".") and name != "lost+found"]
    # Asked last, since another first run may have made the store meanwhile.
    if others and not is_store(location):
        raise InputError(
            f"{location} is not a model store, and holds {listing(others, 3)}. Give a new or empty folder."
        )


class Store:
    def __init__(self, location: Location | str | os.PathLike[str], create: bool = False) -> None:
        """Open a store. With `create`, a missing or empty folder becomes one."""
        self.location = locate(location)
        if not is_store(self.location):
            if not create:
                raise InputError(f"{self.location} is not a model store. `sparklr retrain --store` makes one.")
            refuse_occupied(self.location)
            records.create(self.location / MARKER, Marker(datetime.now(UTC)))
        records.read(self.location / MARKER, Marker)
        self._log = Log(self.location / "log")

    def current(self) -> Version | None:
        """The version in service, if any has been promoted."""
        return self._current(self._log.newest())

    def pick(self, version: int | None = None, as_of: datetime | None = None) -> Version:
        """The version with that number, or the one in service at `as_of`, or else the current one.

        A promotion counts from its run's `as_of`, so that replayed months answer as if they had run on
        time. Rollbacks, approvals, and promotions without an `as_of`, count from when they were made.
        """
        if version is not None and as_of is not None:
            raise InputError("Give either version or as_of, not both.")
        newest = self._log.newest()
        if version is None:
            version = newest.current if as_of is None else self._log.current_at(in_utc(as_of), newest)
        if version is None:
            when = "is in service" if as_of is None else f"was in service at {in_utc(as_of).isoformat()}"
            raise InputError(f"No model of {self.location} {when}. `sparklr history` lists its versions.")
        if not 1 <= version <= newest.n_versions:
            known = f"The newest is {newest.n_versions}." if newest.n_versions else "It has none yet."
            raise InputError(f"{self.location} has no version {version}. {known}")
        return self._log.version(version, newest)

    def history(self, last: int | None = None) -> list[Event]:
        """Every decision and rollback, or the `last` few, oldest first."""
        end = self._log.newest().position + 1
        return self._log.read(range(1 if last is None else max(1, end - last), end))

    def folder(self, version: Version) -> Location:
        """Where the version's files are: an ordinary model folder."""
        return self.location / "models" / _run_name(version.run_id) / _digest(version.files)

    def read(self, version: Version, name: str) -> bytes:
        """One of the version's files, checked to be what was judged."""
        file = self.folder(version) / name
        with suppress(FileNotFoundError):
            data = file.read_bytes()
            if sha256(data).hexdigest() == version.files.get(name):
                return data
        raise InputError(
            f"{file}, of version {version.number}, is missing or has changed. Restore it, or use another version."
        )

    def settings_of(self, version: Version) -> dict[str, str] | None:
        """The `fingerprint` of the settings that its run was given, unless its claim has been deleted."""
        file = self._run_folder(version.run_id) / "claim.json"
        return records.read(file, Claim).fingerprint if file.exists() else None

    def rollback(self, to: int, force: bool = False) -> Version:
        """Put a version back in service; with `force`, even one that was rejected."""
        version = self.pick(to)
        if not (version.promoted or force or any(event.current == to for event in self.history())):
            raise InputError(
                f"Version {to} was rejected or held, so there is no going back to it. `sparklr history` says why, "
                "and `sparklr promote`, or --force, puts it in service all the same."
            )
        return self._serve(version, "rollback")

    def promote(self, number: int) -> Version:
        """Put a version in service on a person's word, whatever its run decided."""
        return self._serve(self.pick(number), "approved")

    def _serve(self, version: Version, kind: Kind) -> Version:
        for name in version.files:
            self.read(version, name)
        while (newest := self._log.newest()).current != version.number:
            if self._log.append(choice_after(newest, kind, version.number)):
                break
        return version

    def claim(self, run_id: str, settings: Mapping[str, Any], as_of: datetime | None = None) -> "ClaimedRun":
        """Begin a run, or take it up again. Only hashes of the JSON-able `settings` are saved."""
        if not run_id.strip():
            raise InputError("The run id is empty. Give each run its own, such as the date it is scheduled for.")
        file = self._run_folder(run_id) / "claim.json"
        if not file.exists():
            records.create(file, Claim(_as_text(run_id), fingerprint(settings), self._log.newest().position, as_of))
        return self._run(self._run_folder(run_id), settings)

    def claimed(self, run_id: str, settings: Mapping[str, Any]) -> "ClaimedRun | None":
        """The run with that id, if one has begun. This writes nothing."""
        folder = self._run_folder(run_id)
        return self._run(folder, settings) if (folder / "claim.json").exists() else None

    def _run(self, folder: Location, settings: Mapping[str, Any]) -> "ClaimedRun":
        claim = records.read(folder / "claim.json", Claim)
        if changed := {name for name, _ in fingerprint(settings).items() ^ claim.fingerprint.items()}:
            raise InputError(
                f"Run {claim.run_id!r} was started with other settings: {listing(sorted(changed))}. "
                "Repeat it with the same settings, or give a new run id."
            )
        return ClaimedRun(self, self._log, claim, folder / "checkpoints")

    def _run_folder(self, run_id: str) -> Location:
        return self.location / "runs" / _run_name(_as_text(run_id))

    def _current(self, newest: Event) -> Version | None:
        return None if newest.current is None else self._log.version(newest.current, newest)


class ClaimedRun:
    """A claimed run id. Any number of processes may hold the same one, and it is decided once."""

    def __init__(self, store: Store, log: Log, claim: Claim, checkpoints: Location) -> None:
        self.id, self.as_of = claim.run_id, claim.as_of
        self.checkpoints = checkpoints
        self._store, self._log, self._claim = store, log, claim
        self._models = store.location / "models" / _run_name(self.id)

    def decision(self) -> Version | None:
        """What was recorded for this run, if it has finished."""
        decision = self._decision(self._log.newest())
        if decision:
            self._remove_other_attempts(decision)
        return decision

    def finish(
        self,
        files: Mapping[str, Data],
        *,
        champion: int | None,
        promote: bool,
        reasons: Sequence[str],
        as_of: datetime | None = None,
        details: Mapping[str, Any] | None = None,
        held: bool = False,
    ) -> Version:
        """Store the model with its decision, and return what is on record: the first to finish stands.

        `champion` is the version that the model was judged against. If that is no longer current,
        nothing is recorded and `ChampionChanged` is raised. `held` says that a model which is not promoted
        passed, and waits for a person.
        """
        if not files or not all(map(_FILE_NAME.fullmatch, files)):
            raise ValueError(f"A version needs files with plain names, not {list(files)}.")
        hashes = {name: sha256(data).hexdigest() for name, data in files.items()}
        stored = False
        while (decision := self._decision(newest := self._log.newest())) is None:
            if newest.current != champion:
                raise ChampionChanged(self._store._current(newest))
            if not stored:
                _write_files(self._models / _digest(hashes), files)
                stored = True
            version = Version(
                number=newest.n_versions + 1,
                run_id=self.id,
                created=datetime.now(UTC),
                as_of=as_of and in_utc(as_of),
                promoted=promote,
                champion=champion,
                reasons=tuple(map(redact, reasons)),
                details=_redacted(details or {}),
                files=hashes,
            )
            self._log.append(decision_after(newest, version, held))
        self._remove_other_attempts(decision)
        return decision

    def _decision(self, newest: Event) -> Version | None:
        for position in range(self._claim.log_length + 1, newest.position + 1):
            version = self._log[position].version
            if version and version.run_id == self.id:
                return version
        return None

    def _remove_other_attempts(self, decision: Version) -> None:
        """Safe only now that the run is decided, as no other attempt's files can ever be named again."""
        # Tidying must not fail a finished run, for instance where deleting is not allowed.
        with suppress(StorageError):
            for attempt in filter(_DIGEST.fullmatch, self._models.list()):
                if attempt != _digest(decision.files):
                    for name in (self._models / attempt).list():
                        (self._models / attempt / name).delete()
                    (self._models / attempt).remove_if_empty()


def _write_files(folder: Location, files: Mapping[str, Data]) -> None:
    for name, data in files.items():
        # The folder is named after the contents, so a file that is there is this file.
        with suppress(FileExistsError):
            (folder / name).write(data, replace=False)


def _redacted(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value


def _as_text(run_id: str) -> str:
    """A command line can hold bytes that are not text."""
    return run_id.encode(errors="backslashreplace").decode()


def fingerprint(settings: Mapping[str, Any]) -> dict[str, str]:
    return {name: _digest(value) for name, value in settings.items()}


def _run_name(run_id: str) -> str:
    """A name that is safe on any file system: a readable hint, and a hash that tells ids apart."""
    hint = re.sub(r"[^a-z0-9]+", "-", run_id.lower())[:48].strip("-")
    return f"{hint or 'run'}-{sha256(run_id.encode()).hexdigest()[:24]}"


def _digest(value: Any) -> str:
    # Redacted, so that renewing the credentials in a URI does not make it another setting.
    return sha256(redact(json.dumps(value, sort_keys=True, default=str)).encode()).hexdigest()[:32]
