"""The small tables and curves that are read off a score curve and saved with the metrics."""

import math
from dataclasses import dataclass

import numpy as np

from sparklr.metrics.ranking import ScoreCurve

_CALIBRATION_BINS = 10
_CURVE_POINTS = 150
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
# A probability that sits on a threshold must still reach it after its round trip through log-odds.
_ROUNDING = 1e-14


@dataclass(frozen=True)
class CalibrationBin:
    """The rows with probabilities from ``low`` to ``high``, with their mean probability and event rate."""

    low: float
    high: float
    weight: float
    predicted: float
    observed: float


@dataclass(frozen=True)
class Threshold:
    """The result of predicting the event at or above a probability. The last three fields need two classes."""

    threshold: float
    selected: float  # share of all weight
    precision: float | None
    recall: float | None = None
    f1: float | None = None
    false_positive_rate: float | None = None


@dataclass(frozen=True)
class Decile:
    """A tenth of the weight, counted from the highest scores. Lift is an event rate over that of all the rows."""

    decile: int
    rate: float
    lift: float
    cumulative_lift: float  # of this tenth and those before it
    captured: float  # the share of all events that is in those


@dataclass(frozen=True)
class Roc:
    false_positive_rate: list[float]
    true_positive_rate: list[float]


@dataclass(frozen=True)
class PrecisionRecall:
    recall: list[float]
    precision: list[float]


def ratio(part: float, whole: float) -> float | None:
    """Return the quotient, or None where it is undefined or infinite."""
    quotient = float(part) / float(whole) if whole else math.nan
    return quotient if math.isfinite(quotient) else None


def calibration(curve: ScoreCurve) -> list[CalibrationBin]:
    """Return bins of about equal weight, rising. Equal widths would put every row of a rare event in one bin."""
    if not len(curve.score):
        return []
    weight = curve.positive + curve.negative
    above = curve.true_positive + curve.false_positive
    starts = np.unique((above - weight / 2).searchsorted(np.arange(_CALIBRATION_BINS) * above[-1] / _CALIBRATION_BINS))
    starts = starts[starts < len(weight)]
    total = np.add.reduceat(weight, starts)
    columns = (
        curve.probability[np.append(starts[1:], len(weight)) - 1],
        curve.probability[starts],
        total,
        np.add.reduceat(weight * curve.probability, starts) / total,
        np.add.reduceat(curve.positive, starts) / total,
    )
    return [CalibrationBin(*row) for row in np.column_stack(columns)[::-1].tolist()]


def thresholds(curve: ScoreCurve, binary: bool) -> list[Threshold]:
    if not len(curve.score):
        return []
    positive, negative = curve.true_positive[-1], curve.false_positive[-1]
    reached = (-curve.probability).searchsorted(_ROUNDING - np.array(_THRESHOLDS), side="right")
    table = []
    for threshold, count in zip(_THRESHOLDS, reached, strict=True):
        hits, false_alarms = (curve.true_positive[count - 1], curve.false_positive[count - 1]) if count else (0, 0)
        selected = hits + false_alarms
        rates = (ratio(hits, positive), ratio(2 * hits, selected + positive), ratio(false_alarms, negative))
        share = float(selected / (positive + negative))
        table.append(Threshold(threshold, share, ratio(hits, selected), *(rates if binary else ())))
    return table


def deciles(curve: ScoreCurve) -> list[Decile]:
    """Rows that tie across an edge are shared between its two sides, as a random order would share them."""
    if not curve.positive.any():
        return []
    events, weight = np.append(0, curve.true_positive), np.append(0, curve.true_positive + curve.false_positive)
    depth = np.arange(1, 11) / 10
    captured = np.interp(depth * weight[-1], weight, events) / events[-1]
    lift = 10 * np.diff(captured, prepend=0)
    table = np.column_stack([lift * events[-1] / weight[-1], lift, captured / depth, captured])
    return [Decile(number, *row) for number, row in enumerate(table.tolist(), 1)]


def roc(curve: ScoreCurve) -> Roc | None:
    if not (curve.positive.any() and curve.negative.any()):
        return None
    false_rate = curve.false_positive / curve.false_positive[-1]
    true_rate = curve.true_positive / curve.true_positive[-1]
    kept = _spread(false_rate + true_rate)
    return Roc([0.0, *false_rate[kept].tolist()], [0.0, *true_rate[kept].tolist()])


def precision_recall(curve: ScoreCurve) -> PrecisionRecall | None:
    if not curve.positive.any():
        return None
    kept = _spread(curve.true_positive)
    recall = curve.true_positive[kept] / curve.true_positive[-1]
    return PrecisionRecall(recall.tolist(), curve.precision[kept].tolist())


def _spread(progress: np.ndarray) -> np.ndarray:
    """Pick indices evenly spaced along a rising series, with both ends of every long step."""
    if len(progress) <= _CURVE_POINTS:
        return np.arange(len(progress))
    after = progress.searchsorted(np.linspace(0, progress[-1], _CURVE_POINTS))
    after = after[after > 0]
    long = progress[after] - progress[after - 1] > 2 * progress[-1] / (_CURVE_POINTS - 1)
    return np.unique(np.concatenate([[0, len(progress) - 1], after, after[long] - 1]))
