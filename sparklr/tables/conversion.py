"""From pandas' columns to Arrow's, and from Arrow's types to Spark's names for them."""

from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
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
# Few of Arrow's functions take these types, whose ids are the keys.
_PLAINER = {pa.float16().id: pa.float32(), pa.date64().id: pa.date32()}
if hasattr(pa, "string_view"):
    _PLAINER[pa.string_view().id] = pa.large_string()

Values: TypeAlias = pa.Array | pa.ChunkedArray


def sql_type(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return sql_type(kind.value_type)
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return "timestamp" if kind.tz else "timestamp_ntz"
    if pa.types.is_map(kind):
        return f"map<{sql_type(kind.key_type)},{sql_type(kind.item_type)}>"
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return f"array<{sql_type(kind.value_type)}>"
    if pa.types.is_struct(kind) and [field.name for field in kind] == [field.name for field in VECTOR]:
        return "vector"
    return _SQL_NAMES.get(str(kind), str(kind))


def plain(column: Values) -> Values:
    """Return the column in a type that Arrow's functions take."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return plain(column.cast(kind.storage_type))
    if isinstance(kind, pa.DictionaryType) and kind.value_type.id in _PLAINER:
        return column.cast(pa.dictionary(kind.index_type, _PLAINER[kind.value_type.id]))
    return column.cast(_PLAINER[kind.id]) if kind.id in _PLAINER else column


def from_pandas(series: Any, name: str) -> Values:
    """Convert a Series, an Index or a list. NaN, None, NaT and NA all become null."""
    try:
        return plain(_from_objects(series) if isinstance(series, list) else _converted(series))
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError) as error:
        raise InputError(
            f"Column {name!r} mixes values of different types, or has a type that Arrow lacks: {error}. "
            "Convert it with astype, or leave it out."
        ) from None


def _is_pairs(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], tuple)


def _converted(series: Any) -> Values:
    dtype = series.dtype
    if hasattr(dtype, "freq"):
        return pa.array(series.array.to_timestamp().to_numpy(), from_pandas=True)
    # Arrow takes the bare values much faster than a Series, but they would lose a time zone.
    values = series if hasattr(dtype, "tz") else series.values
    if hasattr(dtype, "categories") and dtype.categories.dtype.name.startswith(("interval", "period")):
        values = values.rename_categories(str)  # the bins of pandas.cut, for example
    elif hasattr(dtype, "fill_value"):
        values = values.to_dense()
    return _from_objects(values) if dtype.type is np.object_ else pa.array(values, from_pandas=True)


def _from_objects(values: Any) -> Values:
    if any(hasattr(value, "toArray") for value in values[:100]):
        # Spark's Vectors, as toPandas leaves them.
        fields = [value.__UDT__.serialize(value) if hasattr(value, "toArray") else value for value in values]
        return pa.array(fields, VECTOR, from_pandas=True)
    if any(map(_is_pairs, values[:100])):
        # Maps, as Arrow's to_pandas leaves them.
        pairs = [pair for value in values if isinstance(value, list) for pair in value]
        return pa.array(
            values,
            pa.map_(*(pa.infer_type(side, from_pandas=True) for side in zip(*pairs, strict=True))),
            from_pandas=True,
        )
    try:
        return pa.array(values, from_pandas=True)
    except OverflowError:
        # Python's integers can be larger than Arrow's.
        return pa.array([Decimal(value) if isinstance(value, int) else value for value in values], from_pandas=True)
