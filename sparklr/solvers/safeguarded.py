"""Newton's method with the safeguards that hard data needs. It confirms or finishes what a faster solver began.

A small Newton decrement does not prove that a logistic loss is near its minimum: one outlier that is fitted
well can supply all the curvature, and lose it in the next few steps. The proof is a step that is small and
also moves no row's margin much, since the quadratic model then holds for every row.
"""

from dataclasses import dataclass

import numpy as np

from sparklr.objective.basis import Basis, Differentiator, QuadraticModel
from sparklr.objective.directional import Line
from sparklr.objective.penalty import Penalty
from sparklr.objective.quadratic import newton_target
from sparklr.solvers.run import Stop

_MAX_ITER = 200
# A step that is this small in units of each column's size moves no margin much, which saves a pass to find out.
_SETTLED = 1e-5
# A Newton step that changes no margin by more than this is sure to lower the objective.
_SAFE_REACH = 0.5
_FINAL_REACH = 1e-3
# Rounding in the margins can keep the decrement above the tolerance, though never above this.
_NOISY_DECREMENT = 1e-8
# Rows that are running away gain about 1 in margin for each Newton step, so such steps are lengthened.
_STRIDE = 8.0


@dataclass
class SafeguardedNewton:
    """Newton's method in a well-conditioned basis, which checks what each step does to single rows."""

    differentiator: Differentiator
    current: QuadraticModel
    column_rms: np.ndarray | None  # per coefficient; without it, even the last step is checked by a pass
    tol: float
    least_value: float  # the tolerance is relative to the objective, or to this if that is smaller
    iterations: int = 0
    root: np.ndarray | None = None  # the inverse Cholesky factor, over the directions that are not null
    step: np.ndarray | None = None  # the latest Newton step
    final_step: np.ndarray | float = 0.0  # too small to need evaluating

    @property
    def point(self) -> np.ndarray:
        return self._penalty.clip(self.current.point + self.final_step)

    @property
    def constrained(self) -> np.ndarray:
        """Flag the coefficients that have a bound or an L1 penalty."""
        return np.broadcast_to(self._penalty.constrained, self.current.point.shape)

    @property
    def _penalty(self) -> Penalty:
        return self.differentiator.objective.penalty

    def advance(self) -> Stop | None:
        """Iterate to a stop, or return None if the objective has stopped falling while some margins still grow.

        That is either separation or an outlier that is being left behind. Call again to carry on.
        """
        previous, self.final_step = np.inf, 0.0
        while self.iterations < _MAX_ITER:
            pivots = self.current.basis.pivots
            self.current, self.root = self.differentiator.conditioned(self.current, self.constrained[pivots])
            if self.root is None:
                return Stop.STALLED
            amounts, decrement = self._newton_step()
            step = self.current.basis.expand(amounts)
            level, self.step = max(self.current.value, self.least_value), step
            small = decrement <= self.tol * level
            noisy = previous / 4 < decrement <= _NOISY_DECREMENT * level
            if small and self.column_rms is not None and np.abs(step * self.column_rms).max(initial=0) <= _SETTLED:
                self.final_step = step
                return Stop.CONVERGED
            self.iterations, previous = self.iterations + 1, decrement
            trial = self._try(step, decrement, 1.0)
            reach = trial.reach.largest
            if reach < _SAFE_REACH and ((small and reach < _FINAL_REACH) or noisy):
                self.current, self.root = self.differentiator.conditioned(trial, self.constrained[pivots])
                return Stop.STALLED if self.root is None else Stop.CONVERGED
            running_away = (small or noisy) and reach >= _SAFE_REACH and trial.value <= self.current.value + trial.noise
            if running_away and self._penalty.smooth and reach < 100:
                further = self._try(step, decrement, _STRIDE)
                # The objective has too few digits to show an overshoot here, but its slope has enough.
                trial = (
                    further if further.gradient @ amounts <= 0 and further.value <= trial.value + trial.noise else trial
                )
            if (accepted := self._backtracked(trial, step, decrement)) is None:
                return Stop.STALLED
            self.current = accepted
            if running_away:
                return None
        return Stop.STALLED

    def _newton_step(self) -> tuple[np.ndarray, float]:
        """Return the step along each of the basis's directions, and the decrement. Null directions stay still."""
        current, amounts = self.current, np.zeros(len(self.current.basis))
        live = np.flatnonzero(~current.null)
        pivots, gradient = current.basis.pivots[live], current.gradient[live]
        if not self.constrained[pivots].any():
            assert self.root is not None
            whitened = self.root @ gradient
            amounts[live] = -whitened @ self.root
            return amounts, float(whitened @ whitened)
        scale, start = np.sqrt(current.hessian.diagonal()[live]), current.point[pivots]
        l1, lower, upper = (
            np.broadcast_to(field, current.point.shape)[pivots]
            for field in (self._penalty.l1, self._penalty.lower, self._penalty.upper)
        )
        scaled = Penalty(0.0, l1 / scale, lower * scale, upper * scale)
        origin = start * scale * self.constrained[pivots]
        correlation = current.hessian[np.ix_(live, live)] / scale / scale[:, None]
        target, decrement = newton_target(origin, gradient / scale, correlation, scaled)
        # Zeros and bounds are landed on exactly.
        kinks = [(target == 0) & (l1 > 0), target == scaled.lower, target == scaled.upper]
        amounts[live] = np.select(kinks, [-start, lower - start, upper - start], (target - origin) / scale)
        return amounts, decrement

    def _try(self, step: np.ndarray, decrement: float, length: float) -> QuadraticModel:
        current, as_coef = self.current, self.differentiator.objective.coordinates.kernel_coef
        line = Line(as_coef(current.point), as_coef(step), decrement * current.weight)
        return self.differentiator.at(self._penalty.clip(current.point + length * step), current.basis, line)

    def _backtracked(self, trial: QuadraticModel, step: np.ndarray, decrement: float) -> QuadraticModel | None:
        current, reach, length = self.current, trial.reach, 1.0
        for _ in range(60):
            gained, promised = trial.value - current.value, -length * decrement
            if gained <= 1e-4 * promised + current.noise or (length * reach.largest < _SAFE_REACH and gained < np.inf):
                return trial
            parabola = promised / (2 * (promised - gained)) if np.isfinite(gained) else 0
            # An outlier with no curvature is a wall, which backtracking would take many passes to find.
            wall = reach.wall * (1 - 1e-14)
            length = wall if wall < length else length * min(max(parabola, 0.1), 0.5)
            trial = self._try(step, decrement, length)
        return None

    def restart(self, differentiator: Differentiator, point: np.ndarray, pivots: np.ndarray) -> None:
        """Carry on with another objective, moving only the coefficients in ``pivots``."""
        self.differentiator, self.final_step = differentiator, 0.0
        self.current = differentiator.at(point, Basis.axes(pivots, len(point)))
