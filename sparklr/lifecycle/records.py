"""The records of a store. Every record is one small JSON file that never changes."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any, Literal, TypeVar

from pydantic import TypeAdapter

from sparklr.errors import InputError
from sparklr.storage.location import Location

# The newest format. A record is marked with the oldest one that can hold it, so that older readers go on working.
FORMAT_VERSION = 2

# "held" passed and waits for a person, and "approved" is that person's promotion. Both came with format 2.
Kind = Literal["promoted", "rejected", "rollback", "held", "approved"]

Record = TypeVar("Record")


@dataclass(frozen=True)
class Version:
    """One run's model, and what was decided about it."""

    number: int
    run_id: str
    created: datetime
    as_of: datetime | None  # where the run's data ends
    promoted: bool  # by its own run; a later rollback or approval does not change this
    champion: int | None  # the version it was judged against
    reasons: tuple[str, ...]
    details: dict[str, Any]
    files: dict[str, str]  # name to SHA-256

    @property
    def age_days(self) -> float:
        return (datetime.now(UTC) - self.created).total_seconds() / 86400

    @property
    def age_text(self) -> str:
        days = self.age_days
        return f"{days:.1f} days ago" if days >= 1 else f"{24 * days:.1f} hours ago" if days >= 1 / 240 else "just now"


@dataclass(frozen=True)
class Event:
    """One entry of the log. It includes the state after it, so a reader needs only the newest."""

    position: int
    kind: Kind
    time: datetime
    version: Version | None  # None for a rollback or an approval
    current: int | None
    n_versions: int
    since: datetime | None  # from when `current` counts as in service
    ordered_from: int  # `since` never falls between that position and this one

    @property
    def format_version(self) -> int:
        return 2 if self.kind in ("held", "approved") else 1


@dataclass(frozen=True)
class Claim:
    """Ties a run id to its settings."""

    run_id: str
    fingerprint: dict[str, str]  # a hash per setting
    log_length: int  # when the run began, so its decision can only come later
    as_of: datetime | None = None  # where the first attempt's data ended, so that a retry sees the same span


@dataclass(frozen=True)
class Marker:
    """Marks a folder as a store."""

    created: datetime


def in_utc(time: datetime) -> datetime:
    return time.replace(tzinfo=UTC) if time.tzinfo is None else time.astimezone(UTC)


def encode(record: object, indent: int | None = 1) -> bytes:
    fields = json.loads(_adapter(type(record)).dump_json(record))
    marked = {"format_version": getattr(record, "format_version", 1), **fields}
    return (json.dumps(marked, indent=indent) + "\n").encode()


def create(location: Location, record: object) -> bool:
    """Write a record unless one is there, and say whether this one was written."""
    try:
        location.write(encode(record), replace=False)
    except FileExistsError:
        return False
    return True


def read(location: Location, kind: type[Record]) -> Record:
    try:
        data = location.read_bytes()
    except FileNotFoundError:
        raise InputError(f"The store's record {location} is missing. Restore it from a backup.") from None
    return decode(data, kind, location)


def decode(data: bytes, kind: type[Record], location: Location) -> Record:
    try:
        fields = json.loads(data)
        if fields["format_version"] <= FORMAT_VERSION:
            return _adapter(kind).validate_python(fields)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"The store's record {location} is damaged. Restore it from a backup.") from None
    raise InputError(
        f"{location} has format {fields['format_version']}, and this sparklr reads up to {FORMAT_VERSION}. "
        "Upgrade sparklr."
    )


_adapter: Any = cache(TypeAdapter)
