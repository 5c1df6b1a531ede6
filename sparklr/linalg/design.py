"""The design matrix ``X`` of one block of rows, as a tuple of column blocks and an implicit intercept.

Throughout the numerical code, ``coef`` is (outputs, width) with the intercept in column 0, and ``margin`` (the
linear predictor) and ``residual`` are (outputs, n_rows).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
from scipy import sparse

from sparklr.linalg.column_blocks import Codes, ColumnBlock, Dense, Sparse, side_by_side
from sparklr.linalg.hats import Hats

# NumPy indexes long rows faster one at a time.
_LONG_ROW = 1000


@dataclass(frozen=True)
class Design:
    n_rows: int
    parts: tuple[ColumnBlock, ...]

    def margin(self, coef: np.ndarray) -> np.ndarray:
        """Return ``coef Xᵀ``."""
        margin = np.repeat(coef[:, :1], self.n_rows, axis=1)
        for part in self.parts:
            margin += part.matvec(coef.take(part.columns, axis=1))
        return margin

    def add_gradient(self, residual: np.ndarray, out: np.ndarray) -> None:
        """Add ``residual X`` to ``out``. A block may repeat only the columns for unseen levels, which stay at 0."""
        out[:, 0] += residual.sum(axis=1)
        for part in self.parts:
            columns = part.columns.astype(np.intp, copy=False)  # NumPy is slow to index by any other type
            if len(columns) < _LONG_ROW:
                out[:, columns] += part.rmatvec(residual)
            else:
                for total, sums in zip(out, part.rmatvec(residual), strict=True):
                    total[columns] += sums

    def take(self, rows: np.ndarray | slice) -> "Design":
        n_rows = len(range(self.n_rows)[rows]) if isinstance(rows, slice) else len(rows)
        return Design(n_rows, tuple(part.take(rows) for part in self.parts))

    def with_dense_as(self, dtype: type) -> "Design":
        parts = (
            Dense(part.matrix.astype(dtype), part.columns) if isinstance(part, Dense) else part for part in self.parts
        )
        return Design(self.n_rows, tuple(parts))

    def with_indicators_joined(self) -> "Design":
        """Return the same design with all its blocks of indicators as one."""
        indicators = [part for part in self.parts if isinstance(part, Codes) and part.values is None]
        others = [part for part in self.parts if not (isinstance(part, Codes) and part.values is None)]
        return Design(self.n_rows, (side_by_side(indicators), *others))

    def squared(self) -> "Design":
        return Design(self.n_rows, tuple(part.squared() for part in self.parts))

    def absolute(self) -> "Design":
        return Design(self.n_rows, tuple(part.absolute() for part in self.parts))

    def covering(self, needed: np.ndarray) -> "Design":
        """Return a cheaper design that gives the same margins for coefficients that are 0 outside ``needed``."""
        parts = []
        for part in self.parts:
            if (chosen := needed[part.columns]).any():
                narrowed = isinstance(part, Dense) and not chosen.all()
                parts.append(Dense(part.matrix[:, chosen], part.columns[chosen]) if narrowed else part)
        return Design(self.n_rows, tuple(parts))

    def select(self, columns: np.ndarray) -> "Design":
        """Return the design of ``columns`` alone, renumbered from 0. They must be sorted and start with 0."""
        parts: list[ColumnBlock] = []
        for part in self.parts:
            places = np.searchsorted(columns, part.columns)
            chosen = np.flatnonzero(columns.take(places, mode="clip") == part.columns)
            if len(chosen) == len(places) > 0:
                parts.append(replace(part, columns=places))
            elif len(chosen):
                kind = Dense if isinstance(part, Dense) else Sparse
                parts.append(kind(part.matrix[:, chosen], places[chosen]))
        return Design(self.n_rows, tuple(parts))

    def shifted(self, shift: np.ndarray | None) -> "Design":
        """Subtract ``shift`` from the columns. A shifted column becomes dense, so it should be nearly full."""
        if shift is None:
            return self
        parts = [moved for part in self.parts for moved in _shifted(part, shift)]
        absent = np.setdiff1d(np.flatnonzero(shift), np.concatenate([part.columns for part in self.parts]))
        if len(absent):
            parts.append(Dense(np.tile(-shift[absent], (self.n_rows, 1)), absent))
        return Design(self.n_rows, tuple(parts))

    @classmethod
    def concatenate(cls, designs: Sequence["Design"]) -> "Design":
        """Stack blocks of rows. Dense columns and curves that all share stay so; the rest become one sparse block."""
        n_rows = sum(design.n_rows for design in designs)
        stacks = list(zip_longest(*(design.parts for design in designs)))
        dense = [stack for stack in stacks if all(_same_dense(stack[0], part) for part in stack)]
        parts = [_stacked(stack) for stack in dense]
        rest = [stack for stack in stacks if not any(stack is other for other in dense)]
        if rest:
            owns = ([part for part in own if part is not None] for own in zip(*rest, strict=True))
            parts.append(
                _one_sparse_block([Design(d.n_rows, tuple(own)) for d, own in zip(designs, owns, strict=True)])
            )
        return cls(n_rows, tuple(parts))


def _same_dense(first: ColumnBlock | None, other: ColumnBlock | None) -> bool:
    if not (isinstance(first, Dense | Hats) and isinstance(other, type(first))):
        return False
    return np.array_equal(first.columns, other.columns)


def _stacked(stack: Sequence[Any]) -> ColumnBlock:
    names = ["matrix"] if isinstance(stack[0], Dense) else ["left", "along"]
    return replace(stack[0], **{name: np.concatenate([getattr(part, name) for part in stack]) for name in names})


def _one_sparse_block(designs: Sequence[Design]) -> Sparse:
    values, indices, lengths = [], [], [np.zeros(1, int)]
    for design in designs:
        matrices = [sparse.csr_array(part.matrix) for part in design.parts] or [sparse.csr_array((design.n_rows, 0))]
        matrix = matrices[0] if len(matrices) == 1 else sparse.hstack(matrices, format="csr")
        columns = np.concatenate([np.zeros(0, np.int32), *(part.columns for part in design.parts)], dtype=np.int32)
        values.append(matrix.data)
        indices.append(columns.take(matrix.indices))
        lengths.append(np.diff(matrix.indptr))
    joined, starts = np.concatenate(indices), np.concatenate(lengths).cumsum()
    return Sparse.compact(np.concatenate(values), joined, starts, int(joined.max(initial=0)) + 1)


def _shifted(part: ColumnBlock, shift: np.ndarray) -> list[ColumnBlock]:
    local = shift[part.columns]
    moved = local != 0
    if not moved.any():
        return [part]
    if isinstance(part, Dense):
        return [Dense(part.matrix - local, part.columns)]
    matrix = part.matrix
    return [
        Dense(matrix[:, moved].toarray() - local[moved], part.columns[moved]),
        Sparse(matrix[:, ~moved], part.columns[~moved]),
    ]
