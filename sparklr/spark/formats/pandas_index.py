"""The column that pandas recorded as its index in a Parquet file."""

from contextlib import suppress
from dataclasses import replace

from pyspark.sql import functions as F

from sparklr.export.sql_text import quoted
from sparklr.spark.parquet.footers import read_schemas
from sparklr.spark.parquet.frames import Scan
from sparklr.tables.base import NAMED_INDEX


def with_index_marked(scan: Scan) -> Scan:
    """Mark an index of one level that has a name. Several levels are the keys of groups, and so are features."""
    names = []
    with suppress(OSError, ValueError):  # the driver may not see the file, and the tasks report one that is damaged
        for schema in read_schemas((scan.direct or [])[:1]).values():
            names = (schema.pandas_metadata or {}).get("index_columns", [])
    if len(names) != 1 or names[0] not in scan.frame.columns or names[0].startswith("__index_level_"):
        return scan
    marked = F.col(quoted(names[0])).alias(names[0], metadata={NAMED_INDEX: True})
    columns = [marked if name == names[0] else F.col(quoted(name)) for name in scan.frame.columns]
    return replace(scan, frame=scan.frame.select(*columns))
