"""BFGS updates of an estimated Hessian: ``H ← H + y yᵀ / sᵀy - H s sᵀH / sᵀHs``."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dger

from sparklr.objective.function import Evaluation
from sparklr.objective.penalty import Penalty
from sparklr.objective.quadratic import damped_inverse, newton_target, with_ridge

# A step s, the change y in the gradient along it, and sᵀy, which must be positive.
Secant = tuple[np.ndarray, np.ndarray, float]


def two_loop(vector: np.ndarray, secants: Sequence[Secant], initial: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Multiply by the inverse BFGS Hessian, by Nocedal's two-loop recursion. ``initial`` applies ``H₀⁻¹``."""
    product, alphas = vector.copy(), []
    for s, y, s_dot_y in reversed(secants):
        alphas.append(s @ product / s_dot_y)
        product -= alphas[-1] * y
    product = initial(product)
    for (s, y, s_dot_y), alpha in zip(secants, reversed(alphas), strict=True):
        product += (alpha - y @ product / s_dot_y) * s
    return product


class BfgsHessian:
    """A measured Hessian of the loss, with BFGS updates from the steps taken since.

    Under a smooth penalty the secants are kept beside it, so that it is factored only once. L1 and bounds need
    the matrix itself, so then it is updated in place.
    """

    def __init__(self, hessian: np.ndarray, penalty: Penalty) -> None:
        self.hessian, self.age, self._penalty = hessian, 0, penalty
        self._secants: list[Secant] = []

    @cached_property
    def _inverse(self) -> Callable[[np.ndarray], np.ndarray]:
        return damped_inverse(with_ridge(self.hessian, self._penalty.l2))

    def target(self, current: Evaluation) -> tuple[np.ndarray, float]:
        """Return the end of the full step, and the Newton decrement."""
        if not (self._penalty.smooth and len(current.point)):
            return newton_target(current.point, current.gradient, self.hessian, self._penalty)
        step = two_loop(-current.gradient, self._secants, self._inverse)
        return current.point + step, float(-current.gradient @ step)

    def update(self, before: Evaluation, after: Evaluation) -> None:
        self.age += 1
        s, y = after.point - before.point, after.gradient - before.gradient
        if self._penalty.smooth:
            if (s_dot_y := float(s @ y)) > 0:
                self._secants.append((s, y, s_dot_y))
            return
        y, h_s = y - self._penalty.l2 * s, self.hessian @ s
        if s @ y > 0 and s @ h_s > 0:
            updated = dger(1 / (s @ y), y, y, a=self.hessian.T)
            self.hessian = dger(-1 / (s @ h_s), h_s, h_s, a=updated, overwrite_a=True).T
