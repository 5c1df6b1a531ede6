"""The likelihood-ratio test of two nested fits, and the checks that make it valid."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.errors import InputError, listing
from sparklr.inference.wald import ChiSquaredTest
from sparklr.model.fitted import FittedModel
from sparklr.model.result import Likelihood

# Sums over the same rows differ by no more than this, in whatever order they are taken.
_ROUNDING = 1e-9


def likelihood_ratio_test(larger: FittedModel, smaller: FittedModel) -> ChiSquaredTest:
    full, reduced = _likelihood(larger, "The model"), _likelihood(smaller, "The smaller model")
    assert full.parameters is not None and reduced.parameters is not None
    if difference := _difference_in_rows(larger, smaller):
        raise InputError(f"A likelihood ratio needs both models fitted to the same rows, but {difference}.")
    if (df := full.parameters - reduced.parameters) <= 0:
        raise InputError(
            f"The smaller model has {reduced.parameters:,} parameters, and this one {full.parameters:,}. "
            "Call `lr_test` on the larger of two nested models."
        )
    _refuse_other_terms(larger, smaller)
    _refuse_moved_labels(larger, smaller)
    if (statistic := reduced.deviance - full.deviance) < -_ROUNDING * full.null_deviance:
        raise InputError("The smaller model fits better than this one, so they are not nested fits of the same rows.")
    return ChiSquaredTest.of(max(statistic, 0), df)


def _likelihood(fitted: FittedModel, which: str) -> Likelihood:
    result = fitted.result
    if fitted.means is None:
        raise InputError(f"{which}'s file is of a format that says too little of its rows. Train it again.")
    if result.cluster is not None or result.weight_kind == "sampling":
        cause = "sampling weights" if result.cluster is None else "clusters"
        raise InputError(f"{which} has {cause}, with which a likelihood ratio is not chi-squared. Use `test`.")
    if result.likelihood is None or result.likelihood.parameters is None:
        cause = str(result.method) if result.converged else "it did not converge"
        raise InputError(f"{which} is not a checked maximum-likelihood fit ({cause}), as a likelihood ratio needs.")
    return result.likelihood


def _difference_in_rows(one: FittedModel, other: FittedModel) -> str | None:
    if one.result.rows != other.result.rows:
        return f"they have {one.result.rows:,} and {other.result.rows:,} rows"
    mine, theirs = _roles(one), _roles(other)
    for role in mine:
        if mine[role] != theirs[role]:
            return f"their {role} differs: {mine[role]!r} and {theirs[role]!r}"
    totals = [_totals(one), _totals(other)]
    shared = totals[0].keys() & totals[1].keys()
    if not all(np.allclose(totals[0][name], totals[1][name], _ROUNDING, 1e-12) for name in shared):
        return "their labels, weights or offsets have different values"
    return None


def _roles(fitted: FittedModel) -> dict[str, object]:
    read = fitted.read_spec
    return {
        "label": read.label,
        "set of classes": sorted(fitted.scorer.classes.texts),
        "weight": read.weight,
        "`trials` column": read.trials and read.trials.column,
        "offset": fitted.scorer.offset,
        "`negative_rate`": read.negative_rate,
    }


def _totals(fitted: FittedModel) -> dict[str, float | list[float]]:
    """Return sums over the rows that no choice of features changes."""
    result, totals = fitted.result, dict[str, float | list[float]](offset=fitted.mean_offset)
    if result.likelihood is not None:
        totals[f"null deviance, intercept {0 not in fitted.references.columns}"] = result.likelihood.null_deviance
    if result.train_metrics is not None:
        totals["classes"] = sorted(one.weight for one in result.train_metrics.per_class)
    return totals


def _refuse_other_terms(larger: FittedModel, smaller: FittedModel) -> None:
    """Each column of the smaller model must be one of the larger's, by its name, its mean and its deviation."""
    (names, own), (known, theirs) = _columns(smaller), _columns(larger)
    places = pc.index_in(names, known)
    if places.null_count:
        lacking = names.filter(places.is_null()).to_pylist()
        raise InputError(
            f"The models are not nested term by term: only the smaller one has {listing(lacking)}. If the larger one "
            "implies that, as C(x) does x, write both in its formula."
        )
    theirs = theirs[:, places.to_numpy()]
    size = np.nansum(np.abs(own), axis=0)
    if (differs := (np.abs(own - theirs) > _ROUNDING * size).any(axis=0)).any():
        raise InputError(
            "A likelihood ratio needs both models fitted to the same rows, but they had different values of "
            f"{listing(names.filter(pa.array(differs)).to_pylist())}."
        )


def _refuse_moved_labels(larger: FittedModel, smaller: FittedModel) -> None:
    for name, total in smaller.label_sums.items():
        if not np.isclose(total, larger.label_sums.get(name, total), _ROUNDING, _ROUNDING * larger.result.rows):
            raise InputError(
                "A likelihood ratio needs both models fitted to the same rows, but their labels go with different "
                f"values of {name.partition(' ')[2]!r}."
            )


def _columns(fitted: FittedModel) -> tuple[pa.Array, np.ndarray]:
    """Return the columns' names, and their means and deviations. A reference level's deviation is NaN."""
    assert fitted.means is not None
    names, columns = fitted.scorer.encoder.column_names()
    deviations = fitted.coefficients["scale"].take(pc.index_in(names, fitted.coefficients["term"].combine_chunks()))
    start = int(0 in fitted.references.columns)
    return names[start:], np.array([fitted.means[columns], deviations.to_numpy()])[:, start:]
