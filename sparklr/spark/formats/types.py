"""Inferring each text column's type, decimal mark and order of dates from the kinds of all its cells."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pyspark.sql import types as T

from sparklr.errors import InputError, keyword
from sparklr.spark.formats.cells import BLANKS, CellCounts, Conversion, Kind
from sparklr.spark.formats.options import Expected, ReadOptions

NULL_VALUES = ("NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "?", "\\N", "#N/A", "<NA>", "NaT")
# Among words these are answers, as in "None" for a garage. Among numbers they can only be gaps.
NULL_UNLESS_TEXT = ("None", "none", "na", "n.a.", "Null", "NAN", ".")

# For each decimal mark, the cells that prove it, and those that then have thousands separators.
_PROOF = {".": {Kind.POINT, Kind.GROUPS_POINT, Kind.COMMAS}, ",": {Kind.COMMA, Kind.GROUPS_COMMA, Kind.POINTS}}
_THOUSANDS = {".": {Kind.ONE_COMMA, Kind.COMMAS}, ",": {Kind.ONE_POINT, Kind.POINTS}, None: set()}
_GROUPED = {Kind.SPACED, Kind.POINTS, Kind.COMMAS, Kind.GROUPS_POINT, Kind.GROUPS_COMMA}
_WHOLE = {Kind.WHOLE, Kind.ZERO_LED, Kind.SPACED}
_DOUBTFUL = {Kind.ONE_POINT, Kind.ONE_COMMA}
_NUMBERS = {*_WHOLE, Kind.HUGE, Kind.EXPONENT, *_DOUBTFUL, *_PROOF["."], *_PROOF[","]}
_ORDERS = {True: Kind.DAY_FIRST, False: Kind.MONTH_FIRST}
_DATES = {Kind.DATE, Kind.EITHER_FIRST, Kind.SHORT_YEAR, *_ORDERS.values()}

_DECIMAL = T.DecimalType(38, 0)  # the widest that Spark has
_SPARK_TYPES = {
    "long": T.LongType(),
    "double": T.DoubleType(),
    "decimal": _DECIMAL,
    "boolean": T.BooleanType(),
    "date": T.DateType(),
    "timestamp": T.TimestampType(),
    "string": T.StringType(),
}
# A column may change type between files, as long as it keeps its meaning.
_FITS = {"long": _NUMBERS, "double": _NUMBERS, "boolean": {Kind.BOOLEAN}, "date": _DATES, "timestamp": _DATES}
_STRAY_SHARE = 0.1


@dataclass(frozen=True)
class TextColumn:
    name: str
    type: str | None  # None when no cell has a value
    conversion: Conversion
    na_is_level: bool = False
    thousands: bool = False  # whether any cell has a thousands separator

    def field(self, metadata: dict[str, Any] | None = None) -> T.StructField:
        return T.StructField(self.name, _SPARK_TYPES[self.type or "string"], metadata=metadata)


class Ambiguous(Exception):
    """A column can be read in two ways, or in none. The message continues "The column has ..."."""


@dataclass(frozen=True)
class Conventions:
    """How one file writes numbers and dates. A setting decides first, then the column, then the file or training."""

    columns: Sequence[CellCounts]
    options: ReadOptions
    remembered: Mapping[str, Any]
    delimiter: str | None  # None for JSON

    def decimal(self, name: str, cells: CellCounts) -> str | None:
        """Return the decimal mark of a column of numbers, or None if nothing shows it and nothing needs it."""
        proven = [mark for mark, kinds in _PROOF.items() if kinds & cells.kinds]
        if (given := self.options.decimal) and (wrong := set(proven) - {given}):
            raise Ambiguous(f"{cells.example(_PROOF[wrong.pop()])!r}, but `decimal` is {given!r}. Leave that out")
        if len(proven) > 1:
            point, comma = (cells.example(kinds) for kinds in _PROOF.values())
            raise Ambiguous(f"both {point!r} and {comma!r}. Write all its numbers with the same decimal mark")
        mark = given or next(iter(proven), None) or self._decimal_from_elsewhere(name, cells.kinds)
        if mark is None and cells.kinds & _DOUBTFUL:
            raise Ambiguous(
                f"{cells.example(_DOUBTFUL)!r}, which is ambiguous: its separator may mark thousands or decimals. "
                "Give the file's decimal mark with `decimal='.'` or `decimal=','`"
            )
        return mark

    def _decimal_from_elsewhere(self, name: str, kinds: set[Kind]) -> str | None:
        trained = self._trained_marks.get(name)
        # Training may have shown that this file's columns differ, which a few of its rows do not.
        if trained and self._marks <= set(self._trained_marks.values()):
            if self._marks == {trained} or self.remembered.get("thousands") or not kinds & _THOUSANDS[trained]:
                return trained
        elif len(self._marks) == 1:
            return next(iter(self._marks))
        elif kinds & _DOUBTFUL == {Kind.ONE_POINT}:
            # Semicolons are the habit where points mark thousands, and so is 950 beside 4.418.
            usual = self.delimiter != ";" and not (self._marks or kinds & _WHOLE)
            trained_so = self.remembered.get("decimal_comma") is False
            return "." if usual or trained_so or self.delimiter in (",", None) else None
        return None

    @cached_property
    def _marks(self) -> set[str]:
        numeric = [cells for cells in self.columns if cells.kinds <= _NUMBERS]
        return {mark for mark, kinds in _PROOF.items() if any(kinds & cells.kinds for cells in numeric)}

    @cached_property
    def _trained_marks(self) -> Mapping[str, str]:
        """A file with another separator came from another program, so training says nothing of its numbers."""
        if self.remembered.get("decimal_comma") and self.delimiter != ",":  # as release 0.1 wrote it
            return dict.fromkeys(self.remembered["types"], ",")
        return self.remembered.get("decimal", {}) if self.remembered.get("delimiter") == self.delimiter else {}

    def day_first(self, name: str, cells: CellCounts) -> bool | None:
        """Return the order of a column of dates, or None if nothing shows it and nothing needs it."""
        if Kind.SHORT_YEAR in cells.kinds:
            raise Ambiguous(
                f"dates such as {cells.example([Kind.SHORT_YEAR])!r}, which are ambiguous: the year has two "
                "digits. Write them as 2024-01-31"
            )
        proven = [order for order, kind in _ORDERS.items() if kind in cells.kinds]
        if len(proven) > 1:
            first, second = (cells.example([kind]) for kind in _ORDERS.values())
            raise Ambiguous(f"dates with the day first, {first!r}, and the month first, {second!r}. Write them alike")
        if (given := self.options.day_first) is not None and proven == [not given]:
            flag = keyword("day_first", given)
            raise Ambiguous(f"the date {cells.example([_ORDERS[not given]])!r}, against {flag}. Leave that out")
        trained = self.remembered.get("day_first", {}).get(name)
        order = next((order for order in (given, *proven, trained) if order is not None), None)
        if order is None and Kind.EITHER_FIRST in cells.kinds:
            raise Ambiguous(
                f"dates such as {cells.example([Kind.EITHER_FIRST])!r}, which are ambiguous: no day is over 12, so "
                "the day or the month may come first. Say which with `day_first=True` or `day_first=False`"
            )
        return order


def all_nulls(given: Sequence[str] | None) -> tuple[str, ...]:
    return (*NULL_VALUES, *NULL_UNLESS_TEXT) if given is None else tuple(text.strip() for text in given)


@dataclass(frozen=True)
class TypeInference:
    """The rules that give each text column of one table its type."""

    source: str
    conventions: Conventions
    expected: Expected
    given_nulls: Sequence[str] | None = None

    def column(self, position: int, name: str) -> TextColumn:
        wanted, cells = self.expected.type_of(name), self.conventions.columns[position]
        unknown = self.expected.scoring and wanted is None
        lenient = name not in self.expected.numeric and (unknown or self.expected.may_be_text(name))
        kinds = cells.kinds
        if wanted == "string" or not (kinds or wanted):
            return self._text(position, name, wanted)
        if not wanted and cells.gaps.intersection(self.expected.levels.get(name.casefold(), ())):
            return self._text(position, name, "string")  # classes such as 1, 2 and N/A
        candidates = ("long", "boolean") if wanted == "number" else (wanted,) if wanted else _FITS
        fitting = next((candidate for candidate in candidates if kinds <= _FITS[candidate]), None)
        lossy_as_number = Kind.HUGE in kinds or (lenient and Kind.ZERO_LED in kinds)
        if lossy_as_number and kinds <= {Kind.HUGE, *_WHOLE}:
            if not wanted or (lenient and self.expected.copied):
                return self._text(position, name, "string")  # keys, which would be rounded or lose their zeros
            if wanted in ("long", "number") and 0 < cells.longest <= _DECIMAL.precision:
                return TextColumn(name, "decimal", Conversion(position, all_nulls(self.given_nulls)))
        try:
            if fitting:
                return self._converted(position, name, fitting)
        except Ambiguous as ambiguous:
            if not lenient:
                otherwise = "" if wanted else " You can also name the column in `exclude` or `categorical`."
                raise InputError(f"Column {name!r} of {self.source} has {ambiguous}.{otherwise}") from None
        if not lenient:
            self._refuse_text(position, name, wanted)
        return self._text(position, name, "string")

    def remembered(self, columns: Sequence[TextColumn]) -> dict[str, Any]:
        """Return what another file needs in order to be read alike, however few its rows."""
        conversions = {column.name: column.conversion for column in columns}
        return {
            "types": {column.name: column.type for column in columns if column.type},
            "na_is_level": [column.name for column in columns if column.na_is_level],
            "delimiter": self.conventions.delimiter,
            "decimal": {name: conversion.decimal for name, conversion in conversions.items() if conversion.decimal},
            "thousands": any(column.thousands for column in columns),
            "day_first": {name: r.day_first for name, r in conversions.items() if r.day_first is not None},
        }

    def _converted(self, position: int, name: str, type_: str) -> TextColumn:
        cells, nulls = self.conventions.columns[position], all_nulls(self.given_nulls)
        if _FITS[type_] is _DATES:
            conversion = Conversion(position, nulls, day_first=self.conventions.day_first(name, cells))
            return TextColumn(name, "timestamp" if cells.has_clock else type_, conversion)
        if type_ == "boolean":
            return TextColumn(name, type_, Conversion(position, nulls))
        mark = self.conventions.decimal(name, cells)
        type_ = type_ if cells.kinds <= _WHOLE | _THOUSANDS[mark] else "double"
        thousands = bool(cells.kinds & (_GROUPED | _THOUSANDS[mark]))
        return TextColumn(name, type_, Conversion(position, nulls, mark), thousands=thousands)

    def _refuse_text(self, position: int, name: str, wanted: str | None) -> None:
        cells = self.conventions.columns[position]
        if wanted:
            fitting = _FITS.get(wanted, _NUMBERS)
            held = "numbers" if fitting is _NUMBERS else f"{wanted}s"
            raise InputError(
                f"Column {name!r} held {held} in training, but {self._cells(cells, cells.kinds - fitting)}. "
                "Correct the file, or list the value in `null_values` if it means missing."
            )
        if position == 0 and cells.counts[Kind.TOTAL] == 1:
            raise InputError(
                f"{self.source} seems to have a row of totals, {cells.example([Kind.TOTAL])!r}. "
                f"Remove that row, or name {name!r} in `categorical` if it is a real one."
            )
        for what, fitting, similar in (("numbers", _NUMBERS, {Kind.FORMATTED}), ("dates", _DATES, set())):
            if _has_strays(cells, fitting | similar):
                raise InputError(
                    f"Column {name!r} holds {what}, but {self._cells(cells, cells.kinds - fitting)}. "
                    f"Write plain {what}, list the value in `null_values` if it means missing, or name the "
                    "column in `categorical` or `exclude`."
                )

    def _cells(self, cells: CellCounts, kinds: Collection[Kind]) -> str:
        count = cells.count(kinds)
        more = f" and {count - 1:,} more like it" if count > 1 else ""
        return f"{self.source} has {cells.example(kinds)!r}{more} there"

    def _text(self, position: int, name: str, type_: str | None) -> TextColumn:
        # A model that was trained on another format may have levels such as "N/A" and " Private".
        levels = set(self.expected.levels.get(name.casefold(), ()))
        padded = {cell: level for level in sorted(levels) if (cell := level.strip(BLANKS)) not in levels}
        if self.given_nulls is not None:
            return TextColumn(name, type_, Conversion(position, all_nulls(self.given_nulls), padded=padded))
        if name in self.expected.remembered.get("types", {}):
            na_is_level = name in self.expected.remembered.get("na_is_level", ())
        else:
            na_is_level = not levels and self.conventions.columns[position].kinds == {Kind.CODE}
        answers = {*levels, *padded, *["NA"] * na_is_level}
        nulls = [text for text in NULL_VALUES if text not in answers]
        return TextColumn(name, type_, Conversion(position, nulls, padded=padded), na_is_level)


def _has_strays(cells: CellCounts, kinds: set[Kind]) -> bool:
    """Return whether a column is of these kinds, but for a few stray cells or one word that marks missing values."""
    values, words = cells.kinds & kinds, cells.kinds - kinds
    n_values, n_words = cells.count(values), cells.count(words)
    if n_words <= _STRAY_SHARE * (n_values + n_words) or n_words <= 2 < n_values:
        return True
    one_word = len(words) == 1 and not words & cells.varied
    return one_word and (len(values) > 1 or bool(values & cells.varied))
