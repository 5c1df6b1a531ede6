"""From Arrow columns to NumPy: numbers, levels and times."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.backports import PYARROW
from sparklr.errors import InputError

MISSING = "(missing)"


@dataclass(frozen=True)
class Coded:
    """A column as codes into the levels that occur in this block."""

    codes: np.ndarray
    levels: pa.Array


def decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def as_floats(array: pa.Array, name: str) -> np.ndarray:
    """Float64, with NaN for what is missing."""
    array = decoded(array)
    try:
        if pa.types.is_decimal(array.type):
            # Arrow's direct cast is not correctly rounded, and 0.3 would differ from Spark's 0.3.
            array = array.cast(pa.string())
        return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(f"Column {name!r} must hold numbers, but is {array.type}: {error}") from None


def as_matrix(batch: pa.RecordBatch, names: Sequence[str]) -> np.ndarray:
    """The named columns side by side, each contiguous in memory."""
    columns = batch.select(names)
    kinds = set(columns.schema.types)
    if PYARROW >= 17 and batch.num_rows and pa.float64() in kinds and all(map(_is_plain_number, kinds)):
        return columns.to_tensor(null_to_nan=True, row_major=False).to_numpy()
    if PYARROW >= 17 and batch.num_rows and kinds == {pa.float32()}:
        return columns.to_tensor(null_to_nan=True, row_major=False).to_numpy().astype(np.float64)
    matrix = np.empty((batch.num_rows, len(names)), order="F")
    for index, (name, column) in enumerate(zip(names, columns.columns, strict=True)):
        matrix[:, index] = as_floats(column, name)
    return matrix


def _is_plain_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64()))


def as_text(values: pa.Array) -> pa.Array:
    """The one spelling of each value as a level, so that 2, 2.0 and "2" are the same level."""
    if pa.types.is_decimal(values.type) and values.type.scale:
        values = pa.array(as_floats(values, ""), from_pandas=True)
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp("us"), safe=False)
    if not pa.types.is_floating(values.type):
        return values.cast(pa.string())
    numbers = as_floats(values, "")
    whole = (np.abs(numbers) < 2**63) & (numbers == np.floor(numbers))
    as_whole = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(pa.array(whole, mask=np.isnan(numbers)), as_whole, values.cast(pa.string()))


def as_coded(array: pa.Array, name: str) -> Coded:
    try:
        if pa.types.is_null(array.type) or pa.types.is_dictionary(array.type):
            array = as_text(decoded(array))
        encoded = pc.dictionary_encode(array, null_encoding="encode")
        levels = as_text(encoded.dictionary)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(f"Column {name!r} is {array.type}, which cannot be read as levels.") from None
    codes = encoded.indices.to_numpy()
    if levels.null_count or pa.types.is_floating(array.type):
        # Null and NaN are now the same level, as are 0.0 and -0.0.
        merged = pc.dictionary_encode(levels.fill_null(MISSING))
        codes, levels = merged.indices.to_numpy()[codes], merged.dictionary
    return Coded(codes, levels)


def is_missing(array: pa.Array) -> np.ndarray:
    return pc.is_null(decoded(array), nan_is_null=True).to_numpy(zero_copy_only=False)


def as_microseconds(array: pa.Array, name: str) -> np.ndarray:
    """Times since 1970, with NaN for what is missing. A time without a zone is in UTC."""
    array, plain = decoded(array), pa.timestamp("us")
    if pa.types.is_string(array.type) or pa.types.is_large_string(array.type):
        zoned = pc.match_substring_regex(array, r"[T ].*(Z|[+-]\d\d(:?\d\d)?)$")
        try:
            with_zone = pc.if_else(zoned, array, None).cast(pa.timestamp("us", "UTC"))
            array = pc.coalesce(with_zone.cast(plain), pc.if_else(zoned, None, array).cast(plain))
        except pa.ArrowInvalid as error:
            raise InputError(
                f"Column {name!r} does not hold ISO 8601 times ({error}). "
                "Give `time` an expression such as to_timestamp(column, 'format')."
            ) from None
    return as_floats(array.cast(plain, safe=False).cast(pa.int64()), name)
