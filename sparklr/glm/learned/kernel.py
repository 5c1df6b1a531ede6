"""The pass that learning takes. No matrix in it is wider than the dense columns, however many levels there are."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from sparklr.data.aggregator import Each
from sparklr.data.rows import Rows
from sparklr.families.base import Loss
from sparklr.linalg.gram import Gram

Result = TypeVar("Result")


@dataclass(frozen=True)
class Request:
    """What is wanted of one loss at ``coef``."""

    loss: Loss
    coef: np.ndarray
    gradient: bool = False  # with the loss
    diagonal: bool = False  # of the Hessian
    dense: np.ndarray | None = None  # the columns of which the whole Hessian is wanted, in rising order
    variances: np.ndarray | None = None  # of the random effects, for the skew
    directions: np.ndarray | None = None  # (m, contrasts, width), to be multiplied by the Hessian
    on_sample: bool = False

    def zeros(self) -> "Sums":
        def like(wanted: object, shape: tuple[int, ...]) -> np.ndarray:
            return np.zeros(shape if wanted else 0)

        shape, n_dense = self.coef.shape, 0 if self.dense is None else len(np.union1d(0, self.dense))
        return Sums(
            np.zeros(()),
            like(self.gradient, shape),
            like(self.diagonal, shape),
            like(self.variances is not None, shape),
            np.zeros((shape[0], n_dense) * 2),
            np.zeros(0 if self.directions is None else self.directions.shape),
        )


@dataclass(frozen=True)
class Sums:
    """Sums over the rows. Those that were not asked for are empty."""

    loss: np.ndarray
    gradient: np.ndarray
    diagonal: np.ndarray
    # The gradient of half the log-determinant of the random effects' Hessian: Σ x v p (1 - p) (1 - 2p) / 2, where v
    # is the variance of the row's margin.
    skew: np.ndarray
    dense: np.ndarray  # only the upper triangle of the contrasts is filled
    products: np.ndarray

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __truediv__(self, divisor: float) -> "Sums":
        return Sums(*(each / divisor for each in vars(self).values()))

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in vars(self).values())

    def dense_matrix(self, columns: np.ndarray) -> np.ndarray:
        """Return the Hessian of the dense ``columns`` that were asked for. The sums have the intercept in any case."""
        first, size = self.dense.shape[1] - len(columns), len(self.dense) * len(columns)
        upper = np.triu(self.dense[:, first:, :, first:].reshape(size, size))
        return upper + np.triu(upper, 1).T


# Learning is written as generators, as the solvers are, so that the losses of one-vs-rest share their passes.
Passes = Generator[Request, Any, Result]


@np.errstate(over="ignore", invalid="ignore")
def learning_sums(blocks: Iterable[Rows], requests: Sequence[Request], shift: np.ndarray | None) -> Each:
    totals = Each(request.zeros() for request in requests)
    for block in blocks:
        rows = block.shifted(shift)
        for request, out in zip(requests, totals, strict=True):
            _add(request, rows, out)
    return totals


def _add(request: Request, rows: Rows, out: Sums) -> None:
    design, weights, margin = rows.design, rows.weights, rows.margin(request.coef)
    if request.gradient:
        losses, residual = request.loss.evaluate(margin, rows.label)
        out.loss[()] += losses @ weights
        design.add_gradient(residual * weights, out.gradient)
        if request.diagonal:
            proba = residual + (residual < 0)
            squared, curvature = design.squared(), proba * (1 - proba) * weights
            squared.add_gradient(curvature, out.diagonal)
            if request.variances is not None:
                design.add_gradient(squared.margin(request.variances) * curvature * (0.5 - proba), out.skew)
    if request.dense is not None:
        by_pair = ((k, m, values * weights) for k, m, values in request.loss.curvature(margin))
        Gram(design.select(np.union1d(0, request.dense))).add(by_pair, out.dense)
    if request.directions is not None:
        count, contrasts, width = request.directions.shape
        change = design.margin(request.directions.reshape(-1, width)).reshape(count, contrasts, -1)
        weighted = np.zeros_like(change)
        for k, m, values in request.loss.curvature(margin):
            weighted[:, k] += change[:, m] * (values * weights)
            if k != m:
                weighted[:, m] += change[:, k] * (values * weights)
        design.add_gradient(weighted.reshape(count * contrasts, -1), out.products.reshape(-1, width))
