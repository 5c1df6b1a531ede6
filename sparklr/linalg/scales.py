"""Robust column centres and scales: the median and MAD for heavy-tailed columns, and moments for the rest."""

from dataclasses import dataclass, replace

import numpy as np

from sparklr.linalg.column_blocks import Dense, Sparse
from sparklr.linalg.design import Design
from sparklr.linalg.moments import ColumnStats

# A column is heavy-tailed when its moments make it this many times wider than its medians do.
_HEAVY = 10.0
_MEDIAN_TO_DEVIATION = 1.4826
# The chance that an ordinary column passes for heavy-tailed because its few sampled values are small.
_FALSE_ALARMS = 1e-4


@dataclass(frozen=True)
class RobustScales:
    center: np.ndarray  # the mean, or the median if the column is heavy-tailed
    unit: np.ndarray  # the size of an ordinary change: a deviation, or a non-zero of a column that is mostly zeros
    heavy_tailed: np.ndarray
    single_precision: np.ndarray  # the values were once rounded to 32-bit floats, as in Stata's files

    def __getitem__(self, columns: np.ndarray | slice) -> "RobustScales":
        return RobustScales(*(values[columns] for values in vars(self).values()))

    def size(self, shift: np.ndarray | None) -> np.ndarray:
        """Return the size of an ordinary value in each column, after ``shift`` is subtracted."""
        size = np.hypot(self.unit, self.center - (0 if shift is None else shift))
        size[0] = 1
        return np.where(size > 0, size, 1)

    def tamed(self, stats: ColumnStats) -> ColumnStats:
        """Return ``stats`` with the robust centre and scale in place of a heavy-tailed column's moments."""
        deviation = np.where(self.heavy_tailed, self.unit * np.sqrt(stats.share), stats.deviation)
        return replace(stats, mean=self.center, deviation=deviation)


def robust_scales(sample: Design, stats: ColumnStats) -> RobustScales:
    """Find the heavy-tailed columns and their scales in ``sample``. Other columns keep the figures in ``stats``."""
    median, spread, unit = np.zeros_like(stats.mean), np.full_like(stats.mean, np.inf), stats.typical.copy()
    single, counts = np.zeros(len(unit), bool), np.zeros(len(unit))
    for part in sample.parts:
        if isinstance(part, Dense):
            columns = part.columns
            single[columns] = _rounded_to_single(part.matrix, stats.mean[columns])
            median[columns] = np.quantile(part.matrix, 0.5, axis=0, method="lower")
            distance = np.abs(part.matrix - median[columns])
            row, local = np.nonzero(distance)
            spread[columns] = _MEDIAN_TO_DEVIATION * _medians(distance[row, local], local, len(columns))
            counts[columns] = np.bincount(local, minlength=len(columns))
            zeros = columns[(np.count_nonzero(part.matrix, axis=0) < sample.n_rows / 2) & (stats.mean[columns] != 0)]
            # E[x²] / E[x] is the size of the non-zeros when they have one sign; otherwise the deviation has to do.
            size = (stats.deviation[zeros] ** 2 + stats.mean[zeros] ** 2) / np.abs(stats.mean[zeros])
            one_sign = (part.matrix.min(axis=0) >= 0) | (part.matrix.max(axis=0) <= 0)
            unit[zeros] = np.where(one_sign[np.isin(columns, zeros)], size, unit[zeros])
        elif isinstance(part, Sparse) and not part.binary:
            stored = part.matrix.data != 0
            values, local = np.abs(part.matrix.data[stored]), part.matrix.indices[stored]
            spread[part.columns] = _medians(values, local, len(part.columns))
            counts[part.columns] = np.bincount(local, minlength=len(part.columns))
    unit[stats.indicator] = 1
    # A median is under 1/t of its usual size when half of the values are, and each is so with a chance of about 1/t.
    by_chance = 2 * _FALSE_ALARMS ** (-1 / np.maximum(np.ceil(counts / 2), 1))
    heavy = unit > np.maximum(_HEAVY, by_chance) * spread
    # A power of two is the same in most samples, so the order of the rows seldom matters.
    unit[heavy] = 2 ** np.round(np.log2(spread[heavy]))
    return RobustScales(np.where(heavy, median, stats.mean), unit, heavy, single)


@np.errstate(over="ignore", invalid="ignore")
def _rounded_to_single(matrix: np.ndarray, imputed: np.ndarray) -> np.ndarray:
    """Flag the columns that were once stored as 32-bit floats.

    Whole numbers and short fractions fit in 32 bits without rounding, so some value must use the last few bits.
    """
    single = np.where(matrix == imputed, 0, matrix).astype(np.float32)
    # Text keeps only 15 digits of the double.
    fits = (np.abs(single - matrix) <= 1e-14 * np.abs(matrix)) | (matrix == imputed)
    rounded = (single.view(np.uint32) & 7 > 0) & (single % 1 != 0)
    return np.logical_and(fits.all(axis=0), rounded.any(axis=0))


def _medians(values: np.ndarray, column: np.ndarray, width: int) -> np.ndarray:
    """Return the median of each column's values, or infinity if it has none."""
    counts = np.bincount(column, minlength=width)
    ordered = np.append(values[np.lexsort((values, column))], np.inf)
    return np.where(counts > 0, ordered[counts.cumsum() - counts + np.maximum(counts - 1, 0) // 2], np.inf)
