"""What every reader returns."""

from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame

from sparklr.spark.formats.plain import PlainCsv
from sparklr.spark.parquet.files import Extent


@dataclass(frozen=True)
class Table:
    frame: DataFrame
    format: str
    remembered: dict[str, Any] = field(default_factory=dict)  # JSON that says how to read another file alike
    plain: PlainCsv | None = None
    direct: list[Extent] | None = None  # the Parquet files, if tasks may read them for themselves
