"""Reading only the rows of a time window: by Parquet's statistics where tasks read files, and else by a Spark filter.

Both may let through rows that are outside the window, which packing then drops.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Any

import pyarrow as pa

from sparklr.data.arrays import as_microseconds
from sparklr.data.spec import Split
from sparklr.errors import InputError
from sparklr.spark.parquet.files import Extent, NotDirect, open_file
from sparklr.spark.parquet.plan import pool_for

OUTSIDE = "outside the window"
_DAY = 86_400 * 10**6
_EPOCH = datetime(1970, 1, 1)
# Earlier times depend on the calendar of the file's writer, and later ones overflow Python's.
_SAFE = -25_000 * _DAY, 2_900_000 * _DAY


@dataclass(frozen=True)
class TimeRange:
    """What a footer tells of one row group's times. They are in microseconds, and infinite where it tells nothing."""

    extent: Extent
    n_rows: int
    n_missing: int = 0
    earliest: float = -math.inf
    latest: float = math.inf


def time_ranges(files: Sequence[Extent], column: str) -> list[TimeRange]:
    try:
        with pool_for(files) as pool:
            return [group for groups in pool.map(lambda file: list(_ranges(file, column)), files) for group in groups]
    except (OSError, pa.ArrowException) as error:
        raise NotDirect(type(error).__name__) from None


def _ranges(file: Extent, column: str) -> Iterator[TimeRange]:
    if not (size := file.size or file.current_stamp()[0]):
        return
    with open_file(file) as opened:
        footer, paths = opened.metadata, opened.reader.column_paths
    for index in range(footer.num_row_groups):
        group = footer.row_group(index)
        extent = replace(file, row_groups=(index,), size=size * group.num_rows // max(footer.num_rows, 1) + 1)
        times = TimeRange(extent, group.num_rows)
        stats = group.column(paths.index([column])).statistics if [column] in paths else None
        with suppress(InputError, ValueError, OverflowError, pa.ArrowException):
            if column in file.partition:
                value = file.partition[column]
                times = _bounded(times, group.num_rows * (value is None), value, value)
            elif stats and stats.has_null_count and (stats.has_min_max or stats.null_count == group.num_rows):
                times = _bounded(times, stats.null_count, stats.min, stats.max)
        yield times


def _bounded(times: TimeRange, n_missing: int, least: Any, greatest: Any) -> TimeRange:
    if n_missing == times.n_rows:
        return replace(times, n_missing=n_missing, earliest=math.inf, latest=-math.inf)
    # Text does not sort as its times do, as it may have time zones.
    if not (isinstance(least, date) or (isinstance(least, str) and least == greatest)):
        return times
    earliest, latest = as_microseconds(pa.array([least, greatest]), "")
    return replace(times, n_missing=n_missing, earliest=earliest, latest=latest)


@dataclass(frozen=True)
class Window:
    """The times, in microseconds, from ``start`` up to but not including ``end``. One of them may be infinite."""

    column: str
    start: float
    end: float

    @classmethod
    def of(cls, split: Split | None) -> "Window | None":
        """Return the window that holds both the training rows and the holdout, or None if there is no limit."""
        if split is None or split.by != "time":
            return None
        spans = [span for span in (split.train, split.holdout) if span.start is None or span.start != span.end]
        start = min((-math.inf if span.start is None else span.start for span in spans), default=-math.inf)
        end = max((math.inf if span.end is None else span.end for span in spans), default=math.inf)
        start, end = start if _SAFE[0] < start < _SAFE[1] else -math.inf, end if _SAFE[0] < end < _SAFE[1] else math.inf
        return cls(split.column, start, end) if math.isfinite(start) or math.isfinite(end) else None

    def prune(self, ranges: Sequence[TimeRange]) -> tuple[list[Extent], Counter[str]]:
        """Return the row groups that may have rows in the window, and the others' rows by why they are dropped."""
        kept, dropped = [], Counter[str]()
        for group in ranges:
            if group.latest >= self.start and group.earliest < self.end:
                kept.append(group.extent)
            else:
                dropped.update({"no time": group.n_missing, OUTSIDE: group.n_rows - group.n_missing})
        return kept, +dropped

    def condition(self, column: str, sql_type: str) -> str:
        """Return SQL that keeps the window's rows, and those with no time so that they are counted."""
        if sql_type.startswith(("date", "timestamp")):
            return f"{column} is null or {self._compared(column, sql_type)}"
        # Text that is no ISO 8601 time is kept, to be refused. A time of day or a zone can move text to another day.
        padded = replace(self, start=self.start - _DAY, end=self.end + 2 * _DAY)
        return (
            f"case when {column} rlike '^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}$' then {self._compared(column, 'string')} "
            f"when {column} rlike '^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}[T ]' then {padded._compared(column, 'string')} "
            "else true end"
        )

    def _compared(self, column: str, sql_type: str) -> str:
        # Spark rounds a bound down to a file's unit before it skips row groups, which is safe only for these tests.
        bounds = [(">", self.start), ("<=", self.end)]
        return " and ".join(f"{column} {test} {_last_before(at, sql_type)}" for test, at in bounds if math.isfinite(at))


def _last_before(moment: float, sql_type: str) -> str:
    """Return, in SQL, the type's last value before this moment."""
    microseconds = math.ceil(moment) - 1
    if sql_type == "timestamp":
        return f"timestamp_micros({microseconds})"
    if sql_type == "timestamp_ntz":
        return f"timestamp_ntz '{_EPOCH + timedelta(microseconds=microseconds)}'"
    day = _EPOCH.date() + timedelta(microseconds // _DAY)
    return f"date '{day}'" if sql_type == "date" else f"'{day}'"
