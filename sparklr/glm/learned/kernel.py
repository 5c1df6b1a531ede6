"""The pass that learning takes. No matrix in it is wider than the dense columns, however many levels there are."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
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
    dense: np.ndarray | None = None  # the columns of which the whole Hessian is wanted, from the intercept up
    variances: np.ndarray | None = None  # of the random effects; every sum is then an expectation over those
    directions: np.ndarray | None = None  # (m, contrasts, width), to be multiplied by the Hessian
    on_sample: bool = False

    def zeros(self) -> "Sums":
        def like(wanted: object, shape: tuple[int, ...]) -> np.ndarray:
            return np.zeros(shape if wanted else 0)

        shape, n_dense = self.coef.shape, 0 if self.dense is None else len(self.dense)
        return Sums(
            np.zeros(()),
            like(self.gradient, shape),
            like(self.diagonal, shape),
            like(self.diagonal, shape),
            np.zeros((shape[0], n_dense) * 2),
            np.zeros(0 if self.directions is None else self.directions.shape),
        )


@dataclass(frozen=True)
class Sums:
    """Sums over the rows. Those that were not asked for are empty."""

    loss: np.ndarray
    gradient: np.ndarray
    diagonal: np.ndarray
    third: np.ndarray  # each coefficient's third derivative, roughly: Σ x² p (1 - p) (1 - 2p)
    dense: np.ndarray  # only the upper triangle of the contrasts is filled
    products: np.ndarray

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __truediv__(self, divisor: float) -> "Sums":
        return Sums(*(each / divisor for each in vars(self).values()))

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in vars(self).values())

    def dense_matrix(self, measured: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the Hessian of some ``columns`` among the ``measured`` ones, which the request named."""
        kept, size = np.searchsorted(measured, columns), len(self.dense) * len(columns)
        upper = np.triu(self.dense.take(kept, axis=1).take(kept, axis=3).reshape(size, size))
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


@cache
def _nodes(contrasts: int) -> tuple[np.ndarray, np.ndarray]:
    """Return standard normal points, shaped (nodes, contrasts, 1), and their weights.

    One contrast takes Gauss-Hermite quadrature. Several take a Latin hypercube, whose cost does not grow with them.
    """
    from scipy.special import ndtri

    if contrasts == 1:
        points, weights = np.polynomial.hermite_e.hermegauss(5)
        return points[:, None, None], weights / weights.sum()
    rng, half = np.random.default_rng(0), ndtri((np.arange(4) + 0.5) / 8)
    by_class = np.array([rng.permutation(half) * rng.choice([-1, 1], 4) for _ in range(contrasts + 1)]).T
    points = np.concatenate([by_class, -by_class]) / np.sqrt(2 * np.mean(half**2))
    return (points[:, 1:] - points[:, :1])[:, :, None], np.full(8, 1 / 8)


def _add(request: Request, rows: Rows, out: Sums) -> None:
    design, loss, margin = rows.design, request.loss, rows.margin(request.coef)
    squared = design.squared() if request.diagonal or request.variances is not None else design
    nodes = [(margin, rows.weights)]
    if request.variances is not None:
        deviation = np.sqrt(squared.margin(request.variances))
        nodes = [
            (margin + point * deviation, share * rows.weights)
            for point, share in zip(*_nodes(len(margin)), strict=True)
        ]
    if request.gradient:
        first, second, third = np.zeros((3, *margin.shape))
        for at, weights in nodes:
            losses, residual = loss.evaluate(at, rows.label)
            out.loss[()] += losses @ weights
            first += residual * weights
            if request.diagonal:
                proba = residual + (residual < 0)
                second += (own := proba * (1 - proba) * weights)
                third += own * (1 - 2 * proba)
        design.add_gradient(first, out.gradient)
        for values, total in ((second, out.diagonal), (third, out.third)):
            if total.size:
                squared.add_gradient(values, total)
    if request.dense is None and request.directions is None:
        return
    curvature: dict[tuple[int, int], np.ndarray] = {}
    for at, weights in nodes:
        for k, m, values in loss.curvature(at):
            curvature[k, m] = curvature.get((k, m), 0) + values * weights
    if request.dense is not None:
        by_pair = ((k, m, values) for (k, m), values in curvature.items())
        Gram(design.select(request.dense)).add(by_pair, out.dense)
    if request.directions is not None:
        count, contrasts, width = request.directions.shape
        change = design.margin(request.directions.reshape(-1, width)).reshape(count, contrasts, -1)
        weighted = np.zeros_like(change)
        for (k, m), values in curvature.items():
            weighted[:, k] += change[:, m] * values
            if k != m:
                weighted[:, m] += change[:, k] * values
        design.add_gradient(weighted.reshape(count * contrasts, -1), out.products.reshape(-1, width))
