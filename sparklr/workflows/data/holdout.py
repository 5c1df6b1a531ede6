"""Which rows train, and which are held out."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from sparklr.data.block import Block, training_blocks
from sparklr.data.spec import ModelSpec, Span, Split
from sparklr.errors import InputError
from sparklr.settings.training import FitSettings
from sparklr.tables.base import Table

_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def as_moment(position: float) -> datetime:
    return _EPOCH + int(position) * _TICK


def microseconds(length: timedelta | None) -> float | None:
    return None if length is None else length / _TICK


def without_holdout(split: Split) -> Split:
    """Return the split that trains on the held-out rows too."""
    if split.by == "id":
        return Split(split.column, "id", Span(), Span(0, 0))
    end = split.holdout.end
    return Split(split.column, "time", Span(split.train.start, end), Span(end, end))


def choose_split(selection: Table, settings: FitSettings) -> Split | None:
    if settings.id is not None:
        return Split(settings.id, "id", Span(settings.holdout_share), Span(None, settings.holdout_share))
    if settings.time is None:
        return None
    end = _latest(selection, settings) + 1 if settings.as_of is None else (settings.as_of - _EPOCH) / _TICK
    start = None if settings.window is None else end - settings.window / _TICK
    end -= microseconds(settings.label_delay) or 0
    cut = end - settings.holdout_length / _TICK
    return Split(settings.time, "time", Span(start, cut), Span(cut, end))


def _latest(selection: Table, settings: FitSettings) -> float:
    """Return the latest time among the rows that have a label, which the newest ones often do not yet."""
    assert settings.time is not None
    spec = ModelSpec((), settings.label, split=Split(settings.time, "time", Span(), Span(0, 0)))
    with selection.blocks(spec, once=True) as blocks:
        latest = blocks.aggregate(_latest_time)
    if not latest:
        raise InputError(f"There are 0 rows with both a label and a time in {settings.time!r}.")
    return max(latest)


def _latest_time(blocks: Iterable[Block]) -> list[float]:
    return sorted(float(block.position.max()) for block in training_blocks(blocks) if block.position is not None)[-1:]
