"""What SQL engines spell differently. Everything else that the exports write is the same in all of them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sparklr.data.entries import BETWEEN_WORDS
from sparklr.data.spelling import NO_BREAK_SPACES
from sparklr.errors import InputError
from sparklr.export import sql_text
from sparklr.export.spellings import compositions


@dataclass(frozen=True)
class Engine:
    """Standard SQL, in PostgreSQL's spelling, from which sqlglot writes each warehouse's own.

    A method that this class refuses is one that the standard lacks, or that warehouses do not agree on.
    """

    name: str
    nan_equals_nan: bool = False
    subqueries: bool = False  # a subquery may have a WITH that reads the outer row, and so can name a value
    fence: str = ""  # ends a subquery, so that the planner does not copy its values to wherever they are used
    arrays: bool = False
    structs: bool = False
    collation: str | None = None  # one that compares bytes, where the usual one ignores case

    text_type, wide_type = "TEXT", "NUMERIC"
    composes = False  # `canonical` puts text in Unicode's composed form
    stores_nul = False

    def refusal(self, what: str, instead: str) -> InputError:
        return InputError(f"SQL for {self.name} cannot express this model: it has {what}. {instead}")

    def string(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def column(self, path: Sequence[str]) -> str:
        if len(path) > 1 and not self.structs:
            raise self.refusal(f"the field {'.'.join(path)!r}", "Select the field as a column before training.")
        return ".".join('"' + name.replace('"', '""') + '"' for name in path)

    def double(self, value: float) -> str:
        # Without an exponent, engines read a decimal, and some round it to a few places.
        digits = repr(float(value))
        literal = f"'{digits}'" if not math.isfinite(value) else digits if "e" in digits else f"{digits}e0"
        return self.as_double(literal)

    def as_double(self, value: str) -> str:
        return f"CAST({value} AS DOUBLE PRECISION)"

    def number(self, value: str) -> str:
        """Return a column as a double, with null for NaN. The sum fails on text, which a cast would accept."""
        value = self.as_double(f"{value} + 0")
        if self.nan_equals_nan:
            return f"NULLIF({value}, {self.double(math.nan)})"
        return f"CASE WHEN {value} = {value} THEN {value} END"

    def canonical(self, text: str) -> str:
        text = f"TRIM(BOTH {self.string(NO_BREAK_SPACES)} FROM {text})"
        for space in NO_BREAK_SPACES:
            text = f"REPLACE({text}, '{space}', ' ')"
        return text

    def let(self, name: str, values: Mapping[str, str], body: str) -> str:
        """Return ``body``, in which each value is computed once, and is referred to as name.key."""
        return f"(SELECT {body}\nFROM (SELECT {_aliased(values)}{self.fence}) AS {name})"

    def staged(self, stages: Sequence[Mapping[str, str]], body: str) -> str:
        """Return ``body``, which refers to values by their keys alone, as each stage does to those before it."""
        steps = [f"stage0_ AS (SELECT {_aliased(stages[0])})"]
        for at, values in enumerate(stages[1:], 1):
            steps.append(f"stage{at}_ AS (SELECT *, {_aliased(values)} FROM stage{at - 1}_{self.fence})")
        return "(WITH " + ",\n".join(steps) + f"\nSELECT {body} FROM stage{len(stages) - 1}_)"

    def place(self, value: str, literals: Sequence[str], places: Sequence[int], otherwise: int) -> str:
        """Return the place that goes with the literal that is equal to the value."""
        branches = " ".join(f"WHEN {literal} THEN {place}" for literal, place in zip(literals, places, strict=True))
        return f"CASE {value} {branches} ELSE {otherwise} END" if literals else str(otherwise)

    def pick(self, values: Sequence[float], index: str) -> str:
        """Return the double at an index, which counts from 0."""
        return f"CASE {index} {' '.join(f'WHEN {at} THEN {self.double(x)}' for at, x in enumerate(values))} END"

    def array(self, items: Iterable[str]) -> str:
        return f"ARRAY[{', '.join(items)}]"

    def struct(self, values: Mapping[str, str]) -> str:
        return f"STRUCT({_aliased(values)})"

    def in_utc(self, time: str) -> str:
        raise self.refusal("a timestamp, or a part of a time", "Make that a column of text or numbers before training.")

    def time_text(self, time: str) -> str:
        raise self._no_hash()

    def sized(self, items: str, size: int, complaint: str) -> str:
        """Return an array, or fail if it is of another size."""
        raise self._no_arrays()

    def mapped(self, items: str, name: str, body: str) -> str:
        raise self._no_arrays()

    def distinct(self, items: str) -> str:
        raise self._no_arrays()

    def total(self, items: str, name: str, body: str, zero: str) -> str:
        """Return the sum of ``body`` over an array, which may be null or empty."""
        raise self._no_arrays()

    def map_entries(self, value: str) -> str:
        raise self.refusal("a map", "Export it for spark or duckdb, or make columns of its entries before training.")

    def words(self, text: str) -> str:
        raise self.refusal("words(...)", "Export it for spark or duckdb, or train on an array of the words.")

    def hex(self, text: str) -> str:
        """Return a text's UTF-8 bytes in hexadecimal."""
        raise self._no_hash()

    def from_hex(self, digits: str) -> str:
        raise self._no_hash()

    def counting(self, count: str) -> str:
        """Return the array of 0 up to, but without, ``count``."""
        raise self._no_hash()

    def xor(self, one: str, other: str) -> str:
        raise self._no_hash()

    def shifted(self, word: str, bits: int) -> str:
        return f"(({word} >> {bits}) & {(1 << 64 - bits) - 1})"

    def pick_whole(self, values: Sequence[int], index: str) -> str:
        raise self._no_hash()

    def _no_arrays(self) -> InputError:
        return self.refusal("an array", "Export it for spark, duckdb or postgres, or make columns of the array first.")

    def _no_hash(self) -> InputError:
        return self.refusal(
            "hashed columns", "Export it for spark, duckdb or postgres, or train with those columns as categories."
        )


