"""Fitting a model once its penalties are learned. Its other terms are treated as they would be without them."""

from dataclasses import replace
from functools import partial

import numpy as np

from sparklr.glm import standard_errors
from sparklr.glm.estimate import Estimate
from sparklr.glm.formulation import Formulation
from sparklr.glm.identification import ReferenceLevels, identified, identify_and_fit
from sparklr.glm.learned.covariance import covariances, why_not_solved
from sparklr.glm.learned.penalties import LearnedPenalties
from sparklr.glm.narrow import WEAK_RIDGE
from sparklr.glm.wide import fit_wide
from sparklr.objective.coordinates import Coordinates
from sparklr.solvers.newton import newton
from sparklr.solvers.preconditioner import Preconditioner
from sparklr.terms.ops import IsMissing, Value

# Operations for a Hessian of all the rows, above which it would cost more than the rest of the fit.
_SLOW_HESSIAN = 1e9
_NOTABLE_ATTENUATION = 0.08
_SAMPLED = "The covariance is from a sample of the rows, to save time. For the exact one, set `std_errors='model'`."


def fit_learned(learned: LearnedPenalties, formulation: Formulation) -> tuple[Estimate, ReferenceLevels, str | None]:
    """Returns the estimate, its references, and the reason why it has no standard errors, if that is known."""
    engine, formulation = learned.engine, learned.added_to(formulation)
    withheld = standard_errors.ruled_out(engine, formulation.reg, needs_hessian=False)
    others = ~formulation.pinned & ~formulation.in_blocks
    few_others = not learned.layout.many_others
    if engine.plan.uses_pilot and learned.sample is None and learned.layout.is_dense:
        # Curves and levels are sparse, so their exact Hessian is cheaper than the plan supposed.
        engine.plan = replace(engine.plan, solver=newton, uses_pilot=False)
    if not engine.plan.uses_hessian:
        formulation = replace(formulation, preconditioner=partial(_preconditioner, learned))
    if engine.plan.narrow:
        solved = withheld is None and _sample_will_do(learned, others)
    else:
        withheld = withheld or (why_not_solved(learned) if few_others else standard_errors.ruled_out(engine, 0))
        solved = withheld is None
    if engine.plan.narrow or formulation.reg or not few_others:
        estimate, references = identify_and_fit(engine, formulation, learned.coef(), withheld is None and not solved)
    else:
        estimate, references = _fit_many_levels(learned, formulation)
    estimate.aliased = estimate.aliased & ~_in_learned_terms(learned)
    estimate.coef, estimate.penalties = learned.made_monotone(estimate.coef), learned.described()
    estimate.lines = learned.lines()
    if solved and estimate.converged and estimate.optima is None:
        estimate.covariances = covariances(learned, estimate)
        estimate.notes += [_SAMPLED] * engine.plan.narrow
    if not all(learner.settled for learner in learned.learners):
        estimate.notes.append("The learned penalties had not settled, as when classes are nearly separated.")
    attenuation = max(learner.uncertainty.attenuation for learner in learned.learners)
    if withheld is None and attenuation > _NOTABLE_ATTENUATION:
        estimate.notes.append(
            "The random effects' levels have few rows each. So the other coefficients, which are the ones that predict "
            f"best, are about {attenuation:.0%} nearer to 0 than the effects within a level, as are their intervals."
        )
    if formulation.reg and not others[1:].any():
        estimate.notes.append("`reg` has no effect: every term has a penalty that is learned.")
    return estimate, references, withheld


def _in_learned_terms(learned: LearnedPenalties) -> np.ndarray:
    """A curve's anchor is held at 0, and so is a level with no data, but neither is aliased."""
    encoder, names = learned.engine.dataset.encoder, {term.name for term in learned.layout.terms}
    flags = np.zeros(encoder.width, bool)
    for term, span in zip(encoder.terms, encoder.spans, strict=True):
        flags[span.start : span.start + term.groups[0].size] = term.name in names
    return flags


def _sample_will_do(learned: LearnedPenalties, others: np.ndarray) -> bool:
    """Bands can be a few percent off. A term that the user wrote without a penalty gets exact errors."""
    engine, written = learned.engine, others.copy()
    for span, group in engine.dataset.encoder.placed(Value):
        written[span] &= not isinstance(group.value, IsMissing)
    by_default = engine.problem.std_errors == "auto" and not standard_errors.is_sandwich(engine)
    slow = learned.sample is not None and learned.layout.is_dense and learned.layout.hessian_cost > _SLOW_HESSIAN
    return by_default and slow and not written[1:].any()


def _fit_many_levels(learned: LearnedPenalties, formulation: Formulation) -> tuple[Estimate, ReferenceLevels]:
    """The model is wide only for its learned terms, so the others can be checked as a narrow model's are."""
    engine = learned.engine
    formulation, references, aliased = identified(engine, formulation)
    assert formulation.one_sided is not None
    separated, strength = formulation.one_sided.columns, WEAK_RIDGE / engine.dataset.observations
    for stage in ("fit", "fitagain"):
        ridge = strength * engine.scales().unit ** 2 * separated if separated.any() else 0.0
        estimate = fit_wide(engine, replace(formulation, one_sided=None, ridge=ridge), learned.coef(), stage)
        if not estimate.separated.any():
            break
        separated = separated | estimate.separated
    estimate.separated, estimate.aliased = separated, aliased
    estimate.ridge = strength if separated.any() else None
    return estimate, references


def _preconditioner(
    learned: LearnedPenalties, formulation: Formulation, loss: int, coordinates: Coordinates
) -> Preconditioner:
    """Return what learning knows of the inverse Hessian, for a solver's coordinates."""
    hessian, shift = learned.learners[loss].hessian.restricted(coordinates.free.max(axis=0)), learned.layout.shift
    center, n_classes = coordinates.center - (0 if shift is None else shift), len(coordinates.free)
    every_class = n_classes > len(hessian.coef)
    # The sum over a softmax's classes changes no probability, so only `reg` and bounds act on it.
    kinked = formulation.l1.any() or formulation.bounds is not None
    common = formulation.l2 + kinked * coordinates.scale**2 / 4
    common = np.divide(1, common * n_classes, out=np.zeros(len(center)), where=common > 0)
    # Learning holds still the columns of a block that it was given.
    held = coordinates.pick(~hessian.free)

    def apply(vector: np.ndarray, free: np.ndarray | slice) -> np.ndarray:
        whole = np.zeros(coordinates.size)
        whole[free] = vector
        spread = coordinates.spread(whole)
        gradient = spread * coordinates.scale + spread[:, :1] * center
        by_contrast = (gradient - gradient.mean(axis=0))[1:] if every_class else gradient
        step = hessian.precondition(by_contrast[None])[0] * learned.layout.observations
        if every_class:
            step = np.vstack([0 * step[0], step])
            step += common * gradient.sum(axis=0) - step.mean(axis=0)
        point = step * coordinates.scale
        point[:, 0] += step @ center
        return np.where(held, 4 * whole, point[coordinates.free])[free]

    return apply
