"""The class that `threshold` and `thresholds` choose, in NumPy and in SQL, is the one that MLlib chooses."""

from types import SimpleNamespace

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

from sparklr.ml.decision import Decision
from sparklr.ml.scoring import Scoring, mllib_scorer, score_in_sql


@pytest.mark.parametrize(
    "decision",
    [*map(Decision, (0.0, 0.3, 0.5, 1.0)), Decision(), Decision(None, (0.2, 0.5, 0.3)), Decision(None, (0.5, 0, 0.5))],
)
def test_ties_and_extreme_thresholds(spark, decision):
    binary = decision.threshold is not None
    slopes, xs = np.array([1.0] if binary else [-1.0, 0.0, 1.0]), [-60.0, -1.0, -0.5, 0.0, 0.5, 60.0]
    fit = SimpleNamespace(
        matrix=slopes[:, None], intercepts=0 * slopes, multinomial=not binary, n_features=1, n_classes=3 - binary
    )
    rows = spark.createDataFrame([(Vectors.dense([x]),) for x in xs], ["features"])
    scoring = Scoring("features", "", "", "prediction", decision)
    expected = [row.prediction for row in mllib_scorer(spark, fit, scoring).transform(rows).collect()]
    assert [row.prediction for row in score_in_sql(rows, fit, scoring).collect()] == expected
    assert [decision.predict(np.array([-x, x]) if binary else slopes * x) for x in xs] == expected
