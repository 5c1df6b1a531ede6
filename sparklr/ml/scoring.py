"""Adding MLlib's output columns to a DataFrame. No row leaves the JVM."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparklr.export.sql_text import quoted
from sparklr.ml.coefficients import MLlibFit
from sparklr.ml.decision import Decision
from sparklr.spark.compat import jvm_model

_STEPS = [f"_sparklr_{name}" for name in ("indices", "values", "raw", "odds", "probability")]


@dataclass(frozen=True)
class Scoring:
    """The columns to read and add, and the rule that picks a class. An output whose name is empty is left out."""

    features: str
    raw: str
    probability: str
    prediction: str
    decision: Decision

    @property
    def outputs(self) -> list[str]:
        return [name for name in (self.raw, self.probability, self.prediction) if name]


def mllib_scorer(spark: SparkSession, fit: MLlibFit, scoring: Scoring) -> Any:
    """Return MLlib's own model, set up for this scoring, or None if this Spark cannot build one."""
    if (model := jvm_model(spark, fit.matrix, fit.intercepts, fit.multinomial)) is None:
        return None
    model.setFeaturesCol(scoring.features).setRawPredictionCol(scoring.raw)
    model.setProbabilityCol(scoring.probability).setPredictionCol(scoring.prediction)
    if scoring.decision.threshold is not None:
        model.setThreshold(scoring.decision.threshold)
    if scoring.decision.thresholds is not None:
        model.setThresholds(list(scoring.decision.thresholds))
    return model


def score_in_sql(dataset: DataFrame, fit: MLlibFit, scoring: Scoring) -> DataFrame:
    """Score with SQL expressions, since Spark Connect cannot make one of MLlib's models from coefficients."""
    indices, values, raw, odds, probability = map(F.col, _STEPS)
    vector = F.unwrap_udt(F.col(quoted(scoring.features)))
    # Half of each of a binomial model's two margins makes a softmax of its sigmoid.
    share = 1.0 if fit.multinomial else 0.5
    steps = [
        vector["indices"],
        _checked_values(vector, scoring.features, fit.n_features),
        _raw(indices, values, fit),
        F.transform(raw, lambda margin: F.exp((margin - F.array_max(raw)) * share)),
        F.transform(odds, lambda part: part / _sum(odds)),
    ]
    for name, step in zip(_STEPS, steps, strict=True):
        dataset = dataset.withColumn(name, step)
    sized, nominal = {"num_attrs": fit.n_classes}, {"type": "nominal", "num_vals": fit.n_classes}
    outputs = [
        (scoring.raw, array_to_vector(raw), sized),
        (scoring.probability, array_to_vector(probability), sized),
        (
            scoring.prediction,
            _prediction(raw, scoring.decision.offsets(fit.n_classes)),
            nominal,
        ),
    ]
    named = [column.alias(name, metadata={"ml_attr": attribute}) for name, column, attribute in outputs if name]
    return dataset.select("*", *named).drop(*_STEPS)


def _checked_values(vector: Column, name: str, width: int) -> Column:
    size = F.when(vector["type"] == 0, vector["size"]).otherwise(F.size(vector["values"]))
    problem = F.raise_error(f"Column {name!r} has a null, or a vector that is not of {width:,} values like the model.")
    return F.when(size == width, vector["values"]).otherwise(problem)


def _raw(indices: Column, values: Column, fit: MLlibFit) -> Column:
    def dot(coef: Column) -> Column:
        # A dense vector has no indices.
        return _sum(F.transform(values, lambda value, at: value * F.get(coef, F.coalesce(F.get(indices, at), at))))

    matrix, intercepts = F.array(*map(_constant, fit.matrix)), _constant(fit.intercepts)
    margin = F.zip_with(matrix, intercepts, lambda coef, intercept: dot(coef) + intercept)
    return margin if fit.multinomial else F.flatten(F.transform(margin, lambda one: F.array(-one, one)))


def _prediction(raw: Column, offsets: np.ndarray) -> Column:
    score = F.zip_with(raw, _constant(offsets), lambda margin, offset: margin + offset)
    # PySpark 3.5's array_position can only look for a constant.
    position = F.call_function("array_position", score, F.array_max(score))
    return F.coalesce(position.cast("double") - 1, F.lit(0.0))


def _sum(array: Column) -> Column:
    return F.aggregate(array, F.lit(0.0), lambda total, item: total + item)


def _constant(values: np.ndarray) -> Column:
    """Send an array as one text. An expression for each of a million values would swamp its planner."""
    return F.split(F.lit(",".join(map(repr, values.tolist()))), ",").cast("array<double>")
