"""Fitting a model that is narrow enough for an exact Hessian, and making sure of the result."""

from dataclasses import replace

import numpy as np

from sparklr.data.aggregator import InMemory
from sparklr.glm.engine import Engine
from sparklr.glm.estimate import PERFECT_SEPARATION, Estimate, worst_stop
from sparklr.glm.formulation import Formulation
from sparklr.inference.optimum import Optimum, Solution
from sparklr.inference.separation import with_finite_values
from sparklr.model.result import Progress
from sparklr.objective.directional import Line, Reach, reach
from sparklr.objective.limit import Limit
from sparklr.objective.quadratic import newton_target, root_if_independent, with_ridge
from sparklr.solvers.run import SolverRun, Stop

# The ridge that gives separated terms their values, in observations' worth; and the one for `reg=0`.
WEAK_RIDGE = 0.1
_VANISHING_RIDGE = 1e-8
# A solver that claims to have converged is believed if it is shown to be within this share of the minimum.
_PROVEN_GAP = 1e-7
# A separated flag's coefficient is far beyond this by the time that a solver stops.
_ORDINARY_EFFECT = 5.0


def fit_narrow(engine: Engine, formulation: Formulation, start: np.ndarray | None, wants_hessian: bool) -> Estimate:
    runs = engine.solve("fit" if formulation.reg else "fit0", formulation, start)
    estimate = Estimate.of(formulation, runs)
    solutions = formulation.solutions(estimate.coef)
    if _needs_exact_check(engine, estimate, runs, wants_hessian):
        optima = estimate.optima = engine.find_optima(formulation, solutions, engine.data)
        unforeseen = any(len(optimum.null) > len(known.null) for optimum, known in zip(optima, solutions, strict=True))
        if _reconcile(engine, estimate, optima, unforeseen, sum(run.base_value for run in runs)):
            solutions = list(optima)
        else:
            pairs = zip(optima, solutions, strict=True)
            solutions = [Solution(optimum.objective, own.point, optimum.null) for optimum, own in pairs]
        estimate.complete = all(len(optimum.null) and optimum.newton.current.loss == 0 for optimum in optima)
    if any(len(solution.null) for solution in solutions):
        _settle_separated(engine, estimate, solutions)
    return estimate


def _needs_exact_check(engine: Engine, estimate: Estimate, runs: list[SolverRun], wants_hessian: bool) -> bool:
    if estimate.stop is Stop.CONVERGED:
        return wants_hessian or not all(
            _ridge_confirms(run) or (engine.sample and _sample_confirms(engine.sample, engine.pilots[index], run))
            for index, run in enumerate(runs)
        )
    cut_short = estimate.stop is Stop.DIVERGED or (estimate.stop is Stop.MAX_ITER and not _may_finish(engine))
    # An unpenalised fit is checked all the same, as separation may be why it did not finish.
    return not (cut_short and estimate.formulation.reg)


def _may_finish(engine: Engine) -> bool:
    return engine.plan.uses_hessian and engine.plan.may_be_finished


def _ridge_confirms(run: SolverRun) -> bool:
    """The objective is at least as curved as its ridge, which bounds how much further it can fall."""
    penalty, current = run.objective.penalty, run.current
    l2, coordinates = np.broadcast_to(penalty.l2, current.point.shape), run.objective.coordinates
    intercepts = coordinates.pick(np.arange(coordinates.free.shape[1]) == 0)
    if not (l2[~intercepts] > 0).all():
        return False
    curvature = np.where(intercepts, 0.01 * current.loss, l2)
    with np.errstate(divide="ignore", invalid="ignore"):
        return bool(
            np.sum(penalty.steepest(current.point, current.gradient) ** 2 / curvature) <= _PROVEN_GAP * current.value
        )


def _blocks_keep_finite(run: SolverRun) -> bool:
    """Blocks penalise all but the intercept and perhaps some flags, which have settled at ordinary values."""
    coordinates, blocks = run.objective.coordinates, run.objective.penalty.blocks
    if blocks is None:
        return False
    loose, share = coordinates.spread(blocks.diagonal == 0)[:, 1:], coordinates.center[1:]
    is_flag = np.isclose(coordinates.scale[1:] ** 2, share * (1 - share), rtol=1e-9, atol=0)
    return bool((is_flag & (np.abs(coordinates.coef(run.point)[:, 1:]) < _ORDINARY_EFFECT))[loose].all())


