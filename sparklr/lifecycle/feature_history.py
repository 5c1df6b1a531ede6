"""How each feature behaved in the rows that a model saw. This is saved, and later rows are compared with it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sparklr.lifecycle.feature_stats import FeatureStats, Power
from sparklr.lifecycle.sampling import Sample

Range = tuple[float, float]


@dataclass(frozen=True)
class ScaleRange:
    centre: Range
    spread: Range
    log_size: Range
    log_spread: float
    rows: float


@dataclass(frozen=True)
class Regime:
    """The periods between two change points of a feature, with the range of each statistic in them."""

    first: int
    last: int
    rows: float
    missing: Range  # the mean share of missing values, and the highest
    top: Range  # the same for the share of the commonest value
    power: Power
    most_power: float | None  # the highest d', or None if the power is not known
    scale: ScaleRange | None = None
    levels: dict[str, tuple[float, float]] = field(default_factory=dict)  # those that occur throughout


@dataclass(frozen=True)
class FeatureHistory:
    regimes: list[Regime]  # oldest first
    follows_time: bool = False  # it has one value a period, as a weekday has, or it changes all the time
    turnover: float = 0.0  # the share of its rows whose level came or went between the first period and the last
    new_share: float | None = None  # of the holdout's rows, those with a level that the model never saw
    least_known: float = 0.0  # the lowest share, in any interval, of rows with a level that the model knows


def regime_of(stats: Sequence[FeatureStats]) -> Regime:
    """Pool intervals. Power is an inverse-variance mean, and each extreme is shrunk by two standard errors."""
    if len(stats) == 1:
        return _single_regime(stats[0])
    rows = np.array([one.rows for one in stats])

    def mean_and_most(shares: list[float]) -> Range:
        mean = float(rows @ shares / rows.sum())
        return mean, max(mean, float(np.max(shares - 2 * np.sqrt(mean * (1 - min(mean, 1)) / rows))))

    powers = [one.power for one in stats]
    precision = np.array([power.error**-2 for power in powers])
    strength, signed = (precision @ [(power.strength, power.signed) for power in powers] / precision.sum()).tolist()
    decided = np.max([(one.decided, one.nearly_decided, one.beyond, one.nearly_beyond) for one in powers], 0).tolist()
    return Regime(
        stats[0].first,
        stats[-1].last,
        float(rows.sum()),
        mean_and_most([one.missing for one in stats]),
        mean_and_most([one.top for one in stats]),
        Power(strength, signed, float(precision.sum() ** -0.5), *decided),
        max(strength, *(power.strength - 2 * power.error for power in powers)),
        _scale_range(stats),
        _lasting_levels(stats),
    )


def _single_regime(one: FeatureStats) -> Regime:
    """This runs for every interval of every feature, where NumPy's overhead would dominate a wide table's run."""
    ranges = None
    if (scale := one.scale) is not None:
        centre, spread, size = ((value, value) for value in (scale.centre, scale.spread, scale.log_size))
        ranges = ScaleRange(centre, spread, size, scale.log_spread, scale.rows)
    shares = (one.missing, one.missing), (one.top, one.top)
    return Regime(one.first, one.last, one.rows, *shares, one.power, one.power.strength, ranges, one.levels)


def _scale_range(stats: Sequence[FeatureStats]) -> ScaleRange | None:
    scales = [one.scale for one in stats if one.scale is not None]
    if not scales:
        return None
    sized = [scale for scale in scales if scale.rows] or scales
    rows = np.array([scale.rows for scale in sized]) + 1e-9
    sizes, spreads = [scale.log_size for scale in sized], [scale.log_spread for scale in sized]
    mean, noise = float(rows @ sizes / rows.sum()), 2 * max(spreads) / np.sqrt(rows)
    return ScaleRange(
        (min(scale.centre for scale in scales), max(scale.centre for scale in scales)),
        (min(scale.spread for scale in scales), max(scale.spread for scale in scales)),
        (min(mean, float(np.min(sizes + noise))), max(mean, float(np.max(sizes - noise)))),
        float(rows @ spreads / rows.sum()),
        float(rows.sum()),
    )


def _lasting_levels(stats: Sequence[FeatureStats]) -> dict[str, tuple[float, float]]:
    sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    for one in stats:
        for level, (share, rate) in one.levels.items():
            sums[level] += one.rows * share, one.rows * share * rate
    total = sum(one.rows for one in stats)
    return {
        level: (float(rows / total), float(hits / rows))
        for level, (rows, hits) in sums.items()
        if level in stats[0].levels and level in stats[-1].levels
    }


def calendar_features(sample: Sample) -> set[str]:
    """Return the features whose value changes about once a period, and far less often than in shuffled rows."""
    # Rows of one date are shuffled, since a table that is sorted by a feature would make that seem to follow time.
    order = np.lexsort((np.random.default_rng(1).random(len(sample)), sample.rows["position"]))[-20_000:]
    order = order[:: len(order) * (len(sample.names) + 1) // 400_000 + 1]
    if (n_periods := len(np.unique(sample.rows["period"][order]))) < 2:
        return set()
    columns = dict(zip(sample.names, sample.numbers, strict=True))
    columns |= {name: coded.codes for name, coded in sample.categories.items()}
    names, shuffled = set(), np.random.default_rng(0).permutation(order)
    for name, values in columns.items():
        changes = _count_changes(values[order])
        if changes <= 2 * n_periods and changes <= 0.1 * _count_changes(values[shuffled]):
            names.add(name)
    return names


def _count_changes(values: np.ndarray) -> int:
    present = values[values == values]
    return int(np.count_nonzero(present[1:] != present[:-1]))


def turnover(first: np.ndarray, last: np.ndarray) -> float:
    """Return 1 - a / b, where a rows of half the last interval have a level in the first, and b in its other half."""
    rng = np.random.default_rng(0)
    first, last, size = rng.permutation(first), rng.permutation(last), min(len(first), len(last) // 2)
    asked, own = last[size:], last[:size]
    overlap = int(np.isin(asked, own).sum())
    return max(1 - int(np.isin(asked, first[:size]).sum()) / overlap, 0.0) if overlap else 0.0
