"""The middle of a clustered sandwich: ``Σ s sᵀ``, where ``s`` is the sum of one cluster's scores.

A cluster's rows may lie in any partitions, so tasks return their part of each cluster's sum, and those are merged
by the cluster's hash. Where the sums would not fit in one result, each pass takes a share of the clusters.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sparklr.data.aggregator import Aggregator
from sparklr.data.rows import Rows
from sparklr.linalg.column_blocks import Dense
from sparklr.linalg.design import Design
from sparklr.objective.function import Objective
from sparklr.objective.limit import Limit, exclude_classes

# Beyond this many values, sums are kept sparse, or else in 32 bits if the columns are far from collinear. That
# rounding is independent from cluster to cluster, and moves the errors by under 1e-7.
_MANY_VALUES = 1 << 22
_WAITING_VALUES, _WAITING_PIECES = 1 << 23, 256
_SPARSE_SHARE = 0.15
_CHUNK = 1 << 14
# A shrunk level's variance is measured by its own clusters. With this many, a 95% interval covers about 94%.
CLUSTERS_PER_LEVEL = 30


@dataclass(frozen=True)
class Clustering:
    """What is known of the clusters and the design before their scores are summed."""

    count: float  # an estimate
    n_rows: int
    shares: np.ndarray  # of the rows in which each column is stored
    pass_bytes: int  # of the sums that one pass should return
    levels: np.ndarray  # flags the columns of random effects and shrunk categories

    @property
    def fill(self) -> float:
        """The share of a cluster's sums that is not 0, at most."""
        return float(np.minimum(self.shares * self.n_rows / self.count, 1).mean())


@dataclass(frozen=True)
class ClusterProducts:
    products: np.ndarray
    count: int
    spans: np.ndarray  # for each column, the clusters that have a score in it, counted up to `CLUSTERS_PER_LEVEL`
    nested: np.ndarray  # flags the shrunk levels that lie within one cluster


def cluster_products(
    data: Aggregator, scores: "Scores", root: np.ndarray, clustering: Clustering, well_conditioned: bool
) -> ClusterProducts:
    """Return ``root (Σ s sᵀ) rootᵀ``. The rows of ``root`` are changes to a point.

    The penalty of a level within one cluster belongs to that cluster, and cancels its score for the level.
    """
    free = scores.objective.coordinates.free
    whitening = np.zeros((free.size, len(root)))
    whitening[free.ravel()] = root.T
    if clustering.count * free.size > _MANY_VALUES:
        scattered = clustering.fill < _SPARSE_SHARE
        scores = replace(scores, scattered=scattered, single=well_conditioned and not scattered)
    nbytes = clustering.count * (8 + free.size * (12 * clustering.fill if scores.scattered else 8 - 4 * scores.single))
    n_passes = math.ceil(nbytes / clustering.pass_bytes)
    # Whitening before the product keeps the digits of collinear columns, but costs a product of its own.
    whiten_first = not (well_conditioned or scores.scattered)
    products, count = np.zeros((len(root) if whiten_first else free.size,) * 2), 0
    # Which levels are nested is known only at the end, so the products with their scores are kept to take out then.
    levels = np.flatnonzero(np.tile(clustering.levels, len(free)) & whiten_first)
    of_levels, with_levels = np.zeros((len(levels),) * 2), np.zeros((len(levels), len(root)))
    spans = np.zeros(free.shape, int)
    for index in range(n_passes):
        keys, sums = data.aggregate(sum_by_cluster, scores, index, n_passes, nbytes=int(nbytes / n_passes)).merged()
        count += len(keys)
        for start in range(0, len(keys), _CHUNK):
            chunk = sums[start : start + _CHUNK].astype(np.float64)
            if spans[free].min() < CLUSTERS_PER_LEVEL:
                spans += np.reshape((chunk != 0).sum(axis=0), free.shape)
            products += _gram(whitened := chunk @ whitening if whiten_first else chunk)
            if len(levels):
                of_levels += _gram(chunk[:, levels])
                with_levels += chunk[:, levels].T @ whitened
    nested = clustering.levels & (spans.max(axis=0) == 1)
    dropped = np.tile(nested, len(free))
    if whiten_first:
        own = whitening[levels] * dropped[levels, None]
        products += own.T @ (of_levels @ own - with_levels) - with_levels.T @ own
    else:
        whitening[dropped] = 0
        products = whitening.T @ products @ whitening
    return ClusterProducts(products, count, spans.max(axis=0), nested)


def _gram(values: Any) -> np.ndarray:
    if not sparse.issparse(values):
        return values.T @ values
    full = np.bincount(values.indices, minlength=values.shape[1]) > _SPARSE_SHARE * values.shape[0]
    dense, rest, gram = values[:, full].toarray(), values[:, ~full], np.empty((len(full), len(full)))
    cross = rest.T @ dense
    gram[np.ix_(full, full)], gram[np.ix_(~full, ~full)] = dense.T @ dense, (rest.T @ rest).toarray()
    gram[np.ix_(~full, full)], gram[np.ix_(full, ~full)] = cross, cross.T
    return gram


