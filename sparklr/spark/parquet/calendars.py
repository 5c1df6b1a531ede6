"""Finding the dates and times that Spark reads differently from PyArrow.

Spark 2 wrote the Julian calendar for dates before October 1582, and Java's old time zones for times before 1900.
Later versions convert such values as they read them, by the file's footer or else by the session's settings.
"""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparklr.spark.parquet.files import NotDirect, TimeRules

_VERSION = b"org.apache.spark.version"
_LEGACY = {b"org.apache.spark.legacyDateTime", b"org.apache.spark.legacyINT96"}
_FIRST_GREGORIAN_DAY = -141_427
_START_OF_1900 = -2_208_988_800  # in seconds
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def may_rebase(footer: pq.FileMetaData, rules: TimeRules) -> bool:
    """Return whether Spark would convert, or refuse, ancient values in this file."""
    keys = footer.metadata or {}
    if _VERSION not in keys:
        return not rules.proleptic
    # Spark compares versions as text too. Its 3.0 still wrote INT96 the old way.
    return keys[_VERSION] < b"3.1.0" or bool(_LEGACY & keys.keys())


def check_int96(footer: pq.FileMetaData, rules: TimeRules) -> None:
    """With `int96TimestampConversion`, Spark shifts the times of every writer but its own library."""
    shifted = rules.shifts_int96 and not (footer.created_by or "").startswith("parquet-mr")
    if shifted and any(footer.schema.column(n).physical_type == "INT96" for n in range(footer.num_columns)):
        raise NotDirect("INT96 times that Spark moves to another time zone")


def has_times(kind: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(kind)) or any(has_times(kind.field(n).type) for n in range(kind.num_fields))


def check_modern(values: pa.Array) -> None:
    kind = values.type
    if pa.types.is_dictionary(kind):
        check_modern(values.dictionary)
    elif pa.types.is_struct(kind):
        for child in values.flatten():
            check_modern(child)
    elif kind.num_fields:
        check_modern(values.values)
    elif pa.types.is_date32(kind) or pa.types.is_timestamp(kind):
        least = _FIRST_GREGORIAN_DAY if pa.types.is_date32(kind) else _START_OF_1900 * _PER_SECOND[kind.unit]
        if (earliest := pc.min(values)).is_valid and earliest.value < least:
            raise NotDirect("dates so early that their calendar is in doubt")
