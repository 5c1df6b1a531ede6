"""Learning one loss's penalties, by Newton steps that alternate with updates of the variances.

Each round takes the loss's quadratic model at the coefficients. On the driver, it then maximises that model's
marginal likelihood, and moves to its optimum under the new penalties.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from sparklr.families.base import Loss
from sparklr.glm.learned.hessian import PenalisedHessian, Shrinkage
from sparklr.glm.learned.kernel import Passes, Request, Sums
from sparklr.glm.learned.layout import Layout
from sparklr.glm.learned.uncertainty import Uncertainty
from sparklr.glm.learned.variances import Variances

_ROUNDS, _HALVINGS = 30, 20
_SOLVE_TOLERANCE, _SOLVE_PASSES = 1e-3, 8
# A level with few rows and little curvature can be sent much too far by a Newton step.
_LONGEST_LEVEL_STEP = 3.0


class Learner:
    def __init__(self, layout: Layout, loss: Loss, coef: np.ndarray, sampled: bool) -> None:
        """With ``sampled``, the dense columns' Hessian comes from a sample of the rows."""
        self.layout, self.loss, self.coef, self.sampled = layout, loss, coef, sampled
        self.shrinkage, self.uncertainty = Shrinkage(layout.fixed_ridge(coef), layout.contrasts), Uncertainty(layout)
        self.variances = Variances(layout, self.shrinkage, self.uncertainty)
        self.round, self.settled = 0, False
        self.saved = np.zeros(0), 0  # the state at the start of the latest round, and its number
        self._sampled_at = coef  # where the sample's Hessian is taken
        self._latest: PenalisedHessian | None = None
        self._guesses = np.zeros((len(layout.by_level), *coef.shape))  # the last round's solutions for the probes

    def state(self) -> np.ndarray:
        """Return all that a round starts from."""
        return np.concatenate([each.ravel() for each in self._state])

    def resume(self, state: np.ndarray, round_: int) -> None:
        self.round, self._sampled_at = round_, self._sampled_at.copy()
        for each in self._state:
            each[...], state = state[: each.size].reshape(each.shape), state[each.size :]

    @property
    def _state(self) -> list[np.ndarray]:
        small = *self.variances.of.values(), *self.variances.ties.values()
        return [self.coef, self.uncertainty.variances, self._guesses, *small, *[self._sampled_at] * self.sampled]

    @property
    def hessian(self) -> PenalisedHessian:
        """The latest round's, under the latest penalties."""
        assert self._latest is not None
        return self._latest

    def rounds(self) -> Passes[None]:
        for term, variances in self.variances.of.items():
            self.variances.set(term, variances)
        before, most_loss = self.coef, [np.inf]
        while not self.settled and self.round < _ROUNDS:
            sums = yield self._request()
            # The penalties change with every step, so a step is judged by how well its loss was foreseen.
            for length in 0.5 ** np.arange(_HALVINGS):
                if sums.loss <= np.polynomial.polynomial.polyval(length, most_loss):
                    break
                self.coef = (before + self.coef) / 2
                sums = yield self._request()
            if self.layout.is_saved:
                self.saved = self.state(), self.round
            yield from self._take_hessian(sums)
            before, (self.coef, settled) = self.coef, (yield from self._update(sums))
            # The variances are only as good as the quadratic model that gave them.
            moved, freedom = self.hessian.squared_length(self.coef - before), sum(self.variances.freedom.values())
            self.settled = settled and moved < (1 if self.sampled else 0.01) * (1 + freedom)
            if self.layout.random or moved > 1e-2 * self.layout.information:
                self._sampled_at = self.coef
            slope = float(np.sum(sums.gradient * (self.coef - before)))
            slack = self.uncertainty.update(sums, self.shrinkage, self.coef) + 0.01
            # A diagonal leaves out the products of each term of many levels with the others.
            most_loss = [
                float(sums.loss) + slack,
                slope,
                0.9 * moved * (1 if self.layout.is_dense else 2 + len(self.layout.by_level)),
            ]
            self.round += 1

    def _request(self) -> Request:
        layout, guesses = self.layout, self._guesses if self._guesses.any() else None
        diagonal, dense = bool(layout.random) or not layout.is_dense, None if self.sampled else layout.measured
        return Request(self.loss, self.coef, True, diagonal, dense, self.uncertainty.for_kernel(), guesses)

    def _take_hessian(self, sums: Sums) -> Passes[None]:
        layout, spread = self.layout, self.uncertainty.for_kernel()
        if not self.sampled:
            of_dense = sums.dense_matrix(layout.measured, layout.dense)
        elif self._latest is None or self._sampled_at is self.coef:
            request = Request(self.loss, self._sampled_at, dense=layout.measured, variances=spread, on_sample=True)
            of_dense = (yield request).dense_matrix(layout.measured, layout.dense)
        else:
            of_dense = self.hessian.of_dense
        self.shrinkage.ridge = np.where(layout.learned, self.shrinkage.ridge, layout.fixed_ridge(self.coef))
        self._latest = PenalisedHessian(
            self.loss,
            self.coef,
            self.shrinkage,
            layout.free,
            layout.dense,
            of_dense,
            sums.diagonal,
            layout.sums,
            spread,
        )

    def _update(self, sums: Sums) -> Passes[tuple[np.ndarray, bool]]:
        """Update the variances. Returns the quadratic model's optimum under them, and whether they have settled."""
        layout, hessian, variances, start = self.layout, self.hessian, self.variances, None
        targets = np.array([-sums.gradient - self.shrinkage.times(self.coef[None])[0], *self._probes])
        masks = np.array(
            [layout.free, *(layout.is_random if term.is_random else layout.free for term in layout.by_level)]
        )
        if sums.products.size:
            none = np.zeros_like(targets[:1])
            start = np.concatenate([none, self._guesses]), np.concatenate([none, sums.products])
        solutions, residuals = yield from hessian.solve(targets, _SOLVE_TOLERANCE, _SOLVE_PASSES, masks, start)
        coef, self._guesses = self.coef + solutions[0], solutions[1:]
        self.uncertainty.foresee(sums, targets[0] - residuals[0] - self.shrinkage.times(solutions[:1])[0])
        variances.allow_for(self.round)
        settled = variances.update_dense(hessian, coef, rough=self.sampled)
        for index, term in enumerate(layout.by_level, 1):
            # Adding the residual makes the trace's error the square of the solution's.
            trace = float(np.sum((targets[index] + residuals[index]) * solutions[index]))
            settled &= variances.update_levels(term, hessian, coef, trace)
            own, longest = self.coef[:, term.columns], _LONGEST_LEVEL_STEP / term.unit
            coef[:, term.columns] = coef[:, term.columns].clip(own - longest, own + longest)
        self._latest = replace(hessian)  # forgets the inverse under the earlier penalties
        return coef, settled and not variances.held_back

    @cached_property
    def _probes(self) -> np.ndarray:
        """Signs ``z`` for each term of many levels, for which ``zᵀH⁻¹z`` is Hutchinson's estimate of its trace.

        No row has two levels of one term, so that part of ``H⁻¹`` is nearly diagonal, and one ``z`` is enough.
        """
        rng, probes = np.random.default_rng(0), np.zeros_like(self._guesses)
        for probe, term in zip(probes, self.layout.by_level, strict=True):
            signs = np.resize([1.0, -1.0], len(term.columns))
            probe[:, term.columns] = self.shrinkage.whitening.T @ [rng.permutation(signs) for _ in probe]
        return probes
