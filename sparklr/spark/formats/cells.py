"""Classifying the cells of a text column by their spelling, and converting them to values. This runs in tasks."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum, auto

import pyarrow as pa
import pyarrow.compute as pc

from sparklr.backports import true_count
from sparklr.spark.formats.times import ANY_DATE, SHORT_YEAR, YEAR_LAST, parse_times


class Kind(IntEnum):
    ZERO_LED = auto()  # 007, which may be a number or a key
    WHOLE = auto()
    HUGE = auto()  # too many digits for a long
    SPACED = auto()  # 1 234
    EXPONENT = auto()  # 1e-3, inf
    POINT = auto()  # 2.5
    COMMA = auto()  # 2,5
    ONE_POINT = auto()  # 1.234, which may be decimals or thousands
    ONE_COMMA = auto()  # 1,234
    POINTS = auto()  # 1.234.567
    COMMAS = auto()  # 1,234,567
    GROUPS_POINT = auto()  # 1,234.5
    GROUPS_COMMA = auto()  # 1.234,5
    BOOLEAN = auto()
    DATE = auto()  # 2024-01-31, 31 Jan 2024, 01/01/2024; any kind of date may have a time of day
    DAY_FIRST = auto()  # 31/01/2024
    MONTH_FIRST = auto()  # 01/31/2024
    EITHER_FIRST = auto()  # 01/02/2024
    SHORT_YEAR = auto()  # 31/01/24
    FORMATTED = auto()  # 12%, $5
    CODE = auto()  # two capitals, among which NA is one more
    TOTAL = auto()
    TEXT = auto()


# A quoted line break is part of its cell, and is not trimmed.
BLANKS = bytes(range(33)).decode().replace("\n", "").replace("\r", "") + "\xa0\ufeff"
_SAMPLE = 64  # cells, which are usually enough to show that a column holds decimals
_SIGN, _POWER, _LEAD = "[-+−]?", r"(?:[eE][+-]?\d+)", r"[1-9]\d{0,2}"
_SPACE = r"[ '’\x{a0}\x{2009}\x{202f}]"
_LAKHS = r"[1-9]\d?(?:,\d\d){1,6},\d{3}"
# A cell is of the first kind that it matches.
_PATTERNS = {
    Kind.ZERO_LED: r"0\d{1,17}",
    Kind.WHOLE: rf"{_SIGN}\d{{1,18}}",
    Kind.ONE_POINT: rf"{_SIGN}{_LEAD}\.\d{{3}}",
    Kind.POINT: rf"{_SIGN}(?:\d+\.\d*|\.\d+){_POWER}?",
    Kind.ONE_COMMA: rf"{_SIGN}{_LEAD},\d{{3}}",
    Kind.COMMA: rf"{_SIGN}\d*,\d+{_POWER}?",
    Kind.HUGE: rf"{_SIGN}\d+",
    Kind.EXPONENT: rf"{_SIGN}(?:\d+{_POWER}|(?i:infinity|inf|nan))",
    Kind.SPACED: rf"{_SIGN}{_LEAD}(?:{_SPACE}\d{{3}}){{1,5}}",
    Kind.POINTS: rf"{_SIGN}{_LEAD}(?:\.\d{{3}}){{2,5}}",
    Kind.COMMAS: rf"{_SIGN}(?:{_LEAD}(?:,\d{{3}}){{2,5}}|{_LAKHS})",
    Kind.GROUPS_POINT: rf"{_SIGN}(?:{_LEAD}(?:(?:,|{_SPACE})\d{{3}})+|{_LAKHS})\.\d+",
    Kind.GROUPS_COMMA: rf"{_SIGN}{_LEAD}(?:(?:\.|{_SPACE})\d{{3}})+,\d+",
    Kind.BOOLEAN: "(?i:true|false)",
    Kind.CODE: "[A-Z]{2}",
    Kind.DATE: ANY_DATE,
    Kind.SHORT_YEAR: SHORT_YEAR,
    Kind.FORMATTED: rf"[-+(−]?[$€£¥]?{_SPACE}?-?(?:\d{{1,3}}(?:(?:[,.]|{_SPACE})\d{{3}})+|\d+)(?:[.,]\d+)?{_SPACE}?"
    r"[-%$€£]?\)?",
    Kind.TOTAL: "(?i:(?:grand )?totals?:?)",
}


@dataclass
class CellCounts:
    """The cells of one column, counted by kind."""

    counts: Counter[Kind] = field(default_factory=Counter)
    examples: dict[Kind, str] = field(default_factory=dict)
    varied: set[Kind] = field(default_factory=set)  # kinds with more than one value
    gaps: set[str] = field(default_factory=set)  # the ways in which missing cells are written
    has_clock: bool = False  # whether any date has a time of day
    longest: int = 0  # the characters in the longest of the huge numbers

    @property
    def kinds(self) -> set[Kind]:
        """The kinds of the cells that are not missing."""
        return set(self.counts)

    def count(self, kinds: Collection[Kind]) -> int:
        return sum(self.counts[kind] for kind in kinds)

    def example(self, kinds: Collection[Kind]) -> str:
        return next(text for kind, text in self.examples.items() if kind in kinds)

    def add(self, cells: pa.Array, nulls: Sequence[str]) -> None:
        if not self.counts and len(cells) > _SAMPLE:
            self.add(cells[:_SAMPLE], nulls)
            cells = cells[_SAMPLE:]
        if true_count(missing := _among(cells, nulls)):
            self.gaps.update(cells.filter(missing).unique().to_pylist())
            cells = cells.filter(pc.invert(missing))
        if Kind.POINT in self.varied:
            # In a column of decimals no plain number tells us more, and a cast is much faster than a pattern.
            with suppress(pa.ArrowInvalid):
                self.counts[Kind.POINT] += len(cells.cast(pa.float64()))
                return
        for kind, counted in _by_kind(pc.value_counts(cells)):
            if len(counted):
                values, counts = counted.flatten()
                self._note(kind, pc.sum(counts).as_py(), values[0].as_py()[:100], len(values) > 1)
                if kind is Kind.HUGE:
                    self.longest = max(self.longest, pc.max(pc.utf8_length(values)).as_py())
                if Kind.DATE <= kind <= Kind.EITHER_FIRST:
                    self.has_clock |= true_count(pc.match_substring(values, ":")) > 0

    def merge(self, other: "CellCounts") -> None:
        self.gaps |= other.gaps
        self.has_clock |= other.has_clock
        self.longest = max(self.longest, other.longest)
        for kind, count in other.counts.items():
            self._note(kind, count, other.examples[kind], kind in other.varied)

    def _note(self, kind: Kind, count: int, example: str, varied: bool) -> None:
        self.counts[kind] += count
        if self.examples.setdefault(kind, example) != example or varied:
            self.varied.add(kind)


def _by_kind(counted: pa.StructArray) -> Iterator[tuple[Kind, pa.StructArray]]:
    """Split distinct values and their counts into kinds."""
    for kind, pattern in _PATTERNS.items():
        if not len(counted):
            return
        if true_count(hits := matches(counted.field("values"), pattern)):
            matched, counted = counted.filter(hits), counted.filter(pc.invert(hits))
            yield from _by_order(matched) if kind is Kind.DATE else [(kind, matched)]
    yield Kind.TEXT, counted


def _by_order(counted: pa.StructArray) -> Iterator[tuple[Kind, pa.StructArray]]:
    """Split cells that are spelled like dates by the orders of day and month in which they are real dates."""
    values = counted.field("values")
    day_first = parse_times(values, day_first=True)
    month_first = parse_times(values, day_first=False) if true_count(matches(values, YEAR_LAST)) else day_first
    yield Kind.DATE, counted.filter(pc.equal(day_first, month_first))
    yield Kind.EITHER_FIRST, counted.filter(pc.not_equal(day_first, month_first))
    yield Kind.DAY_FIRST, counted.filter(pc.and_(day_first.is_valid(), month_first.is_null()))
    yield Kind.MONTH_FIRST, counted.filter(pc.and_(day_first.is_null(), month_first.is_valid()))
    yield Kind.TEXT, counted.filter(pc.and_(day_first.is_null(), month_first.is_null()))


@dataclass(frozen=True)
class Conversion:
    """How the cells of one column become values, once their counts have shown that they all can."""

    position: int
    nulls: Sequence[str]
    decimal: str | None = None  # the other one of the point and the comma then marks thousands
    day_first: bool | None = None
    padded: Mapping[str, str] = field(default_factory=dict)  # the model's level for a cell, if trimming changed it

    def apply(self, cells: pa.Array, type_: pa.DataType) -> pa.Array:
        if true_count(missing := _among(cells, self.nulls)):
            cells = pc.if_else(missing, None, cells)
        if self.padded:
            places = pc.index_in(cells, pa.array(list(self.padded)))
            cells = pc.coalesce(pa.array(list(self.padded.values())).take(places), cells)
        if pa.types.is_temporal(type_):
            return parse_times(cells, bool(self.day_first)).cast(type_)
        if self.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
        try:
            return cells.cast(type_)
        except pa.ArrowInvalid:
            return pc.replace_substring_regex(pc.replace_substring(cells, "−", "-"), rf"^\+|,|{_SPACE}", "").cast(type_)


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _among(cells: pa.Array, nulls: Sequence[str]) -> pa.Array:
    """Flag the cells that are empty or among `nulls`. Most columns are too long in every cell to need a search."""
    short = pc.less_equal(pc.binary_length(cells), max((len(text.encode()) for text in nulls), default=0))
    return pc.is_in(cells, pa.array(["", *nulls])) if true_count(short) else short
