"""The penalised Hessian of a model that may have millions of levels: products with it, and solves.

It is known whole over some dense columns, and by its diagonal over the rest. If there is a rest, that serves as the
preconditioner of conjugate gradients, which take a pass for each product.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dpotri

from sparklr.families.base import Loss
from sparklr.glm.learned.kernel import Passes, Request
from sparklr.glm.learned.terms import LearnedTerm
from sparklr.objective.quadratic import cholesky_damped


@dataclass
class Shrinkage:
    """All the quadratic penalties of one loss, on the scale of the log-likelihood."""

    ridge: np.ndarray  # the precision of each column that is no curve's
    contrasts: int
    roots: dict[LearnedTerm, np.ndarray] = field(default_factory=dict)  # of each curve's precision

    @cached_property
    def between_classes(self) -> np.ndarray:
        """The correlation of a softmax's contrasts, which makes every class alike and every pair's variance 1."""
        return (np.eye(self.contrasts) + 1) / 2

    @cached_property
    def class_precision(self) -> np.ndarray:
        return np.linalg.inv(self.between_classes)

    @cached_property
    def whitening(self) -> np.ndarray:
        """Makes a level's contrasts independent."""
        return np.linalg.cholesky(self.class_precision).T

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """``vectors`` is (m, contrasts, width)."""
        products = self.ridge * (self.class_precision @ vectors if self.contrasts > 1 else vectors)
        for term, root in self.roots.items():
            own = vectors[..., term.columns]
            products[..., term.columns] += (own.reshape(len(own), -1) @ root.T @ root).reshape(own.shape)
        return products

    def value(self, coef: np.ndarray) -> float:
        return float(np.sum(coef * self.times(coef[None]))) / 2

    def precision(self, term: LearnedTerm) -> np.ndarray:
        if term in self.roots:
            return self.roots[term].T @ self.roots[term]
        return np.kron(self.class_precision, np.diag(self.ridge[term.columns]))


@dataclass(frozen=True)
class PenalisedHessian:
    loss: Loss
    coef: np.ndarray  # where it is taken
    shrinkage: Shrinkage
    free: np.ndarray  # a flag for each column
    dense: np.ndarray  # the free columns over which it is known whole
    of_dense: np.ndarray  # the loss's own, with a row for each contrast of each of those
    diagonal: np.ndarray  # the loss's own; empty if every free column is dense
    # Levels whose columns add up to another column, such as the intercept. Only the penalty tells them from it.
    sums: list[tuple[np.ndarray, int]]
    variances: np.ndarray | None = None  # of the random effects, if it is an expectation over those

    @property
    def is_dense(self) -> bool:
        return len(self.dense) == self.free.sum()

    def places(self, columns: np.ndarray) -> np.ndarray:
        """Return where the coefficients of some dense columns are in the dense matrices."""
        return (np.searchsorted(self.dense, columns) + len(self.dense) * np.arange(len(self.coef))[:, None]).ravel()

    def restricted(self, free: np.ndarray) -> "PenalisedHessian":
        """Hold more of the unpenalised columns fixed, such as reference levels."""
        dense = self.dense[free[self.dense]]
        of_dense = self.of_dense[np.ix_(*[self.places(dense)] * 2)]
        sums = [(levels, total) for levels, total in self.sums if free[total]]
        return replace(self, free=self.free & free, dense=dense, of_dense=of_dense, sums=sums)

    def squared_length(self, step: np.ndarray) -> float:
        """Return roughly ``stepᵀ H step``, for the loss's own Hessian."""
        dense = step[:, self.dense].ravel()
        rest = 0.0 if self.is_dense else np.delete(step**2 * self.diagonal, self.dense, axis=1).sum()
        return float(dense @ self.of_dense @ dense + rest)

    def matrix(self) -> np.ndarray:
        shrinkage = self.shrinkage
        matrix = self.of_dense + np.kron(shrinkage.class_precision, np.diag(shrinkage.ridge[self.dense]))
        for term in shrinkage.roots:
            matrix[np.ix_(*[self.places(term.columns)] * 2)] += shrinkage.precision(term)
        return matrix

    @cached_property
    def inverse(self) -> np.ndarray:
        """Of the dense columns, with the rest held fixed."""
        return inverted(self.matrix())

    @cached_property
    def _scale(self) -> np.ndarray:
        total = self.diagonal / self.shrinkage.class_precision[0, 0] + self.shrinkage.ridge
        return np.divide(1, np.sqrt(np.abs(total)), out=np.zeros_like(total), where=self.free & (total > 0))

    def precondition(self, vectors: np.ndarray) -> np.ndarray:
        between, own = self.shrinkage.between_classes, vectors[..., self.dense]
        solved = np.zeros_like(vectors) if self.is_dense else self._scale * (between @ (self._scale * vectors))
        solved[..., self.dense] = (own.reshape(len(own), -1) @ self.inverse).reshape(own.shape)
        for levels, total in self.sums:
            pull = vectors[..., levels].sum(axis=-1) - vectors[..., total]
            move = pull @ between / (self.shrinkage.ridge[levels].sum() + self.shrinkage.ridge[total])
            solved[..., levels] += move[..., None]
            solved[..., total] -= move
        return solved

    def solve(
        self,
        targets: np.ndarray,
        tolerance: float,
        most_passes: int,
        masks: np.ndarray | None = None,
        start: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Passes[tuple[np.ndarray, np.ndarray]]:
        """Return the solution for each target, and its residual. Each moves only the columns that its mask flags.

        ``start`` has first guesses, and their products with the loss's own Hessian. ``tolerance`` is on the
        residual's squared norm in the preconditioner, against the target's.
        """
        if self.is_dense:
            return self.precondition(targets), np.zeros_like(targets)
        mask = np.broadcast_to(self.free if masks is None else masks[:, None] & self.free, targets.shape)
        solutions, residuals = np.zeros_like(targets), targets * mask
        enough = tolerance * _dots(residuals, self.precondition(residuals))
        if start is not None:
            solutions += start[0]
            residuals -= (start[1] + self.shrinkage.times(solutions)) * mask
        directions = self.precondition(residuals) * mask
        norms = _dots(residuals, directions)
        live = np.flatnonzero(norms > 0)
        for _ in range(most_passes):
            if not len(live):
                break
            along = directions[live]
            sums = yield Request(self.loss, self.coef, variances=self.variances, directions=along)
            products = (sums.products + self.shrinkage.times(along)) * mask[live]
            length = (norms[live] / _dots(along, products))[:, None, None]
            solutions[live] += length * along
            residuals[live] -= length * products
            steepest = self.precondition(residuals[live]) * mask[live]
            latest = _dots(residuals[live], steepest)
            directions[live] = steepest + (latest / norms[live])[:, None, None] * along
            norms[live] = latest
            live = live[latest > enough[live]]
        return solutions, residuals


def inverted(matrix: np.ndarray) -> np.ndarray:
    """Invert a positive definite matrix, whatever the scales of its columns."""
    if not len(matrix):
        return matrix
    scale = np.maximum(matrix.diagonal(), 1e-300) ** -0.5
    lower = dpotri(cholesky_damped(matrix * scale * scale[:, None]), lower=True, overwrite_c=True)[0]
    return (lower + np.tril(lower, -1).T) * scale * scale[:, None]


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("mkj,mkj->m", first, second)
