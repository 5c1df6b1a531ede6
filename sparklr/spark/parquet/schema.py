"""Spark's schema for Parquet files, from a footer that PyArrow has read."""

import json
import os
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import DataType, StructField, StructType

from sparklr.errors import InputError
from sparklr.export.mllib import SPARK_SCHEMA
from sparklr.spark.session import is_local
from sparklr.storage.location import Location

# No setting of Spark's changes how it reads these.
_CERTAIN = {pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.bool_(), pa.string(), pa.large_string()}


def spark_schema(stored: pa.Schema) -> StructType:
    """Files that Spark wrote say which of their columns are vectors."""
    recorded = {field.name: field for field in map(StructField.fromJson, _recorded(stored))}
    fields = (recorded.get(field.name) or StructField(field.name, _spark_type(field)) for field in stored)
    # Other files may have the nulls that this one lacks.
    return StructType([StructField(field.name, field.dataType, True, field.metadata) for field in fields])


def _recorded(stored: pa.Schema) -> list[dict[str, Any]]:
    return json.loads((stored.metadata or {}).get(SPARK_SCHEMA.encode(), '{"fields": []}'))["fields"]


def _spark_type(field: pa.Field) -> DataType:
    kind = pa.int64() if pa.types.is_unsigned_integer(field.type) else field.type
    try:
        return from_arrow_type(kind, prefer_timestamp_ntz=True)
    except TypeError:
        raise InputError(f"Spark has no type for the column {field.name!r}, which is {field.type}.") from None


def evident_schema(spark: SparkSession, location: Location | None, first_file: Location) -> StructType | None:
    """What Spark would run a job to find out, for a local file or a flat folder of them with plain columns.

    On a cluster that job also shows whether the executors see the files, so this is for local mode.
    """
    if location is None or not location.is_local or not is_local(spark):
        return None
    if (spark.conf.get("spark.sql.parquet.mergeSchema") or "").lower() != "false":
        return None
    try:
        if location != first_file and not _is_flat(location.path):
            return None
        stored = pq.read_schema(first_file.path, filesystem=LocalFileSystem())
        return spark_schema(stored) if _is_plain(stored) else None
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        return None  # Spark has the better message


def _is_plain(stored: pa.Schema) -> bool:
    if not _CERTAIN.issuperset(stored.types) or len({name.lower() for name in stored.names}) < len(stored):
        return False
    # Spark trusts its own record over the columns, even once another program has changed them.
    recorded = [(field["name"], field["type"]) for field in _recorded(stored)]
    return recorded in ([], [(field.name, _spark_type(field).jsonValue()) for field in stored])


def _is_flat(folder: str) -> bool:
    """Subfolders may hold partition columns, and Spark prefers a summary file to the first data file."""
    return not any(entry.is_dir() or entry.name.endswith("_metadata") for entry in os.scandir(folder))
