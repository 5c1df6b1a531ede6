"""Time in periods, and what is counted in each. Periods are numbered from 1970, so every run agrees on them."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from sparklr.data.spec import Split

HOUR = 3_600_000_000.0
DAY = 24 * HOUR
MOST_PERIODS = 1100
# With no champion's history, only this many of the latest periods are checked.
RECENT_PERIODS = 28
# Features are checked period by period in this many of the latest, and of the first that the champion has not seen.
SINGLE_PERIODS = 14


@dataclass(frozen=True)
class Clock:
    """Divides time into days in UTC, or hours if the holdout is shorter than a day. A holdout by id has one period."""

    length: float | None  # microseconds
    last: int = 0

    @classmethod
    def of(cls, split: Split) -> "Clock":
        start, end = split.holdout.start, split.holdout.end
        if split.by == "id" or start is None or end is None:
            return cls(None)
        length = DAY if end - start >= DAY else min(HOUR, end - start)
        return cls(length, math.ceil(end / length) - 1)

    @property
    def week(self) -> int:
        return round(7 * DAY / (self.length or DAY))

    @property
    def cycles(self) -> tuple[int, ...]:
        """The lengths of the seasonal cycles, in periods: the week and, for hours, the day."""
        return (7,) if self.length in (None, DAY) else (self.week, self.week // 7)

    def periods(self, position: np.ndarray) -> np.ndarray:
        return np.zeros(len(position), np.int64) if self.length is None else (position // self.length).astype(np.int64)

    def on_weekend(self, period: int) -> bool:
        return self.length is not None and self._start(period).weekday() >= 5

    def during(self, periods: Iterable[int]) -> str:
        """Describe the periods, as in "on 2024-03-05", or "from 2024-03-05 to 2024-03-09"."""
        if self.length is None or not (ordered := sorted(set(periods))):
            return "in the table"
        shape = "%Y-%m-%d" if self.length == DAY else "%Y-%m-%d %H:%M"
        first, last = (self._start(period).strftime(shape) for period in (ordered[0], ordered[-1]))
        if len(ordered) <= 2:
            return f"on {first}" if first == last else f"on {first} and {last}"
        unbroken = ordered[-1] - ordered[0] < len(ordered)
        return f"{'' if unbroken else f'in {len(ordered)} periods '}from {first} to {last}"

    def _start(self, period: int) -> datetime:
        return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=period * (self.length or 0))


@dataclass(frozen=True)
class LabelCounts:
    effective_rows: float  # Kish's effective sample size, (Σw)² / Σw²
    shares: dict[str, float]  # of each class


@dataclass(frozen=True)
class Period:
    rows: float  # a row with a frequency weight counts for that many
    covered: float  # the share of the period that lies inside the window
    labels: LabelCounts
    # Per class, among a sample of the distinct rows: how many there are, and how many occur only once.
    repeats: dict[str, tuple[int, int]]


def periods_to_check(now: Iterable[int], seen: Collection[int]) -> list[int]:
    """Return the periods of ``now`` that the champion's history reaches back to or, with no history, the latest."""
    return [period for period in now if period >= min(seen)] if seen else list(now)[-RECENT_PERIODS:]
