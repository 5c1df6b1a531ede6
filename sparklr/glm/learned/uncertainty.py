"""The posterior spread of random effects, without which their variances come out far too small.

Each effect's posterior is taken to be normal, and the loss is replaced by its expectation over those (Gaussian
variational approximation). The first term of an Edgeworth series then restores the variance that a skewed
posterior has beyond its normal one. The variances come near to those of quadrature, even where a level has two rows
or events are rare, which is where the Laplace approximation fails.
"""

import numpy as np

from sparklr.glm.learned.hessian import Shrinkage
from sparklr.glm.learned.kernel import Sums
from sparklr.glm.learned.layout import Layout
from sparklr.glm.learned.terms import LearnedTerm


class Uncertainty:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.variances = np.zeros((layout.contrasts, len(layout.free)))
        # The factor by which each coefficient's curvature is expected to change in the present round's step.
        self.growth = np.ones_like(self.variances)
        self._missed: dict[LearnedTerm, float] = {}

    def for_kernel(self) -> np.ndarray | None:
        return self.variances if self.variances.any() else None

    @property
    def attenuation(self) -> float:
        """Roughly the share by which the other coefficients shrink when the effects are taken as known."""
        stats = self._layout.formulation.dataset.stats
        per_row = float(self.variances.mean(axis=0) @ (stats.mean**2 + stats.deviation**2))
        return 1 - (1 + 0.346 * per_row) ** -0.5  # Zeger, Liang and Albert's approximation

    def foresee(self, sums: Sums, pushed: np.ndarray) -> None:
        """``pushed`` is the loss's Hessian times the Newton step, which says how far each level's margins move.

        Where events are rare, curvature is exponential in the margin. Variances that were judged by the curvature
        from before the step would swing from round to round.
        """
        for term in self._layout.random:
            if not term.is_slope:
                third, second = sums.third[:, term.columns], np.maximum(sums.diagonal[:, term.columns], 1e-100)
                self.growth[:, term.columns] = np.exp(np.clip(third * pushed[:, term.columns] / second**2, -1, 1))
                # For a skewness κ, it is v κ² / 2.
                self._missed[term] = float(np.sum(self.variances[:, term.columns] ** 4 * third**2)) / 2

    def inflated(self, term: LearnedTerm, effects: np.ndarray) -> np.ndarray:
        """Scale a term's effects so that their sum of squares includes the variance that normal posteriors miss."""
        return effects * np.sqrt(1 + min(self._missed.get(term, 0) / max(np.sum(effects**2), 1e-300), 1))

    def update(self, sums: Sums, shrinkage: Shrinkage, coef: np.ndarray) -> float:
        """Take up the new penalties, and move the intercept in ``coef`` so that the mean probability stays as it is.

        Returns a bound on what the greater spread alone may add to the expected loss.
        """
        if not self._layout.random:
            return 0.0
        precision = self.growth * sums.diagonal / shrinkage.class_precision[0, 0] + shrinkage.ridge
        before, self.variances = self.variances, 1 / np.where(self._layout.is_random, precision, np.inf)
        if self._layout.free[0]:
            pushed = np.sum(sums.third * (self.variances - before), axis=1) / 2
            coef[:, 0] -= np.clip(pushed / np.maximum(sums.diagonal[:, 0], 1e-100), -1, 1)
        return 2 * float(np.sum(np.maximum(self.variances - before, 0) * sums.diagonal))
