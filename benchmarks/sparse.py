"""Rows of wide sparse data, against MLlib and multi-core LIBLINEAR, and of many categorical columns."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import SparkSession
from pyspark.sql.types import DoubleType, StructType
from scipy import sparse

import sparklr
from benchmarks import peers
from benchmarks.objective import Answer, read
from benchmarks.rows import MLlib, Row, Sides
from benchmarks.tables import fitted
from benchmarks.workloads import SPARK_SCHEMA, Workload
from examples.flights import flights_csv

_FILES = 4


def _table(row: np.ndarray, column: np.ndarray, width: int, label: np.ndarray) -> pa.Table:
    """Count the (row, column) pairs into Spark's sparse Vectors."""
    n_rows = len(label)
    matrix = sparse.csr_array((np.ones(len(row)), (row, column)), shape=(n_rows, width))
    starts = pa.array(matrix.indptr, pa.int32())
    lists = [pa.ListArray.from_arrays(starts, values) for values in (matrix.indices.astype(np.int32), matrix.data)]
    fields = [np.zeros(n_rows, np.int8), np.full(n_rows, width, np.int32), *lists]
    features = pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])
    schema = StructType().add("features", VectorUDT()).add("label", DoubleType()).json()
    return pa.table({"features": features, "label": label.astype(float)}, metadata={SPARK_SCHEMA: schema})


def _zipf(uniform: np.ndarray, n_levels: int) -> np.ndarray:
    cumulative = np.cumsum(1 / np.arange(1, n_levels + 1) ** 1.1)
    return cumulative.searchsorted(uniform * cumulative[-1])


def _one_hot(levels: np.ndarray, sizes: np.ndarray, label: np.ndarray) -> pa.Table:
    """Encode as OneHotEncoder does by default: each field's last level has no column."""
    row, field = np.nonzero(levels < sizes - 1)
    return _table(row, levels[row, field] + np.cumsum([0, *sizes[:-1] - 1])[field], int(np.sum(sizes - 1)), label)


def clicks(name: str, n_rows: int, most_levels: int, bits: int | None = None) -> Workload:
    """24 Zipf fields of 3 to ``most_levels`` levels, hashed or one-hot. Every fourth mostly follows the one before."""

    def tables() -> Iterator[pa.Table]:
        rng, sizes, size = np.random.default_rng(0), np.geomspace(3, most_levels, 24).astype(int), n_rows // _FILES
        coef, buckets = 0.3 * rng.normal(size=sizes.sum()), rng.integers(2 ** (bits or 0), size=sizes.sum())
        for _ in range(_FILES):
            uniform = rng.random((24, size))
            uniform[3::4] = np.where(rng.random((6, size)) < 0.7, uniform[2::4], uniform[3::4])
            levels = np.column_stack([_zipf(*field) for field in zip(uniform, sizes, strict=True)])
            places = levels + sizes.cumsum() - sizes
            margin = coef[places].sum(axis=1)
            label = rng.logistic(size=size) < margin - margin.mean() - 2
            if bits is None:
                yield _one_hot(levels, sizes, label)
            else:
                yield _table(np.arange(size).repeat(24), buckets[places].ravel(), 2**bits, label)

    return Workload(name, tables)


def documents(name: str, n_rows: int, n_words: int) -> Workload:
    """Word counts of about 60 words a document. Two words in five come from the ranking of one of 20 topics."""

    def tables() -> Iterator[pa.Table]:
        rng, size = np.random.default_rng(0), n_rows // _FILES
        rankings = np.argsort(np.arange(1, n_words + 1) * rng.lognormal(0, 2.5, (20, n_words)))
        coef, topic_effect = 0.2 * rng.normal(size=n_words), rng.normal(size=20)
        for _ in range(_FILES):
            row, topic = (
                np.arange(size).repeat(1 + rng.lognormal(3.8, 0.7, size).astype(int)),
                rng.integers(20, size=size),
            )
            word = _zipf(rng.random(len(row)), n_words)
            word = np.where(rng.random(len(row)) < 0.4, rankings[topic[row], word], word)
            margin = np.bincount(row, coef[word]) + topic_effect[topic]
            yield _table(row, word, n_words, rng.logistic(size=size) < margin - np.median(margin))

    return Workload(name, tables)


