"""From Arrow's lists and Spark's Vectors to columns of a design."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import as_floats
from sparklr.errors import InputError
from sparklr.linalg.column_blocks import Dense, Sparse

MAX_WIDTH = 1 << 24


@dataclass(frozen=True)
class Vectors:
    part: Dense | Sparse  # its columns count from the start of the vector
    width: int | None  # None when every row is null
    nulls: int = 0
    names: pa.Array | None = None  # of its columns, if they stand for this block's own entries and not for positions

    @property
    def values(self) -> np.ndarray:
        return self.part.matrix if isinstance(self.part, Dense) else self.part.matrix.data


def as_vectors(array: pa.Array, name: str) -> Vectors:
    """Read a list column, or the struct (type, size, indices, values) in which Spark keeps a Vector."""
    is_sparse, sizes, indices = np.zeros(len(array), bool), None, None
    if _is_vector(array):
        fields = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        is_sparse = as_floats(fields["type"], name) == 0
        sizes, indices, array = as_floats(fields["size"], name), fields["indices"], fields["values"]
    if not isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        raise InputError(f"Column {name!r} must hold arrays or Vectors, but is {array.type}.")
    lengths = array.value_lengths().fill_null(0).to_numpy()
    present = array.is_valid().to_numpy(zero_copy_only=False)
    width = _one_width((lengths if sizes is None else np.where(is_sparse, sizes, lengths))[present], name)
    values = as_floats(array.flatten(), name)
    if width is not None and present.all() and not is_sparse.any():
        return Vectors(Dense(values.reshape(len(array), width), np.arange(width)), width)
    starts = np.concatenate([[0], np.cumsum(lengths)])
    columns = np.zeros(0, np.int32) if indices is None else indices.flatten().to_numpy()
    if len(columns) and not 0 <= columns.min() <= columns.max() < (width or 0):
        raise InputError(f"Column {name!r} has a sparse vector with an index outside its size, {width}.")
    if len(columns) < len(values):
        listed, columns = columns, np.arange(len(values)) - np.repeat(starts[:-1], lengths)
        columns[np.repeat(is_sparse, lengths)] = listed
    if not (kept := values != 0).all():
        starts = np.concatenate([[0], np.cumsum(kept)])[starts]
        values, columns = values[kept], columns[kept]
    return Vectors(Sparse.compact(values, columns, starts, width or 0), width, int((~present).sum()))


def looks_sparse(array: pa.Array) -> bool:
    return _is_vector(array) and array.field("type")[0].as_py() == 0


def _is_vector(array: pa.Array) -> bool:
    return bool(pa.types.is_struct(array.type) and array.type.get_field_index("indices") >= 0)


def _one_width(widths: np.ndarray, name: str) -> int | None:
    if not len(widths):
        return None
    width = same_width(int(widths.min()), int(widths.max()), name)
    if width is not None and width > MAX_WIDTH:
        raise InputError(f"Column {name!r} has vectors of {width:,} values; the limit is {MAX_WIDTH:,}.")
    return width


def same_width(first: int | None, second: int | None, name: str) -> int | None:
    if first is not None and second is not None and first != second:
        raise InputError(
            f"Column {name!r} has vectors of {first:,} values and of {second:,}. They must all be one length."
        )
    return second if first is None else first
