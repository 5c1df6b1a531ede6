"""Which types a model's columns may have at scoring. Every scorer goes by this one rule.

A column may change type only if its values are sure to keep their meaning.
"""

import re
from collections.abc import Callable, Collection, Mapping
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import MISSING, as_text
from sparklr.data.inputs import TimePart, VectorColumn
from sparklr.data.kinds import ENTRY_KINDS, Kind
from sparklr.data.levels import NUMBER, WHOLE_NUMBER, first_rounded, number_levels
from sparklr.errors import InputError
from sparklr.tables.conversion import sql_type
from sparklr.terms.encoder import Encoder

if TYPE_CHECKING:
    from sparklr.model.fitted import FittedModel


class ColumnType(StrEnum):
    """Types that Spark and Arrow tell apart are one here, if they spell their values alike."""

    EXACT = "numeric"  # integers and decimals
    DOUBLE = "64-bit floats"
    FLOAT = "32-bit floats"
    TEXT = "text"
    BOOLEAN = "boolean"
    DATE = "dates"
    TIMESTAMP = "timestamps"
    VECTOR = "a vector"
    SET = Kind.SET
    NAMED_NUMBERS = Kind.NAMED_NUMBERS
    NAMED_LEVELS = Kind.NAMED_LEVELS
    NULL = "all null"
    OTHER = "of a type that cannot be a feature"


Types = frozenset[ColumnType]

_NUMBERS = frozenset({ColumnType.EXACT, ColumnType.DOUBLE, ColumnType.FLOAT})
_TIMES = frozenset({ColumnType.DATE, ColumnType.TIMESTAMP})
_ACCIDENTAL = _NUMBERS | {ColumnType.TEXT}
_LEVELS = _NUMBERS | _TIMES | {ColumnType.TEXT, ColumnType.BOOLEAN}
# The keys are the kinds that a model's file records.
OF_KIND: dict[str, Types] = {
    "numeric": _NUMBERS,
    "text": frozenset({ColumnType.TEXT}),
    "boolean": frozenset({ColumnType.BOOLEAN}),
    "a date or time": _TIMES,
    "a vector": frozenset({ColumnType.VECTOR}),
    **{kind: frozenset({ColumnType(kind)}) for kind in ENTRY_KINDS},
}
# The word that each type's name starts with in Spark SQL.
SQL_NAMES = {
    ColumnType.EXACT: ("tinyint", "smallint", "int", "bigint", "decimal"),
    ColumnType.DOUBLE: ("double",),
    ColumnType.FLOAT: ("float",),
    ColumnType.TEXT: ("string", "char", "varchar"),
    ColumnType.BOOLEAN: ("boolean",),
    ColumnType.DATE: ("date",),
    ColumnType.TIMESTAMP: ("timestamp",),
    ColumnType.VECTOR: ("array", "vector"),
    ColumnType.SET: ("array",),
    ColumnType.NAMED_NUMBERS: ("map",),
    ColumnType.NAMED_LEVELS: ("map",),
    ColumnType.NULL: ("void",),
}


def of_sql(name: str) -> ColumnType:
    if (nested := Kind.of(name)) in ENTRY_KINDS:
        return ColumnType(nested)
    word = re.split("[^a-z]", name, maxsplit=1)[0]
    return next((kind for kind, words in SQL_NAMES.items() if word in words), ColumnType.OTHER)


def of_arrow(kind: pa.DataType) -> ColumnType:
    if pa.types.is_dictionary(kind):
        return of_arrow(kind.value_type)
    if pa.types.is_floating(kind):
        return ColumnType.DOUBLE if kind.bit_width == 64 else ColumnType.FLOAT
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return ColumnType.EXACT
    if pa.types.is_struct(kind) and sql_type(kind) != "vector":
        # Arrow makes structs of Python's dicts, which stand for maps.
        values = {of_arrow(field.type) for field in kind} - {ColumnType.NULL}
        return ColumnType.NAMED_LEVELS if values - _NUMBERS else ColumnType.NAMED_NUMBERS if values else ColumnType.NULL
    if pa.types.is_nested(kind):
        return ColumnType.NULL if sql_type(kind) == "array<void>" else of_sql(sql_type(kind))
    if "string" in str(kind) or "binary" in str(kind):
        return ColumnType.TEXT
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        return ColumnType.DATE if pa.types.is_date(kind) else ColumnType.TIMESTAMP
    return {pa.bool_(): ColumnType.BOOLEAN, pa.null(): ColumnType.NULL}.get(kind, ColumnType.OTHER)


