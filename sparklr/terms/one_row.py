"""The operations in plain Python, for one row. NumPy's calls cost more than a row's arithmetic does.

Each operation becomes a function of the row, which has the model's columns with None for what is missing.
"""

import math
import re
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterable
from datetime import UTC
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import MISSING
from sparklr.data.hashing import hash_one
from sparklr.data.inputs import CROSS, HashedColumns, HashedEntries, LevelInput, NumberColumn, TimePart, VectorInput
from sparklr.data.levels import as_levels, first_rounded
from sparklr.data.spelling import canonical
from sparklr.terms import ops

Row = dict[str, Any]
Entry = tuple[int, float]  # a design column, and the row's value in it
_ASCII_WORD = re.compile("[a-z0-9]+")
_ROUNDED = first_rounded(np.float64)


class Unusual(Exception):
    """The row has a value that is left to Arrow, to read or to refuse."""


class Compiler:
    def __init__(self) -> None:
        self._indices: dict[ops.Index, Callable[[Row], int]] = {}

    def scalar(self, op: ops.Scalar) -> Callable[[Row], float]:
        match op:
            case NumberColumn(name):
                return lambda row: math.nan if row[name] is None else float(row[name])
            case ops.Function("clip", value, (low, high)):
                inner = self.scalar(value)
                return lambda row: low if (x := inner(row)) < low else high if x > high else x
            case ops.Function("minus", value, (constant,)):
                inner = self.scalar(value)
                return lambda row: inner(row) - constant
            case ops.Function(name, value):
                inner, function, (bound, inclusive) = self.scalar(value), getattr(math, name), ops.DOMAINS[name]
                return lambda row: function(x) if (x := inner(row)) > bound or (inclusive and x == bound) else math.nan
            case ops.IsInvalid(value, limit, inclusive):
                inner, least = self.scalar(value), -math.inf if limit is None else limit
                return lambda row: math.isinf(x := inner(row)) or x < least or (x == least and not inclusive)
            case ops.Impute(value, fill):
                inner, fill = self.scalar(value), float(fill)
                return lambda row: x if (x := inner(row)) == x else fill
            case ops.IsMissing(value):
                inner = self.scalar(value)
                return lambda row: math.isnan(inner(row))
            case ops.Multiply(factors):
                inners = list(map(self.scalar, factors))
                return lambda row: math.prod([each(row) for each in inners])
            case ops.IsUnseen(index):
                place, size = self.index(index), index.size
                return lambda row: place(row) == size

    def index(self, op: ops.Index) -> Callable[[Row], int]:
        if op not in self._indices:
            self._indices[op] = self._index(op)
        return self._indices[op]

    def _index(self, op: ops.Index) -> Callable[[Row], int]:
        size = op.size
        match op:
            case ops.LookUp(column, levels):
                level, places = _level_of(column), _places(levels.to_pylist())
                return lambda row: places.get(level(row), size)
            case ops.Bucket():
                value, edges, by_interval = self.scalar(op.value), op.edges.tolist(), op.places.tolist()
                return lambda row: by_interval[bisect_right(edges, x) if (x := value(row)) == x else -1]
            case ops.Cross(factors, keys):
                cells, radices = _places(keys.tolist()), op.radices
                digits = [(self.index(factor), math.prod(radices[at + 1 :])) for at, factor in enumerate(factors)]
                return lambda row: cells.get(sum([digit(row) * worth for digit, worth in digits]), size)

    def group(self, group: ops.Group, start: int) -> Callable[[Row], Iterable[Entry]]:
        """Number the columns from ``start``. What training never saw is in the column after the group's last."""
        match group:
            case ops.Value(_, scalar):
                value = self.scalar(scalar)
                return lambda row: ((start, value(row)),)
            case ops.Indicators(index, _, None):
                place = self.index(index)
                return lambda row: ((start + place(row), 1.0),)
            case ops.Indicators(index, _, slope):
                assert slope is not None
                place, value = self.index(index), self.scalar(slope.value)
                return lambda row: ((start + place(row), value(row)),)
            case ops.Interpolate(_, scalar, knots):
                value, listed = self.scalar(scalar), knots.tolist()
                return lambda row: _around(value(row), listed, start)
            case ops.Named(column, levels):
                name, size, places = column.name, group.size, _places(levels.to_pylist())
                return lambda row: [(start + places.get(key, size), x) for key, x in _entries(row[name])]
            case ops.Positions(vector, width):
                columns = np.full(width, start + group.size, np.int32)
                columns[group.positions()] = np.arange(start, start + group.size)
                column_at, entries = memoryview(columns.data), _positions_of(vector, width)
                return lambda row: [(column_at[position], x) for position, x in entries(row)]