def _aliased(values: Mapping[str, str]) -> str:
    return ",\n".join(f"{value} AS {name}" for name, value in values.items())


def _joined(values: Sequence[float]) -> str:
    """As one text, a million numbers cost a planner no more than one does."""
    return ",".join(repr(value) if value else "0" for value in values)


class _WithArrays(Engine):
    """Engines that search and index a constant array much faster than they go through the branches of a CASE."""

    composes = True

    def place(self, value: str, literals: Sequence[str], places: Sequence[int], otherwise: int) -> str:
        if len(literals) < 16 or not literals[0].endswith("'"):
            return super().place(value, literals, places, otherwise)
        found = f"COALESCE(array_position({self.array(literals)}, {value}), 0)"
        return self.pick_whole([otherwise, *places], found)

    def pick(self, values: Sequence[float], index: str) -> str:
        return self._element(_joined(values), "DOUBLE PRECISION", index)

    def pick_whole(self, values: Sequence[int], index: str) -> str:
        return self._element(_joined(values), "BIGINT", index)

    def _element(self, values: str, kind: str, index: str) -> str:
        return f"(CAST(string_to_array('{values}', ',') AS {kind}[]))[{index} + 1]"


class Postgres(_WithArrays):
    def string(self, text: str) -> str:
        # Only after E does a backslash mean the same under every setting.
        return "E" + super().string(text.replace("\\", "\\\\")) if "\\" in text else super().string(text)

    def canonical(self, text: str) -> str:
        return f"normalize({super().canonical(text)}, NFC)"

    def staged(self, stages: Sequence[Mapping[str, str]], body: str) -> str:
        # Nested, since one select list may not hold the values of all the stages.
        for values in reversed(stages):
            body = self.let("stage_", values, body)
        return body

    def _element(self, values: str, kind: str, index: str) -> str:
        return f"(CAST('{{{values}}}' AS {kind}[]))[{index} + 1]"

    def in_utc(self, time: str) -> str:
        instant = f"pg_typeof({time}) = CAST('timestamptz' AS regtype)"
        return (
            f"CASE WHEN {instant} THEN timezone('UTC', CAST({time} AS timestamptz)) ELSE CAST({time} AS timestamp) END"
        )

    def time_text(self, time: str) -> str:
        clock = f"CASE WHEN pg_typeof({time}) = CAST('date' AS regtype) THEN '' ELSE ' HH24:MI:SS.US' END"
        return f"to_char({self.in_utc(time)}, 'YYYY-MM-DD' || {clock})"

    def sized(self, items: str, size: int, complaint: str) -> str:
        # A query cannot raise an error, but a failed cast quotes its text.
        fails = f"CAST({self.string(complaint + ' It has ')} || cardinality({items}) AS INT) = 0"
        return f"CASE WHEN cardinality({items}) = {size} THEN {items} WHEN {fails} THEN NULL END"

    def mapped(self, items: str, name: str, body: str) -> str:
        return f"ARRAY(SELECT {body} FROM unnest({items}) AS {name}s({name}))"

    def distinct(self, items: str) -> str:
        return self.mapped(items, "item_", "DISTINCT item_")

    def total(self, items: str, name: str, body: str, zero: str) -> str:
        return f"(SELECT COALESCE(SUM({body}), {zero}) FROM unnest({items}) AS {name}s({name}))"

    def hex(self, text: str) -> str:
        return f"encode(convert_to({text}, 'UTF8'), 'hex')"

    def from_hex(self, digits: str) -> str:
        return f"get_byte(decode({digits}, 'hex'), 0)"

    def counting(self, count: str) -> str:
        return f"ARRAY(SELECT generate_series(0, {count} - 1))"

    def xor(self, one: str, other: str) -> str:
        return f"({one} # {other})"


