"""How the holdout differs from the rows that the champion trained on. Drift only warns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from sparklr.data.statistics import Levels
from sparklr.errors import listing
from sparklr.lifecycle.definitions import schema_changes
from sparklr.lifecycle.feature_history import FeatureHistory
from sparklr.lifecycle.periods import RECENT_PERIODS
from sparklr.lifecycle.profile import Profile, level_shares, number_shares
from sparklr.lifecycle.sampling import Sample, is_known, known_levels
from sparklr.metrics.summary import Metrics
from sparklr.model.fitted import FittedModel
from sparklr.model.result import Label

# A change is warned of when it is this large, and also beyond what sampling alone would give.
_PSI = 0.2
_MISSING_CHANGE = 0.05
_NEW_SHARE = 0.02
_RELATIVE_CHANGE = 0.2
_CALIBRATION_ERROR = 0.05
_STANDARD_ERRORS = 3
_MOST_TURNOVER = 0.1
_ID_LEVELS = 100

_MOST_FEATURES, _MOST_EXAMPLES, _LONGEST_EXAMPLE = 50, 5, 80


@dataclass(frozen=True)
class FeatureDrift:
    feature: str
    psi: float
    missing_before: float
    missing_now: float
    new_share: float = 0.0  # of values whose level, position or bucket the champion never saw
    new_levels: list[str] = field(default_factory=list)  # the most common of them


@dataclass(frozen=True)
class LabelRate:
    label: Label
    before: float
    now: float


@dataclass(frozen=True)
class ClassForecast:
    label: Label
    predicted: float
    observed: float


@dataclass(frozen=True)
class Calibration:
    """The champion's calibration on the holdout."""

    error: float
    classes: list[ClassForecast]


@dataclass(frozen=True)
class Alert:
    kind: str  # schema, label_rate, calibration, psi, missing or new_levels
    message: str


@dataclass(frozen=True)
class Drift:
    warnings: list[Alert]
    features: list[FeatureDrift]  # those warned of, then the least stable
    schema_changes: list[str]
    label_rate: list[LabelRate]
    calibration: Calibration | None


def drift(
    champion: FittedModel, before: Profile, challenger: FittedModel, own: Profile, now: Sample, metrics: Metrics | None
) -> Drift:
    """``before`` and ``own`` are the models' profiles. ``now`` and the champion's ``metrics`` are of the holdout."""
    changes = list(schema_changes(champion, challenger, before.schema, own.schema))
    rates, rate_alerts = _label_rates(_training_shares(champion, before), challenger.result.holdout_metrics)
    calibration, calibration_alerts = _calibration(metrics)
    features = sorted(_features(champion, before, own, now), key=lambda pair: (not pair[1], -pair[0].psi))
    features = features[:_MOST_FEATURES]
    warnings = [Alert("schema", change) for change in changes] + rate_alerts + calibration_alerts
    warnings += [alert for _, alerts in features for alert in alerts]
    return Drift(warnings, [feature for feature, _ in features], changes, rates, calibration)


def stability_index(before: np.ndarray, now: np.ndarray, n_rows: int) -> float:
    """The population stability index, Σ (now - before) ln(now / before). An empty bin counts as half a row."""
    before, now = np.maximum(before, 0.5 / n_rows), np.maximum(now, 0.5 / n_rows)
    return float((now - before) @ np.log(now / before))


def _features(
    champion: FittedModel, before: Profile, own: Profile, now: Sample
) -> Iterator[tuple[FeatureDrift, list[Alert]]]:
    if not (n_rows := min(before.n_rows, round(now.effective_rows))):
        return
    known, numbers = known_levels(champion), dict(zip(now.names, now.numbers, strict=True))
    usual, latest = (profile.history.features if profile.history else {} for profile in (before, own))

    def compare(name: str, old: list[float], new: np.ndarray, *new_levels: Any) -> tuple[FeatureDrift, list[Alert]]:
        feature = FeatureDrift(name, stability_index(np.array(old), new, n_rows), old[-1], float(new[-1]), *new_levels)
        routine = _routine_alerts(usual.get(name), latest.get(name), len(known.get(name, ())), n_rows)
        return feature, [alert for alert in _feature_alerts(feature, len(old), n_rows) if alert.kind not in routine]

    for name, number in before.numbers.items():
        if name in numbers:
            yield compare(name, number.shares, number_shares(numbers[name], now.weight, number.edges))
    for name, old in before.levels.items():
        if name in now.categories:
            levels = now.levels(name)
            yield compare(name, old.shares, level_shares(levels, old.levels), *_new_levels(levels, known[name]))


