"""What terms may ask to have summed over the training rows."""

from dataclasses import dataclass

import numpy as np

from sparklr.data.aggregator import Each
from sparklr.data.arrays import Coded
from sparklr.data.statistics import MAX_LEVELS, Levels, NumberStatistics
from sparklr.errors import InputError
from sparklr.linalg.column_blocks import Dense, Sparse
from sparklr.linalg.moments import Moments, moments
from sparklr.terms.base import Summary
from sparklr.terms.evaluation import Evaluator
from sparklr.terms.ops import Factor, Indicators, Interpolate, Scalar


@dataclass(frozen=True)
class ScalarMoments:
    """The moments of a scalar where it is present, and how often it is missing."""

    value: Scalar

    def update(self, total: NumberStatistics | None, rows: Evaluator, weight: np.ndarray | None) -> NumberStatistics:
        values = rows.scalar(self.value)[:, None]
        own = moments(Dense(values, np.zeros(1, int)), weight)
        # Moments pass over infinite values, which would hide an overflow.
        own.squares[np.isinf(values).any(axis=0)] = np.inf
        block = NumberStatistics(own, np.isnan(values).sum(axis=0))
        return block if total is None else total + block


@dataclass(frozen=True)
class ColumnMoments:
    """The moments of the values that each of a group's columns stores."""

    group: Indicators | Interpolate

    def update(self, total: Moments | None, rows: Evaluator, weight: np.ndarray | None) -> Moments:
        group, total = self.group, total or Moments.zeros(self.group.size)
        block = (
            rows.indicators(group, 0, group.size)
            if isinstance(group, Indicators)
            else rows.interpolated([group], np.arange(group.size))
        )
        total[block.columns] += moments(Sparse(block.matrix, block.columns), weight)
        return total


@dataclass(frozen=True)
class CellCounts:
    """The combinations of levels that occur, as the keys of a ``Cross``, with their weights."""

    factors: tuple[Factor, ...]

    def update(self, total: Levels | None, rows: Evaluator, weight: np.ndarray | None) -> Levels:
        cells = rows.cells(self.factors)
        block = Levels.of(Coded(cells.indices.to_numpy(), cells.dictionary), weight)
        return self.checked(block if total is None else total + block)

    def checked(self, cells: Levels) -> Levels:
        if len(cells.values) > MAX_LEVELS:
            name = ":".join(factor.name for factor in self.factors)
            raise InputError(f"The interaction {name!r} has more than {MAX_LEVELS:,} levels. Leave it out.")
        return cells


@dataclass(frozen=True)
class Together:
    """Several summaries in one pass."""

    summaries: tuple[Summary, ...]

    def update(self, total: Each | None, rows: Evaluator, weight: np.ndarray | None) -> Each:
        totals = total or [None] * len(self.summaries)
        return Each(summary.update(own, rows, weight) for summary, own in zip(self.summaries, totals, strict=True))
