import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.classification import LogisticRegressionModel
from pyspark.ml.linalg import Vectors

from sparklr import InputError
from sparklr.api import Model
from tests.scoring import models

FEATURES = (models.PLAIN[1], models.LIST)


@pytest.mark.parametrize(
    ("classes", "family", "threshold"),
    [(models.TWO, "binary", 0.8), (models.TWO, "softmax", 0.3), (models.THREE, "softmax", None)],
)
def test_agrees_with_numpy(classes, family, threshold, spark, tmp_path):
    fitted = models.random_model(FEATURES, classes, family, threshold=threshold)
    matrix = np.random.default_rng(0).normal(size=(40, 4)) * 3
    Model(fitted).export("mllib", tmp_path / "m")
    loaded = LogisticRegressionModel.load(str(tmp_path / "m"))
    indices, expected = models.truth(fitted, pa.table({"n.1": matrix[:, 0], "list": matrix[:, 1:].tolist()}))
    found = loaded.transform(spark.createDataFrame([(Vectors.dense(row),) for row in matrix], ["features"])).collect()
    np.testing.assert_allclose([row.probability for row in found], expected, rtol=0, atol=1e-9)
    assert [row.prediction for row in found] == indices.tolist()


def test_a_tie_is_positive(spark, tmp_path):
    Model(models.fixed_margins([0], "binary")).export("mllib", tmp_path / "m")
    assert LogisticRegressionModel.load(str(tmp_path / "m")).predict(Vectors.dense([1.0])) == 1


@pytest.mark.parametrize(
    ("fitted", "reason"),
    [
        (models.MODELS["ovr"], "one-vs-rest"),
        (models.MODELS["binary"], "offset"),
        (models.MODELS["softmax"], "threshold"),
        (models.MODELS["array"], "multiply"),
        (models.HASHED, "impute"),
        (models.random_model(models.PLAIN[4:5], models.TWO, "binary"), "'text' is a category"),
    ],
)
def test_refusals(fitted, reason, tmp_path):
    with pytest.raises(InputError, match=reason):
        Model(fitted).export("mllib", tmp_path / "m")
    assert not list(tmp_path.iterdir())
