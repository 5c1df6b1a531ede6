"""Quantiles of all the training rows, which depend on neither their order nor their partitioning.

Values are counted in the cells of a grid: floats that share their leading bits. The grid is the finest on which at
most ``_CELLS`` cells are occupied, so a column with no more distinct values than that is known exactly. Floats
are denser near zero, so an outlier costs one cell and coarsens nothing.
"""

from dataclasses import dataclass

import numpy as np

from sparklr.terms.evaluation import Evaluator
from sparklr.terms.ops import Scalar

_CELLS = 1 << 14


@dataclass(frozen=True)
class Distribution:
    """The values that are present, in rising order. Each is the least of its cell, and has the cell's weight."""

    values: np.ndarray
    weight: np.ndarray
    largest: float
    dropped_bits: int = 0

    def __add__(self, other: "Distribution") -> "Distribution":
        values, weight = np.concatenate([self.values, other.values]), np.concatenate([self.weight, other.weight])
        order, bits = values.argsort(kind="stable"), max(self.dropped_bits, other.dropped_bits)
        return _in_cells(values[order], weight[order], max(self.largest, other.largest), bits)

    def of_rows(self, shares: np.ndarray) -> np.ndarray:
        """Return, for each share, the least value that has at least that share of the weight below it."""
        below = np.cumsum(self.weight) - self.weight
        places = np.searchsorted(below, shares * self.weight.sum() * (1 - 1e-12))
        return np.append(self.values, self.largest)[places]


@dataclass(frozen=True)
class Quantiles:
    value: Scalar

    def update(self, total: Distribution | None, rows: Evaluator, weight: np.ndarray | None) -> Distribution:
        values = rows.scalar(self.value) + 0.0  # a copy, in which -0.0 is 0.0
        if weight is None:
            values.sort()
        else:
            order = values.argsort()
            values, weight = values[order], weight[order]
        # NaN sorts last.
        count = int(np.searchsorted(values, np.nan))
        largest, bits = values[count - 1] if count else -np.inf, total.dropped_bits if total else 0
        block = _in_cells(values[:count], np.ones(count) if weight is None else weight[:count], largest, bits)
        return block if total is None else total + block


def _in_cells(values: np.ndarray, weight: np.ndarray, largest: float, dropped_bits: int) -> Distribution:
    if not len(values):
        return Distribution(values, weight, largest, dropped_bits)
    # Two neighbours share a cell if they differ only in the bits that are dropped.
    words = values.view(np.uint64)
    changes = words[1:] ^ words[:-1]
    if np.count_nonzero(changes >> np.uint64(dropped_bits)) >= _CELLS:
        dropped_bits = int(np.partition(changes, -_CELLS)[-_CELLS]).bit_length()
    starts = np.append(0, np.flatnonzero(changes >> np.uint64(dropped_bits)) + 1)
    return Distribution(values[starts], np.add.reduceat(weight, starts), float(largest), dropped_bits)
