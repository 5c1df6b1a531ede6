"""Converts a profile of format 1 for the checks. That format describes the training rows as one whole."""

import numpy as np

from sparklr.data.spelling import canonical
from sparklr.lifecycle.feature_history import FeatureHistory, Regime, ScaleRange
from sparklr.lifecycle.feature_stats import Power, d_prime, moments
from sparklr.lifecycle.periods import LabelCounts
from sparklr.lifecycle.profile import NumberProfile, Profile
from sparklr.metrics.summary import ClassMetrics
from sparklr.model.fitted import FittedModel

# Deciles give a number's size only roughly.
_SLACK = 0.4


def feature_histories(profile: Profile, fitted: FittedModel) -> dict[str, FeatureHistory]:
    strengths = {one.feature: float(d_prime(one.auc)) for one in fitted.result.single_features}
    n_rarest = min(fitted.result.rows, 4000) * min(one.rows for one in _per_class(fitted)) / fitted.result.rows

    def history(name: str, shares: list[float], top: float, **more: object) -> FeatureHistory:
        # Only the strongest features' power was recorded, and no other had more.
        strength = strengths.get(name, max(strengths.values(), default=None))
        power = Power(strength or 0.0, 0.0, 1.1 / np.sqrt(max(n_rarest, 1)), nearly_decided=1.0, nearly_beyond=1.0)
        missing, tops = (shares[-1], shares[-1]), (top, top)
        return FeatureHistory([Regime(0, 0, profile.n_rows, missing, tops, power, strength, **more)])  # type: ignore[arg-type]

    histories = {}
    for name, number in profile.numbers.items():
        top = max(number.shares[:-1]) / (sum(number.shares[:-1]) or 1)
        histories[name] = history(name, number.shares, top, scale=_scale(number, profile.n_rows))
    for name, category in profile.levels.items():
        shares = np.array(category.shares[:-2]) / (sum(category.shares[:-1]) or 1)
        levels = {canonical(level): (share, 0.0) for level, share in zip(category.levels, shares.tolist(), strict=True)}
        histories[name] = history(name, category.shares, float(shares.max(initial=0)), levels=levels)
    return histories


def label_counts(fitted: FittedModel) -> LabelCounts:
    """Count the training labels as the table had them. The metrics count each sampled negative many times."""
    weights = np.array([one.weight for one in _per_class(fitted)])
    weights[0] *= fitted.read_spec.negative_rate
    return LabelCounts(
        fitted.result.rows, dict(zip(fitted.scorer.classes.texts, (weights / weights.sum()).tolist(), strict=True))
    )


def _per_class(fitted: FittedModel) -> list[ClassMetrics]:
    assert fitted.result.train_metrics is not None
    return fitted.result.train_metrics.per_class


def _scale(number: NumberProfile, n_rows: int) -> ScaleRange | None:
    if len(number.edges) < 2:
        return None
    edges, weight = np.array(number.edges), np.array(number.shares[:-1])
    values = np.r_[edges[0], (edges[:-1] + edges[1:]) / 2, edges[-1]]
    sized = (np.abs(values) > 1e-300) & (weight > 0)
    if not sized.any():
        return None
    logs = np.log(np.abs(np.where(sized, values, 1)))
    means, spreads = moments(np.array([values, logs]), np.array([weight, weight * sized]))
    (centre, size), (spread, log_spread) = means.tolist(), spreads.tolist()
    rows = n_rows * float(weight[sized].sum())
    return ScaleRange((centre, centre), (spread, 1.5 * spread), (size - _SLACK, size + _SLACK), log_spread, rows)
