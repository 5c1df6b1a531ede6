"""Reading the schemas in Parquet footers on the driver."""

import io
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from sparklr.errors import InputError
from sparklr.spark.parquet.files import Extent
from sparklr.spark.parquet.plan import pool_for
from sparklr.storage.location import redact

# A file ends with its footer, the footer's length as four bytes with the lowest first, and "PAR1".
_FOOTER_LENGTH = " + ".join(
    f"cast(conv(hex(substring(content, {place - 8}, 1)), 16, 10) as bigint) * {256**place}" for place in range(4)
)


def read_schemas(files: Sequence[Extent]) -> dict[str, pa.Schema]:
    """Return the schema at each URI, in order. Files of no bytes have none."""
    with pool_for(files) as pool:
        return _shared(zip((file.uri for file in files), pool.map(_schema_of, files), strict=True))


def read_schemas_through(spark: SparkSession, paths: Sequence[str]) -> dict[str, pa.Schema]:
    """Return the schemas of files that only Spark can open. Its tasks load each file, and send back the end."""
    whole = spark.read.format("binaryFile").load(list(paths))
    length = f"cast(least({_FOOTER_LENGTH} + 8, length) as int)"
    ends = whole.selectExpr("_metadata.file_path", f"substring(content, -{length})").toLocalIterator()
    return dict(sorted(_shared((uri, _parsed(io.BytesIO(b"PAR1" + end), unquote(uri))) for uri, end in ends).items()))


def distinct(schemas: Mapping[str, pa.Schema]) -> list[pa.Schema]:
    """Return each different schema once."""
    return list({id(schema): schema for schema in schemas.values()}.values())


def _schema_of(file: Extent) -> pa.Schema | None:
    system, path = file.access.open(file.uri)
    with system.open_input_file(path) as opened:
        return _parsed(opened, file.name) if opened.size() else None


def _parsed(file: object, name: str) -> pa.Schema:
    try:
        opened = pq.ParquetFile(file, coerce_int96_timestamp_unit="us")
        schema = opened.schema_arrow
    except (OSError, pa.ArrowException) as error:
        cause = redact(str(error)).strip().rstrip(".")
        raise InputError(f"Cannot read {redact(name)} as parquet: {cause}. Restore the file, or remove it.") from None
    if not any(map(pa.types.is_timestamp, schema.types)):
        return schema
    # PyArrow gives INT96 no time zone, but Spark takes it for an instant.
    paths = opened.reader.column_paths
    old = {
        path[0] for n, path in enumerate(paths) if len(path) == 1 and opened.schema.column(n).physical_type == "INT96"
    }
    fields = [field.with_type(pa.timestamp("us", "UTC")) if field.name in old else field for field in schema]
    return pa.schema(fields, schema.metadata)


def _shared(schemas: Iterable[tuple[str, pa.Schema | None]]) -> dict[str, pa.Schema]:
    """Equal schemas become one object, since a table may have many wide files."""
    kept: list[pa.Schema] = []
    by_uri = {}
    for uri, schema in schemas:
        if schema is not None:
            by_uri[uri] = next(filter(schema.equals, reversed(kept)), schema)
            if by_uri[uri] is schema:
                kept.append(schema)
    return by_uri