def _places(keys: list[Any]) -> dict[Any, int]:
    return dict(zip(keys, range(len(keys)), strict=True))


def _around(value: float, knots: list[float], start: int) -> list[Entry]:
    value = min(max(value, knots[0]), knots[-1])
    left = bisect_right(knots, value, 1, len(knots) - 1) - 1
    along = (value - knots[left]) / (knots[left + 1] - knots[left])
    return [(start + left, 1 - along), (start + left + 1, along)]


def _level_of(column: LevelInput) -> Callable[[Row], str]:
    if isinstance(column, TimePart):
        return lambda row: _time_part(row[column.column], column.part)
    name, exact, numeric = column.name, column.exact, column.numeric
    return lambda row: _level(row[name], exact, numeric)


def _time_part(time: Any, part: str) -> str:
    if time is None:
        return MISSING
    if getattr(time, "tzinfo", None):
        time = time.astimezone(UTC)
    return str(time.isoweekday() if part == "weekday" else getattr(time, part))


def _level(value: Any, exact: bool = False, numeric: bool = False) -> str:
    if type(value) is str and not numeric:
        return value if exact or value.isascii() else canonical(value)
    if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < _ROUNDED):
        return str(int(value))
    if getattr(value, "tzinfo", None):
        value = value.astimezone(UTC)  # two instants of an hour that a zone repeats are equal as keys
    return _as_arrow_spells(value, exact, numeric)


@lru_cache(maxsize=1 << 14, typed=True)
def _as_arrow_spells(value: Any, exact: bool, numeric: bool) -> str:
    return str(as_levels(pa.array([value]), "", exact, numeric).levels[0])


def _hashed_level(value: Any, exact: bool = False) -> str:
    if isinstance(value, float) and abs(value) >= _ROUNDED:
        raise Unusual
    return _level(value, exact)


def _entries(value: list[str] | dict[str, Any] | None) -> list[tuple[str, float]]:
    if not isinstance(value, dict):
        return [(name, 1.0) for name in {_level(item) for item in value or () if item is not None}]
    present = [(key, item) for key, item in value.items() if item is not None and item == item]
    if any(isinstance(item, str) for _, item in present):
        return _entries([f"{key}={item}" for key, item in present])
    return [(_level(key), float(item)) for key, item in present]


def _words(text: str | None) -> list[tuple[str, float]]:
    if text is not None and not text.isascii():
        raise Unusual
    return _entries(_ASCII_WORD.findall((text or "").lower()))


def _positions_of(vector: VectorInput, width: int) -> Callable[[Row], Iterable[Entry]]:
    if isinstance(vector, HashedColumns):
        salts, exact = [(name, zlib.crc32(name.encode())) for name in vector.columns], vector.exact
        return lambda row: [(hash_one(_hashed_level(row[name], exact), salt) % width, 1.0) for name, salt in salts]
    if isinstance(vector, HashedEntries):
        salt = zlib.crc32(":".join(vector.columns).encode())
        return lambda row: [(hash_one(name, salt) % width, value) for name, value in _crossed(vector, row)]
    return lambda row: _dense(row[vector.name], width)


def _crossed(vector: HashedEntries, row: Row) -> Iterable[tuple[str, float]]:
    sides = [
        _words(row[name]) if vector.words else _entries(row[name]) if nested else [(_hashed_level(row[name]), 1.0)]
        for name, nested in zip(vector.columns, vector.nested, strict=True)
    ]
    for entries in product(*sides):
        names, values = zip(*entries, strict=True)
        yield CROSS.join(names), math.prod(values)


def _dense(values: list[float] | None, width: int) -> Iterable[Entry]:
    if values is None:
        return [(0, math.nan)]
    if len(values) != width:
        raise Unusual
    return enumerate(map(float, values))