class DuckDB(_WithArrays):
    wide_type, stores_nul = "HUGEINT", True

    def string(self, text: str) -> str:
        return " || chr(0) || ".join(map(super().string, text.split("\0")))

    def canonical(self, text: str) -> str:
        return f"nfc_normalize({super().canonical(text)})"

    def let(self, name: str, values: Mapping[str, str], body: str) -> str:
        return f"{self.mapped(f'[{self.struct(values)}]', name, body)}[1]"

    def struct(self, values: Mapping[str, str]) -> str:
        return "{" + ",\n".join(f"'{name}': {value}" for name, value in values.items()) + "}"

    def in_utc(self, time: str) -> str:
        return f"make_timestamp(epoch_us({time}))"

    def time_text(self, time: str) -> str:
        full = f"strftime({self.in_utc(time)}, '%Y-%m-%d %H:%M:%S.%f')"
        return f"CASE WHEN typeof({time}) = 'DATE' THEN CAST({time} AS TEXT) ELSE {full} END"

    def sized(self, items: str, size: int, complaint: str) -> str:
        return (
            f"CASE WHEN len({items}) <> {size} THEN error({self.string(complaint)}) ELSE CAST({items} AS DOUBLE[]) END"
        )

    def mapped(self, items: str, name: str, body: str) -> str:
        # Lambdas have changed their syntax between versions, and this has not.
        return f"[{body} FOR {name} IN ({items})]"

    def distinct(self, items: str) -> str:
        return f"list_distinct({items})"

    def total(self, items: str, name: str, body: str, zero: str) -> str:
        return f"COALESCE(list_sum({self.mapped(items, name, body)}), {zero})"

    def map_entries(self, value: str) -> str:
        return f"map_entries({value})"

    def words(self, text: str) -> str:
        return f"regexp_split_to_array(lower({text}), {self.string(BETWEEN_WORDS)})"

    def hex(self, text: str) -> str:
        return f"hex(encode({text}))"

    def from_hex(self, digits: str) -> str:
        return f"CAST('0x' || {digits} AS INT)"

    def counting(self, count: str) -> str:
        return f"range({count})"

    def xor(self, one: str, other: str) -> str:
        return f"xor({one}, {other})"


