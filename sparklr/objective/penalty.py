"""The elastic net, penalty blocks and bounds: everything in the objective that does not depend on the rows."""

from dataclasses import dataclass

import numpy as np

from sparklr.objective.blocks import BlockPenalty


@dataclass(frozen=True)
class Penalty:
    """``Σ l1 |x| + l2 x² / 2`` inside ``lower ≤ x ≤ upper``. Each of those is a number or one per coordinate.

    ``blocks`` are added to that. Their curvature is part of every Hessian that an objective gives, so a solver
    needs to know nothing of them.
    """

    l2: np.ndarray | float = 0.0
    l1: np.ndarray | float = 0.0
    lower: np.ndarray | float = -np.inf
    upper: np.ndarray | float = np.inf
    blocks: BlockPenalty | None = None

    @property
    def smooth(self) -> bool:
        return not self.constrained.any()

    @property
    def constrained(self) -> np.ndarray:
        """Flag the coordinates that have a bound or an L1 penalty."""
        return np.greater(self.l1, 0) | np.isfinite(self.lower) | np.isfinite(self.upper)

    @property
    def block_diagonal(self) -> np.ndarray | float:
        return 0.0 if self.blocks is None else self.blocks.diagonal

    def value(self, point: np.ndarray) -> float:
        elastic_net = float((self.l2 * point) @ point) / 2 + self.l1_value(point)
        return elastic_net if self.blocks is None else elastic_net + self.blocks.value(point)

    def gradient(self, point: np.ndarray) -> np.ndarray:
        """Return the gradient of the quadratic part."""
        return self.l2 * point if self.blocks is None else self.l2 * point + self.blocks.gradient(point)

    def l1_value(self, point: np.ndarray) -> float:
        return float(np.sum(self.l1 * np.abs(point))) if np.any(self.l1) else 0.0

    def clip(self, point: np.ndarray) -> np.ndarray:
        return np.clip(point, self.lower, self.upper)

    def prox(self, point: np.ndarray, step: np.ndarray | float) -> np.ndarray:
        """Soft-threshold and clip: the proximal operator of the L1 part and the bounds. L2 is in the gradient."""
        shrink = step * self.l1
        return self.clip(point - np.clip(point, -shrink, shrink))

    def steepest(self, point: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return the subgradient of least norm (OWL-QN's pseudo-gradient), which is zero exactly at the optimum."""
        rightwards = np.where(point >= self.upper, np.inf, gradient + np.where(point < 0, -1, 1) * self.l1)
        leftwards = np.where(point <= self.lower, -np.inf, gradient + np.where(point > 0, 1, -1) * self.l1)
        return np.minimum(rightwards, 0) + np.maximum(leftwards, 0)

    def face(self, point: np.ndarray, steepest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper corners of the orthant, cut by the bounds, that descent from ``point`` enters.

        The penalty is smooth inside it. A coordinate that is held at zero or at a bound gets a box of no width.
        """
        side = np.where(point == 0, -np.sign(steepest), np.sign(point))
        kinked = np.greater(self.l1, 0)
        lower = np.where(kinked & (side >= 0), np.maximum(self.lower, 0), self.lower)
        upper = np.where(kinked & (side <= 0), np.minimum(self.upper, 0), self.upper)
        held = (steepest == 0) & ((point == lower) | (point == upper))
        return np.where(held, point, lower), np.where(held, point, upper)
