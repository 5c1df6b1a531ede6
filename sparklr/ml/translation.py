"""From MLlib's params and class indices to the settings and classes of a sparklr fit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparklr.data.classes import Classes
from sparklr.data.names import INTERCEPT
from sparklr.data.statistics import MAX_CLASSES, Levels
from sparklr.errors import InputError, listing
from sparklr.families.registry import FAMILIES
from sparklr.glm.dataset import Dataset, bessel_correction
from sparklr.ml.coefficients import vector_terms
from sparklr.ml.params import EstimatorParams
from sparklr.model.fitted import FittedModel
from sparklr.model.scorer import Scorer
from sparklr.model.table import coefficient_table
from sparklr.settings.training import FitSettings

_DEFAULT_TOL = 1e-6
# A smaller share of the objective than this is rounding.
_FINEST_GAP = 1e-15
_BOUNDS = [f"{side}BoundsOn{part}" for part in ("Coefficients", "Intercepts") for side in ("lower", "upper")]


def count_classes(training_set: Dataset, declared: int | None) -> int:
    """Count the classes as MLlib does: labels are indices, so a class counts even if no row has it."""
    label, values = training_set.spec.label, [float(value) for value in training_set.classes.values]
    if unlabelled := training_set.statistics.row_counts.dropped.get("no label"):
        raise InputError(f"The label {label!r} is null or NaN in {unlabelled:,} rows. Filter them out.")
    if wrong := [value for value in values if value < 0 or not value.is_integer()]:
        raise InputError(
            f"The label {label!r} should hold class indices 0, 1, 2, ..., but has {listing(wrong)}. "
            "Index it with StringIndexer, or train with sparklr.fit."
        )
    needed = int(values[-1]) + 1
    if declared is not None and declared < needed:
        raise InputError(f"The metadata of the label {label!r} lists {declared} classes, but a row has {needed - 1}.")
    if (n_classes := declared or needed) > MAX_CLASSES:
        raise InputError(
            f"The label {label!r} makes {n_classes:,} classes; the limit is {MAX_CLASSES:,}. "
            "If it has gaps, index it with StringIndexer."
        )
    return n_classes


def is_multinomial(params: EstimatorParams, n_classes: int) -> bool:
    family = params.getFamily().lower()
    if family == "binomial" and n_classes > 2:
        raise InputError(f"The family 'binomial' is for two classes, but the label has {n_classes}. Use 'multinomial'.")
    return family == "multinomial" or n_classes > 2


def with_mllib_conventions(training_set: Dataset, params: EstimatorParams, n_classes: int) -> Dataset:
    # MLlib's deviations take every weight for a sampling weight.
    correction = bessel_correction(training_set.class_totals.sum(), training_set.statistics.weights.trial_squares)
    training_set = replace(
        training_set, stats=replace(training_set.stats, unit=training_set.stats.deviation * correction)
    )
    if not params.getFitIntercept():
        # With a mean of 0, a constant column is held at 0, and does not stand in for the intercept.
        constant = training_set.stats.deviation == 0
        constant[0] = False
        training_set = replace(
            training_set, stats=replace(training_set.stats, mean=np.where(constant, 0, training_set.stats.mean))
        )
    # A free intercept takes a class with no rows out of the model. Otherwise it has to be fitted like any other.
    free = params.getFitIntercept() and all(params._value(name) is None for name in _BOUNDS)
    return (
        training_set if free or len(training_set.classes) == n_classes else _with_every_class(training_set, n_classes)
    )


def _with_every_class(training_set: Dataset, n_classes: int) -> Dataset:
    kind = type(training_set.classes.values[0])
    classes = Classes(tuple(map(kind, range(n_classes))), training_set.classes.sql_type)
    absent = [text for text in classes.texts if text not in training_set.classes.texts]
    # The classes' totals only guide the start and the sampling, which need each of them to be above 0.
    weight = np.full(len(absent), training_set.class_totals.sum() / training_set.n_rows)
    labels = training_set.statistics.labels + Levels(pa.array(absent), np.zeros(len(absent)), weight)
    return replace(
        training_set,
        statistics=replace(training_set.statistics, labels=labels),
        encoding=replace(training_set.encoding, classes=classes),
    )


def solver_values(params: EstimatorParams) -> dict[str, Any]:
    """Return the settings that do not depend on the data."""
    solver, tol = params.getSolver().lower(), params.getTol()
    return {
        "solver": solver,
        "reg": params.getRegParam(),
        "l1_ratio": params.getElasticNetParam() if params.getRegParam() else 0,
        "standardize": params.getStandardization(),
        "intercept": params.getFitIntercept(),
        "epochs" if solver == "sgd" else "max_iter": params.getMaxIter(),
        # The gap in the objective goes with the square of the error in the coefficients.
        "tol": None if tol == _DEFAULT_TOL else max(tol * tol, _FINEST_GAP),
        "std_errors": params.getStdErrors().lower(),
    }


def settings_for(
    params: EstimatorParams, training_set: Dataset, reading: dict[str, Any], multinomial: bool
) -> FitSettings:
    shape = {"multiclass": "multinomial" if multinomial else None, "bounds": _bounds(params, training_set, multinomial)}
    return FitSettings.of(reading | solver_values(params) | shape)


def _bounds(params: EstimatorParams, training_set: Dataset, multinomial: bool) -> dict[str, Any] | None:
    if all(params._value(name) is None for name in _BOUNDS):
        return None
    terms, n_rows = vector_terms(training_set.encoder), len(training_set.classes) if multinomial else 1
    lower, upper = (_bound_matrix(params, side, n_rows, terms.width) for side in ("lower", "upper"))
    if not (lower <= upper).all():
        raise InputError("A lower bound is above its upper bound, or is NaN.")
    finite = (np.isfinite(lower) | np.isfinite(upper)).any(axis=0)
    if finite[-1] and not params.getFitIntercept():
        raise InputError("Bounds on the intercepts need fitIntercept=True.")
    # A position that no row has stays at 0, so its bounds matter only if they forbid that.
    matters = np.atleast_1d(((lower > 0) | (upper < 0)).any(axis=0))
    matters[terms.positions()] = matters[-1] = True
    bounds = {}
    for position in np.flatnonzero(finite & matters):
        pairs = list(zip(lower[:, position], upper[:, position], strict=True))
        term = INTERCEPT if position == terms.width else f"{terms.vector.name}[{position}]"
        bounds[term] = dict(zip(training_set.classes.values, pairs, strict=True)) if multinomial else pairs[0]
    return bounds


def _bound_matrix(params: EstimatorParams, side: str, n_rows: int, width: int) -> np.ndarray:
    """Return the lower or the upper bounds, with those of the intercepts as the last column."""
    limits = np.full((n_rows, width + 1), -np.inf if side == "lower" else np.inf)
    for name, part in ((f"{side}BoundsOnCoefficients", limits[:, :-1]), (f"{side}BoundsOnIntercepts", limits[:, -1])):
        if params._value(name) is not None:
            part[:] = _shaped(params, name, part.shape)
    return limits


def _shaped(params: EstimatorParams, name: str, shape: tuple[int, ...]) -> np.ndarray:
    values = params._value(name).toArray()
    if values.shape != shape:
        raise InputError(f"{name} has the shape {values.shape}, but this model needs {shape}.")
    return values


def with_mllib_intercepts(fitted: FittedModel, training_set: Dataset, settings: FitSettings) -> FittedModel:
    """Under bounds, what MLlib centres is a softmax's margins at the mean row, and not its intercepts."""
    if (
        not fitted.scorer.family.shift_invariant
        or not (settings.intercept and settings.bounds)
        or INTERCEPT in settings.bounds
    ):
        return fitted
    coef = fitted.scorer.coef.copy()
    coef[:, 0] -= (coef @ training_set.stats.mean).mean()
    scorer = replace(fitted.scorer, coef=coef)
    table = coefficient_table(scorer, fitted.references, None, training_set.stats.deviation)
    return replace(fitted, scorer=scorer, coefficients=table)


def initial_scorer(params: EstimatorParams, training_set: Dataset, n_classes: int, multinomial: bool) -> Scorer | None:
    if params._value("initialModel") is None:
        return None
    terms = vector_terms(training_set.encoder)
    start = _shaped(params, "initialModel", (n_classes if multinomial else 1, terms.width + 1))
    if not np.isfinite(start).all():
        raise InputError("initialModel has coefficients that are not finite. Fit without it.")
    start = start[np.array(training_set.classes.values, int)] if multinomial else start
    coef = np.zeros((len(start), training_set.encoder.width))
    coef[:, 0], coef[:, 1 : 1 + terms.size] = start[:, -1], start[:, terms.positions()]
    return Scorer(training_set.encoder, training_set.classes, FAMILIES["softmax" if multinomial else "binary"], coef)
