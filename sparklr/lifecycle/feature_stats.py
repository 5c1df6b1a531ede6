"""A feature's statistics in an interval of one or more periods. No single row can be recovered from them."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr, ndtri

from sparklr.data.arrays import MISSING, Coded
from sparklr.lifecycle.noise import effect_error
from sparklr.lifecycle.periods import SINGLE_PERIODS
from sparklr.lifecycle.sampling import Sample

_OLDER_INTERVALS, _FEWEST_ROWS = 14, 40
_VALUES = 600_000  # the most values to sort, over all numeric features and intervals
_LISTED_LEVELS, _FEWEST_BEYOND = 30, 10
_LOG_ALPHA = -25  # a value separates a class if the log-probability of its rows all being in it is below this


@dataclass(frozen=True)
class Power:
    """A feature's univariate predictive power, as d' = √2 Φ⁻¹(AUC). Unlike the AUC, d' has no ceiling."""

    strength: float = 0.0  # for the class that it ranks best
    signed: float = 0.0  # for the last class; negative if high values count against it
    error: float = 1e3  # the standard error of either
    decided: float = 0.0  # the share of a class that lies in values at which no other class occurs
    nearly_decided: float = 0.0  # the same, for values at which over 90% of the rows are of that class
    beyond: float = 0.0  # the share of a class that lies above, or below, every value of the other classes
    nearly_beyond: float = 0.0  # the same, for a tail in which over 80% of the rows are of that class


@dataclass(frozen=True)
class Scale:
    """A number's location and spread. Those of x itself are winsorised at 5% and 95%."""

    centre: float
    spread: float
    log_size: float  # the mean of log |x|, over the values that are not 0. Another unit shifts it exactly
    log_spread: float
    rows: float  # effective rows that are not 0


@dataclass(frozen=True)
class FeatureStats:
    first: int  # period
    last: int
    rows: float  # effective
    missing: float
    top: float  # the share of the commonest value, among those present
    power: Power
    scale: Scale | None = None
    levels: dict[str, tuple[float, float]] = field(default_factory=dict)  # share, and the last class's rate there
    effect_error: float = 0.0  # the error in its power that comes from overdispersion, and not from sampling


def auc_of(strength: float) -> float:
    return float(ndtr(strength / np.sqrt(2)))


def d_prime(auc: np.ndarray | float) -> np.ndarray:
    return np.sqrt(2) * ndtri(np.clip(auc, 1e-4, 1 - 1e-4))


