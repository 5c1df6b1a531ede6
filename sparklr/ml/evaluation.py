"""The two passes behind a summary. Both read a model's output columns, so no features leave the JVM."""

from dataclasses import dataclass

import numpy as np
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparklr.data.classes import Classes
from sparklr.data.inputs import NumberColumn
from sparklr.data.spec import ModelSpec
from sparklr.errors import InputError
from sparklr.export.sql_text import quoted
from sparklr.families.binary import Binary
from sparklr.metrics.ranking import ScoreCurve
from sparklr.ml.params import SharedParams
from sparklr.model.assessment import assess
from sparklr.model.scorer import Scorer
from sparklr.spark.passes.blocks import SparkBlocks
from sparklr.spark.selection import Selection
from sparklr.terms.base import FittedTerm
from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import Impute, Value

_MARGIN = NumberColumn("margin")
# This model's margin is its one input column, which lets `assess` rank log-odds that are already computed.
_IDENTITY = Scorer(
    Encoder((_MARGIN,), (FittedTerm("margin", (Value("margin", Impute(_MARGIN, 0.0)),)),)),
    Classes((0.0, 1.0), "double"),
    Binary(),
    np.array([[0.0, 1.0, 0.0]]),
)


@dataclass(frozen=True)
class Confusion:
    """The margins and the diagonal of a weighted confusion matrix, over the labels that occur."""

    labels: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    hits: np.ndarray


def confusion_of(predictions: DataFrame, params: SharedParams) -> Confusion:
    rows = predictions.select(
        *_label_and_weight(predictions, params), F.col(quoted(params.getPredictionCol())).alias("prediction")
    )
    cells = rows.groupBy("label", "prediction").agg(F.sum("weight"), F.min(F.coalesce("weight", F.lit(-1.0)))).collect()
    label, prediction, weight, min_weight = np.array(cells, float).reshape(-1, 4).T
    if np.isnan(label).any():
        raise InputError(f"The label {params.getLabelCol()!r} has nulls or NaN. Filter those rows out.")
    if not (np.isfinite(weight) & (min_weight >= 0)).all():
        raise InputError(f"Column {params.getWeightCol()!r} has negative, missing or infinite weights.")
    if not weight.any():
        raise InputError("There are 0 rows to evaluate.")
    labels = np.unique(label)
    actual, predicted, hits = np.array(
        [
            [weight @ (label == one), weight @ (prediction == one), weight @ ((label == one) & (prediction == one))]
            for one in labels
        ]
    ).T
    return Confusion(labels, actual, predicted, hits)


def curve_of(predictions: DataFrame, params: SharedParams, multinomial: bool) -> ScoreCurve:
    raw = vector_to_array(F.col(quoted(params.getRawPredictionCol())))
    margin = raw[1] - raw[0] if multinomial else raw[1]
    rows = predictions.select(*_label_and_weight(predictions, params), margin.alias("margin"))
    spec = ModelSpec(_IDENTITY.spec.inputs, "label", "weight", missing="error")
    with SparkBlocks(Selection(rows), spec, once=True) as blocks:
        assessment = blocks.aggregate(assess, _IDENTITY, False)
    assessment.row_counts.refuse_faults()
    assessment.row_counts.refuse_empty("evaluate")
    return assessment.sums.curve()


def _label_and_weight(predictions: DataFrame, params: SharedParams) -> tuple[Column, Column]:
    """As in MLlib, rows count once each if the data lacks the column that weighted the training rows."""
    name = params._value("weightCol")
    weight = F.col(quoted(name)) if name and Selection(predictions).has(name) else F.lit(1)
    return F.col(quoted(params.getLabelCol())).cast("double").alias("label"), weight.cast("double").alias("weight")
