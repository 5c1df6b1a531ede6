"""Delta tables for a Spark that has no Delta reader. The `deltalake` package says which files are live."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparklr.errors import InputError, listing
from sparklr.export.sql_text import quoted
from sparklr.spark.parquet.files import Extent, access_for, time_rules
from sparklr.spark.parquet.frames import Scan, checking_reader, literal, read_by_pyarrow
from sparklr.spark.parquet.listing import beyond_spark, escaped_uri, own_access
from sparklr.spark.parquet.partitions import discover, segments
from sparklr.storage.location import Location, redact

# The last two are harmless until they are used, which is checked apart.
_HONOURED = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "deletionVectors", "columnMapping"}
_ADD_THE_JAR = "Give Spark its Delta reader, with spark-submit --packages io.delta:delta-spark_2.13:VERSION."
_LOG_FILE = re.compile(r"(\d{20})\.(json|checkpoint\..+)")


@dataclass(frozen=True)
class _Snapshot:
    schema: T.StructType
    partition_columns: list[str]
    files: list[Extent]


def read_delta(spark: SparkSession, root: Location) -> Scan:
    """Open the live rows of the current version."""
    snapshot = _snapshot(root)
    if not snapshot.files:
        return Scan(spark.createDataFrame([], snapshot.schema), [], None)
    uris, without_spark, times = [file.uri for file in snapshot.files], beyond_spark(spark, root), time_rules(spark)
    access = own_access(root) if without_spark else access_for(spark, uris)
    files = None if access is None else [replace(file, access=access, times=times) for file in snapshot.files]
    if files and without_spark:
        return read_by_pyarrow(spark, files, snapshot.schema)
    frame = _by_folders(spark, root, snapshot) if _folders_agree(root, snapshot) else _by_lookup(spark, snapshot)
    return Scan(frame.select(*map(quoted, snapshot.schema.names)), uris, files)


def _snapshot(root: Location) -> _Snapshot:
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(
            f"{root} is a Delta table, and this Spark has no Delta reader. Install sparklr's `delta` extra "
            f"(pip install deltalake). Or: {_ADD_THE_JAR}"
        ) from None
    with _local_log(root) as folder:
        try:
            table = DeltaTable(folder)
            _check_features(root, table)
            added = pa.table(table.get_add_actions(flatten=True))
            schema, columns = _schema(table.schema().to_json()), table.metadata().partition_columns
            if "deletionVectors" in (table.protocol().reader_features or ()) and _has_deleted_rows(table):
                raise _unsupported(root, "deletion vectors")
        except (DeltaError, OSError) as error:
            cause = redact(str(error)).strip().splitlines()[0].replace(folder, str(root))
            raise InputError(f"Cannot read the log of the Delta table {root}: {cause}") from None
    values = {name: added[f"partition.{name}"].to_pylist() for name in columns} if len(added) else {}
    files = []
    for index, (path, size) in enumerate(zip(added["path"].to_pylist(), added["size_bytes"].to_pylist(), strict=True)):
        if re.match(r"[\w+.-]+:/|/", path):
            raise _unsupported(root, "files outside its folder, as a shallow clone does")
        partition = {name: values[name][index] for name in columns}
        files.append(Extent(escaped_uri(root / unquote(path)), size=size, partition=partition))
    return _Snapshot(schema, columns, sorted(files, key=lambda file: file.uri))


@contextmanager
def _local_log(root: Location) -> Iterator[str]:
    """Yield a local folder with the table's log, so that `deltalake` needs no credentials or connectors of its own."""
    if root.is_local:
        yield root.path
        return
    log = root / "_delta_log"
    listed, start = log.list(), 0
    if "_last_checkpoint" in listed:
        with suppress(json.JSONDecodeError):  # it is only a hint, and a writer may be halfway through it
            start = json.loads((log / "_last_checkpoint").read_bytes())["version"]
    names = [name for name in listed if (match := _LOG_FILE.fullmatch(name)) and int(match[1]) >= start]
    if "_sidecars" in listed:
        names += [f"_sidecars/{name}" for name in (log / "_sidecars").list()]
    with tempfile.TemporaryDirectory(prefix="sparklr-delta-") as folder, ThreadPoolExecutor(8) as pool:
        copy = Path(folder, "_delta_log")
        os.makedirs(copy / "_sidecars")
        list(pool.map(lambda name: (copy / name).write_bytes((log / name).read_bytes()), names))
        yield folder


