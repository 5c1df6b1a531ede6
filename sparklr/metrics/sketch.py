"""A mergeable quantile sketch of one group's scores, in bounded memory.

Fixed score bins fail when scores bunch, so a sketch keeps quantiles: real scores, each standing for a thin
slice of the weight. Only their order matters, and equal scores stay equal. Compressing to ``size`` points moves
the weight above any score by about ``0.3 / size`` of the total, as often up as down.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

# Precision depends on the relative error of the weight above a score, so slices narrow over this top share.
_FINE_SHARE = 0.125
_BINS_PER_SLICE = 8


@dataclass(frozen=True)
class WeightedScores:
    """Distinct scores in rising order and the weight at each, standing for ``n_rows`` rows."""

    score: np.ndarray
    weight: np.ndarray
    n_rows: int


@dataclass(frozen=True)
class Sketch:
    """A merge-and-reduce sketch, whose levels each stand for over twice the rows of the next.

    Compressing the running total at every merge would let the error grow with the number of partitions. Merging
    only levels of similar length compresses each row a logarithmic number of times, and those steps keep twice
    the points, so that together they add little. A pickle holds ``size`` points.
    """

    size: int
    levels: tuple[WeightedScores, ...] = ()

    @classmethod
    def of(cls, score: np.ndarray, sample_weight: np.ndarray | None, size: int) -> "Sketch":
        """Sketch the scores. The array may be sorted in place."""
        if not len(score):
            return cls(size)
        return cls(size, (_by_binning(score, sample_weight, size) or _by_sorting(score, sample_weight, size),))

    def __add__(self, other: "Sketch") -> "Sketch":
        levels: list[WeightedScores] = []
        for level in sorted(self.levels + other.levels, key=lambda level: -level.n_rows):
            while levels and levels[-1].n_rows <= 2 * level.n_rows:
                level = _compressed(_merged([levels.pop(), level]), 2 * self.size)
            levels.append(level)
        return Sketch(self.size, tuple(levels))

    def __reduce__(self) -> tuple[type, tuple[int, tuple[WeightedScores, ...]]]:
        # A single level travels between machines, however many are held in memory.
        return Sketch, (self.size, (_compressed(self.whole(), self.size),) if self.levels else ())

    def whole(self) -> WeightedScores:
        """Merge all the levels, with no further compression."""
        return _merged(self.levels) if self.levels else WeightedScores(np.empty(0), np.empty(0), 0)


def _by_sorting(score: np.ndarray, sample_weight: np.ndarray | None, size: int) -> WeightedScores:
    if sample_weight is None:
        score.sort()
        return _unweighted_quantiles(score, size)
    order = score.argsort()
    return _compressed(_distinct(score[order], sample_weight[order], len(score)), size)


def _by_binning(score: np.ndarray, sample_weight: np.ndarray | None, size: int) -> WeightedScores | None:
    """Sketch by counting into even bins, which is several times faster than sorting.

    Only the rows of bins that outweigh a slice are sorted. Returns None if little would be saved, or exactness lost.
    """
    n_bins = _BINS_PER_SLICE * size
    if len(score) < 2 * n_bins:
        return None
    lowest = float(score.min())
    if not 1e-200 < (span := float(score.max()) - lowest) < np.inf:
        return None
    bins = ((score - lowest) * (n_bins / span)).astype(np.intp)
    weight = np.bincount(bins, sample_weight).astype(np.float64, copy=False)
    if np.count_nonzero(weight) <= size:
        return None
    middle, width = _slices(size)
    below = weight.cumsum()
    heavy = weight > below[-1] * np.interp(below / below[-1], middle, width)
    member = np.empty(len(weight))
    member[bins] = score
    light, rows = np.flatnonzero((weight > 0) & ~heavy), np.flatnonzero(heavy.take(bins))
    levels = [WeightedScores(member[light], weight[light], len(score) - len(rows))]
    if len(rows):
        levels.append(_by_sorting(score[rows], None if sample_weight is None else sample_weight[rows], 4 * size))
    return _compressed(_merged(levels), size)


def _merged(levels: Sequence[WeightedScores]) -> WeightedScores:
    if len(levels) == 1:
        return levels[0]
    score = np.concatenate([level.score for level in levels])
    weight = np.concatenate([level.weight for level in levels])
    order = score.argsort(kind="stable")  # Timsort merges sorted runs in linear time.
    return _distinct(score[order], weight[order], sum(level.n_rows for level in levels))


def tie_starts(ordered: np.ndarray) -> np.ndarray:
    """Flag the first of each stretch of equal values."""
    starts = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts


def _distinct(ordered: np.ndarray, weight: np.ndarray, n_rows: int) -> WeightedScores:
    starts = tie_starts(ordered)
    if starts.all():
        return WeightedScores(ordered, weight, n_rows)
    return WeightedScores(ordered.compress(starts), np.bincount(starts.cumsum(), weight)[1:], n_rows)


def _unweighted_quantiles(ordered: np.ndarray, size: int) -> WeightedScores:
    """Sketch sorted, unweighted scores, whose quantiles need no search: a rank is an index."""
    n_rows = len(ordered)
    starts = tie_starts(ordered)
    if np.count_nonzero(starts) <= size:
        first = np.flatnonzero(starts)
        return WeightedScores(ordered[first], np.diff(first, append=n_rows).astype(np.float64), n_rows)
    middle, width = _slices(size)
    return _distinct(ordered[(middle * n_rows).astype(np.intp)], width * n_rows, n_rows)


def _compressed(level: WeightedScores, size: int) -> WeightedScores:
    if len(level.score) <= size:
        return level
    middle, width = _slices(size)
    below = level.weight.cumsum()
    # Two like levels interleave in pairs, and a slice's middle falls on the same side of each pair, which
    # would bias every merge alike. So it is shaken by a point's width, seeded by the data to be repeatable.
    rng = np.random.default_rng(zlib.crc32(level.score[:64].tobytes()))
    rank = middle + width * rng.uniform(-0.5, 0.5, size) * (size / len(level.score))
    return _distinct(level.score[below.searchsorted(rank * below[-1])], width * below[-1], level.n_rows)


@lru_cache(maxsize=4)
def _slices(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the middle and width of each slice, as shares of the weight, from the lowest scores up."""
    depth = np.linspace(1.0, 0.0, size + 1)
    above = (1 + _FINE_SHARE) * depth**2 / (depth + _FINE_SHARE)
    return 1 - (above[:-1] + above[1:]) / 2, -np.diff(above)
