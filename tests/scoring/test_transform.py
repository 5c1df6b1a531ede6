import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from sparklr import InputError
from sparklr.api import Model
from sparklr.spark.scoring import frames
from tests.scoring import models


@pytest.fixture(scope="module")
def frame(spark, tmp_path_factory):
    return models.frame_of(spark, models.rows(), tmp_path_factory.mktemp("rows"))


@pytest.fixture(scope="module")
def vectors(spark):
    values = [Vectors.dense(1, 2, 3), Vectors.sparse(3, {2: -1.5}), Vectors.sparse(3, {}), None]
    values += [Vectors.dense(1, models.NAN, 3), Vectors.dense(models.INF, 0, 0), Vectors.dense(900, 0, 0)]
    table = pa.table({"list": [None if v is None else v.toArray().tolist() for v in values], "x": [1.0] * len(values)})
    return spark.createDataFrame([(i, v, 1.0) for i, v in enumerate(values)], ["id", "list", "x"]), table


def uses_python(frame):
    plan = frame._jdf.queryExecution().executedPlan().toString()
    return "ArrowEvalPython" in plan or "MapInArrow" in plan


@pytest.mark.parametrize("name", [*models.MODELS, "hashed"])
def test_agrees_with_numpy(name, frame):
    fitted = models.MODELS.get(name, models.HASHED)
    scored = Model(fitted).transform(frame)
    assert scored.schema.fields[:-2] == frame.schema.fields
    assert scored.dtypes[-2:] == [("prediction", fitted.scorer.classes.sql_type), ("probability", "array<double>")]
    assert uses_python(scored) == (name in ("array", "hashed"))
    models.assert_agrees(scored, fitted, models.rows())


def test_a_category_of_another_type_matches_by_spelling(spark, tmp_path):
    fitted = models.random_model(models.PLAIN[6:7], models.TWO, "binary")
    frame = models.frame_of(spark, pa.table({"id": [0, 1, 2], "RANK": ["1", "2.5", "x"]}), tmp_path)
    models.assert_agrees(Model(fitted).transform(frame), fitted, pa.table({"rank": [1, 2.5, 7]}))


@pytest.mark.parametrize(("family", "n_numbers"), [("binary", 0), ("ovr", 0), ("softmax", 1)])
def test_vectors(family, n_numbers, vectors):
    classes = models.TWO if family == "binary" else models.THREE
    fitted = models.random_model((models.LIST, *models.PLAIN[:n_numbers]), classes, family)
    scored = Model(fitted).transform(vectors[0])
    assert scored.columns == ["id", "list", "x", "prediction", "probability"]
    assert uses_python(scored) == bool(n_numbers)
    models.assert_agrees(scored, fitted, vectors[1])


def test_without_mllibs_private_constructor(vectors, monkeypatch):
    monkeypatch.setattr(frames, "jvm_model", lambda *_: None)
    fitted = models.random_model((models.LIST,), models.TWO, "binary")
    scored = Model(fitted).transform(vectors[0])
    assert uses_python(scored)
    models.assert_agrees(scored, fitted, vectors[1])


def test_without_arrow_udfs(vectors, monkeypatch):
    monkeypatch.delattr(F, "arrow_udf", raising=False)
    fitted = models.random_model((models.LIST, models.PLAIN[0]), models.TWO, "binary")
    scored = Model(fitted).transform(vectors[0])
    models.assert_agrees(scored, fitted, vectors[1])
    assert repr(scored.select("list").collect()) == repr(vectors[0].select("list").collect())


def test_other_columns_pass_through(spark):
    frame = spark.sql("select 2 as X, 1D as x, 'a' as x_, 3 as `_sparklr_margin`, map(1, 2) as d, null as d")
    fitted = models.random_model(models.PLAIN[:1], models.THREE, "softmax")
    scored = Model(fitted).transform(frame)
    [row] = scored.collect()
    assert scored.columns[:-2] == frame.columns and row[:-2] == (2, 1.0, "a", 3, {1: 2}, None)
    np.testing.assert_allclose(row[-1], models.truth(fitted, pa.table({"x": [1.0]}))[1][0])


def test_the_callers_columns_still_resolve(frame):
    scored = Model(models.MODELS["two-class softmax"]).transform(frame)
    indices, _ = models.truth(models.MODELS["two-class softmax"], models.rows())
    assert scored.where("prediction").select(frame["id"]).count() == (indices == 1).sum()


@pytest.mark.parametrize("fitted", [models.MODELS["ovr"], models.HASHED], ids=["sql", "numpy"])
def test_streaming(fitted, spark, tmp_path):
    (tmp_path / "in").mkdir()
    schema = models.frame_of(spark, models.rows(), tmp_path / "in").schema
    scored = Model(fitted).transform(spark.readStream.schema(schema).parquet(str(tmp_path / "in")))
    writer = scored.writeStream.format("memory").queryName("streamed_scores").trigger(availableNow=True)
    writer.option("checkpointLocation", str(tmp_path / "state")).start().awaitTermination()
    models.assert_agrees(spark.table("streamed_scores"), fitted, models.rows())
    spark.catalog.dropTempView("streamed_scores")


def test_refusals(frame):
    model = Model(models.MODELS["ovr"])
    with pytest.raises(InputError, match="already has 'Prediction'"):
        model.transform(frame.withColumn("Prediction", F.lit(1)))
    with pytest.raises(InputError, match="lacks 'x'"):
        model.transform(frame.drop("x"))
    with pytest.raises(InputError, match="predict_proba"):
        model.transform(models.rows())
