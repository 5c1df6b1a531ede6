"""Coefficients that are not left to the solver: bounded ones, constant columns and reference levels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.errors import InputError, suggestion
from sparklr.glm.formulation import Limits, bounded_columns, family_of
from sparklr.settings.training import FitSettings
from sparklr.terms.base import CategoryTerms
from sparklr.terms.encoder import Encoder
from sparklr.workflows.data.labels import class_index
from sparklr.workflows.data.loading import Dataset


def limits_of(dataset: Dataset, settings: FitSettings) -> Limits | None:
    if not settings.bounds:
        return None
    binary = family_of(settings, len(dataset.classes)) == "binary"
    limits = np.empty((2, 1 if binary else len(dataset.classes), dataset.encoder.width))
    limits[0], limits[1] = -np.inf, np.inf
    names, columns = dataset.encoder.listing()
    found = pc.index_in(pa.array(list(settings.bounds)), names).to_pylist()
    for (term, bound), index in zip(settings.bounds.items(), found, strict=True):
        if index is None or (index == 0 and not settings.intercept):
            known = names[1:5000].to_pylist()
            raise InputError(f"`bounds` names {term!r}, which is not a term of the model.{suggestion(term, known)}")
        if isinstance(bound, dict) and binary:
            raise InputError(f"`bounds` gives {term!r} limits per class, but a two-class model has one coefficient.")
        for name, pair in bound.items() if isinstance(bound, dict) else [(None, bound)]:
            rows = slice(None) if name is None else [class_index(dataset.classes, name, "bounds")]
            if columns[index] < dataset.encoder.starts[-1]:
                limits[:, rows, columns[index]] = np.array(pair)[:, None]
            elif not pair[0] <= 0 <= pair[1]:
                raise InputError(f"`bounds` keeps {term!r} away from 0, but no training row has that term.")
    return limits[0], limits[1]


def constant_columns(dataset: Dataset, settings: FitSettings, limits: Limits | None) -> np.ndarray:
    """Columns that can add nothing: empty ones, and constant ones where there is an intercept."""
    stats = dataset.stats
    constant = (stats.deviation == 0) & (settings.intercept | (stats.mean == 0))
    constant[0] = not settings.intercept
    return constant if limits is None else constant & ((limits[0] <= 0) & (limits[1] >= 0)).all(axis=0)


def reference_levels(encoder: Encoder, intercept: bool, avoid: np.ndarray, limits: Limits | None) -> dict[str, str]:
    """Each category's first level; but one that has no bounds, and then one that is not to be avoided, goes before."""
    cost = avoid + 2 * bounded_columns(limits, encoder.width)
    if limits is not None:
        cost += 4 * ((limits[0] > 0) | (limits[1] < 0)).any(axis=0)
    plain = [(start, terms) for start, terms in encoder.placed(CategoryTerms) if len(terms.feature.columns) == 1]
    levels = {}
    # Without an intercept, the first category stands in for one, and keeps all its levels.
    for start, terms in plain[0 if intercept else 1 :]:
        costs = cost[start : start + terms.size]
        if costs.min() >= 4:
            raise InputError(
                f"`bounds` keeps every level of {terms.feature.name!r} away from 0. A level's bounds are against a "
                "reference level, so leave one of them unbounded."
            )
        if terms.size > 1:
            levels[terms.feature.name] = terms.levels[int(costs.argmin())]
    return levels


def reference_columns(encoder: Encoder, levels: dict[str, str], limits: Limits | None) -> np.ndarray:
    """The columns of the reference ``levels``, and of every interaction with one."""
    references = np.zeros(encoder.width, bool)
    for start, terms in encoder.placed(CategoryTerms):
        if not levels.keys().isdisjoint(terms.feature.keys):
            for index, level in enumerate(terms.levels):
                parts = zip(terms.feature.keys, terms.split(level), strict=True)
                references[start + index] = any(levels.get(key) == part for key, part in parts)
    return references if limits is None else references & ((limits[0] <= 0) & (limits[1] >= 0)).all(axis=0)


def bounded_references(encoder: Encoder, levels: dict[str, str], limits: Limits | None) -> np.ndarray:
    """The reference columns that even a penalised fit holds at 0, as some bound would mean nothing otherwise."""
    bounded = bounded_columns(limits, encoder.width)
    spans = zip(encoder.features, encoder.starts, encoder.starts[1:], strict=False)
    affected = {name for feature, start, end in spans if bounded[start:end].any() for name in feature.columns}
    affected |= {name for feature in encoder.features if affected & set(feature.columns) for name in feature.columns}
    return reference_columns(encoder, {key: level for key, level in levels.items() if key in affected}, limits)


def term_names(encoder: Encoder, flags: np.ndarray) -> list[str]:
    """The names of the flagged columns, but for the intercept and the spares."""
    if not flags[1 : encoder.starts[-1]].any():
        return []
    names, columns = encoder.listing()
    return names.filter(pa.array(flags[columns] & (columns > 0) & (columns < encoder.starts[-1]))).to_pylist()
