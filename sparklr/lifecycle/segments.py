"""The two models side by side in each segment of the holdout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from sparklr.lifecycle.checks import Anomaly
from sparklr.lifecycle.comparison import PairedSums
from sparklr.model.result import Label

_WORSE, _ODDS_FACTOR, _Z = 0.05, 1.5, 4.0  # relative loss, ratio of odds, and standard errors
# A segment with one class has a loss near 0, of which any share is nothing.
_NEGLIGIBLE = 1e-3
_MOST_LISTED = 100


@dataclass(frozen=True)
class SegmentScores:
    """The rate and the forecasts are of the positive class or, with more classes, of the last."""

    segment: str
    weight: float
    observed: float
    challenger_forecast: float
    champion_forecast: float
    challenger_log_loss: float
    champion_log_loss: float


def segment_scores(segments: dict[str, PairedSums]) -> list[SegmentScores]:
    """List the largest segments first."""
    return [
        SegmentScores(
            level, float(one.weight), *(np.r_[one.observed[-1], one.forecast[:, -1], one.loss] / one.weight).tolist()
        )
        for level, one in sorted(segments.items(), key=lambda item: (-item[1].weight, item[0]))[:_MOST_LISTED]
    ]


def segment_score_anomalies(
    segments: dict[str, PairedSums], classes: Sequence[Label], has_history: bool, overdispersion: float
) -> Iterator[Anomaly]:
    """Find segments with a worse loss or calibration. With no history, the champion's forecasts stand in for one."""
    if not segments:
        return
    whole = _log_odds(reduce(add, segments.values()))
    for level, one in segments.items():
        new, old = one.loss / one.weight
        if (
            new > max(old * (1 + _WORSE + overdispersion / 5), old + _NEGLIGIBLE)
            and one.z_score > _Z
            and one.weight**2 >= 30 * one.variance
        ):
            text = f"In segment {level!r}, its log-loss is {new:.4f} against the champion's {old:.4f}."
            yield Anomaly("segment", f"{level} loss", text)
        observed, challenger, champion = _log_odds(one) - whole
        rate, forecasts = one.observed / one.weight, one.forecast / one.weight
        errors = np.sqrt(forecasts * (1 - forecasts).clip(0) * one.variance + 1) / one.weight
        significant = np.abs(rate - forecasts) > _Z * errors
        limit = np.log(_ODDS_FACTOR) + overdispersion
        miscalibrated = significant[0] & (np.abs(challenger - observed) > np.abs(champion - observed) + limit)
        if not has_history:
            miscalibrated |= significant[1] & (
                np.minimum(np.abs(challenger - champion), np.abs(observed - champion)) > limit
            )
        for at in np.flatnonzero(miscalibrated)[-1:]:
            text = (
                f"In segment {level!r}, it forecasts class {classes[at]!r} for {forecasts[0, at]:.1%} of the rows, "
                f"the champion for {forecasts[1, at]:.1%}, and it is {rate[at]:.1%}."
            )
            yield Anomaly("segment", f"{level} forecast", text)


def _log_odds(sums: PairedSums) -> np.ndarray:
    """Return each class's empirical logit, in three rows: observed, the challenger's forecast and the champion's."""
    half_a_row = sums.variance / sums.weight / 2
    totals = np.vstack([sums.observed, sums.forecast])
    return np.log((totals + half_a_row) / ((sums.weight - totals).clip(0) + half_a_row))
