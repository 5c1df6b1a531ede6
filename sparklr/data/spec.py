"""Which columns are read, and the part that each plays. All of this is known before any row is seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from sparklr.data.inputs import Input, LevelInput, NumberColumn, VectorInput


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

    @property
    def holds_out(self) -> bool:
        return self.holdout.start is None or self.holdout.start != self.holdout.end


@dataclass(frozen=True)
class Trials:
    """The label counts successes out of this column's trials, or gives their share."""

    column: str
    shares: bool = False


@dataclass(frozen=True)
class ModelSpec:
    inputs: tuple[Input, ...]
    label: str | None = None  # without one, the rows are for scoring, and none is dropped
    weight: str | None = None
    offset: str | None = None
    split: Split | None = None
    missing: Literal["impute", "drop", "error"] = "impute"
    keyed: bool = False  # keep a key per row, to deal the rows into folds
    segment: str | None = None
    trials: Trials | None = None
    dense_width: int = 0  # the design's dense columns, which limit a block's rows if there are many products
    cluster: str | None = None
    half_life: float | None = None  # microseconds; ages count back from the end of the training span
    unlimited: frozenset[str] = frozenset()  # the categories that may have any number of levels

    @cached_property
    def feature_columns(self) -> list[str]:
        return list(dict.fromkeys(column for each in self.inputs for column in each.columns))

    @cached_property
    def columns(self) -> list[str]:
        split = None if self.split is None else self.split.column
        trials = None if self.trials is None else self.trials.column
        roles = (self.label, self.weight, self.offset, split, self.segment, trials, self.cluster)
        return list(dict.fromkeys([*self.feature_columns, *(name for name in roles if name is not None)]))

    @cached_property
    def numbers(self) -> list[NumberColumn]:
        return [each for each in self.inputs if isinstance(each, NumberColumn)]

    @cached_property
    def categories(self) -> list[LevelInput]:
        return [each for each in self.inputs if isinstance(each, LevelInput)]

    @cached_property
    def vectors(self) -> list[VectorInput]:
        return [each for each in self.inputs if isinstance(each, VectorInput)]

    @cached_property
    def slots(self) -> dict[Input, int]:
        """Where each input is among a block's numbers, categories or vectors."""
        return {each: slot for kind in (self.numbers, self.categories, self.vectors) for slot, each in enumerate(kind)}
