"""A DataFrame of Parquet files, and the same files for tasks that can read them without it."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import types as T

from sparklr.errors import InputError
from sparklr.spark.parquet.files import Extent, NotDirect
from sparklr.spark.parquet.plan import plan
from sparklr.spark.parquet.reading import read_as
from sparklr.spark.parquet.schema import arrow_type
from sparklr.spark.session import Limits
from sparklr.spark.shipping import ship

GLOB = re.compile(r"[*?\[\]{}\\]")


@dataclass(frozen=True)
class Scan:
    frame: DataFrame
    uris: list[str]
    direct: list[Extent] | None  # None if only Spark may read the files


def literal(path: str) -> str:
    """Escape a path, since Spark reads every path as a glob."""
    return GLOB.sub(r"\\\g<0>", path)


def checking_reader(spark: SparkSession) -> DataFrameReader:
    """Spark writes a checksum in each page, but by default does not look at it."""
    return spark.read.option("parquet.page.verify-checksum.enabled", "true")


def read_by_pyarrow(spark: SparkSession, files: list[Extent], schema: T.StructType) -> Scan:
    """Open files that Spark cannot read. Tasks read them and, if there is SQL to run, hand the rows to the JVM."""
    ship(spark)
    try:
        splits = plan(files, Limits.of(spark).tasks)
    except NotDirect as error:
        raise InputError(f"A Parquet file in or beside {files[0].name} is missing or damaged ({error}).") from None
    wanted = pa.schema([(field.name, arrow_type(field.dataType)) for field in schema])

    def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for index in [index for batch in batches for index in batch["id"].to_pylist()]:
            yield from read_as([extent for piece in splits[index] for extent in piece], wanted)

    frame = spark.range(0, len(splits), 1, len(splits)).mapInArrow(each, schema)
    return Scan(frame, [file.uri for file in files], files)
