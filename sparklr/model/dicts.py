"""Rows that are Python dicts: scoring one quickly, and making a table of many."""

import math
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from sparklr.data.levels import first_rounded
from sparklr.data.names import Names
from sparklr.errors import InputError, type_name
from sparklr.model.column_types import ColumnType, accepted_types
from sparklr.model.fitted import FittedModel
from sparklr.tables.conversion import from_pandas
from sparklr.terms.one_row import Compiler, Entry, Row, Unusual

Dict = Mapping[str, Any]
_NONE = type(None)
_NUMBERS = {int, float, np.int64, np.float64}
# The types that are read without Arrow's help.
_PLAIN: dict[ColumnType, set[type]] = {
    ColumnType.EXACT: {int, np.int64},
    ColumnType.DOUBLE: {float, np.float64},
    ColumnType.TEXT: {str},
    ColumnType.BOOLEAN: {bool},
    ColumnType.DATE: {date},
    ColumnType.TIMESTAMP: {datetime},
}
_NESTED: dict[ColumnType, tuple[type, set[type]]] = {
    ColumnType.VECTOR: (list, _NUMBERS),
    ColumnType.SET: (list, {str, _NONE}),
    ColumnType.NAMED_NUMBERS: (dict, _NUMBERS | {_NONE}),
    ColumnType.NAMED_LEVELS: (dict, {str, _NONE}),
}


class MixedTypes(InputError):
    """No one column can hold the values that the rows have under some key."""


class DictScorer:
    """A model, laid out for scoring one row at a time."""

    def __init__(self, fitted: FittedModel) -> None:
        scorer, compiler = fitted.scorer, Compiler()
        self._fitted, self._scorer, self._accepted = fitted, scorer, accepted_types(fitted)
        self._plain = [
            (name, {_NONE}.union(*(_PLAIN.get(kind, ()) for kind in kinds))) for name, kinds in self._accepted.items()
        ]
        addends = scorer.addends()
        groups = [group for group, _ in addends]
        starts = list(accumulate((group.size + 1 for group in groups), initial=1))
        self._coef = np.zeros((starts[-1] + 1, len(scorer.coef)))
        self._coef[0], self._coef[-1] = scorer.coef[:, 0], 1  # for the intercept and the offset
        for start, (_, coef) in zip(starts, addends, strict=False):
            self._coef[start : start + coef.shape[1]] = coef.T
        self._groups = list(map(compiler.group, groups, starts))
        self._checks = list(map(compiler.scalar, scorer.checks))
        self._numbers = [number.name for number in scorer.spec.numbers]
        self._needed = [*([] if scorer.imputes else scorer.scalar_columns), *filter(None, [scorer.offset])]

    def __reduce__(self) -> tuple[Any, ...]:
        return DictScorer, (self._fitted,)  # its functions cannot be pickled

    @np.errstate(invalid="ignore", over="ignore")
    def probabilities(self, given: Dict) -> np.ndarray:
        """Return an array shaped (1, classes), or raise `Unusual`."""
        scorer, row = self._scorer, self._read(given)
        entries: list[Entry] = [(0, 1.0)]
        try:
            for group in self._groups:
                entries += group(row)
            if scorer.offset is not None:
                entries.append((-1, float(row[scorer.offset] or 0)))
        except (OverflowError, UnicodeError):
            raise Unusual from None
        columns, values = zip(*entries, strict=True)
        margin = np.dot(np.array(values, float), self._coef.take(columns, axis=0))
        if self._is_unscorable(row) or not all(map(math.isfinite, margin.tolist())):
            return np.full((1, len(scorer.classes)), np.nan)
        return np.exp(scorer.family.log_proba(margin))[None]

    def _read(self, given: Dict) -> Row:
        row: Row = {}
        for name, plain in self._plain:
            value = given[name] if name in given else value_of(given, name)
            if type(value) in plain:
                row[name] = value if value == value else None
            elif isinstance(value, float) and math.isnan(value):
                row[name] = None
            elif any(_is_nested(value, *_NESTED[kind]) for kind in self._accepted[name] & _NESTED.keys()):
                row[name] = value
            else:
                raise Unusual
        for name in self._scorer.float32_levels:
            if isinstance(row[name], float):
                if abs(row[name]) >= first_rounded(np.float32):
                    raise Unusual
                row[name] = np.float32(row[name])
        return row

    def _is_unscorable(self, row: Row) -> bool:
        numbers = list(map(row.__getitem__, self._numbers))
        if math.inf in numbers or -math.inf in numbers:
            return True
        return None in map(row.__getitem__, self._needed) or any(check(row) for check in self._checks)


def _is_nested(value: Any, container: Any, items: set[type]) -> bool:
    if type(value) is not container:
        return False
    if isinstance(value, dict):
        return {str}.issuperset(map(type, value)) and items.issuperset(map(type, value.values()))
    return items.issuperset(map(type, value))


def value_of(row: Dict, name: str, role: str = "model's column") -> Any:
    """Find a column as a table does: in any case if need be, and a name such as a.b in a dict within the row."""
    if name in row:
        return row[name]
    keys = [key for key in row if isinstance(key, str)]
    names = Names(keys)
    if name not in names:
        for at in (at for at, letter in enumerate(name) if letter == "." and name[:at] in names):
            inner = row[keys[names.position(name[:at])]]
            if inner is None or isinstance(inner, Mapping):
                return None if inner is None else value_of(inner, name[at + 1 :], f"field of {name[:at]!r}")
    return row[keys[names.position(name, role)]]


def as_dicts(rows: Any) -> Sequence[Dict] | None:
    """Return the rows if they are a dict or a list of dicts."""
    if isinstance(rows, Mapping):
        return [rows]
    if not isinstance(rows, list | tuple):
        return None
    for row in rows:
        if not isinstance(row, Mapping):
            raise InputError(f"A list of rows should hold a dict for each, not {type_name(row)}.")
    return rows


def _pairs(entries: Dict) -> list[tuple[str, Any]]:
    return [(key, value) for key, value in entries.items() if value is not None and value == value]


def table_of(fitted: FittedModel, rows: Sequence[Dict]) -> pa.Table:
    columns = {}
    for name, accepted in accepted_types(fitted).items():
        values = [row[name] if name in row else value_of(row, name) for row in rows]
        # Arrow would take True for 1 among numbers, and a time for its date among dates.
        kinds = set(map(type, values)) - {_NONE}
        if len(kinds) > 1 and not kinds <= _NUMBERS:
            kinds = {type(value) for value in values if not (isinstance(value, float) and math.isnan(value))} - {_NONE}
        if len(kinds) > 1 and not (kinds <= _NUMBERS and ColumnType.DOUBLE in accepted):
            raise MixedTypes(f"Column {name!r} mixes values of different types. Give it one type in every row.")
        if dict in kinds and any(isinstance(value, dict) and _pairs(value) for value in values[:100]):
            # As structs, the dicts would take room for every key in every row.
            values = [_pairs(value) if isinstance(value, dict) else None for value in values]
        column = from_pandas(values, name)
        is_empty_vector = pa.types.is_null(column.type) and ColumnType.VECTOR in accepted
        columns[name] = pa.nulls(len(rows), pa.list_(pa.float64())) if is_empty_vector else column
    return pa.table(columns)
