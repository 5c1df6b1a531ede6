"""A store's append-only log. Creating entry N + 1 if it is absent is the only way anything is decided."""

import re
from bisect import bisect_left, bisect_right
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from sparklr.lifecycle import records
from sparklr.lifecycle.records import Event, Kind, Version
from sparklr.storage.location import Location

_NAME = re.compile(r"([0-9]{8})\.json")
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_READERS = 8

# The state before the first entry.
START = Event(0, "rejected", _LONG_AGO, None, current=None, n_versions=0, since=None, ordered_from=0)


class Log:
    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._known = {0: START}

    def __getitem__(self, position: int) -> Event:
        if position not in self._known:
            self._known[position] = records.read(self._file(position), Event)
        return self._known[position]

    def newest(self) -> Event:
        matches = filter(None, map(_NAME.fullmatch, self._folder.list()))
        return self[max((int(match[1]) for match in matches), default=0)]

    def read(self, positions: range) -> list[Event]:
        # On an object store the time goes on waiting for replies.
        with ThreadPoolExecutor(1 if self._folder.is_local else _READERS) as pool:
            return list(pool.map(self.__getitem__, positions))

    def append(self, event: Event) -> bool:
        """False when another writer took the position first."""
        return records.create(self._file(event.position), event)

    def version(self, number: int, newest: Event) -> Version:
        # Only rollbacks and approvals push a version's entry beyond the position of its own number.
        last = number + newest.position - newest.n_versions
        position = bisect_left(range(last), number, lo=number, key=lambda at: self[at].n_versions)
        version = self[position].version
        assert version is not None
        return version

    def current_at(self, time: datetime, newest: Event) -> int | None:
        """Return the version in service at `time`, by a binary search of each range of entries that is in order."""
        last = newest.position
        while last >= 0:
            first = self[last].ordered_from
            after = bisect_right(range(last + 1), time, lo=first, key=lambda at: self[at].since or _LONG_AGO)
            if after > first:
                return self[after - 1].current
            last = first - 1
        return None

    def _file(self, position: int) -> Location:
        return self._folder / f"{position:08d}.json"


def decision_after(previous: Event, version: Version, held: bool = False) -> Event:
    if not version.promoted:
        return _after(previous, "held" if held else "rejected", version, previous.current, previous.since)
    return _after(previous, "promoted", version, version.number, version.as_of or version.created)


def choice_after(previous: Event, kind: Kind, to: int) -> Event:
    """Make the entry for a person's choice of the version to serve."""
    return _after(previous, kind, None, to, datetime.now(UTC))


def _after(previous: Event, kind: Kind, version: Version | None, current: int | None, since: datetime | None) -> Event:
    position = previous.position + 1
    in_order = (since or _LONG_AGO) >= (previous.since or _LONG_AGO)
    return Event(
        position=position,
        kind=kind,
        time=version.created if version else datetime.now(UTC),
        version=version,
        current=current,
        n_versions=version.number if version else previous.n_versions,
        since=since,
        ordered_from=previous.ordered_from if in_order else position,
    )
