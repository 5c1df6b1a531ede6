"""Metrics as plain values, from merged sums. An undefined metric is None."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sparklr.metrics import tables
from sparklr.metrics.ranking import ScoreCurve
from sparklr.metrics.sums import MetricSums, Totals
from sparklr.metrics.tables import CalibrationBin, Decile, PrecisionRecall, Roc, Threshold, ratio


@dataclass(frozen=True)
class ClassMetrics:
    """The metrics of one class against the rest."""

    label: bool | int | float | str
    rows: int
    weight: float
    withheld: float  # weight of its rows that got no prediction
    precision: float | None
    recall: float | None
    f1: float | None
    mean_probability: float | None  # over all rows; near the class's share when calibrated
    auc: float | None
    average_precision: float | None
    ks: float | None = None


@dataclass(frozen=True)
class Metrics:
    """All but ``rows`` are weighted. With over two classes, AUC, average precision, KS and Gini are macro averages."""

    rows: int
    weight: float
    log_loss: float | None
    base_log_loss: float | None  # of always predicting these rows' class shares
    brier: float | None
    accuracy: float | None  # a withheld prediction counts as wrong
    auc: float | None
    average_precision: float | None
    calibration_error: float | None
    withheld: float  # weight of the rows that got no prediction
    confusion: list[list[float]]  # [label][prediction]
    per_class: list[ClassMetrics]
    calibration: list[CalibrationBin]
    thresholds: list[Threshold]
    roc: Roc | None  # two classes only
    precision_recall: PrecisionRecall | None
    # A result that was saved in format 1 has none of these.
    ks: float | None = None
    gini: float | None = None
    lift: list[Decile] = field(default_factory=list)  # two classes only

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in ("log_loss", "auc", "average_precision", "accuracy")}
        figures = "".join(f", {name}={value:.4f}" for name, value in values.items() if value is not None)
        return f"{type(self).__name__}(rows={self.rows}{figures}, ...)"


def summarise(sums: MetricSums, classes: Sequence[bool | int | float | str]) -> Metrics:
    """Compute the metrics. ``classes`` are the labels in index order; of two, the second is the positive."""
    totals, curve, binary = sums.totals, sums.curve(), not sums.by_class
    weight = float(totals.confusion.sum())
    curves = (_mirrored(curve), curve) if binary else (ranking.curve() for ranking in sums.by_class)
    per_class = [
        _class_metrics(totals, weight, index, label, class_curve)
        for index, (label, class_curve) in enumerate(zip(classes, curves, strict=True))
    ]
    averaged = per_class[1:] if binary else per_class
    bins, auc = tables.calibration(curve), _mean(one.auc for one in averaged)
    return Metrics(
        rows=int(totals.rows.sum()) - totals.repeats,
        weight=weight,
        log_loss=ratio(totals.log_loss, weight),
        base_log_loss=_entropy(totals.confusion.sum(axis=1)),
        brier=ratio(totals.squared_error / (2 if binary else 1), weight),
        accuracy=ratio(totals.confusion[:, 1:].trace(), weight),
        auc=auc,
        average_precision=_mean(one.average_precision for one in averaged),
        calibration_error=ratio(sum(one.weight * abs(one.predicted - one.observed) for one in bins), weight),
        withheld=float(totals.confusion[:, 0].sum()),
        confusion=totals.confusion[:, 1:].tolist(),
        per_class=per_class,
        calibration=bins,
        thresholds=tables.thresholds(curve, binary),
        roc=tables.roc(curve) if binary else None,
        precision_recall=tables.precision_recall(curve) if binary else None,
        ks=_mean(one.ks for one in averaged),
        gini=None if auc is None else 2 * auc - 1,
        lift=tables.deciles(curve) if binary else [],
    )


def _mirrored(curve: ScoreCurve) -> ScoreCurve:
    """Return the same curve with the negative class as the positive."""
    return ScoreCurve(-curve.score[::-1], curve.negative[::-1], curve.positive[::-1])


def _class_metrics(
    totals: Totals, weight: float, index: int, label: bool | int | float | str, curve: ScoreCurve
) -> ClassMetrics:
    hits = totals.confusion[index, 1 + index]
    actual, predicted = totals.confusion[index].sum(), totals.confusion[:, 1 + index].sum()
    return ClassMetrics(
        label=label,
        rows=int(totals.rows[index]),
        weight=float(actual),
        withheld=float(totals.confusion[index, 0]),
        precision=ratio(hits, predicted),
        recall=ratio(hits, actual),
        f1=ratio(2 * hits, actual + predicted),
        mean_probability=ratio(totals.probability[index], weight),
        auc=curve.auc(),
        average_precision=curve.average_precision(),
        ks=curve.ks(),
    )


def _entropy(class_weight: np.ndarray) -> float | None:
    present = class_weight[class_weight > 0]
    return ratio(present @ np.log(present.sum() / present), present.sum())


def _mean(values: Iterable[float | None]) -> float | None:
    """Average over the classes for which a metric is defined."""
    defined = [value for value in values if value is not None]
    return ratio(sum(defined), len(defined))
