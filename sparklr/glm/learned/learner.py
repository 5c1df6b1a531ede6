"""Learning the variances of one loss's terms, by Newton steps that alternate with updates of the variances.

Each round takes the loss's quadratic model at the coefficients. On the driver, it then maximises that model's
marginal likelihood, and moves to its optimum under the new penalties.

Random effects follow the Laplace approximation, as in lme4's glmer. So their variances are those of maximum
likelihood, with the other terms held fixed, and they allow for the skew of a level's posterior. Without that they
would be far too small where levels have few rows. Curves and shrunk categories integrate the other terms out (REML).
"""

from dataclasses import replace
from functools import cached_property
from itertools import count

import numpy as np
from scipy.linalg.blas import dgemm

from sparklr.families.base import Loss
from sparklr.glm.learned.evidence import Cavity, best_level_variance, best_variances, precision_root, ties
from sparklr.glm.learned.hessian import PenalisedHessian, Shrinkage, inverted
from sparklr.glm.learned.kernel import Passes, Request, Sums
from sparklr.glm.learned.layout import Layout
from sparklr.glm.learned.terms import LearnedTerm

_ROUNDS = 25
_SWEEPS = 3
# Variances are on the scale of the log-odds. Only separated classes reach the largest.
_FIRST_VARIANCE, _MOST_VARIANCE = 0.25, 400.0
# A round that gains a term less log marginal likelihood than this has found its variances.
_SETTLED_GAIN = 2e-3
_SOLVE_TOLERANCE, _SOLVE_PASSES = 1e-3, 8
# A level with few rows and little curvature can be sent much too far by a Newton step.
_LONGEST_LEVEL_STEP = 3.0
# Each round has a row of `centres` for the joint mode of the coefficients. With random effects it has two more:
# where the Laplace approximation puts them, and their posterior mean to first order.
_MODE, _LAPLACE, _MEAN = range(3)


