"""The distribution of one group's scores, in bounded memory.

Fixed score bins fail when scores bunch, so a sketch keeps quantiles: real scores, each standing for a thin
slice of the weight. Only their order matters, and equal scores stay equal. Thinning to ``size`` points moves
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
class Run:
    """Distinct scores in rising order and the weight at each, standing for ``n_rows`` rows."""

    score: np.ndarray
    weight: np.ndarray
    n_rows: int


@dataclass(frozen=True)
class Sketch:
    """Runs that each stand for over twice the rows of the next. A pickle holds ``size`` points.

    Thinning the running total at every merge would let the error grow with the number of partitions.
    Joining only runs of like length thins each row a logarithmic number of times, and those
    thinnings keep twice the points, so that together they add little.
    """

    size: int
    runs: tuple[Run, ...] = ()

    @classmethod
    def of(cls, score: np.ndarray, sample_weight: np.ndarray | None, size: int) -> "Sketch":
        """Sketch the scores. The array is given up: it may be sorted in place."""
        if not len(score):
            return cls(size)
        return cls(size, (_binned(score, sample_weight, size) or _sorted(score, sample_weight, size),))

    def __add__(self, other: "Sketch") -> "Sketch":
        runs: list[Run] = []
        for run in sorted(self.runs + other.runs, key=lambda run: -run.n_rows):
            while runs and runs[-1].n_rows <= 2 * run.n_rows:
                run = _thinned(_joined([runs.pop(), run]), 2 * self.size)
            runs.append(run)
        return Sketch(self.size, tuple(runs))

    def __reduce__(self) -> tuple[type, tuple[int, tuple[Run, ...]]]:
        # A single run travels between machines, however many are held in memory.
        return Sketch, (self.size, (_thinned(self.whole(), self.size),) if self.runs else ())

    def whole(self) -> Run:
        """Every run as one, with no further thinning."""
        return _joined(self.runs) if self.runs else Run(np.empty(0), np.empty(0), 0)


def _sorted(score: np.ndarray, sample_weight: np.ndarray | None, size: int) -> Run:
    if sample_weight is None:
        score.sort()
        return _counted(score, size)
    order = score.argsort()
    return _thinned(_distinct(score[order], sample_weight[order], len(score)), size)


def _binned(score: np.ndarray, sample_weight: np.ndarray | None, size: int) -> Run | None:
    """Counting into even bins is several times faster than sorting, and loses little if a bin is within a slice.

    Only the rows of heavier bins are sorted. None if too little would be saved, or exactness lost.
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
    runs = [Run(member[light], weight[light], len(score) - len(rows))]
    if len(rows):
        runs.append(_sorted(score[rows], None if sample_weight is None else sample_weight[rows], 4 * size))
    return _thinned(_joined(runs), size)


def _joined(runs: Sequence[Run]) -> Run:
    if len(runs) == 1:
        return runs[0]
    score = np.concatenate([run.score for run in runs])
    weight = np.concatenate([run.weight for run in runs])
    order = score.argsort(kind="stable")  # Timsort merges sorted runs in linear time.
    return _distinct(score[order], weight[order], sum(run.n_rows for run in runs))


def tie_starts(ordered: np.ndarray) -> np.ndarray:
    """A mask of the first of each stretch of equal values."""
    starts = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts


def _distinct(ordered: np.ndarray, weight: np.ndarray, n_rows: int) -> Run:
    starts = tie_starts(ordered)
    if starts.all():
        return Run(ordered, weight, n_rows)
    return Run(ordered.compress(starts), np.bincount(starts.cumsum(), weight)[1:], n_rows)


def _counted(ordered: np.ndarray, size: int) -> Run:
    """The run of unweighted scores, whose quantiles need no search: a rank is an index."""
    n_rows = len(ordered)
    starts = tie_starts(ordered)
    if np.count_nonzero(starts) <= size:
        first = np.flatnonzero(starts)
        return Run(ordered[first], np.diff(first, append=n_rows).astype(np.float64), n_rows)
    middle, width = _slices(size)
    return _distinct(ordered[(middle * n_rows).astype(np.intp)], width * n_rows, n_rows)


def _thinned(run: Run, size: int) -> Run:
    if len(run.score) <= size:
        return run
    middle, width = _slices(size)
    below = run.weight.cumsum()
    # Two like runs interleave in pairs, and a slice's middle falls on the same side of each pair, which
    # would bias every merge alike. So it is shaken by a point's width, seeded by the data to be repeatable.
    rng = np.random.default_rng(zlib.crc32(run.score[:64].tobytes()))
    rank = middle + width * rng.uniform(-0.5, 0.5, size) * (size / len(run.score))
    return _distinct(run.score[below.searchsorted(rank * below[-1])], width * below[-1], run.n_rows)


@lru_cache(maxsize=4)
def _slices(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The middle and width of each slice, as shares of the weight, from the lowest scores up."""
    depth = np.linspace(1.0, 0.0, size + 1)
    above = (1 + _FINE_SHARE) * depth**2 / (depth + _FINE_SHARE)
    return 1 - (above[:-1] + above[1:]) / 2, -np.diff(above)
