"""Weighted Gram matrices ``Xᵀ diag(w) X``, which are the costly part of a Hessian."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import islice, pairwise

import numpy as np
from scipy import sparse

from sparklr.families.base import Curvature
from sparklr.linalg.column_blocks import Codes, ColumnBlock, Dense, Sparse
from sparklr.linalg.design import Design
from sparklr.linalg.hats import Hats

# Above this share of non-zeros, BLAS on the filled-in block beats a sparse product.
_DENSE_SHARE, _FEW_KNOTS = 0.12, 8
# The products of each two columns should stay in the CPU's cache.
_PAIRED_WIDTH, _PAIRED_ROWS = 100, 256
_WEIGHTS_AT_ONCE = 1 << 21
# So should the weighted rows, unless they are so wide that each one is multiplied many times anyway.
_CACHED_VALUES, _CACHED_WIDTH = 1 << 16, 128


def uses_column_pairs(n_outputs: int, width: int) -> bool:
    """Say whether one large product over pairs of columns beats a small one for each pair of classes."""
    return width < n_outputs**2 and width <= _PAIRED_WIDTH


class Gram:
    """Computes ``Xᵀ diag(w) X`` for one design and any number of weight vectors ``w``."""

    def __init__(self, design: Design, dtype: type = np.float64) -> None:
        dense: list[ColumnBlock] = [Dense(np.ones((design.n_rows, 1)), np.zeros(1, int))]
        scattered: list[ColumnBlock] = []
        curves: list[ColumnBlock] = []
        for part in design.parts:
            (dense if _is_full(part) else curves if isinstance(part, Hats) else scattered).append(part)
        self._hats = next((part for part in curves if isinstance(part, Hats)), None)
        self._full, self._n_rows, self._dtype = [_transposed(part) for part in dense], design.n_rows, dtype
        self._starts = np.cumsum([0, *map(len, self._full)]).tolist()
        self._sparse = sparse.hstack([part.matrix for part in scattered], format="csr") if scattered else None
        self._sparse_transposed = None if self._sparse is None else self._sparse.T.tocsr()
        columns = np.concatenate([part.columns for part in dense + scattered + curves])
        in_order = np.array_equal(columns, np.arange(len(columns)))
        self._where = (slice(len(columns)),) * 2 if in_order else np.ix_(columns, columns)

    @cached_property
    def _dense(self) -> np.ndarray:
        return np.concatenate(self._full, dtype=self._dtype)

    @cached_property
    def _scaled(self) -> np.ndarray:
        """Room for some of the weighted rows, laid out as most of their values are."""
        width, by_rows = self._starts[-1], not max(self._full, key=len)[:1].flags.c_contiguous
        n_rows = min(_CACHED_VALUES // width, self._n_rows) if width <= _CACHED_WIDTH else self._n_rows
        return np.empty((width, max(n_rows, 1)), self._dtype, "F" if by_rows else "C")

    def add(self, blocks: Curvature, out: np.ndarray) -> None:
        """Add the product for each ``(k, m, w)`` to ``out[k, :, m]``."""
        if self._sparse is None and self._hats is None and uses_column_pairs(len(out), self._starts[-1]):
            while some := list(islice(blocks, max(_WEIGHTS_AT_ONCE // self._n_rows, 1))):
                firsts, seconds, weights = zip(*some, strict=True)
                for k, m, product in zip(firsts, seconds, self._paired_products(weights), strict=True):
                    out[k, :, m][self._where] += product
        else:
            for k, m, weight in blocks:
                out[k, :, m][self._where] += self._product(weight)

    def _paired_products(self, weights: Sequence[np.ndarray]) -> np.ndarray:
        """Form ``xᵢ xⱼ`` once for each pair of columns, and apply all the weight vectors in one matrix product."""
        dense, stacked = self._dense, np.array(weights, self._dense.dtype)
        starts, place = _diagonals(len(dense))
        sums = np.zeros((len(stacked), starts[-1]))
        space = np.empty(starts[-1] * _PAIRED_ROWS, dense.dtype)
        for first in range(0, dense.shape[1], _PAIRED_ROWS):
            columns = dense[:, first : first + _PAIRED_ROWS].copy()
            pairs = space[: starts[-1] * columns.shape[1]].reshape(starts[-1], -1)
            # Each column times the one `gap` further on: whole arrays, with nothing to broadcast.
            for gap, (start, end) in enumerate(pairwise(starts)):
                np.multiply(columns[gap:], columns[: end - start], out=pairs[start:end])
            sums += stacked[:, first : first + _PAIRED_ROWS] @ pairs.T
        return sums.take(place, axis=1)

    def _product(self, weight: np.ndarray) -> np.ndarray:
        product = self._dense_product(weight)
        if self._sparse is not None:
            scaled = self._sparse_transposed.copy()  # type: ignore[union-attr]
            scaled.data *= weight[scaled.indices]
            cross = scaled @ self._dense.T
            product = np.block([[product, cross.T], [cross, (scaled @ self._sparse).toarray()]])
        if self._hats is not None:
            cross = self._hats.rmatvec(self._dense * weight)
            if self._sparse is not None:
                cross = np.vstack([cross, (scaled @ self._hats.matrix).toarray()])
            product = np.block([[product, cross], [cross.T, self._hats.gram(weight)]])
        return product

    def _dense_product(self, weight: np.ndarray) -> np.ndarray:
        negative = weight.min() < 0
        if negative and weight.max() > 0:
            return np.multiply(self._dense, weight, dtype=self._dtype) @ self._dense.T
        root, (width, step) = np.sqrt(np.abs(weight)), self._scaled.shape
        product = np.zeros((width, width))
        for first in range(0, self._n_rows, step):
            rows, scaled = slice(first, first + step), self._scaled[:, : self._n_rows - first]
            for part, (start, end) in zip(self._full, pairwise(self._starts), strict=True):
                np.multiply(part[:, rows], root[rows], out=scaled[start:end], casting="same_kind")
            # A matrix times its own transpose takes half the work of a general product.
            product += scaled @ scaled.T
        return -product if negative else product


@cache
def _diagonals(size: int) -> tuple[list[int], np.ndarray]:
    """Pack a symmetric matrix by diagonals. Returns where each diagonal starts, and the position of each entry."""
    starts, index = np.cumsum([0, *range(size, 0, -1)]), np.arange(size)
    return starts.tolist(), starts[np.abs(index[:, None] - index)] + np.minimum.outer(index, index)


def _is_full(part: ColumnBlock) -> bool:
    if isinstance(part, Hats):
        return len(part.columns) <= _FEW_KNOTS * part.left.shape[1]
    if isinstance(part, Sparse):
        return part.matrix.nnz > _DENSE_SHARE * part.matrix.shape[0] * part.matrix.shape[1]
    return not isinstance(part, Codes)


def _transposed(part: ColumnBlock) -> np.ndarray:
    return part.matrix.T if isinstance(part, Dense) else part.matrix.toarray(order="F").T
