"""The type of a text column, from the kinds of all its cells, and the SQL that converts it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sparklr.errors import InputError
from sparklr.export.sql_text import string
from sparklr.spark.formats.cells import ZONE, Cells, Kind, Tally
from sparklr.spark.formats.lines import Reading
from sparklr.spark.formats.options import Expected
from sparklr.spark.sql import matches, one_of

NULL_VALUES = ("NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "?", "\\N", "#N/A", "<NA>", "NaT")
# Among words these are answers, as in "None" for a garage. Among numbers they can only be gaps.
NULL_UNLESS_TEXT = ("None", "none", "na", "n.a.", "Null", "NAN", ".")

_POINTS = {Kind.POINT, Kind.POINT_OR_THOUSANDS}
_COMMAS = {Kind.COMMA, Kind.COMMA_OR_THOUSANDS}
_WHOLE = {Kind.WHOLE, Kind.ZERO_LED}
_NUMBERS = {*_WHOLE, Kind.HUGE, *_POINTS, *_COMMAS}
_FITS = {
    "long": _WHOLE,
    "double": _NUMBERS,
    "boolean": {Kind.BOOLEAN},
    "date": {Kind.DATE},
    "timestamp": {Kind.DATE, Kind.TIMESTAMP},
}
# A column may change type between files, as long as it keeps its meaning.
_MAY_BECOME = {
    "long": ("long", "double"),
    "double": ("double",),
    "number": ("long", "double", "boolean"),
    "boolean": ("boolean",),
    "date": ("date", "timestamp"),
    "timestamp": ("timestamp",),
}
_STRAY_SHARE = 0.1


@dataclass(frozen=True)
class Typed:
    name: str
    type: str | None  # None when no cell has a value
    sql: str
    reading: Reading  # the same conversion, for tasks
    na_is_level: bool = False


def all_nulls(given: Sequence[str] | None) -> tuple[str, ...]:
    return (*NULL_VALUES, *NULL_UNLESS_TEXT) if given is None else tuple(text.strip() for text in given)


@dataclass(frozen=True)
class Typing:
    """Decides the columns of one table."""

    source: str
    cells: Cells
    tallies: Sequence[Tally]
    expected: Expected
    default_nulls: bool
    comma_separated: bool = False

    @property
    def decimal_comma(self) -> bool:
        """Whether the file shows that 1,234 is a little over one."""
        numeric = [tally for tally in self.tallies if tally.kinds <= _NUMBERS]
        if any(Kind.COMMA in tally.kinds for tally in numeric):
            return not any(Kind.POINT in tally.kinds for tally in numeric)
        trained_so = self.expected.remembered.get("decimal_comma", False) and not self.comma_separated
        return trained_so and not any(tally.kinds & _POINTS for tally in numeric)

    def column(self, position: int, name: str) -> Typed:
        wanted = self.expected.type_of(name)
        unknown = self.expected.scoring and wanted is None
        lenient = name not in self.expected.numeric and (unknown or self.expected.may_be_text(name))
        kinds = self.tallies[position].kinds
        if wanted == "string" or not (kinds or wanted):
            return self._text(position, name, wanted)
        candidates = _MAY_BECOME[wanted] if wanted else tuple(_FITS)
        found = next((candidate for candidate in candidates if kinds <= _FITS[candidate]), None)
        if found is None:
            if not lenient:
                self._refuse_text(position, name, wanted)
            return self._text(position, name, "string")
        spoilt_by_casting = Kind.HUGE in kinds or (lenient and Kind.ZERO_LED in kinds)
        if not wanted and spoilt_by_casting and kinds <= {Kind.HUGE, *_WHOLE}:
            return self._text(position, name, "string")  # keys, which would be rounded or lose their zeros
        if unclear := self._unclear_separators(kinds):
            if lenient:
                return self._text(position, name, "string")
            raise InputError(
                f"Column {name!r} of {self.source} has {self.cells.example(position, unclear)!r}, whose "
                "separator may mark thousands or decimals. Write numbers without thousands separators and "
                "with a decimal point, or name the column in --categorical or --exclude."
            )
        reading = Reading(position, self.cells.nulls, bool(kinds & _COMMAS))
        return Typed(name, found, self._cast(reading, found), reading)

    def remembered(self, columns: Sequence[Typed]) -> dict[str, Any]:
        return {
            "types": {column.name: column.type for column in columns if column.type},
            "na_is_level": [column.name for column in columns if column.na_is_level],
            "decimal_comma": self.decimal_comma,
        }

    def _unclear_separators(self, kinds: set[Kind]) -> set[Kind]:
        if kinds & _COMMAS and (kinds & _POINTS or not (Kind.COMMA in kinds or self.decimal_comma)):
            return kinds & _COMMAS
        return kinds & {Kind.POINT_OR_THOUSANDS} if self.decimal_comma else set()

    def _refuse_text(self, position: int, name: str, wanted: str | None) -> None:
        tally = self.tallies[position]
        if wanted:
            fitting = _NUMBERS if wanted == "number" else _FITS[_MAY_BECOME[wanted][-1]]
            held = "numbers" if fitting == _NUMBERS else f"{wanted}s"
            misfits = self._cells(position, tally.kinds - fitting)
            raise InputError(
                f"Column {name!r} held {held} in training, but {misfits}. "
                "Correct the file, or list the value in --null-values if it means missing."
            )
        if Kind.WRITTEN_DATE in tally.kinds and tally.kinds <= {Kind.WRITTEN_DATE, *_FITS["timestamp"]}:
            raise InputError(
                f"Column {name!r} of {self.source} has dates such as "
                f"{self.cells.example(position, [Kind.WRITTEN_DATE])!r}, and each would become a category. Write "
                "them as 2024-01-31, list the --features, or name the column in --exclude or --categorical."
            )
        if _is_spoilt_numbers(tally):
            raise InputError(
                f"Column {name!r} holds numbers, but {self._cells(position, tally.kinds - _NUMBERS)}. "
                "Write plain numbers, list the value in --null-values if it means missing, or name the "
                "column in --categorical or --exclude."
            )
        if position == 0 and tally.counts[Kind.TOTAL] == 1:
            raise InputError(
                f"{self.source} seems to have a row of totals, {self.cells.example(0, [Kind.TOTAL])!r}. "
                f"Remove that row, or name {name!r} in --categorical if it is a real one."
            )

    def _cells(self, position: int, kinds: Collection[Kind]) -> str:
        count = self.tallies[position].count(kinds)
        more = f" and {count - 1:,} more like it" if count > 1 else ""
        return f"{self.source} has {self.cells.example(position, kinds)!r}{more} there"

    def _text(self, position: int, name: str, type_: str | None) -> Typed:
        nulls, na_is_level = self.cells.nulls, False
        if self.default_nulls:
            if name in self.expected.remembered.get("types", {}):
                na_is_level = name in self.expected.remembered.get("na_is_level", ())
            else:
                na_is_level = self.tallies[position].kinds == {Kind.CODE}
            nulls = [text for text in NULL_VALUES if not (na_is_level and text == "NA")]
        return Typed(name, type_, self._present(position, nulls), Reading(position, nulls), na_is_level)

    def _present(self, position: int, nulls: Sequence[str]) -> str:
        value = self.cells.values[position]
        return f"if({one_of(value, ['', *nulls])}, null, {value})"

    def _cast(self, reading: Reading, type_: str) -> str:
        value = self._present(reading.position, reading.nulls)
        if reading.decimal_comma:
            value = f"replace({value}, ',', '.')"
        if type_ == "timestamp":
            value = f"concat({value}, {_utc_suffix(self.cells.values[reading.position])})"
        return f"try_cast({value} as {type_})"


def _utc_suffix(value: str) -> str:
    """What a time lacks to be read as UTC, whatever the session's zone."""
    return (
        f"case when length({value}) = 10 then {string('T00:00:00Z')} "
        f"when {matches(value, f'.{{16,}}(?:{ZONE})')} then '' "
        f"when length({value}) = 16 then ':00Z' else 'Z' end"
    )


def _is_spoilt_numbers(tally: Tally) -> bool:
    """Whether a column is numbers with a few other cells, or one word for gaps, rather than labels."""
    numbers = {*_NUMBERS, Kind.FORMATTED} & tally.kinds
    words = tally.kinds - numbers
    n_numbers, n_words = tally.count(numbers), tally.count(words)
    if n_words <= _STRAY_SHARE * (n_numbers + n_words) or n_words <= 2 < n_numbers:
        return True
    one_word = len(words) == 1 and not words & tally.varied
    return one_word and (len(numbers) > 1 or bool(numbers & tally.varied))
