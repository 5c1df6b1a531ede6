"""Derivatives along given directions, taken row by row.

When columns nearly cancel, ``vᵀHv`` is lost in the rounding of ``H``. Forming ``Xv`` first, and ``Hv`` from
that, keeps twice as many digits.
"""

from dataclasses import dataclass

import numpy as np

from sparklr.data.rows import Rows
from sparklr.families.base import Loss, leads, log_softmax

_VALUES_AT_ONCE = 1 << 21
# Past this lead, a probability has underflowed.
_UNDERFLOW = 700.0


@dataclass(frozen=True)
class Directional:
    """The gradient ``g`` and the Hessian ``H`` multiplied by m directions ``V``, summed over rows."""

    gradient: np.ndarray  # V g, shaped (m,)
    cross: np.ndarray  # V H, shaped (m, outputs, width)

    @classmethod
    def zeros(cls, directions: np.ndarray) -> "Directional":
        return cls(np.zeros(len(directions)), np.zeros_like(directions))

    def __add__(self, other: "Directional") -> "Directional":
        return Directional(self.gradient + other.gradient, self.cross + other.cross)


def add_directional(
    rows: Rows, margin: np.ndarray, own: np.ndarray, directions: np.ndarray, score_products: bool, out: Directional
) -> None:
    """Add these rows' ``V g`` and ``V H`` to ``out``.

    ``margin`` has a row for every class, and ``own`` is each data row's class among those. With ``score_products``,
    the outer products of the rows' gradients take the place of the Hessian.
    """
    count, outputs, width = directions.shape
    size = max(_VALUES_AT_ONCE // (count * len(margin)), 64)
    for start in range(0, rows.design.n_rows, size):
        chosen = slice(start, start + size)
        piece, proba = rows.take(chosen), np.exp(log_softmax(margin[:, chosen]))
        index = np.arange(piece.design.n_rows)
        change = np.zeros((count, *proba.shape))
        change[:, -outputs:] = piece.design.margin(directions.reshape(-1, width)).reshape(count, outputs, -1)
        change -= change[:, own[chosen], index][:, None]
        slope = np.einsum("mkn,kn->mn", change, proba)
        if score_products:
            proba[own[chosen], index] = 0
            proba[own[chosen], index] = -proba.sum(axis=0)
            weighted = (slope * piece.weights)[:, None] * proba
        else:
            weighted = (change - slope[:, None]) * (proba * piece.weights)
        out.gradient[:] += slope @ piece.weights
        piece.design.add_gradient(weighted[:, -outputs:].reshape(count * outputs, -1), out.cross.reshape(-1, width))


@dataclass(frozen=True)
class Line:
    """A step from ``origin``, along which the summed objective starts to fall at the rate ``descent``."""

    origin: np.ndarray
    step: np.ndarray
    descent: float


@dataclass(frozen=True)
class Reach:
    """The largest effects of a step on single rows, which sums cannot show.

    A row's lead is the margin of its own class less that of another class.
    """

    largest: float = 0.0  # the largest change in the lead of a row that still has a loss
    wall: float = np.inf  # the step length at which the rising loss of one well-fitted row cancels all the descent

    def __add__(self, other: "Reach") -> "Reach":
        return Reach(max(self.largest, other.largest), min(self.wall, other.wall))


def reach(loss: Loss, rows: Rows, line: Line, excluded: np.ndarray) -> Reach:
    """Measure the effect of ``line`` on these rows, leaving out the ``excluded`` (class, row) pairs."""
    lead = np.where(excluded, np.inf, leads(loss, rows.margin(line.origin), rows.label))
    change = leads(loss, rows.design.margin(line.step), rows.label)
    largest = np.abs(change[np.minimum(lead, lead + change) < _UNDERFLOW]).max(initial=0)
    falling = change < -1
    fall = -change[falling]
    # A row's loss rises at the rate weight · exp(-lead) · fall.
    weight = np.broadcast_to(rows.weights, change.shape)[falling]
    balance = np.log(weight * fall) - np.log(max(line.descent, 1e-300))
    room = lead[falling] - balance
    return Reach(float(largest), float((room / fall)[(balance > 0) & (room > 1)].min(initial=np.inf)))
