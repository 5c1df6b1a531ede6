"""Fits to report on, made by statsmodels."""

import dataclasses

import numpy as np
import pyarrow as pa
import statsmodels.api as sm
from scipy.special import log_softmax

from sparklr.metrics.summary import summarise
from sparklr.metrics.sums import Scored, tally
from sparklr.model.outline import Outline, Outlined, TermOutline
from sparklr.model.result import DataNotes, FitResult, Likelihood, Plane, Progress, SingleFeature, Tuning


@dataclasses.dataclass
class Fit:
    result: FitResult
    coefficients: pa.Table
    reference: object

    def predict(self, x, y):
        return self.reference.predict(np.c_[np.ones(len(x)), x, y])

    def model(self, table=None, **changes):
        """Each coefficient is a feature, but for those of another ``table``, which are all one."""
        result, size = dataclasses.replace(self.result, **changes), len(self.reference.params)
        if table is None:
            table, rows = self.coefficients, enumerate(self.coefficients.to_pylist()[1:size], 1)
            terms = [
                TermOutline(row["term"], "numbers", at, 1, abs(row["estimate"]) * row["scale"]) for at, row in rows
            ]
        else:
            size, terms = len(table), [TermOutline("(hashed)", "positions", 0, len(table), 1.0)]
        return Outlined(result, table, Outline("outcome", terms, size), pa.nulls(size, pa.float64()))


def fit(classes=("no", "yes"), names=("age", "income"), n_rows=600):
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(2 * n_rows), rng.normal(size=(2 * n_rows, len(names))) * 3.0 ** np.arange(len(names))]
    margin = x / np.maximum(x.std(axis=0), 1) @ rng.uniform(-1, 1, (x.shape[1], len(classes)))
    label = (margin + rng.gumbel(size=margin.shape)).argmax(axis=1)
    reference = sm.MNLogit(label[:n_rows], x[:n_rows]).fit(disp=0)
    log_proba = log_softmax(np.c_[np.zeros(len(x)), x @ reference.params], axis=1).T

    def metrics(rows):
        scored = Scored(label[rows], log_proba[:, rows], log_proba[:, rows].argmax(axis=0))
        return summarise(tally([scored], len(classes)), list(classes))

    required = [one.name for one in dataclasses.fields(FitResult) if one.default is one.default_factory]
    values = dict.fromkeys(required) | {
        "converged": True,
        "method": "maximum likelihood",
        "reference_levels": {},
        "stop_reason": "converged",
        "solver": "newton",
        "objective": -reference.llf / n_rows,
        "l1_ratio": 0.0,
        "iterations": 5,
        "passes": 6,
        "rows": n_rows,
        "classes": list(classes),
        "positive": classes[1] if len(classes) == 2 else None,
        "separated": [],
        "aliased": [],
        "ridged": [],
        "std_errors": "model",
        "likelihood": Likelihood(
            -2 * reference.llf,
            -2 * reference.llnull,
            reference.prsquared,
            reference.params.size,
            reference.aic,
            reference.bic,
        ),
        "train_metrics": metrics(slice(n_rows)),
        "holdout_metrics": metrics(slice(n_rows, None)),
        "tuning": Tuning(5, [1, 0.1, 0.01, 0], [0.6, 0.5, 0.45, 0.46], [0.01] * 4, 0.01),
        "history": [Progress(step, 0.4 + 0.3 / 4**step, step / 10) for step in range(6)],
        "data": DataNotes({"missing label": 12}, {names[0]: 3}, {names[1]: 1}),
        "single_features": [SingleFeature(name, 0.8 - index / 40) for index, name in enumerate(names)],
        "notes": [],
        "seconds": 1.5,
        "trained_at": "2024-05-01T12:00:00Z",
    }
    if len(names) == 2:
        values["plane"] = Plane(names, *x[:n_rows, 1:].T.tolist(), label[:n_rows].tolist())
    return Fit(FitResult(**values), _table(reference, classes, names, x[:n_rows].std(axis=0)), reference)


def _table(reference, classes, names, scale):
    estimate, interval = reference.params.T.ravel(), reference.conf_int().reshape(-1, 2)
    return pa.table(
        {
            "class": np.repeat([str(label) for label in classes[1:]], len(scale)),
            "term": ["(intercept)", *names] * (len(classes) - 1),
            "estimate": estimate,
            "std_error": reference.bse.T.ravel(),
            "z": reference.tvalues.T.ravel(),
            "p_value": reference.pvalues.T.ravel(),
            "ci_low": interval[:, 0],
            "ci_high": interval[:, 1],
            "odds_ratio": np.exp(estimate),
            "scale": np.tile(scale, len(classes) - 1),
        }
    )


def hashed_table(n_terms):
    """A penalised model whose largest estimate, ``#1``, has a smaller effect than ``#7``."""
    estimate, scale = np.random.default_rng(1).normal(size=n_terms), np.full(n_terms, 0.1)
    estimate[::2], estimate[1], scale[1], estimate[7] = 0, 50, 1e-6, -9
    columns = {
        "class": pa.repeat("yes", n_terms),
        "term": np.char.add("#", np.arange(n_terms).astype(str)),
        "estimate": estimate,
        "odds_ratio": np.exp(estimate),
        "scale": scale,
    }
    withheld = dict.fromkeys(("std_error", "z", "p_value", "ci_low", "ci_high"), pa.nulls(n_terms, pa.float64()))
    return pa.table(columns | withheld)
