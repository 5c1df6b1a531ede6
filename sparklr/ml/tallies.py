"""The two passes behind a summary. Both read a model's output columns, so no features leave the JVM."""

from dataclasses import dataclass

import numpy as np
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparklr.data.classes import Classes
from sparklr.data.spec import ModelSpec, Number
from sparklr.errors import InputError
from sparklr.export.sql_text import quoted
from sparklr.metrics.ranking import ScoreCurve
from sparklr.ml.params import SharedParams
from sparklr.model.assessment import assess
from sparklr.model.scorer import Scorer
from sparklr.spark.passes.blocks import SparkBlocks
from sparklr.spark.selection import Selection
from sparklr.terms.base import NumberTerms
from sparklr.terms.encoder import Encoder
from sparklr.workflows.data.guards import refuse_no_rows

# Takes a column of log-odds as its own margin.
_ECHO = Scorer(
    Encoder((NumberTerms(Number(("margin",)), 0.0, False),)),
    Classes((0.0, 1.0), "double"),
    "binary",
    np.array([[0.0, 1.0, 0.0]]),
)


@dataclass(frozen=True)
class Confusion:
    """Weights, for each label that some row has."""

    labels: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray


def confusion_of(predictions: DataFrame, params: SharedParams) -> Confusion:
    rows = predictions.select(*_truth(predictions, params), F.col(quoted(params.getPredictionCol())).alias("guess"))
    cells = rows.groupBy("label", "guess").agg(F.sum("weight"), F.min(F.coalesce("weight", F.lit(-1.0)))).collect()
    label, guess, weight, lightest = np.array(cells, float).reshape(-1, 4).T
    if np.isnan(label).any():
        raise InputError(f"The label {params.getLabelCol()!r} has nulls or NaN. Filter those rows out.")
    if not (np.isfinite(weight) & (lightest >= 0)).all():
        raise InputError(f"Column {params.getWeightCol()!r} has negative, missing or infinite weights.")
    if not weight.any():
        raise InputError("There are 0 rows to evaluate.")
    labels = np.unique(label)
    actual, predicted, hits = np.array(
        [
            [weight @ (label == one), weight @ (guess == one), weight @ ((label == one) & (guess == one))]
            for one in labels
        ]
    ).T
    return Confusion(labels, actual, predicted, hits)


def curve_of(predictions: DataFrame, params: SharedParams, multinomial: bool) -> ScoreCurve:
    raw = vector_to_array(F.col(quoted(params.getRawPredictionCol())))
    margin = raw[1] - raw[0] if multinomial else raw[1]
    rows = predictions.select(*_truth(predictions, params), margin.alias("margin"))
    spec = ModelSpec(_ECHO.spec.features, "label", "weight", missing="error")
    with SparkBlocks(Selection(rows), spec, once=True) as blocks:
        found = blocks.aggregate(assess, _ECHO, False)
    found.row_counts.refuse_faults()
    if not found.row_counts.rows:
        refuse_no_rows(found.row_counts, "evaluate")
    return found.sums.curve()


def _truth(predictions: DataFrame, params: SharedParams) -> tuple[Column, Column]:
    """As in MLlib, rows count once each if the data lacks the column that weighted the training rows."""
    name = params._value("weightCol")
    weight = F.col(quoted(name)) if name and Selection(predictions).has(name) else F.lit(1)
    return F.col(quoted(params.getLabelCol())).cast("double").alias("label"), weight.cast("double").alias("weight")
