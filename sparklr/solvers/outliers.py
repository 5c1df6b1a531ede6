"""Proximal L-BFGS for a few rows that are extreme in many columns, such as a row of sentinels.

The loss of such a row is a wall: flat on one side, and steeper than all the other rows together on the other. No
quadratic model holds near it. So the passes leave those rows out, L-BFGS models only the rest, and each step
minimises that model plus the extreme rows' exact loss, on the driver.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from scipy.linalg import orth
from scipy.optimize import brentq

from sparklr.data.rows import Rows
from sparklr.linalg.column_blocks import Dense
from sparklr.linalg.scales import RobustScales
from sparklr.objective.function import Evaluation, Objective
from sparklr.objective.quadratic import cholesky_damped, damped_inverse, inverse_factor, with_ridge
from sparklr.solvers.lbfgs import history_length, inverse_hessian_times
from sparklr.solvers.preconditioner import CoarseSolver, preconditioner_for
from sparklr.solvers.run import Request, SolverRun, Steps, Stop

_EXTREME = 100  # times a column's ordinary spread
# A larger row's margins would be mere rounding, so it is scaled down to this. That moves its wall by next to nothing.
_LARGEST = 1e9
_INNER_ITERATIONS = 500


def _is_extreme(scales: RobustScales, rows: Rows) -> np.ndarray:
    extreme = np.zeros(rows.design.n_rows, bool)
    for part in rows.design.parts:
        if isinstance(part, Dense):
            own = scales[part.columns]
            limit = np.where(own.heavy_tailed, _EXTREME * own.unit, np.inf)
            extreme |= (np.abs(part.matrix - own.center) > limit).any(axis=1)
    return extreme


def extreme_rows(blocks: Iterable[Rows], scales: RobustScales, most: int) -> list[Rows]:
    """Gather a partition's extreme rows, stopping once there are more than ``most``."""
    gathered = []
    for rows in blocks:
        if len(chosen := np.flatnonzero(_is_extreme(scales, rows))[: most + 1]):
            gathered.append(rows.take(chosen))
            most -= len(chosen)
    return gathered


def ordinary_rows(scales: RobustScales, rows: Rows) -> Rows:
    return rows.take(np.flatnonzero(~extreme)) if (extreme := _is_extreme(scales, rows)).any() else rows


def proximal_lbfgs(run: SolverRun, extreme: Rows) -> Steps:
    """Minimise over the rows of the passes and the ``extreme`` ones together. The penalty must be smooth."""
    ordinary = yield Request(run.point)
    wall = _ExtremeLoss(run.objective, extreme, ordinary.weight)
    run.latest = wall.added_to(ordinary)
    stop = yield from _iterate(run, wall)
    # Rows that were scaled down lose no more at their true size, unless they contradict each other.
    current = run.current
    if (excess := wall.value(current.point, shrunk=False) - wall.value(current.point)) > 1e-9 * current.value:
        run.latest = replace(current, value=current.value + excess, loss=current.loss + excess)
        return Stop.STALLED
    return stop


def _iterate(run: SolverRun, wall: "_ExtremeLoss") -> Steps:
    precondition = preconditioner_for(run, run.curvature, None if run.coarse is None else CoarseSolver(run.coarse, run))
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=history_length(len(run.point)))
    small = False
    while not run.exhausted:
        current = run.current
        step = wall.step(current, lambda vector: inverse_hessian_times(vector, history, precondition, None))
        promised = current.gradient @ step + wall.value(current.point + step) - wall.value(current.point)
        was_small, small = small, run.close_enough(abs(promised))
        if (small and was_small) or run.close_enough(1e4 * abs(promised)):
            return Stop.CONVERGED
        for length in 0.3 ** np.arange(12):
            trial = wall.added_to((yield Request(current.point + length * step)))
            if trial.value < current.value + 1e-4 * length * min(promised, 0):
                break
        else:
            return Stop.CONVERGED if small else Stop.STALLED
        run.accept(trial)
        history.append((trial.point - current.point, trial.gradient - current.gradient))
    return Stop.MAX_ITER


