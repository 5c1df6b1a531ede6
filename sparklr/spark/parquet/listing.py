"""Parquet on S3 for a Spark that has no connector, such as pip's: PyArrow lists the files, and tasks read them."""

from collections.abc import Iterable, Iterator
from urllib.parse import quote
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema

from sparklr.errors import InputError
from sparklr.spark.parquet.plan import plan
from sparklr.spark.parquet.reading import Access, NotDirect, read_as
from sparklr.spark.parquet.schema import spark_schema
from sparklr.spark.session import Limits, is_connect
from sparklr.spark.shipping import ship
from sparklr.storage import hadoop, s3
from sparklr.storage.location import Location, redact

# Spark knows of no files behind the frames made here.
listed: WeakKeyDictionary[DataFrame, tuple[list[str], Access]] = WeakKeyDictionary()


def beyond_spark(spark: SparkSession, location: Location) -> bool:
    """Whether Spark lacks a connector for this location, or would ignore the login and options in its URI."""
    address = location.address
    if address.scheme in s3.SCHEMES and (address.login or address.options):
        return True
    return not (location.is_local or is_connect(spark)) and hadoop.backend_for(address) is None


def no_connector(location: Location) -> InputError:
    return InputError(
        f"Spark cannot read {location}: it needs a connector for {location.address.scheme}://, with credentials in "
        "its own settings and none in the URI. Add one with spark-submit --packages (for s3a://, "
        "org.apache.hadoop:hadoop-aws). Without one, only a Parquet file or folder on S3 can be read."
    )


def read_listed(spark: SparkSession, location: Location) -> DataFrame:
    from pyarrow import dataset

    if location.address.scheme not in s3.SCHEMES:
        raise no_connector(location)
    ship(spark)
    access = Access.to_s3(*s3.connection(location.address))
    try:
        system, path = access.open(f"s3://{location.address.authority}{quote(location.path)}")
        found = dataset.dataset(path.rstrip("/"), filesystem=system, format="parquet", partitioning="hive")
        uris, stored = [f"s3://{quote(file)}" for file in found.files], found.schema
        splits = plan(uris, Limits.of(spark).tasks, access)
    except (OSError, pa.ArrowException, NotDirect) as error:
        raise InputError(f"Cannot read {location} as Parquet: {access.hidden(redact(str(error)))}") from None
    schema = spark_schema(stored)
    wanted = to_arrow_schema(schema)

    def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for index in [index for batch in batches for index in batch["id"].to_pylist()]:
            yield from read_as([extent for piece in splits[index] for extent in piece], stored, wanted)

    frame = spark.range(0, len(splits), 1, len(splits)).mapInArrow(each, schema)
    listed[frame] = uris, access
    return frame
