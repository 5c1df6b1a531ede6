"""A table, and the columns and SQL expressions that a job takes from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

import pyarrow as pa
from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparklr.data.names import Names
from sparklr.errors import InputError, suggestion
from sparklr.export.sql_text import quoted
from sparklr.spark.comparisons import Comparison
from sparklr.spark.failures import first_sentences
from sparklr.spark.formats.opened import Table
from sparklr.spark.formats.parquet_table import ParquetTable
from sparklr.spark.formats.plain import PlainCsv
from sparklr.spark.parquet.files import Extent
from sparklr.spark.parquet.schema import arrow_type
from sparklr.spark.sql import words_in


class Kind(StrEnum):
    NUMBER = "numeric"
    TEXT = "text"
    BOOLEAN = "boolean"
    VECTOR = "a vector"
    TIME = "a date or time"
    OTHER = "of a type that cannot be a feature"


def kind_of(data_type: T.DataType) -> Kind:
    if isinstance(data_type, T.NumericType | T.NullType):
        return Kind.NUMBER
    if isinstance(data_type, T.StringType | T.CharType | T.VarcharType):
        return Kind.TEXT
    if isinstance(data_type, T.BooleanType):
        return Kind.BOOLEAN
    if isinstance(data_type, T.DateType | T.TimestampType | T.TimestampNTZType):
        return Kind.TIME
    numbers = isinstance(data_type, T.ArrayType) and isinstance(data_type.elementType, T.NumericType)
    return Kind.VECTOR if numbers or is_vector(data_type) else Kind.OTHER


def is_vector(data_type: T.DataType) -> bool:
    return type(data_type).__name__ == "VectorUDT"


@dataclass(frozen=True)
class Selection:
    """Callers name columns as their settings or their model do; binding to the table's spelling is here."""

    frame: DataFrame
    # But for `derived`, the frame may be a bare scan of files that tasks can read, or split, for themselves.
    parquet: list[Extent] | None = None
    plain: PlainCsv | None = None
    # Each expression that was asked for: the column that was appended for it, and those it refers to.
    derived: dict[str, tuple[str, list[str]]] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table) -> "Selection":
        return cls(table.frame, table.direct if isinstance(table, ParquetTable) else None, table.plain)

    @property
    def spark(self) -> SparkSession:
        return self.frame.sparkSession

    @cached_property
    def _fields(self) -> list[T.StructField]:
        return self.frame.schema.fields

    @cached_property
    def _names(self) -> Names:
        return Names([column.name for column in self._fields])

    @property
    def names(self) -> list[str]:
        """The table's own columns."""
        return [column.name for column in self._fields[: len(self._fields) - len(self.derived)]]

    def has(self, name: str) -> bool:
        return name in self.derived or name in self._names

    def position(self, name: str, role: str = "column") -> int:
        return self._names.position(self.derived[name][0] if name in self.derived else name, role)

    def field(self, name: str, role: str = "column") -> T.StructField:
        return self._fields[self.position(name, role)]

    def kind(self, name: str, role: str = "column") -> Kind:
        return kind_of(self.field(name, role).dataType)

    def sources(self, name: str) -> list[str]:
        """The table's columns that a column or expression is made from."""
        return self.derived[name][1] if name in self.derived else [self.field(name).name]

    def where(self, condition: str | None) -> "Selection":
        if condition is None:
            return self
        with_flag = self.with_expression(condition, "`where` condition")
        if with_flag.kind(condition) is not Kind.BOOLEAN:
            raise InputError(f'`where` should be a condition, such as "year = 2013", but {condition!r} is not.')
        flag = with_flag.field(condition).name
        kept = with_flag.frame.filter(F.col(quoted(flag)))
        return Selection(kept if with_flag is self else kept.drop(flag), derived=self.derived)

    def with_expression(self, text: str, role: str) -> "Selection":
        """Make ``text`` usable as a column's name. In an expression, NaN counts as missing."""
        if self.has(text):
            return self
        if re.fullmatch(r"\w+", text) and text.lower() not in ("true", "false"):
            self.position(text, f"{role} column")
        alias, used = f"_sparklr_{len(self._fields)}", self._mentioned(text)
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
            cause = first_sentences(str(error))
            hint = "" if "Did you mean" in cause else suggestion(text, self.names)
            raise InputError(f"The {role} {text!r} is neither a column nor valid SQL: {cause}{hint}") from None
        return replace(self, frame=frame, derived=self.derived | {text: (alias, used)})

    def _mentioned(self, text: str) -> list[str]:
        words = words_in(text)
        return [name for name in self.names if name.casefold() in words]

    def by_position(self) -> DataFrame:
        """The frame with its columns named c0, c1, ..., which no spelling or repetition can confuse."""
        return self.frame.toDF(*(f"c{index}" for index in range(len(self._fields))))

    def for_arrow(self, names: Sequence[str]) -> DataFrame:
        """Just these columns, in this order, in types that can cross from the JVM as Arrow."""
        positions = [self.position(name) for name in names]
        if not any(is_vector(self._fields[position].dataType) for position in positions):
            # One call for any number of columns: building each as an object costs a round trip to the JVM.
            return self.by_position().selectExpr(*(f"c{p} as v{index}" for index, p in enumerate(positions)))
        columns = [
            arrow_column(F.col(f"c{p}"), self._fields[p].dataType).alias(f"v{i}") for i, p in enumerate(positions)
        ]
        return self.by_position().select(*columns)

    def comparisons(self, names: Sequence[str]) -> dict[str, Comparison]:
        """Those of the expressions among ``names`` that tasks can work out."""
        found = (
            Comparison.parse(text, used[0], self.field(used[0]).dataType.simpleString())
            for text, (_, used) in self.derived.items()
            if text in names and len(used) == 1
        )
        return {comparison.name: comparison for comparison in found if comparison is not None}

    def stored(self, names: Sequence[str]) -> pa.Schema | None:
        """The table's own columns, as Spark types them, if tasks can work out all of ``names`` from those."""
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
