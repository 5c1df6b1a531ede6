"""Separation: a direction along which some rows are fitted ever better, and none is fitted worse.

Coefficients that such a direction moves have no finite estimate. Rows that are fitted almost perfectly only
propose a direction. It counts once a pass has checked it on every row.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sparklr.data.aggregator import Aggregator, InMemory, Mapped
from sparklr.data.rows import Rows
from sparklr.families.base import Loss
from sparklr.inference.aliasing import NullSpace, null_space
from sparklr.linalg.scales import RobustScales
from sparklr.objective.basis import Basis, Differentiator
from sparklr.objective.function import Objective
from sparklr.objective.limit import Limit, effect
from sparklr.solvers.safeguarded import SafeguardedNewton

_ATTEMPTS = 6
_VECTORS_TRIED = 8
_GATHERED_VALUES = 1 << 20
# Finite values may cost the separated rows this much mean loss, and one observation's worth for each direction.
_SHORTFALL = 0.005
_WEAKENINGS = 12


@dataclass(frozen=True)
class Proof:
    direction: np.ndarray | None  # shaped like the coefficients; None if no separation was proved
    flat: int  # the number of directions that affect only rows that are fitted almost perfectly


def seek_proof(
    data: Aggregator, objective: Objective, candidates: np.ndarray, proposals: list[np.ndarray], scales: RobustScales
) -> Proof:
    """Look for a separating direction among the ``candidates`` coefficients, and check it on every row.

    ``proposals`` are the solver's point and then any other guesses at the direction, such as its latest step.
    """
    coordinates, penalty, proven = objective.coordinates, objective.penalty, objective.limit or Limit()
    suspects, flat = replace(proven, suspected_at=coordinates.kernel_coef(proposals[0])), 0
    for _ in range(_ATTEMPTS):
        null = null_space(data, replace(objective, limit=suspects), candidates, scales)
        flat = max(flat, len(null))
        if not len(null):
            break
        # The other rows have a finite optimum, so the direction must leave their margins as they are.
        # Finite terms may already fit a separated row to the last digit, and then no proposal points its way.
        guesses = [*proposals, *null.vectors[:_VECTORS_TRIED], *-null.vectors[:_VECTORS_TRIED]]
        unbounded = (guess * np.isinf(np.where(guess > 0, penalty.upper, penalty.lower)) for guess in guesses)
        directions = [coordinates.kernel_coef(guess[null.pivots] @ null.vectors) for guess in unbounded]
        counts = data.aggregate(count_effects, objective.loss, proven, directions, coordinates.shift)
        for direction, (worse, _, better) in zip(directions, counts, strict=True):
            if better and not worse:
                return Proof(direction, flat)
        counts = counts[: len(proposals)]
        if not counts[:, 2].any():
            break
        likeliest = directions[int(np.argmax(counts[:, 2] / np.maximum(counts[:, 0], 1)))]
        suspects = replace(suspects, suspected_along=(*suspects.suspected_along, likeliest))
    return Proof(None, flat)


def count_effects(
    blocks: Iterable[Rows], loss: Loss, limit: Limit, directions: list[np.ndarray], shift: np.ndarray | None
) -> np.ndarray:
    """Count the (row, wrong class) pairs that each direction makes worse, leaves alone and makes better."""
    counts = np.zeros((len(directions), 3), np.int64)
    for block in blocks:
        rows = block.shifted(shift)
        remaining = ~limit.excluded(loss, rows)
        for count, direction in zip(counts, directions, strict=True):
            signs = effect(loss, rows, direction)
            count += np.bincount(signs[np.broadcast_to(remaining, signs.shape)].astype(np.intp) + 1, minlength=3)
            count[1] -= rows.design.n_rows
    return counts


def with_finite_values(
    data: Aggregator, objective: Objective, point: np.ndarray, null: NullSpace, ridge: np.ndarray, observation: float
) -> tuple[np.ndarray, float]:
    """Give the separated coefficients the values that fit their own rows best under a ``ridge`` on the summed loss.

    The point moves only where the limiting model is flat, so nothing that has a finite estimate changes. Those
    estimates may push the separated rows far the wrong way, so the ridge is weakened until the rows lose little
    beside the limit. Returns the point, and the share of the ridge that was kept. ``observation`` is the weight of one.
    """
    assert objective.limit is not None
    rows: Aggregator = Mapped(
        data, partial(_separated_rows, objective.loss, objective.limit, objective.coordinates.shift)
    )
    gathered = rows.aggregate(_gather_few)
    if gathered.blocks is not None:
        rows = InMemory([Rows.concatenate(gathered.blocks)])
    allowed = objective.evaluate(rows, point).loss + _SHORTFALL + len(null) * observation / gathered.weight
    nearest_zero = objective.penalty.clip(np.zeros_like(point))
    point = objective.penalty.clip(null.removed_from(point - nearest_zero) + nearest_zero)
    for kept in 0.01 ** np.arange(_WEAKENINGS):
        penalty = replace(objective.penalty, l2=kept * ridge * null.vectors.any(axis=0) / gathered.weight)
        differentiator = Differentiator(rows, replace(objective, penalty=penalty, limit=None))
        first = differentiator.at(point, Basis.of(null.pivots, null.vectors))
        newton = SafeguardedNewton(differentiator, first, column_rms=None, tol=1e-12, least_value=0)
        while newton.advance() is None:
            pass
        point = newton.point
        if newton.current.loss <= allowed:
            break
    return point, float(kept)


def _separated_rows(loss: Loss, limit: Limit, shift: np.ndarray | None, rows: Rows) -> Rows:
    separated = limit.excluded(loss, rows.shifted(shift)).any(axis=0)
    return rows if separated.all() else rows.take(np.flatnonzero(separated))


@dataclass(frozen=True)
class _Gathered:
    weight: float
    blocks: list[Rows] | None  # None when there are too many to bring to the driver

    def __add__(self, other: "_Gathered") -> "_Gathered":
        if self.blocks is None or other.blocks is None:
            return _Gathered(self.weight + other.weight, None)
        blocks = self.blocks + other.blocks
        return _Gathered(self.weight + other.weight, blocks if sum(map(_size, blocks)) <= _GATHERED_VALUES else None)


def _gather_few(blocks: Iterable[Rows]) -> _Gathered:
    return sum((_Gathered(float(rows.weights.sum()), [rows]) for rows in blocks), _Gathered(0, []))


def _size(rows: Rows) -> int:
    return rows.design.n_rows + sum(part.matrix.size for part in rows.design.parts)
