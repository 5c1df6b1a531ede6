"""Spark's schema for Parquet files, from a footer that PyArrow has read."""

import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from sparklr.errors import InputError
from sparklr.export.mllib import SPARK_SCHEMA
from sparklr.spark.session import is_connect
from sparklr.storage.location import Location

# No setting of Spark's changes how it reads these.
_CERTAIN = {pa.float64(), pa.float32(), pa.int64(), pa.int32(), pa.bool_(), pa.string(), pa.large_string()}


def spark_schema(stored: pa.Schema) -> StructType:
    """Files that Spark wrote say which of their columns are vectors."""
    recorded = StructType.fromJson(json.loads((stored.metadata or {}).get(SPARK_SCHEMA.encode(), '{"fields": []}')))
    fields = {field.name: field for field in recorded}
    for field in stored:
        if field.name not in fields:
            kind = pa.int64() if pa.types.is_unsigned_integer(field.type) else field.type
            try:
                fields[field.name] = StructField(field.name, from_arrow_type(kind, prefer_timestamp_ntz=True))
            except TypeError:
                raise InputError(f"Spark has no type for the column {field.name!r}, which is {field.type}.") from None
    return StructType([fields[name] for name in stored.names])


def evident_schema(spark: SparkSession, location: Location | None, first_file: Location) -> StructType | None:
    """What Spark would run a job to find out, for a local file or a flat folder of them with plain columns."""
    if location is None or not location.is_local or is_connect(spark):
        return None
    if (spark.conf.get("spark.sql.parquet.mergeSchema") or "").lower() != "false":
        return None
    try:
        if location != first_file and not _is_flat(location.path):
            return None
        stored = pq.read_schema(first_file.path, filesystem=LocalFileSystem())
        if not _CERTAIN.issuperset(stored.types) or len({name.lower() for name in stored.names}) < len(stored):
            return None
        return spark_schema(stored)
    except (OSError, ValueError, KeyError, pa.ArrowException):
        return None  # Spark has the better message


def _is_flat(folder: str) -> bool:
    """Subfolders may hold partition columns, and Spark prefers a summary file to the first data file."""
    return not any(entry.is_dir() or entry.name.endswith("_metadata") for entry in os.scandir(folder))