class Spark(Engine):
    """What `export.entries` needs. The rest of Spark's SQL is in `export.sql`."""

    text_type, wide_type = "STRING", "DECIMAL(20, 0)"

    def string(self, text: str) -> str:
        return sql_text.string(text)

    def as_double(self, value: str) -> str:
        return f"double({value})"

    def canonical(self, text: str) -> str:
        """Spark cannot normalise Unicode, so this joins each letter to the one before it, where they compose."""
        pairs, twins = compositions()
        twins = twins | dict.fromkeys(NO_BREAK_SPACES, " ")
        table = f"str_to_map({self.string(','.join(f'{pair}:{letter}' for pair, letter in pairs.items()))})"
        last, code = "ascii(right(a_, 1))", "ascii(c_)"
        # Hangul's syllables are numbered by their parts.
        syllable = (
            f"CASE WHEN {last} BETWEEN 4352 AND 4370 AND {code} BETWEEN 4449 AND 4469 "
            f"THEN 44032 + (({last} - 4352) * 21 + {code} - 4449) * 28 "
            f"WHEN {last} BETWEEN 44032 AND 55203 AND {last} % 28 = 16 AND {code} BETWEEN 4520 AND 4546 "
            f"THEN {last} + {code} - 4519 END"
        )
        joined = f"coalesce(try_element_at({table}, right(a_, 1) || c_), decode(unhex(hex({syllable})), 'UTF-16BE'))"
        step = f"coalesce(left(a_, length(a_) - 1) || {joined}, a_ || c_)"
        plain = f"btrim(t_, {self.string(NO_BREAK_SPACES)})"
        plain = f"translate({plain}, {self.string(''.join(twins))}, {self.string(''.join(twins.values()))})"
        letters = f"regexp_extract_all({plain}, '(?s).', 0)"
        composed = f"aggregate({letters}, '', (a_, c_) -> {step})"
        return sql_text.let("t_", f"string({text})", f"if(length(t_) = octet_length(t_), t_, {composed})")

    def let(self, name: str, values: Mapping[str, str], body: str) -> str:
        fields = ", ".join(f"'{key}', {value}" for key, value in values.items())
        return sql_text.let(name, f"named_struct({fields})", body)

    def pick(self, values: Sequence[float], index: str) -> str:
        return f"cast(split('{_joined(values)}', ',') as array<double>)[{index}]"

    def pick_whole(self, values: Sequence[int], index: str) -> str:
        return f"cast(split('{_joined(values)}', ',') as array<bigint>)[{index}]"

    def time_text(self, time: str) -> str:
        text = sql_text.time_text(time)
        padded = f"rpad({text}, 26, if(length({text}) = 19, '.000000', '0'))"
        return f"if(typeof({time}) = 'date', {text}, {padded})"

    def array(self, items: Iterable[str]) -> str:
        return sql_text.array(items)

    def mapped(self, items: str, name: str, body: str) -> str:
        return f"transform({items}, {name} -> {body})"

    def distinct(self, items: str) -> str:
        return f"array_distinct({items})"

    def total(self, items: str, name: str, body: str, zero: str) -> str:
        return f"coalesce(aggregate({items}, {zero}, ({name}s, {name}) -> {name}s + {body}), {zero})"

    def map_entries(self, value: str) -> str:
        return f"map_entries({value})"

    def words(self, text: str) -> str:
        # Java lowers these two letters by what is around them.
        return f"split(lower(translate({text}, 'Σİ', 'σi')), {self.string(BETWEEN_WORDS)})"

    def hex(self, text: str) -> str:
        return f"hex({text})"

    def from_hex(self, digits: str) -> str:
        return f"int(conv({digits}, 16, 10))"

    def counting(self, count: str) -> str:
        return f"slice(sequence(0, {count}), 1, {count})"

    def xor(self, one: str, other: str) -> str:
        return f"({one} ^ {other})"

    def shifted(self, word: str, bits: int) -> str:
        return f"shiftrightunsigned({word}, {bits})"


SPARK = Spark("spark", nan_equals_nan=True)
ENGINES = {
    engine.name: engine
    for engine in (
        DuckDB("duckdb", nan_equals_nan=True, subqueries=True, arrays=True, structs=True),
        Postgres("postgres", nan_equals_nan=True, subqueries=True, fence=" OFFSET 0", arrays=True),
        Engine("athena", arrays=True),
        Engine("bigquery", subqueries=True, arrays=True, structs=True),
        Engine("clickhouse", arrays=True),
        Engine("mysql", subqueries=True, fence=" LIMIT 1", collation="utf8mb4_0900_bin"),
        Engine("presto", arrays=True),
        Engine("redshift", nan_equals_nan=True),
        Engine("snowflake", nan_equals_nan=True, arrays=True),
        Engine("sqlite", subqueries=True, fence=" LIMIT 1 OFFSET 0"),
        Engine("trino", arrays=True),
        Engine("tsql", collation="Latin1_General_100_BIN2"),
    )
}
