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
    """Why there will be no standard errors, where that is known before the fit."""
    settings, dataset = engine.settings, engine.dataset
    dense = dataset.stats.share.sum() * engine.size / dataset.encoder.width
    reasons = {
        "`std_errors` is 'none'.": settings.std_errors == "none",
        "The penalty biases the estimates, so the usual errors would mislead.": reg > 0,
        f"The model has {engine.size:,} coefficients, too many for an exact Hessian.": not engine.narrow,
        "sgd stops short of the optimum, where errors are defined. Use another solver.": engine.name == "sgd",
        "Class weights are not frequencies, so only --std-errors robust gives valid errors.": (
            settings.class_weight is not None and not is_sandwich(engine)
        ),
        "They would be slow to compute on this much data. Ask for them with --std-errors model.": (
            settings.std_errors == "auto" and dataset.n_rows * dense**2 > _AFFORDABLE * dataset.cores
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def is_sandwich(engine: Engine) -> bool:
    """The model's own errors would take sampling weights for counts."""
    return engine.settings.std_errors == "robust" or engine.dataset.weight_kind == "sampling"


def standard_errors(engine: Engine, found: Estimate) -> np.ndarray | str:
    """The errors, with NaN for terms that have none, or the reason why all are withheld."""
    formulation = found.formulation
    if found.complete:
        return "The classes are perfectly separated."
    if not found.converged or found.optima is None:
        return "The fit did not converge."
    if formulation.limits is not None and (_at_bound(found) or formulation.family == "softmax"):
        return "The bounds shape the estimates, so the usual errors would mislead."
    return formulation.stacked([covariance.standard_errors(optimum, is_sandwich(engine)) for optimum in found.optima])


def _at_bound(found: Estimate) -> bool:
    limits, free = found.formulation.limits, ~found.formulation.pinned
    return limits is not None and bool(((found.coef <= limits[0]) | (found.coef >= limits[1]))[:, free].any())


def method(engine: Engine, found: Estimate) -> str:
    """What was maximised, in words."""
    formulation, settings = found.formulation, engine.settings
    departures = {
        "one-vs-rest": formulation.family == "ovr",
        "class weights": settings.class_weight is not None,
        "weighted pseudo-likelihood": engine.dataset.weight_kind == "sampling",
        f"reg {formulation.reg:g}, l1_ratio {settings.l1_ratio:g}": formulation.reg > 0,
        "weak ridge": bool(np.any(formulation.ridge)),
        "at a bound": _at_bound(found),
    }
    named = ", ".join(name for name, holds in departures.items() if holds)
    exact = found.stop is Stop.CONVERGED and not found.complete and engine.narrow
    return named or (MAXIMUM_LIKELIHOOD if exact else "no penalty")


def likelihood(engine: Engine, found: Estimate) -> Likelihood | None:
    formulation, weight = found.formulation, float(engine.dataset.class_totals.sum())
    deviance, null_deviance = 2 * weight * found.loss, 2 * weight * _null_loss(engine, found)
    if not np.isfinite(deviance):
        return None
    r2 = 1 - deviance / null_deviance if null_deviance > 0 else None
    if method(engine, found) != MAXIMUM_LIKELIHOOD:
        return Likelihood(deviance, null_deviance, r2, None, None, None)
    count = int((~formulation.pinned).sum()) * (len(engine.dataset.classes) - 1)
    return Likelihood(
        deviance, null_deviance, r2, count, deviance + 2 * count, deviance + float(np.log(weight)) * count
    )


def _null_loss(engine: Engine, found: Estimate) -> float:
    """Of the model with no features. It has a closed form unless there is an offset."""
    settings, dataset = engine.settings.model_copy(update={"learning_rate": None}), engine.dataset
    pinned = np.ones_like(found.formulation.pinned)
    pinned[0] = not settings.intercept
    null = Formulation(dataset, settings, pinned, every_class=False)
    runs = null.runs(engine.exact_controls)
    if settings.offset is None and (settings.intercept or settings.negative_rate == 1):
        return sum(run.base_value for run in runs)
    intercept = np.zeros(1, int)
    rows = Mapped(engine.data, _without_features)
    optima = engine.find_optima(null, null.solutions(null.coef(runs), intercept), rows, intercept)
    return sum(optimum.newton.current.loss for optimum in optima)


def _without_features(rows: Rows) -> Rows:
    return replace(rows, design=Design(rows.design.n_rows, ()))
