"""What a caller can say about a table before it is read."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ReadOptions:
    """The user's settings. Whatever is None is detected."""

    format: str | None = None
    header: bool | None = None
    columns: tuple[str, ...] | None = None
    delimiter: str | None = None
    null_values: tuple[str, ...] | None = None
    decimal: str | None = None
    day_first: bool | None = None


@dataclass(frozen=True)
class Expected:
    """The types and levels that a model, or the run that trains it, expects the columns to have."""

    remembered: Mapping[str, Any]
    numeric: Collection[str]
    text: Collection[str]
    may_be_text: Callable[[str], bool]
    scoring: bool
    levels: Mapping[str, Collection[str]] = field(default_factory=dict)  # that the model knows, by folded column name
    copied: bool = False  # whether the columns that the model does not use are written out beside its scores

    @property
    def names(self) -> set[str]:
        return {*self.remembered.get("columns", ()), *self.numeric, *self.text}

    def type_of(self, name: str) -> str | None:
        if trained := self.remembered.get("types", {}).get(name):
            return trained
        return "string" if name in self.text else "number" if name in self.numeric else None