class Learner:
    def __init__(self, layout: Layout, loss: Loss, coef: np.ndarray, sampled: bool) -> None:
        """With ``sampled``, the dense columns' Hessian comes from a sample of the rows."""
        self.layout, self.loss, self.coef, self.sampled = layout, loss, coef, sampled
        self.variances = {term: np.full(term.n_variances, _FIRST_VARIANCE / term.n_variances) for term in layout.terms}
        self.shrinkage = Shrinkage(layout.fixed_ridge(coef), layout.contrasts)
        self.freedom: dict[LearnedTerm, float] = {}
        self.round, self.settled = 0, False
        self.saved = np.zeros(0), 0  # the state at the start of the latest round, and its number
        self._ties = {term: np.zeros(term.columns.size * len(coef)) for term in layout.terms if term.rises is not None}
        self.mode = self._sampled_at = coef
        self._slack = 0.0  # the Laplace approximation's point may be this much worse than the mode
        self._latest: PenalisedHessian | None = None
        self._level_curvature = np.zeros_like(coef)
        # The last round's solutions, but for the Newton step.
        self._guesses = np.zeros((0 if layout.is_dense else 2 * bool(self._random) + len(layout.by_level), *coef.shape))

    def state(self) -> np.ndarray:
        """Return all that a round starts from."""
        return np.concatenate([each.ravel() for each in self._state])

    def resume(self, state: np.ndarray, round_: int) -> None:
        self.round, self._sampled_at = round_, self._sampled_at.copy()
        for each in self._state:
            each[...], state = state[: each.size].reshape(each.shape), state[each.size :]

    @property
    def _state(self) -> list[np.ndarray]:
        small = *self.variances.values(), *self._ties.values()
        return [self.coef, self._level_curvature, self._guesses, *small, *[self._sampled_at] * self.sampled]

    @property
    def hessian(self) -> PenalisedHessian:
        """The latest round's, under the latest penalties."""
        assert self._latest is not None
        return self._latest

    def rounds(self) -> Passes[None]:
        for term in self.layout.terms:
            self._set_precision(term, self.variances[term])
        before = None
        while not self.settled and self.round < _ROUNDS:
            sums = yield self._request()
            for _ in range(30):
                if before is None or self._value(sums, self.coef) <= self._value(*before) + self._slack + 1e-3:
                    break
                self.coef = (self.coef + before[1]) / 2
                sums = yield self._request()
            before = sums, self.coef
            if self.layout.is_saved:
                self.saved = self.state(), self.round
            yield from self._take_hessian(sums)
            coef, self.settled = yield from self._update(sums)
            moved = self.hessian.squared_length(coef - self.coef)
            # The variances are only as good as the quadratic model that gave them.
            self.settled &= moved < (1 if self.sampled else 0.01) * (1 + sum(self.freedom.values()))
            self.settled &= not any(map(self._is_held_back, self.layout.terms))
            if moved > 1e-2 * self.layout.information:
                self._sampled_at = coef
            self.coef, self.round = coef, self.round + 1

    def _request(self) -> Request:
        layout, variances = self.layout, None
        if self._random:
            variances = np.zeros_like(self.coef)
            for term in self._random if self.round else ():
                ridge = self.shrinkage.ridge[term.columns]
                variances[:, term.columns] = 1 / (self._level_curvature[:, term.columns] + ridge)
        diagonal = bool(self._random) or not layout.is_dense
        guesses = self._guesses if self._guesses.any() else None
        dense = None if self.sampled else layout.dense
        return Request(self.loss, self.coef, True, diagonal, dense, variances, guesses)

    @cached_property
    def _random(self) -> list[LearnedTerm]:
        return [term for term in self.layout.terms if term.is_random]

    @cached_property
    def _is_random(self) -> np.ndarray:
        flags = np.zeros_like(self.layout.free)
        for term in self._random:
            flags[term.columns] = True
        return flags

    def _value(self, sums: Sums, coef: np.ndarray) -> float:
        return float(sums.loss) + self.shrinkage.value(coef)

    def _gradient(self, sums: Sums) -> np.ndarray:
        return sums.gradient + self.shrinkage.times(self.coef[None])[0]

    def _take_hessian(self, sums: Sums) -> Passes[None]:
        layout = self.layout
        if self.sampled and self._latest is not None and self._sampled_at is not self.coef:
            of_dense = self.hessian.of_dense
        else:
            whole = (
                (yield Request(self.loss, self._sampled_at, dense=layout.dense, on_sample=True))
                if self.sampled
                else sums
            )
            of_dense = whole.dense_matrix(layout.dense)
        self._level_curvature = sums.diagonal if sums.diagonal.size else self._level_curvature
        self.shrinkage.ridge = np.where(layout.learned, self.shrinkage.ridge, layout.fixed_ridge(self.coef))
        self._latest = PenalisedHessian(
            self.loss, self.coef, self.shrinkage, layout.free, layout.dense, of_dense, sums.diagonal, layout.sums
        )

    def _update(self, sums: Sums) -> Passes[tuple[np.ndarray, bool]]:
        """Update the variances. Returns where the next round starts, and whether they have settled."""
        layout, (probes, masks) = self.layout, self._probes
        targets, everything = [-self._gradient(sums)], [layout.free]
        if self._random:
            targets, everything = [*targets, -sums.skew, -sums.skew], [layout.free, layout.free, self._is_random]
        start = None
        if sums.products.size:
            none = np.zeros_like(sums.products[:1])
            start = np.concatenate([none, self._guesses]), np.concatenate([none, sums.products])
        solutions, residuals = yield from self.hessian.solve(
            np.array([*targets, *probes]), _SOLVE_TOLERANCE, _SOLVE_PASSES, np.array([*everything, *masks]), start
        )
        if not layout.is_dense:
            self._guesses = solutions[1:]
        centres = self.coef + solutions[:1]
        if self._random:
            mean = centres[0] + solutions[1]
            centres = np.array([centres[0], mean - solutions[2], mean])
            self._slack = 2 * abs(float(np.sum(sums.skew * (solutions[1] - solutions[2]))))
        settled = self._update_dense(centres)
        for term, probe, index in zip(layout.by_level, probes, count(len(targets)), strict=False):
            # Adding the residual makes the trace's error the square of the solution's.
            settled &= self._update_levels(term, centres, float(np.sum((probe + residuals[index]) * solutions[index])))
        for term in layout.terms:
            if term.shapes is None and layout.by_level:
                own, longest = self.coef[:, term.columns], _LONGEST_LEVEL_STEP / term.unit
                centres[..., term.columns] = centres[..., term.columns].clip(own - longest, own + longest)
        self._latest = replace(self.hessian)  # forgets the inverse under the earlier penalties
        self.mode = centres[0]
        return centres[min(_LAPLACE, len(centres) - 1)], settled

    def _set_precision(self, term: LearnedTerm, variances: np.ndarray, cavity: Cavity | None = None) -> None:
        self.variances[term] = variances
        if term.shapes is None:
            self.shrinkage.ridge[term.columns] = term.unit**2 / variances[0]
            return
        root = precision_root(np.tensordot(variances, self._components(term), 1))
        if term.rises is not None:
            rises = np.kron(np.eye(self.layout.contrasts), term.rises)
            if cavity is not None:
                self._ties[term] = ties(root, cavity, rises)
            root = np.vstack([root, self._ties[term][:, None] * rises])
        self.shrinkage.roots[term] = root

    def _limits(self, term: LearnedTerm) -> tuple[float, float]:
        """The first quadratic models are far from the optimum, and can make an effect look many times its size."""
        return self.layout.least_variance(term), min(3.0**self.round, _MOST_VARIANCE)

    def _is_held_back(self, term: LearnedTerm) -> bool:
        return bool(self.variances[term].max() >= self._limits(term)[1] < _MOST_VARIANCE)

    def _components(self, term: LearnedTerm) -> np.ndarray:
        between = self.shrinkage.between_classes
        return term.components if len(between) == 1 else np.kron(between[None], term.components)

    def _update_dense(self, centres: np.ndarray) -> bool:
        """Update the dense terms one at a time, since of two that say the same, either could go but not both."""
        layout, hessian = self.layout, self.hessian
        terms = [term for term in layout.terms if term not in layout.by_level]
        inverse, means = hessian.inverse.copy("C"), centres[..., layout.dense].reshape(len(centres), -1)
        enough = _SETTLED_GAIN * (10 if self.sampled else 1) * len(terms)
        gains = [0.0]
        for _ in range(_SWEEPS):
            gains.append(sum(self._update_term(term, inverse, means) for term in terms))
            if gains[-1] <= max(enough, gains[1] / 10):
                break
        centres[..., layout.dense] = means.reshape(len(centres), layout.contrasts, -1)
        for term in terms:
            own = inverse[np.ix_(*[hessian.places(term.columns)] * 2)]
            self.freedom[term] = max(len(own) - float(np.sum(own * self.shrinkage.precision(term))), 0)
        return sum(gains) <= enough

    def _update_term(self, term: LearnedTerm, inverse: np.ndarray, means: np.ndarray) -> float:
        """Give one term its best variances, and update the posterior's covariance and means in place to suit."""
        places, penalty = self.hessian.places(term.columns), self.shrinkage.precision(term)
        own = inverse[np.ix_(places, places)]
        regression = np.linalg.solve(own, inverse[places]).T
        regression[places] = np.eye(len(places))
        # This is the inverse of `own` less the penalty, but a stiff penalty would leave that difference no digits.
        information = self.hessian.of_dense[places] @ regression
        information = (information + information.T) / 2
        pulls = means[:, places] @ (information + penalty)
        cavity = judged = Cavity(information, pulls[0])
        if term.is_random:
            given_the_rest = inverted(self._among_random(term))
            judged = Cavity(given_the_rest - penalty, _as_laplace_sees(means[:, places]) @ given_the_rest)
        variances, gain = best_variances(judged, self._components(term), self.variances[term], self._limits(term))
        if not gain and term.rises is None:
            return 0.0
        self._set_precision(term, variances, cavity)
        precision = self.shrinkage.precision(term)
        updated = inverted(cavity.precision + precision)
        shift = pulls @ updated - means[:, places]
        dgemm(1.0, regression @ (updated - own), regression, 1.0, inverse.T, trans_b=True, overwrite_c=True)
        means += shift @ regression.T
        # A tie that is made or let go moves the curve, and so the others, though no variance has changed.
        return gain + (term.rises is not None) * float(shift[0] @ cavity.precision @ shift[0])

    def _among_random(self, term: LearnedTerm) -> np.ndarray:
        """Return a random term's posterior covariance, with all but the random terms held fixed."""
        ordered = [term, *(other for other in self._random if other is not term)]
        places = np.concatenate([self.hessian.places(each.columns) for each in ordered])
        size = len(term.columns) * self.layout.contrasts
        return inverted(self.hessian.matrix()[np.ix_(places, places)])[:size, :size]

    @cached_property
    def _probes(self) -> tuple[np.ndarray, np.ndarray]:
        """For each term of many levels: signs ``z``, and the columns that may move as ``H⁻¹z`` is solved for.

        ``zᵀH⁻¹z`` is Hutchinson's estimate of the term's trace. No row has two levels of one term, so that part
        of ``H⁻¹`` is nearly diagonal and one ``z`` is enough.
        """
        layout, rng = self.layout, np.random.default_rng(0)
        probes, masks = np.zeros((len(layout.by_level), *self.coef.shape)), []
        for probe, term in zip(probes, layout.by_level, strict=True):
            signs = np.resize([1.0, -1.0], len(term.columns))
            probe[:, term.columns] = self._whitening.T @ [rng.permutation(signs) for _ in probe]
            masks.append(self._is_random if term.is_random else layout.free)
        return probes, np.array(masks, bool).reshape(len(probes), len(layout.free))

    @cached_property
    def _whitening(self) -> np.ndarray:
        """Makes a level's contrasts independent."""
        return np.linalg.cholesky(self.shrinkage.class_precision).T

    def _update_levels(self, term: LearnedTerm, centres: np.ndarray, trace: float) -> bool:
        """Treat the levels as independent, each with the share of its curvature that the other terms leave it."""
        from scipy.optimize import brentq

        columns, variance, contrasts = term.columns, float(self.variances[term][0]), self.layout.contrasts
        ridge, unit = 1 / variance, term.unit
        curvature = self._level_curvature[:, columns].mean(axis=0) / self.shrinkage.class_precision[0, 0] / unit**2

        def excess(share: float) -> float:
            return float(np.sum(1 / (share * curvature + ridge))) - trace * unit**2 / contrasts

        share = 1 if excess(1) >= 0 else 1e-9 if excess(1e-9) <= 0 else brentq(excess, 1e-9, 1, xtol=1e-10, rtol=1e-4)
        precision, own = share * curvature, centres[..., columns]
        effects = _as_laplace_sees(own) if term.is_random else own[_MODE]
        pull = self._whitening @ effects * unit * (precision + ridge)
        best, gain = best_level_variance(Cavity(precision, pull), variance, self._limits(term))
        self._set_precision(term, np.array([best]))
        centres[..., columns] *= (precision + ridge) / (precision + 1 / best)
        self.freedom[term] = contrasts * float(np.sum(precision / (precision + 1 / best)))
        return gain < _SETTLED_GAIN or abs(best / variance - 1) < 0.01


def _as_laplace_sees(centres: np.ndarray) -> np.ndarray:
    """Return effects whose sum of squares is that in the Laplace approximation's slope by their variance.

    That is ``u² + 2uδ``, for their mode ``u`` and the distance ``δ`` from there to their mean.
    """
    mean, skew = centres[_MEAN], centres[_MEAN] - centres[_LAPLACE]
    return mean * np.sqrt(max(1 - np.sum(skew**2) / max(np.sum(mean**2), 1e-300), 0.25))
