"""The kernel that tasks run for every solver: the summed loss and its derivatives, for many models in one pass.

With weights ``w``, residuals ``r = p - y`` and probabilities ``p``, the gradient for output k is ``Σ w rₖ x`` and
the Hessian's block (k, m) is ``Σ w pₖ (δₖₘ - pₘ) x xᵀ``.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import combinations_with_replacement

import numpy as np

from sparklr.data.rows import Fold, Rows
from sparklr.families.base import Curvature, Loss
from sparklr.linalg.column_blocks import Dense
from sparklr.linalg.gram import Gram, uses_column_pairs
from sparklr.objective.directional import Directional, Line, Reach, add_directional, reach
from sparklr.objective.limit import Limit, exclude_classes

_CACHED_VALUES = 32_768
# A badly misclassified row has a gradient but no curvature, so it gets the curvature of a margin this far behind.
_MAX_MARGIN_DEFICIT = 28.0


class Derivatives(Enum):
    """The second derivatives that a request asks for, besides the loss and the gradient."""

    GRADIENT = "none"
    DIAGONAL = "the Hessian's diagonal, for models too wide for more"
    HESSIAN = "float64"
    ROUGH_HESSIAN = "float32"  # twice as fast, and good enough to choose steps by
    SCORE_PRODUCTS = "the middle of a sandwich covariance"

    @property
    def square(self) -> bool:
        return self not in (Derivatives.GRADIENT, Derivatives.DIAGONAL)


@dataclass(frozen=True)
class LossRequest:
    """One model to evaluate in a pass."""

    loss: Loss
    coef: np.ndarray
    derivatives: Derivatives = Derivatives.GRADIENT
    fold: Fold | None = None
    limit: Limit | None = None
    # The rest is for the safeguarded Newton's method.
    directions: np.ndarray | None = None  # (m, outputs, width), along which derivatives are wanted too
    line: Line | None = None  # the step that led to `coef`
    # For a Gram matrix: margins are 0, and each row is scaled to a length of about 1 in these units.
    column_size: np.ndarray | None = None

    @property
    def result_bytes(self) -> int:
        return self.coef.nbytes + (4 * self.coef.size**2 if self.derivatives.square else self.coef.nbytes)


@dataclass
class LossSums:
    """The sums over some rows for one request."""

    totals: np.ndarray  # loss and weight of the training rows, then of the fold's validation rows
    gradient: np.ndarray
    # The diagonal, or else the upper triangle: the matrix is symmetric, so only half of it travels.
    hessian: np.ndarray | None
    directional: Directional | None = None
    reach: Reach = field(default_factory=Reach)

    def __add__(self, other: "LossSums") -> "LossSums":
        hessian = None if self.hessian is None else self.hessian + other.hessian
        directional = self.directional and other.directional and self.directional + other.directional
        totals, gradient = self.totals + other.totals, self.gradient + other.gradient
        return LossSums(totals, gradient, hessian, directional, self.reach + other.reach)

    def matrix(self) -> np.ndarray:
        """Unpack the symmetric matrix to the shape (outputs, width, outputs, width)."""
        upper = _upper(self.gradient.size)
        full = np.empty(upper.shape)
        full[upper] = full.T[upper] = self.hessian
        return full.reshape(self.gradient.shape * 2)


@dataclass(frozen=True)
class LossSumsList:
    each: list[LossSums]

    def __add__(self, other: "LossSumsList") -> "LossSumsList":
        return LossSumsList([mine + theirs for mine, theirs in zip(self.each, other.each, strict=True)])


def loss_gradient_hessian(
    blocks: Iterable[Rows], requests: Sequence[LossRequest], shift: np.ndarray | None
) -> LossSumsList:
    """Sum each request's loss and derivatives over ``blocks``, with ``shift`` subtracted from the columns."""
    # Stacked, all the requests read a block through two matrix products.
    coef = np.concatenate([request.coef for request in requests]) if len(requests) > 1 else requests[0].coef
    ends = np.cumsum([len(request.coef) for request in requests])
    outputs = [slice(end - len(request.coef), end) for request, end in zip(requests, ends, strict=True)]
    gradient = np.zeros_like(coef)
    all_sums = [
        LossSums(np.zeros(4), gradient[output], _hessian_zeros(request), _directional_zeros(request))
        for request, output in zip(requests, outputs, strict=True)
    ]
    hessian_outputs = max((len(request.coef) for request in requests if request.derivatives.square), default=0)
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in _cache_sized(blocks, shift, coef.shape, hessian_outputs):
            margin, gram = rows.margin(coef), Gram(rows.design, _precision(requests)) if hessian_outputs else None
            for request, output, sums in zip(requests, outputs, all_sums, strict=True):
                # The margins are then done with, and their array takes the residuals.
                margin[output] = _add_rows(request, rows, margin[output], gram, sums)
            rows.design.add_gradient(margin, gradient)
    return LossSumsList([replace(sums, hessian=_packed(sums.hessian)) for sums in all_sums])


