"""Rows whose yardstick is sparklr itself, on a bare Parquet path: the same data as people really have it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession

import sparklr
from benchmarks.objective import Answer
from benchmarks.rows import Row, Sides, cached
from benchmarks.workloads import FOLDER, dense

# Each file is one row group of 256 MB, so half of Spark's splits are empty.
TABLE = dense("table", 1_600_000, 80, n_files=4)
MONTH = dense("month", 1_200_000, 50, n_files=30)
_FIRST_DAY = date(2024, 1, 1)
_NEARLY_ALL = "pmod(hash(x0), 100) > 0"


def fitted(source: Any, **settings: Any) -> Answer:
    result = sparklr.fit(source() if callable(source) else source, **settings).result
    assert result.converged
    return Answer(figure=result.objective, passes=result.passes)


def scanned(frame: Callable[[], DataFrame]) -> Answer:
    """Have Spark make the rows, and hand them to nobody."""
    frame().write.format("noop").mode("overwrite").save()
    return Answer()


@contextmanager
def expressions(spark: SparkSession, row: Row) -> Iterator[Sides]:
    yield {
        "bare path": partial(fitted, row.path),
        "`where` that keeps 99%": partial(fitted, row.path, where=_NEARLY_ALL),
        "label expression": partial(fitted, row.path, label="2 * label - 1 > 0"),
    }


@contextmanager
def frames(spark: SparkSession, row: Row) -> Iterator[Sides]:
    def frame() -> DataFrame:
        return spark.read.parquet(row.path).where(_NEARLY_ALL).withColumnRenamed("x1", "y").drop("x2")

    spark.catalog.createTable("benchmark", row.path, "parquet")
    yield {
        "bare path": partial(fitted, row.path),
        "catalog table": partial(fitted, "benchmark"),
        "filtered DataFrame": partial(fitted, frame),
    }
    spark.sql("drop table benchmark")


@contextmanager
def from_cache(spark: SparkSession, row: Row) -> Iterator[Sides]:
    with cached(spark.read.parquet(row.path)) as frame:
        frame.count()
        yield {
            "bare path": partial(fitted, row.path),
            "cached DataFrame": partial(fitted, frame),
            "Spark's own work": partial(scanned, lambda: frame),
        }


@contextmanager
def joined(spark: SparkSession, row: Row) -> Iterator[Sides]:
    def frame() -> DataFrame:
        lookup = spark.range(1000).selectExpr("int(id) key", "sin(id) looked_up")
        return spark.read.parquet(row.path).selectExpr("*", "pmod(hash(x0), 1000) key").join(lookup, "key").drop("key")

    yield {
        "bare path": partial(fitted, row.path),
        "joined DataFrame": partial(fitted, frame),
        "Spark's own work": partial(scanned, frame),
    }


def _history(month: str, first: int) -> str:
    """Make a table with a folder for each day from ``first`` to the 360th, out of links to the month's files."""
    root, files = FOLDER / "data" / f"days-from-{first}", sorted(Path(month).iterdir())
    for day in range(first, 360):
        file = root / f"day={_FIRST_DAY + timedelta(day)}" / "part.parquet"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            os.link(files[day % 30], file)
    return str(root)


@contextmanager
def window(spark: SparkSession, row: Row) -> Iterator[Sides]:
    month, year = _history(row.path, 330), _history(row.path, 0)
    fit = partial(fitted, time="day", window="30d", holdout="3d")
    yield {
        "the 30 days alone": partial(fit, month),
        "the same, by a time expression": partial(fit, month, time="timestamp(day) + interval 1 hour"),
        "window of 360 days": partial(fit, year),
        "window with `as_of`": partial(fit, year, as_of=str(_FIRST_DAY + timedelta(360))),
    }


ROWS = [
    Row("where", "1.6M x 80, with SQL", TABLE, expressions, least_runs=3),
    Row("catalog", "1.6M x 80, as a query", TABLE, frames, least_runs=3),
    Row("cached", "1.6M x 80, cached", TABLE, from_cache, least_runs=3),
    Row("joined", "1.6M x 80, joined to 1,000 rows", TABLE, joined, least_runs=3),
    Row("window", "30 days of 40k x 50", MONTH, window, least_runs=3),
]
