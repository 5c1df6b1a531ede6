"""A basis for the coefficients in which the Hessian is well conditioned, however collinear the columns are.

The method is Gram-Schmidt with reorthogonalisation. The basis starts as one axis per coefficient. An axis that
earlier ones nearly determine is replaced by its residual from them, and the next pass measures that direction on
the rows themselves. A direction whose curvature is then still at the level of rounding is null.
"""

from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.aggregator import Aggregator
from sparklr.objective.directional import Line, Reach
from sparklr.objective.function import Objective
from sparklr.objective.kernel import Derivatives, LossRequest, LossSums, loss_gradient_hessian
from sparklr.objective.limit import Limit
from sparklr.objective.quadratic import root_if_independent, with_ridge

# A Hessian has too few digits left for a unit combination of columns with less variance than this.
WEAK = 1e-8
# A combination that is under this share of the size of its terms is rounding.
_ROUNDING = 1e-13
_SINGLE_ROUNDING = 2e-7
_ROUNDS = 8


@dataclass(frozen=True)
class Basis:
    """Direction i moves coefficient ``pivots[i]`` by 1. The ``replaced`` ones move others too, as in ``vectors``."""

    pivots: np.ndarray
    replaced: np.ndarray
    vectors: np.ndarray  # (len(replaced), all the coefficients)

    @classmethod
    def axes(cls, pivots: np.ndarray, size: int) -> "Basis":
        return cls(pivots, np.zeros(0, int), np.zeros((0, size)))

    @classmethod
    def of(cls, pivots: np.ndarray, vectors: np.ndarray) -> "Basis":
        replaced = np.flatnonzero(np.count_nonzero(vectors, axis=1) > 1)
        return cls(pivots, replaced, vectors[replaced])

    def __len__(self) -> int:
        return len(self.pivots)

    def expand(self, amounts: np.ndarray) -> np.ndarray:
        """Return the change in the coefficients, given an amount of each direction along the last axis."""
        change = np.zeros((*amounts.shape[:-1], self.vectors.shape[1]))
        change[..., self.pivots] = amounts
        change[..., self.pivots[self.replaced]] = 0
        return change + amounts[..., self.replaced] @ self.vectors if len(self.replaced) else change

    def matrix(self) -> np.ndarray:
        return self.expand(np.eye(len(self)))

    def replacing(self, which: np.ndarray, amounts: np.ndarray) -> "Basis":
        kept = ~np.isin(self.replaced, which)
        vectors = np.concatenate([self.vectors[kept], self.expand(amounts)])
        return Basis(self.pivots, np.concatenate([self.replaced[kept], which]), vectors)


@dataclass(frozen=True)
class QuadraticModel:
    """The objective at a point, with the gradient and Hessian of its smooth part in a basis."""

    point: np.ndarray
    value: float
    loss: float
    weight: float
    basis: Basis
    gradient: np.ndarray
    hessian: np.ndarray
    magnitude: np.ndarray  # the curvature that each direction would have if its terms did not cancel
    noise: float  # the rounding error of `value`, roughly
    reach: Reach

    @property
    def null(self) -> np.ndarray:
        """Flag the directions whose curvature is mere rounding."""
        return self.hessian.diagonal() <= np.maximum(_ROUNDING**2 * self.magnitude, 1e-290)