class _ExtremeLoss:
    """The extreme rows' part of the mean loss, as a function of a solver's point."""

    def __init__(self, objective: Objective, rows: Rows, ordinary_weight: float) -> None:
        coordinates, total = objective.coordinates, ordinary_weight + rows.weights.sum()
        self._objective, self._rows = objective, rows.shifted(coordinates.shift)
        self._shares, self._ordinary_share = rows.weights / total, ordinary_weight / total
        outputs, derivatives = len(coordinates.free), []
        for residual in np.eye(outputs * rows.design.n_rows):
            sums = np.zeros(coordinates.free.shape)
            self._rows.design.add_gradient(residual.reshape(outputs, -1), sums)
            derivatives.append(coordinates.gradient(sums))
        jacobian = np.array(derivatives)
        size = np.abs(jacobian).max(axis=1, keepdims=True)
        shrink = np.minimum(_LARGEST / size, 1)
        # The margins' derivatives by the point, and an orthonormal basis of the directions that change any margin.
        self._jacobian, self._span = jacobian * shrink, orth((jacobian / size).T, 1e-13).T
        self._shrink = shrink.reshape(outputs, -1)

    def _margin(self, point: np.ndarray, shrunk: bool = True) -> np.ndarray:
        return self._rows.margin(self._objective.coordinates.kernel_coef(point)) * (self._shrink if shrunk else 1)

    def value(self, point: np.ndarray, shrunk: bool = True) -> float:
        return float(self._objective.loss.evaluate(self._margin(point, shrunk), self._rows.label)[0] @ self._shares)

    def added_to(self, ordinary: Evaluation) -> Evaluation:
        """Return the value over all the rows, with the gradient of everything but the extreme ones."""
        loss = self._ordinary_share * ordinary.loss + self.value(ordinary.point)
        pull = self._objective.penalty.gradient(ordinary.point)
        gradient = self._ordinary_share * (ordinary.gradient - pull) + pull
        return replace(ordinary, value=ordinary.value - ordinary.loss + loss, loss=loss, gradient=gradient)

    def step(self, current: Evaluation, inverse: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Minimise ``gᵀd + dᵀBd / 2 + loss(margin + J d)`` over steps d, where ``inverse`` multiplies by ``B⁻¹``.

        The minimum is ``-B⁻¹g`` plus some combination of the columns of ``B⁻¹Jᵀ``. In a basis of those that is
        orthonormal under B, the quadratic is ``|c|² / 2`` and a constant.
        """
        plain, moves = -inverse(current.gradient), np.array([inverse(each) for each in self._span])
        root = inverse_factor(cholesky_damped(moves @ self._span.T))
        # The search starts where the extreme rows' margins stay as they are.
        basis, start = root @ moves, -root @ (self._span @ plain)
        return plain + (start + self._newton(self._margin(current.point), self._jacobian @ basis.T, start)) @ basis

    def _newton(self, margin: np.ndarray, effect: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Minimise ``|start + c|² / 2 + loss(margin + effect c)`` by Newton's method, with exact line searches."""
        loss, amounts, rows = self._objective.loss, np.zeros(len(start)), np.arange(margin.shape[1])

        def gradient(amounts: np.ndarray) -> np.ndarray:
            _, residual = loss.evaluate(margin + (effect @ amounts).reshape(margin.shape), self._rows.label)
            return start + amounts + (residual * self._shares).ravel() @ effect

        for _ in range(_INNER_ITERATIONS):
            curvature, slope = np.zeros(margin.shape * 2), gradient(amounts)
            for k, m, values in loss.curvature(margin + (effect @ amounts).reshape(margin.shape)):
                curvature[k, rows, m, rows] = curvature[m, rows, k, rows] = values * self._shares
            step = damped_inverse(with_ridge(effect.T @ curvature.reshape(margin.size, -1) @ effect, 1))(-slope)
            if slope @ slope < 1e-14 or not -slope @ step > 1e-22:
                break
            amounts = amounts + step * _exact_length(gradient, amounts, step)
        return amounts


def _exact_length(gradient: Callable[[np.ndarray], np.ndarray], origin: np.ndarray, step: np.ndarray) -> float:
    """Find where the slope along ``step`` is 0, by Brent's method. Landing on a wall takes every digit."""

    def slope(length: float) -> float:
        return float(gradient(origin + length * step) @ step)

    longest = next((length for length in 16.0 ** np.arange(20) if slope(length) >= 0), None)
    return 0.0 if longest is None else brentq(slope, 0, longest, xtol=1e-300, rtol=1e-15, maxiter=200, disp=False)
