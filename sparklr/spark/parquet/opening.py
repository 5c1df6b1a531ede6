"""Opening Parquet with Spark's own reader, which lists the files and finds the partitions.

Two things differ from a bare `spark.read.parquet`. The schema has the columns of all the files, and not only of the
first. And some types, and mixtures of types, that Spark refuses are converted; see `mixtures`.
"""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparklr.errors import InputError
from sparklr.spark.compat import in_session, session_with
from sparklr.spark.parquet.files import FIELD_IDS, Extent, NotDirect, access_for, refuse_settings, time_rules
from sparklr.spark.parquet.footers import distinct, read_schemas, read_schemas_through
from sparklr.spark.parquet.frames import Scan, checking_reader, literal
from sparklr.spark.parquet.mixtures import read_mixture
from sparklr.spark.parquet.partitions import Partitioning, discover, typed
from sparklr.spark.parquet.schema import in_nanoseconds, is_certain, merged_schema
from sparklr.spark.session import is_connect, is_local, is_on, setting

log = logging.getLogger(__name__)

_LISTING_TASKS = "spark.sql.sources.parallelPartitionDiscovery.parallelism"
_NO_SCHEMA = re.compile(
    "ILLEGAL|Illegal Parquet type|PARQUET_TYPE|CANNOT_MERGE|Failed (to merge|merging)|FOOTER|not read footer"
    "|UNSUPPORTED_TIME_TYPE|DECIMAL_PRECISION_EXCEEDS"
)


def open_parquet(spark: SparkSession, pattern: str, depth: int | None, local_file: str | None = None) -> Scan:
    """Open a path or glob. ``depth`` is the number of names in the pattern's absolute path, if that is known.

    ``local_file`` is the URI of one of the files, if the driver has it on its own disk.
    """
    # Spark lists each folder in a task of its own, which for a year of days takes longer than a fit of one month.
    if not is_connect(spark) and (local_file is None or "=" in unquote(local_file)):
        lister = session_with(spark, _LISTING_TASKS, 2 * spark.sparkContext.defaultParallelism)
        scan = _open(lister or spark, pattern, depth, local_file)
        return replace(scan, frame=in_session(scan.frame, spark) or scan.frame)
    return _open(spark, pattern, depth, local_file)


def _open(spark: SparkSession, pattern: str, depth: int | None, local_file: str | None) -> Scan:
    if depth is None or is_on(spark, FIELD_IDS):
        # Under field ids, two names may be one column, so the files' schemas cannot be merged by name.
        frame = checking_reader(spark).option("mergeSchema", not is_on(spark, FIELD_IDS)).parquet(pattern)
        return Scan(frame, frame.inputFiles(), None)
    sample = _sample(local_file)
    scan = None
    if sample is not None and is_certain(sample) and is_local(spark):
        # On a cluster, Spark's job to find the schema also shows whether the executors see the files.
        scan = _if_uniform(spark, pattern, depth, sample)
    if scan is None and not (sample is not None and any(map(in_nanoseconds, sample.types))):
        scan = _if_regular(spark, pattern, depth)
    return scan or _irregular(spark, pattern, depth)


def _sample(uri: str | None) -> pa.Schema | None:
    with suppress(OSError, InputError):
        return next(iter(read_schemas([Extent(uri)] if uri else []).values()), None)
    return None


def _if_uniform(spark: SparkSession, pattern: str, depth: int, sample: pa.Schema) -> Scan | None:
    """Local files that all have the sample's plain columns need no job."""
    frame = checking_reader(spark).schema(merged_schema([sample])).parquet(pattern)
    uris = frame.inputFiles()
    layout = discover(uris, depth)
    # Spark prefers a summary file to the data files, and a folder's type to a column's.
    if any(uri.endswith("_metadata") for uri in uris) or _lower(layout.columns) & _lower(sample.names):
        return None
    with suppress(OSError, InputError):
        if distinct(read_schemas([Extent(uri) for uri in layout.files])) == [sample]:
            return _scan(frame, layout)
    return None


