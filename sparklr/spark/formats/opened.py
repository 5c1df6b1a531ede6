"""An opened table, and the rows of text that it may be converted from."""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_type
from pyspark.sql.types import StructField, StructType, TimestampType

from sparklr.spark.formats.cells import Conversion
from sparklr.spark.formats.splitting import Splitter, TextStatistics
from sparklr.spark.formats.times import UTC
from sparklr.spark.parquet.files import Extent
from sparklr.spark.passes.jobs import over_frame
from sparklr.spark.shipping import ship

_MAX_COLUMN_COUNTS = 1_000_000  # that one pass sends to the driver, over all its tasks


@dataclass(frozen=True)
class TextRows:
    lines: DataFrame  # the rows that the splitter takes, and then any columns that need no conversion
    splitter: Splitter
    conversions: Mapping[str, Conversion] = field(default_factory=dict)

    def statistics(self, nulls: Sequence[str]) -> TextStatistics:
        ship(self.lines.sparkSession)
        count = self.splitter.statistics
        rows = self.lines.select(self.lines.columns[0]).coalesce(max(16, _MAX_COLUMN_COUNTS // self.splitter.width))
        results = over_frame(rows, lambda batches, _: pickle.dumps(count(nulls, batches))).collect()
        return reduce(TextStatistics.merge, (pickle.loads(payload) for _, payload in sorted(results)), count(nulls, []))

    def frame(self, fields: Sequence[StructField]) -> DataFrame:
        """Return these columns, converted, and then the columns that need no conversion."""
        splitter, conversions = self.splitter, [self.conversions[f.name] for f in fields]
        types = [UTC if f.dataType == TimestampType() else to_arrow_type(f.dataType) for f in fields]
        fields = [*fields, *self.lines.schema.fields[1:]]
        # Names go by position, as PySpark takes a dot in one for a field of a struct.
        schema = StructType([StructField(f"_{n}", f.dataType, metadata=f.metadata) for n, f in enumerate(fields)])

        def convert(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                values, is_data = splitter.convert(batch.column(0), conversions, types)
                yield pa.record_batch([*values, *(other.filter(is_data) for other in batch.columns[1:])], schema.names)

        lines = self.lines.toDF(*(f"_{n}" for n in range(len(self.lines.columns))))
        return lines.mapInArrow(convert, schema).toDF(*(f.name for f in fields))


@dataclass(frozen=True)
class Table:
    frame: DataFrame
    format: str
    remembered: dict[str, Any] = field(default_factory=dict)  # JSON that says how to read another file alike
    plain: TextRows | None = None
    direct: list[Extent] | None = None  # the Parquet files, if tasks may read them for themselves
