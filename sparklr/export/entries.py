"""Hashed columns, and the entries of arrays and maps, in the SQL of any engine that has arrays.

The hash works on 64-bit words that wrap around, where SQL's integers fail. So words are multiplied as wider numbers,
and brought back to signed integers for their bits.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sparklr.data.arrays import MISSING
from sparklr.data.hashing import INCREMENT, LAST_SHIFT, ROUNDS, WORD, byte_factors
from sparklr.data.inputs import CROSS, HashedColumns, HashedEntries
from sparklr.data.kinds import Kind
from sparklr.export.engines import Engine
from sparklr.model.fitted import ReadSpec
from sparklr.terms.ops import Positions

# A hashed term lists a coefficient for every bucket, though most are 0.
MAX_BUCKETS = 1 << 23
_LISTED_FACTORS = 64
_HALF_WORD = 1 << 32

Body = Callable[[str, str], str]  # from the SQL of an entry's name and of its value, to that of a number
Side = Callable[[Body], str]  # the sum of a body over one column's entries


@dataclass(frozen=True)
class Entries:
    engine: Engine
    read_spec: ReadSpec
    raw: Callable[[str], str]  # a column's SQL
    named: Callable[[str], str]  # computes a value once, and returns its name

    def hashed(self, group: Positions, coef: np.ndarray) -> list[str]:
        """Return the group's part of the margin, for each output."""
        if (count := group.width * len(coef)) > MAX_BUCKETS:
            raise self.engine.refusal(
                f"{count:,} hashed coefficients, and the limit is {MAX_BUCKETS:,}", "Train with fewer `hash_bits`."
            )
        tables, source = group.by_position(coef).tolist(), group.vector
        if isinstance(source, HashedEntries):
            return self._crossed(source, tables)
        assert isinstance(source, HashedColumns)
        levels = {name: self._level(name, source.exact) for name in source.columns}
        buckets = [self.named(self._bucket(level, name, group.width)) for name, level in levels.items()]
        # The table is by far the longest part, so all the columns share one copy of it.
        zero, items = self.engine.double(0), self.engine.array(buckets)
        sums = [self.engine.total(items, "bucket_", self.engine.pick(table, "bucket_"), zero) for table in tables]
        return [_unless_null(buckets, each) for each in sums]

    def side(self, name: str, depth: int = 0, words: bool = False) -> Side:
        """Return the means to sum over the entries of an array or a map, or over the words of a text."""
        engine, kind, raw, item = self.engine, self.read_spec.kinds[name], self.raw(name), f"entry{depth}_"
        key, value, absent = item, engine.double(1), f"{item} IS NULL"
        if words:
            items, absent = engine.distinct(engine.words(engine.canonical(raw))), f"{item} = ''"
        elif kind == Kind.SET:
            items = engine.distinct(engine.mapped(raw, item, engine.canonical(item)))
        elif kind == Kind.NAMED_LEVELS:
            pair = f"{self._text(f'{item}.key')} || '=' || {self._text(f'{item}.value')}"
            items = engine.distinct(engine.mapped(engine.map_entries(raw), item, engine.canonical(pair)))
        else:
            items, key = engine.map_entries(raw), engine.canonical(self._text(f"{item}.key"))
            value = engine.number(f"{item}.value")
            absent = f"{value} IS NULL"
        items, zero = self.named(items), engine.double(0)
        return lambda body: engine.total(
            items, item, f"CASE WHEN {absent} THEN {zero} ELSE {body(key, value)} END", zero
        )

    def _crossed(self, source: HashedEntries, tables: list[list[float]]) -> list[str]:
        sides, levels = [], []
        for depth, (name, nested) in enumerate(zip(source.columns, source.nested, strict=True)):
            if nested or source.words:
                sides.append(self.side(name, depth, source.words))
            else:
                levels.append(self.named(self._level(name)))
                sides.append(_single(levels[-1], self.engine.double(1)))

        def summed(table: list[float], names: list[str], values: list[str]) -> str:
            if len(names) < len(sides):
                return sides[len(names)](lambda name, value: summed(table, [*names, name], [*values, value]))
            text = f" || {self.engine.string(CROSS)} || ".join(names)
            bucket = self._bucket(text, ":".join(source.columns), len(table))
            return " * ".join([self.engine.pick(table, bucket), *values])

        return [_unless_null(levels, summed(table, [], [])) for table in tables]

    def _text(self, value: str) -> str:
        return f"CAST({value} AS {self.engine.text_type})"

    def _level(self, name: str, exact: bool = False) -> str:
        """Spell a column's value as Arrow does. It is null for a number that engines spell in other ways."""
        engine, raw, kind = self.engine, self.raw(name), self.read_spec.kinds[name]
        if kind == Kind.NUMBER:
            number, text = engine.number(raw), self._text(raw)
            whole = f"CAST({text} AS DECIMAL(38, 0))"
            return (
                f"CASE WHEN {number} IS NULL THEN '{MISSING}' WHEN ABS({number}) >= 1e37 THEN NULL "
                f"WHEN {number} = {engine.as_double(whole)} THEN {self._text(whole)} "
                f"WHEN ABS({number}) BETWEEN 1e-3 AND 1e7 THEN {self._text(engine.as_double(text))} END"
            )
        if kind == Kind.TIME:
            raw = engine.time_text(raw)
        elif kind == Kind.BOOLEAN:
            raw = boolean_text(raw)
        elif not exact:
            raw = engine.canonical(raw)
        return f"COALESCE({raw}, '{MISSING}')"

    def _bucket(self, text: str, salt: str, width: int) -> str:
        """Return `hash_text` of a text, modulo a power of two."""
        engine = self.engine
        listed = engine.pick_whole([_signed(factor) for factor in byte_factors(_LISTED_FACTORS)], "at_")
        factor = f"CASE WHEN at_ < {_LISTED_FACTORS} THEN {listed} ELSE ({self._mixed('at_')} | 1) END"
        byte = engine.from_hex("SUBSTR(text_.digits, 2 * at_ + 1, 2)")
        places, zero = engine.counting("CAST(LENGTH(text_.digits) / 2 AS INT)"), "CAST(0 AS DECIMAL(38, 0))"
        total = engine.total(places, "at_", f"{self._wide(factor)} * ({byte} + 1)", zero)
        word = self._mixed(self._wrapped(f"{total} + {zlib.crc32(salt.encode())}"))
        bucket = f"CASE WHEN text_.digits IS NOT NULL THEN CAST({word} & {width - 1} AS INT) END"
        return engine.let("text_", {"digits": engine.hex(text)}, bucket)

    def _mixed(self, word: str) -> str:
        word = self._wrapped(f"{self._wide(word)} + {INCREMENT}")
        for shift, factor in ROUNDS:
            # A whole product would have 39 digits, and Spark's decimals have 38.
            folded, (high, low) = self._wide(self._folded(shift)), divmod(factor, _HALF_WORD)
            product = f"{folded} * {low} + {folded} * {high} % {_HALF_WORD} * {_HALF_WORD}"
            word = self.engine.let("word_", {"bits": word}, self._wrapped(product))
        return self.engine.let("word_", {"bits": word}, self._folded(LAST_SHIFT))

    def _folded(self, shift: int) -> str:
        return self.engine.xor("word_.bits", self.engine.shifted("word_.bits", shift))

    def _wide(self, word: str) -> str:
        return f"CAST({word} AS {self.engine.wide_type})"

    def _wrapped(self, number: str) -> str:
        return f"CAST((({number}) % {WORD} + {WORD + WORD // 2}) % {WORD} - {WORD // 2} AS BIGINT)"


def boolean_text(value: str) -> str:
    return f"CASE {value} WHEN TRUE THEN 'true' WHEN FALSE THEN 'false' END"


def _single(name: str, value: str) -> Side:
    return lambda body: body(name, value)


def _unless_null(values: Sequence[str], result: str) -> str:
    return (
        f"CASE WHEN {' AND '.join(f'{value} IS NOT NULL' for value in values)} THEN {result} END" if values else result
    )


def _signed(word: int) -> int:
    return word - WORD * (word >= WORD // 2)
