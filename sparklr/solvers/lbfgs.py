"""Preconditioned L-BFGS. With L1 or bounds, each step stays in one orthant, as in OWL-QN."""

from collections import deque
from collections.abc import Callable

import numpy as np

from sparklr.objective.kernel import Derivatives
from sparklr.solvers.bfgs import two_loop
from sparklr.solvers.coarse import CoarseSpace
from sparklr.solvers.preconditioner import CoarseSolver, Preconditioner, preconditioner_for
from sparklr.solvers.run import SolverRun, Steps, Stop, evaluate_start, line_search

_HISTORY_BYTES = 1 << 30
_MIN_CURVATURE_SHARE = 0.02
_NEARLY_QUADRATIC = 1e-3  # a decrement under this share of the objective
_COARSE_REFRESHES = (3, 40, 160, 640)  # iterations
_Pair = tuple[np.ndarray, np.ndarray]


def history_length(size: int) -> int:
    return int(np.clip(_HISTORY_BYTES // (16 * max(size, 1)), 3, 10 if size > 20_000 else 30))


def lbfgs(run: SolverRun) -> Steps:
    yield from evaluate_start(run)
    penalty, curvature = run.objective.penalty, run.curvature
    coarse = None if run.coarse is None else CoarseSolver(run.coarse, run)
    smooth, precondition = penalty.smooth, preconditioner_for(run, curvature, coarse)
    history: deque[_Pair] = deque(maxlen=history_length(len(run.point)))
    anchor, n_small_steps = (run.current.point, run.current.gradient), 0
    while True:
        current = run.current
        steepest = current.gradient if smooth else penalty.steepest(current.point, current.gradient)
        face = None if smooth else penalty.face(current.point, steepest)
        step = -inverse_hessian_times(steepest, history, precondition, face)
        decrement = -float(steepest @ step)
        # The decrement is only an estimate here, so it has to stay small.
        n_small_steps = n_small_steps + 1 if run.close_enough(decrement) else 0
        if n_small_steps == 2 or run.close_enough(1e4 * decrement):
            return Stop.CONVERGED
        if run.exhausted:
            return Stop.MAX_ITER
        # The objective cannot fall below 0. Polyak's step length keeps it from being overshot into a flat region.
        step *= min(1, 2 * current.value / max(decrement, 1e-300))
        derivatives = Derivatives.DIAGONAL if _measures_diagonal(run) else Derivatives.GRADIENT
        trial, _ = yield from line_search(run, _path(current.point, step, face), derivatives)
        if trial is None:
            if not history:
                return Stop.CONVERGED if n_small_steps else Stop.STALLED
            history.clear()
            anchor = current.point, current.gradient
            continue
        run.accept(trial)
        history.append((trial.point - anchor[0], trial.gradient - anchor[1]))
        quadratic = smooth and decrement < _NEARLY_QUADRATIC * current.value
        anchor = _line_minimum(anchor, *history[-1]) if quadratic else (trial.point, trial.gradient)
        if refreshed := run.coarse and _refreshes(run.coarse, run.iteration):
            coarse = CoarseSolver(run.coarse, run)
        if trial.diagonal is not None:
            curvature = _blended(run, trial.diagonal)
        if refreshed or trial.diagonal is not None:
            precondition = preconditioner_for(run, curvature, coarse)


def _refreshes(space: CoarseSpace, iteration: int) -> bool:
    """Curvature changes most in the first steps. A Hessian of all the columns is worth taking once more then."""
    return space.adapts and (iteration in _COARSE_REFRESHES or (space.complete and iteration == 1))


def _measures_diagonal(run: SolverRun) -> bool:
    """The rows of a rare column soon get confident, and its curvature falls. Measuring that costs half a pass."""
    return (run.iteration == 3 or run.iteration % 12 == 7) and not (run.coarse and run.coarse.complete)


def _blended(run: SolverRun, measured: np.ndarray) -> np.ndarray:
    """Return the diagonal to precondition by, given the measured one.

    A standardised ridge is proportional to the first diagonal, so steps scaled by that stay out of the directions
    where only the ridge has curvature. A very different diagonal leads into them, so the geometric mean is used.
    """
    # A column whose rows are all but separated has next to no curvature, and would be sent far too far.
    measured, l2 = np.maximum(measured, _MIN_CURVATURE_SHARE * run.curvature), run.objective.penalty.l2
    standardised = np.mean(np.abs(l2 - np.median(l2)) < 1e-6 * l2) > 0.5
    collapsed = np.mean(measured < 0.15 * run.curvature) > 0.01
    return np.sqrt(measured * run.curvature) if standardised and collapsed else measured


def _line_minimum(anchor: _Pair, s: np.ndarray, y: np.ndarray) -> _Pair:
    """Interpolate the point and the gradient at the minimum along ``s``, for the next secant to start from.

    That keeps the secants conjugate, as exact line searches would, and takes no pass.
    """
    point, gradient = anchor
    length = np.clip(-(gradient @ s) / s_dot_y, 0.2, 2) if (s_dot_y := s @ y) > 0 else 1
    return point + length * s, gradient + length * y


def _path(origin: np.ndarray, step: np.ndarray, face: _Pair | None) -> Callable[[float], np.ndarray]:
    if face is None:
        return lambda length: origin + length * step
    return lambda length: np.clip(origin + length * step, *face)


def inverse_hessian_times(
    vector: np.ndarray, history: deque[_Pair], precondition: Preconditioner, face: _Pair | None
) -> np.ndarray:
    """Multiply by the estimated inverse Hessian of the coordinates that are free to move."""
    free = slice(None) if face is None else np.flatnonzero(face[0] < face[1])
    pairs = [(s[free], y[free]) for s, y in history]
    curved = [(s, y, s_dot_y) for s, y in pairs if (s_dot_y := float(s @ y)) > 0]
    scale = 1.0
    if curved:
        _, y, s_dot_y = curved[-1]
        scale = s_dot_y / (y @ precondition(y, free))
    whole = np.zeros_like(vector)
    whole[free] = two_loop(vector[free], curved, lambda part: scale * precondition(part, free))
    return whole
