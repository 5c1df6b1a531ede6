"""ORC files, with the columns of them all."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparklr.spark.formats.source import Source
from sparklr.spark.parquet.frames import literal
from sparklr.spark.parquet.schema import wider


def read_orc(source: Source) -> DataFrame:
    try:
        frame = source.spark.read.orc(source.pattern, mergeSchema=True)
        _ = frame.schema  # Spark Connect opens nothing until asked
        return frame
    except Exception as error:
        if "merg" not in str(error).lower():
            raise
    # Spark would convert every file to the types of one, and so cut 1.5 to 1.
    frame = source.spark.read.orc(source.pattern)
    with ThreadPoolExecutor(8) as pool:
        schemas = pool.map(lambda uri: source.spark.read.orc(literal(unquote(uri))).schema, frame.inputFiles())
        fields = {field.name.lower(): field for field in frame.schema}
        for field in (field for schema in schemas for field in schema):
            first = fields.get(field.name.lower(), field)
            fields[field.name.lower()] = T.StructField(first.name, _holding(first.dataType, field.dataType))
    return source.spark.read.schema(T.StructType(list(fields.values()))).orc(source.pattern)


def _holding(first: T.DataType, second: T.DataType) -> T.DataType:
    """Return the wider of two numbers' types. Other plain values that clash are read as text."""
    agreed = wider(first, second) == wider(second, first)
    plain = isinstance(first, T.AtomicType) and isinstance(second, T.AtomicType)
    return wider(first, second) if agreed or not plain else T.StringType()