def check_types(
    fitted: "FittedModel", given: Mapping[str, tuple[ColumnType, object]], is_all_missing: Callable[[str], bool]
) -> None:
    """Refuse a type that would give wrong scores. ``given`` has each column's, and the caller's own name for it.

    ``is_all_missing`` is asked only about a column that would otherwise be refused.
    """
    for name, accepted in accepted_types(fitted).items():
        kind, shown = given[name]
        if kind in accepted or kind is ColumnType.NULL:
            continue
        # The type of a column with no values is an accident: pandas makes floats of it, and Spark text.
        if not (kind in _ACCIDENTAL and ColumnType.VECTOR not in accepted and is_all_missing(name)):
            raise _wrong_type(fitted, name, accepted, kind, shown)


def _wrong_type(fitted: "FittedModel", name: str, accepted: Types, given: ColumnType, shown: object) -> InputError:
    if given in _NUMBERS and ColumnType.EXACT in accepted:
        return InputError(
            f"Column {name!r} is {shown} here, which cannot hold every digit of its levels in training. Read it from "
            "its source as it was then; in pandas, one missing value makes floats of integers unless their dtype "
            "is Int64."
        )
    trained = fitted.read_spec.kinds.get(name) or min(accepted)
    if given in _TIMES and accepted & _TIMES:
        [trained] = accepted & _TIMES
    return InputError(f"Column {name!r} is {shown} here, but was {trained} in training. Cast it first.")


def accepted_types(fitted: "FittedModel") -> dict[str, Types]:
    scorer, read_spec = fitted.scorer, fitted.read_spec
    accepted = dict.fromkeys(scorer.spec.columns, _NUMBERS)
    for name, types in scorer.level_types.items():
        # Booleans and times have too many spellings as text. Numbers are read from it.
        as_text_too = read_spec.kinds.get(name, "text") in ("text", "numeric")
        accepted[name] = types | {ColumnType.TEXT} if as_text_too else types
    for vector in scorer.spec.vectors:
        for name in vector.columns:
            accepted[name] = OF_KIND["a vector"] if isinstance(vector, VectorColumn) else _hashable(fitted, name)
    for part in (category for category in scorer.spec.categories if isinstance(category, TimePart)):
        accepted[part.column] = scorer.level_types.get(
            part.column, _TIMES - {ColumnType.DATE} if part.part == "hour" else _TIMES
        )
    for number in scorer.spec.numbers:
        accepted[number.name] &= _NUMBERS
    return accepted


def _hashable(fitted: "FittedModel", name: str) -> Types:
    """Buckets do not show what was hashed, so no change of kind is known to be safe."""
    trained = of_sql(fitted.read_spec.types.get(name, ""))
    return frozenset({trained}) if trained in _TIMES else OF_KIND.get(fitted.read_spec.kinds.get(name, ""), _LEVELS)


def level_types(encoder: Encoder) -> dict[str, Types]:
    """Return, for each column of a category, the types other than text that can spell its levels."""
    types: dict[str, Types] = {}
    for look_up in (op for op in encoder.look_ups if not isinstance(op.column, TimePart)):
        levels = set(look_up.levels.to_pylist()) - {MISSING}
        types[look_up.name] = _able_to_spell(levels, look_up.column.exact) if levels else _LEVELS
    return types


def _able_to_spell(levels: Collection[str], exact: bool) -> Types:
    patterns = {
        ColumnType.BOOLEAN: r"true|false",
        ColumnType.DATE: r"-?\d+-\d\d-\d\d",
        ColumnType.TIMESTAMP: r"-?\d+-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}",
    }
    able = {kind for kind, pattern in patterns.items() if all(map(re.compile(pattern).fullmatch, levels))}
    numbers = [level for level in levels if NUMBER.fullmatch(level.strip())]
    # A level such as "007" would never be found again once it was read as 7.
    if numbers and number_levels(numbers).to_pylist() == numbers:
        able.add(ColumnType.EXACT)
        floats: dict[ColumnType, type[np.floating]] = {ColumnType.DOUBLE: np.float64, ColumnType.FLOAT: np.float32}
        able.update(kind for kind, dtype in floats.items() if _holds(dtype, numbers, exact))
    return frozenset(able)


def _holds(dtype: type[np.floating], numbers: list[str], exact: bool) -> bool:
    with np.errstate(over="ignore"):
        values = np.array(list(map(float, numbers))).astype(dtype)
    large = (numbers[index] for index in np.flatnonzero(np.abs(values) >= first_rounded(dtype)))
    # A format 1 model may have been fitted on ids that were already rounded.
    return as_text(pa.array(values)).to_pylist() == numbers and (exact or not any(map(WHOLE_NUMBER.fullmatch, large)))
