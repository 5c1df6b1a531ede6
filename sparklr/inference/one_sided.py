"""Quasi-complete separation that counting finds before the fit: a level or a flag that some class never has."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sparklr.data.aggregator import Aggregator
from sparklr.data.rows import Rows
from sparklr.families.base import Loss
from sparklr.families.binary import Sigmoid
from sparklr.inference.aliasing import NullSpace
from sparklr.linalg.column_blocks import ColumnBlock, Dense, Sparse, with_values
from sparklr.linalg.design import Design
from sparklr.linalg.moments import ColumnStats
from sparklr.objective.coordinates import Coordinates
from sparklr.objective.limit import Limit


@dataclass(frozen=True)
class OneSided:
    """Columns whose non-zeros all have one sign, and lie in the rows of only some of the classes."""

    absent: np.ndarray  # (classes, width): the class has none of that column's non-zeros
    signed_size: np.ndarray  # of each column's non-zeros

    @property
    def columns(self) -> np.ndarray:
        return self.absent.max(axis=0)

    def among(self, columns: np.ndarray) -> "OneSided":
        return OneSided(self.absent & columns, self.signed_size)

    def limit(self, loss: Loss, shift: np.ndarray | None) -> Limit | None:
        """Return the limit in which each absent class's coefficient goes to minus infinity, if there is any."""
        absent = self._absent(loss)
        if not absent.any():
            return None
        direction = -1 * absent / np.where(self.columns, self.signed_size, 1)
        direction = (direction - direction[0])[-len(loss.classes) :]
        direction[:, 0] = 0 if shift is None else direction @ shift
        return Limit((direction,))

    def pivots(self, loss: Loss) -> np.ndarray:
        """Flag the coefficients to hold fixed so that the limiting model has a single optimum."""
        absent = self._absent(loss)
        # If the first class is the absent one, the others go to infinity together.
        first_present = np.arange(len(absent))[:, None] == absent.argmin(axis=0)
        pivots = absent | (first_present & absent[0])
        pivots[0] = False
        return pivots[-len(loss.classes) :]

    def null_space(self, loss: Loss, coordinates: Coordinates) -> NullSpace:
        """Return the directions in which the limiting model is flat. The coordinates must be plain ones."""
        pivots, present = self.pivots(loss), ~self._absent(loss)[-len(loss.classes) :]
        vectors = np.zeros((pivots.sum(), coordinates.size))
        for vector, row, column in zip(vectors, *np.nonzero(pivots), strict=True):
            coef = np.zeros(pivots.shape)
            coef[present[:, column] if present[row, column] else row, column] = 1
            vector[:] = coordinates.point(coef)
        return NullSpace(np.flatnonzero(coordinates.pick(pivots)), vectors)

    def _absent(self, loss: Loss) -> np.ndarray:
        if isinstance(loss, Sigmoid):
            return np.array([np.delete(self.absent, loss.positive, axis=0).all(axis=0), self.absent[loss.positive]])
        return self.absent


def find_one_sided(
    data: Aggregator, sample: Aggregator | None, n_classes: int, eligible: np.ndarray, stats: ColumnStats
) -> OneSided:
    """Find one-sided columns by counting signs per class. A solver would chase them for dozens of passes.

    Dense columns are costly to count, so only those that the sample leaves in doubt are.
    """
    watched = eligible.copy()
    if sample is not None:
        watched &= (stats.share < 1) | ~_overlapping(sample.aggregate(_count_signs, n_classes, eligible) > 0)
    watched[0] = False
    signs = np.zeros((2, n_classes, len(watched)), bool)
    if watched.any():
        signs = data.aggregate(_count_signs, n_classes, watched) > 0
    present, negative = signs.any(axis=0), signs[1].any(axis=0)
    one_sided = watched & ~_overlapping(signs) & present.any(axis=0)
    return OneSided(one_sided & ~present, np.where(negative, -1, 1) * stats.typical)


def _overlapping(signs: np.ndarray) -> np.ndarray:
    """Flag the columns that have both signs, or have non-zeros in every class."""
    return np.logical_or(signs.any(axis=1).all(axis=0), signs.any(axis=0).all(axis=0))


def _count_signs(blocks: Iterable[Rows], n_classes: int, watched: np.ndarray) -> np.ndarray:
    counts = np.zeros((2, n_classes, len(watched)))
    for rows in blocks:
        members = (rows.label == np.arange(n_classes)[:, None]).astype(float)
        for part in rows.design.parts:
            for count, side in zip(counts, (np.greater, np.less), strict=True):
                Design(len(rows.label), _marks(part, side, watched)).add_gradient(members, count)
    return counts


def _marks(part: ColumnBlock, side: np.ufunc, watched: np.ndarray) -> tuple[ColumnBlock, ...]:
    """Return a block with ones where the values of ``part`` lie on that side of zero."""
    if isinstance(part, Dense):
        chosen = watched[part.columns]
        matrix = part.matrix if chosen.all() else part.matrix[:, chosen]
        return (Dense(side(matrix, 0).astype(float), part.columns[chosen]),)
    matrix = part.matrix
    marked = side(matrix.data, 0)
    return (Sparse(with_values(matrix, marked.astype(float)), part.columns),) if marked.any() else ()
