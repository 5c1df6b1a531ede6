"""The variances of one loss's terms, and their updates on the driver from one round's quadratic model.

Curves and shrunk categories integrate the other terms out (REML). Random effects hold the other terms fixed (maximum
likelihood), as lme4's do.
"""

import numpy as np
from scipy.linalg.blas import dgemm

from sparklr.glm.learned.evidence import Cavity, best_level_variance, best_variances, precision_root, ties
from sparklr.glm.learned.hessian import PenalisedHessian, Shrinkage, inverted
from sparklr.glm.learned.layout import Layout
from sparklr.glm.learned.terms import LearnedTerm
from sparklr.glm.learned.uncertainty import Uncertainty

_SWEEPS = 3
# A curve is judged as if its rows were fewer by this factor, so that chance seldom bends it. This is mgcv's gamma.
_CAUTION = 1.4
# Variances are on the scale of the log-odds. Only separated classes reach the largest.
_FIRST_VARIANCE, _MOST_VARIANCE = 0.25, 400.0
# A term has found its variances when a round gains it this little log marginal likelihood, or changes them this little.
_SETTLED_GAIN, _SETTLED_CHANGE = 2e-3, 0.01


class Variances:
    def __init__(self, layout: Layout, shrinkage: Shrinkage, uncertainty: Uncertainty) -> None:
        """``shrinkage`` is kept up to date with the variances."""
        self._layout, self._shrinkage, self._uncertainty = layout, shrinkage, uncertainty
        self.of = {term: np.full(term.n_variances, _FIRST_VARIANCE / term.n_variances) for term in layout.terms}
        self.ties = {
            term: np.zeros(len(term.rises) * layout.contrasts) for term in layout.terms if term.rises is not None
        }
        self.freedom: dict[LearnedTerm, float] = {}
        self._most = _MOST_VARIANCE

    def allow_for(self, round_: int) -> None:
        """The first quadratic models are far from the optimum, and can make an effect look many times its size."""
        self._most = min(3.0**round_, _MOST_VARIANCE)

    @property
    def held_back(self) -> bool:
        return self._most < _MOST_VARIANCE and any(each.max() > 0.99 * self._most for each in self.of.values())

    def set(self, term: LearnedTerm, variances: np.ndarray, cavity: Cavity | None = None) -> None:
        """A monotone curve chooses its ties anew if it is given its ``cavity``."""
        self.of[term] = variances
        if term.shapes is None:
            self._shrinkage.ridge[term.columns] = term.unit**2 / variances[0]
            return
        root = precision_root(np.tensordot(variances, self._components(term), 1))
        if term.rises is not None:
            rises = np.kron(np.eye(self._layout.contrasts), term.rises)
            if cavity is not None:
                self.ties[term] = ties(root, cavity, rises)
            root = np.vstack([root, self.ties[term][:, None] * rises])
        self._shrinkage.roots[term] = root

    def _limits(self, term: LearnedTerm) -> tuple[float, float]:
        least = self._layout.least_variance(term)
        return least, max(self._most, least)

    def _components(self, term: LearnedTerm) -> np.ndarray:
        between = self._shrinkage.between_classes
        return term.components if len(between) == 1 else np.kron(between[None], term.components)

    def update_dense(self, hessian: PenalisedHessian, coef: np.ndarray, rough: bool) -> bool:
        """Update the dense terms one at a time, since of two that say the same, either could go but not both.

        ``coef`` is the quadratic model's optimum, and is kept so. Returns whether the variances have settled, which
        is judged less strictly if the Hessian is ``rough``.
        """
        layout = self._layout
        terms = [term for term in layout.terms if term not in layout.by_level]
        inverse, means = hessian.inverse.copy("C"), coef[:, layout.dense].ravel()
        enough, gains = _SETTLED_GAIN * (10 if rough else 1) * len(terms), []
        for _ in range(_SWEEPS):
            gains.append(sum(self._update_term(term, hessian, inverse, means) for term in terms))
            if gains[-1] <= max(enough, gains[0] / 10):
                break
        coef[:, layout.dense] = means.reshape(layout.contrasts, -1)
        for term in terms:
            own = inverse[np.ix_(*[hessian.places(term.columns)] * 2)]
            self.freedom[term] = max(len(own) - float(np.sum(own * self._shrinkage.precision(term))), 0)
        return sum(gains) <= enough

    def _update_term(
        self, term: LearnedTerm, hessian: PenalisedHessian, inverse: np.ndarray, means: np.ndarray
    ) -> float:
        """Give one term its best variances, and update the posterior's covariance and means in place to suit."""
        places, penalty = hessian.places(term.columns), self._shrinkage.precision(term)
        own = inverse[np.ix_(places, places)]
        regression = np.linalg.solve(own, inverse[places]).T
        regression[places] = np.eye(len(places))
        # This is the inverse of `own` less the penalty, but a stiff penalty would leave that difference no digits.
        information = hessian.of_dense[places] @ regression
        information = (information + information.T) / 2
        cavity = Cavity(information, means[places] @ (information + penalty))
        judged = self._among_random(term, hessian, means[places]) if term.is_random else cavity
        if term.shapes is not None:
            judged = Cavity(cavity.precision / _CAUTION, cavity.pull / _CAUTION)
        variances, gain = best_variances(judged, self._components(term), self.of[term], self._limits(term))
        if not gain and term.rises is None:
            return 0.0
        self.set(term, variances, cavity)
        updated = inverted(information + self._shrinkage.precision(term))
        shift = cavity.pull @ updated - means[places]
        dgemm(1.0, regression @ (updated - own), regression, 1.0, inverse.T, trans_b=True, overwrite_c=True)
        means += regression @ shift
        # A tie that is made or let go moves the curve, and so the others, though no variance has changed.
        return gain + (term.rises is not None) * float(shift @ information @ shift)

    def _among_random(self, term: LearnedTerm, hessian: PenalisedHessian, effects: np.ndarray) -> Cavity:
        """Return a random term's cavity, with only the other random terms integrated out."""
        own, others = hessian.places(term.columns), self._layout.is_random.copy()
        others[term.columns] = False
        rest = hessian.places(np.flatnonzero(others))
        cross, scale = hessian.of_dense[np.ix_(own, rest)], np.sqrt(self._uncertainty.growth[:, term.columns]).ravel()
        information = (
            hessian.of_dense[np.ix_(own, own)] - cross @ inverted(hessian.matrix()[np.ix_(rest, rest)]) @ cross.T
        )
        information *= scale * scale[:, None]
        precision = information + self._shrinkage.precision(term)
        return Cavity(information, self._uncertainty.inflated(term, effects) @ precision)

    def update_levels(self, term: LearnedTerm, hessian: PenalisedHessian, coef: np.ndarray, trace: float) -> bool:
        """Do as ``update_dense`` does for a term of many levels, given the ``trace`` of its posterior covariance.

        The levels are taken as independent, each with the share of its curvature that gives that trace.
        """
        from scipy.optimize import brentq

        columns, variance, contrasts = term.columns, float(self.of[term][0]), self._layout.contrasts
        curvature = hessian.diagonal[:, columns].mean(axis=0) / self._shrinkage.class_precision[0, 0] / term.unit**2

        def excess(share: float) -> float:
            return float(np.sum(1 / (share * curvature + 1 / variance))) - trace * term.unit**2 / contrasts

        share = 1 if excess(1) >= 0 else 1e-9 if excess(1e-9) <= 0 else brentq(excess, 1e-9, 1, xtol=1e-10, rtol=1e-4)
        precision = share * curvature * self._uncertainty.growth[:, columns].mean(axis=0)
        effects = self._shrinkage.whitening @ self._uncertainty.inflated(term, coef[:, columns]) * term.unit
        cavity = Cavity(precision, effects * (precision + 1 / variance))
        best, gain = best_level_variance(cavity, variance, self._limits(term))
        self.set(term, np.array([best]))
        coef[:, columns] *= (precision + 1 / variance) / (precision + 1 / best)
        self.freedom[term] = contrasts * float(np.sum(precision / (precision + 1 / best)))
        return gain < _SETTLED_GAIN or abs(best / variance - 1) < _SETTLED_CHANGE
