"""Preconditioned L-BFGS. With L1 or bounds, each step stays in one orthant, as in OWL-QN."""

from collections import deque
from collections.abc import Callable

import numpy as np

from sparklr.objective.kernel import Derivatives
from sparklr.solvers.bfgs import two_loop
from sparklr.solvers.preconditioner import Preconditioner, preconditioner_for
from sparklr.solvers.run import SolverRun, Steps, Stop, evaluate_start, line_search

_HISTORY_BYTES = 1 << 30
# A column whose rows are all but separated has next to no curvature, and would be sent far too far.
_MIN_CURVATURE_SHARE = 0.02
_Pair = tuple[np.ndarray, np.ndarray]


def history_length(size: int) -> int:
    return int(np.clip(_HISTORY_BYTES // (16 * max(size, 1)), 3, 10 if size > 20_000 else 30))


def lbfgs(run: SolverRun) -> Steps:
    yield from evaluate_start(run)
    penalty = run.objective.penalty
    smooth, precondition = penalty.smooth, preconditioner_for(run, run.curvature)
    history: deque[_Pair] = deque(maxlen=history_length(len(run.point)))
    n_small_steps = 0
    while True:
        current = run.current
        steepest = current.gradient if smooth else penalty.steepest(current.point, current.gradient)
        face = None if smooth else penalty.face(current.point, steepest)
        step = -_inverse_hessian_times(steepest, history, precondition, face)
        decrement = -float(steepest @ step)
        # The decrement is only an estimate here, so it has to stay small.
        n_small_steps = n_small_steps + 1 if run.close_enough(decrement) else 0
        if n_small_steps == 2 or run.close_enough(1e4 * decrement):
            return Stop.CONVERGED
        if run.exhausted:
            return Stop.MAX_ITER
        rescale = run.gram is None and _measures_diagonal(run.iteration + 1)
        trial, _ = yield from line_search(
            run, _path(current.point, step, face), Derivatives.DIAGONAL if rescale else Derivatives.GRADIENT
        )
        if trial is not None:
            run.accept(trial)
            if trial.diagonal is not None:
                precondition = preconditioner_for(run, np.maximum(trial.diagonal, _MIN_CURVATURE_SHARE * run.curvature))
            history.append((trial.point - current.point, trial.gradient - current.gradient))
        elif history:
            history.clear()
        else:
            return Stop.CONVERGED if n_small_steps else Stop.STALLED


def _measures_diagonal(iteration: int) -> bool:
    """The rows of a rare column soon get confident, and its curvature falls. Measuring that costs half a pass."""
    return iteration == 4 or iteration % 12 == 8


def _path(origin: np.ndarray, step: np.ndarray, face: _Pair | None) -> Callable[[float], np.ndarray]:
    if face is None:
        return lambda length: origin + length * step
    return lambda length: np.clip(origin + length * step, *face)


def _inverse_hessian_times(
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