def _routine_alerts(
    usual: FeatureHistory | None, latest: FeatureHistory | None, n_levels: int, n_rows: int
) -> set[str]:
    """Return the alerts that a feature would raise every day: an id always has new levels, and a weekday shifts."""
    if usual is None:
        return {"new_levels"} if n_levels > _ID_LEVELS else set()
    kinds = {"psi"} if usual.follows_time or usual.turnover > _MOST_TURNOVER else set()
    # Each model's holdout is compared with its own training rows, so that a champion's age plays no part.
    if usual.new_share and latest and latest.new_share is not None:
        limit = 2 * usual.new_share + _NEW_SHARE + _noise(usual.new_share, n_rows)
        kinds |= {"new_levels"} if latest.new_share <= limit else set()
    return kinds


def _new_levels(now: Levels, known: pa.Array) -> tuple[float, list[str]]:
    """Return the share of the weight that is in unknown levels, and the commonest of those."""
    new = np.flatnonzero(~is_known(now.values, known))
    examples = now.values.take(new[np.argsort(-now.weight[new], kind="stable")[:_MOST_EXAMPLES]]).to_pylist()
    return float(now.weight[new].sum() / now.weight.sum()), [level[:_LONGEST_EXAMPLE] for level in examples]


def _feature_alerts(feature: FeatureDrift, n_bins: int, n_rows: int) -> Iterator[Alert]:
    name, before, now = repr(feature.feature), feature.missing_before, feature.missing_now
    # Two samples of one population have an index of about this, at most.
    if feature.psi > _PSI + 2 * n_bins / n_rows:
        yield Alert("psi", f"{name} has shifted: its population stability index is {feature.psi:.2f}.")
    if abs(now - before) > max(_MISSING_CHANGE, _noise(before, n_rows)):
        yield Alert("missing", f"{name} is missing in {now:.1%} of rows, against {before:.1%} in training.")
    if feature.new_share > _NEW_SHARE:
        examples = listing(feature.new_levels)
        yield Alert("new_levels", f"{name} has new levels in {feature.new_share:.1%} of its values: {examples}.")


def _noise(share: float, n_rows: int) -> float:
    return _STANDARD_ERRORS * math.sqrt(max(share * (1 - share), 1 / n_rows) / n_rows)


def _moved(expected: float, observed: float, n_rows: int) -> bool:
    return abs(observed - expected) > max(_RELATIVE_CHANGE * min(expected, 1 - expected), _noise(expected, n_rows))


def _class_shares(metrics: Metrics) -> dict[Label, float]:
    """Return each class's share of the weight or, with two classes, only the positive's."""
    shares = [(one.label, one.weight / metrics.weight) for one in metrics.per_class]
    return dict(shares[1:] if len(shares) == 2 else shares)


def _training_shares(champion: FittedModel, profile: Profile) -> dict[Label, float]:
    """A model with a prior has measured only its own rows, which may be one day's, so its latest periods are used."""
    training, classes = champion.result.train_metrics, champion.scorer.classes
    if champion.result.prior is None or profile.history is None or profile.history.period_length is None:
        return {one.label: one.weight / training.weight for one in training.per_class} if training else {}
    counts = [period.labels for period in profile.history.periods.values()][-RECENT_PERIODS:]
    totals = np.array([sum(one.effective_rows * one.shares.get(text, 0) for one in counts) for text in classes.texts])
    totals[0] /= champion.read_spec.negative_rate
    return {label: float(total / totals.sum()) for label, total in zip(classes.values, totals, strict=True) if total}


def _label_rates(before: dict[Label, float], holdout: Metrics | None) -> tuple[list[LabelRate], list[Alert]]:
    if holdout is None:
        return [], []
    rates = [LabelRate(label, before[label], now) for label, now in _class_shares(holdout).items() if label in before]
    return rates, [
        Alert("label_rate", f"Class {rate.label!r} is {rate.now:.1%} of rows, against {rate.before:.1%} in training.")
        for rate in rates
        if _moved(rate.before, rate.now, holdout.rows)
    ][:_MOST_EXAMPLES]


def _calibration(metrics: Metrics | None) -> tuple[Calibration | None, list[Alert]]:
    if metrics is None or (error := metrics.calibration_error) is None:
        return None, []
    predicted = {one.label: one.mean_probability or 0.0 for one in metrics.per_class}
    classes = [ClassForecast(label, predicted[label], share) for label, share in _class_shares(metrics).items()]
    messages = [
        f"The champion predicts class {one.label!r} for {one.predicted:.1%} of rows, and it is {one.observed:.1%}."
        for one in classes
        if _moved(one.predicted, one.observed, metrics.rows)
    ]
    # Probabilities can be right on average and still be over- or underconfident.
    if not messages and error > _CALIBRATION_ERROR + _noise(0.5, metrics.rows):
        messages = [f"The champion's probabilities are off by {error:.3f} on average."]
    return Calibration(error, classes), [Alert("calibration", message) for message in messages[:_MOST_EXAMPLES]]