def _sample_confirms(sample: InMemory, pilot: SolverRun, run: SolverRun) -> bool:
    """The sample has a finite optimum, and by its Hessian the gradient of all the rows leaves nothing to gain."""
    objective, hessian = run.objective, pilot.current.hessian
    assert hessian is not None
    if not np.isfinite(hessian).all():
        return False
    finite = _blocks_keep_finite(run)
    if (
        not finite
        and objective.penalty.smooth
        and root_if_independent(with_ridge(hessian, objective.penalty.l2), 1e-6) is None
    ):
        return False
    if (
        not newton_target(run.current.point, run.current.gradient, hessian, objective.penalty)[1]
        <= _PROVEN_GAP * run.current.value
    ):
        return False
    if finite:
        return True
    step = newton_target(pilot.point, pilot.current.gradient, hessian, objective.penalty)[0] - pilot.point
    coordinates, loss, limit = objective.coordinates, objective.loss, objective.limit or Limit()
    line = Line(coordinates.kernel_coef(pilot.point), coordinates.kernel_coef(step), np.inf)
    blocks = (rows.shifted(coordinates.shift) for rows in sample.blocks)
    return sum((reach(loss, rows, line, limit.excluded(loss, rows)) for rows in blocks), Reach()).largest < 0.5


def _reconcile(engine: Engine, estimate: Estimate, optima: list[Optimum], unforeseen: bool, base_value: float) -> bool:
    """Take the exact optimum in place of the solver's point, unless the user chose where the solver stops.

    ``unforeseen`` is whether separation turned up that left the solver no optimum to reach.
    """
    plan, stop = engine.plan, worst_stop(optimum.stop for optimum in optima)
    minimum = sum(optimum.newton.current.value for optimum in optima)
    within_tol = plan.user_tol is not None and estimate.objective - minimum <= 10 * plan.user_tol * minimum
    taken = {
        Stop.CONVERGED: unforeseen or not within_tol,
        Stop.STALLED: True,
        Stop.MAX_ITER: _may_finish(engine) or (unforeseen and plan.may_be_finished),
        Stop.EPOCHS: unforeseen,
    }.get(estimate.stop, False)
    if not taken:
        if estimate.stop is Stop.EPOCHS:
            estimate.judge_epochs(minimum, base_value)
        estimate.converged &= stop is Stop.CONVERGED
        return False
    estimate.stop_with(stop)
    estimate.coef, estimate.objective = estimate.formulation.coef(optima), minimum
    estimate.loss = sum(optimum.newton.current.loss for optimum in optima)
    if further := max(optimum.newton.iterations for optimum in optima):
        estimate.iterations += further
        engine.history.append(Progress(estimate.iterations, minimum, engine.seconds))
    return True


def _settle_separated(engine: Engine, estimate: Estimate, solutions: list[Solution]) -> None:
    formulation, dataset, guarded = estimate.formulation, engine.dataset, engine.problem.reg is None
    estimate.separated = formulation.stacked([solution.separated for solution in solutions]).max(axis=0)
    estimate.separated[0] = False
    unit = np.ones(dataset.encoder.width) if dataset.stats.indicator[estimate.separated].all() else engine.scales().unit
    strength = (WEAK_RIDGE if guarded else _VANISHING_RIDGE) / dataset.observations
    weight, weakest = float(dataset.class_totals.sum()), 1.0
    ridge, observation = strength * weight * unit**2 * estimate.separated, weight / dataset.observations
    for index, each in enumerate(solutions):
        if len(each.null):
            per_coefficient = each.objective.coordinates.pick(ridge)
            point, kept = with_finite_values(
                dataset.rows, each.objective, each.point, each.null, per_coefficient, observation
            )
            solutions[index], weakest = replace(each, point=point), min(weakest, kept)
    estimate.coef, estimate.ridge = formulation.coef(solutions), strength * weakest if guarded else None
    if estimate.complete:
        estimate.notes.append(PERFECT_SEPARATION)
        if estimate.converged and not guarded:
            estimate.stop_with(Stop.SEPARATED)
