"""The coefficients that a fit arrived at, and how far they can be trusted."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from sparklr.glm.formulation import Formulation
from sparklr.inference.covariance import Covariance
from sparklr.inference.optimum import Optimum
from sparklr.model.result import LearnedPenalty, PriorRows
from sparklr.solvers.run import SolverRun, Stop

PERFECT_SEPARATION = "The classes are perfectly separated. Check for a leak of the label."


@dataclass
class Estimate:
    formulation: Formulation
    coef: np.ndarray
    objective: float
    loss: float  # the objective without its penalty; under separation, both are the limit's
    iterations: int
    stop: Stop
    converged: bool
    separated: np.ndarray  # a flag per column, as is `aliased`
    aliased: np.ndarray
    optima: list[Optimum] | None = None  # one per loss, where the exact Hessian was taken
    complete: bool = False  # the classes are perfectly separated
    ridge: float | None = None  # the strength of a ridge that nobody asked for
    notes: list[str] = field(default_factory=list)
    penalties: list[LearnedPenalty] = field(default_factory=list)
    # For each loss, the curves' columns and the root of what penalises their straight lines.
    lines: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    covariances: list[Covariance] | None = None  # one per loss, if they were found without `optima`
    prior: PriorRows | None = None
    expanded_at: np.ndarray | None = None  # an update's optimum, if separated terms have been moved out from it

    @classmethod
    def of(cls, formulation: Formulation, runs: Sequence[SolverRun]) -> "Estimate":
        """What the solver says, before any check."""
        stop, none = worst_stop(run.stop for run in runs), np.zeros_like(formulation.pinned)
        objective, loss = (float(sum(getattr(run.current, name) for run in runs)) for name in ("value", "loss"))
        iterations = max(run.iteration for run in runs)
        return cls(formulation, formulation.coef(runs), objective, loss, iterations, stop, stop.success, none, none)

    def stop_with(self, stop: Stop) -> None:
        self.stop, self.converged = stop, stop is Stop.CONVERGED

    def judge_epochs(self, minimum: float, base_value: float) -> None:
        """sgd has no test of its own. It has converged if it is near the minimum, and came most of the way there."""
        gap = self.objective - minimum
        self.converged = gap <= min(1e-3 * minimum, 0.02 * max(base_value - minimum, 0) + 1e-6 * minimum)
        if not self.converged:
            self.notes.append(f"The objective is still {gap / self.objective:.2%} or more above its minimum.")


def worst_stop(stops: Iterable[Stop | None]) -> Stop:
    each = [stop or Stop.STALLED for stop in stops]
    return next((stop for stop in each if not stop.success), each[0])
