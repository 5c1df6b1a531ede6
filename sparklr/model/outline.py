"""What a summary needs of a model besides its result and its table.

It is worked out from the model when that is saved, so that showing it needs none of the libraries that scoring does.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

import pyarrow as pa

from sparklr.model.result import FitResult


@dataclass(frozen=True)
class Curve:
    """What a number adds to one class's log-odds, against the average training row. It is straight between points."""

    label: str
    x: list[float]
    effect: list[float]
    std_error: list[float] | None
    shares: list[float] | None  # of the training rows, each of which is split between the points around it


@dataclass(frozen=True)
class Reference:
    """The level that a category's others are compared with."""

    term: str
    place: int  # among the feature's rows
    share: float
    has_row: bool  # a penalised fit has a coefficient for every level


@dataclass(frozen=True)
class TermOutline:
    name: str
    kind: Literal["numbers", "levels", "slopes", "curve", "positions"]
    # Where its coefficients are among each class's rows of the table.
    first_row: int
    n_rows: int
    importance: float
    variable: str = ""  # the category whose levels these are, or the number that the curve is of
    ordered: bool = False  # the levels have an order of their own
    reference: Reference | None = None
    against: list[str] = field(default_factory=list)  # the reference level of each of its categories
    interactions: list[str] = field(default_factory=list)  # the features in which it is multiplied by another
    curves: list[Curve] = field(default_factory=list)
    curve_rows: int = 0  # how many of its first rows the curves stand for


@dataclass(frozen=True)
class Holdout:
    """By time, the rows from ``cut`` on are held out. By id, a ``share`` of the keys is."""

    column: str
    share: float | None = None
    start: datetime | None = None
    cut: datetime | None = None
    end: datetime | None = None


@dataclass(frozen=True)
class Outline:
    label: str
    terms: list[TermOutline]
    class_rows: int  # how many rows of the table each class has
    trials: str | None = None
    source: str | None = None
    filtered: bool = False
    holdout: Holdout | None = None
    negative_rate: float = 1.0


@dataclass(frozen=True)
class Outlined:
    """A model, as far as it is shown."""

    result: FitResult
    coefficients: pa.Table
    outline: Outline
    shares: pa.Array  # for each of a class's rows that is a level, its share of the training rows
