"""How the holdout differs from the rows that the champion trained on. Drift only warns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.arrays import MISSING
from sparklr.data.statistics import Levels
from sparklr.errors import listing
from sparklr.lifecycle.feature_history import FeatureHistory
from sparklr.lifecycle.meaning import meaning_changes
from sparklr.lifecycle.profile import Profile, level_shares, number_shares
from sparklr.lifecycle.sampling import Sample, position_names
from sparklr.metrics.summary import Metrics
from sparklr.model.fitted import FittedModel
from sparklr.model.result import Label
from sparklr.terms.base import CategoryTerms, VectorTerms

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
    """Of the champion, on the rows that it was judged on."""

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
    champion: FittedModel, before: Profile, challenger: FittedModel, own: Profile, now: Sample, judged: Metrics | None
) -> Drift:
    """``own`` is the challenger's profile, ``now`` a sample of the holdout, and ``judged`` the champion's metrics."""
    changes = [*_table_changes(before.schema, own.schema), *_model_changes(champion, challenger)]
    holdout = challenger.result.holdout_metrics
    rates, calibration = _label_rates(champion.result.train_metrics, holdout), _calibration(judged)
    warnings = [Alert("schema", change) for change in changes]
    if holdout is not None:
        warnings += _label_alerts(rates, holdout.rows)
    if judged is not None and calibration is not None:
        warnings += _calibration_alerts(calibration, judged.rows)
    features = sorted(_features(champion, before, own, now), key=lambda found: (not found[1], -found[0].psi))
    features = features[:_MOST_FEATURES]
    warnings += [alert for _, alerts in features for alert in alerts]
    return Drift(warnings, [feature for feature, _ in features], changes, rates, calibration)


def stability_index(before: np.ndarray, now: np.ndarray, n_rows: int) -> float:
    """Σ (now - before) ln(now / before). An empty bin counts as half a row, to keep that finite."""
    before, now = np.maximum(before, 0.5 / n_rows), np.maximum(now, 0.5 / n_rows)
    return float((now - before) @ np.log(now / before))


def _features(
    champion: FittedModel, before: Profile, own: Profile, now: Sample
) -> Iterator[tuple[FeatureDrift, list[Alert]]]:
    n_rows, known = min(before.n_rows, round(now.effective_rows)), known_levels(champion)
    numbers = dict(zip(now.names, now.numbers, strict=True))
    usual, latest = (profile.history.features if profile.history else {} for profile in (before, own))

    def compared(name: str, old: list[float], new: np.ndarray) -> FeatureDrift:
        return FeatureDrift(name, stability_index(np.array(old), new, n_rows), old[-1], float(new[-1]))

    def alerts(found: FeatureDrift, n_bins: int) -> list[Alert]:
        name = found.feature
        ordinary = _ordinary(usual.get(name), latest.get(name), len(known.get(name, ())), n_rows)
        return [alert for alert in _feature_alerts(found, n_bins, n_rows) if alert.kind not in ordinary]

    for name, number in before.numbers.items():
        if name in numbers and n_rows:
            found = compared(name, number.shares, number_shares(numbers[name], now.weight, number.edges))
            yield found, alerts(found, len(number.shares))
    for name, levels in before.levels.items():
        if name in now.categories and n_rows:
            present = now.levels(name)
            found = _with_new_levels(
                compared(name, levels.shares, level_shares(present, levels.levels)), present, known[name]
            )
            yield found, alerts(found, len(levels.shares))


def _ordinary(usual: FeatureHistory | None, latest: FeatureHistory | None, n_levels: int, n_rows: int) -> set[str]:
    """The alerts that this feature would raise every day: an id always has new levels, and a weekday always shifts."""
    if usual is None:
        return {"new_levels"} if n_levels > _ID_LEVELS else set()
    kinds = {"psi"} if usual.follows_time or usual.turnover > _MOST_TURNOVER else set()
    # Each model's holdout is held against its own training rows, so that a champion's age plays no part.
    if usual.new_share and latest and latest.new_share is not None:
        limit = 2 * usual.new_share + _NEW_SHARE + _noise(usual.new_share, n_rows)
        kinds |= {"new_levels"} if latest.new_share <= limit else set()
    return kinds


def known_levels(fitted: FittedModel) -> dict[str, pa.Array]:
    """For each category of a sample, the levels that the model has a coefficient for."""
    encoder = fitted.scorer.encoder
    known = {terms.feature.name: pa.array([*terms.levels, MISSING]) for _, terms in encoder.placed(CategoryTerms)}
    for _, vector in encoder.placed(VectorTerms):
        positions = pa.concat_arrays([pa.array(vector.positions()).cast(pa.string()), pa.array([MISSING])])
        known |= dict.fromkeys(position_names(vector.feature), positions)
    return known


def is_known(levels: pa.Array, known: pa.Array) -> np.ndarray:
    """Arrow hashes the set that it searches, so a million buckets are first cut down to those among ``levels``."""
    return pc.is_in(levels, known.filter(pc.is_in(known, levels))).to_numpy(zero_copy_only=False)


def _with_new_levels(found: FeatureDrift, now: Levels, known: pa.Array) -> FeatureDrift:
    new = np.flatnonzero(~is_known(now.values, known))
    if not len(new):
        return found
    examples = now.values.take(new[np.argsort(-now.weight[new], kind="stable")[:_MOST_EXAMPLES]]).to_pylist()
    share = float(now.weight[new].sum() / now.weight.sum())
    return replace(found, new_share=share, new_levels=[level[:_LONGEST_EXAMPLE] for level in examples])


def _feature_alerts(found: FeatureDrift, n_bins: int, n_rows: int) -> Iterator[Alert]:
    name, before, now = repr(found.feature), found.missing_before, found.missing_now
    # Two samples of one population have an index of about this, at most.
    if found.psi > _PSI + 2 * n_bins / n_rows:
        yield Alert("psi", f"{name} has shifted: its population stability index is {found.psi:.2f}.")
    if abs(now - before) > max(_MISSING_CHANGE, _noise(before, n_rows)):
        yield Alert("missing", f"{name} is missing in {now:.1%} of rows, against {before:.1%} in training.")
    if found.new_share > _NEW_SHARE:
        examples = listing(found.new_levels)
        yield Alert("new_levels", f"{name} has new levels in {found.new_share:.1%} of its values: {examples}.")


def _noise(share: float, n_rows: int) -> float:
    return _STANDARD_ERRORS * math.sqrt(max(share * (1 - share), 1 / n_rows) / n_rows)


def _moved(expected: float, observed: float, n_rows: int) -> bool:
    return abs(observed - expected) > max(_RELATIVE_CHANGE * min(expected, 1 - expected), _noise(expected, n_rows))


def _class_shares(metrics: Metrics) -> dict[Label, float]:
    """Of two classes, the positive says it all."""
    shares = [(one.label, one.weight / metrics.weight) for one in metrics.per_class]
    return dict(shares[1:] if len(shares) == 2 else shares)


def _label_rates(training: Metrics | None, holdout: Metrics | None) -> list[LabelRate]:
    if training is None or holdout is None:
        return []
    before = {one.label: one.weight / training.weight for one in training.per_class}
    return [LabelRate(label, before[label], now) for label, now in _class_shares(holdout).items() if label in before]


def _label_alerts(rates: list[LabelRate], n_rows: int) -> list[Alert]:
    return [
        Alert("label_rate", f"Class {rate.label!r} is {rate.now:.1%} of rows, against {rate.before:.1%} in training.")
        for rate in rates
        if _moved(rate.before, rate.now, n_rows)
    ][:_MOST_EXAMPLES]


def _calibration(judged: Metrics | None) -> Calibration | None:
    if judged is None or judged.calibration_error is None:
        return None
    predicted = {one.label: one.mean_probability or 0.0 for one in judged.per_class}
    classes = [ClassForecast(label, predicted[label], share) for label, share in _class_shares(judged).items()]
    return Calibration(judged.calibration_error, classes)


def _calibration_alerts(calibration: Calibration, n_rows: int) -> list[Alert]:
    messages = [
        f"The champion predicts class {one.label!r} for {one.predicted:.1%} of rows, and it is {one.observed:.1%}."
        for one in calibration.classes
        if _moved(one.predicted, one.observed, n_rows)
    ]
    # Probabilities can be right on average and still too bold or too timid.
    if not messages and calibration.error > _CALIBRATION_ERROR + _noise(0.5, n_rows):
        messages = [f"The champion's probabilities are off by {calibration.error:.3f} on average."]
    return [Alert("calibration", message) for message in messages[:_MOST_EXAMPLES]]


def _table_changes(before: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    if added := [name for name in now if name not in before]:
        yield f"The table has new columns: {listing(added)}."
    if dropped := [name for name in before if name not in now]:
        yield f"The table has lost columns: {listing(dropped)}."
    retyped = [name for name in now if before.get(name, now[name]) != now[name]]
    for name in retyped[:_MOST_FEATURES]:
        yield f"Column {name!r} was {before[name]}, and is now {now[name]}."


def _model_changes(champion: FittedModel, challenger: FittedModel) -> Iterator[str]:
    yield from meaning_changes(champion, challenger, None, {})
    old, new = (fitted.scorer.spec.feature_columns for fitted in (champion, challenger))
    if added := [name for name in new if name not in old]:
        yield f"The challenger has new features: {listing(added)}."
    if dropped := [name for name in old if name not in new]:
        yield f"The challenger goes without the features {listing(dropped)}."
