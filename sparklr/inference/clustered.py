"""The middle of a clustered sandwich: ``Σ s sᵀ``, where ``s`` is the sum of one cluster's scores.

A cluster's rows may lie in any partitions, so tasks return their part of each cluster's sum, and those are merged
by the cluster's hash. Where the sums would not fit in one result, each pass takes a share of the clusters.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from sparklr.data.aggregator import Aggregator
from sparklr.data.rows import Rows
from sparklr.linalg.column_blocks import Dense
from sparklr.objective.function import Objective
from sparklr.objective.limit import Limit, exclude_classes

# Beyond this many values, whitened sums are kept in 32 bits. Their rounding is independent from cluster to
# cluster, and leaves the errors right to 7 digits or more.
_MANY_VALUES = 1 << 22
_SPARSE_SHARE = 0.15
_CHUNK = 1 << 14


@dataclass(frozen=True)
class Clustering:
    """What is known of the clusters and the design before their scores are summed."""

    count: float  # an estimate
    n_rows: int
    shares: np.ndarray  # of the rows in which each column is stored
    result_bytes: int  # the most that one pass may return

    @property
    def fill(self) -> float:
        """The share of a cluster's sums that is not 0, at most."""
        return float(np.minimum(self.shares * self.n_rows / self.count, 1).mean())


def cluster_products(
    data: Aggregator, objective: Objective, point: np.ndarray, root: np.ndarray, clustering: Clustering
) -> tuple[np.ndarray, int]:
    """Return ``root (Σ s sᵀ) rootᵀ`` and the number of clusters. The rows of ``root`` are changes to the point."""
    coordinates = objective.coordinates
    whitening = np.zeros((*coordinates.free.shape, len(root)))
    whitening[coordinates.free] = root.T
    many = clustering.count * len(root) > _MANY_VALUES
    # With many levels, a cluster has few of them. Whitening would fill in the zeros, so it waits for the product.
    scattered = many and clustering.fill < _SPARSE_SHARE
    dtype = np.float32 if many and not scattered else np.float64
    each = 12 * clustering.fill * coordinates.free.size if scattered else np.dtype(dtype).itemsize * len(root)
    nbytes = clustering.count * (8 + each)
    n_passes = math.ceil(1.2 * nbytes / clustering.result_bytes)
    scores = _Scores(objective, coordinates.kernel_coef(point), None if scattered else whitening, dtype)
    products, count = np.zeros((coordinates.free.size if scattered else len(root),) * 2), 0
    for index in range(n_passes):
        sums = data.aggregate(sum_by_cluster, scores, index, n_passes, nbytes=int(nbytes / n_passes))
        keys, values = sums.merged()
        count += len(keys)
        for start in range(0, len(keys), _CHUNK):
            products += _gram(values[start : start + _CHUNK].astype(np.float64))
    flat = whitening.reshape(-1, len(root))
    return flat.T @ products @ flat if scattered else products, count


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
        sizes = [len(keys) for keys, _ in self._pieces]
        if sizes and sum(sizes[1:]) >= sizes[0]:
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
                if len(keys) > len(total) or not total.flags.writeable:
                    total = np.concatenate([total, np.zeros((len(keys) - len(total), total.shape[1]), total.dtype)])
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
class _Scores:
    objective: Objective
    coef: np.ndarray
    whitening: np.ndarray | None  # (outputs, width, directions); without it, the sums are sparse
    dtype: type

    def by_cluster(self, rows: Rows) -> ClusterSums:
        assert rows.cluster is not None
        keys, slots = _distinct(rows.cluster)
        sums = self._parts(rows.shifted(self.objective.coordinates.shift), slots, len(keys))
        if self.whitening is not None:
            whitened = (values @ self.whitening[output, columns] for output, columns, values in sums)
            total = next(whitened)
            for values in whitened:
                total += values
            return ClusterSums((keys, total.astype(self.dtype, copy=False)))
        pieces = [(output * self.coef.shape[1] + columns, sparse.csr_array(values)) for output, columns, values in sums]
        joined, columns = sparse.hstack([each for _, each in pieces], format="csr"), [each for each, _ in pieces]
        places = np.concatenate(columns).astype(np.int32)[joined.indices]
        return ClusterSums((keys, sparse.csr_array((joined.data, places, joined.indptr), (len(keys), self.coef.size))))

    def _parts(self, rows: Rows, slots: np.ndarray, size: int) -> Iterator[tuple[int, np.ndarray, Any]]:
        """Yield an output, some columns, and each cluster's sums for those."""
        loss, limit = self.objective.loss, self.objective.limit or Limit()
        softmax, margin, label = exclude_classes(limit.excluded(loss, rows), loss, rows.margin(self.coef), rows.label)
        # The dense columns and the intercept are whitened in one product.
        dense = [part for part in rows.design.parts if isinstance(part, Dense)]
        columns = np.concatenate([[0], *(part.columns for part in dense)])
        matrix = np.empty((len(slots), len(columns)))
        np.concatenate([np.ones((len(slots), 1)), *(part.matrix for part in dense)], axis=1, out=matrix)
        others = [(part.columns, part.matrix) for part in rows.design.parts if not isinstance(part, Dense)]
        for output, residual in enumerate(softmax.evaluate(margin, label)[1]):
            summing = _summing(slots, residual * rows.weights, size)
            yield from ((output, own, summing @ values) for own, values in [(columns, matrix), *others])


def sum_by_cluster(blocks: Iterable[Rows], scores: _Scores, index: int, n_passes: int) -> ClusterSums:
    """The kernel that sums the scores of the clusters in share ``index`` of ``n_passes``."""
    total = ClusterSums()
    for rows in blocks:
        assert rows.cluster is not None
        chosen = rows if n_passes == 1 else rows.take(np.flatnonzero(rows.cluster % np.uint64(n_passes) == index))
        if chosen.design.n_rows:
            total += scores.by_cluster(chosen)
    return total
