"""The ways in which a table's columns are read into a block: as numbers, as levels, or as vectors."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import Coded
from sparklr.data.hashing import hash_text
from sparklr.data.levels import as_levels, refuse_rounded_ids
from sparklr.data.vectors import Vectors, as_vectors
from sparklr.linalg.column_blocks import Sparse


@dataclass(frozen=True)
class _OneColumn:
    name: str

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)


@dataclass(frozen=True)
class NumberColumn(_OneColumn):
    """A column of float64, with NaN for what is missing."""


@dataclass(frozen=True)
class LevelColumn(_OneColumn):
    """A column whose distinct values are levels."""

    numeric: bool = False  # the values are numbers, so "2.0" is the level 2, and the levels are in numeric order
    exact: bool = False  # text is not put in its canonical spelling, as in format 1 models

    def read(self, batch: pa.RecordBatch) -> Coded:
        return as_levels(batch[self.name], self.name, self.exact, self.numeric)


@dataclass(frozen=True)
class VectorColumn(_OneColumn):
    """An array or Vector column, dense or sparse."""

    def read(self, batch: pa.RecordBatch) -> Vectors:
        return as_vectors(batch[self.name], self.name)


@dataclass(frozen=True)
class HashedColumns:
    """Columns whose levels are hashed into one shared set of buckets."""

    name: ClassVar[str] = "(hashed)"
    columns: tuple[str, ...]
    bits: int
    exact: bool = False  # as for a `LevelColumn`

    def read(self, batch: pa.RecordBatch) -> Vectors:
        width = 1 << self.bits
        buckets = np.empty((len(self.columns), batch.num_rows), np.int32)
        for row, name in zip(buckets, self.columns, strict=True):
            if not self.exact:
                refuse_rounded_ids(batch[name], name)
            coded = as_levels(batch[name], name, self.exact)
            (hash_text(coded.levels, name) % np.uint64(width)).astype(np.int32).take(coded.codes, out=row)
        starts = np.arange(batch.num_rows + 1) * len(self.columns)
        return Vectors(Sparse.compact(np.ones(buckets.size), buckets.T.ravel(), starts, width), width)


VectorInput = VectorColumn | HashedColumns
Input = NumberColumn | LevelColumn | VectorInput
