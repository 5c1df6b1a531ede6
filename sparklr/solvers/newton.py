"""Newton's method, ``x ← x - H⁻¹g``, with the exact Hessian on every pass or with BFGS updates of an estimate."""

from collections.abc import Callable

import numpy as np

from sparklr.objective.kernel import Derivatives
from sparklr.solvers.bfgs import BfgsHessian
from sparklr.solvers.run import Request, SolverRun, Steps, Stop, evaluate_start, line_search

# Single precision halves the cost of a Hessian, which starts to matter at about this many coefficients.
_COSTLY = 300


def newton(run: SolverRun) -> Steps:
    return _newton(run, Derivatives.HESSIAN, Derivatives.HESSIAN)


def quasi_newton(run: SolverRun) -> Steps:
    """Start from ``run.hessian``, update it by BFGS, and replace it when progress slows."""
    return _newton(run, Derivatives.GRADIENT, steering_hessian(run))


def steering_hessian(run: SolverRun) -> Derivatives:
    """Return the cheapest kind of Hessian that is good enough to choose steps by."""
    coordinates = run.objective.coordinates
    in_range = coordinates.scale.min() > 1e-12 and (coordinates.scale + np.abs(coordinates.center)).max() < 1e12
    return Derivatives.ROUGH_HESSIAN if len(run.point) > _COSTLY and in_range else Derivatives.HESSIAN


def _newton(run: SolverRun, each_pass: Derivatives, on_refresh: Derivatives) -> Steps:
    """Ask for ``each_pass`` derivatives with each step, and for ``on_refresh`` when a new Hessian is needed."""
    yield from evaluate_start(run, on_refresh if run.hessian is None else each_pass)
    if run.current.hessian is None and run.hessian is None:
        run.latest = yield Request(run.point, on_refresh)
    hessian = run.hessian if run.current.hessian is None else run.current.hessian
    assert hessian is not None
    bfgs, recent = BfgsHessian(hessian, run.objective.penalty), [np.inf, np.inf]
    n_short_steps = 0
    while True:
        current = run.current
        target, decrement = bfgs.target(current)
        run.hessian = bfgs.hessian
        if not np.isfinite(decrement):
            return Stop.STALLED
        if run.close_enough(decrement):
            # The last step is too small to need checking, so it is free.
            run.point = target
            return Stop.CONVERGED
        if run.exhausted:
            return Stop.MAX_ITER
        # BFGS gains unevenly, so progress is judged over two passes.
        slow = decrement > recent[0] / 100 or decrement > recent[1] / 2
        derivatives = on_refresh if slow and bfgs.age >= run.controls.patience else each_pass
        trial, length = yield from line_search(run, _line(current.point, target), derivatives)
        if trial is None and current.hessian is not None and on_refresh is Derivatives.HESSIAN:
            return Stop.STALLED
        if trial is not None:
            run.accept(trial)
        # Steps that stay this short have met an outlier, which the safeguarded method gets past in far fewer passes.
        n_short_steps = n_short_steps + 1 if length < 0.01 else 0
        if n_short_steps == 4:
            return Stop.STALLED
        if trial is None or (length < 1 and run.current.hessian is None):
            run.latest = yield Request(run.point, Derivatives.HESSIAN if trial is None else on_refresh)
        if run.current.hessian is None:
            bfgs.update(current, run.current)
            recent = [recent[1], decrement]
        else:
            # If another is needed, single precision may be why.
            on_refresh = Derivatives.HESSIAN
            bfgs, recent = BfgsHessian(run.current.hessian, run.objective.penalty), [np.inf, np.inf]


def _line(origin: np.ndarray, target: np.ndarray) -> Callable[[float], np.ndarray]:
    # The full step lands on the target itself, so that zeros and bounds stay exact.
    return lambda length: target if length == 1 else origin + length * (target - origin)
