"""MLlib's rule for choosing a class."""

import logging
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from sparklr.errors import InputError
from sparklr.ml.params import SharedParams

log = logging.getLogger(__name__)


def check_thresholds(params: SharedParams, n_classes: int) -> None:
    thresholds = params._value("thresholds")
    if thresholds is not None and len(thresholds) != n_classes:
        raise InputError(f"thresholds has {len(thresholds)} values, but there are {n_classes} classes.")


@dataclass(frozen=True)
class Decision:
    """MLlib's ``threshold`` or ``thresholds``, as an offset to each class's raw score. The first highest sum wins.

    Unlike ``Scorer.cutoff``, this rule weighs each class, and gives a tie at the threshold to class 0.
    """

    threshold: float | None = None
    thresholds: tuple[float, ...] | None = None

    @classmethod
    def of(cls, params: SharedParams, n_classes: int, multinomial: bool) -> "Decision":
        params._check()
        check_thresholds(params, n_classes)
        thresholds = params._value("thresholds")
        if not multinomial:
            return cls(params.getOrDefault("threshold") if thresholds is None else thresholds[1] / sum(thresholds))
        if thresholds is None and params.getOrDefault("threshold") != 0.5:
            log.warning("threshold has no effect on a multinomial model. Set thresholds instead.")
        return cls(thresholds=None if thresholds is None else tuple(thresholds))

    def offsets(self, n_classes: int) -> np.ndarray:
        """Return the offsets. They still tell rows apart where probabilities have rounded to 0 or 1."""
        if self.threshold is not None:
            # A binomial model's raw scores are (-margin, margin).
            return np.array([2 * logit(self.threshold), 0.0])
        with np.errstate(divide="ignore"):
            return -np.log(self.thresholds or np.ones(n_classes))

    def predict(self, raw: np.ndarray) -> float:
        return float((raw + self.offsets(len(raw))).argmax())
