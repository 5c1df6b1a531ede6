"""One Spark pass that sorts every cell of some text columns into kinds, and counts them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto

from pyspark.sql import DataFrame
from pyspark.sql.functions import expr

from sparklr.export.sql_text import string
from sparklr.spark.sql import NUMBER, matches, one_of


class Kind(IntEnum):
    EMPTY = auto()
    NULL = auto()  # one of the null values
    ZERO_LED = auto()  # 007, which may be a number or a key
    WHOLE = auto()
    HUGE = auto()  # too many digits for a long
    POINT_OR_THOUSANDS = auto()  # 1.234
    POINT = auto()
    COMMA_OR_THOUSANDS = auto()  # 1,234
    COMMA = auto()
    BOOLEAN = auto()
    DATE = auto()
    TIMESTAMP = auto()
    WRITTEN_DATE = auto()  # 31/01/2024, 31 Jan 2024
    FORMATTED = auto()  # 12%, $5, 1,234,567
    CODE = auto()  # two capitals, among which NA is one more
    TOTAL = auto()
    UNDECODED = auto()  # Spark puts U+FFFD for bytes that are not UTF-8
    QUOTE_END = auto()  # may be the tail of a quoted cell that began on an earlier line
    SWALLOWED = auto()  # the rows after a quote that was never closed
    TEXT = auto()


_DATE = r"\d{4}-\d\d-\d\d"
ZONE = r"Z|UTC|[+-]\d\d(?::?\d\d)?"
_NUMBERS = {
    Kind.HUGE: r"[+-]?+\d++",
    Kind.POINT_OR_THOUSANDS: r"[+-]?+[1-9]\d{0,2}+\.\d{3}",
    Kind.POINT: NUMBER,
    Kind.COMMA_OR_THOUSANDS: r"[+-]?+[1-9]\d{0,2}+,\d{3}",
    Kind.COMMA: r"[+-]?+\d*+,\d++(?:[eE][+-]?\d++)?",
}
_LONG_DECIMAL = r"-?+\d++\.\d++"
_TIMES = {Kind.DATE: _DATE, Kind.TIMESTAMP: rf"{_DATE}[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)? ?(?:{ZONE})?"}
_DAY, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:19|20)\d\d"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
_WRITTEN_DATES = (
    rf"{_DAY}[-/.]{_DAY}[-/.]{_YEAR}|{_DAY}/{_DAY}/\d\d|{_YEAR}[/.]{_DAY}[/.]{_DAY}"
    rf"|{_DAY}[- ]{_MONTH}[- ](?:\d\d){{1,2}}|{_MONTH} {_DAY},? {_YEAR}"
)
_OTHERS = {
    Kind.WRITTEN_DATE: rf"(?:{_WRITTEN_DATES})(?: \d\d?:\d\d.*)?",
    Kind.BOOLEAN: "(?i:true|false)",
    Kind.CODE: "[A-Z]{2}",
    Kind.FORMATTED: r"[-+(−]?[$€£¥]?\h?-?(?:\d{1,3}(?:[,.'\h]\d{3})++|\d++)(?:[.,]\d++)?\h?[%$€£]?\)?",
    Kind.TOTAL: "(?i:(?:grand )?totals?:?)",
}


@dataclass
class Tally:
    """The cells of one column."""

    counts: Counter[Kind] = field(default_factory=Counter)
    varied: set[Kind] = field(default_factory=set)  # kinds with more than one value

    def count(self, kinds: Collection[Kind]) -> int:
        return sum(self.counts[kind] for kind in kinds)

    @property
    def kinds(self) -> set[Kind]:
        """The kinds of the cells that are not missing."""
        return set(self.counts) - {Kind.EMPTY, Kind.NULL}


@dataclass(frozen=True)
class Cells:
    """Text columns of `frame`, as SQL that gives a trimmed cell or null."""

    frame: DataFrame
    values: Sequence[str]
    nulls: Sequence[str]
    swallowed: str | None = None  # a pattern

    def survey(self, verdict: str = "null") -> tuple[list[Tally], Counter[str]]:
        """Tally each column. Rows for which the SQL `verdict` gives a word are counted under it instead."""
        # One row per cell keeps the plan, and the code that Spark compiles, small at any width.
        return self.tally(
            self.frame.selectExpr(f"array({', '.join(self.values)}) as cells", "*")
            .selectExpr("cells", f"cast({verdict} as string) as verdict")
            .selectExpr("verdict", "posexplode(cells) as (position, cell)", "1L as n")
        )

    def tally(self, counted: DataFrame) -> tuple[list[Tally], Counter[str]]:
        """The same, from rows that each give a `verdict`, a `position`, a `cell`, and the `n` cells it stands for."""
        found = (
            counted.selectExpr("verdict", "position", f"{self._kind('cell')} as kind", "hash(cell) as digest", "n")
            .groupBy("verdict", "position", "kind")
            # Strings in an aggregate would make Spark sort every cell, so variety is judged by hashes.
            .agg(expr("sum(n)"), expr("min(digest) != max(digest)"))
            .collect()
        )
        tallies, verdicts = [Tally() for _ in self.values], Counter[str]()
        for word, position, kind, count, varied in found:
            if word is None:
                tallies[position].counts[Kind(kind)] = count
                tallies[position].varied.update([Kind(kind)] * varied)
            elif position == 0:
                verdicts[word] += count
        return tallies, verdicts

    def example(self, position: int, kinds: Collection[Kind]) -> str:
        """A cell of one of these kinds, for a message."""
        wanted = ", ".join(str(kind.value) for kind in kinds)
        cells = self.frame.selectExpr(f"{self.values[position]} as cell")
        return cells.where(f"{self._kind('cell')} in ({wanted})").take(1)[0][0][:100]

    def _kind(self, cell: str) -> str:
        tests = {
            Kind.EMPTY: f"{cell} is null or {cell} = ''",
            Kind.NULL: one_of(cell, self.nulls),
            Kind.ZERO_LED: f"startswith({cell}, '0') and " + matches(cell, r"0\d{1,17}+"),
            Kind.WHOLE: matches(cell, r"[+-]?+\d{1,18}+"),
            **{kind: matches(cell, pattern) for kind, pattern in _NUMBERS.items()},
            **{
                kind: f"{matches(cell, pattern)} and try_cast({cell} as timestamp) is not null"
                for kind, pattern in _TIMES.items()
            },
            **{kind: matches(cell, pattern) for kind, pattern in _OTHERS.items()},
            Kind.UNDECODED: f"contains({cell}, {string(chr(0xFFFD))})",
            Kind.SWALLOWED: matches(cell, self.swallowed) if self.swallowed else "false",
            Kind.QUOTE_END: matches(cell, r'[^"]*+(?:""[^"]*+)*+"'),
        }
        ordered = list(tests.items())
        # Long decimals are the commonest and dearest cells, and would otherwise be tried on four patterns.
        ordered.insert(2, (Kind.POINT, f"octet_length({cell}) > 8 and {matches(cell, _LONG_DECIMAL)}"))
        cases = " ".join(f"when {test} then {kind.value}" for kind, test in ordered)
        return f"case {cases} else {Kind.TEXT.value} end"
