"""The arguments of a function in a formula, as a term's builder reads them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from sparklr.data.inputs import LevelColumn, LevelInput, NumberColumn, TimePart
from sparklr.data.kinds import LEVEL_KINDS, Kind
from sparklr.errors import InputError
from sparklr.terms.base import Term
from sparklr.terms.ops import Function


@dataclass(frozen=True)
class Column:
    """A column that the formula names, as the table spells and types it."""

    name: str
    kind: Kind
    sql_type: str


@dataclass(frozen=True)
class Arguments:
    """Each argument is a column, the term of an inner call, a constant, or a tuple of those joined by colons."""

    function: str
    positional: list[Column | Term | Any]
    options: dict[str, Any]
    hash_bits: int
    error: Callable[[str], InputError]  # makes an error that points at the call

    def expect(self, usage: str, counts: Collection[int] = (1,), options: Collection[str] = ()) -> None:
        if len(self.positional) not in counts or self.options.keys() - set(options):
            raise self.error(f"{self.function}() is written as in {usage}:")

    def column(self, place: int, kinds: Collection[Kind], what: str) -> Column:
        given = self.positional[place]
        if not isinstance(given, Column):
            raise self.error(f"`{self.function}` takes a column of {what}:")
        if given.kind not in kinds:
            raise self.error(f"`{self.function}` takes {what}, but {given.name!r} is {given.sql_type}:")
        return given

    def number(self, place: int) -> NumberColumn | Function:
        """Return a numeric column, or a transform of one."""
        if isinstance(value := getattr(self.positional[place], "value", None), Function):
            return value
        return NumberColumn(self.column(place, [Kind.NUMBER], "numbers").name)

    def levels(self, place: int) -> LevelInput:
        """Return a column, or a part of a time, as levels."""
        if isinstance(part := getattr(self.positional[place], "column", None), TimePart):
            return part
        column = self.column(place, LEVEL_KINDS, "single values")
        return LevelColumn(column.name, numeric=column.kind is Kind.NUMBER)

    def whole_number(self, place: int, least: int, most: int) -> int:
        if not (isinstance(given := self.positional[place], int) and least <= given <= most):
            raise self.error(f"`{self.function}` takes a whole number from {least} to {most:,}:")
        return given
