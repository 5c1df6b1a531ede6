"""Which rows train, which are held out, and how the training rows fall into folds."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

from sparklr.data.aggregator import Aggregator
from sparklr.data.positions import latest_position, sample_positions
from sparklr.data.rows import Fold, fold_weights
from sparklr.data.spec import ModelSpec, Span, Split
from sparklr.errors import InputError
from sparklr.settings.training import FitSettings
from sparklr.tables.base import Table
from sparklr.terms.encoded import Encoded, Encoding, Folding

_EPOCH, _TICK = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


def as_moment(position: float) -> datetime:
    return _EPOCH + int(position) * _TICK


def choose_split(selection: Table, settings: FitSettings) -> Split | None:
    if settings.id is not None:
        return Split(settings.id, "id", Span(settings.holdout_share), Span(None, settings.holdout_share))
    if settings.time is None:
        return None
    end = _latest(selection, settings) + 1 if settings.as_of is None else (settings.as_of - _EPOCH) / _TICK
    start = None if settings.window is None else end - settings.window / _TICK
    cut = end - settings.holdout_length / _TICK
    return Split(settings.time, "time", Span(start, cut), Span(cut, end))


def _latest(selection: Table, settings: FitSettings) -> float:
    """Of the rows that have a label: the newest ones often do not yet."""
    assert settings.time is not None
    spec = ModelSpec((), settings.label, split=Split(settings.time, "time", Span(), Span(0, 0)))
    with selection.blocks(spec, once=True) as blocks:
        latest = blocks.aggregate(latest_position)
    if not latest:
        raise InputError(f"There are 0 rows with both a label and a time in {settings.time!r}.")
    return max(latest)


def choose_folds(
    blocks: Aggregator, encoding: Encoding, split: Split | None, count: int, n_rows: int
) -> tuple[Encoded, list[Fold]]:
    """By time, each fold is judged on the period after the ones that it trains on."""
    in_time, cuts = split is not None and split.by == "time", None
    if in_time:
        times = np.concatenate(blocks.aggregate(sample_positions, max(n_rows // 20_000, 1)))
        cuts = np.quantile(times, np.arange(1, count + 1) / (count + 1), method="higher")
    data = Encoded(blocks, replace(encoding, folding=Folding(count, cuts)))
    weights = data.aggregate(fold_weights, count + 1)
    folds = [
        fold
        for fold in _folds(count, in_time)
        if weights[fold.index] and weights[fold.trains_on(np.arange(count + 1))].any()
    ]
    if len(folds) < 2:
        raise InputError(f"The {n_rows:,} training rows do not divide into folds. Give `reg` a single value.")
    return data, folds


def _folds(count: int, in_time: bool) -> Iterable[Fold]:
    return (Fold(index + in_time, in_time) for index in range(count))
