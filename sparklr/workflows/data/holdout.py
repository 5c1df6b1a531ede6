"""Which rows train, and which are held out."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from sparklr.data.block import Block, training_blocks
from sparklr.data.spec import ModelSpec, Span, Split
from sparklr.errors import InputError
from sparklr.settings.training import FitSettings
from sparklr.tables.base import Table

_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_RECENT_TRIES = 4
_DAY = 86_400e6


def as_moment(position: float) -> datetime:
    return _EPOCH + int(position) * _TICK


def as_text(position: float) -> str:
    return as_moment(position).isoformat(timespec="seconds")


def microseconds(length: timedelta | None) -> float | None:
    return None if length is None else length / _TICK


def without_holdout(split: Split) -> Split:
    """Return the split that trains on the held-out rows too."""
    if split.by == "id":
        return Split(split.column, "id", Span(), Span(0, 0))
    end = split.holdout.end
    return Split(split.column, "time", Span(split.train.start, end), Span(end, end))


def choose_split(selection: Table, settings: FitSettings, since: float | None = None) -> Split | None:
    """``since`` is a time before which the latest row is unlikely to be."""
    if settings.id is not None:
        return Split(settings.id, "id", Span(settings.holdout_share), Span(None, settings.holdout_share))
    if settings.time is None:
        return None
    end = _latest(selection, settings, since) + 1 if settings.as_of is None else (settings.as_of - _EPOCH) / _TICK
    start = None if settings.window is None else end - settings.window / _TICK
    end -= microseconds(settings.label_delay) or 0
    if settings.label_delay and end % _DAY > 1 and selection.sql_type(settings.time) == "date":
        # A date's rows may be from its last moment.
        end -= end % _DAY
    cut = end - settings.holdout_length / _TICK
    return Split(settings.time, "time", Span(start, cut), Span(cut, end))


def _latest(selection: Table, settings: FitSettings, since: float | None) -> float:
    """Return the latest time of a row that has a label. The newest rows often have none yet."""
    assert settings.time is not None
    recent = _recent_starts(selection, settings.time, settings.window) if since is None else [since]
    if not recent and (known := selection.latest_time(settings.time, settings.label)) is not None:
        return known
    for start in [*recent, None]:
        spec = ModelSpec((), settings.label, split=Split(settings.time, "time", Span(start), Span(0, 0)))
        with selection.blocks(spec, once=True) as blocks:
            if latest := blocks.aggregate(_latest_time):
                return max(latest)
    raise InputError(f"There are 0 rows with both a label and a time in {settings.time!r}.")


def _recent_starts(selection: Table, time: str, window: timedelta | None) -> list[float]:
    """Return a few times, latest first, after which to look for a labelled row, so that no older rows are read."""
    if window is None:
        return []
    bounds, starts = [part for part in selection.time_bounds(time) if math.isfinite(part[1])], [math.inf]
    for _ in range(_RECENT_TRIES):
        end = max((min(latest, starts[-1]) for earliest, latest in bounds if earliest < starts[-1]), default=math.inf)
        if math.isfinite(end):
            starts.append(end + 1 - window / _TICK)
    return starts[1:]


def _latest_time(blocks: Iterable[Block]) -> list[float]:
    return sorted(float(block.position.max()) for block in training_blocks(blocks) if block.position is not None)[-1:]
