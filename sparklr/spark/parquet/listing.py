"""Parquet on S3 for a Spark that has no connector, such as pip's: the driver lists the files as Spark would."""

import json
from urllib.parse import quote, unquote, urlsplit

import pyarrow as pa
from pyarrow import fs
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from sparklr.errors import InputError
from sparklr.spark.failures import blank_partition
from sparklr.spark.parquet.files import FIELD_IDS, Access, Extent, time_rules
from sparklr.spark.parquet.footers import distinct, read_schemas
from sparklr.spark.parquet.frames import Scan, read_by_pyarrow
from sparklr.spark.parquet.opening import announce_strays
from sparklr.spark.parquet.partitions import Partitioning, discover, inferred_type, is_hidden, segments, typed
from sparklr.spark.parquet.schema import merged_schema
from sparklr.spark.session import is_connect, is_on, setting
from sparklr.storage import hadoop, s3
from sparklr.storage.location import Location, redact


def beyond_spark(spark: SparkSession, location: Location) -> bool:
    """Return whether Spark lacks a connector for this location, or would ignore the login and options in its URI."""
    address = location.address
    if address.scheme in s3.SCHEMES and (address.login or address.options):
        return True
    return not (location.is_local or is_connect(spark)) and hadoop.backend_for(address) is None


def no_connector(location: Location) -> InputError:
    return InputError(
        f"Spark cannot read {location}: it needs a connector for {location.address.scheme}://, with credentials in "
        "its own settings and none in the URI. Add one with spark-submit --packages (for s3a://, "
        "org.apache.hadoop:hadoop-aws). Without one, only Parquet and Delta on S3 can be read, with no glob."
    )


def own_access(location: Location) -> Access:
    """Return the driver's own access, which tasks use for a place that Spark cannot reach."""
    if location.address.scheme not in s3.SCHEMES:
        raise no_connector(location)
    return Access.to_s3(*s3.connection(location.address))


def escaped_uri(location: Location) -> str:
    return f"{location.address.scheme}://{location.address.authority}{quote(location.path)}"


def read_listed(spark: SparkSession, location: Location) -> Scan:
    access, root = own_access(location), escaped_uri(location)
    if is_on(spark, FIELD_IDS):
        raise InputError(f"Without a connector for {location}, sparklr cannot honour {FIELD_IDS}. Add one.")
    try:
        sizes = _committed(location, _list(root, access))
        layout = discover(sizes, len(segments(root)))
        _check_layout(location, layout)
        partitions, zone = _partition_types(spark, location, layout), setting(spark, "spark.sql.session.timeZone")
        times, files = time_rules(spark), []
        for uri, texts in layout.files.items():
            values = {name: typed(text, partitions[name], zone) for name, text in texts.items()}
            files += [Extent(uri, None, sizes[uri], access, values, times)] if sizes[uri] else []
        if not files:
            raise InputError(f"{location} holds no Parquet files. Spark looks only into subfolders named key=value.")
        stored = merged_schema(distinct(read_schemas(files)))
    except (OSError, ValueError, pa.ArrowException) as error:
        message = str(error) if type(error) is InputError else f"Cannot read {location} as Parquet: {error}"
        raise InputError(access.redact(redact(message))) from None
    announce_strays(layout)
    # A folder's value takes the place of a column of the same name.
    fields = {field.name.lower(): field for field in stored}
    fields |= {name.lower(): T.StructField(name, kind) for name, kind in partitions.items()}
    return read_by_pyarrow(spark, files, T.StructType(list(fields.values())))


def _list(root: str, access: Access) -> dict[str, int]:
    """Return the size of each file that is not hidden."""
    system, path = access.open(root)
    path, scheme = path.rstrip("/"), urlsplit(root).scheme
    if (itself := system.get_file_info(path)).is_file:
        return {root: itself.size}
    return {
        f"{scheme}://{quote(item.path)}": item.size
        for item in system.get_file_info(fs.FileSelector(path, recursive=True))
        if item.is_file and not any(map(is_hidden, item.path[len(path) + 1 :].split("/")))
    }


def _committed(folder: Location, sizes: dict[str, int]) -> dict[str, int]:
    """In the output of a streaming query, only the files in its log count. The rest are from failed attempts."""
    log = folder / "_spark_metadata"
    batches = {int(name.partition(".")[0]): name for name in log.list() if name.removesuffix(".compact").isdigit()}
    if not batches and not log.exists():
        return sizes
    start = max((number for number, name in batches.items() if name.endswith(".compact")), default=0)
    by_path, committed = {tuple(segments(uri)): uri for uri in sizes}, {}
    for number in sorted(number for number in batches if number >= start):
        # The first line is the log's version.
        for line in (log / batches[number]).read_bytes().splitlines()[1:]:
            listed = json.loads(line)["path"]
            uri = by_path.get(tuple(segments(listed)))
            if uri is None or urlsplit(listed).netloc != folder.address.authority:
                raise InputError(f"{log} lists {unquote(listed)}, which is not in {folder}. Was the folder moved?")
            committed[uri] = sizes[uri]
    return committed


def _check_layout(location: Location, layout: Partitioning) -> None:
    if blank := next((name for texts in layout.files.values() for name in texts if texts[name] == ""), None):
        raise InputError(blank_partition(str(location), f"{blank}="))
    if layout.conflict:
        raise InputError(
            f"{unquote(layout.conflict)} does not lie in the same kind of partition folders as the other files of "
            f"{location}, so Spark would refuse the table too. Move it away, or start its folder's name with _."
        )


def _partition_types(spark: SparkSession, location: Location, layout: Partitioning) -> dict[str, T.DataType]:
    if setting(spark, "spark.sql.sources.partitionColumnTypeInference.enabled") == "false":
        return dict.fromkeys(layout.columns, T.StringType())
    try:
        return {name: inferred_type({texts[name] for texts in layout.files.values()}) for name in layout.columns}
    except ValueError as error:
        raise InputError(
            f"In the partition folders of {location}, {error}. Add a connector, so that Spark decides."
        ) from None