def _add_rows(request: LossRequest, rows: Rows, margin: np.ndarray, gram: Gram | None, out: LossSums) -> np.ndarray:
    """Add everything but the gradient to ``out``, and return the weighted residuals."""
    loss, label = request.loss, rows.label
    if request.limit is not None:
        excluded = request.limit.excluded(loss, rows)
        if request.line is not None:
            out.reach += reach(loss, rows, request.line, excluded)
        if request.column_size is not None:
            margin, length = np.zeros_like(margin), rows.design.squared().margin(request.column_size[None] ** -2.0)
            rows = replace(rows, sample_weight=1 / length[0])
        loss, margin, label = exclude_classes(excluded, loss, margin, label)
    losses, residual = loss.evaluate(margin, label)
    weight = _add_loss(rows, request.fold, losses, out.totals)
    if request.derivatives is Derivatives.DIAGONAL:
        assert out.hessian is not None
        # A residual's size is p or 1 - p.
        size = np.abs(residual)
        rows.design.squared().add_gradient(_weighted(size * (1 - size), weight), out.hessian)
    elif request.derivatives.square:
        assert gram is not None and out.hessian is not None
        products = request.derivatives is Derivatives.SCORE_PRODUCTS
        if request.directions is not None:
            own = label, np.arange(len(label))
            margin[own] = np.maximum(margin[own], margin.max(axis=0) - _MAX_MARGIN_DEFICIT)
        # A row that counts n observations adds n squares, each of an nth of its weight.
        factor = rows.weights**2 / (1 if rows.count is None else rows.count) if products else weight
        unweighted = _score_products(residual) if products else loss.curvature(margin)
        gram.add(((k, m, _weighted(values, factor)) for k, m, values in unweighted), out.hessian)
        if request.directions is not None and out.directional is not None:
            weighted = replace(rows, sample_weight=factor)
            add_directional(weighted, margin, label, request.directions, products, out.directional)
    return _weighted(residual, weight)


def _directional_zeros(request: LossRequest) -> Directional | None:
    return Directional.zeros(request.directions) if request.directions is not None and len(request.directions) else None


def _hessian_zeros(request: LossRequest) -> np.ndarray | None:
    return (
        None
        if request.derivatives is Derivatives.GRADIENT
        else np.zeros(request.coef.shape * (1 + request.derivatives.square))
    )


def _weighted(values: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    return values if weight is None else values * weight


def _cache_sized(
    blocks: Iterable[Rows], shift: np.ndarray | None, shape: tuple[int, ...], hessian_outputs: int
) -> Iterator[Rows]:
    """Split the blocks so that their margins, and the weights of a softmax's Hessian, fit in a core's cache.

    ``hessian_outputs`` is the largest number of outputs among the requests for a Hessian, or 0.
    """
    n_outputs, width = shape
    for block in blocks:
        rows = block.shifted(shift)
        if uses_column_pairs(hessian_outputs, width):
            yield from rows.split(4096)
        elif not hessian_outputs or (width <= 128 and all(isinstance(part, Dense) for part in rows.design.parts)):
            yield from rows.split(max(_CACHED_VALUES // n_outputs, 512))
        else:
            yield rows


def _add_loss(rows: Rows, fold: Fold | None, loss: np.ndarray, total: np.ndarray) -> np.ndarray | None:
    """Add to a request's totals, and return the rows' training weights."""
    weight = rows.sample_weight
    if fold is not None and rows.fold is not None:
        validation = rows.weights * (rows.fold == fold.index)
        total[2:] += loss @ validation, validation.sum()
        weight = rows.weights * fold.trains_on(rows.fold)
    total[:2] += (loss.sum(), len(loss)) if weight is None else (loss @ weight, weight.sum())
    return weight


def _score_products(residual: np.ndarray) -> Curvature:
    return ((k, m, residual[k] * residual[m]) for k, m in combinations_with_replacement(range(len(residual)), 2))


def _precision(requests: Sequence[LossRequest]) -> type:
    rough = all(request.derivatives in (Derivatives.GRADIENT, Derivatives.ROUGH_HESSIAN) for request in requests)
    return np.float32 if rough else np.float64


def _upper(size: int) -> np.ndarray:
    return np.arange(size)[:, None] <= np.arange(size)


def _packed(hessian: np.ndarray | None) -> np.ndarray | None:
    if hessian is None or hessian.ndim == 2:
        return hessian
    size = hessian.shape[0] * hessian.shape[1]
    return hessian.reshape(size, size)[_upper(size)]
