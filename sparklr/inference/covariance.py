"""Standard errors, from the exact Hessian at the optimum."""

from dataclasses import replace
from functools import partial

import numpy as np

from sparklr.data.aggregator import Mapped
from sparklr.data.rows import Rows
from sparklr.inference.optimum import Optimum, moved_by
from sparklr.objective.function import Objective
from sparklr.objective.kernel import Derivatives
from sparklr.objective.quadratic import cholesky_damped


def standard_errors(optimum: Optimum, sandwich: bool) -> np.ndarray:
    """Return errors in the user's units, shaped like the coefficients, with NaN where the rows determine none.

    The covariance is ``(W·H)⁻¹``, for the total weight ``W`` and the mean Hessian ``H``. With ``sandwich`` it is
    ``(W·H)⁻¹ (Σ w² g gᵀ) (W·H)⁻¹`` over the observations' scores ``g``, which is HC0 and takes one more pass. The
    trials in one row of a table are one observation there, so that the errors allow for overdispersion.
    """
    newton, coordinates = optimum.newton, optimum.objective.coordinates
    model, root = newton.current, newton.root
    if newton.constrained.any():
        model, root = newton.differentiator.conditioned(model, np.zeros(len(model.basis), bool))
    if root is None:
        return np.full(coordinates.free.shape, np.nan)
    live = np.flatnonzero(~model.null)
    if sandwich and len(live):
        rows = Mapped(newton.differentiator.data, partial(_by_table_row, optimum.objective, model.point))
        products = (
            replace(newton.differentiator, data=rows, derivatives=Derivatives.SCORE_PRODUCTS)
            .at(model.point, model.basis)
            .hessian
        )
        root = cholesky_damped(root @ products[np.ix_(live, live)] @ root.T).T @ root
    amounts = np.zeros((len(root), len(model.basis)))
    amounts[:, live] = root / np.sqrt(model.weight)
    errors = np.sqrt(coordinates.variances(model.basis.expand(amounts)))
    flat = moved_by(model.basis.expand(np.eye(len(model.basis))[model.null]), optimum.objective)
    return np.where(flat | optimum.separated | ~coordinates.free, np.nan, errors)


def _by_table_row(objective: Objective, point: np.ndarray, rows: Rows) -> Rows:
    """Set the counts that divide the squared scores, so that each table row adds the square of its own total score."""
    if rows.grouping is None or rows.count is None:
        return rows
    coordinates, source = objective.coordinates, rows.grouping.source
    margin = rows.shifted(coordinates.shift).margin(coordinates.kernel_coef(point))
    score = objective.loss.evaluate(margin, rows.label)[1][-1] * rows.weights
    total, squares = np.bincount(source, score)[source] ** 2, np.bincount(source, score**2)[source]
    spread = np.divide(squares, total, out=np.full(len(score), np.inf), where=total > 0)
    return replace(rows, count=rows.count / rows.grouping.trials * spread)
