"""Choosing one term's variances to maximise the marginal likelihood of a quadratic model.

With the other terms integrated out, the rows' log-likelihood for a term's coefficients is ``aᵀb - bᵀAb / 2``, which
is known as the cavity. Under ``b ~ N(0, Σ)`` with ``Σ = Σⱼ θⱼ Kⱼ``, let ``P = (I + AΣ)⁻¹A`` and ``u = (I + AΣ)⁻¹a``.
Twice the log marginal likelihood is ``aᵀΣu - log det(I + AΣ)``, its slope by ``θⱼ`` is ``uᵀKⱼu - tr(PKⱼ)``, and its
expected curvature is ``tr(PKᵢPKⱼ)``. Fisher scoring on those has the fixed point of Fellner and Schall's update, but
reaches it in a few steps, and reaches a variance of zero exactly.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lu_factor, lu_solve, solve_triangular

from sparklr.objective.quadratic import cholesky_damped

_STEPS = 8
_NEGLIGIBLE_GAIN = 1e-4
_NO_INFORMATION = 1e-12  # the rows are all fitted perfectly, or other terms say all that this one could
# A step of a monotone curve that would go the wrong way is held by this multiple of the rows' largest precision.
_TIE = 1e6


@dataclass(frozen=True)
class Cavity:
    precision: np.ndarray  # A; or its diagonal, if that is all there is
    pull: np.ndarray  # a


def best_variances(
    cavity: Cavity, components: np.ndarray, start: np.ndarray, limits: tuple[float, float]
) -> tuple[np.ndarray, float]:
    """Return better variances, and the log marginal likelihood that they gain. Only the first has a lower limit."""
    least, most = limits
    floor, identity = np.r_[least, np.zeros(len(start) - 1)], np.eye(len(cavity.pull))

    def evaluate(variances: np.ndarray) -> tuple[float, np.ndarray, tuple[np.ndarray, np.ndarray]]:
        covariance = np.tensordot(variances, components, 1)
        factor = lu_factor(identity + cavity.precision @ covariance, check_finite=False)
        u = lu_solve(factor, cavity.pull, check_finite=False)
        return float(cavity.pull @ covariance @ u - np.log(np.abs(factor[0].diagonal())).sum()) / 2, u, factor

    variances, (value, u, factor) = start, evaluate(start)
    first = value
    for _ in range(_STEPS):
        products = lu_solve(factor, cavity.precision, check_finite=False) @ components
        slope = components @ u @ u - np.trace(products, axis1=1, axis2=2)
        information = np.einsum("aij,bji->ab", products, products)
        if not (np.isfinite(information).all() and information.diagonal().max() > _NO_INFORMATION):
            break
        step = np.minimum(_bounded_step(information, slope, floor - variances), np.maximum(most - variances, 0))
        if not slope @ step > 4 * _NEGLIGIBLE_GAIN:
            break
        for length in (1, 0.5, 0.1, 0.01):
            if (trial := evaluate(moved := np.maximum(variances + length * step, floor)))[0] > value:
                variances, (value, u, factor) = moved, trial
                break
        else:
            break
    return variances, value - first


def _bounded_step(curvature: np.ndarray, slope: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    """Maximise ``slopeᵀd - dᵀ curvature d / 2`` over ``d ≥ lowest``."""
    from scipy.optimize import nnls

    scale = np.maximum(curvature.diagonal(), 1e-14 * np.abs(curvature).max()) ** -0.5
    lower = cholesky_damped(curvature * scale * scale[:, None] + 1e-10 * np.eye(len(scale)))
    target = solve_triangular(lower, scale * (slope - curvature @ lowest), lower=True, check_finite=False)
    return lowest + scale * nnls(lower.T, target, maxiter=30 * len(scale))[0]


def best_level_variance(cavity: Cavity, start: float, limits: tuple[float, float]) -> tuple[float, float]:
    """Do as ``best_variances`` does, for levels that are independent of each other."""
    from scipy.optimize import brentq

    precision, squares = cavity.precision, np.mean(cavity.pull**2, axis=0)

    def value(variance: float) -> float:
        spread = 1 + variance * precision
        return len(cavity.pull) * float(np.sum(variance * squares / spread - np.log(spread))) / 2

    def slope(log_variance: float) -> float:
        kept = 1 / (1 + np.exp(log_variance) * precision)
        return float(squares @ kept**2 - precision @ kept)

    # Fisher scoring would overshoot where events are rare, so the slope's nearest zero is bracketed instead.
    near, (least, most) = float(np.log(start)), np.log(limits)
    direction = np.sign(slope(near))
    while (far := float(np.clip(near + direction, least, most))) != near and slope(far) * direction > 0:
        near = far
    variance = float(np.exp(far if far == near else brentq(slope, near, far, xtol=1e-4)))
    return variance, value(variance) - value(start)


def precision_root(covariance: np.ndarray) -> np.ndarray:
    """Return ``R`` such that ``RᵀR`` is the inverse of ``covariance``."""
    lower = cholesky_damped(covariance)
    return solve_triangular(lower, np.eye(len(lower)), lower=True, check_finite=False)


def ties(root: np.ndarray, cavity: Cavity, rises: np.ndarray) -> np.ndarray:
    """Return the root of a precision for each step of a monotone curve: huge where the best such curve is flat."""
    precision, from_steps = cavity.precision + root.T @ root, np.linalg.inv(rises)
    steps = _bounded_step(from_steps.T @ precision @ from_steps, cavity.pull @ from_steps, np.zeros(len(rises)))
    return np.sqrt(_TIE * max(cavity.precision.diagonal().max(), 1e-3)) * (steps <= 0)
