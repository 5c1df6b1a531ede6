"""Coefficients that are not left to the solver: bounded ones, constant columns and reference levels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.errors import InputError, suggestion
from sparklr.families.registry import choose_family
from sparklr.glm.dataset import Dataset
from sparklr.glm.formulation import Bounds, bounded_columns
from sparklr.glm.labels import class_index
from sparklr.glm.problem import Problem
from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import Factor, Indicators


def bounds_of(dataset: Dataset, problem: Problem) -> Bounds | None:
    if not problem.bounds:
        return None
    binary = choose_family(problem.multiclass, len(dataset.classes)).one_output
    bounds = np.empty((2, 1 if binary else len(dataset.classes), dataset.encoder.width))
    bounds[0], bounds[1] = -np.inf, np.inf
    names, columns = dataset.encoder.column_names()
    places = pc.index_in(pa.array(list(problem.bounds)), names).to_pylist()
    for (term, bound), index in zip(problem.bounds.items(), places, strict=True):
        if index is None or (index == 0 and not problem.intercept):
            known = names[1:5000].to_pylist()
            raise InputError(f"`bounds` names {term!r}, which is not a term of the model.{suggestion(term, known)}")
        if isinstance(bound, dict) and binary:
            raise InputError(f"`bounds` gives {term!r} limits per class, but a two-class model has one coefficient.")
        for name, pair in bound.items() if isinstance(bound, dict) else [(None, bound)]:
            rows = slice(None) if name is None else [class_index(dataset.classes, name, "bounds")]
            if columns[index] < dataset.encoder.n_fitted:
                bounds[:, rows, columns[index]] = np.array(pair)[:, None]
            elif not pair[0] <= 0 <= pair[1]:
                raise InputError(f"`bounds` keeps {term!r} away from 0, but no training row has that term.")
    return bounds[0], bounds[1]


def constant_columns(dataset: Dataset, problem: Problem, bounds: Bounds | None) -> np.ndarray:
    """Flag the columns that can add nothing: empty ones, and constant ones where there is an intercept."""
    stats = dataset.stats
    constant = (stats.deviation == 0) & (problem.intercept | (stats.mean == 0))
    constant[0] = not problem.intercept
    return constant & _may_be_zero(bounds)


def reference_levels(encoder: Encoder, intercept: bool, avoid: np.ndarray, bounds: Bounds | None) -> dict[str, str]:
    """Choose each category's first level, preferring one with no bounds, and then one that is not to be avoided."""
    cost = avoid + 2 * bounded_columns(bounds, encoder.width)
    if bounds is not None:
        cost += 4 * ((bounds[0] > 0) | (bounds[1] < 0)).any(axis=0)
    levels = {}
    for factor in {factor.name: factor for _, factor, _ in _contrasted(encoder, intercept)}.values():
        own = encoder.main_effects.get(factor.name)
        costs = np.zeros(1) if own is None else cost[own[0]]
        if factor.reference is None and costs.min() >= 4:
            raise InputError(
                f"`bounds` keeps every level of {factor.name!r} away from 0. A level's bounds are against a "
                "reference level, so leave one of them unbounded."
            )
        if factor.size > 1:
            first = factor.levels[int(costs.argmin())].as_py()
            levels[factor.name] = first if factor.reference is None else factor.reference
    return levels


def _contrasted(encoder: Encoder, intercept: bool) -> list[tuple[slice, Factor, np.ndarray]]:
    """Return each group's factors that have a reference in it, with the level that each column stands for.

    As in R, a factor has one if the model also has the term without that factor. So a + a:x has a slope for
    every level of a, and a + x + a:x has slopes against the reference's.
    """
    groups = encoder.placed(Indicators)
    # Without an intercept, the first category stands in for one, and keeps all its levels.
    stand_in = next((span for span, _ in encoder.main_effects.values()), None)
    present = {frozenset(group.variables) for _, group in groups} | {frozenset([name]) for name in encoder.values}
    return [
        (span, factor, places)
        for span, group in groups
        for factor, places in zip(group.factors, group.places(), strict=True)
        if (
            intercept or span != stand_in
            if group.is_main_effect
            else frozenset(group.variables) - {factor.name} in present
        )
    ]


def reference_columns(encoder: Encoder, intercept: bool, levels: dict[str, str], bounds: Bounds | None) -> np.ndarray:
    """Flag the columns of the reference ``levels``, and of every interaction with one."""
    references = np.zeros(encoder.width, bool)
    for span, factor, places in _contrasted(encoder, intercept):
        if factor.name in levels:
            references[span] |= places == factor.levels.index(levels[factor.name]).as_py()
    return references & _may_be_zero(bounds)


def _may_be_zero(bounds: Bounds | None) -> np.ndarray | np.bool_ | bool:
    return bounds is None or ((bounds[0] <= 0) & (bounds[1] >= 0)).all(axis=0)


def bounded_references(encoder: Encoder, intercept: bool, levels: dict[str, str], bounds: Bounds | None) -> np.ndarray:
    """Flag the reference columns that even a penalised fit holds at 0, as some bound would mean nothing otherwise."""
    if not (bounded := bounded_columns(bounds, encoder.width)).any():
        return bounded
    pairs = zip(encoder.terms, encoder.spans, strict=True)
    affected = {name for term, span in pairs if bounded[span].any() for name in term.columns}
    affected |= {name for term in encoder.terms if affected & set(term.columns) for name in term.columns}
    affected |= {term.name for term in encoder.terms if affected & set(term.columns)}
    return reference_columns(encoder, intercept, {key: levels[key] for key in levels.keys() & affected}, bounds)


def term_names(encoder: Encoder, flags: np.ndarray) -> list[str]:
    """Return the names of the flagged columns that belong to terms."""
    if not flags[1 : encoder.n_fitted].any():
        return []
    names, columns = encoder.column_names()
    return names.filter(pa.array(flags[columns] & (columns > 0) & (columns < encoder.n_fitted))).to_pylist()
