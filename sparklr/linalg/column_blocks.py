"""Dense, sparse and one-hot storage for a group of design columns over a block of rows.

A column block holds only the columns that occur in its rows, and ``columns`` gives their positions in the whole
design, so a product costs what the block holds, however wide the model is. With ``X`` as the block's matrix,
``matvec`` returns ``coef Xᵀ`` and ``rmatvec`` returns ``residual X``. Both take one row per output.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Union

import numpy as np
from scipy.sparse import csr_array

if TYPE_CHECKING:
    from sparklr.linalg.hats import Hats


@dataclass(frozen=True)
class Dense:
    matrix: np.ndarray  # (n_rows, len(columns)), in either memory order
    columns: np.ndarray

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        return coef @ self.matrix.T

    def rmatvec(self, residual: np.ndarray) -> np.ndarray:
        return residual @ self.matrix

    def take(self, rows: np.ndarray | slice) -> "Dense":
        return Dense(self.matrix[rows], self.columns)

    def squared(self) -> "Dense":
        return Dense(self.matrix**2, self.columns)

    def absolute(self) -> "Dense":
        return Dense(np.abs(self.matrix), self.columns)


@dataclass(frozen=True)
class Sparse:
    matrix: csr_array
    columns: np.ndarray

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        return (self.matrix @ coef.T).T

    def rmatvec(self, residual: np.ndarray) -> np.ndarray:
        return (self.matrix.T @ residual.T).T

    def take(self, rows: np.ndarray | slice) -> "Sparse":
        return Sparse(self.matrix[rows], self.columns)

    def squared(self) -> "Sparse":
        return self if self.binary else Sparse(with_values(self.matrix, self.matrix.data**2), self.columns)

    def absolute(self) -> "Sparse":
        return self if self.binary else Sparse(with_values(self.matrix, np.abs(self.matrix.data)), self.columns)

    @cached_property
    def binary(self) -> bool:
        return bool((self.matrix.data == 1).all())

    def __reduce__(self) -> tuple[Any, ...]:
        # Ones would be two thirds of what is written to scratch, and of what every pass reads back.
        if self.binary:
            return _binary_block, (self.matrix.indices, self.matrix.indptr, self.columns)
        return Sparse, (self.matrix, self.columns)

    @classmethod
    def compact(cls, values: np.ndarray, indices: np.ndarray, starts: np.ndarray, width: int) -> "Sparse":
        """Build a block from CSR arrays over ``width`` columns, keeping the columns that occur."""
        local: np.ndarray
        if width > 16 * len(indices):
            columns, local = np.unique(indices, return_inverse=True)
        else:
            # A table over all the columns is several times faster than sorting the entries.
            table, indices = np.zeros(width, np.int32), indices.astype(np.intp)
            table[indices] = 1
            columns = np.flatnonzero(table)
            table[columns] = np.arange(len(columns))
            local = table.take(indices)
        arrays = (values, local.astype(np.int32, copy=False), starts.astype(np.int32, copy=False))
        return cls(csr_array(arrays, shape=(len(starts) - 1, len(columns))), columns.astype(np.int32))


def _binary_block(indices: np.ndarray, starts: np.ndarray, columns: np.ndarray) -> Sparse:
    values = ones(len(indices))
    part = Sparse(csr_array((values, indices, starts), shape=(len(starts) - 1, len(columns))), columns)
    vars(part)["binary"] = True
    return part


def ones(count: int) -> np.ndarray:
    """Return a read-only array that many callers share."""
    return _ones(count.bit_length())[:count]


@cache
def _ones(bits: int) -> np.ndarray:
    ones = np.ones(1 << bits)
    ones.flags.writeable = False
    return ones


@dataclass(frozen=True)
class Codes:
    """A matrix with one entry per row, in the column that the row's code names. It is 1, or the row's value."""

    codes: np.ndarray
    columns: np.ndarray
    values: np.ndarray | None = None

    @property
    def matrix(self) -> csr_array:
        n_rows = len(self.codes)
        values = np.ones(n_rows) if self.values is None else self.values
        starts = np.arange(n_rows + 1, dtype=np.int32)
        return csr_array((values, self.codes.astype(np.int32), starts), shape=(n_rows, len(self.columns)))

    def matvec(self, coef: np.ndarray) -> np.ndarray:
        picked = coef.take(self.codes, axis=1)
        return picked if self.values is None else picked * self.values

    def rmatvec(self, residual: np.ndarray) -> np.ndarray:
        weighted = residual if self.values is None else residual * self.values
        return np.array([np.bincount(self.codes, row, len(self.columns)) for row in weighted])

    def take(self, rows: np.ndarray | slice) -> "Codes":
        return Codes(self.codes[rows], self.columns, None if self.values is None else self.values[rows])

    def squared(self) -> "Codes":
        return self if self.values is None else Codes(self.codes, self.columns, self.values**2)

    def absolute(self) -> "Codes":
        return self if self.values is None else Codes(self.codes, self.columns, np.abs(self.values))


ColumnBlock = Union[Dense, Sparse, Codes, "Hats"]


def side_by_side(indicators: Sequence[Codes]) -> Sparse:
    """Join blocks of indicators into one sparse block, whose products take one call and under half the time."""
    starts = np.cumsum([0, *(len(part.columns) for part in indicators[:-1])], dtype=np.int32)
    indices = np.array([part.codes for part in indicators], np.int32).T + starts
    row_starts = np.arange(len(indices) + 1, dtype=np.int32) * np.int32(len(indicators))
    return _binary_block(indices.ravel(), row_starts, np.concatenate([part.columns for part in indicators]))


def with_values(matrix: csr_array, values: np.ndarray) -> csr_array:
    """Return the matrix with other values. SciPy's own operators would sort a read-only block in place."""
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