def intervals(sample: Sample, new_periods: range) -> list[Sample]:
    """Split a sample by time, oldest first. The latest and the new periods stay single, unless they are small."""
    order = np.argsort(sample.rows["period"], kind="stable")
    periods, starts = np.unique(sample.rows["period"][order], return_index=True)
    # A row of counts stands for many.
    before = np.r_[0, np.cumsum((sample.rows["weight"] ** 2 / sample.rows["variance"])[order])]
    cuts, group = [len(order)], 1
    for count, (period, start) in enumerate(zip(periods[::-1].tolist(), starts[::-1].tolist(), strict=True)):
        if len(cuts) == SINGLE_PERIODS + 1 and group == 1:
            group = (len(starts) - count) // _OLDER_INTERVALS + 1
        due = count % group == 0 or period in new_periods or period - 1 in new_periods
        if due and min(before[cuts[-1]] - before[start], before[start]) >= _FEWEST_ROWS:
            cuts.append(start)
    pieces = np.split(order, cuts[:0:-1]) if len(order) else []
    most = max(_VALUES // max(len(pieces) * len(sample.names), 1), 200)
    return [sample.take(rows[:: -(-len(rows) // most)]) for rows in pieces]


def feature_stats(sample: Sample, n_classes: int, overdispersion: float) -> dict[str, FeatureStats]:
    rows = sample.rows
    span = int(rows["period"].min()), int(rows["period"].max())
    classes = _Classes(sample, n_classes)
    error = effect_error(overdispersion, len(np.unique(rows["period"])))
    categories = {name: _category(coded, sample, classes, span, error) for name, coded in sample.categories.items()}
    return categories | dict(zip(sample.names, _numbers(sample, classes, span, error), strict=True))


class _Classes:
    """Each class's row weights, effective size, and standard error of d' against the other classes."""

    def __init__(self, sample: Sample, n_classes: int) -> None:
        self.ranked = np.arange(int(n_classes == 2), n_classes)
        self.weights = (sample.rows["label"] == np.arange(n_classes)[:, None]) * sample.weight
        self.totals, self.total = self.weights.sum(axis=1), sample.weight.sum()
        variance = np.bincount(sample.rows["label"], sample.variance, n_classes)[:n_classes]
        self.rows = self.totals**2 / np.maximum(variance, 1e-300)
        others = (self.total - self.totals) ** 2 / np.maximum(self.total**2 / sample.effective_rows - variance, 1e-300)
        self.errors = 1.1 * np.sqrt(1 / np.maximum(self.rows, 1e-6) + 1 / np.maximum(others, 1e-6))
        self.errors[np.minimum(self.rows, others) < 5] = 1e3

    def powers(self, auc: np.ndarray, signed: np.ndarray, tables: np.ndarray, tails: np.ndarray) -> list[Power]:
        """For each feature, ``auc`` has each ranked class's, and ``tables`` has the weights by class and value."""
        strength, errors = d_prime(auc), self.errors[self.ranked]
        best = np.argmax(strength - 4 * errors, axis=1)
        shares, base = tables / np.maximum(self.totals, 1e-300)[:, None], (self.totals / self.total)[:, None]
        purity, rows = tables / np.maximum(tables.sum(axis=1, keepdims=True), 1e-300), shares * self.rows[:, None]
        # That a value has only the commonest class is ordinary, and so is a run of luck at a rare value.
        with np.errstate(divide="ignore", invalid="ignore"):
            unlikely = (base < 0.7) & (rows * np.log(base) < _LOG_ALPHA)
        kinds = unlikely & (purity > 1 - 1e-9), (base < 0.8) & (purity > 0.9) & (rows >= 2)
        decided = [(shares * kind).sum(axis=2).max(axis=1) for kind in kinds]
        columns = [strength[np.arange(len(auc)), best], signed, errors[best], *decided, tails]
        return [Power(*values) for values in np.column_stack(columns).tolist()]

    def tails(self, order: np.ndarray, weight: np.ndarray, differs: np.ndarray) -> np.ndarray:
        """Return each number's `beyond` and `nearly_beyond`. The arguments are sorted by that number's values."""
        shares, cumulative = np.zeros((len(order), 2)), np.cumsum(weight, axis=1)
        for at in np.flatnonzero((self.totals < 0.7 * self.total) & (self.rows >= _FEWEST_BEYOND)):
            own = np.cumsum(np.where(weight > 0, self.weights[at][order], 0), axis=1)
            for inside, rows in ((own, cumulative), (own[:, -1:] - own, cumulative[:, -1:] - cumulative)):
                # A tail ends between two different values.
                share = inside * differs[:, 1:] / self.totals[at]
                enough = share * self.rows[at] * np.log(self.totals[at] / self.total) < _LOG_ALPHA
                pure, nearly = enough & (inside > (1 - 1e-9) * rows), inside > 0.8 * rows
                shares = np.maximum(shares, np.column_stack([(share * one).max(axis=1) for one in (pure, nearly)]))
        return shares


def _numbers(sample: Sample, classes: _Classes, span: tuple[int, int], error: float) -> list[FeatureStats]:
    """All the columns are sorted together, since there may be thousands."""
    if not sample.names:
        return []
    order = np.argsort(sample.numbers, axis=1)
    values = np.take_along_axis(sample.numbers, order, axis=1)
    absent = np.isnan(values)
    weight = np.where(absent, 0, sample.weight[order])
    cumulative = np.cumsum(weight, axis=1)
    present, n_rows = cumulative[:, -1:], sample.effective_rows
    # The weight below each value and up to it, with ties taken together.
    differs = np.ones((len(values), values.shape[1] + 1), bool)
    differs[:, 1:-1] = values[:, 1:] != values[:, :-1]
    below = np.maximum.accumulate(np.where(differs[:, :-1], cumulative - weight, 0), axis=1)
    upto = np.minimum.accumulate(np.where(differs[:, 1:], cumulative, np.inf)[:, ::-1], axis=1)[:, ::-1]
    tied = upto - below
    commonest = np.take_along_axis(values, tied.argmax(axis=1)[:, None], axis=1)
    rank = np.empty_like(values)
    np.put_along_axis(rank, order, np.where(absent, 0, below + upto - present), axis=1)
    kinds = (np.isnan(sample.numbers), sample.numbers == commonest)
    missing, modal = (kind @ classes.weights.T for kind in kinds)
    tables = np.stack([missing, modal, np.maximum(classes.totals - missing - modal, 0)], axis=2)
    # AUC = (1 + D) / 2. Somers' D has one part from the values and one from missingness, as the model has a term each.
    pairs = np.maximum(classes.totals * (classes.total - classes.totals), 1e-300)
    by_value = (rank @ classes.weights.T / pairs)[:, classes.ranked]
    by_missing = ((missing * classes.total - (classes.total - present) * classes.totals) / pairs)[:, classes.ranked]
    auc, signed = (1 + np.abs(by_value) + np.abs(by_missing)) / 2, d_prime((1 + by_value[:, -1]) / 2)
    powers = classes.powers(auc, signed, tables, classes.tails(order, weight, differs))
    centre, spread = moments(_winsorised(values, cumulative), weight)
    sized = np.where(values == 0, 0, weight)
    log_size, log_spread = moments(np.log(np.abs(np.where(sized > 0, values, 1))), sized)
    scales = np.column_stack([centre, spread, log_size, log_spread, n_rows * sized.sum(axis=1) / classes.total])
    total = present[:, 0]
    shares = np.column_stack([np.maximum(1 - total / classes.total, 0), tied.max(axis=1) / np.maximum(total, 1e-300)])
    measured = (total > 0) & np.isfinite(scales).all(axis=1)
    return [
        FeatureStats(*span, n_rows, missing, top, power, Scale(*scale) if has_scale else None, effect_error=error)
        for (missing, top), power, scale, has_scale in zip(
            shares.tolist(), powers, scales.tolist(), measured, strict=True
        )
    ]


def _winsorised(values: np.ndarray, cumulative: np.ndarray) -> np.ndarray:
    ends = [(cumulative < share * cumulative[:, -1:]).sum(axis=1, keepdims=True) for share in (0.05, 0.95)]
    return np.nan_to_num(np.clip(values, *(np.take_along_axis(values, end, axis=1) for end in ends)))


def moments(values: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's weighted mean, and 1.25 times its mean absolute deviation, which estimates a normal's σ."""
    total = np.maximum(weight.sum(axis=1), 1e-300)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = np.einsum("ij,ij->i", values, weight) / total
        return mean, 1.25 * np.einsum("ij,ij->i", np.abs(values - mean[:, None]), weight) / total


def _category(coded: Coded, sample: Sample, classes: _Classes, span: tuple[int, int], error: float) -> FeatureStats:
    used, codes = np.unique(coded.codes, return_inverse=True)
    levels, weight = coded.levels.take(used), np.bincount(codes, sample.weight)
    table = np.array([np.bincount(codes, weights, len(used)) for weights in classes.weights])
    auc = np.array([_auc_of_levels(codes, classes.weights[at], sample.weight) for at in classes.ranked])
    is_missing = np.arange(len(used)) == levels.index(MISSING).as_py()
    missing, present = weight[is_missing].sum(), np.flatnonzero(~is_missing)
    listed = present[np.argsort(-weight[present], kind="stable")[:_LISTED_LEVELS]]
    total = weight[present].sum() or 1
    described = zip((weight[listed] / total).tolist(), (table[-1, listed] / weight[listed]).tolist(), strict=True)
    return FeatureStats(
        *span,
        sample.effective_rows,
        float(missing / classes.total),
        float(weight[present].max(initial=0) / total),
        classes.powers(auc[None], np.zeros(1), table[None], np.zeros((1, 2)))[0],
        levels=dict(zip(levels.take(listed).to_pylist(), described, strict=True)),
        effect_error=error,
    )


def _auc_of_levels(codes: np.ndarray, inside: np.ndarray, weight: np.ndarray) -> float:
    """Return the AUC of a target encoding, cross-fitted in two folds so that many levels do not look like a leak."""
    n_levels = int(codes.max()) + 1
    cell = 2 * codes + np.random.default_rng(0).integers(2, size=len(codes))
    hits, totals = (np.bincount(cell, values, 2 * n_levels).reshape(-1, 2).T for values in (inside, weight))
    scores = (hits - totals * inside.sum() / weight.sum()) / (totals + weight.mean())
    concordant, pairs = 0.0, 0.0
    for score, own_hits, own_totals in zip(scores[::-1], hits, totals, strict=True):
        ranks = np.unique(score, return_inverse=True)[1]
        positive, negative = np.bincount(ranks, own_hits), np.bincount(ranks, own_totals - own_hits)
        concordant += float(positive @ (np.cumsum(negative) - negative / 2))
        pairs += positive.sum() * negative.sum()
    return concordant / pairs if pairs > 0 else 0.5
