"""What is assumed of a learned term: its coefficients are normal, with a covariance ``Σ variance · component``."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparklr.glm.dataset import Dataset
from sparklr.terms.ops import Indicators, Interpolate

_DIRECTIONS = {"up": 1, "down": -1}
# A gap between knots is a break if it is this many times the usual one, and the rows beyond it are at their knot.
_WIDE_GAP, _AT_KNOT = 6, 0.7
_JUMP_ROWS = 5  # fewer cannot measure a jump, nor roughen the curve for want of one


@dataclass(frozen=True, eq=False)
class LearnedTerm:
    """Each component is scaled so that its variance is that of the term's effect on the log-odds, over the rows."""

    name: str
    kind: str  # as in `FittedTerm.penalty`
    columns: np.ndarray  # those that are free
    shapes: np.ndarray | None = None  # a curve's components, the walk first; levels have only the identity
    is_slope: bool = False
    unit: float = 1.0  # the size of the number that a level's slope multiplies
    anchor: int | None = None  # the column at which a curve is held at 0, as the intercept sets its height

    @property
    def n_variances(self) -> int:
        return 1 if self.shapes is None else len(self.shapes)

    @property
    def is_random(self) -> bool:
        return self.kind == "random"

    @cached_property
    def components(self) -> np.ndarray:
        return np.eye(len(self.columns))[None] / self.unit**2 if self.shapes is None else self.shapes

    @property
    def line(self) -> np.ndarray:
        """A curve's coefficients where it is straight, which is its last component."""
        return self.components[-1][:, self.components[-1].diagonal().argmax()]

    @cached_property
    def rises(self) -> np.ndarray | None:
        """For a monotone curve, the matrix that gives the steps between knots, none of which may be negative."""
        if self.kind not in _DIRECTIONS or self.anchor is None:
            return None
        steps = np.diff(np.eye(len(self.columns) + 1), axis=0)
        return _DIRECTIONS[self.kind] * np.delete(steps, np.searchsorted(self.columns, self.anchor), axis=1)

    def from_steps(self, steps: np.ndarray) -> np.ndarray:
        """Return a monotone curve's coefficients. Running sums keep them monotone to the last digit."""
        assert self.anchor is not None
        heights = _DIRECTIONS[self.kind] * np.cumsum(np.insert(steps, 0, 0, axis=1), axis=1)
        place = int(np.searchsorted(self.columns, self.anchor))
        return np.delete(heights - heights[:, [place]], place, axis=1)


def learned_terms(dataset: Dataset, pinned: np.ndarray, covered: np.ndarray) -> list[LearnedTerm]:
    """``covered`` flags the columns that have a penalty already. A term that is covered all through is left out."""
    terms, stats = [], dataset.stats
    for term, span in zip(dataset.encoder.terms, dataset.encoder.spans, strict=True):
        if term.penalty is None:
            continue
        group = term.groups[0]
        columns = np.arange(span.start, span.start + group.size)
        if (covered | pinned)[columns].all():
            continue
        if isinstance(group, Interpolate):
            middle = len(columns) // 2
            knots, shares = np.asarray(group.knots), stats.mean[columns]
            breaks, below = _breaks(knots, shares, stats.deviation[columns]), shares.cumsum()[:-1]
            jumps = breaks & (np.minimum(below, shares.sum() - below) * dataset.observations > _JUMP_ROWS)
            shapes = _curve_shapes(knots, shares, middle, breaks, jumps)
            terms.append(
                LearnedTerm(term.name, term.penalty, np.delete(columns, middle), shapes, anchor=span.start + middle)
            )
        else:
            is_slope = isinstance(group, Indicators) and group.slope is not None
            unit = np.sqrt(np.sum(stats.mean[columns] ** 2 + stats.deviation[columns] ** 2))
            terms.append(LearnedTerm(term.name, term.penalty, columns[~pinned[columns]], None, is_slope, float(unit)))
    return terms


def _breaks(knots: np.ndarray, shares: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Flag the wide, empty gaps between knots, such as that before an age of 999. A long tail's gaps have rows."""
    gaps = np.diff(knots)
    places = np.arange(len(gaps))
    upper = places >= len(gaps) // 2
    inner = gaps[np.where(upper, places - 1, places + 1)]
    # A column that is only ever 0 or 1 has a mean square equal to its mean.
    at_knot = shares**2 + deviations**2 > _AT_KNOT * shares
    return (gaps / _WIDE_GAP > np.maximum(inner, np.median(gaps))) & at_knot[places + upper]


def _curve_shapes(
    knots: np.ndarray, shares: np.ndarray, anchor: int, breaks: np.ndarray, jumps: np.ndarray
) -> np.ndarray:
    """Return the covariances of a random walk, a smooth bend and a straight line, over the knots but the anchor.

    The first two run over the knots' ranks, so that skew and outliers do not matter to them. As each has its own
    variance, a curve can be as rough as a staircase, or exactly the slope that a plain number would get.
    The line leaves out the widest ``breaks``, and the ``jumps`` among them have a variance too. Otherwise only the
    walk could reach a sentinel's effect, and it would be as rough everywhere else.
    """
    size, shares = len(knots), shares / shares.sum()
    ranks, walk = np.arange(size, dtype=float), np.tri(size, size - 1, -1)
    gaps = np.diff(knots)
    if (far := breaks & (gaps > gaps[~breaks].sum())).any():
        knots = walk @ (gaps * ~far)
    low, high = knots[np.searchsorted(shares.cumsum(), [0.02, 0.98])]
    # The line levels off far outside the bulk of the rows, or one outlier would decide its slope.
    line = knots.clip(2 * low - high, 2 * high - low) if low < high else knots
    line = (line / np.abs(line).max())[:, None]
    rank_line = (ranks - shares @ ranks)[:, None]
    bend = np.maximum(ranks[:, None] - ranks[1:-1], 0)
    bend -= rank_line * ((shares * rank_line.T) @ bend) / (shares @ rank_line**2)
    shapes, steps = [], [walk[:, jumps]] if jumps.any() else []
    for factor in [walk, *steps, bend, line] if size > 2 else [walk]:
        spread = shares @ (factor - shares @ factor) ** 2
        anchored = np.delete(factor - factor[anchor], anchor, axis=0)
        shapes.append(anchored @ anchored.T / spread.sum())
    return np.array(shapes)
