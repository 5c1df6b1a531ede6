"""The checks on the challenger itself: its fit, and how it does on the holdout beside the champion."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from sparklr.errors import listing
from sparklr.lifecycle.base_rate import BaseRate
from sparklr.lifecycle.checks import Check
from sparklr.lifecycle.comparison import PairedSums
from sparklr.metrics.summary import Metrics
from sparklr.model.result import FitResult

# Two fits of the same rows reach the same optimum only to the solver's tolerance.
_TIE = 1e-6

# A small holdout can put two sound models further apart than `max_regression` by luck alone.
_DEVIATIONS = 2.6


@dataclass(frozen=True)
class Contender:
    fit: FitResult
    as_of: datetime | None
    metrics: Metrics | None  # on the rows that both are judged on; None if the champion could not be measured


@dataclass(frozen=True)
class Gate:
    max_regression: float
    min_class_rows: int
    base_rate: BaseRate
    overdispersion: float
    hard_limit: bool  # a person set `max_regression`, so nothing excuses a loss beyond it
    same_job: bool  # the two models differ only in their rows, so that a loss may be put down to luck

    def checks(
        self, challenger: Contender, champion: Contender | None, paired: PairedSums | None, obstacle: str | None
    ) -> list[Check]:
        """Every check that applies. ``obstacle`` is why the champion has no metrics."""
        assert challenger.metrics is not None
        found = [_converged(challenger.fit), self._enough_holdout(challenger.fit, challenger.metrics)]
        if challenger.metrics.rows:
            found.append(self._beats_base_rate(challenger.fit, challenger.metrics))
        if champion is not None:
            found.append(_enough_training(challenger.fit.rows, champion.fit.rows))
            if challenger.as_of and champion.as_of:
                found.append(_not_older(challenger.as_of, champion.as_of))
            if champion.metrics is None:
                found.append(Check("comparable", False, f"The models cannot be compared. {obstacle}"))
            elif paired is not None:
                found.append(self._not_worse(challenger.metrics, champion.metrics, paired))
        return found

    def _enough_holdout(self, fit: FitResult, metrics: Metrics) -> Check:
        if not metrics.rows:
            reason = (
                "The champion trained on every holdout row, so there is none to compare the models on."
                if fit.holdout_metrics
                else "The holdout has no rows. Check that the table is loaded up to `as_of`."
            )
            return Check("holdout_rows", False, reason)
        short = [one.label for one in metrics.per_class if one.rows < self.min_class_rows]
        fewest = min(one.rows for one in metrics.per_class)
        counted = f"It was judged on {metrics.rows:,} holdout rows, {fewest:,} of them in the rarest class"
        lack = f": fewer than `min_class_rows`, {self.min_class_rows:,}, for {listing(short)}" if short else ""
        return Check("holdout_rows", not short, f"{counted}{lack}.")

    def _beats_base_rate(self, fit: FitResult, metrics: Metrics) -> Check:
        loss, base = _loss(metrics), self.base_rate.log_loss(metrics)
        passed = self.base_rate.beyond_luck(base - loss, fit, metrics)
        if not passed and self.base_rate.as_promised(base - loss, fit, metrics):
            reason = (
                f"The training rows show a signal, and its log-loss, {loss:.5f} against the base rate's {base:.5f}, "
                "is within luck of what they promise."
            )
            return Check("base_rate", True, reason)
        verb = "beats" if passed else "is within luck of" if loss < base else "does not beat"
        return Check("base_rate", passed, f"Its log-loss, {loss:.5f}, {verb} the base rate's, {base:.5f}.")

    def _not_worse(self, challenger: Metrics, champion: Metrics, paired: PairedSums) -> Check:
        new, old = _loss(challenger), _loss(champion)
        allowed = old * (1 + self.max_regression + _TIE)
        within, excuse = new < np.inf and new <= allowed, ""
        if not within and new < np.inf and not self.hard_limit:
            if self.same_job and paired.z_score < _DEVIATIONS:
                excuse = ", but within luck on so few rows"
            elif paired.forecast_gap <= self.overdispersion and new - paired.loss_from_forecast_gap <= allowed:
                # Which days of the week each has trained on decides whose mean forecast suits this holdout.
                excuse = ", but only through its mean forecast, by less than the label's rate swings between periods"
        change = f" ({new / old - 1:+.2%})" if 0 < old < np.inf else ""
        return Check(
            "regression",
            within or bool(excuse),
            f"Its log-loss is {new:.5f} against the champion's {old:.5f}{change}, "
            f"{'within' if within else 'beyond'} the {100 * self.max_regression:g}% of `max_regression`{excuse}.",
        )


def _loss(metrics: Metrics) -> float:
    return np.inf if metrics.log_loss is None else metrics.log_loss


def _converged(fit: FitResult) -> Check:
    reason = "The fit converged." if fit.converged else f"The fit did not converge ({fit.stop_reason})."
    return Check("converged", fit.converged, reason)


def _enough_training(n_rows: int, champion_rows: int) -> Check:
    passed = 2 * n_rows >= champion_rows
    amount = "at least" if passed else "fewer than"
    return Check(
        "training_rows", passed, f"It trained on {n_rows:,} rows, {amount} half of the champion's {champion_rows:,}."
    )


def _not_older(as_of: datetime, champion_as_of: datetime) -> Check:
    passed = as_of >= champion_as_of
    new, old = (time.isoformat(timespec="seconds") for time in (as_of, champion_as_of))
    return Check("as_of", passed, f"Its `as_of`, {new}, is {'not ' * passed}older than the champion's, {old}.")
