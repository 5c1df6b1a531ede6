"""MLlib's summaries. Nothing is computed until it is asked for, and then only once."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pyspark.ml import classification as mllib
from pyspark.sql import DataFrame

from sparklr.metrics.ranking import ScoreCurve
from sparklr.ml.evaluation import Confusion, confusion_of, curve_of

if TYPE_CHECKING:
    from sparklr.ml.model import LogisticRegressionModel

# As in MLlib, a curve with twice this many points is thinned to about this many.
_POINTS = 1000


class LogisticRegressionSummary(mllib.LogisticRegressionSummary):
    """A subclass of PySpark's, for `isinstance`. It has no Java object, and so overrides everything."""

    def __init__(self, model: "LogisticRegressionModel", dataset: DataFrame) -> None:
        super().__init__()
        self._model, self._dataset = model, dataset

    @property
    def featuresCol(self) -> str:
        return self._model.getFeaturesCol()

    @property
    def labelCol(self) -> str:
        return self._model.getLabelCol()

    @property
    def probabilityCol(self) -> str:
        return self._model.getProbabilityCol()

    @property
    def predictionCol(self) -> str:
        return self._model.getPredictionCol()

    @property
    def weightCol(self) -> str:
        return self._model._value("weightCol") or "weightCol"

    @cached_property
    def predictions(self) -> DataFrame:
        return self._model.transform(self._dataset)

    @cached_property
    def _confusion(self) -> Confusion:
        return confusion_of(self.predictions, self._model)

    @property
    def labels(self) -> list[float]:  # type: ignore[override]  # PySpark returns floats too
        return self._confusion.labels.tolist()

    @property
    def recallByLabel(self) -> list[float]:
        return _share(self._confusion.hits, self._confusion.actual).tolist()

    truePositiveRateByLabel = recallByLabel

    @property
    def falsePositiveRateByLabel(self) -> list[float]:
        counts = self._confusion
        return _share(counts.predicted - counts.hits, counts.actual.sum() - counts.actual).tolist()

    @property
    def precisionByLabel(self) -> list[float]:
        return _share(self._confusion.hits, self._confusion.predicted).tolist()

    def fMeasureByLabel(self, beta: float = 1.0) -> list[float]:
        counts = self._confusion
        return _share((1 + beta**2) * counts.hits, beta**2 * counts.actual + counts.predicted).tolist()

    @property
    def accuracy(self) -> float:
        return self._weighted(self.recallByLabel)

    weightedRecall = weightedTruePositiveRate = accuracy

    @property
    def weightedFalsePositiveRate(self) -> float:
        return self._weighted(self.falsePositiveRateByLabel)

    @property
    def weightedPrecision(self) -> float:
        return self._weighted(self.precisionByLabel)

    def weightedFMeasure(self, beta: float = 1.0) -> float:
        return self._weighted(self.fMeasureByLabel(beta))

    def _weighted(self, by_label: list[float]) -> float:
        return float(np.average(by_label, weights=self._confusion.actual))


class LogisticRegressionTrainingSummary(LogisticRegressionSummary, mllib.LogisticRegressionTrainingSummary):
    @property
    def objectiveHistory(self) -> list[float]:
        return [point.objective for point in self._model._mllib_fit.fitted.result.history]

    @property
    def totalIterations(self) -> int:
        return self._model._mllib_fit.fitted.result.iterations

    @property
    def converged(self) -> bool:
        return self._model.converged


class BinaryLogisticRegressionSummary(LogisticRegressionSummary, mllib.BinaryLogisticRegressionSummary):
    @property
    def scoreCol(self) -> str:
        return self.probabilityCol

    @cached_property
    def _curve(self) -> ScoreCurve:
        return curve_of(self.predictions, self._model, self._model._mllib_fit.multinomial)

    @property
    def areaUnderROC(self) -> float:
        area = self._curve.auc()
        return float("nan") if area is None else area

    @property
    def roc(self) -> DataFrame:
        curve = self._curve
        false_rate = self._thinned(_share(curve.false_positive, curve.false_positive[-1]))
        return self._frame({"FPR": np.r_[0, false_rate, 1], "TPR": np.r_[0, self._thinned(self._recall), 1]})

    @property
    def pr(self) -> DataFrame:
        recall, precision = self._thinned(self._recall), self._thinned(self._curve.precision)
        return self._frame({"recall": np.r_[0, recall], "precision": np.r_[precision[0], precision]})

    @property
    def fMeasureByThreshold(self) -> DataFrame:
        recall, precision = self._recall, self._curve.precision
        return self._by_threshold("F-Measure", _share(2 * precision * recall, precision + recall))

    @property
    def precisionByThreshold(self) -> DataFrame:
        return self._by_threshold("precision", self._curve.precision)

    @property
    def recallByThreshold(self) -> DataFrame:
        return self._by_threshold("recall", self._recall)

    @property
    def _recall(self) -> np.ndarray:
        return _share(self._curve.true_positive, self._curve.true_positive[-1])

    def _by_threshold(self, name: str, values: np.ndarray) -> DataFrame:
        return self._frame({"threshold": self._thinned(self._curve.probability), name: self._thinned(values)})

    @staticmethod
    def _thinned(values: np.ndarray) -> np.ndarray:
        # Counted from the end, so that the point with every row is kept.
        return values[:: -max(len(values) // _POINTS, 1)][::-1]

    def _frame(self, columns: dict[str, np.ndarray]) -> DataFrame:
        schema = ", ".join(f"`{name}` double not null" for name in columns)
        return self._dataset.sparkSession.createDataFrame(np.column_stack(list(columns.values())).tolist(), schema)


class BinaryLogisticRegressionTrainingSummary(
    BinaryLogisticRegressionSummary, LogisticRegressionTrainingSummary, mllib.BinaryLogisticRegressionTrainingSummary
):
    pass


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """MLlib counts 0 out of 0 as 0."""
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
