import os
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors

from sparklr import InputError
from sparklr.api import Model
from sparklr.data.classes import Classes
from sparklr.settings.applying import ScoreSettings
from sparklr.spark.scoring import output as scoring_output
from sparklr.storage.location import locate
from sparklr.workflows import score_folder
from sparklr.workflows.score import score
from tests.scoring import models
from tests.spark.tables import THROUGH_SPARK


def scores(fitted, folder, version=None, **settings):
    settings = {"data": folder / "in", "output": folder / "out", "overwrite": True} | settings
    return score(fitted, version, locate(folder / "model"), ScoreSettings.of(settings))


@pytest.fixture
def only_in_tasks(monkeypatch):
    monkeypatch.delattr(scoring_output, "_write_through_spark")


@pytest.fixture
def folder(spark, tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(models.rows(), tmp_path / "in" / "rows.parquet", row_group_size=70)
    return tmp_path


def assert_scored(spark, fitted, folder, counts):
    source, written = (spark.read.parquet(str(folder / name)) for name in ("in", "out"))
    models.assert_agrees(written, fitted, models.rows())
    assert written.dtypes == [*Model(fitted).transform(source).dtypes, ("model_version", "int")]
    kept = [sorted(map(repr, (row[: len(source.columns)] for row in f.collect()))) for f in (source, written)]
    assert kept[0] == kept[1] and written.head().model_version == 4
    indices, probabilities = models.truth(fitted, models.rows())
    unscorable = np.isnan(probabilities[:, 0]).sum()
    assert (counts.rows, counts.unscorable, counts.withheld) == (300, unscorable, (indices < 0).sum() - unscorable)
    for name in ("text", models.ODD):
        assert counts.unseen[name] == Counter(models.rows()[name].to_pylist())["new"]


def test_in_tasks(spark, folder, only_in_tasks):
    fitted = models.MODELS["softmax"]
    assert_scored(spark, fitted, folder, scores(fitted, folder, 4))
    assert pq.read_table(folder / "out")["id"].to_pylist() == list(range(300))
    assert sorted(os.listdir(folder)) == ["in", "out"]


@pytest.mark.parametrize("name", ["softmax", "array"])
def test_through_spark(name, spark, folder):
    fitted = models.MODELS[name]
    assert_scored(spark, fitted, folder, scores(fitted, folder, 4, where=THROUGH_SPARK))


def test_what_spark_wrote_keeps_its_types(spark, tmp_path, only_in_tasks):
    rows = [(Vectors.dense(1, 2, 3), 1), (Vectors.sparse(3, {2: 1.0}), 2), (None, 2)]
    frame = spark.createDataFrame(rows, ["list", "part"]).selectExpr("*", "timestamp'2013-01-01 05:00:00' as at")
    frame.coalesce(1).write.partitionBy("part").parquet(str(tmp_path / "in"))
    classes = Classes(("2013-01-01 00:00:00.000000", "2014-01-01 00:00:00.000000"), "timestamp")
    fitted = models.random_model([models.LIST], classes, "binary")
    assert scores(fitted, tmp_path).unscorable == 1
    expected = Model(fitted).transform(spark.read.parquet(str(tmp_path / "in")))
    written = spark.read.parquet(str(tmp_path / "out"))
    assert written.dtypes == expected.dtypes
    assert {row[:-1] for row in written.collect()} == {row[:-1] for row in expected.collect()}


def test_files_that_differ_are_left_to_spark(spark, folder):
    pq.write_table(models.rows(5).drop_columns("x"), folder / "in" / "without.parquet")
    assert scores(models.MODELS["ovr"], folder).rows == pq.read_table(folder / "out").num_rows == 305


@pytest.mark.parametrize("where", [None, "id >= 0", THROUGH_SPARK])
def test_in_place_after_a_killed_run(where, folder, monkeypatch):
    monkeypatch.setattr(score_folder, "_can_rename", lambda _: False)
    fitted = models.MODELS["two-class softmax"]
    scores(fitted, folder)
    task = folder / "out" / "_temporary" / "0" / "task_202701010000000001_0001_m_000009"
    task.mkdir(parents=True)
    shutil.copy(next((folder / "out").glob("part-*")), task / "part-00009-0123abcd.snappy.parquet")
    scores(fitted, folder, where=where)
    assert pq.read_table(folder / "out").num_rows == 300 and (folder / "out" / "_SUCCESS").exists()
    score_folder.check_output(locate(folder / "out"), overwrite=True)


def test_vectors_of_another_length(spark, tmp_path):
    spark.createDataFrame([(Vectors.dense(1, 2),)], ["list"]).coalesce(1).write.parquet(str(tmp_path / "in"))
    with pytest.raises(InputError, match="another length"):
        scores(models.random_model([models.LIST], models.TWO, "binary"), tmp_path, where=THROUGH_SPARK)


def test_no_rows(spark, folder):
    assert scores(models.MODELS["two-class softmax"], folder, where="false", force=True).rows == 0
    assert spark.read.parquet(str(folder / "out")).columns[-1] == "probability"


@pytest.mark.parametrize("where", [None, "id >= 0", THROUGH_SPARK])
def test_a_failed_run_leaves_the_earlier_scores(where, folder):
    scores(models.MODELS["array"], folder)
    before = sorted(folder.rglob("*"))
    table = models.rows().drop_columns("list").append_column("list", pa.array([[1.0]] * 300))
    pq.write_table(table, folder / "in" / "rows.parquet")
    with pytest.raises(InputError, match="trained on 3"):
        scores(models.MODELS["array"], folder, where=where)
    assert sorted(folder.rglob("*")) == before


def test_a_glob_cannot_hide_that_the_output_is_the_input(folder):
    fitted = models.MODELS["two-class softmax"]
    scores(fitted, folder)
    for file in (folder / "out").glob("part-*"):
        pq.write_table(models.rows(), file)
    with pytest.raises(InputError, match="would replace the data"):
        scores(fitted, folder, data=folder / "{out,other}" / "part-*")
