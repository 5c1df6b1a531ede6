"""The coarse space of L-BFGS's preconditioner: the commonest columns, and sums of the rare ones between them.

A wide sparse model is ill conditioned mostly through its common columns, which are few enough for a Hessian, and
which a sample of the rows measures well. Rare columns matter in sums, such as all the rare levels of one field.
One-hot encoders list a field's levels together, so each run of rare columns is summed into one coarse column.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from sparklr.data.aggregator import Aggregator, InMemory
from sparklr.data.rows import Rows
from sparklr.linalg.column_blocks import ColumnBlock, Dense, Sparse
from sparklr.linalg.design import Design
from sparklr.linalg.gram import Gram
from sparklr.linalg.moments import ColumnStats
from sparklr.objective.coordinates import Coordinates
from sparklr.objective.function import Objective, gram_matrix
from sparklr.objective.quadratic import with_ridge

_ROWS_PER_COLUMN, _ROWS_PER_OUTPUT, _MIN_ROWS = 30, 100, 4000  # of the sample
_MAX_COLUMNS = 1500
_MAX_ENTRIES = 1e7  # in the Hessians of all the outputs together
_MIN_OCCURRENCES = 10  # of a common column, in the sample
_MIN_COVERAGE = 0.15  # common columns with a smaller share of the non-zeros are not worth a sample
_MAX_SUMS = 32  # the lighter runs share one more


@dataclass(frozen=True)
class CoarseSpace:
    """The coarse columns are ``X Z``, where row j of ``Z`` has one entry: ``weight[j]``, in column ``group[j]``."""

    group: np.ndarray
    weight: np.ndarray
    n_common: int  # these come first, and the sums after them
    complete: bool  # every free column is a common one
    # Each output's block of the loss's Hessian at a point, over the centred coarse columns.
    hessians: Callable[[Objective, np.ndarray], np.ndarray]
    adapts: bool  # whether those depend on more than the intercepts


@dataclass(frozen=True)
class Source:
    """The training rows, and the means to sample them."""

    data: Aggregator
    n_rows: int
    stats: ColumnStats
    draw: Callable[[int], InMemory | None]  # takes a sample of about so many rows
    max_sample: int


def coarse_space(source: Source, coordinates: Coordinates, excluded: np.ndarray, n_outputs: int) -> CoarseSpace | None:
    """Choose a space without the ``excluded`` columns, whose Hessians for ``n_outputs`` outputs cost a few passes."""
    stats, n_rows, width = source.stats, source.n_rows, len(excluded)
    max_sample = min(source.max_sample, max(n_rows // 5, _MIN_ROWS))
    share, largest = stats.share * coordinates.free.any(axis=0) * ~excluded, int(np.sqrt(_MAX_ENTRIES / n_outputs))
    per_row, n_dense = max(float(share.sum()), 1), int(np.sum(share > 0.5))
    costly = n_dense > per_row / 2 and _ROWS_PER_COLUMN * n_dense**3 > 40 * n_rows * per_row
    if costly and not excluded.any() and (whole := whole_space(source.data, coordinates, n_outputs)):
        return whole
    # Dense products set the lower limit, sparse ones the figure itself, and the factorisation the upper limit.
    size = np.clip(n_rows / (15 * per_row), np.cbrt(10 * n_rows * per_row), np.cbrt(100 * n_rows * per_row))
    size = int(min(size, _MAX_COLUMNS, largest, max_sample / _ROWS_PER_COLUMN))
    # Columns that tie for the last place are all left out, as any choice among them would be arbitrary.
    common = share > (np.partition(share, -size - 1)[-size - 1] if size < width else 0)
    n_sampled = min(max(_ROWS_PER_COLUMN * int(common.sum()), _ROWS_PER_OUTPUT * n_outputs, _MIN_ROWS), max_sample)
    common &= share * min(n_sampled, n_rows) >= _MIN_OCCURRENCES
    if share[1:] @ common[1:] <= _MIN_COVERAGE * share[1:].sum() or (sample := source.draw(n_sampled)) is None:
        return None
    rows = Rows.concatenate(sample.blocks).shifted(coordinates.shift)
    rare = ~common & (share > 0) & (share < 0.5)
    common &= _represented(rows, stats, coordinates)
    common[0], rare[0] = True, False
    return _sampled_space(rows, common, rare, stats, coordinates)


def _represented(rows: Rows, stats: ColumnStats, coordinates: Coordinates) -> np.ndarray:
    """Flag the columns whose variance in the sample is near the true one, which one outlier can prevent."""
    shares, center = rows.weights[None] / rows.weights.sum(), coordinates.driver_center
    means, squares = np.zeros((2, 1, len(center)))
    rows.design.add_gradient(shares, means)
    rows.design.squared().add_gradient(shares, squares)
    sampled = (squares - 2 * center * means + center**2)[0]
    true = stats.deviation**2 + (stats.mean - coordinates.center) ** 2
    return np.logical_and(sampled > true / 10, sampled < true * 10)


def _sampled_space(
    rows: Rows, common: np.ndarray, rare: np.ndarray, stats: ColumnStats, coordinates: Coordinates
) -> CoarseSpace:
    """Return the space of the ``common`` columns and sums of the ``rare`` ones, with Hessians from the sample."""
    run, n_common = common.cumsum()[rare], int(common.sum())
    rank = np.argsort(np.argsort(-np.bincount(run, stats.share[rare])))
    group = np.zeros(len(common), np.intp)
    group[common] = np.arange(n_common)
    group[rare] = n_common + np.minimum(rank, _MAX_SUMS)[run]
    weight = (common | rare) / np.where(stats.typical > 0, stats.typical, 1)
    center = np.bincount(group, coordinates.driver_center * weight)
    hessians = partial(_sample_hessians, rows, Gram(_projected(rows.design, group, weight, n_common)), center)
    complete = bool(common[coordinates.free.any(axis=0)].all())
    return CoarseSpace(group, weight, n_common, complete, hessians, adapts=True)


def whole_space(data: Aggregator, coordinates: Coordinates, n_outputs: int) -> CoarseSpace | None:
    """Return the space of all the columns, with Hessians that give every row the same curvature. Takes a pass.

    This is for many classes on hundreds of dense columns, where a Hessian for each class would cost too much.
    Returns None if there are too many columns.
    """
    if n_outputs * len(coordinates.scale) ** 2 > _MAX_ENTRIES:
        return None
    gram = gram_matrix(data, replace(coordinates, free=np.ones_like(coordinates.free[:1])))

    def hessians(objective: Objective, point: np.ndarray) -> np.ndarray:
        curvature = _curvature(objective, objective.coordinates.spread(point)[:, :1], np.zeros(1, int))
        return curvature[:, :, None] * with_ridge(gram, 1e-6)

    return CoarseSpace(np.arange(len(gram)), 1 / coordinates.scale, len(gram), True, hessians, adapts=False)


def _projected(design: Design, group: np.ndarray, weight: np.ndarray, n_common: int) -> Design:
    parts: list[ColumnBlock] = []
    products, size = [], int(group.max()) + 1
    for part in design.parts:
        groups, weights = group[part.columns], weight[part.columns]
        if isinstance(part, Dense):
            kept = (groups > 0) & (groups < n_common)
            parts.append(Dense(part.matrix[:, kept] * weights[kept], groups[kept]))
        else:
            arrays = weights, groups.astype(np.int32), np.arange(len(groups) + 1, dtype=np.int32)
            products.append(part.matrix @ csr_array(arrays, (len(groups), size)))
    if products:
        total = sum(products[1:], products[0])
        parts.append(Sparse.compact(total.data, total.indices, total.indptr, size))
    return Design(design.n_rows, tuple(parts))


def _curvature(objective: Objective, margin: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Return ``p (1 - p)`` for each output and row. A residual's size is p or 1 - p."""
    size = np.abs(objective.loss.evaluate(margin, label)[1])
    return np.maximum(size * (1 - size), 1e-12)


