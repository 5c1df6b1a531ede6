"""The loop that drives the solvers: it gathers their requests, and answers them all from one pass."""

from collections.abc import Callable, Sequence
from typing import Any

from sparklr.data.aggregator import Aggregator
from sparklr.objective.function import evaluate_all
from sparklr.solvers.run import Solver, SolverRun
from sparklr.solvers.sgd import Epoch, local_epochs


def solve(
    data: Aggregator, solver: Solver, runs: Sequence[SolverRun], after_pass: Callable[[], None] = lambda: None
) -> None:
    """Advance every run until it stops."""
    steps = [solver(run) for run in runs]
    waiting = {index: next(step) for index, step in enumerate(steps)}
    while waiting:
        for index, reply in _one_pass(data, runs, waiting).items():
            try:
                waiting[index] = steps[index].send(reply)
            except StopIteration as finished:
                runs[index].stop = finished.value
                del waiting[index]
        after_pass()


def _one_pass(data: Aggregator, runs: Sequence[SolverRun], waiting: dict[int, Any]) -> dict[int, Any]:
    wanted = {
        index: (runs[index].objective, request.point, request.derivatives)
        for index, request in waiting.items()
        if not isinstance(request, Epoch)
    }
    if wanted:
        return dict(zip(wanted, evaluate_all(data, list(wanted.values())), strict=True))
    epochs = list(waiting.values())
    return dict(zip(waiting, data.aggregate(local_epochs, epochs).points(epochs), strict=True))
