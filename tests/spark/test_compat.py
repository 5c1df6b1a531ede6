"""Canaries for the private calls: each works on this Spark, and a fit works without it."""

import os
import subprocess
import sys

import numpy as np
import pytest
from pyspark.sql import SparkSession

import sparklr
from sparklr.spark import compat
from tests.spark.tables import estimates, optimum, properties, table, write

ROWS = table(3000)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(ROWS, tmp_path_factory.mktemp("rows"))


def test_the_private_calls_work_on_this_spark(spark):
    session = spark.newSession()
    session.conf.set("fs.example.key", "value")
    assert compat.hadoop_settings(session, "fs.example.") == {"key": "value"}
    assert compat.estimated_size(spark.range(1000)) == 8000
    assert compat.count_executors(spark) == 0
    assert compat._default_file_system(spark) == "file:///"
    future, _ = compat._start_collecting(spark.sparkContext.parallelize([1], 1))
    assert future.get().size() == 1
    assert compat.active_context() is spark.sparkContext
    assert compat.jvm_model(spark, np.ones((1, 3)), np.zeros(1), False).numFeatures == 3
    assert compat.has_log_settings() is False
    assert compat.write_to_jvm_stderr(b"")
    assert compat.worker_socket() is None
    assert spark.sparkContext.parallelize([1], 1).map(lambda _: compat.worker_socket().fileno()).first() > 2


def test_a_query_moves_between_sessions_that_keep_their_own_settings(spark):
    copy = compat.session_with(spark, "spark.sql.shuffle.partitions", 7)
    assert [one.conf.get("spark.sql.shuffle.partitions") for one in (spark, copy)] == ["2", "7"]
    moved = compat.in_session(copy.range(3), spark)
    assert moved.sparkSession is spark is SparkSession.getActiveSession()
    assert sum(map(len, compat.collect_arrow(moved))) == 3


def test_the_plan_tells_which_columns_are_stored(spark, path):
    frame = spark.read.parquet(path).selectExpr("x1 `a#1`", "x1 + 1 x1", "label").where("x1 > 0")
    assert compat.parquet_scan(frame).sources == ["x1", None, "label"]
    assert compat.cheap_to_count(frame) is frame
    parts = compat.coalesce_apart(spark.range(0, 4, 1, 4), 2, [0, 1], 4).rdd.map(lambda row: row.id).glom().collect()
    assert parts == [[0], [1], [2, 3]]


def test_a_fit_needs_none_of_the_private_calls(spark, path, monkeypatch):
    assert compat.estimated_size(object()) is None
    for name in ("_default_file_system", "_start_collecting", "parquet_scan", "cheap_to_count"):
        monkeypatch.setattr(compat, name, lambda _: None)
    monkeypatch.setattr(compat, "_size", lambda plan: plan.noSuchMethod())
    assert compat.default_scheme(spark) == "file"
    with properties(spark):
        for data in (path, spark.read.parquet(path)):
            np.testing.assert_allclose(estimates(sparklr.fit(data)), optimum(ROWS), atol=1e-6)


STARTING = """
import os, sys
from sparklr.spark import compat
if sys.argv[1] == "public":
    compat.start_jvm = compat.has_log_settings = compat.active_context = lambda *_: None
from sparklr.spark.session import session
before = dict(os.environ)
context = session("local[1]").sparkContext
assert context.parallelize([0], 1).map(lambda _: sys.executable).first() == sys.executable
assert {name for name, _ in os.environ.items() ^ before.items()} <= {"SPARK_AUTH_SOCKET_TIMEOUT", "SPARK_BUFFER_SIZE"}
"""


@pytest.mark.parametrize("calls", ["private", pytest.param("public", marks=pytest.mark.slow)])
def test_starting_spark_adds_nothing_of_ours_to_the_environment(calls):
    environment = {name: value for name, value in os.environ.items() if name != "PYSPARK_PYTHON"}
    subprocess.run([sys.executable, "-c", STARTING, calls], env=environment, check=True)