@dataclass(frozen=True)
class Differentiator:
    """Takes an objective's derivatives in any basis. Its coordinates must be neither scaled nor implicitly centred."""

    data: Aggregator
    objective: Objective
    derivatives: Derivatives = Derivatives.HESSIAN
    column_size: np.ndarray | None = None  # if given, the Hessian is the Gram matrix of rows scaled to length 1
    single_precision: np.ndarray | None = None  # columns whose values were once rounded to 32 bits

    def request(self, point: np.ndarray, basis: Basis, line: Line | None = None) -> LossRequest:
        free = self.objective.coordinates.free
        directions = np.zeros((len(basis.vectors), *free.shape))
        directions[:, free] = basis.vectors
        request = self.objective.request(point, self.derivatives)
        return replace(
            request, limit=request.limit or Limit(), directions=directions, line=line, column_size=self.column_size
        )

    def at(self, point: np.ndarray, basis: Basis, line: Line | None = None) -> QuadraticModel:
        """Take one pass, and return the quadratic model at ``point``."""
        request = self.request(point, basis, line)
        sums = self.data.aggregate(
            loss_gradient_hessian, [request], self.objective.coordinates.shift, nbytes=request.result_bytes
        )
        return self.from_sums(point, basis, sums.each[0])

    @np.errstate(over="ignore", invalid="ignore")
    def from_sums(self, point: np.ndarray, basis: Basis, sums: LossSums) -> QuadraticModel:
        coordinates, penalty = self.objective.coordinates, self.objective.penalty
        l2 = np.broadcast_to(penalty.l2, point.shape)
        whole = self.objective.evaluation(point, self.derivatives, sums)
        assert whole.hessian is not None
        curvature = whole.hessian.diagonal()
        size = curvature + l2
        if coordinates.shift is not None:
            # The values were rounded before they were shifted.
            size = size + coordinates.pick(coordinates.spread(curvature)[:, :1] * coordinates.shift**2)
        if self.single_precision is not None:
            size = size * coordinates.pick(np.where(self.single_precision, (_SINGLE_ROUNDING / _ROUNDING) ** 2, 1))
        pivots, replaced, vectors = basis.pivots, basis.replaced, basis.vectors
        gradient, magnitude = whole.gradient[pivots], size[pivots]
        hessian = with_ridge(whole.hessian.take(pivots, axis=0).take(pivots, axis=1), l2[pivots])
        if sums.directional is not None:
            along, ridge = sums.directional, vectors * l2
            gradient[replaced] = along.gradient / whole.weight + vectors @ penalty.gradient(point)
            magnitude[replaced] = vectors**2 @ size
            if penalty.blocks is not None:
                scale = penalty.blocks.observation if self.derivatives is Derivatives.SCORE_PRODUCTS else 1
                ridge = ridge + scale * vectors @ penalty.blocks.hessian
            products = along.cross[:, coordinates.free] / whole.weight + ridge
            cross, among = products[:, pivots], products @ vectors.T
            # Each pair has been measured twice, and the rounding is smaller along the weaker direction.
            weakness = np.argsort(np.argsort(among.diagonal() / np.maximum(vectors**2 @ curvature, 1e-300)))
            cross[:, replaced] = np.where(weakness[:, None] <= weakness, among, among.T)
            hessian[replaced], hessian[:, replaced] = cross, cross.T
        noise = 1e-13 * whole.value + 1e-16 * float(np.abs(point) @ np.sqrt(np.abs(curvature)))
        totals = whole.value, whole.loss, whole.weight
        return QuadraticModel(point, *totals, basis, gradient, hessian, magnitude, noise, sums.reach)

    def conditioned(self, model: QuadraticModel, constrained: np.ndarray) -> tuple[QuadraticModel, np.ndarray | None]:
        """Change the basis until every direction is either null or well measured.

        Returns the derivatives in that basis, and the inverse Cholesky factor over the directions that are
        neither null nor ``constrained``, or None if no such basis was found. No direction is ever mixed into
        another if it is ``constrained``, so bounds and L1 stay on single directions.
        """
        for _ in range(_ROUNDS):
            if not np.isfinite(model.hessian).all():
                break
            live = ~model.null
            usable, held = np.flatnonzero(live & ~constrained), np.flatnonzero(live & constrained)
            root, weak = _ordered_inverse_cholesky(model.hessian.take(usable, axis=0).take(usable, axis=1))
            suspects = np.concatenate([usable[weak], held])
            amounts = residuals(model, usable, root, suspects)
            left = np.sum(amounts @ model.hessian * amounts, axis=1) / (amounts**2 @ model.hessian.diagonal())
            changed = (left <= WEAK) | (np.arange(len(suspects)) < weak.sum())
            if not changed.any():
                return model, root
            model = self.at(model.point, model.basis.replacing(suspects[changed], amounts[changed]))
        return model, None


def residuals(model: QuadraticModel, predictors: np.ndarray, root: np.ndarray, which: np.ndarray) -> np.ndarray:
    """Return each direction in ``which`` less its regression on ``predictors``, as amounts of the basis."""
    amounts = np.zeros((len(which), len(model.basis)))
    # A direction is only regressed on those before it, so that of dependent columns it is the last that is null.
    scores = model.hessian[np.ix_(which, predictors)] @ root.T
    earlier = (predictors < which[:, None]) | ~np.isin(which, predictors)[:, None]
    amounts[:, predictors] = -(scores * earlier) @ root
    amounts[np.arange(len(which)), which] = 1
    return amounts


def _ordered_inverse_cholesky(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverse Cholesky factor, and flag the columns that earlier ones nearly determine.

    A flagged column gets a row of zeros.
    """
    root = root_if_independent(matrix, WEAK) if len(matrix) else matrix
    if root is None:
        scale = matrix.diagonal() ** -0.5
        correlation, root = matrix * scale * scale[:, None], np.zeros_like(matrix)
        for j in range(len(matrix)):
            scores = root[:j, :j] @ correlation[j, :j]
            combination, variance = np.append(-scores @ root[:j, :j], 1), 1 - scores @ scores
            if variance > WEAK * (combination @ combination):
                root[j, : j + 1] = combination / np.sqrt(variance)
        root *= scale
    return root, root.diagonal() == 0