class ClusterSums:
    """A row of sums for each cluster, dense or sparse. Pieces are merged once they outnumber the clusters so far.

    Adding takes over the left side's storage, as copying it for every block would cost more than the sums.
    """

    def __init__(self, *pieces: tuple[np.ndarray, Any]) -> None:
        self._pieces = list(pieces)

    def __add__(self, other: "ClusterSums") -> "ClusterSums":
        self._pieces += other._pieces
        sizes = [values.size for _, values in self._pieces]
        if len(sizes) > _WAITING_PIECES or sum(sizes[1:]) > max([*sizes[:1], _WAITING_VALUES]):
            self.merged()
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return ClusterSums, (self.merged(),) if self._pieces else ()

    def merged(self) -> tuple[np.ndarray, Any]:
        """Return the clusters' hashes, and their sums."""
        if not self._pieces:
            return np.zeros(0, np.uint64), np.zeros((0, 0))
        if len(self._pieces) > 1:
            all_keys, all_values = zip(*self._pieces, strict=True)
            keys, slots = _distinct(np.concatenate(all_keys))
            if sparse.issparse(total := all_values[0]):
                total = _summing(slots, np.ones(len(slots)), len(keys)) @ sparse.vstack(all_values, format="csr")
            else:
                # Keys are numbered as they first appear, so the first piece's rows stay where they are.
                total = total if total.flags.owndata else total.copy()
                total.resize((len(keys), total.shape[1]), refcheck=False)
                places = np.split(slots, np.cumsum([len(each) for each in all_keys[:-1]]))
                for place, values in zip(places[1:], all_values[1:], strict=True):
                    _add_rows(total, place, values)
            self._pieces = [(keys, total)]
        return self._pieces[0]


def _add_rows(total: np.ndarray, places: np.ndarray, values: np.ndarray, step: int = 2048) -> None:
    """Add in steps, so that the rows that were fetched are still in the cache when they are put back."""
    for start in range(0, len(places), step):
        chosen = places[start : start + step]
        total[chosen] = total.take(chosen, axis=0) + values[start : start + step]


def _distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    encoded = pc.dictionary_encode(pa.array(keys))
    return encoded.dictionary.to_numpy(), encoded.indices.to_numpy()


def _summing(slots: np.ndarray, factors: np.ndarray, size: int) -> sparse.csr_array:
    """Return the matrix that sums rows into their slots, each times its factor."""
    return sparse.csc_array((factors, slots, np.arange(len(slots) + 1, dtype=np.int32)), (size, len(slots))).tocsr()


@dataclass(frozen=True)
class Scores:
    """Each row's gradient of the loss, by the coefficients of one output after another."""

    objective: Objective
    point: np.ndarray
    scale: float  # of every weight
    scattered: bool = False  # a cluster has few of the columns, so its sums are sparse
    single: bool = False

    def by_cluster(self, rows: Rows) -> ClusterSums:
        assert rows.cluster is not None
        (keys, slots), size = _distinct(rows.cluster), self.objective.coordinates.free.size
        pieces = list(self._pieces(rows.shifted(self.objective.coordinates.shift), slots, len(keys)))
        if self.scattered:
            joined = sparse.hstack([sparse.csr_array(sums) for _, sums in pieces], format="csr")
            places = np.concatenate([columns for columns, _ in pieces]).astype(np.int32)[joined.indices]
            return ClusterSums((keys, sparse.csr_array((joined.data, places, joined.indptr), (len(keys), size))))
        total: np.ndarray = np.zeros((len(keys), size), self._dtype)
        for columns, sums in pieces:
            where = slice(columns[0], columns[-1] + 1) if (np.diff(columns) == 1).all() else columns
            total[:, where] = sums.toarray() if sparse.issparse(sums) else sums
        return ClusterSums((keys, total))

    @property
    def _dtype(self) -> type:
        return np.float32 if self.single else np.float64

    def _pieces(self, rows: Rows, slots: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield some of the coefficients, and each cluster's sums for those."""
        loss, limit = self.objective.loss, self.objective.limit or Limit()
        coef = self.objective.coordinates.kernel_coef(self.point)
        softmax, margin, label = exclude_classes(limit.excluded(loss, rows), loss, rows.margin(coef), rows.label)
        parts = [Dense(np.ones((len(slots), 1)), np.zeros(1, int)), *rows.design.parts]
        matrices = [
            (part.columns, np.ascontiguousarray(part.matrix, self._dtype) if isinstance(part, Dense) else part.matrix)
            for part in parts
            if len(part.columns)
        ]
        for output, residual in enumerate(softmax.evaluate(margin, label)[1]):
            summing = _summing(slots, (residual * rows.weights * self.scale).astype(self._dtype), size)
            yield from ((output * coef.shape[1] + columns, summing @ matrix) for columns, matrix in matrices)


def sum_by_cluster(blocks: Iterable[Rows], scores: Scores, index: int, n_passes: int) -> ClusterSums:
    """The kernel that sums the scores of the clusters in share ``index`` of ``n_passes``."""
    total = ClusterSums()
    for rows in blocks:
        assert rows.cluster is not None
        chosen = rows if n_passes == 1 else _taken(rows, np.flatnonzero(rows.cluster % np.uint64(n_passes) == index))
        if chosen.design.n_rows:
            total += scores.by_cluster(chosen)
    return total


def _taken(rows: Rows, chosen: np.ndarray) -> Rows:
    """Return some of the rows. Where columns are contiguous, going down them is twice as fast as `Rows.take`."""
    parts = (
        Dense(part.matrix.T.take(chosen, axis=1).T, part.columns)
        if isinstance(part, Dense) and part.matrix.flags.f_contiguous
        else part.take(chosen)
        for part in rows.design.parts
    )
    rest = replace(rows, design=Design(rows.design.n_rows, ())).take(chosen)
    return replace(rest, design=Design(len(chosen), tuple(parts)))
