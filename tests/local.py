"""Fits without a JVM: the real packing, encoder and solvers, over partitions that are held in memory."""

import pickle
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa

from sparklr.api import Model
from sparklr.data.packing import pack
from sparklr.data.spec import Category, Hashed, ModelSpec, Number, Trials, Vector
from sparklr.glm.fit import checkpoints_for, fit_dataset
from sparklr.model.fitted import ReadSpec
from sparklr.settings.training import FitSettings
from sparklr.workflows.data.loading import prepare, surveyed

EXACT_SOLVERS = ["auto", "newton", "gd", "lbfgs"]
T = {"x": [0.0] * 4 + [1.0] * 4, "label": [1, 0, 0, 0, 1, 1, 1, 0]}
M = {"x": [0.0] * 4 + [1.0] * 4, "label": list("aabcabcc")}
_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
_SQL_TYPES = {"int64": "bigint", "bool": "boolean"}


class Partitions:
    def __init__(self, partitions):
        self.partitions = partitions

    def aggregate(self, kernel, *args, nbytes=0):
        results = (kernel(iter(blocks), *args) for blocks in self.partitions)
        return reduce(add, (pickle.loads(pickle.dumps(result)) for result in results))


def load(data, settings, partitions=1, features=None):
    """With several partitions, the fit behaves as it does on a cluster, pilot and all."""
    table = pa.table(data)
    roles = {settings.label, settings.weight, settings.offset, settings.trials, *settings.hash}
    features = features or [_feature(field) for field in table.schema if field.name not in roles]
    features += [Hashed(settings.hash, settings.hash_bits)] * bool(settings.hash)
    trials = settings.trials and Trials(settings.trials, bool((table[settings.label].to_numpy() % 1 > 0).any()))
    roles = settings.label, settings.weight, settings.offset
    spec = ModelSpec(tuple(features), *roles, None, settings.missing, settings.tuned, trials=trials)
    size = -(-len(table) // partitions) or 1
    blocks = Partitions([list(pack(table.slice(i * size, size).to_batches(), spec)) for i in range(partitions)])
    kind = str(table[settings.label].type)
    read_spec = ReadSpec(settings.label, settings.weight, None, settings.negative_rate, {}, trials=trials)
    dataset = prepare(blocks, spec, surveyed(blocks, spec, settings), settings, _SQL_TYPES.get(kind, kind), read_spec)
    dataset.fingerprint = sum(block.digest for part in blocks.partitions for block in part) % 2**64
    dataset.on_driver = partitions == 1
    return dataset


def fit(data, partitions=1, features=None, warm_start=None, checkpoints=None, **values):
    settings = FitSettings.of(values)
    dataset = load(data, settings, partitions, features)
    folder = checkpoints and checkpoints_for(checkpoints, dataset, settings)
    return Model(fit_dataset(dataset, settings, warm_start and warm_start.fitted.scorer, folder))


def _feature(field):
    if pa.types.is_nested(field.type):
        return Vector(field.name)
    if pa.types.is_integer(field.type) or pa.types.is_floating(field.type):
        return Number((field.name,))
    return Category((field.name,), (False,))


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
    return pa.StructArray.from_arrays(fields, fields=list(_VECTOR))


def vectors(rows):
    """Each row is a list for a dense Vector, or (size, indices, values) for a sparse one."""
    return pa.array([row and ((0, *row) if isinstance(row, tuple) else (1, None, None, row)) for row in rows], _VECTOR)


def simulate(seed, n_rows, width, n_classes=2, density=1.0, strength=1.0):
    """Correlated features on different scales, and labels drawn from a softmax of them."""
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(n_rows, width)) + 0.7 * rng.normal(size=(n_rows, 1)) + rng.normal(size=width)
    matrix *= rng.random((n_rows, width)) < density
    margin = (matrix - matrix.mean(axis=0)) @ rng.normal(size=(width, n_classes)) * strength / np.sqrt(width * density)
    label = (margin + rng.gumbel(size=margin.shape)).argmax(axis=1)
    return matrix * 10 ** rng.uniform(-0.7, 0.7, width), label
