"""L-BFGS's initial inverse Hessian: a two-level preconditioner, with a Hessian in a coarse space and a diagonal.

A poor preconditioner can only cost passes.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dtrsv

from sparklr.families.softmax import Softmax
from sparklr.objective.blocks import PenaltyBlock
from sparklr.objective.quadratic import cholesky_damped, with_ridge
from sparklr.solvers.coarse import CoarseSpace
from sparklr.solvers.run import SolverRun

# Multiplies by the initial inverse Hessian. The vector has only the coordinates that the second argument picks.
Preconditioner = Callable[[np.ndarray, np.ndarray | slice], np.ndarray]
# A long step along a flat direction would leave its orthant, and be spoilt by clipping. This curvature shortens it.
_ORTHANT_DAMPING = 0.03


def preconditioner_for(run: SolverRun, curvature: np.ndarray | float, coarse: "CoarseSolver | None") -> Preconditioner:
    """Build the preconditioner from ``curvature``, an estimate of the diagonal of the loss's Hessian."""
    if run.preconditioner is not None:
        return run.preconditioner
    loss, penalty = run.objective.loss, run.objective.penalty
    diagonal = np.broadcast_to(curvature + penalty.l2, run.point.shape)
    precondition = (lambda vector, free: vector / diagonal[free]) if coarse is None else coarse.with_diagonal(diagonal)
    if not (penalty.smooth and isinstance(loss, Softmax)):
        return precondition
    if loss.reference:
        return _with_reference(precondition, np.exp(run.objective.coordinates.spread(run.base)[:, :1]))
    return _centred(precondition, loss.n_classes)


class CoarseSolver:
    """Solves with the Hessian in a coarse space, at a run's present point, for each output on its own."""

    def __init__(self, space: CoarseSpace, run: SolverRun) -> None:
        coordinates, penalty = run.objective.coordinates, run.objective.penalty
        self._hessians = space.hessians(run.objective, run.point)
        self._shape = self._hessians.shape[:2]
        # L1 and bounds hold some of a sum's columns still, and then the sample's Hessian is not the sum's.
        used = penalty.smooth | (space.group < space.n_common)
        self._weight = coordinates.pick(space.weight * coordinates.scale * used)
        self._group = coordinates.pick(self._shape[1] * np.arange(self._shape[0])[:, None] + space.group)
        index = np.arange(self._shape[1])
        ridge = penalty.l2 + (0 if penalty.smooth else _ORTHANT_DAMPING) * run.curvature
        self._hessians[:, index, index] += self._restricted(self._weight * ridge, slice(None))
        for block in penalty.blocks.blocks if penalty.blocks else ():
            _add_penalty(block, space, self._hessians)
        self._moving = np.zeros(self._shape, bool)
        self._factors = [np.eye(self._shape[1], order="F")] * self._shape[0]

    def _restricted(self, vector: np.ndarray, free: np.ndarray | slice) -> np.ndarray:
        """Return ``Zᵀ vector``, shaped (outputs, coarse columns)."""
        sums = np.bincount(self._group[free], self._weight[free] * vector, np.prod(self._shape))
        return sums.reshape(self._shape)

    def with_diagonal(self, diagonal: np.ndarray) -> Preconditioner:
        """Return ``D⁻¹ + Z ((ZᵀHZ)⁻¹ - (ZᵀDZ)⁻¹) Zᵀ``: the Hessian in the coarse space, and the diagonal elsewhere."""
        whole = self._restricted(self._weight * diagonal, slice(None))

        def apply(vector: np.ndarray, free: np.ndarray | slice) -> np.ndarray:
            weight, own = self._weight[free], diagonal[free]
            stiffness = whole if isinstance(free, slice) else self._restricted(weight * own, free)
            coarse, moving = self._restricted(vector, free), stiffness > 0
            correction = self._solve(coarse, moving) - coarse / np.where(moving, stiffness, 1)
            return vector / own + weight * correction.take(self._group[free])

        return apply

    def _solve(self, vectors: np.ndarray, moving: np.ndarray) -> np.ndarray:
        """Solve over each output's ``moving`` columns, and factor its block again only if those have changed."""
        for k in np.flatnonzero((moving != self._moving).any(axis=1)):
            block = np.where(np.outer(moving[k], moving[k]), self._hessians[k], 0)
            self._factors[k] = cholesky_damped(with_ridge(block, 1.0 * ~moving[k]))
        self._moving, pairs = moving, zip(self._factors, vectors, strict=True)
        return np.array([dtrsv(lower, dtrsv(lower, part, lower=True), lower=True, trans=True) for lower, part in pairs])


def _add_penalty(block: PenaltyBlock, space: CoarseSpace, hessians: np.ndarray) -> None:
    """Add ``Zᵀ S Z`` to each output's Hessian, for the block's precision ``S``."""
    size, precision = len(block.columns), sparse.csr_array(block.precision)
    arrays = space.weight[block.columns], space.group[block.columns], np.arange(size + 1)
    own, contrasts = sparse.csr_array(arrays, (size, hessians.shape[1])), np.eye(precision.shape[0] // size)
    # If a softmax's first class has coefficients, they move every contrast.
    moves = [contrasts.sum(axis=0), *contrasts][-len(hessians) :]
    for hessian, move in zip(hessians, moves, strict=True):
        columns = sparse.kron(move[:, None], own, format="csr")
        product = sparse.coo_array(columns.T @ precision @ columns)
        hessian[product.row, product.col] += product.data


def _centred(precondition: Preconditioner, n_classes: int) -> Preconditioner:
    """Keep each term's coefficients summing to 0 over the classes, as they do at the optimum.

    The loss is flat along that sum, so a weak ridge would take very long to undo any drift in it.
    """

    def centre(vector: np.ndarray) -> np.ndarray:
        by_class = vector.reshape(n_classes, -1)
        return (by_class - by_class.mean(axis=0)).ravel()

    return lambda vector, free: centre(precondition(centre(vector), free))


def _with_reference(precondition: Preconditioner, odds: np.ndarray) -> Preconditioner:
    """The reference class can only move by all the others moving the opposite way, so add that move.

    ``odds`` are each class's against the reference, which turn its block into a guess at the reference's.
    """

    def apply(vector: np.ndarray, free: np.ndarray | slice) -> np.ndarray:
        pull = np.tile(vector.reshape(len(odds), -1).sum(axis=0), len(odds))
        move = (odds * precondition(pull, free).reshape(len(odds), -1)).mean(axis=0)
        return precondition(vector, free) + np.tile(move, len(odds))

    return apply
