"""Improving a guess at the Hessian from the way that the gradient changed along each step."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dger

from sparklr.objective.function import Evaluation
from sparklr.objective.penalty import Penalty
from sparklr.objective.quadratic import damped_inverse, newton_target, with_ridge

# A step, the gradient's change along it, and their product, which must be positive.
Secant = tuple[np.ndarray, np.ndarray, float]


def inverse_times(
    vector: np.ndarray, secants: Sequence[Secant], first: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The inverse Hessian times a vector, where ``first`` is that product before any of the secants."""
    product, amounts = vector.copy(), []
    for move, change, s_dot_y in reversed(secants):
        amounts.append(move @ product / s_dot_y)
        product -= amounts[-1] * change
    product = first(product)
    for (move, change, s_dot_y), amount in zip(secants, reversed(amounts), strict=True):
        product += (amount - change @ product / s_dot_y) * move
    return product


class BfgsHessian:
    """A Hessian of the loss, and what has been learned since it was measured.

    Under a smooth penalty the secants are kept beside it, so that it is factored only once. Kinks and bounds
    need the matrix itself, so then they go into it.
    """

    def __init__(self, hessian: np.ndarray, penalty: Penalty) -> None:
        self.hessian, self.age, self._penalty = hessian, 0, penalty
        self._secants: list[Secant] = []

    @cached_property
    def _inverse(self) -> Callable[[np.ndarray], np.ndarray]:
        return damped_inverse(with_ridge(self.hessian, self._penalty.l2))

    def target(self, current: Evaluation) -> tuple[np.ndarray, float]:
        """Where the full step lands, and the Newton decrement."""
        if not (self._penalty.smooth and len(current.point)):
            return newton_target(current.point, current.gradient, self.hessian, self._penalty)
        step = inverse_times(-current.gradient, self._secants, self._inverse)
        return current.point + step, float(-current.gradient @ step)

    def learn(self, before: Evaluation, after: Evaluation) -> None:
        self.age += 1
        move, change = after.point - before.point, after.gradient - before.gradient
        if self._penalty.smooth:
            if (s_dot_y := float(move @ change)) > 0:
                self._secants.append((move, change, s_dot_y))
            return
        change, expected = change - self._penalty.l2 * move, self.hessian @ move
        if move @ change > 0 and move @ expected > 0:
            updated = dger(1 / (move @ change), change, change, a=self.hessian.T)
            self.hessian = dger(-1 / (move @ expected), expected, expected, a=updated, overwrite_a=True).T
