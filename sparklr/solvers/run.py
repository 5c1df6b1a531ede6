"""What every solver shares: its task, its progress, and how it asks for passes.

A solver is a generator. It yields what it needs from the rows, is sent the answer, records each accepted
point in its ``SolverRun``, and returns why it stopped. It never touches the rows itself, so one loop can serve
any number of solvers from the same passes, and checkpoint them all.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from sparklr.objective.function import Evaluation, Objective
from sparklr.objective.kernel import Derivatives
from sparklr.solvers.coarse import CoarseSpace


class Stop(StrEnum):
    CONVERGED = "converged"
    EPOCHS = "epochs"
    MAX_ITER = "max_iter"
    DIVERGED = "diverged"
    STALLED = "stalled"
    SEPARATED = "separated"

    @property
    def success(self) -> bool:
        return self in (Stop.CONVERGED, Stop.EPOCHS)


class Request(NamedTuple):
    point: np.ndarray
    derivatives: Derivatives = Derivatives.GRADIENT


@dataclass(frozen=True)
class Controls:
    max_iter: int  # for `sgd`, the epochs
    tol: float
    learning_rate: float | None = None
    batch_size: int = 1
    seed: int = 0
    textbook: bool = False
    patience: int = 0  # iterations for which an estimated Hessian is kept, however slow the progress
    slow_tol: float = 0.0  # what a smaller `tol` rises to, if the fit takes many iterations

    def tolerance(self, iteration: int) -> float:
        """After ten iterations, loosen ``tol`` by a digit in every five, up to ``slow_tol``.

        A fit that converges fast gets its last digits almost free. A slow one would pay many passes for each.
        """
        return max(self.tol, min(self.tol * 10 ** min((iteration - 10) / 5, 20), self.slow_tol))


@dataclass
class SolverRun:
    """One minimisation: its objective, its start, and the state that a checkpoint saves."""

    objective: Objective
    controls: Controls
    base: np.ndarray  # the point that predicts the classes' shares
    base_value: float  # the loss there, ignoring any offset
    point: np.ndarray
    hessian: np.ndarray | None = None  # an estimate to start from
    curvature: np.ndarray | float = 0.25  # an estimate of the diagonal of the loss's Hessian
    coarse: CoarseSpace | None = None  # for L-BFGS's preconditioner
    preconditioner: Callable[[np.ndarray, Any], np.ndarray] | None = None  # in place of L-BFGS's own
    iteration: int = 0
    step: float = 0.0  # the step length in use, for solvers that adapt one
    latest: Evaluation | None = None
    stop: Stop | None = None

    @property
    def current(self) -> Evaluation:
        assert self.latest is not None, "the run has not started"
        return self.latest

    def accept(self, evaluation: Evaluation) -> None:
        self.latest, self.point = evaluation, evaluation.point
        self.iteration += 1

    def close_enough(self, decrement: float) -> bool:
        """Test a Newton decrement against the tolerance, which is relative to the objective."""
        # On separable data the objective falls towards 0, and a purely relative test would never be met.
        return decrement <= self.controls.tolerance(self.iteration) * max(self.current.value, 1e-3 * self.base_value)

    @property
    def exhausted(self) -> bool:
        return self.iteration >= self.controls.max_iter

    def blew_up(self, evaluation: Evaluation) -> bool:
        return not evaluation.value < 1e4 * self.base_value


Steps = Generator[Any, Any, Stop]
Solver = Callable[[SolverRun], Steps]


def evaluate_start(
    run: SolverRun, derivatives: Derivatives = Derivatives.GRADIENT
) -> Generator[Request, Evaluation, None]:
    """Evaluate the starting point, and fall back on the intercept-only model if that is better."""
    penalty = run.objective.penalty
    run.latest = yield Request(penalty.clip(run.point), derivatives)
    if run.iteration == 0 and not run.current.value <= run.base_value * (1 + 1e-9):
        base = penalty.clip(run.base)
        if not np.array_equal(base, run.current.point):
            other = yield Request(base, derivatives)
            if not run.current.value <= other.value:
                run.latest, run.hessian = other, None
    run.point = run.current.point


def line_search(
    run: SolverRun, along: Callable[[float], np.ndarray], derivatives: Derivatives = Derivatives.GRADIENT
) -> Generator[Request, Evaluation, tuple[Evaluation | None, float]]:
    """Backtrack from ``along(1)`` until Armijo's condition holds. Returns the evaluation, or None, and the length."""
    current, penalty, length = run.current, run.objective.penalty, 1.0
    for _ in range(40):
        point = along(length)
        move = point - current.point
        kinks = penalty.l1_value(point) - penalty.l1_value(current.point)
        promised = float(current.gradient @ move) + kinks
        if promised >= 0:
            length /= 2
            continue
        trial = yield Request(point, derivatives)
        gained = trial.value - current.value
        if gained <= 1e-4 * promised:
            return trial, length
        # Once differences in the objective are mere rounding, the slope still shows an overshoot.
        if abs(gained) <= 1e-13 * current.value and trial.gradient @ move + kinks <= -0.8 * promised:
            return trial, length
        parabola = promised / (2 * (promised - gained)) if np.isfinite(gained) else 0
        length *= min(max(parabola, 0.02), 0.5)
    return None, length
