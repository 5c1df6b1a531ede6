"""What a term is: a part of a model that is summarised over the rows, fitted, and lowered to operations."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np

from sparklr.data.inputs import Input
from sparklr.linalg.moments import ColumnStats, Moments
from sparklr.terms.evaluation import Evaluator
from sparklr.terms.ops import Group, inputs_of


@dataclass(frozen=True, eq=False)
class FittedTerm:
    """A term's design columns. This is all that scoring, exports and the model's file know of it."""

    name: str
    groups: tuple[Group, ...]
    # What is learned of the first group: "curve", or "up" or "down" for a monotone one; "random"; or "levels".
    penalty: str | None = None

    @property
    def size(self) -> int:
        return sum(group.size for group in self.groups)

    @property
    def columns(self) -> list[str]:
        """The table's columns that the term is made of."""
        return list(dict.fromkeys(column for each in inputs_of(self.groups) for column in each.columns))


class Summary(Protocol):
    """Something that a term asks to have summed over the training rows. Its totals must add with ``+``."""

    def update(self, total: Any, rows: Evaluator, weight: np.ndarray | None) -> Any:
        """Return ``total``, which starts as None, with one more block of rows in it."""


# A term yields what it needs to know, is sent the answer, and returns its columns and their statistics. Yielding an
# input costs nothing, as the first pass has summarised those. The summaries of all the terms share a light pass.
Fitting = Generator[Input | Summary, Any, tuple[FittedTerm, ColumnStats]]


class Term(Protocol):
    """Terms are frozen dataclasses, and equal ones are fitted once. The inputs among their fields are read for them."""

    interacts: ClassVar[bool] = False  # its columns are numbers or one category, so it can be a factor of a product

    @property
    def factors(self) -> tuple["Term", ...]:
        """The terms that this one is made of, which are fitted before it."""
        return ()

    def fit(self, context: "FitContext") -> Fitting: ...


@dataclass(frozen=True)
class FitContext:
    """What all the terms of a fit share."""

    weight: float  # of the training rows
    correction: float  # turns a standard deviation into the unit that `reg` penalises in
    terms: Sequence[Term] = ()  # the model's
    contrasts: int = 1  # one less than the classes
    fitted: dict[Term, tuple[FittedTerm, ColumnStats]] = field(default_factory=dict)

    def stats(self, stored: Moments) -> ColumnStats:
        """Return the statistics of columns that are 0 in the rows that ``stored`` does not cover."""
        whole = stored.with_zeros(self.weight)
        deviation = whole.deviation
        share = np.where(whole.weight > stored.weight, stored.weight / self.weight, 1)
        non_zeros = np.sqrt(stored.mean**2 + stored.squares / np.maximum(stored.weight, 1e-300))
        typical = np.where(share < 0.9, non_zeros, np.where(share < 1, 3 * deviation, deviation))
        return ColumnStats(whole.mean, deviation, deviation * self.correction, typical, share)


def indicator_stats(shares: np.ndarray) -> ColumnStats:
    ones = np.ones(len(shares))
    return ColumnStats(shares, np.sqrt(shares * (1 - shares)), ones, ones, shares)


def joined_stats(parts: list[ColumnStats]) -> ColumnStats:
    return ColumnStats(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
