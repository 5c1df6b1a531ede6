"""What the workflows need of a table, wherever its rows are."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from sparklr.data.aggregator import Blocks
from sparklr.data.kinds import Kind
from sparklr.data.names import Names
from sparklr.data.spec import ModelSpec
from sparklr.errors import InputError

# The marks that a column can have.
ROW_LABELS = "sparklr.row_labels"  # pandas' index or R's row names
NAMED_INDEX = "sparklr.named_index"  # a stored index with a name, which may be a key or a real feature
CATEGORICAL = "sparklr.categorical"  # pandas' category dtype

_TOKENS = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`((?:[^`]|``)*)`|(\w+)\b(?!\s*\()""")


class Table(ABC):
    """Callers name columns as their settings or their model do, and the table binds those names to its own."""

    # For each expression that was asked for: the column that was appended for it, and the columns that it reads.
    derived: Mapping[str, tuple[str, list[str]]]
    remembered: dict[str, Any]  # JSON that says how to read another file alike

    @property
    @abstractmethod
    def all_names(self) -> list[str]:
        """The table's own columns, then those appended for expressions."""

    @abstractmethod
    def sql_type(self, name: str, role: str = "column") -> str:
        """Return the column's type, as Spark SQL names it."""

    @abstractmethod
    def marks(self, position: int) -> Collection[str]: ...

    @abstractmethod
    def is_all_missing(self, name: str) -> bool: ...

    @abstractmethod
    def blocks(self, spec: ModelSpec, once: bool = False) -> AbstractContextManager[Blocks]:
        """Pack the rows. With ``once``, only one pass is expected, and nothing is kept for a second."""

    @abstractmethod
    def _appended(self, text: str, role: str, alias: str, used: list[str]) -> Self:
        """Append the expression ``text``, which reads the columns ``used``, as the column ``alias``."""

    @abstractmethod
    def _filtered(self, with_flag: Self, flag: str) -> Self:
        """Keep the rows in which the column ``flag`` is true. ``with_flag`` is this table with that column."""

    @cached_property
    def _names(self) -> Names:
        return Names(self.all_names)

    @property
    def names(self) -> list[str]:
        """The table's own columns."""
        return self.all_names[: len(self.all_names) - len(self.derived)]

    def has(self, name: str) -> bool:
        return name in self.derived or name in self._names

    def position(self, name: str, role: str = "column") -> int:
        return self._names.position(self.derived[name][0] if name in self.derived else name, role)

    def spelling(self, name: str, role: str = "column") -> str:
        return self.all_names[self.position(name, role)]

    def kind(self, name: str, role: str = "column") -> Kind:
        return Kind.of(self.sql_type(name, role))

    def schema(self) -> dict[str, str]:
        """Return the SQL type of each column, but for any that cannot be read, such as two with one name."""
        types = {}
        for name in self.names:
            with suppress(InputError):
                types[name] = self.sql_type(name)
        return types

    def time_bounds(self, name: str) -> list[tuple[float, float]]:
        """Return hints, had without reading rows, of the earliest and latest microsecond in each part of the table."""
        return []

    def latest_time(self, name: str, label: str) -> float | None:
        """Return the last microsecond at which a row has a label, if the table can tell faster than a pass would."""
        return None

    def sources(self, name: str) -> list[str]:
        """Return the table's columns that a column or expression is made from."""
        return self.derived[name][1] if name in self.derived else [self.spelling(name)]

    def with_expression(self, text: str, role: str) -> Self:
        """Make ``text``, in Spark SQL, usable as a column's name. In an expression, NaN counts as missing."""
        if self.has(text):
            return self
        if re.fullmatch(r"\w+", text) and text.lower() not in ("true", "false"):
            self.position(text, f"{role} column")
        words = words_in(text)
        used = [name for name in self.names if name.casefold() in words]
        return self._appended(text, role, f"_sparklr_{len(self.all_names)}", used)

    def with_fields(self, names: Iterable[str]) -> Self:
        """Make each name that is a path into a struct, such as a.b, usable as a column's name."""
        table = self
        for name in names:
            if "." in name and not table.has(name) and (path := table.path_to(name)):
                table = table._with_field(name, path)
        return table

    def path_to(self, name: str) -> list[str] | None:
        """Return the struct column and the fields that a dotted name stands for, if it starts with a struct."""
        for at in (at for at, letter in enumerate(name) if letter == "."):
            if name[:at] in self._names and self.sql_type(name[:at]).startswith("struct"):
                return [self.spelling(name[:at]), *name[at + 1 :].split(".")]
        return None

    def _with_field(self, name: str, path: list[str]) -> Self:
        text, alias = ".".join(f"`{part.replace('`', '``')}`" for part in path), f"_sparklr_{len(self.all_names)}"
        table: Any = self._appended(text, "field", alias, path[:1])
        return replace(table, derived={**self.derived, name: (alias, path[:1])})

    def feature_name(self, name: str, role: str = "column") -> str:
        """Return a column's name as the table spells it, or a field's as it was given."""
        return name if name in self.derived else self.spelling(name, role)

    def where(self, condition: str | None) -> Self:
        if condition is None:
            return self
        with_flag = self.with_expression(condition, "`where` condition")
        if with_flag.kind(condition) is not Kind.BOOLEAN:
            raise InputError(f'`where` should be a condition, such as "year = 2013", but {condition!r} is not.')
        return self._filtered(with_flag, with_flag.spelling(condition))


def words_in(expression: str) -> set[str]:
    """Return the words that may name columns, case-folded. Constants and functions are left out."""
    return {(ticked.replace("``", "`") or bare).casefold() for ticked, bare in _TOKENS.findall(expression)}
