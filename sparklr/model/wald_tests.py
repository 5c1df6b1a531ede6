"""Wald tests of a trained model: of each feature, and of linear hypotheses."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from scipy.linalg import qr

from sparklr.errors import InputError, listing, suggestion, type_name
from sparklr.inference.hypotheses import restrictions
from sparklr.inference.wald import ChiSquaredTest, wald_test
from sparklr.model.fitted import MAX_COVARIANCE_ROWS, FittedModel
from sparklr.model.table import listed_terms

# A combination with less than this share of the variance of its terms is rounding.
_ROUNDING = 1e-14
_ONE_VS_REST = "One-vs-rest fits each class apart, so nothing can be tested across classes. Fit a softmax."


def why_no_covariance(fitted: FittedModel) -> str:
    if withheld := fitted.result.std_errors_withheld:
        return withheld
    if len(fitted.coefficients) > MAX_COVARIANCE_ROWS:
        return f"A covariance is kept for up to {MAX_COVARIANCE_ROWS:,} coefficients, and the model has more."
    return "The model's file is of a format that had no covariance. Train it again."


def anova(fitted: FittedModel) -> pa.Table:
    features = fitted.result.features
    if fitted.result.std_errors_withheld or not features:
        raise InputError(f"There are no tests without a covariance. {why_no_covariance(fitted)}")
    if fitted.scorer.family.sigmoid_first:
        raise InputError(_ONE_VS_REST)
    names = ("df", "statistic", "p_value", "importance")
    values = {name: pa.array([getattr(one, name) for one in features], pa.float64()) for name in names}
    learned = {penalty.term: penalty.df for penalty in fitted.result.penalties}
    values["edf"] = pa.array([learned.get(one.name) for one in features], pa.float64())
    return pa.table({"feature": [one.name for one in features]} | values)


def linear_test(fitted: FittedModel, hypothesis: str | Sequence[str]) -> ChiSquaredTest:
    if fitted.covariance is None:
        raise InputError(f"There are no tests without a covariance. {why_no_covariance(fitted)}")
    texts = list(hypothesis) if isinstance(hypothesis, list | tuple) else [hypothesis]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(f"A hypothesis is text such as 'a = b', or a list of those, not {type_name(hypothesis)}.")
    table, rows = _Coefficients(fitted), []
    with np.errstate(over="ignore", invalid="ignore"):
        for text in texts:
            for label in table.classes:
                rows += restrictions(str(text), partial(table.row, label), len(fitted.coefficients))
    equations = _independent(np.array(rows))
    used = np.flatnonzero(equations[:, :-1].any(axis=0))
    factors, covariance = equations[:, used], fitted.covariance[np.ix_(used, used)]
    if len(lacking := used[np.isnan(fitted.coefficients["std_error"].to_numpy()[used])]):
        names = dict.fromkeys(fitted.coefficients["term"].take(lacking).to_pylist())
        clusters = "" if fitted.result.clusters is None else ", or as the clusters are too few"
        raise InputError(
            f"There is no standard error for {listing(names)}, being separated, aliased or held at 0{clusters}."
        )
    if np.isnan(covariance).any():
        raise InputError(_ONE_VS_REST)
    estimates = factors @ fitted.coefficients["estimate"].to_numpy()[used] + equations[:, -1]
    scale, covariance = np.sqrt(factors**2 @ covariance.diagonal()), factors @ covariance @ factors.T
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    kept = variances > _ROUNDING * len(variances)
    if (test := wald_test(estimates, (axes[:, kept] * np.sqrt(variances[kept])).T * scale)) is None:
        cause = "the terms are nearly collinear" if fitted.result.clusters is None else "the clusters are too few"
        raise InputError(f"The hypothesis cannot be tested: its covariance is singular, as {cause}.")
    if test.df > 1:
        return test
    return replace(test, estimate=float(estimates[0]), std_error=float(np.sqrt(covariance[0, 0])))


class _Coefficients:
    """Finds coefficients by name. Those of a reference level or class are 0, and can be named too."""

    def __init__(self, fitted: FittedModel) -> None:
        scorer, names = fitted.scorer, listed_terms(fitted.scorer.encoder, fitted.references)[0].to_pylist()
        self.classes = scorer.classes.texts[int(fitted.references.first_class) - len(scorer.coef) :]
        self._every_class = scorer.classes.texts
        self._places = dict.fromkeys(scorer.encoder.column_names()[0].to_pylist(), -1)
        self._places |= {name: place for place, name in enumerate(names)}
        self._width = len(names)

    def row(self, default: str, term: str, label: str | None) -> np.ndarray:
        if term not in self._places:
            levels = [name for name in self._places if name.startswith(f"{term}=")]
            hint = f" Put a level in backticks, as in `{levels[-1]}`." if levels else suggestion(term, self._places)
            raise InputError(f"The hypothesis names {term!r}, which is not a term of the model.{hint}")
        if (label := default if label is None else label) not in self._every_class:
            raise InputError(f"The hypothesis names the class {label!r}, but those are {listing(self._every_class)}.")
        row = np.zeros(len(self.classes) * self._width + 1)
        if self._places[term] >= 0 and label in self.classes:
            row[self.classes.index(label) * self._width + self._places[term]] = 1
        return row


def _independent(equations: np.ndarray) -> np.ndarray:
    """Leave out the equations that follow from others."""
    if not np.isfinite(equations).all():
        raise InputError("The hypothesis has a number that is too large.")
    if not (used := equations[:, :-1].any(axis=0)).any():
        raise InputError("The hypothesis says nothing about any coefficient that was estimated.")
    scaled = equations[:, np.append(used, True)]
    for axis in (0, 1):
        scaled = scaled / np.maximum(np.abs(scaled).max(axis=axis, keepdims=True), 1e-300)
    if np.linalg.matrix_rank(scaled) > (rank := np.linalg.matrix_rank(scaled[:, :-1])):
        raise InputError("The hypothesis contradicts itself.")
    return equations[np.sort(qr(scaled[:, :-1].T, mode="r", pivoting=True)[1][:rank])]
