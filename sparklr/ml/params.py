"""MLlib's params, with the checks that its JVM side would make, and the params that sparklr adds."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from pyspark.ml.classification import _LogisticRegressionParams
from pyspark.ml.linalg import DenseMatrix, Matrix
from pyspark.ml.param import Param, Params, TypeConverters

from sparklr.errors import InputError, listing

_RANGES = {
    "regParam": (0, math.inf),
    "elasticNetParam": (0, 1),
    "maxIter": (0, math.inf),
    "tol": (0, math.inf),
    "threshold": (0, 1),
    "aggregationDepth": (2, math.inf),
    "maxBlockSizeInMB": (0, math.inf),
}
_CHOICES = {
    "family": ("auto", "binomial", "multinomial"),
    "solver": ("auto", "newton", "lbfgs", "gd", "sgd"),
    "stdErrors": ("none", "model", "robust"),
}


class SharedParams(_LogisticRegressionParams):
    """The 21 params of both the estimator and its model."""

    def _value(self, name: str) -> Any:
        """Return a param's value, or None if it is unset or an empty string."""
        value = self.getOrDefault(name) if self.isDefined(name) else None
        return None if isinstance(value, str) and not value else value

    def _check(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = self.getOrDefault(name)
            if not (low <= value <= high and math.isfinite(value)):
                allowed = f"from {low} to {high}" if high < math.inf else f"a number from {low} up"
                raise InputError(f"{name} should be {allowed}, not {value}.")
        for name, choices in _CHOICES.items():
            if self.hasParam(name) and self.getOrDefault(name).lower() not in choices:
                raise InputError(f"{name} should be one of {listing(choices)}, not {self.getOrDefault(name)!r}.")
        thresholds = self._value("thresholds")
        if thresholds is not None and not (all(t >= 0 for t in thresholds) and thresholds.count(0) <= 1):
            raise InputError(f"thresholds should be above 0, except that one may be 0, not {thresholds}.")
        self._checkThresholdConsistency()


def _as_start(value: Any) -> Matrix:
    if isinstance(value, Matrix):
        return value
    if not hasattr(type(value), "coefficientMatrix"):
        raise TypeError(f"It should be a LogisticRegressionModel, not {type(value).__name__}")
    start = np.column_stack([value.coefficientMatrix.toArray(), value.interceptVector.toArray()])
    return DenseMatrix(len(start), start.shape[1], start.ravel(), True)


def _param(name: str, text: str, converter: Any = TypeConverters.toString) -> Param:
    return Param(Params._dummy(), name, text, typeConverter=converter)


def _getter(name: str) -> Callable[..., Any]:
    return lambda self: self.getOrDefault(name)


def _setter(name: str) -> Callable[..., Any]:
    return lambda self, value: self._set(**{name: value})


class EstimatorParams(SharedParams):
    solver = _param("solver", "How the objective is minimised: auto, newton, lbfgs, gd or sgd.")
    initialModel = _param(
        "initialModel",
        "A model to start from, sparklr's or MLlib's. It is kept as its coefficient matrix, with the intercepts "
        "as a last column.",
        _as_start,
    )
    checkpointDir = _param("checkpointDir", "A folder for checkpoints, from which an interrupted fit resumes.")
    stdErrors = _param("stdErrors", "Standard errors for the model's coefficientTable: none, model or robust.")

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(solver="auto", stdErrors="none")

    getSolver = _getter("solver")
    getInitialModel = _getter("initialModel")
    getCheckpointDir = _getter("checkpointDir")
    getStdErrors = _getter("stdErrors")

    setSolver = _setter("solver")
    setInitialModel = _setter("initialModel")
    setCheckpointDir = _setter("checkpointDir")
    setStdErrors = _setter("stdErrors")
    setFamily = _setter("family")
    setRegParam = _setter("regParam")
    setElasticNetParam = _setter("elasticNetParam")
    setMaxIter = _setter("maxIter")
    setTol = _setter("tol")
    setFitIntercept = _setter("fitIntercept")
    setStandardization = _setter("standardization")
    setWeightCol = _setter("weightCol")
    setLowerBoundsOnCoefficients = _setter("lowerBoundsOnCoefficients")
    setUpperBoundsOnCoefficients = _setter("upperBoundsOnCoefficients")
    setLowerBoundsOnIntercepts = _setter("lowerBoundsOnIntercepts")
    setUpperBoundsOnIntercepts = _setter("upperBoundsOnIntercepts")
    setAggregationDepth = _setter("aggregationDepth")
    setMaxBlockSizeInMB = _setter("maxBlockSizeInMB")
