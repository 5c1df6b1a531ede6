"""Preconditioners for L-BFGS: its initial inverse Hessian, which is a diagonal corrected for the model's structure.

A poor preconditioner can only cost passes.
"""

from collections.abc import Callable

import numpy as np

from sparklr.families.softmax import Softmax
from sparklr.solvers.run import SolverRun

# Multiplies by the initial inverse Hessian. The vector has only the coordinates that the second argument picks.
Preconditioner = Callable[[np.ndarray, np.ndarray | slice], np.ndarray]


def preconditioner_for(run: SolverRun, curvature: np.ndarray | float) -> Preconditioner:
    loss, penalty = run.objective.loss, run.objective.penalty
    inverse = np.broadcast_to(1 / (curvature + penalty.l2), run.point.shape)
    precondition = (lambda vector, free: inverse[free] * vector) if run.gram is None else _by_class(run, run.gram)
    if not penalty.smooth:
        return precondition
    if isinstance(loss, Softmax) and loss.reference:
        return _with_reference(precondition, np.exp(run.objective.coordinates.spread(run.base)[:, :1]))
    if run.gram is None and len(fields := _fields(run)):
        precondition = _balanced(precondition, run, fields)
    return _centred(precondition, loss.n_classes) if isinstance(loss, Softmax) else precondition


def _by_class(run: SolverRun, gram: np.ndarray) -> Preconditioner:
    """Invert each class's block of the Hessian, taking its curvature as equal on all rows. Needs a smooth penalty."""
    coordinates = run.objective.coordinates
    root = np.sqrt(coordinates.spread(np.broadcast_to(run.curvature, run.point.shape)))
    ridge = coordinates.spread(np.add(run.objective.penalty.l2, 1e-6 * run.curvature)) + ~coordinates.free
    inverse = np.linalg.inv(root[:, :, None] * gram * root[:, None, :] + ridge[:, :, None] * np.eye(len(gram)))
    return lambda vector, _: (inverse @ coordinates.spread(vector)[:, :, None])[:, :, 0][coordinates.free]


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


def _fields(run: SolverRun) -> np.ndarray:
    """Return where one-hot fields may start in a point: at runs of indicator columns whose shares add up to 1."""
    coordinates = run.objective.coordinates
    share = coordinates.pick(coordinates.center)
    indicator = np.abs(coordinates.pick(coordinates.scale) ** 2 - share * (1 - share)) < 1e-9 * share
    total = np.cumsum(share * indicator)
    last = np.flatnonzero(indicator & (np.abs(total - total.round()) < 1e-10))
    first = np.flatnonzero(indicator[1:] & ~indicator[:-1]) + 1
    return np.setdiff1d(np.r_[0, first, last + 1], len(share)) if len(last) else last


def _balanced(precondition: Preconditioner, run: SolverRun, starts: np.ndarray) -> Preconditioner:
    """Raising every level of a field alike changes no centred margin, so there only the ridge has curvature.

    A diagonal takes those directions for far stiffer than they are, and the fit would end in a long crawl
    along them. So each is stepped along exactly, and kept out of the rest of the step.
    """
    current, l2 = run.current, run.objective.penalty.l2
    lengths = np.diff(starts, append=len(current.point))
    along = run.objective.coordinates.pick(run.objective.coordinates.scale)
    pull = l2 * along

    def sums(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts)

    # Shares can add up to 1 by chance, but then the loss has a slope along the direction.
    slopes, stiffness = along * current.gradient - pull * current.point, sums(pull * along)
    flat = (np.abs(sums(slopes)) < 1e-9 * sums(np.abs(slopes))) & (stiffness > 0)
    give = np.divide(1, stiffness, out=np.zeros(len(starts)), where=flat)

    def apply(vector: np.ndarray, free: np.ndarray | slice) -> np.ndarray:
        exact = give * sums(along * vector)
        rest = precondition(vector - pull * np.repeat(exact, lengths), free)
        return rest + along * np.repeat(exact - give * sums(pull * rest), lengths)

    return apply if flat.any() else precondition
