"""Fits without a JVM, on Arrow tables that can stand in for a cluster's partitions."""

import pickle
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np
import pyarrow as pa

import sparklr
from sparklr.tables.arrow import ArrowTable, LocalBlocks
from sparklr.tables.conversion import VECTOR

EXACT_SOLVERS = ["auto", "newton", "gd", "lbfgs"]
T = {"x": [0.0] * 4 + [1.0] * 4, "label": [1, 0, 0, 0, 1, 1, 1, 0]}
M = {"x": [0.0] * 4 + [1.0] * 4, "label": list("aabcabcc")}


class Cluster(LocalBlocks):
    """Results cross from the partitions as they do from executors: pickled."""

    def aggregate(self, kernel, *args, nbytes=0):
        results = (kernel(iter(blocks), *args) for blocks in self.partitions)
        return reduce(add, (pickle.loads(pickle.dumps(result)) for result in results))


@dataclass(frozen=True)
class Partitioned(ArrowTable):
    """With several partitions, a fit behaves as it does on a cluster, pilot and all."""

    partitions: int = 1
    _blocks = staticmethod(partial(Cluster, cores=1))

    def _n_partitions(self, table):
        return self.partitions


def table_of(data, partitions=1):
    table = ArrowTable.of(pa.table(data) if isinstance(data, dict) else data)
    return Partitioned(table.headers, table.read, table.marked, partitions=partitions)


def fit(data, partitions=1, **settings):
    return sparklr.fit(table_of(data, partitions), **settings)


def column(model, name="estimate"):
    return np.array(model.coefficients[name].to_pylist(), float)


def by_term(model, name="estimate"):
    return dict(zip(model.coefficients["term"].to_pylist(), model.coefficients[name].to_pylist(), strict=True))


def columns_of(matrix):
    return {f"x{j}": matrix[:, j] for j in range(matrix.shape[1])}


def sparse_vectors(matrix):
    """A CSR matrix as Spark's sparse Vectors."""
    n_rows, width = matrix.shape
    starts = pa.array(matrix.indptr, pa.int32())
    lists = [pa.ListArray.from_arrays(starts, values) for values in (matrix.indices.astype(np.int32), matrix.data)]
    fields = [np.zeros(n_rows, np.int8), np.full(n_rows, width, np.int32), *lists]
    return pa.StructArray.from_arrays(fields, fields=list(VECTOR))


def vectors(rows):
    """Each row is a list for a dense Vector, or (size, indices, values) for a sparse one."""
    return pa.array([row and ((0, *row) if isinstance(row, tuple) else (1, None, None, row)) for row in rows], VECTOR)


def simulate(seed, n_rows, width, n_classes=2, density=1.0, strength=1.0):
    """Correlated features on different scales, and labels drawn from a softmax of them."""
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(n_rows, width)) + 0.7 * rng.normal(size=(n_rows, 1)) + rng.normal(size=width)
    matrix *= rng.random((n_rows, width)) < density
    margin = (matrix - matrix.mean(axis=0)) @ rng.normal(size=(width, n_classes)) * strength / np.sqrt(width * density)
    label = (margin + rng.gumbel(size=margin.shape)).argmax(axis=1)
    return matrix * 10 ** rng.uniform(-0.7, 0.7, width), label
