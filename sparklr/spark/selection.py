"""A table, and the columns and SQL expressions that a job takes from it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparklr.data.names import Names
from sparklr.data.spec import ModelSpec
from sparklr.errors import InputError, suggestion
from sparklr.export import sql
from sparklr.export.sql_text import quoted
from sparklr.spark.comparisons import Comparison
from sparklr.spark.compat import ParquetScan, parquet_scan
from sparklr.spark.failures import explained, first_sentences
from sparklr.spark.formats import opened
from sparklr.spark.parquet.files import Extent, NotDirect, access_for
from sparklr.spark.parquet.partitions import folder_values, segments
from sparklr.spark.parquet.schema import arrow_type
from sparklr.spark.window import TimeRange, Window, time_ranges
from sparklr.tables.base import Kind, Table

if TYPE_CHECKING:
    from sparklr.spark.passes.blocks import SparkBlocks

# The function that counts a type's units since 1970, and the microseconds in one.
_SINCE_EPOCH = {"timestamp": ("unix_micros", 1), "date": ("unix_date", 86_400 * 10**6)}


def kind_of(data_type: T.DataType) -> Kind:
    return Kind.of(data_type.simpleString())


def is_vector(data_type: T.DataType) -> bool:
    return type(data_type).__name__ == "VectorUDT"


@dataclass(frozen=True)
class Selection(Table):
    """A Spark DataFrame as a table."""

    frame: DataFrame
    # But for `derived`, the frame may be a bare scan of files that tasks can read, or split, for themselves.
    parquet: list[Extent] | None = None
    plain: opened.TextRows | None = None
    derived: Mapping[str, tuple[str, list[str]]] = field(default_factory=dict)
    remembered: dict[str, Any] = field(default_factory=dict)
    _footers: dict[str, list[TimeRange]] = field(default_factory=dict)  # by column; shared with derived selections

    @classmethod
    def of(cls, table: opened.Table) -> "Selection":
        return cls(table.frame, table.direct, table.plain, remembered=table.remembered)

    @property
    def spark(self) -> SparkSession:
        return self.frame.sparkSession

    @cached_property
    def _fields(self) -> list[T.StructField]:
        return self.frame.schema.fields

    @cached_property
    def all_names(self) -> list[str]:
        return [column.name for column in self._fields]

    def field(self, name: str, role: str = "column") -> T.StructField:
        return self._fields[self.position(name, role)]

    def sql_type(self, name: str, role: str = "column") -> str:
        return self.field(name, role).dataType.simpleString()

    def marks(self, position: int) -> Collection[str]:
        return self._fields[position].metadata

    def is_all_missing(self, name: str) -> bool:
        """Run a job, which ends at the first value. Parquet stores a column of nothing but nulls as integers."""
        if self.frame.isStreaming:
            return False
        missing = sql.missing(f"c{self.position(name)}", self.kind(name) is Kind.NUMBER)
        with explained():
            return self.by_position().where(f"not {missing}").isEmpty()

    def time_ranges(self, name: str) -> list[TimeRange]:
        """Return what the Parquet footers tell of a column of times, or raise `NotDirect`."""
        column = self.spelling(name)
        if name in self.derived or not self.parquet:
            raise NotDirect("the times are not stored in Parquet files")
        if column not in self._footers:
            self._footers[column] = time_ranges(self.parquet, column)
        return self._footers[column]

    def time_bounds(self, name: str) -> list[tuple[float, float]]:
        if name in self.derived:
            return []
        with suppress(NotDirect):
            ranges = self.time_ranges(name) if self.parquet else time_ranges(self._input_files(), self.spelling(name))
            return [(group.earliest, group.latest) for group in ranges]
        return []

    def latest_time(self, name: str, label: str) -> float | None:
        function, unit = _SINCE_EPOCH.get(self.sql_type(name), (None, 1))
        if function is None or ((self.parquet or self.plain) and self.stored([name, label]) is not None):
            return None
        unlabelled = sql.missing(f"c{self.position(label)}", self.kind(label) is Kind.NUMBER)
        with explained():
            rows = self.by_position().where(f"not {unlabelled}")
            [[latest]] = rows.selectExpr(f"{function}(max(c{self.position(name)}))").collect()
        return None if latest is None else float(latest * unit)

    def _input_files(self) -> list[Extent]:
        """List the Parquet files under the query, with their folders' values as text."""
        if not isinstance(parquet_scan(self.frame), ParquetScan):
            return []
        uris = self.frame.inputFiles()
        if (access := access_for(self.spark, uris)) is None:
            return []
        folders = ([name for name in segments(uri)[:-1] if "=" in name] for uri in uris)
        return [Extent(uri, None, 0, access, folder_values(names)) for uri, names in zip(uris, folders, strict=True)]

    def within(self, window: Window | None) -> Self:
        """Filter the rows by time, in a way that lets Spark skip partitions, row groups and pages."""
        if window is None:
            return self
        condition = window.condition(quoted(self.spelling(window.column)), self.sql_type(window.column))
        return replace(self, frame=self.frame.filter(condition), parquet=None, plain=None)

    def blocks(self, spec: ModelSpec, once: bool = False) -> "SparkBlocks":
        from sparklr.spark.passes.blocks import SparkBlocks  # which imports this module

        return SparkBlocks(self, spec, once)

    def _filtered(self, with_flag: Self, flag: str) -> Self:
        kept = with_flag.frame.filter(F.col(quoted(flag)))
        return replace(self, frame=kept if with_flag is self else kept.drop(flag), parquet=None, plain=None)

    def _with_field(self, name: str, path: list[str]) -> Self:
        data_type = self.field(path[0]).dataType
        for part in path[1:]:
            fields = data_type.fields if isinstance(data_type, T.StructType) else []
            data_type = fields[Names([each.name for each in fields]).position(part, f"field of {path[0]!r}")].dataType
        return super()._with_field(name, path)

    def _appended(self, text: str, role: str, alias: str, used: list[str]) -> Self:
        floats = [name for name in used if isinstance(self.field(name).dataType, T.FloatType | T.DoubleType)]
        originals = {f"{alias}_{index}": F.col(quoted(name)) for index, name in enumerate(floats)}
        cleaned = {name: F.when(~F.isnan(quoted(name)), F.col(quoted(name))) for name in floats}
        try:
            frame = (self.frame.withColumns(originals | cleaned) if floats else self.frame).withColumn(
                alias, F.expr(text)
            )
            if floats:
                frame = frame.withColumns(dict(zip(floats, map(F.col, originals), strict=True))).drop(*originals)
            _ = frame.schema
        except (AnalysisException, ParseException) as error:
            # In our own messages, backticks mark settings.
            cause = first_sentences(str(error)).replace("`", "'")
            hint = "" if "Did you mean" in cause else suggestion(text, self.names)
            raise InputError(f"The {role} {text!r} is neither a column nor valid SQL: {cause}{hint}") from None
        return replace(self, frame=frame, derived={**self.derived, text: (alias, used)})

    def by_position(self) -> DataFrame:
        """Return the frame with its columns named c0, c1, ..., which no spelling or repetition can confuse."""
        return self.frame.toDF(*(f"c{index}" for index in range(len(self._fields))))

    def for_arrow(self, names: Sequence[str], leading: Sequence[Column | str] = ()) -> DataFrame:
        """Return just these columns, in types that can cross from the JVM as Arrow.

        Before them come any ``leading`` columns, or SQL expressions over ``by_position``.
        """
        columns = list(leading)
        for position in map(self.position, names):
            name, data_type = f"c{position}", self._fields[position].dataType
            columns.append(arrow_column(F.col(name), data_type) if is_vector(data_type) else name)
        if all(isinstance(column, str) for column in columns):
            # One call for any number of columns: building each as an object costs a round trip to the JVM.
            return self.by_position().selectExpr(*(f"{column} as v{index}" for index, column in enumerate(columns)))
        built = (F.expr(column) if isinstance(column, str) else column for column in columns)
        return self.by_position().select(*(column.alias(f"v{index}") for index, column in enumerate(built)))

    def comparisons(self, names: Sequence[str]) -> dict[str, Comparison]:
        """Return those of the expressions among ``names`` that tasks can work out."""
        parsed = (
            Comparison.parse(text, used[0], self.sql_type(used[0]))
            for text, (_, used) in self.derived.items()
            if text in names and len(used) == 1
        )
        return {comparison.name: comparison for comparison in parsed if comparison is not None}

    def stored(self, names: Sequence[str]) -> pa.Schema | None:
        """Return the table's own columns, as Spark types them, if tasks can work out all of ``names`` from those."""
        comparisons = self.comparisons(names)
        names = list(dict.fromkeys(comparisons[name].column if name in comparisons else name for name in names))
        fields = [self.field(name) for name in names]
        if [column.name for column in fields] != names:
            return None
        return pa.schema([(column.name, arrow_type(column.dataType)) for column in fields])


def arrow_column(column: Column, data_type: T.DataType) -> Column:
    if not is_vector(data_type):
        return column
    vector = F.unwrap_udt(column)
    # Spark's Arrow writer is several times slower on a null array than on an empty one.
    indices = F.coalesce(vector["indices"], F.array().cast("array<int>")).alias("indices")
    fields = vector["type"].alias("type"), vector["size"].alias("size"), indices, vector["values"].alias("values")
    # A struct is never null of itself, and a null Vector would pass for one of zeros.
    return F.when(column.isNotNull(), F.struct(*fields))
