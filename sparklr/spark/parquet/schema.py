"""Spark's schema for Parquet files, from footers that PyArrow has read."""

import json
import logging
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type

from sparklr.errors import InputError
from sparklr.export.mllib import SPARK_SCHEMA

log = logging.getLogger(__name__)

# No setting of Spark's changes how it reads these.
_CERTAIN = {pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.bool_(), pa.string(), pa.large_string()}
_CERTAIN |= {pa.int16(), pa.int8(), pa.date32(), pa.timestamp("us", "UTC"), pa.timestamp("ms", "UTC")}
_UNSIGNED = {8: T.ShortType(), 16: T.IntegerType(), 32: T.LongType(), 64: T.DecimalType(20, 0)}
_DIGITS: dict[T.DataType, int] = {T.ByteType(): 3, T.ShortType(): 5, T.IntegerType(): 10, T.LongType(): 19}
_MOST_DIGITS = 38


def merged_schema(stored: Sequence[pa.Schema]) -> T.StructType:
    """Merge the files' columns, in the order in which they first appear, each in the widest of its types."""
    fields: dict[str, T.StructField] = {}
    unreadable: dict[str, pa.DataType] = {}
    for schema in stored:
        if len({name.lower() for name in schema.names}) < len(schema):
            raise InputError("The Parquet files have columns whose names differ only by case. Rename one of them.")
        # Files that Spark wrote say which of their columns are vectors.
        recorded = {field.name: field for field in map(T.StructField.fromJson, _recorded(schema))}
        for column in schema:
            if (own := spark_type(column.type)) is None:
                unreadable[column.name] = column.type
                continue
            field = recorded.get(column.name) or T.StructField(column.name, own)
            first = fields.get(field.name.lower(), field)
            # Other files may have the nulls that this one lacks.
            kind = wider(first.dataType, field.dataType)
            fields[field.name.lower()] = T.StructField(first.name, kind, True, first.metadata)
    for name, kind in unreadable.items():
        log.warning("Column %r is left out, as Spark cannot read its type, %s.", name, kind)
        fields.pop(name.lower(), None)
    # Parquet stores a column of nothing but nulls as integers.
    return T.StructType(
        [T.StructField(f.name, T.IntegerType()) if f.dataType == T.NullType() else f for f in fields.values()]
    )


def wider(first: T.DataType, second: T.DataType) -> T.DataType:
    """Return a type that holds the values of both or, if there is none, the first."""
    both = first, second
    if first == second or T.NullType() in both:
        return second if first == T.NullType() else first
    if all(kind in _DIGITS for kind in both):
        return max(both, key=_DIGITS.__getitem__)
    if all(kind in (*_DIGITS, T.FloatType(), T.DoubleType()) for kind in both):
        return T.DoubleType()
    decimals = [T.DecimalType(_DIGITS[kind]) if kind in _DIGITS else kind for kind in both]
    if len(exact := [kind for kind in decimals if isinstance(kind, T.DecimalType)]) == 2:
        whole, scale = max(kind.precision - kind.scale for kind in exact), max(kind.scale for kind in exact)
        return T.DecimalType(whole + scale, scale) if whole + scale <= _MOST_DIGITS else first
    return first


def _recorded(stored: pa.Schema) -> list[dict[str, Any]]:
    return json.loads((stored.metadata or {}).get(SPARK_SCHEMA.encode(), '{"fields": []}'))["fields"]


def spark_type(kind: pa.DataType) -> T.DataType | None:
    """Return Spark's type, or None if it has none."""
    try:
        return _spark_type(kind)
    except TypeError:
        return None


def _spark_type(kind: pa.DataType, nested: bool = False) -> T.DataType:
    """Spark goes by the Parquet type, and knows nothing of the Arrow type that PyArrow restores."""
    if isinstance(kind, pa.BaseExtensionType):
        return _spark_type(kind.storage_type, nested)
    if pa.types.is_dictionary(kind):
        return _spark_type(kind.value_type, nested)
    if pa.types.is_map(kind):
        return T.MapType(_spark_type(kind.key_type, True), _spark_type(kind.item_type, True))
    if pa.types.is_struct(kind):
        return T.StructType([T.StructField(field.name, _spark_type(field.type, True)) for field in kind])
    if pa.types.is_nested(kind):
        return T.ArrayType(_spark_type(kind.value_type, True))
    if pa.types.is_unsigned_integer(kind):
        return _UNSIGNED[kind.bit_width]
    if pa.types.is_duration(kind):
        return T.LongType()
    if pa.types.is_decimal(kind):
        if kind.precision > _MOST_DIGITS:
            raise TypeError(kind)
        return T.DecimalType(kind.precision, kind.scale)
    if "string" in str(kind) or "binary" in str(kind):
        return T.StringType() if "string" in str(kind) else T.BinaryType()
    if pa.types.is_float16(kind) and not nested:
        return T.FloatType()
    if pa.types.is_time(kind) or pa.types.is_float16(kind) or (nested and in_nanoseconds(kind)):
        raise TypeError(kind)
    return from_arrow_type(kind, prefer_timestamp_ntz=True)


def arrow_type(data_type: Any) -> pa.DataType:
    if isinstance(data_type, T.TimestampType):
        return pa.timestamp("us", "UTC")
    return to_arrow_type(data_type.sqlType() if isinstance(data_type, T.UserDefinedType) else data_type)


def in_nanoseconds(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.unit == "ns")


def is_certain(stored: pa.Schema) -> bool:
    """Return whether `merged_schema` is just what Spark would run a job to find out."""
    if not _CERTAIN.issuperset(stored.types) or len({name.lower() for name in stored.names}) < len(stored):
        return False
    # Spark trusts its own record over the columns, even once another program has changed them.
    recorded = [(field["name"], field["type"]) for field in _recorded(stored)]
    return recorded in ([], [(field.name, _spark_type(field.type).jsonValue()) for field in stored])
