"""Whether a model knows more than the classes' shares. One fitted to shuffled labels often seems to, by a hair."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from sparklr.metrics.summary import Metrics
from sparklr.model.result import FitResult

# Luck goes beyond this many standard deviations about once in a thousand times.
_DEVIATIONS, _CHANCE = 3.1, 1e-3


@dataclass(frozen=True)
class BaseRate:
    class_totals: np.ndarray  # the weight of each class in the fit
    restoring: np.ndarray  # per class: what makes up for negatives that were sampled down
    class_weight: np.ndarray  # what the judged rows are weighted by
    n_slopes: int
    effect_error: float = 0.0  # how far the features' effects stray in a holdout of this length
    predictive_feature: bool = False  # one feature alone plainly ranks the training rows' labels

    def log_loss(self, holdout: Metrics) -> float:
        """Of the training shares. The holdout's own would be unfair to beat, as nothing could know them in advance.

        Where the model's mean forecast is a better constant, that is the one to beat. Otherwise noise that
        happened to lean the way in which the label rate has moved would pass for skill.
        """
        observed = np.array([one.weight for one in holdout.per_class]) / holdout.weight
        forecast = np.array([one.mean_probability for one in holdout.per_class], float)
        training = self.class_totals * self.restoring
        return min(float(-observed @ np.log(shares.clip(1e-300))) for shares in (training / training.sum(), forecast))

    def beyond_luck(self, gain: float, fit: FitResult, holdout: Metrics) -> bool:
        """``gain`` is how far the holdout's log-loss is below the base rate's."""
        if fit.likelihood is None or fit.train_metrics is None:
            return False
        if not gain > _DEVIATIONS**2 / (2 * self._effective_rows(holdout)):
            return False
        # Random coefficients lean towards a sound holdout's real signal half the time, however large it is.
        # So the training rows must show a signal too: by a likelihood-ratio test or, as that asks too much
        # of a wide, penalised model, by one feature alone or by gains that such leaning cannot reach.
        n_rows, training_gain = self._effective_rows(fit.train_metrics), self._training_gain(fit)
        return bool(self._tested(fit) or gain + training_gain > _DEVIATIONS / np.sqrt(n_rows))

    def as_promised(self, gain: float, fit: FitResult, holdout: Metrics) -> bool:
        """Whether the training rows prove a signal, and a holdout too slight to prove it again agrees with them."""
        if fit.likelihood is None or fit.train_metrics is None or not self._tested(fit):
            return False
        # A penalty may have left nothing of that signal in the model.
        if not self._training_gain(fit) > _DEVIATIONS**2 / (2 * self._effective_rows(fit.train_metrics)):
            return False
        # Each slope flatters the training rows by half a unit of deviance, and costs new rows as much.
        # A penalty makes it less than that, so a wide model may seem to promise nothing.
        promised = self._training_gain(fit) - self.n_slopes / self._effective_rows(fit.train_metrics)
        rate = max(one.weight for one in holdout.per_class) / holdout.weight
        variance = 1 / self._effective_rows(holdout) + rate * (1 - rate) * self.effect_error**2
        error = np.sqrt(2 * self._training_gain(fit) * variance)
        return bool(gain > promised - _DEVIATIONS * error if promised > 0 else gain > 0)

    def _training_gain(self, fit: FitResult) -> float:
        assert fit.likelihood is not None
        return float((fit.likelihood.null_deviance - fit.likelihood.deviance) / (2 * self.class_totals.sum()))

    def _tested(self, fit: FitResult) -> bool:
        assert fit.train_metrics is not None
        statistic = 2 * self._effective_rows(fit.train_metrics) * self._training_gain(fit)
        return self.predictive_feature or bool(statistic > chdtri(max(self.n_slopes, 1), _CHANCE))

    def _effective_rows(self, metrics: Metrics) -> float:
        rows = np.array([one.rows for one in metrics.per_class])
        return float((rows @ self.class_weight) ** 2 / (rows @ self.class_weight**2))
