"""Which columns are read and what is made of them. All of this is known before any row is seen."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal


@dataclass(frozen=True)
class Number:
    """A numeric column, or a product of several."""

    columns: tuple[str, ...]
    kind: Literal["number"] = "number"

    @property
    def name(self) -> str:
        powers = Counter(self.columns).items()
        return ":".join(column if power == 1 else f"{column}^{power}" for column, power in powers)


@dataclass(frozen=True)
class Category:
    """The levels of a column, or of two columns crossed; with ``times``, a slope for each level."""

    keys: tuple[str, ...]
    numeric: tuple[bool, ...]  # which keys have their levels in numeric order
    times: str | None = None
    kind: Literal["category"] = "category"
    exact: bool = field(default=False, repr=False)  # levels keep their spelling, as in format 1 models

    @property
    def columns(self) -> tuple[str, ...]:
        return self.keys if self.times is None else (*self.keys, self.times)

    @property
    def name(self) -> str:
        return ":".join(self.columns)


@dataclass(frozen=True)
class Vector:
    """An array or Vector column, dense or sparse."""

    name: str
    kind: Literal["vector"] = "vector"

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)


@dataclass(frozen=True)
class Hashed:
    """Columns whose levels are hashed into one shared set of buckets."""

    columns: tuple[str, ...]
    bits: int
    name: str = "(hashed)"
    kind: Literal["hashed"] = "hashed"
    exact: bool = field(default=False, repr=False)  # as for a category


Feature = Number | Category | Vector | Hashed


@dataclass(frozen=True)
class Span:
    """Positions from ``start`` up to, but not including, ``end``. None is no limit."""

    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Split:
    """Rows are placed on a line: by time, in microseconds since 1970, or by a key's hash, in [0, 1)."""

    column: str
    by: Literal["time", "id"]
    train: Span
    holdout: Span  # rows in neither span are ignored


@dataclass(frozen=True)
class Trials:
    """The label counts successes out of this column's trials, or gives their share."""

    column: str
    shares: bool = False


@dataclass(frozen=True)
class ModelSpec:
    features: tuple[Feature, ...]
    label: str | None = None  # without one, the rows are for scoring, and none is dropped
    weight: str | None = None
    offset: str | None = None
    split: Split | None = None
    missing: Literal["impute", "drop", "error"] = "impute"
    keyed: bool = False  # keep a key per row, to deal the rows into folds
    segment: str | None = field(default=None, repr=False)  # not in the repr, which identifies a checkpoint's run
    trials: Trials | None = field(default=None, repr=False)

    @cached_property
    def feature_columns(self) -> list[str]:
        return list(dict.fromkeys(column for feature in self.features for column in feature.columns))

    @cached_property
    def columns(self) -> list[str]:
        split = None if self.split is None else self.split.column
        trials = None if self.trials is None else self.trials.column
        roles = (self.label, self.weight, self.offset, split, self.segment, trials)
        return list(dict.fromkeys([*self.feature_columns, *(name for name in roles if name is not None)]))

    @cached_property
    def numbers(self) -> list[Number]:
        return [feature for feature in self.features if isinstance(feature, Number)]

    @cached_property
    def categories(self) -> list[Category]:
        return [feature for feature in self.features if isinstance(feature, Category)]

    @cached_property
    def vectors(self) -> list[Vector | Hashed]:
        return [feature for feature in self.features if isinstance(feature, Vector | Hashed)]
