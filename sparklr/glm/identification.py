"""Making the model one that has a single optimum, and choosing how to reach it."""

from dataclasses import dataclass, replace

import numpy as np

from sparklr.glm.constraints import bounded_references, reference_columns, reference_levels
from sparklr.glm.engine import Engine
from sparklr.glm.estimate import PERFECT_SEPARATION, Estimate
from sparklr.glm.formulation import Formulation, bounded_columns
from sparklr.glm.narrow import fit_narrow
from sparklr.glm.wide import fit_wide, fit_wide_by_default, too_wide
from sparklr.inference.aliasing import aliased_columns
from sparklr.inference.one_sided import find_one_sided
from sparklr.solvers.run import Stop


@dataclass(frozen=True)
class ReferenceLevels:
    levels: dict[str, str]  # for each category, the level that the others are compared with
    columns: np.ndarray  # those that are held at 0 for that reason


def identify_and_fit(
    engine: Engine, formulation: Formulation, start: np.ndarray | None, wants_hessian: bool
) -> tuple[Estimate, ReferenceLevels]:
    """``formulation`` has only its constant columns pinned, and a row for every class."""
    dataset, aliased = engine.dataset, formulation.pinned
    if formulation.reg or not (engine.plan.narrow or engine.problem.reg is not None):
        formulation, references = with_bounded_references(formulation)
        if engine.plan.narrow:
            estimate = fit_narrow(engine, formulation, start, wants_hessian)
        else:
            estimate = (fit_wide if formulation.reg else fit_wide_by_default)(engine, formulation, start)
    elif engine.plan.narrow:
        eligible = ~aliased & ~formulation.in_blocks & ~bounded_columns(formulation.bounds, len(aliased))
        one_sided = find_one_sided(engine.data, engine.sample, len(dataset.classes), eligible, dataset.stats)
        formulation, references = _identified(formulation, one_sided.columns)
        aliased = aliased | aliased_columns(
            engine.data, engine.sample, eligible & ~formulation.pinned, one_sided.columns, dataset.stats, engine.scales
        )
        pinned = formulation.pinned | aliased
        formulation = replace(formulation, pinned=pinned, one_sided=one_sided.among(~pinned))
        estimate = fit_narrow(engine, formulation, start, wants_hessian)
    else:
        formulation, references = _identified(formulation, np.zeros_like(aliased))
        estimate = fit_wide(engine, formulation, start)
        estimate.notes.append(f"{too_wide(engine)}.")
        if estimate.complete:
            estimate.notes.append(PERFECT_SEPARATION)
            estimate.stop_with(Stop.SEPARATED)
    estimate.aliased = aliased
    return estimate, references


def with_bounded_references(formulation: Formulation) -> tuple[Formulation, ReferenceLevels]:
    """A penalised fit has a coefficient for every level, except where a bound needs a reference to hold against."""
    encoder, bounds = formulation.dataset.encoder, formulation.bounds
    levels = reference_levels(encoder, formulation.problem.intercept, np.zeros(encoder.width, bool), bounds)
    references = ReferenceLevels(levels, bounded_references(encoder, formulation.problem.intercept, levels, bounds))
    return replace(formulation, pinned=formulation.pinned | references.columns), references


def _unpenalised(formulation: Formulation, levels: dict[str, str]) -> dict[str, str]:
    """A category that a block penalises all through needs no reference."""
    categories = formulation.dataset.encoder.main_effects
    shrunk = {name for name, (span, _) in categories.items() if formulation.in_blocks[span].all()}
    return {name: level for name, level in levels.items() if name not in shrunk}


def _identified(formulation: Formulation, avoid: np.ndarray) -> tuple[Formulation, ReferenceLevels]:
    """Pin the reference levels and class, without which an unpenalised fit has no single answer."""
    encoder, bounds = formulation.dataset.encoder, formulation.bounds
    levels = _unpenalised(formulation, reference_levels(encoder, formulation.problem.intercept, avoid, bounds))
    references = ReferenceLevels(
        levels, reference_columns(encoder, formulation.problem.intercept, levels, bounds) & ~formulation.in_blocks
    )
    # Bounds on a softmax are on each class's own coefficients, as they are when there is a penalty.
    pinned, every_class = formulation.pinned | references.columns, bounds is not None
    return replace(formulation, pinned=pinned, every_class=every_class), references
