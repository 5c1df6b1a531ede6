"""Making the model one that has a single optimum, and choosing how to reach it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from sparklr.data.aggregator import Aggregator, Mapped
from sparklr.data.rows import Rows
from sparklr.glm.constraints import bounded_references, reference_columns, reference_levels
from sparklr.glm.engine import Engine
from sparklr.glm.estimate import PERFECT_SEPARATION, Estimate
from sparklr.glm.formulation import Formulation, bounded_columns
from sparklr.glm.narrow import fit_narrow
from sparklr.glm.wide import fit_wide, fit_wide_by_default, too_wide
from sparklr.inference.aliasing import aliased_columns
from sparklr.inference.one_sided import OneSided, find_one_sided
from sparklr.linalg.moments import ColumnStats
from sparklr.solvers.run import Stop
from sparklr.terms.ops import Indicators


@dataclass(frozen=True)
class ReferenceLevels:
    levels: dict[str, str]  # for each category, the level that the others are compared with
    columns: np.ndarray  # those that are held at 0 for that reason


def identify_and_fit(
    engine: Engine, formulation: Formulation, start: np.ndarray | None, wants_hessian: bool
) -> tuple[Estimate, ReferenceLevels]:
    """``formulation`` has only its constant columns pinned, and a row for every class."""
    aliased = formulation.pinned
    if formulation.reg or not (engine.plan.narrow or engine.problem.reg is not None):
        formulation, references = with_bounded_references(formulation)
        if engine.plan.narrow:
            estimate = fit_narrow(engine, formulation, start, wants_hessian)
        else:
            estimate = (fit_wide if formulation.reg else fit_wide_by_default)(engine, formulation, start)
    elif engine.plan.narrow:
        formulation, references, aliased = identified(engine, formulation)
        estimate = fit_narrow(engine, formulation, start, wants_hessian)
    else:
        formulation, references = _with_references(formulation, np.zeros_like(aliased))
        estimate = fit_wide(engine, formulation, start)
        estimate.notes.append(f"{too_wide(engine)}.")
        if estimate.complete:
            estimate.notes.append(PERFECT_SEPARATION)
            estimate.stop_with(Stop.SEPARATED)
    estimate.aliased = aliased
    return estimate, references


def identified(engine: Engine, formulation: Formulation) -> tuple[Formulation, ReferenceLevels, np.ndarray]:
    """Pin the references and the aliased columns, which are flagged too, and find the one-sided columns."""
    dataset, constant = engine.dataset, formulation.pinned
    eligible = ~constant & ~formulation.in_blocks & ~bounded_columns(formulation.bounds, len(constant))
    data, sample, stats = cast(Aggregator, engine.data), cast(Aggregator | None, engine.sample), dataset.stats
    chosen: np.ndarray | slice = slice(None)
    if formulation.blocks:
        # Penalised columns may be millions, and take no part in these checks.
        chosen = np.union1d(0, np.flatnonzero(eligible))
        data, sample = Mapped(data, partial(_only, chosen)), sample and Mapped(sample, partial(_only, chosen))
        stats = ColumnStats(*(values[chosen] for values in vars(stats).values()))
    one_sided = OneSided(np.zeros((len(dataset.classes), len(constant)), bool), np.ones(len(constant)))
    if checked := bool(eligible[1:].any()):
        found = find_one_sided(data, sample, len(dataset.classes), eligible[chosen], stats)
        one_sided.absent[:, chosen], one_sided.signed_size[chosen] = found.absent, found.signed_size
    formulation, references = _with_references(formulation, one_sided.columns)
    aliased, candidates = constant.copy(), (eligible & ~formulation.pinned)[chosen]
    if checked:
        preferred = one_sided.columns[chosen]
        dependent, flat = aliased_columns(data, sample, candidates, preferred, stats, lambda: engine.scales()[chosen])
        aliased[chosen] |= dependent
        formulation = replace(formulation, flat=flat if len(flat) and not formulation.blocks else None)
    pinned = formulation.pinned | aliased
    return replace(formulation, pinned=pinned, one_sided=one_sided.among(~pinned)), references, aliased


def _only(columns: np.ndarray, rows: Rows) -> Rows:
    return replace(rows, design=rows.design.select(columns))


def with_bounded_references(formulation: Formulation) -> tuple[Formulation, ReferenceLevels]:
    """A penalised fit has a coefficient for every level, except where a bound needs a reference to hold against."""
    encoder, bounds = formulation.dataset.encoder, formulation.bounds
    levels = reference_levels(encoder, formulation.problem.intercept, np.zeros(encoder.width, bool), bounds)
    levels = _unpenalised(formulation, levels)
    references = ReferenceLevels(levels, bounded_references(encoder, formulation.problem.intercept, levels, bounds))
    return replace(formulation, pinned=formulation.pinned | references.columns), references


def _unpenalised(formulation: Formulation, levels: dict[str, str]) -> dict[str, str]:
    """A category that a block penalises all through needs no reference."""
    categories = formulation.dataset.encoder.main_effects
    shrunk = {name for name, (span, _) in categories.items() if formulation.in_blocks[span].all()}
    settled = formulation.in_blocks | formulation.pinned
    for span, group in formulation.dataset.encoder.placed(Indicators):
        if formulation.in_blocks[span].any() and settled[span].all():
            shrunk |= {factor.name for factor in group.factors} - categories.keys()
    return {name: level for name, level in levels.items() if name not in shrunk}


def _with_references(formulation: Formulation, avoid: np.ndarray) -> tuple[Formulation, ReferenceLevels]:
    """Pin the reference levels and class, without which an unpenalised fit has no single answer."""
    encoder, bounds = formulation.dataset.encoder, formulation.bounds
    levels = _unpenalised(formulation, reference_levels(encoder, formulation.problem.intercept, avoid, bounds))
    references = ReferenceLevels(
        levels, reference_columns(encoder, formulation.problem.intercept, levels, bounds) & ~formulation.in_blocks
    )
    # Bounds on a softmax are on each class's own coefficients, as they are when there is a penalty.
    pinned, every_class = formulation.pinned | references.columns, bounds is not None
    return replace(formulation, pinned=pinned, every_class=every_class), references
