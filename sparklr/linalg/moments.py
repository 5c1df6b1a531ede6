"""Weighted column means and sums of squared deviations, merged by Chan's pairwise update."""

from dataclasses import dataclass

import numpy as np

from sparklr.linalg.column_blocks import Dense, Sparse

# Σx² - n·mean² is far faster than centring first, and is used while it keeps 12 of its 16 digits.
_CANCELLATION = 1e-4


@dataclass(frozen=True)
class Moments:
    """Each column's total weight, mean and ``Σ w (x - mean)²``. NaN and implicit sparse zeros are left out."""

    weight: np.ndarray
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def zeros(cls, width: int) -> "Moments":
        return cls(np.zeros(width), np.zeros(width), np.zeros(width))

    def widened(self, width: int) -> "Moments":
        wider = Moments.zeros(width)
        wider[np.arange(len(self.weight))] = self
        return wider

    def __getitem__(self, columns: np.ndarray) -> "Moments":
        return Moments(self.weight[columns], self.mean[columns], self.squares[columns])

    def __setitem__(self, columns: np.ndarray, other: "Moments") -> None:
        self.weight[columns], self.mean[columns] = other.weight, other.mean
        self.squares[columns] = other.squares

    def __add__(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        share = _ratio(other.weight, weight)
        gap = other.mean - self.mean
        with np.errstate(over="ignore", invalid="ignore"):
            squares = self.squares + other.squares + gap**2 * self.weight * share
        return Moments(weight, self.mean + gap * share, squares)

    @property
    def deviation(self) -> np.ndarray:
        deviation = np.sqrt(_ratio(self.squares, self.weight))
        # What is left of a constant column's variance is the rounding of its mean.
        return np.where(deviation <= 1e-13 * np.abs(self.mean), 0, deviation)

    def with_zeros(self, total: float) -> "Moments":
        """Return the moments over rows of weight ``total``, counting every absent value as 0."""
        absent = total - self.weight
        # Two sums of the same weights differ by rounding, which must not pass for a few zeros.
        absent[absent < 1e-12 * total] = 0
        return self + Moments(absent, np.zeros_like(absent), np.zeros_like(absent))


def moments(part: Dense | Sparse, sample_weight: np.ndarray | None) -> Moments:
    weights = np.ones(part.matrix.shape[0]) if sample_weight is None else sample_weight
    with np.errstate(invalid="ignore", over="ignore"):
        if isinstance(part, Sparse):
            return _sparse_moments(part, sample_weight)
        matrix, total = part.matrix, weights.sum()
        mean = weights @ matrix / total
        if not np.isfinite(mean).all():
            return _moments_with_gaps(matrix, weights)
        raw = _sum_of_squares(matrix, sample_weight)
        squares = raw - total * mean**2
        cancelled = squares < _CANCELLATION * raw
        squares[cancelled] = weights @ (matrix[:, cancelled] - mean[cancelled]) ** 2
        return Moments(np.full(len(mean), total), mean, squares)


def _sum_of_squares(matrix: np.ndarray, sample_weight: np.ndarray | None) -> np.ndarray:
    if sample_weight is not None:
        return sample_weight @ matrix**2
    if matrix.flags.f_contiguous:
        return (matrix.T[:, None, :] @ matrix.T[:, :, None]).ravel()
    return np.einsum("ij,ij->j", matrix, matrix)


def _moments_with_gaps(matrix: np.ndarray, weights: np.ndarray) -> Moments:
    present = np.isfinite(matrix)
    weight = weights @ present
    mean = _ratio(weights @ np.where(present, matrix, 0), weight)
    return Moments(weight, mean, weights @ np.where(present, matrix - mean, 0) ** 2)


def _sparse_moments(part: Sparse, sample_weight: np.ndarray | None) -> Moments:
    matrix, width = part.matrix, len(part.columns)
    column = matrix.indices.astype(np.intp)
    weights = None if sample_weight is None else np.repeat(sample_weight, np.diff(matrix.indptr))

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(column, values if weights is None else values * weights, width)

    weight = np.bincount(column, weights, width).astype(float)
    if part.binary:
        return Moments(weight, np.ones(width), np.zeros(width))
    mean = _ratio(total(matrix.data), weight)
    return Moments(weight, mean, total((matrix.data - mean[column]) ** 2))


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros(len(numerator)), where=denominator > 0)


@dataclass(frozen=True)
class ColumnStats:
    """The weighted statistics of each design column over the training rows."""

    mean: np.ndarray
    deviation: np.ndarray  # divided by the total weight; exactly 0 for a constant column
    unit: np.ndarray  # by which a standardised penalty scales the coefficient
    typical: np.ndarray  # the size of a change in the column: its deviation, or a sparse column's non-zeros
    share: np.ndarray  # the share of the weight that is in rows where the column is stored

    @property
    def indicator(self) -> np.ndarray:
        """Flag the columns whose mean and variance are those of a 0/1 variable."""
        bounded = np.clip(self.mean, 0, 1)
        variance = bounded * (1 - bounded)
        return np.abs(self.deviation**2 - variance) < 1e-9 * variance
