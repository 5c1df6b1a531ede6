"""The checks on the challenger itself: its fit, and its holdout log-loss against the base rate and the champion."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
from scipy.special import chdtri

from sparklr.errors import listing
from sparklr.lifecycle.checks import Check
from sparklr.lifecycle.comparison import PairedSums
from sparklr.metrics.summary import Metrics
from sparklr.model.result import FitResult

_TIE = 1e-6  # two fits of the same rows reach the same optimum only to the solver's tolerance
_Z_REGRESSION = 2.6  # a small holdout can put two sound models further apart than `max_regression` by chance
_Z, _ALPHA = 3.1, 1e-3  # the same one-sided level, for the tests against the base rate


def converged(fit: FitResult) -> Check:
    reason = "The fit converged." if fit.converged else f"The fit did not converge ({fit.stop_reason})."
    return Check("converged", fit.converged, reason)


def holdout_rows(fit: FitResult, holdout: Metrics, min_class_rows: int) -> Check:
    if not holdout.rows:
        reason = (
            "The champion trained on every holdout row, so there is none to compare the models on."
            if fit.holdout_metrics
            else "The holdout has no rows. Check that the table is loaded up to `as_of`."
        )
        if not fit.holdout_metrics and (unlabelled := fit.data.dropped.get("no label")):
            reason += f" {unlabelled:,} rows have no label: if labels arrive late, raise `label_delay`."
        return Check("holdout_rows", False, reason)
    short = [one.label for one in holdout.per_class if one.rows < min_class_rows]
    fewest = min(one.rows for one in holdout.per_class)
    counted = f"It was judged on {holdout.rows:,} holdout rows, {fewest:,} of them in the rarest class"
    lack = f": fewer than `min_class_rows`, {min_class_rows:,}, for {listing(short)}" if short else ""
    return Check("holdout_rows", not short, f"{counted}{lack}.")


def training_rows(n_rows: int, champion_rows: int) -> Check:
    passed = 2 * n_rows >= champion_rows
    amount = f"{'at least' if passed else 'fewer than'} half of the champion's {champion_rows:,}"
    return Check("training_rows", passed, f"It trained on {n_rows:,} rows, {amount}.")


def no_rows_lost(n_rows: int, champion_rows: int) -> Check:
    """An incremental run stands for every row that the champion does, unless some have left the table."""
    passed = n_rows >= champion_rows
    amount = f"{'no ' * passed}fewer than the champion's {champion_rows:,}"
    return Check("training_rows", passed, f"With its prior, it stands for {n_rows:,} rows, {amount}.")


def not_older(as_of: datetime, champion_as_of: datetime) -> Check:
    passed = as_of >= champion_as_of
    new, old = (time.isoformat(timespec="seconds") for time in (as_of, champion_as_of))
    return Check("as_of", passed, f"Its `as_of`, {new}, is {'not ' * passed}older than the champion's, {old}.")


def regression(
    metrics: tuple[Metrics, Metrics], paired: PairedSums, limit: float, overdispersion: float | None, same_job: bool
) -> Check:
    """Check that the challenger's log-loss, the first, is within ``limit`` of the champion's, relatively.

    A larger loss passes if a paired z-test puts it down to chance, for models that differ only in their rows
    (``same_job``), or if it comes from a gap in mean forecasts within ``overdispersion``. None allows neither.
    """
    new, old = map(_loss, metrics)
    allowed = old * (1 + limit + _TIE)
    within, excuse = new < np.inf and new <= allowed, ""
    if not within and new < np.inf and overdispersion is not None:
        if same_job and paired.z_score < _Z_REGRESSION:
            excuse = ", but within luck on so few rows"
        elif paired.forecast_gap <= overdispersion and new - paired.loss_from_forecast_gap <= allowed:
            # The days of the week that each has trained on decide whose mean forecast suits this holdout.
            excuse = ", but only through its mean forecast, by less than the label's rate swings between periods"
    change = f" ({new / old - 1:+.2%})" if 0 < old < np.inf else ""
    losses = f"Its log-loss is {new:.5f} against the champion's {old:.5f}{change}"
    reason = f"{losses}, {'within' if within else 'beyond'} the {100 * limit:g}% of `max_regression`{excuse}."
    return Check("regression", within or bool(excuse), reason)


@dataclass(frozen=True)
class BaseRateTest:
    """Tests whether a model beats a constant forecast. One fitted to shuffled labels often does, by a hair.

    A gain is the constant's mean log-loss minus the model's. On n rows, 2n × gain is a likelihood-ratio statistic.
    """

    fit: FitResult
    holdout: Metrics
    class_totals: np.ndarray  # the weight of each class in the fit
    inverse_rates: np.ndarray  # per class: 1 / the rate at which its rows were sampled
    class_weight: np.ndarray  # of the holdout's rows
    n_slopes: int
    effect_error: float = 0.0  # the error that overdispersion adds to the features' effects in this holdout
    predictive_feature: bool = False  # one feature alone is significant in the training rows
    recency: float = 1.0  # the training rows' mean weight by age

    def check(self) -> Check:
        loss, base = _loss(self.holdout), self.base_loss()
        significant, consistent = self.test(base - loss)
        if consistent and not significant:
            losses = f"its log-loss, {loss:.5f} against the base rate's {base:.5f}"
            reason = f"The training rows show a signal, and {losses}, is within luck of what they promise."
            return Check("base_rate", True, reason)
        verb = "beats" if significant else "is within luck of" if loss < base else "does not beat"
        return Check("base_rate", significant, f"Its log-loss, {loss:.5f}, {verb} the base rate's, {base:.5f}.")

    def base_loss(self) -> float:
        """Return the holdout's log-loss under the training shares or, if lower, under the model's mean forecast.

        Without the second, noise that leans the way in which the label rate has moved would pass for skill.
        """
        observed = np.array([one.weight for one in self.holdout.per_class]) / self.holdout.weight
        forecast = np.array([one.mean_probability for one in self.holdout.per_class], float)
        training = self.class_totals * self.inverse_rates
        return min(float(-observed @ np.log(shares.clip(1e-300))) for shares in (training / training.sum(), forecast))

    def test(self, gain: float) -> tuple[bool, bool]:
        """Return whether the holdout's gain is significant, and whether it is consistent with a training signal."""
        likelihood, training, holdout = self.fit.likelihood, self.fit.train_metrics, self.holdout
        if likelihood is None or training is None:
            return False, False
        n_train, n_holdout = self.recency * self._effective_rows(training), self._effective_rows(holdout)
        train_gain = (likelihood.null_deviance - likelihood.deviance) / (2 * self.class_totals.sum())
        if (prior := self.fit.prior) is not None:
            own_share = self.class_totals.sum() / (self.class_totals.sum() + prior.weight)
            n_train, train_gain = n_train / own_share, own_share * train_gain + (1 - own_share) * prior.gain
        signal = self.predictive_feature or 2 * n_train * train_gain > chdtri(max(self.n_slopes, 1), _ALPHA)
        # Random coefficients lean towards a holdout's real signal half the time, so the training rows must show one
        # too. The χ² test asks too much of a wide, penalised model, so gains that such leaning cannot reach also count.
        significant = bool(2 * n_holdout * gain > _Z**2 and (signal or gain + train_gain > _Z / np.sqrt(n_train)))
        # A penalty may have left nothing of the signal in the model.
        if not (signal and 2 * n_train * train_gain > _Z**2):
            return significant, False
        # This is the AIC's correction for optimism. It overstates a penalised model's, which may then be negative.
        expected = train_gain - self.n_slopes / n_train
        rate = max(one.weight for one in holdout.per_class) / holdout.weight
        error = np.sqrt(2 * train_gain * (1 / n_holdout + rate * (1 - rate) * self.effect_error**2))
        return significant, bool(gain > (expected - _Z * error if expected > 0 else 0))

    def _effective_rows(self, metrics: Metrics) -> float:
        rows = np.array([one.rows for one in metrics.per_class])
        return float((rows @ self.class_weight) ** 2 / (rows @ self.class_weight**2))


def _loss(metrics: Metrics) -> float:
    return np.inf if metrics.log_loss is None else metrics.log_loss
