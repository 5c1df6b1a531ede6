"""Tables whose files store a column in a way that Spark cannot read as the table's type.

pandas writes whole numbers as doubles on a day that has a gap, no type at all for a column of None, and times in
nanoseconds or microseconds by its version. Spark reads the files of each kind as they are, and converts in SQL.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparklr.export import sql_text as sql
from sparklr.spark.parquet.footers import distinct
from sparklr.spark.parquet.frames import checking_reader, literal
from sparklr.spark.parquet.partitions import Partitioning
from sparklr.spark.parquet.schema import in_nanoseconds, spark_type, wider


@dataclass(frozen=True)
class _Conversion:
    name: str
    stored: T.DataType
    sql: str


def read_mixture(
    spark: SparkSession, pattern: str, layout: Partitioning, stored: Mapping[str, pa.Schema], schema: T.StructType
) -> DataFrame:
    """Read the files of each kind apart. ``stored`` is the schema of each file, and ``schema`` is the table's."""
    partitions = {name.lower() for name in layout.columns}
    fields = {field.name.lower(): field for field in schema if field.name.lower() not in partitions}
    needed = {id(held): frozenset(_conversions(held, fields)) for held in distinct(stored)}
    groups: dict[frozenset[_Conversion], list[str]] = defaultdict(list)
    for uri, held in stored.items():
        groups[needed[id(held)]].append(literal(unquote(uri)))
    if len(groups) == 1:
        return _converted(checking_reader(spark), [pattern], schema, *groups)
    base = {"basePath": layout.base} if layout.columns else {}
    frames = [_converted(checking_reader(spark).options(**base), paths, schema, key) for key, paths in groups.items()]
    return reduce(lambda first, second: first.union(second), frames)


def _converted(
    reader: DataFrameReader, paths: list[str], schema: T.StructType, conversions: frozenset[_Conversion]
) -> DataFrame:
    changed = {conversion.name: T.StructField(conversion.name, conversion.stored) for conversion in conversions}
    frame = reader.schema(T.StructType([changed.get(field.name, field) for field in schema])).parquet(*paths)
    return frame.withColumns({each.name: F.expr(each.sql) for each in conversions}) if conversions else frame


def _conversions(held: pa.Schema, fields: Mapping[str, T.StructField]) -> Iterator[_Conversion]:
    """Types that have nothing in common are left alone. Spark names the file and the column if a run uses it."""
    for column in held:
        if (field := fields.get(column.name.lower())) is None:
            continue
        name, kind = field.name, field.dataType
        if column.type == pa.null():
            # A null of the column's type, whatever that is. The optimiser sees that nothing need be read.
            yield _Conversion(name, kind, f"if(false, {sql.column(name)}, null)")
        elif in_nanoseconds(column.type) and isinstance(kind, T.TimestampType | T.TimestampNTZType):
            yield _Conversion(name, T.LongType(), _from_nanoseconds(field))
        elif column.type == pa.float16() and isinstance(kind, T.FloatType | T.DoubleType):
            yield _Conversion(name, T.BinaryType(), _from_half_precision(field))
        elif isinstance(own := spark_type(column.type), T.NumericType) and own != kind == wider(own, kind):
            yield _Conversion(name, own, _widened(field, own))


def _from_nanoseconds(field: T.StructField) -> str:
    microseconds = f"({sql.column(field.name)} div 1000)"
    if isinstance(field.dataType, T.TimestampType):
        return f"timestamp_micros({microseconds})"
    return f"timestamp_ntz '1970-01-01 00:00:00' + interval '0.000001' second * {microseconds}"


def _from_half_precision(field: T.StructField) -> str:
    """Two bytes, the lower first: a sign, five bits of exponent and ten of fraction."""
    name = sql.column(field.name)
    bits = f"int(conv(concat(hex(substring({name}, 2, 1)), hex(substring({name}, 1, 1))), 16, 10))"
    exponent, fraction = f"(shiftright({bits}, 10) & 31)", f"({bits} & 1023)"
    size = (
        f"case {exponent} when 0 then {fraction} * pow(2, -24) "
        f"when 31 then double(if({fraction} = 0, 'Infinity', 'NaN')) "
        f"else (1024 + {fraction}) * pow(2, {exponent} - 25) end"
    )
    return f"cast(if({bits} >= 32768, -1, 1) * {size} as {field.dataType.simpleString()})"


def _widened(field: T.StructField, own: T.DataType) -> str:
    name = sql.column(field.name)
    cast = f"cast({name} as {field.dataType.simpleString()})"
    if (own, field.dataType) != (T.LongType(), T.DoubleType()):
        return cast
    fault = f"Column {field.name!r} holds doubles in some files and, in others, integers that a double would round."
    # Spark 3.5 gives a raised error no class, by which `failures` would know it.
    refusal = f"raise_error({sql.string(f'[FAILED_READ_FILE] {fault}')})"
    return f"if({name} not between -{2**53} and {2**53}, {refusal}, {cast})"
