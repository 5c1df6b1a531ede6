"""Exact linear dependence: combinations of coefficients that change no row's probabilities."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.aggregator import Aggregator
from sparklr.families.binary import Sigmoid
from sparklr.linalg.moments import ColumnStats
from sparklr.linalg.scales import RobustScales
from sparklr.objective.basis import Basis, Differentiator, residuals
from sparklr.objective.coordinates import Coordinates
from sparklr.objective.function import Objective, gram_matrix
from sparklr.objective.penalty import Penalty
from sparklr.objective.quadratic import root_if_independent

_CLEARLY_INDEPENDENT = 1e-9
# An entry of a null vector is rounding if it is under this share of what the rows can resolve.
_ROUNDING = 1e-11


@dataclass(frozen=True)
class NullSpace:
    """A basis in reduced echelon form: vector i has a 1 at coefficient ``pivots[i]``, and 0 at the other pivots."""

    pivots: np.ndarray
    vectors: np.ndarray  # (len(pivots), coefficients)

    @classmethod
    def empty(cls, size: int) -> "NullSpace":
        return cls(np.zeros(0, int), np.zeros((0, size)))

    def __len__(self) -> int:
        return len(self.pivots)

    def removed_from(self, point: np.ndarray) -> np.ndarray:
        """Return the point that gives the same probabilities and has a 0 at every pivot."""
        return point - point[self.pivots] @ self.vectors


def null_space(
    data: Aggregator, objective: Objective, candidates: np.ndarray, scales: RobustScales, as_stored: bool = False
) -> NullSpace:
    """Find the dependences among the ``candidates`` coefficients, in order, on the rows that the limit leaves.

    Every row is scaled to the same length first. That changes no dependence, and keeps an outlier in several
    columns from making them look alike. With ``as_stored``, 32-bit columns need only cancel to their own precision.
    """
    coordinates, size = objective.coordinates, objective.coordinates.size
    column_size = np.where(coordinates.free.any(axis=0), scales.size(coordinates.shift), np.inf)
    column_size[0] = 1 if coordinates.free[:, 0].any() else 1e100
    gram = Differentiator(data, replace(objective, penalty=Penalty()), column_size=column_size)
    gram = replace(gram, single_precision=scales.single_precision) if as_stored else gram
    constrained = np.broadcast_to(objective.penalty.constrained, size)[candidates]
    model, root = gram.conditioned(gram.at(np.zeros(size), Basis.axes(candidates, size)), constrained)
    null, usable = np.flatnonzero(model.null), np.flatnonzero(~model.null & ~constrained)
    if root is None or not len(null):
        return NullSpace.empty(size)
    pivots, vectors = candidates[null], model.basis.expand(residuals(model, usable, root, null))
    if np.count_nonzero(vectors[:, pivots]) > len(pivots):
        vectors = np.linalg.solve(vectors[:, pivots], vectors)
    amounts = np.zeros((len(root), len(model.basis)))
    amounts[:, usable] = root
    resolution = np.sqrt(model.magnitude[null])[:, None] * np.linalg.norm(model.basis.expand(amounts), axis=0)
    vectors[np.abs(vectors) <= _ROUNDING * resolution] = 0
    vectors[:, pivots] = np.eye(len(pivots))
    return NullSpace(pivots, vectors)


def aliased_columns(
    data: Aggregator,
    sample: Aggregator | None,
    candidates: np.ndarray,
    preferred: np.ndarray,
    stats: ColumnStats,
    scales: Callable[[], RobustScales],
) -> tuple[np.ndarray, np.ndarray]:
    """Flag the last column of each dependent set, and return the directions in which the loss is therefore flat.

    The intercept and then the ``preferred`` columns count as first.
    Columns that are independent in a sample are independent in the data, which usually saves the passes.
    """
    standard = Coordinates.standard(candidates[None], stats, centred=bool(candidates[0]))
    aliased, columns = np.zeros(len(candidates), bool), np.flatnonzero(candidates)
    flat = np.zeros((0, len(candidates)))
    if not len(columns):
        return aliased, flat
    gram = gram_matrix(sample or data, standard)
    if gram.diagonal().min() < _CLEARLY_INDEPENDENT or root_if_independent(gram, _CLEARLY_INDEPENDENT) is None:
        objective = Objective(Sigmoid(), Coordinates.plain(standard.free, standard.shift), Penalty())
        order = np.argsort(~preferred[columns] & (columns > 0), kind="stable")
        null = null_space(data, objective, order, scales(), as_stored=True)
        aliased[columns[null.pivots]] = True
        flat = np.concatenate([flat, *map(objective.coordinates.coef, null.vectors)])
    return aliased, flat
