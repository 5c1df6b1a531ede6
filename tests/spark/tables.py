"""Data and kernels for the tests of the Spark layer."""

import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import cloudpickle

# Executors cannot import the tests.
cloudpickle.register_pickle_by_value(sys.modules[__name__])

# This condition keeps every row, but is a join, so the rows cross from the JVM.
THROUGH_SPARK = "0 in (select id from range(2))"
PREVIOUS_MODEL = (Path(__file__).parents[1] / "fixtures" / "model-v1" / "coefficients.parquet").read_bytes()


def table(n_rows, width=4, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(width, n_rows))
    margin = np.linspace(-1, 1, width) @ x / np.sqrt(width) + 0.3
    label = (rng.random(n_rows) < 1 / (1 + np.exp(-margin))).astype(int)
    return pa.table({**{f"x{index}": column for index, column in enumerate(x)}, "label": label})


def write(rows, folder, files=4, **options):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    ends = np.linspace(0, len(rows), files + 1).astype(int)
    for index in range(files):
        pq.write_table(rows[ends[index] : ends[index + 1]], folder / f"part-{index:05d}.parquet", **options)
    return str(folder)


def optimum(rows):
    """scikit-learn's intercept and slopes."""
    from sklearn.linear_model import LogisticRegression

    x = np.column_stack(rows.drop_columns("label").columns)
    fit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(x, rows["label"].to_numpy())
    return np.r_[fit.intercept_, fit.coef_[0]]


def estimates(model):
    return model.coefficients["estimate"].to_numpy()


@contextmanager
def properties(spark, **sizes):
    """`scratch=0` sets spark.sparklr.scratch.bytes. Nothing is fitted on the driver unless `driver` says so."""
    settings = {f"spark.sparklr.{name}.bytes": str(size) for name, size in ({"driver": 0} | sizes).items()}
    before = {name: spark.conf.get(name, None) for name in settings}
    for name, size in settings.items():
        spark.conf.set(name, size)
    try:
        yield
    finally:
        for name, size in before.items():
            spark.conf.unset(name) if size is None else spark.conf.set(name, size)


def cached(spark):
    return set(spark.sparkContext._jsc.getPersistentRDDs())


def column_sums(blocks):
    return sum((block.numbers.sum(axis=0) for block in blocks), 0.0)
