"""Cholesky solves, and the proximal Newton step: the minimum of ``gᵀd + dᵀHd / 2 + penalty(x + d)``."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError, cho_solve, cholesky
from scipy.linalg.lapack import dtrtri

from sparklr.objective.penalty import Penalty

_ROUNDS = 200


def cholesky_damped(matrix: np.ndarray) -> np.ndarray:
    """Return the lower factor of a positive semi-definite matrix, with no more damping than it needs."""
    damping, size = 1e-15, _diagonal_size(matrix)
    while damping < 1e30:
        try:
            return cholesky(with_ridge(matrix, damping * size).T, lower=True, overwrite_a=True, check_finite=False)
        except LinAlgError:
            damping *= 100
    # The matrix is not finite. Steps from this factor are not either, which stops a solver.
    return np.full_like(matrix, np.nan)


def _diagonal_size(matrix: np.ndarray) -> np.ndarray:
    """Return the scale of the damping for each entry, so that a heavily penalised term does not damp the rest."""
    return np.maximum(matrix.diagonal(), np.clip(np.median(matrix.diagonal()), 1e-20, 1))


def root_if_independent(matrix: np.ndarray, least: float) -> np.ndarray | None:
    """Return the inverse Cholesky factor, or None if a standardised combination has variance under ``least``."""
    diagonal = matrix.diagonal()
    if not (diagonal > 0).all():
        return None
    scale = diagonal**-0.5
    try:
        root = inverse_factor(cholesky((matrix * scale * scale[:, None]).T, lower=True, check_finite=False))
    except LinAlgError:
        return None
    return root * scale if np.einsum("ij,ij->i", root, root).max() < 1 / least else None


def damped_inverse(matrix: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Factor ``matrix`` once, and return a function that solves with it."""
    return partial(cho_solve, (cholesky_damped(matrix), True), check_finite=False)


def inverse_factor(lower: np.ndarray) -> np.ndarray:
    """Invert a Cholesky factor. ``rootᵀ root`` is then the inverse of the factored matrix."""
    return dtrtri(lower, lower=True)[0]


def with_ridge(hessian: np.ndarray, ridge: np.ndarray | float) -> np.ndarray:
    ridged = hessian.copy()
    ridged.flat[:: len(ridged) + 1] += ridge
    return ridged


def newton_target(
    point: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, penalty: Penalty
) -> tuple[np.ndarray, float]:
    """Return the end of the full Newton step, and the decrement ``gᵀH⁻¹g``, twice the predicted decrease."""
    if not len(point):
        return point, 0.0
    curvature = with_ridge(hessian, penalty.l2)
    if penalty.smooth:
        step = damped_inverse(curvature)(-gradient)
        return point + step, float(-gradient @ step)
    # A softmax under pure L1 is flat along whole lines; this keeps the model's minimum a single point.
    curvature = with_ridge(curvature, 1e-11 * _diagonal_size(curvature))
    target = _PenalisedQuadratic(point, gradient, curvature, penalty).minimum()
    change = gradient @ (target - point) + np.sum(penalty.l1 * (np.abs(target) - np.abs(point)))
    return target, max(float(-change), 0.0)


class _PenalisedQuadratic:
    """Minimises a quadratic with an L1 penalty and bounds, by an active-set method.

    Coordinate descent finds which coordinates sit at zero or a bound, but crawls when columns are correlated.
    So each sweep is followed by exact solves over the coordinates that it left free.
    """

    def __init__(self, origin: np.ndarray, gradient: np.ndarray, curvature: np.ndarray, penalty: Penalty):
        self.curvature = curvature
        self.point, self.gradient = origin.copy(), gradient.copy()
        fields = {name: np.broadcast_to(getattr(penalty, name), origin.shape) for name in ("l1", "lower", "upper")}
        self.penalty = Penalty(penalty.l2, fields["l1"], fields["lower"], fields["upper"])
        self._limits = np.column_stack([curvature.diagonal(), *fields.values()]).tolist()

    def minimum(self) -> np.ndarray:
        first = None
        for _ in range(_ROUNDS):
            steepest = self.penalty.steepest(self.point, self.gradient)
            violation = np.abs(steepest).max()
            first = violation if first is None else first
            if violation <= max(1e-9 * first, 1e-15):
                break
            self._sweep(np.flatnonzero(steepest))
            while self._solve_face():
                pass
        return self.point

    def _sweep(self, coordinates: np.ndarray) -> None:
        for j in coordinates.tolist():
            diagonal, l1, lower, upper = self._limits[j]
            free, shrink = self.point[j] - self.gradient[j] / diagonal, l1 / diagonal
            moved = min(max(free - min(max(free, -shrink), shrink), lower), upper)
            self.gradient += (moved - self.point[j]) * self.curvature[j]
            self.point[j] = moved

    def _solve_face(self) -> bool:
        """Move towards the minimum over the free coordinates. Returns whether one met zero or a bound."""
        steepest = self.penalty.steepest(self.point, self.gradient)
        lower, upper = self.penalty.face(self.point, steepest)
        inner = np.flatnonzero((lower < self.point) & (self.point < upper))
        if not len(inner):
            return False
        current, slope, lower, upper = self.point[inner], steepest[inner], lower[inner], upper[inner]
        curvature = self.curvature[np.ix_(inner, inner)]
        step = damped_inverse(curvature)(-slope)
        boundary = np.where(step > 0, upper, lower)
        with np.errstate(divide="ignore", over="ignore"):
            room = np.abs((boundary - current) / step)
        # Going as far as the first boundary always helps; going further and clipping often helps more.
        nearest = min(float(room.min()), 1.0)
        lengths = [nearest, *(length for length in 0.25 ** np.arange(8) if length > nearest)]
        trials = np.array([np.where(room <= length, boundary, current + length * step) for length in lengths])
        moves = trials - current
        best = int(np.argmin(moves @ slope + np.sum(moves @ curvature * moves, axis=1) / 2))
        self.point[inner] = trials[best]
        self.gradient += moves[best] @ self.curvature[inner]
        return nearest < 1
