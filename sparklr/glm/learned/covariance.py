"""The covariance of the dense columns' coefficients, with the many levels of other terms integrated out."""

from dataclasses import replace

import numpy as np

from sparklr.glm import standard_errors
from sparklr.glm.estimate import Estimate
from sparklr.glm.learned.hessian import PenalisedHessian
from sparklr.glm.learned.kernel import Passes, Request
from sparklr.glm.learned.penalties import LearnedPenalties
from sparklr.inference.covariance import Covariance
from sparklr.objective.quadratic import cholesky_damped

# Each dense coefficient takes a solve as wide as the model. This many values are solved for at a time.
_VALUES_AT_ONCE = 4e6
_AFFORDABLE = 1e8  # rows times solves, for each core
_MOST_VALUES = 1e8
_TOLERANCE, _MOST_PASSES = 1e-5, 100


def why_not_solved(learned: LearnedPenalties) -> str | None:
    engine, layout = learned.engine, learned.layout
    solves, values = len(layout.dense) * layout.contrasts, len(layout.dense) * layout.contrasts**2 * len(layout.free)
    if standard_errors.is_sandwich(engine):
        return "Robust and clustered errors are not available beside so many levels."
    if values > _MOST_VALUES or layout.formulation.blocks or layout.formulation.bounds is not None:
        return standard_errors.ruled_out(engine, 0)
    slow = values > _VALUES_AT_ONCE or engine.dataset.n_rows * solves > _AFFORDABLE * engine.dataset.blocks.cores
    if slow and not layout.is_dense and engine.problem.std_errors == "auto":
        return "They would be slow to compute beside so many levels. Ask for them with `std_errors='model'`."
    return None


def covariances(learned: LearnedPenalties, estimate: Estimate) -> list[Covariance]:
    """Return one for each loss. Only the dense columns have errors."""
    formulation, tasks = estimate.formulation, []
    ridge = formulation.l2 * learned.layout.observations / (1 + formulation.family.shift_invariant)
    for learner, coef in zip(learned.learners, learned.contrasts_of(estimate.coef), strict=True):
        shrinkage = replace(learner.shrinkage, ridge=np.where(learned.layout.learned, learner.shrinkage.ridge, ridge))
        hessian = replace(
            learner.hessian.restricted(~formulation.pinned), coef=coef, shrinkage=shrinkage, variances=None
        )
        tasks.append(_covariance(learned, hessian, estimate.separated))
    return learned.run(tasks)


def _covariance(learned: LearnedPenalties, hessian: PenalisedHessian, separated: np.ndarray) -> Passes[Covariance]:
    dense, (contrasts, width), shift = hessian.dense, hessian.coef.shape, learned.layout.shift
    if not len(dense):
        return Covariance(np.zeros((0, contrasts, width)), np.zeros((contrasts, width), bool))
    if not hessian.is_dense:
        matrix = yield from _solved(hessian)
    elif learned.engine.plan.narrow:
        matrix = hessian.inverse
    else:
        sums = yield Request(hessian.loss, hessian.coef, dense=learned.layout.measured)
        matrix = replace(hessian, of_dense=sums.dense_matrix(learned.layout.measured, dense)).inverse
    scale = np.sqrt(matrix.diagonal())
    factor = cholesky_damped(matrix / scale / scale[:, None]).T * scale
    root, determined = np.zeros((len(matrix), contrasts, width)), np.zeros((contrasts, width), bool)
    root[:, :, dense], determined[:, dense] = factor.reshape(len(matrix), contrasts, -1), ~separated[dense]
    if shift is not None:
        root[:, :, 0] -= root @ shift
    return Covariance(root, determined)


def _solved(hessian: PenalisedHessian) -> Passes[np.ndarray]:
    """Solve ``H x = e`` for each dense coefficient's unit vector. Adding the residuals squares the error."""
    dense, (contrasts, width) = hessian.dense, hessian.coef.shape
    places = (dense + width * np.arange(contrasts)[:, None]).ravel()
    solutions, matrix = np.zeros((len(places), contrasts * width)), np.zeros((len(places),) * 2)
    for chosen in np.array_split(np.arange(len(places)), min(int(solutions.size // _VALUES_AT_ONCE) + 1, len(places))):
        targets = np.zeros((len(chosen), contrasts * width))
        targets[np.arange(len(chosen)), places[chosen]] = 1
        solved, residuals = yield from hessian.solve(targets.reshape(-1, contrasts, width), _TOLERANCE, _MOST_PASSES)
        solutions[chosen], known = solved.reshape(targets.shape), chosen[-1] + 1
        matrix[chosen, :known] = (
            solutions[:known, places[chosen]].T + residuals.reshape(targets.shape) @ solutions[:known].T
        )
    return np.tril(matrix) + np.tril(matrix, -1).T