def _flights() -> Iterator[pa.Table]:
    """The flights that arrived, with nine fields indexed by frequency, as StringIndexer would."""
    frame = pyarrow.csv.read_csv(io.BytesIO(flights_csv())).to_pandas().dropna(subset="arr_delay")
    fields = ["carrier", "tailnum", "dest", "hour", "carrier flight", "origin dest", "dest month", "month day"]
    levels = []
    for field in [*fields, "origin month day hour"]:
        codes = frame.groupby(field.split(), dropna=False).ngroup().to_numpy()
        levels.append(np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes])
    table = _one_hot(np.column_stack(levels), np.max(levels, axis=1) + 1, frame["arr_delay"].to_numpy() > 15)
    size = -(-len(table) // _FILES)
    return (table.slice(start, size) for start in range(0, len(table), size))


def categories(name: str, n_rows: int, n_columns: int) -> Workload:
    def tables() -> Iterator[pa.Table]:
        rng, names = np.random.default_rng(0), pa.array([f"level {index}" for index in range(12)])
        coef = rng.normal(size=(n_columns, 12)) * 1.5 / np.sqrt(n_columns)
        for _ in range(_FILES):
            levels = _zipf(rng.random((n_columns, n_rows // _FILES)), 12)
            margin = np.take_along_axis(coef, levels, axis=1).sum(axis=0)
            label = rng.logistic(size=len(margin)) < margin - margin.mean()
            yield pa.table({f"x{j}": names.take(column) for j, column in enumerate(levels)} | {"label": label})

    return Workload(name, tables)


def _ours(row: Row, width: int) -> Answer:
    model = sparklr.fit(row.path, reg=row.reg, standardize=row.standardize)
    assert model.result.converged
    # A wide vector's table lists only the positions that training saw.
    positions = pc.utf8_slice_codeunits(model.coefficients["term"][1:], len("features["), -1).cast(pa.int64())
    coef = np.zeros((1, 1 + width))
    coef[0, np.r_[0, 1 + positions.to_numpy()]] = model.coefficients["estimate"].to_numpy()
    return Answer(coef, passes=model.result.passes)


@contextmanager
def against_sparse_peers(spark: SparkSession, row: Row) -> Iterator[Sides]:
    """LIBLINEAR is timed from rows that are already in its own memory, and to a tolerance that nears the optimum."""
    from liblinear import liblinearutil

    matrix, label = read(row.path)
    width, scale = matrix.shape[1], np.ones(matrix.shape[1])
    if row.standardize:
        variance = (matrix.power(2).mean(axis=0) - matrix.mean(axis=0) ** 2) * len(label) / (len(label) - 1)
        scale = np.divide(1, np.sqrt(variance), out=0 * scale, where=variance > 0)
    problem = liblinearutil.problem(label, sparse.csr_matrix(matrix @ sparse.diags_array(scale)), bias=1)
    options = f"-s 0 -c {1 / (row.reg * len(label))} -e 1e-5 -B 1 -R -m {os.cpu_count()} -q"

    def liblinear() -> Answer:
        model = liblinearutil.train(problem, liblinearutil.parameter(options))
        *slopes, intercept = np.ctypeslib.as_array(model.w, (width + 1,)) * (1 if model.get_labels()[0] else -1)
        return Answer(np.r_[intercept, slopes * scale][None])

    def mllib() -> Answer:
        return peers.fitted(MLlib(regParam=row.reg, standardization=row.standardize).fit(spark.read.parquet(row.path)))

    yield {"sparklr": partial(_ours, row, width), "MLlib": mllib, "LIBLINEAR": liblinear}


@contextmanager
def ten_times_the_columns(spark: SparkSession, row: Row) -> Iterator[Sides]:
    yield {"200 columns": partial(fitted, FEW_CATEGORIES.path), "2,000 columns": partial(fitted, row.path)}


def _both_ways(name: str, title: str, workload: Workload) -> list[Row]:
    return [
        Row(name, f"{title}, standardised", workload, against_sparse_peers, reg=1e-3),
        Row(f"{name}-raw", f"{title}, not standardised", workload, against_sparse_peers, reg=1e-5, standardize=False),
    ]


FEW_CATEGORIES = categories("categories-200", 20_000, 200)
ROWS = [
    *_both_ways("clicks", "1.2M x 24 fields hashed to 2^18", clicks("clicks", 1_200_000, 10**6, bits=18)),
    *_both_ways("one-hot", "1.2M x 24 one-hot fields", clicks("one-hot", 1_200_000, 50_000)),
    *_both_ways("words", "500k documents of 2^17 words", documents("documents", 500_000, 2**17)),
    *_both_ways("real-sparse", "327k real flights, 9 one-hot fields", Workload("flights-one-hot", _flights)),
]
SCALING = [
    Row(
        "categories",
        "20k rows of 12-level categories",
        categories("categories-2000", 20_000, 2000),
        ten_times_the_columns,
    )
]
