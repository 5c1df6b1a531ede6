"""The profile: statistics of a model's rows. It is saved with each version, and later rows are compared with it."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.arrays import MISSING
from sparklr.data.statistics import Levels
from sparklr.lifecycle.feature_history import FeatureHistory
from sparklr.lifecycle.feature_stats import FeatureStats
from sparklr.lifecycle.periods import LabelCounts, Period
from sparklr.lifecycle.sampling import Sample

PROFILE_FILE = "profile.json"

_BINS, _LISTED_LEVELS = 10, 30


@dataclass(frozen=True)
class NumberProfile:
    edges: list[float]
    shares: list[float]  # below each edge, from the last edge up, and missing


@dataclass(frozen=True)
class LevelProfile:
    levels: list[str]  # the most common ones
    shares: list[float]  # of each of those, of all others, and missing


@dataclass(frozen=True)
class History:
    """The training rows and the holdout, period by period. Format 1 has none of this."""

    period_length: float | None  # microseconds; None for a holdout by id
    periods: dict[int, Period]  # earlier champions' too, so that a short window still learns the seasons
    features: dict[str, FeatureHistory]
    class_weight: str | dict[str, float]
    segment: str | None = None
    segments: dict[str, dict[int, LabelCounts]] = field(default_factory=dict)
    # For a check, the last period of the latest model that went into service though it failed that, or lacked a
    # history for it. What was unusual up to then has been accepted.
    accepted: dict[str, int] = field(default_factory=dict)
    # Each feature's latest intervals, which an incremental run has in place of the rows that it does not read.
    intervals: dict[str, list[FeatureStats]] = field(default_factory=dict)


@dataclass(frozen=True)
class Profile:
    n_rows: int  # in the sample of training rows that `numbers` and `levels` describe
    numbers: dict[str, NumberProfile]
    levels: dict[str, LevelProfile]
    schema: dict[str, str]  # every column of the table, with its SQL type
    history: History | None = None

    @property
    def format_version(self) -> int:
        return 1 if self.history is None else 2


def profile_of(sample: Sample, schema: dict[str, str]) -> Profile:
    numbers, levels = {}, {}
    # Deciles are those of the table, so the oversampling of rare classes is undone.
    uniform = np.random.default_rng(0).random(len(sample)) * sample.rows["oversampling"] < 1
    for name, values in zip(sample.names, sample.numbers, strict=True):
        edges = _edges(values[uniform])
        numbers[name] = NumberProfile(edges, number_shares(values, sample.weight, edges).tolist())
    for name in sample.categories:
        counts = sample.levels(name)
        commonest = counts.values.take(np.argsort(-counts.weight, kind="stable")[:_LISTED_LEVELS]).to_pylist()
        listed = [level for level in commonest if level != MISSING]
        levels[name] = LevelProfile(listed, level_shares(counts, listed).tolist())
    return Profile(int(uniform.sum()), numbers, levels, schema)


def blended(old: Profile, own: Profile, sample: Sample, share: float) -> Profile:
    """Return ``own``, the profile of ``sample``, as ``share`` of some rows whose others ``old`` describes."""

    def mixed(before: list[float], now: np.ndarray) -> list[float]:
        return ((1 - share) * np.array(before) + share * now).tolist()

    numbers, levels = dict(own.numbers), dict(own.levels)
    for name, values in zip(sample.names, sample.numbers, strict=True):
        if number := old.numbers.get(name):
            now = number_shares(values, sample.weight, number.edges)
            numbers[name] = NumberProfile(number.edges, mixed(number.shares, now))
    for name in levels.keys() & old.levels.keys():
        listed = old.levels[name].levels
        levels[name] = LevelProfile(listed, mixed(old.levels[name].shares, level_shares(sample.levels(name), listed)))
    return Profile(max(old.n_rows, own.n_rows), numbers, levels, own.schema)


def _edges(values: np.ndarray) -> list[float]:
    """Return the deciles. A value that fills a decile gets its own bin, so that a move to either side shows."""
    if not len(present := values[np.isfinite(values)]):
        return []
    quantiles = np.sort(present)[(np.linspace(0, 1, _BINS + 1) * (len(present) - 1)).astype(int)]
    tied = quantiles[1:][np.diff(quantiles) == 0]
    return np.unique(np.concatenate([quantiles[1:-1], tied, np.nextafter(tied, np.inf)])).tolist()


def number_shares(values: np.ndarray, weight: np.ndarray, edges: list[float]) -> np.ndarray:
    bins = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values, side="right"))
    return _shares(bins, weight, len(edges) + 2)


def level_shares(counts: Levels, listed: list[str]) -> np.ndarray:
    bins = pc.index_in(counts.values, pa.array([*listed, None, MISSING], pa.string())).fill_null(len(listed))
    return _shares(bins.to_numpy(), counts.weight, len(listed) + 2)


def _shares(bins: np.ndarray, weight: np.ndarray, n_bins: int) -> np.ndarray:
    return np.bincount(bins, weight, n_bins) / (weight.sum() or 1)
