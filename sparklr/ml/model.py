"""The fitted model. It is plain Python: only ``transform`` and the summaries use Spark."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.classification import ProbabilisticClassificationModel
from pyspark.ml.linalg import DenseMatrix, DenseVector, SparseVector, Vector
from pyspark.ml.util import MLReadable, MLWritable
from pyspark.sql import DataFrame

from sparklr.api import Model
from sparklr.errors import InputError
from sparklr.ml import summary as summaries
from sparklr.ml.coefficients import MLlibFit
from sparklr.ml.columns import features_field, numeric_field, selection_of
from sparklr.ml.decision import Decision
from sparklr.ml.params import SharedParams
from sparklr.ml.persistence import Reader, Writer
from sparklr.ml.scoring import Scoring, mllib_scorer, score_in_sql
from sparklr.spark.session import is_connect


class LogisticRegressionModel(SharedParams, ProbabilisticClassificationModel, MLWritable, MLReadable):
    """What ``LogisticRegression.fit`` returns."""

    def __init__(self, mllib_fit: MLlibFit) -> None:
        super().__init__()
        self._mllib_fit = mllib_fit
        self._summary: summaries.LogisticRegressionTrainingSummary | None = None
        self._in_jvm: tuple[object, Any] = (None, None)

    def __repr__(self) -> str:
        return f"LogisticRegressionModel: uid={self.uid}, numClasses={self.numClasses}, numFeatures={self.numFeatures}"

    @property
    def numClasses(self) -> int:
        return self._mllib_fit.n_classes

    @property
    def numFeatures(self) -> int:
        return self._mllib_fit.n_features

    @property
    def coefficientMatrix(self) -> DenseMatrix:
        matrix = self._mllib_fit.matrix
        return DenseMatrix(len(matrix), self.numFeatures, matrix.flatten(), True)

    @property
    def interceptVector(self) -> DenseVector:
        return DenseVector(self._mllib_fit.intercepts.copy())

    @property
    def coefficients(self) -> DenseVector:
        self._require_binomial("coefficientMatrix")
        return DenseVector(self._mllib_fit.matrix[0].copy())

    @property
    def intercept(self) -> float:
        self._require_binomial("interceptVector")
        return float(self._mllib_fit.intercepts[0])

    @property
    def converged(self) -> bool:
        return self._mllib_fit.fitted.result.converged

    @property
    def coefficientTable(self) -> pa.Table:
        """As ``sparklr.Model.coefficients``, with standard errors if ``stdErrors`` asked for them."""
        return self._mllib_fit.with_table().coefficients

    def toSparklr(self) -> Model:
        """The same model as a ``sparklr.Model``, which can be exported, and scores without Spark."""
        decision, fitted = self._decision(), self._mllib_fit.with_table()
        threshold = decision.threshold
        if decision.thresholds is not None and len(set(decision.thresholds)) > 1:
            if self.numClasses > 2:
                raise InputError("A sparklr.Model has no threshold per class. Clear thresholds first.")
            threshold = decision.thresholds[1] / sum(decision.thresholds)
        return Model(replace(fitted, scorer=replace(fitted.scorer, threshold=threshold)))

    def predictRaw(self, value: Vector) -> DenseVector:
        vector = value if isinstance(value, SparseVector | DenseVector) else DenseVector(np.asarray(value, float))
        if len(vector) != self.numFeatures:
            raise InputError(f"The vector has {len(vector):,} values, but the model has {self.numFeatures:,}.")
        positions = vector.indices if isinstance(vector, SparseVector) else slice(None)
        return DenseVector(self._mllib_fit.raw(positions, vector.values))

    def predictProbability(self, value: Vector) -> DenseVector:
        return DenseVector(self._mllib_fit.probability(self.predictRaw(value).values))

    def predict(self, value: Vector) -> float:
        return self._decision().predict(self.predictRaw(value).values)

    @property
    def hasSummary(self) -> bool:
        return self._summary is not None

    @property
    def summary(self) -> summaries.LogisticRegressionTrainingSummary:
        if self._summary is None:
            raise RuntimeError("A loaded model has no training summary. Use evaluate.")
        return self._summary

    def evaluate(self, dataset: DataFrame) -> summaries.LogisticRegressionSummary:
        selection = selection_of(dataset)
        features_field(selection, self.getFeaturesCol())
        numeric_field(selection, self.getLabelCol(), "label")
        if self.numClasses == 2:
            return summaries.BinaryLogisticRegressionSummary(self._with_every_output(), dataset)
        return summaries.LogisticRegressionSummary(self._with_every_output(), dataset)

    def write(self) -> Writer:
        return Writer(self, "LogisticRegressionModel", self._mllib_fit)

    @classmethod
    def read(cls) -> Reader:
        return Reader(cls, "LogisticRegressionModel")

    def _transform(self, dataset: DataFrame) -> DataFrame:
        selection, spark = selection_of(dataset), dataset.sparkSession
        outputs = self.getRawPredictionCol(), self.getProbabilityCol(), self.getPredictionCol()
        scoring = Scoring(features_field(selection, self.getFeaturesCol()).name, *outputs, self._decision())
        if taken := [name for name in scoring.outputs if selection.has(name) or outputs.count(name) > 1]:
            raise InputError(f"Column {taken[0]!r} already exists. Drop it, or give the output another name.")
        # MLlib's scorer takes dots and backticks in a name for syntax.
        if is_connect(spark) or {".", "`"} & set("".join([scoring.features, *outputs])):
            return score_in_sql(dataset, self._mllib_fit, scoring)
        # A query holds on to the JVM's model, so other params get a new one rather than change that.
        key, (held, scorer) = (spark.sparkContext, scoring), self._in_jvm
        if held != key:
            scorer = mllib_scorer(spark, self._mllib_fit, scoring)
            self._in_jvm = key, scorer
        return score_in_sql(dataset, self._mllib_fit, scoring) if scorer is None else scorer.transform(dataset)

    def _summarise_training(self, dataset: DataFrame) -> None:
        if self.numClasses == 2:
            self._summary = summaries.BinaryLogisticRegressionTrainingSummary(self._with_every_output(), dataset)
        else:
            self._summary = summaries.LogisticRegressionTrainingSummary(self._with_every_output(), dataset)

    def _with_every_output(self) -> "LogisticRegressionModel":
        names = [name for name in ("rawPredictionCol", "probabilityCol", "predictionCol") if not self._value(name)]
        return self.copy({self.getParam(name): f"{name.removesuffix('Col')}_{self.uid}" for name in names})

    def _decision(self) -> Decision:
        return Decision.of(self, self.numClasses, self._mllib_fit.multinomial)

    def _require_binomial(self, instead: str) -> None:
        if self._mllib_fit.multinomial:
            raise InputError(f"A multinomial model has a row for each class. Use {instead}.")
