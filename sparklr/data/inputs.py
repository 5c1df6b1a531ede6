"""The ways in which a table's columns are read into a block: as numbers, as levels, or as vectors."""

from dataclasses import dataclass
from functools import partial, reduce
from typing import ClassVar

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from sparklr.data.arrays import Coded, as_microseconds
from sparklr.data.entries import Entries, as_entries, as_words, crossed
from sparklr.data.hashing import hash_text
from sparklr.data.levels import as_levels, refuse_rounded_ids
from sparklr.data.vectors import Vectors, as_vectors
from sparklr.linalg.column_blocks import Sparse

TIME_PARTS = ("hour", "weekday", "month")
CROSS = "\x1f"  # joins the levels of a hashed cross; it is ASCII's unit separator, so no real level holds it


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
class TimePart:
    """The hour, the weekday or the month of a time in UTC, as levels. Monday and January are 1."""

    column: str
    part: str
    numeric: ClassVar[bool] = True
    exact: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return f"{self.part}({self.column})"

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def read(self, batch: pa.RecordBatch) -> Coded:
        missing = np.isnan(micros := as_microseconds(batch[self.column], self.column))
        hours = np.where(missing, 0, micros // 3.6e9).astype(np.int64)
        if self.part == "month":
            parts = hours.astype("M8[h]").astype("M8[M]").astype(np.int64) % 12 + 1
        else:
            parts = hours % 24 if self.part == "hour" else (hours // 24 + 3) % 7 + 1  # 1970 began on a Thursday
        return as_levels(pa.array(parts, mask=missing), self.name, exact=True)


@dataclass(frozen=True)
class VectorColumn(_OneColumn):
    """An array or Vector column, dense or sparse."""

    def read(self, batch: pa.RecordBatch) -> Vectors:
        return as_vectors(batch[self.name], self.name)


@dataclass(frozen=True)
class HashedColumns:
    """Columns whose levels are hashed into one shared set of buckets."""

    columns: tuple[str, ...]
    bits: int
    exact: bool = False  # as for a `LevelColumn`
    shared: bool = True  # these are the buckets of the setting `hash`, and not of one column in a formula

    @property
    def name(self) -> str:
        return "(hashed)" if self.shared else f"hash({self.columns[0]})"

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


@dataclass(frozen=True)
class EntriesColumn(_OneColumn):
    """An array of text or a map. Its entries keep their names."""

    numbers: bool = False  # it maps names to numbers; otherwise its entries are levels

    def read(self, batch: pa.RecordBatch) -> Vectors:
        names, matrix = as_entries(batch[self.name], self.name)
        return Vectors(Sparse(matrix, np.arange(len(names))), len(names), names=names)


@dataclass(frozen=True)
class HashedEntries:
    """The entries of an array or a map, the words of a text, or a cross of columns, hashed into buckets."""

    columns: tuple[str, ...]
    bits: int
    nested: tuple[bool, ...]  # which of the columns are arrays or maps
    words: bool = False

    @property
    def name(self) -> str:
        return f"{'words' if self.words else 'hash'}({':'.join(self.columns)})"

    def read(self, batch: pa.RecordBatch) -> Vectors:
        sides = (
            self._entries(batch[name], name, nested) for name, nested in zip(self.columns, self.nested, strict=True)
        )
        (names, matrix), width = reduce(partial(crossed, separator=CROSS), sides), 1 << self.bits
        buckets = (hash_text(names, ":".join(self.columns)) % np.uint64(width)).astype(np.int32)
        return Vectors(Sparse.compact(matrix.data, buckets[matrix.indices], matrix.indptr, width), width)

    def _entries(self, array: pa.Array, name: str, nested: bool) -> Entries:
        if nested or self.words:
            return (as_words if self.words else as_entries)(array, name)
        refuse_rounded_ids(array, name)
        coded, n_rows = as_levels(array, name, exact=False), len(array)
        return coded.levels, csr_array(
            (np.ones(n_rows), coded.codes, np.arange(n_rows + 1)), (n_rows, len(coded.levels))
        )


LevelInput = LevelColumn | TimePart
HashedInput = HashedColumns | HashedEntries
VectorInput = VectorColumn | EntriesColumn | HashedInput
Input = NumberColumn | LevelInput | VectorInput