def _check_features(root: Location, table: Any) -> None:
    protocol = table.protocol()
    if table.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
        raise _unsupported(root, "column mapping")
    if protocol.min_reader_version > 3:
        raise _unsupported(root, f"version {protocol.min_reader_version} of the protocol")
    if unknown := set(protocol.reader_features or ()) - _HONOURED:
        raise _unsupported(root, f"the features {listing(sorted(unknown))}")


def _has_deleted_rows(table: Any) -> bool:
    """Databricks turns deletion vectors on for every new table, and most tables never get one."""
    added = pa.table(table.get_add_actions())
    # Older versions of the package do not tell.
    return "deletion_vector" not in added.column_names or added["deletion_vector"].null_count < len(added)


def _unsupported(root: Location, what: str) -> InputError:
    return InputError(f"The Delta table {root} uses {what}, which sparklr cannot read by itself. {_ADD_THE_JAR}")


def _schema(text: str) -> T.StructType:
    """Parse a schema from the log, where it is in Spark's own JSON."""
    fields = T.StructType.fromJson(json.loads(text))
    return T.StructType([T.StructField(field.name, field.dataType, True, field.metadata) for field in fields])


def _folders_agree(root: Location, snapshot: _Snapshot) -> bool:
    """Return whether the folders spell out the log's partition values. Writers need not name them so."""
    layout = discover([file.uri for file in snapshot.files], len(segments(escaped_uri(root))))
    # The text of a time depends on a time zone, and Spark leaves the escapes in that of bytes.
    kinds = {snapshot.schema[name].dataType for name in snapshot.partition_columns}
    return not (kinds & {T.TimestampType(), T.BinaryType()} or layout.conflict) and all(
        layout.files.get(file.uri) == {name: _spelled(value) for name, value in file.partition.items()}
        for file in snapshot.files
    )


def _spelled(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode()
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _paths(snapshot: _Snapshot) -> list[str]:
    return [literal(file.name) for file in snapshot.files]


def _by_folders(spark: SparkSession, root: Location, snapshot: _Snapshot) -> DataFrame:
    """Spark finds the partitions itself, and so can skip those that a condition rules out."""
    return checking_reader(spark).schema(snapshot.schema).option("basePath", root.uri).parquet(*_paths(snapshot))


def _by_lookup(spark: SparkSession, snapshot: _Snapshot) -> DataFrame:
    """Each row is joined to the partition values that the log gives for its file."""
    columns = snapshot.partition_columns
    stored = T.StructType([field for field in snapshot.schema if field.name not in columns])
    rows = checking_reader(spark).schema(stored).option("recursiveFileLookup", True).parquet(*_paths(snapshot))
    if not columns:
        return rows
    # As text, since PySpark would read Python's times in the driver's own time zone.
    texts = [
        (unquote(urlsplit(file.uri).path), *(_spelled(file.partition[name]) for name in columns))
        for file in snapshot.files
    ]
    names = ["_sparklr_file", *columns]
    values = spark.createDataFrame(texts, T.StructType([T.StructField(name, T.StringType()) for name in names]))
    values = values.withColumns({name: F.col(quoted(name)).cast(snapshot.schema[name].dataType) for name in columns})
    path = "url_decode(replace(regexp_replace(_metadata.file_path, '^[^/]*(//[^/]*)?', ''), '+', '%2B'))"
    return rows.withColumn(names[0], F.expr(path)).join(F.broadcast(values), names[0])
