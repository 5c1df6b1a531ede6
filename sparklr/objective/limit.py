"""The model that is left when some coefficients have gone to infinity.

Along a separating direction, some rows' probabilities of some wrong classes fall to zero. The limiting model
gives those (class, row) pairs a margin of minus infinity, and has a finite optimum.
"""

from dataclasses import dataclass

import numpy as np

from sparklr.data.rows import Rows
from sparklr.families.base import Loss, leads
from sparklr.families.softmax import Softmax

# A sum below this share of the size of its terms is rounding.
_ROUNDING = 1e-11
# A class whose margin is this far behind the row's own may be on its way to a probability of zero.
_FAR_BEHIND = 8.0


def effect(loss: Loss, rows: Rows, direction: np.ndarray) -> np.ndarray:
    """Return the sign of the change that ``direction`` makes to each row's lead over each class."""
    design = rows.design.covering(np.abs(direction).max(axis=0) > 0)
    change = leads(loss, design.margin(direction), rows.label)
    _, size, own = loss.as_softmax(design.absolute().margin(np.abs(direction)), rows.label)
    return np.sign(change) * (np.abs(change) > _ROUNDING * (size + size[own, np.arange(len(own))]))


def exclude_classes(
    excluded: np.ndarray, loss: Loss, margin: np.ndarray, label: np.ndarray
) -> tuple[Softmax, np.ndarray, np.ndarray]:
    """Return the loss as a softmax, with its margins and labels, giving ``excluded`` pairs no probability."""
    softmax, margin, label = loss.as_softmax(margin, label)
    return softmax, np.where(excluded, -np.inf, margin), label


@dataclass(frozen=True)
class Limit:
    """Says which (class, row) pairs have no probability. Every array is shaped like the coefficients.

    A pair is excluded if any of ``directions`` improves it. During the search for a proof of separation, so is a
    pair that is far behind at ``suspected_at`` and that each of ``suspected_along`` improves.
    """

    directions: tuple[np.ndarray, ...] = ()
    suspected_at: np.ndarray | None = None
    suspected_along: tuple[np.ndarray, ...] = ()

    def excluded(self, loss: Loss, rows: Rows) -> np.ndarray:
        """Return a mask shaped (classes, n_rows), or a single False."""
        excluded = np.zeros((1, 1), bool)
        if self.suspected_at is not None:
            excluded = leads(loss, rows.margin(self.suspected_at), rows.label) > _FAR_BEHIND
            for direction in self.suspected_along:
                excluded &= effect(loss, rows, direction) > 0
        for direction in self.directions:
            excluded = excluded | (effect(loss, rows, direction) > 0)
        return excluded
