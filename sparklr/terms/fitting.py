"""From a survey to the encoder, and to the statistics of the design that it will produce."""

import numpy as np
import pyarrow.compute as pc

from sparklr.data.arrays import CROSS, MISSING
from sparklr.data.spec import Category, Hashed, ModelSpec, Number, Vector
from sparklr.data.statistics import Levels, Occupied, Statistics
from sparklr.errors import InputError, listing
from sparklr.linalg.moments import ColumnStats, Moments
from sparklr.terms.base import CategoryTerms, NumberTerms, Terms, VectorTerms
from sparklr.terms.encoder import Encoder

# Up to this width, an empty position costs less as a pinned column than as an entry in a mask.
_SMALL_VECTOR = 256


@np.errstate(over="ignore", invalid="ignore")
def fit_encoder(spec: ModelSpec, statistics: Statistics, correction: float) -> tuple[Encoder, ColumnStats]:
    """``correction`` turns a deviation into the unit that `reg` penalises in."""
    total = float(statistics.labels.weight.sum())
    freezer = _Freezer(total, correction)
    numbers = freezer.measured(
        Moments(np.full(len(spec.numbers), total), statistics.numbers.mean, statistics.numbers.squares)
    )
    by_name = {feature.name: numbers[:, index] for index, feature in enumerate(spec.numbers)}
    number_index, levels, vectors = iter(range(len(by_name))), iter(statistics.categories), iter(statistics.vectors)
    frozen: list[tuple[Terms, np.ndarray]] = []
    for feature in spec.features:
        if isinstance(feature, Number):
            index = next(number_index)
            missing = 1 - statistics.numbers.weight[index] / total if statistics.n_missing[index] else 0
            factors = [by_name[name] for name in feature.columns] if len(feature.columns) > 1 else []
            frozen.append(_number(feature, numbers[:, index : index + 1], missing, factors))
        elif isinstance(feature, Category):
            frozen.append(_category(feature, next(levels), by_name.get(feature.times or "")))
        else:
            frozen.append(freezer.vector(feature, next(vectors)))
        if not np.isfinite(frozen[-1][1]).all():
            raise InputError(f"The values of {feature.name!r} are too large to square. Rescale the column.")
    encoder = Encoder(tuple(terms for terms, _ in frozen))
    _refuse_shared_names(encoder)
    intercept = np.array([[1.0], [0], [0], [1], [1]])
    spares = np.zeros((5, encoder.width - encoder.starts[-1]))
    return encoder, ColumnStats(*np.hstack([intercept, *(stats for _, stats in frozen), spares]))


def _refuse_shared_names(encoder: Encoder) -> None:
    """Bounds, warm starts and readers of the table all find a term by its name."""
    punctuated = any(set(name) & set("=:^[(") for feature in encoder.features for name in feature.columns)
    if punctuated or any(len(terms.feature.columns) > 1 for _, terms in encoder.placed(CategoryTerms)):
        counts = pc.value_counts(encoder.listing()[0])
        if shared := counts.field("values").filter(pc.greater(counts.field("counts"), 1)).to_pylist():
            raise InputError(f"Two terms would be named {listing(shared)}. Rename the column or level with that name.")


def bessel_correction(total: float, squared_weight: float) -> float:
    """The factor that makes a weighted deviation that of a sample."""
    return float(np.sqrt(total / max(total - squared_weight / total, 1e-300)))


class _Freezer:
    """Statistics are built as arrays whose five rows are the fields of ``ColumnStats``."""

    def __init__(self, total: float, correction: float) -> None:
        self.total, self.correction = total, correction

    def measured(self, stored: Moments) -> np.ndarray:
        whole = stored.with_zeros(self.total)
        deviation = whole.deviation
        share = np.where(whole.weight > stored.weight, stored.weight / self.total, 1)
        non_zeros = np.sqrt(stored.mean**2 + stored.squares / np.maximum(stored.weight, 1e-300))
        typical = np.where(share < 0.9, non_zeros, np.where(share < 1, 3 * deviation, deviation))
        return np.array([whole.mean, deviation, deviation * self.correction, typical, share])

    def vector(self, feature: Vector | Hashed, occupied: Occupied) -> tuple[VectorTerms, np.ndarray]:
        width, stats = occupied.width or 0, self.measured(occupied.moments)
        if isinstance(feature, Hashed):
            stats[2] = 1
        if len(occupied.columns) == width:
            return VectorTerms(feature, width, width), stats
        if width > _SMALL_VECTOR or isinstance(feature, Hashed):
            return VectorTerms.seeing(feature, width, occupied.columns), stats
        padded = np.zeros((5, width))
        padded[:, occupied.columns] = stats
        return VectorTerms(feature, width, width), padded


def _indicators(shares: np.ndarray) -> np.ndarray:
    ones = np.ones(len(shares))
    return np.array([shares, np.sqrt(shares * (1 - shares)), ones, ones, shares])


def _number(
    feature: Number, stats: np.ndarray, missing: float, factors: list[np.ndarray]
) -> tuple[NumberTerms, np.ndarray]:
    if 0 < abs(stats[0, 0]) < 1e-150 and stats[1, 0] < 1e-150:
        raise InputError(f"The values of {feature.name!r} are too small to square. Rescale the column.")
    # A product is missing exactly when a factor is, and the factor has the indicator.
    indicator = bool(missing > 0) and len(feature.columns) == 1
    terms = NumberTerms(feature, float(stats[0, 0]), indicator, factor_means=tuple(float(each[0]) for each in factors))
    if not indicator:
        return terms, stats
    flag = _indicators(np.array([missing]))
    flag[4] = 1
    return terms, np.hstack([stats, flag])


def _category(feature: Category, found: Levels, times: np.ndarray | None) -> tuple[CategoryTerms, np.ndarray]:
    levels = found.values.to_pylist()

    def rank(index: int) -> list[tuple[bool, float | str]]:
        parts = zip(levels[index].split(CROSS, len(feature.keys) - 1), feature.numeric, strict=True)
        return [(text == MISSING, float(text) if numeric and text != MISSING else text) for text, numeric in parts]

    order = sorted(range(len(levels)), key=rank)
    shares = found.weight[order] / found.weight.sum()
    stats, mean = _indicators(shares), 0.0
    if times is not None:
        mean, deviation, unit = map(float, times[:3])
        size = np.hypot(mean, deviation)
        # Each level's mean and deviation are measured once there is an encoder.
        stats[2], stats[3] = unit or size, size
    ordered = tuple(levels[index] for index in order)
    return CategoryTerms(feature, ordered, tuple(shares.tolist()), mean, by_side=len(feature.keys) > 1), stats
