"""Seeded data sets, written once to Parquet with PyArrow's defaults."""

import io
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from examples.flights import flights_csv

# BENCH_SHARE=0.01 checks that the rows run, on that share of each table, and keeps its files and results apart.
SHARE = float(os.environ.get("BENCH_SHARE", 1))
FOLDER = Path("out/bench" if SHARE == 1 else f"out/bench-{SHARE}").resolve()
# How Spark marks a struct column as a Vector.
SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"


@dataclass(frozen=True)
class Workload:
    name: str
    tables: Callable[[], Iterator[pa.Table]]
    csv: bool = False

    @property
    def path(self) -> str:
        folder = FOLDER / "data" / self.name
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            partial.mkdir(parents=True, exist_ok=True)
            for index, table in enumerate(self.tables()):
                table = table if len(table) <= 1000 else table[: int(SHARE * len(table))]
                if self.csv:
                    pyarrow.csv.write_csv(table, partial / f"part-{index:04}.csv")
                else:
                    pq.write_table(table, partial / f"part-{index:04}.parquet")
            partial.rename(folder)
        return str(folder)


def dense(
    name: str,
    n_rows: int,
    width: int,
    n_classes: int = 2,
    correlated: bool = True,
    bias: float = 0.0,
    csv: bool = False,
    tails: float | None = None,
    curved: bool = False,
    n_files: int | None = None,
) -> Workload:
    """Correlated features have a 1/k spectrum, and scales from 0.1 to 1,000.

    ``tails`` makes each row a multivariate t with those degrees of freedom. If ``curved``, the true log-odds also have
    a square, a product and a step, and one label in twenty is random, so that no linear model is right.
    """
    n_files = n_files or (1 if n_rows <= 10_000 else 2 * max(-(-n_rows * width // 32_000_000), 2))

    def tables() -> Iterator[pa.Table]:
        rng = np.random.default_rng(width * n_classes)
        mixing, scale = np.eye(width), np.ones(width)
        if correlated:
            mixing = np.linalg.qr(rng.normal(size=(width, width)))[0] / np.sqrt(np.arange(1, width + 1))
            mixing /= np.linalg.norm(mixing, axis=1, keepdims=True)
            scale = 10 ** rng.uniform(-1, 3, width)
        coef, mean = (
            rng.normal(size=(n_classes, width)) * 1.2 / np.sqrt(width),
            correlated * rng.normal(size=(width, 1)),
        )
        for _ in range(n_files):
            standard = mixing @ rng.normal(size=(width, n_rows // n_files))
            if tails:
                standard /= np.sqrt(rng.chisquare(tails, standard.shape[1]) / tails)
            margin = coef @ standard
            margin[-1] += bias
            if curved:
                margin[-1] += standard[0] ** 2 - 2 * standard[1] * standard[2] - 3 * (standard[3] > 0.5)
                margin *= rng.random(margin.shape[1]) > 0.05
            label = (margin + rng.gumbel(size=margin.shape)).argmax(axis=0)
            values = (standard + mean) * scale[:, None]
            yield pa.table({f"x{j}": values[j] for j in range(width)} | {"label": label.astype(float)})

    return Workload(name, tables, csv)


def _zipf_fields(rng: np.random.Generator, n_rows: int, n_fields: int, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Each field's level for each row, and a label that follows from them."""
    chance = np.cumsum(1 / np.arange(1, n_levels + 1) ** 1.1)
    levels = np.searchsorted(chance, rng.random((n_rows, n_fields)) * chance[-1]) + n_levels * np.arange(n_fields)
    coef = np.random.default_rng(n_levels).normal(size=n_fields * n_levels) * 1.5 / np.sqrt(n_fields)
    return levels, (rng.logistic(size=n_rows) < coef[levels].sum(axis=1) - 1).astype(float)


def sparse(name: str, n_rows: int, bits: int, n_fields: int = 30) -> Workload:
    def tables() -> Iterator[pa.Table]:
        from pyspark.ml.linalg import VectorUDT
        from pyspark.sql.types import DoubleType, StructType

        rng, size = np.random.default_rng(bits), n_rows // 8
        metadata = {SPARK_SCHEMA: StructType().add("features", VectorUDT()).add("label", DoubleType()).json()}
        for _ in range(8):
            levels, label = _zipf_fields(rng, size, n_fields, 2**bits // n_fields)
            starts = pa.array(np.arange(size + 1) * n_fields, pa.int32())
            lists = [
                pa.ListArray.from_arrays(starts, v) for v in (levels.ravel().astype(np.int32), np.ones(levels.size))
            ]
            fields = [np.zeros(size, np.int8), np.full(size, 2**bits, np.int32), *lists]
            features = pa.StructArray.from_arrays(fields, ["type", "size", "indices", "values"])
            yield pa.table({"features": features, "label": label}, metadata=metadata)

    return Workload(name, tables)


def words(name: str, n_rows: int, n_fields: int) -> Workload:
    def tables() -> Iterator[pa.Table]:
        rng = np.random.default_rng(n_fields)
        for _ in range(4):
            levels, label = _zipf_fields(rng, n_rows // 4, n_fields, 20_000)
            texts = (pc.binary_join_element_wise("v", pa.array(column).cast("string"), "") for column in levels.T)
            yield pa.table({f"x{j}": column for j, column in enumerate(texts)} | {"label": label})

    return Workload(name, tables)


def _flights() -> Iterator[pa.Table]:
    yield from [pyarrow.csv.read_csv(io.BytesIO(flights_csv())).drop_columns("time_hour")] * 9


def _events() -> Iterator[pa.Table]:
    start = 0
    for table in dense("", 1_000_000, 50).tables():
        yield table.append_column("id", pa.array(np.arange(start, start := start + len(table))))


DENSE = dense("dense", 2_000_000, 100)
INDEPENDENT = dense("independent", 2_000_000, 100, correlated=False)
CLASSES = dense("classes", 500_000, 50, 10)
WIDE = dense("wide", 100_000, 1000)
MEDIUM = dense("medium", 500_000, 100)
TINY = dense("tiny", 1000, 10)
WARM_UP = dense("warm-up", 200_000, 30)
HEAVY_TAILED = dense("heavy-tailed", 1_000_000, 60, tails=2.5)
MISSPECIFIED = dense("misspecified", 1_000_000, 60, curved=True)
MANY_CLASSES = dense("many-classes", 200_000, 40, 100)
RARE = dense("rare", 1_000_000, 60, bias=-8.0)
CSV = dense("csv", 500_000, 30, csv=True)
WARM_UP_CSV = dense("warm-up-csv", 50_000, 30, csv=True)
SPARSE = sparse("sparse", 2_000_000, 18)
WORDS = words("words", 500_000, 40)
FLIGHTS = Workload("flights", _flights)
EVENTS = Workload("events", _events)