def _if_regular(spark: SparkSession, pattern: str, depth: int) -> Scan | None:
    try:
        frame = checking_reader(spark).option("mergeSchema", True).parquet(pattern)
        layout = discover(frame.inputFiles(), depth)
    except Exception as error:
        if not _NO_SCHEMA.search(str(error)):
            raise
        return None
    # The columns of files that are not read have been merged in too.
    return None if layout.strays else _scan(frame, layout)


def _irregular(spark: SparkSession, pattern: str, depth: int) -> Scan:
    """List the files first, and take the schema from just those that Spark will read."""
    listing = spark.read.schema("_sparklr int").parquet(pattern)
    layout, partitions = discover(listing.inputFiles(), depth), listing.schema.fields[1:]
    if not layout.files:
        raise InputError(f"{pattern} holds no Parquet files. Spark looks only into subfolders named key=value.")
    paths = [literal(unquote(uri)) for uri in layout.files]
    stored = _footers(spark, list(layout.files))
    nanoseconds = any(in_nanoseconds(kind) for schema in distinct(stored or {}) for kind in schema.types)

    def with_partitions(schema: T.StructType) -> T.StructType:
        return T.StructType([*(f for f in schema if f.name.lower() not in _lower(layout.columns)), *partitions])

    if not nanoseconds and (schema := _inferred(spark, paths)) is not None:
        return _scan(checking_reader(spark).schema(with_partitions(schema)).parquet(pattern), layout)
    if not (stored := stored or read_schemas_through(spark, paths)):
        raise InputError(f"The files of {pattern} are all empty: it has no rows.")
    return _scan(read_mixture(spark, pattern, layout, stored, with_partitions(merged_schema(distinct(stored)))), layout)


def _footers(spark: SparkSession, uris: list[str]) -> dict[str, pa.Schema] | None:
    if (access := access_for(spark, uris)) is not None:
        with suppress(OSError):  # the driver may not see what Spark does
            return read_schemas([Extent(uri, access=access) for uri in uris])
    return None


def _inferred(spark: SparkSession, paths: Sequence[str]) -> T.StructType | None:
    try:
        # A file of no bytes has no footer, and is skipped. A damaged one is still refused when it is read.
        return spark.read.options(mergeSchema=True, ignoreCorruptFiles=True).parquet(*paths).schema
    except Exception as error:
        if not _NO_SCHEMA.search(str(error)) and "UNABLE_TO_INFER" not in str(error):
            raise
        return None


def _scan(frame: DataFrame, layout: Partitioning) -> Scan:
    announce_strays(layout)
    return Scan(frame, list(layout.files), _direct(frame.sparkSession, frame.schema, layout))


def announce_strays(layout: Partitioning) -> None:
    if layout.strays:
        log.warning(
            "Files beside the partition folders are not read, as in Spark: %s of them, such as %s.",
            f"{len(layout.strays):,}",
            unquote(layout.strays[0]),
        )


def _direct(spark: SparkSession, schema: T.StructType, layout: Partitioning) -> list[Extent] | None:
    """Return the files for tasks to read, unless that could give other rows than Spark's reader."""
    kinds = {field.name: field.dataType for field in schema}
    if layout.conflict or not kinds.keys() >= set(layout.columns):
        return None
    if (access := access_for(spark, list(layout.files))) is None:
        return None
    times, zone = time_rules(spark), setting(spark, "spark.sql.session.timeZone")

    @cache
    def values(*texts: tuple[str, str | None]) -> dict[str, object]:
        return {name: typed(text, kinds[name], zone) for name, text in texts}

    try:
        refuse_settings(spark, schema)
        return [
            Extent(uri, access=access, partition=values(*texts.items()), times=times)
            for uri, texts in layout.files.items()
        ]
    except (ValueError, NotDirect):
        return None


def _lower(names: Sequence[str]) -> set[str]:
    return {name.lower() for name in names}
