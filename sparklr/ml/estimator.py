"""The estimator."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from pyspark.ml.classification import ProbabilisticClassifier
from pyspark.ml.util import MLReadable, MLWritable
from pyspark.sql import DataFrame

from sparklr.errors import suggestion
from sparklr.ml.autologging import allow_autologging
from sparklr.ml.coefficients import MLlibFit
from sparklr.ml.grid import fit_grid
from sparklr.ml.model import LogisticRegressionModel
from sparklr.ml.params import EstimatorParams
from sparklr.ml.persistence import Reader, Writer


class LogisticRegression(EstimatorParams, ProbabilisticClassifier, MLWritable, MLReadable):
    """Takes the params of ``pyspark.ml.classification.LogisticRegression``, by keyword, and also ``solver``,
    ``initialModel``, ``checkpointDir`` and ``stdErrors``. ``explainParams()`` describes them all."""

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        known = [param.name for param in self.params]
        for name in params:
            if name not in known:
                raise TypeError(f"LogisticRegression has no param {name!r}.{suggestion(name, known)}")
        for name, value in params.items():
            if value is None:
                self.clear(self.getParam(name))
            else:
                self._set(**{name: value})
        self._checkThresholdConsistency()
        return self

    def fitMultiple(
        self, dataset: DataFrame, paramMaps: Sequence[dict]
    ) -> Iterator[tuple[int, LogisticRegressionModel]]:
        """Reads the data once for the whole grid.

        Every model is fitted before this returns. So nothing stays on the executors if the iterator is
        abandoned, and any number of threads can draw from it.
        """
        grid = [self.copy(params) for params in paramMaps]
        models = [one._model(mllib_fit, dataset) for one, mllib_fit in zip(grid, fit_grid(dataset, grid), strict=True)]
        return iter(list(enumerate(models)))

    def write(self) -> Writer:
        return Writer(self, "LogisticRegression")

    @classmethod
    def read(cls) -> Reader:
        return Reader(cls, "LogisticRegression")

    def _fit(self, dataset: DataFrame) -> LogisticRegressionModel:
        return self._model(fit_grid(dataset, [self])[0], dataset)

    def _model(self, mllib_fit: MLlibFit, dataset: DataFrame) -> LogisticRegressionModel:
        # Sharing the uid lets a param map that was written for the estimator apply to the model too.
        model = self._copyValues(LogisticRegressionModel(mllib_fit)._resetUid(self.uid))
        model._summarise_training(dataset)
        allow_autologging(type(model))
        return model