def _sample_hessians(rows: Rows, gram: Gram, center: np.ndarray, objective: Objective, point: np.ndarray) -> np.ndarray:
    """Return ``Σ w p (1 - p) (z - center) (z - center)ᵀ / Σ w`` for each output, over the coarse rows z."""
    shares, size = rows.weights / rows.weights.sum(), len(center)
    curvature = _curvature(objective, rows.margin(objective.coordinates.kernel_coef(point)), rows.label) * shares
    # When a few rows have all the curvature, they cannot fill a matrix, so it is shrunk towards equal curvature.
    total = curvature.sum(axis=1, keepdims=True)
    effective_rows = total**2 / np.sum(curvature**2, axis=1, keepdims=True)
    curvature += (total * shares - curvature) * size / (size + effective_rows)
    sums = np.zeros((len(curvature), size, 1, size))
    gram.add(((k, 0, weight) for k, weight in enumerate(curvature)), sums)
    blocks, diagonal = sums[:, :, 0], np.arange(size)
    blocks -= blocks[:, :, :1] * center
    blocks -= blocks[:, :1] * center[:, None]
    # Columns that cancel in the sample may differ in a few other rows, so each gets part of a row's curvature.
    blocks[:, diagonal, diagonal] += 0.3 * total / len(shares)
    return blocks
