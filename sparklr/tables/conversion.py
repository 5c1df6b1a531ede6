"""From pandas' columns to Arrow's, and from Arrow's types to Spark's names for them."""

from decimal import Decimal
from typing import Any

import pyarrow as pa

from sparklr.errors import InputError

# The struct in which Spark keeps a Vector.
VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)
# Spark has no unsigned integers, and reads each from Parquet as the next wider type.
_SQL_NAMES = {
    "int8": "tinyint", "int16": "smallint", "int32": "int", "int64": "bigint",
    "uint8": "smallint", "uint16": "int", "uint32": "bigint", "uint64": "decimal(20,0)",
    "bool": "boolean", "null": "void", "large_string": "string", "date32[day]": "date",
}  # fmt: skip
# Few of Arrow's functions take the types on the left.
_PLAINER = {"string_view": pa.large_string(), "halffloat": pa.float32(), "date64[ms]": pa.date32()}


def sql_type(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return sql_type(kind.value_type)
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "timestamp" if kind.tz else "timestamp_ntz"
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return f"array<{sql_type(kind.value_type)}>"
    if pa.types.is_struct(kind) and [field.name for field in kind] == [field.name for field in VECTOR]:
        return "vector"
    return _SQL_NAMES.get(str(kind), str(kind))


def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the column in a type that Arrow's functions take."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return plain(pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type))
    if pa.types.is_dictionary(kind) and (values := _PLAINER.get(str(kind.value_type))):
        return column.cast(pa.dictionary(kind.index_type, values))
    return column.cast(_PLAINER[str(kind)]) if str(kind) in _PLAINER else column


def from_pandas(series: Any, name: str) -> pa.ChunkedArray:
    """Convert a Series or an Index. NaN, None, NaT and NA all become null."""
    try:
        array = _converted(series)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise InputError(
            f"Column {name!r} mixes values of different types, or has a type that Arrow lacks: {error}. "
            "Convert it with astype, or leave it out."
        ) from None
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _converted(series: Any) -> pa.Array | pa.ChunkedArray:
    # Arrow takes the bare values much faster than a Series, but they would lose a time zone.
    values = series if hasattr(series.dtype, "tz") else series.values
    if hasattr(values, "categories") and values.categories.dtype.name.startswith(("interval", "period")):
        values = values.rename_categories(str)  # the bins of pandas.cut, for example
    elif hasattr(series.dtype, "freq"):
        values = series.array.to_timestamp().to_numpy()
    elif hasattr(values, "to_dense"):
        values = values.to_dense()
    elif values.dtype == object and any(hasattr(value, "toArray") for value in values[:100]):
        # Spark's Vectors, as toPandas leaves them.
        fields = [value.__UDT__.serialize(value) if hasattr(value, "toArray") else value for value in values]
        return pa.array(fields, VECTOR, from_pandas=True)
    try:
        return pa.array(values, from_pandas=True)
    except OverflowError:
        # Python's integers can be larger than Arrow's.
        return pa.array([Decimal(value) if isinstance(value, int) else value for value in values], from_pandas=True)
