"""The design columns of piecewise linear curves, in which a row has weights at two neighbouring knots of each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sparklr.linalg.column_blocks import Sparse, ones

_CELLS = 4096
# Products of each two curves are summed over this many values at a time, which stay in the CPU's cache.
_VALUES_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Hats:
    """For each curve, a row has ``1 - along`` in the column ``left``, and ``along`` in the next.

    Products treat that as ones and ``along``, with the same indices, times the coefficients and their steps.
    """

    left: np.ndarray  # (n_rows, curves)
    along: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, values: Sequence[np.ndarray], knots: Sequence[np.ndarray], columns: np.ndarray) -> "Hats":
        """Each curve has its own values and knots, and is flat beyond the ends."""
        shape, start = (len(values), len(values[0])), 0
        left, along = np.empty(shape, np.min_scalar_type(len(columns))), np.empty(shape)
        for index, (own, points) in enumerate(zip(values, knots, strict=True)):
            place = intervals(points[1:-1], own.clip(points[0], points[-1], out=along[index]))
            along[index] -= points.take(place)
            along[index] /= np.diff(points).take(place)
            left[index], start = place + start, start + len(points)
        return cls(np.ascontiguousarray(left.T), np.ascontiguousarray(along.T), columns)

    @property
    def matrix(self) -> csr_array:
        left = self.left.astype(np.int32)
        values, indices = np.stack([1 - self.along, self.along], axis=2), np.stack([left, left + 1], axis=2)
        return _by_rows(values.reshape(len(left), 2 * left.shape[1]), indices, len(self.columns))

    def _pair(self) -> tuple[csr_array, csr_array]:
        left, width = self.left.astype(np.int32), len(self.columns)
        return _by_rows(ones(left.size).reshape(left.shape), left, width), _by_rows(self.along, left, width)

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        at_left, along = self._pair()
        return (at_left @ coef.T + along @ np.diff(coef, append=0).T).T

    def rmatvec(self, residual: np.ndarray) -> np.ndarray:
        return _at_knots(*(part.T @ residual.T for part in self._pair())).T

    def gram(self, weight: np.ndarray) -> np.ndarray:
        """Return ``Xᵀ diag(weight) X``. Each curve's knot joins the later curves' in one index, to be summed by."""
        (n_rows, curves), width = self.left.shape, len(self.columns)
        sums, step = np.zeros((width, width)), max(_VALUES_AT_ONCE // curves, 1)
        for curve in range(curves if n_rows else 0):
            first = int(self.left[:, curve].min())
            size = int(self.left[:, curve].max()) + 2 - first
            totals = np.zeros((2, 2, size * width))
            for rows in (slice(start, start + step) for start in range(0, n_rows, step)):
                own, along = self.left[rows, curve].astype(np.int32) - first, self.along[rows, curve:]
                joint = self.left[rows, curve:] + (own * np.int32(width))[:, None]
                for total, values in zip(totals, (ones(joint.size).reshape(joint.shape), along), strict=True):
                    by_pair = _by_rows(values, joint, size * width).T
                    total[0] += by_pair @ weight[rows]
                    total[1] += by_pair @ (weight[rows] * along[:, 0])
            by_later = _at_knots(*totals.reshape(2, 2, size, width).transpose(0, 3, 1, 2))
            sums[first : first + size] = _at_knots(*by_later.transpose(1, 2, 0))
        return np.triu(sums) + np.triu(sums, 1).T

    def take(self, rows: np.ndarray | slice) -> "Hats":
        return Hats(self.left[rows], self.along[rows], self.columns)

    def squared(self) -> Sparse:
        return Sparse(self.matrix, self.columns).squared()

    def absolute(self) -> "Hats":
        return self


def _by_rows(values: np.ndarray, indices: np.ndarray, width: int) -> csr_array:
    starts = np.arange(0, values.size + 1, values.shape[1], dtype=np.int32)
    return csr_array((values.ravel(), indices.ravel(), starts), shape=(len(values), width))


def _at_knots(at_left: np.ndarray, along: np.ndarray) -> np.ndarray:
    """Turn sums by the left knot, on the first axis, into sums by each knot's own weight."""
    sums = at_left - along
    sums[1:] += along[:-1]
    return sums


def intervals(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Do ``searchsorted(edges, values, side="right")`` several times faster, by a table over an even grid."""
    if len(edges) < 2 or len(values) < _CELLS:
        return np.searchsorted(edges, values, side="right")

    def cells(points: np.ndarray) -> np.ndarray:
        return ((points.clip(edges[0], edges[-1]) - edges[0]) / ((edges[-1] - edges[0]) / _CELLS)).astype(np.intp)

    counts, own = np.bincount(cells(edges), minlength=_CELLS + 2), cells(values)
    places = (counts.cumsum() - counts).take(own)
    places += values >= np.append(edges, np.inf).take(places)
    if counts.max() > 1:
        crowded = np.flatnonzero((counts > 1).take(own))
        places[crowded] = np.searchsorted(edges, values[crowded], side="right")
    return places
