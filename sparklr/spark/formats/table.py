"""Opening whatever `data` names: the one way into this package."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any
from urllib.parse import unquote, urlsplit

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparklr.errors import InputError
from sparklr.export.sql_text import quoted
from sparklr.spark.failures import opening
from sparklr.spark.formats.delimited import read_csv
from sparklr.spark.formats.detection import format_of, named_format
from sparklr.spark.formats.json_lines import read_json
from sparklr.spark.formats.lakes import lake_at, read_lake, refuse_lake_files
from sparklr.spark.formats.libsvm import read_libsvm
from sparklr.spark.formats.opened import Table
from sparklr.spark.formats.options import Expected, ReadOptions
from sparklr.spark.formats.orc import read_orc
from sparklr.spark.formats.source import Source, find_on_driver, find_through_spark
from sparklr.spark.parquet.footers import read_schemas
from sparklr.spark.parquet.frames import Scan
from sparklr.spark.parquet.listing import beyond_spark, escaped_uri, no_connector, read_listed
from sparklr.spark.parquet.opening import open_parquet
from sparklr.storage.location import Location, redact
from sparklr.tables.base import NAMED_INDEX

__all__ = ["ReadOptions", "Table", "open_table"]


_TABLE_NAME = re.compile(r"(\w+|`[^`/]+`)(\.(\w+|`[^`/]+`)){0,2}")


def open_table(
    spark: SparkSession,
    data: str,
    options: ReadOptions,
    remembered: dict[str, Any] | None = None,
    numeric: Collection[str] = (),
    text: Collection[str] = (),
    may_be_text: Callable[[str], bool] = lambda name: False,
    levels: Mapping[str, Collection[str]] | None = None,
    copied: bool = False,
) -> Table:
    """Open a file, folder, glob or catalog table.

    To score, pass what the training table `remembered`, and the columns that the model uses as numbers
    and as text. A column of numbers with stray words is refused, unless `may_be_text` accepts its name:
    it should for columns that are declared categorical or that the run does not use. See `Expected` for the rest.
    """
    form = named_format(options.format)
    scoring = remembered is not None or bool(numeric or text)
    expected = Expected(remembered or {}, numeric, text, may_be_text, scoring, levels or {}, copied)
    with opening(redact(data), form or "a table"):
        source = None if form == "table" else find_on_driver(spark, data)
        if form == "table" or (source is None and form is None and _is_table(spark, data)):
            return _open_catalog_table(spark, data, options)
        source = source or find_through_spark(spark, data)
        if lake := lake_at(source):
            _check_options(options, lake.title)
            scan = read_lake(source, lake)
            return Table(scan.frame, "table", direct=scan.direct)
        _refuse_only_subfolders(source)
        form = format_of(source, form)
    _check_options(options, form)
    if (options.format or "").lower() == "tsv" and options.delimiter is None:
        options = replace(options, delimiter="\t")
    with opening(source.name, form):
        return _read(source, form, options, expected)


def _refuse_only_subfolders(source: Source) -> None:
    """Refuse a folder in which Spark would find no rows, without saying why."""
    if source.location is None:
        return
    folders = source.first_file.path.removeprefix(source.location.path).strip("/").split("/")[:-1]
    if folders and not any("=" in name for name in folders):
        raise InputError(
            f"{source.name} has files only in subfolders, and Spark looks only into those named key=value. "
            f"To read them all, give the glob '{source.name}{'/*' * len(folders)}'."
        )


def _read(source: Source, form: str, options: ReadOptions, expected: Expected) -> Table:
    if form == "parquet":
        return _read_parquet(source)
    if source.location and beyond_spark(source.spark, source.location):
        raise no_connector(source.location)
    if form == "csv":
        return read_csv(source, options, expected)
    if form == "libsvm":
        return read_libsvm(source, expected)
    if form == "json":
        return read_json(source, expected, options)
    frame = read_orc(source)
    refuse_lake_files(source, _located(source, frame.inputFiles()))
    return Table(frame, form)


def _read_parquet(source: Source) -> Table:
    if source.location and beyond_spark(source.spark, source.location):
        scan = read_listed(source.spark, source.location)
    else:
        sample = escaped_uri(source.first_file) if source.first_file.is_local else None
        scan = open_parquet(source.spark, source.pattern, source.depth, sample)
    refuse_lake_files(source, _located(source, scan.uris))
    return Table(_with_index_marked(scan), "parquet", direct=scan.direct)


def _with_index_marked(scan: Scan) -> DataFrame:
    """Mark the column of a named pandas index. An index of several levels holds group keys, which are features."""
    names = []
    with suppress(OSError, ValueError):  # the driver may not see the file, and the tasks report one that is damaged
        for schema in read_schemas((scan.direct or [])[:1]).values():
            names = (schema.pandas_metadata or {}).get("index_columns", [])
    if len(names) != 1 or names[0] not in scan.frame.columns or names[0].startswith("__index_level_"):
        return scan.frame
    marked = F.col(quoted(names[0])).alias(names[0], metadata={NAMED_INDEX: True})
    columns = [marked if name == names[0] else F.col(quoted(name)) for name in scan.frame.columns]
    return scan.frame.select(*columns)


def _located(source: Source, uris: list[str]) -> list[Location]:
    """Locate listed files on the source's own file system, since a listing leaves out its login and options."""
    address = source.first_file.address
    return [Location(address, unquote(urlsplit(uri).path)) for uri in uris]


def _check_options(options: ReadOptions, form: str) -> None:
    given = [field.name for field in fields(options) if getattr(options, field.name) is not None]
    allowed = ("format", "decimal", "day_first") if form == "json" else ("format",)
    idle = [f"`{name}`" for name in given if name not in allowed]
    if idle and form != "csv":
        raise InputError(f"Only CSV takes {' and '.join(idle)}, and this data's format is {form}. Leave it out.")


def _is_table(spark: SparkSession, data: str) -> bool:
    return bool(_TABLE_NAME.fullmatch(data)) and spark.catalog.tableExists(data)


def _open_catalog_table(spark: SparkSession, name: str, options: ReadOptions) -> Table:
    _check_options(options, "table")
    if not spark.catalog.tableExists(name):
        raise InputError(f"The catalog has no table {redact(name)!r}. Check `data`.")
    return Table(spark.table(name), "table")
