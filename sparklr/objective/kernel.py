"""The kernel of every solver: partial losses, gradients and Hessians for many models in one pass."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import combinations_with_replacement

import numpy as np

from sparklr.data.rows import Fold, Rows
from sparklr.families.losses import Curvature, Loss
from sparklr.linalg.column_blocks import Dense
from sparklr.linalg.gram import Gram, pairs_columns
from sparklr.objective.directional import Directional, Line, Reach, add_directional, reach
from sparklr.objective.limit import Limit, without

_CACHED_VALUES = 32_768
# A row that is badly wrong has a gradient but no curvature. It is given that of a row this far wrong.
_MOST_WRONG = 28.0


class Derivatives(Enum):
    """Which matrix a query wants, besides the loss and the gradient."""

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
    loss: Loss
    coef: np.ndarray
    derivatives: Derivatives = Derivatives.GRADIENT
    fold: Fold | None = None
    limit: Limit | None = None
    # The rest is for the safeguarded Newton's method.
    directions: np.ndarray | None = None  # (m, outputs, width), along which derivatives are wanted too
    line: Line | None = None  # the step that led here
    # For a Gram matrix: margins are 0, and each row is scaled to a length of about 1 in these units.
    column_size: np.ndarray | None = None

    @property
    def result_bytes(self) -> int:
        return self.coef.nbytes + (4 * self.coef.size**2 if self.derivatives.square else self.coef.nbytes)


@dataclass
class LossSums:
    """Sums over some rows, for one query."""

    totals: np.ndarray  # loss and weight of the training rows, then of the fold's validation rows
    gradient: np.ndarray
    # The diagonal, or else the upper triangle: the matrix is symmetric, so only half of it travels.
    second: np.ndarray | None
    directional: Directional | None = None
    reach: Reach = field(default_factory=Reach)

    def __add__(self, other: "LossSums") -> "LossSums":
        second = None if self.second is None else self.second + other.second
        directional = self.directional and other.directional and self.directional + other.directional
        totals, gradient = self.totals + other.totals, self.gradient + other.gradient
        return LossSums(totals, gradient, second, directional, self.reach + other.reach)

    def matrix(self) -> np.ndarray:
        """The symmetric matrix, shaped (outputs, width, outputs, width)."""
        upper = _upper(self.gradient.size)
        full = np.empty(upper.shape)
        full[upper] = full.T[upper] = self.second
        return full.reshape(self.gradient.shape * 2)


@dataclass(frozen=True)
class LossSumsList:
    each: list[LossSums]

    def __add__(self, other: "LossSumsList") -> "LossSumsList":
        return LossSumsList([mine + theirs for mine, theirs in zip(self.each, other.each, strict=True)])


def loss_gradient_hessian(
    blocks: Iterable[Rows], queries: Sequence[LossRequest], shift: np.ndarray | None
) -> LossSumsList:
    # Stacked, all the queries read a block through two matrix products.
    coef = np.concatenate([query.coef for query in queries]) if len(queries) > 1 else queries[0].coef
    ends = np.cumsum([len(query.coef) for query in queries])
    outputs = [slice(end - len(query.coef), end) for query, end in zip(queries, ends, strict=True)]
    gradient = np.zeros_like(coef)
    partials = [
        LossSums(np.zeros(4), gradient[output], _zeros_for(query), _directional_zeros(query))
        for query, output in zip(queries, outputs, strict=True)
    ]
    squares = max((len(query.coef) for query in queries if query.derivatives.square), default=0)
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in _pieces(blocks, shift, coef.shape, squares):
            margin, gram = rows.margin(coef), Gram(rows.design, _precision(queries)) if squares else None
            for query, output, partial in zip(queries, outputs, partials, strict=True):
                # The margins are then done with, and their array takes the residuals.
                margin[output] = _add_rows(query, rows, margin[output], gram, partial)
            rows.design.add_gradient(margin, gradient)
    return LossSumsList([replace(partial, second=_packed(partial.second)) for partial in partials])


def _add_rows(query: LossRequest, rows: Rows, margin: np.ndarray, gram: Gram | None, out: LossSums) -> np.ndarray:
    """Add everything but the gradient to ``out``, and return the weighted residuals."""
    loss, label = query.loss, rows.label
    if query.limit is not None:
        excluded = query.limit.excluded(loss, rows)
        if query.line is not None:
            out.reach += reach(loss, rows, query.line, excluded)
        if query.column_size is not None:
            margin, length = np.zeros_like(margin), rows.design.squared().margin(query.column_size[None] ** -2.0)
            rows = replace(rows, sample_weight=1 / length[0])
        loss, margin, label = without(excluded, loss, margin, label)
    losses, residual = loss.evaluate(margin, label)
    weight = _add_loss(rows, query.fold, losses, out.totals)
    if query.derivatives is Derivatives.DIAGONAL:
        assert out.second is not None
        # A residual's size is p or 1 - p.
        size = np.abs(residual)
        rows.design.squared().add_gradient(_weighted(size * (1 - size), weight), out.second)
    elif query.derivatives.square:
        assert gram is not None and out.second is not None
        products = query.derivatives is Derivatives.SCORE_PRODUCTS
        if query.directions is not None:
            own = label, np.arange(len(label))
            margin[own] = np.maximum(margin[own], margin.max(axis=0) - _MOST_WRONG)
        # A row that counts n observations adds n squares, each of an nth of its weight.
        factor = rows.weights**2 / (1 if rows.count is None else rows.count) if products else weight
        unweighted = _score_products(residual) if products else loss.curvature(margin)
        gram.add(((k, m, _weighted(values, factor)) for k, m, values in unweighted), out.second)
        if query.directions is not None and out.directional is not None:
            weighted = replace(rows, sample_weight=factor)
            add_directional(weighted, margin, label, query.directions, products, out.directional)
    return _weighted(residual, weight)


def _directional_zeros(query: LossRequest) -> Directional | None:
    return Directional.zeros(query.directions) if query.directions is not None and len(query.directions) else None


def _zeros_for(query: LossRequest) -> np.ndarray | None:
    return (
        None
        if query.derivatives is Derivatives.GRADIENT
        else np.zeros(query.coef.shape * (1 + query.derivatives.square))
    )


def _weighted(values: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    return values if weight is None else values * weight


def _pieces(blocks: Iterable[Rows], shift: np.ndarray | None, shape: tuple[int, ...], squares: int) -> Iterator[Rows]:
    """The margins are gone over many times, and for a Hessian so are the rows; both should fit in a core's cache.

    ``squares`` is the most outputs of any query that wants a Hessian.
    """
    n_outputs, width = shape
    for block in blocks:
        rows = block.shifted(shift)
        if not squares:
            yield from rows.split(max(_CACHED_VALUES // n_outputs, 512))
        elif pairs_columns(squares, width):
            yield from rows.split(4096)
        elif width <= 128 and all(isinstance(part, Dense) for part in rows.design.parts):
            yield from rows.split(max(_CACHED_VALUES // width, 768))
        else:
            yield rows


def _add_loss(rows: Rows, fold: Fold | None, loss: np.ndarray, total: np.ndarray) -> np.ndarray | None:
    """Add to a query's totals, and return the rows' training weights."""
    weight = rows.sample_weight
    if fold is not None and rows.fold is not None:
        validation = rows.weights * (rows.fold == fold.index)
        total[2:] += loss @ validation, validation.sum()
        weight = rows.weights * fold.trains_on(rows.fold)
    total[:2] += (loss.sum(), len(loss)) if weight is None else (loss @ weight, weight.sum())
    return weight


def _score_products(residual: np.ndarray) -> Curvature:
    return ((k, m, residual[k] * residual[m]) for k, m in combinations_with_replacement(range(len(residual)), 2))


def _precision(queries: Sequence[LossRequest]) -> type:
    rough = all(query.derivatives in (Derivatives.GRADIENT, Derivatives.ROUGH_HESSIAN) for query in queries)
    return np.float32 if rough else np.float64


def _upper(size: int) -> np.ndarray:
    return np.arange(size)[:, None] <= np.arange(size)


def _packed(second: np.ndarray | None) -> np.ndarray | None:
    if second is None or second.ndim == 2:
        return second
    size = second.shape[0] * second.shape[1]
    return second.reshape(size, size)[_upper(size)]
