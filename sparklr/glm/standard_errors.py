"""Standard errors and likelihood figures, or the reason why a fit cannot have them."""

from dataclasses import replace

import numpy as np

from sparklr.data.aggregator import Mapped
from sparklr.data.rows import Rows
from sparklr.glm.engine import Engine
from sparklr.glm.estimate import Estimate
from sparklr.glm.formulation import Formulation
from sparklr.inference import covariance
from sparklr.linalg.design import Design
from sparklr.model.result import Likelihood
from sparklr.solvers.run import Stop

# Operations per core for one exact Hessian, above which `auto` goes without: about a minute's work.
_AFFORDABLE = 2e12
MAXIMUM_LIKELIHOOD = "maximum likelihood"


def ruled_out(engine: Engine, reg: float) -> str | None:
    """Say why there will be no standard errors, where that is known before the fit."""
    problem, dataset = engine.problem, engine.dataset
    dense = dataset.stats.share.sum() * engine.plan.size / dataset.encoder.width
    reasons = {
        "`std_errors` is 'none'.": problem.std_errors == "none",
        "The penalty biases the estimates, so the usual errors would mislead.": reg > 0,
        f"The model has {engine.plan.size:,} coefficients, too many for an exact Hessian.": not engine.plan.narrow,
        "sgd stops short of the optimum, where errors are defined. Use another solver.": engine.plan.stochastic,
        "Class weights are not frequencies, so only --std-errors robust gives valid errors.": (
            engine.dataset.encoding.class_weight is not None and not is_sandwich(engine)
        ),
        "They would be slow to compute on this much data. Ask for them with --std-errors model.": (
            problem.std_errors == "auto" and dataset.n_rows * dense**2 > _AFFORDABLE * dataset.blocks.cores
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def is_sandwich(engine: Engine) -> bool:
    """The model's own errors would take sampling weights for counts."""
    return engine.problem.std_errors == "robust" or engine.dataset.weight_kind == "sampling"


def standard_errors(engine: Engine, estimate: Estimate) -> np.ndarray | str:
    """Return the errors, with NaN for terms that have none, or the reason why all are withheld."""
    formulation = estimate.formulation
    if estimate.complete:
        return "The classes are perfectly separated."
    if not estimate.converged or estimate.optima is None:
        return "The fit did not converge."
    if formulation.bounds is not None and (_at_bound(estimate) or formulation.family.shift_invariant):
        return "The bounds shape the estimates, so the usual errors would mislead."
    return formulation.stacked(
        [covariance.standard_errors(optimum, is_sandwich(engine)) for optimum in estimate.optima]
    )


def _at_bound(estimate: Estimate) -> bool:
    bounds, free = estimate.formulation.bounds, ~estimate.formulation.pinned
    return bounds is not None and bool(((estimate.coef <= bounds[0]) | (estimate.coef >= bounds[1]))[:, free].any())


def method(engine: Engine, estimate: Estimate) -> str:
    """Say in words what was maximised."""
    formulation, problem = estimate.formulation, engine.problem
    departures = {
        "one-vs-rest": len(formulation.losses) > 1,
        "class weights": engine.dataset.encoding.class_weight is not None,
        "weighted pseudo-likelihood": engine.dataset.weight_kind == "sampling",
        f"reg {formulation.reg:g}, l1_ratio {problem.l1_ratio:g}": formulation.reg > 0,
        "penalised likelihood": bool(formulation.blocks),
        "weak ridge": bool(np.any(formulation.ridge)),
        "at a bound": _at_bound(estimate),
    }
    named = ", ".join(name for name, holds in departures.items() if holds)
    exact = estimate.stop is Stop.CONVERGED and not estimate.complete and engine.plan.narrow
    return named or (MAXIMUM_LIKELIHOOD if exact else "no penalty")


def likelihood(engine: Engine, estimate: Estimate) -> Likelihood | None:
    formulation, weight = estimate.formulation, float(engine.dataset.class_totals.sum())
    deviance, null_deviance = 2 * weight * estimate.loss, 2 * weight * _null_loss(engine, estimate)
    if not np.isfinite(deviance):
        return None
    r2 = 1 - deviance / null_deviance if null_deviance > 0 else None
    if method(engine, estimate) != MAXIMUM_LIKELIHOOD:
        return Likelihood(deviance, null_deviance, r2, None, None, None)
    count = int((~formulation.pinned).sum()) * (len(engine.dataset.classes) - 1)
    return Likelihood(
        deviance, null_deviance, r2, count, deviance + 2 * count, deviance + float(np.log(weight)) * count
    )


def _null_loss(engine: Engine, estimate: Estimate) -> float:
    """Return the loss of the model with no features. It has a closed form unless there is an offset."""
    problem, dataset, plan = engine.problem, engine.dataset, replace(engine.plan, controls=engine.exact_controls)
    pinned = np.ones_like(estimate.formulation.pinned)
    pinned[0] = not problem.intercept
    null = Formulation(dataset, problem, plan, pinned, every_class=False)
    runs = null.runs(engine.exact_controls)
    if dataset.spec.offset is None and (problem.intercept or not dataset.encoding.sampling_offset):
        return sum(run.base_value for run in runs)
    intercept = np.zeros(1, int)
    rows = Mapped(engine.data, _without_features)
    optima = engine.find_optima(null, null.solutions(null.coef(runs), intercept), rows, intercept)
    return sum(optimum.newton.current.loss for optimum in optima)


def _without_features(rows: Rows) -> Rows:
    return replace(rows, design=Design(rows.design.n_rows, ()))
