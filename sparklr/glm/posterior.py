"""Measuring what a model keeps of its rows. An ordinary fit reuses what it has, and spends next to nothing on this."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import product
from operator import is_

import numpy as np

from sparklr.data.aggregator import Aggregator, Mapped
from sparklr.data.rows import Rows
from sparklr.families.base import Loss
from sparklr.glm import univariate
from sparklr.glm.engine import Engine
from sparklr.glm.estimate import Estimate
from sparklr.glm.formulation import Formulation
from sparklr.glm.plan import NARROW
from sparklr.glm.updating import Update, contrasts_of, rows_by_loss
from sparklr.glm.wide import with_others_fixed
from sparklr.model.fitted import FittedModel
from sparklr.model.posterior import Expansion, KeptPenalty, Posterior, spread
from sparklr.objective.blocks import PenaltyBlock
from sparklr.objective.kernel import Derivatives, LossRequest, loss_gradient_hessian

# Besides its dense columns, a wide model's Hessian is whole over this many coefficients of the commonest others.
_COMMON = 300
# A sample measures a column's correlations if it has this many of its rows.
_SAMPLED_ROWS = 40
# With fewer rows than this for each coefficient, a sample's Hessian is mostly noise.
_FEWEST_PER_COEFFICIENT = 5
_ROWS_PER_COEFFICIENT, _FEWEST_ROWS = 30, 20_000


def posterior_of(
    model: FittedModel, engine: Engine, estimate: Estimate, update: Update | None, exact: bool
) -> Posterior:
    """With ``exact``, every derivative is summed over all the rows."""
    dataset, formulation, stats = engine.dataset, estimate.formulation, engine.dataset.stats
    weight, digest = float(dataset.class_totals.sum()), str(dataset.blocks.fingerprint)
    if update is None:
        expansion = (
            None if _covariance_suffices(model, formulation) else _expansion(engine, estimate, stats.share, exact)
        )
        ridge = weight * formulation.ridge * ~formulation.in_blocks
        penalties = replace(formulation, ridge=0.0).l2, formulation.l1, ridge
        learned = tuple(_kept(block, weight) for block in formulation.blocks)
        return Posterior(dataset.n_rows, weight, digest, stats.share, stats.deviation, expansion, *penalties, learned)
    old, kept = update.prior.posterior, update.penalties
    share = (old.weight * old.share + weight * stats.share) / kept.weight
    optimum = estimate.coef if estimate.expanded_at is None else estimate.expanded_at
    new = _expansion(engine, replace(estimate, coef=optimum), share, exact=True)
    expansion = new + update.expansion_at(optimum).over(new.columns)
    if engine.plan.narrow:
        first_seen = replace(estimate, separated=estimate.separated & ~update.prior.known)
        expansion = _with_separated_levels(expansion, first_seen, contrasts_of(formulation, optimum))
    if estimate.expanded_at is not None:
        moves = contrasts_of(formulation, estimate.coef - optimum)[:, new.columns]
        changes = expansion.hessian @ moves.reshape(len(expansion.hessian), -1, 1)
        expansion.gradient[:, new.columns] += changes.reshape(moves.shape)
    rows, deviation = old.rows + dataset.n_rows, update.moments[1]
    return replace(kept, rows=rows, digest=digest, share=share, deviation=deviation, expansion=expansion)


def _covariance_suffices(model: FittedModel, formulation: Formulation) -> bool:
    plain = model.result.std_errors == "model" and not formulation.blocks and not model.result.separated
    return plain and model.covariance is not None and bool(np.isfinite(model.covariance).all())


def _expansion(engine: Engine, estimate: Estimate, share: np.ndarray, exact: bool) -> Expansion:
    dataset, formulation = engine.dataset, estimate.formulation
    losses, coef = formulation.family.losses(len(dataset.classes), False), contrasts_of(formulation, estimate.coef)
    by_loss = list(zip(losses, np.split(coef, len(losses)), strict=True))
    # One-vs-rest has a small Hessian for each class.
    per_column = round(len(coef) / np.sqrt(len(losses)))
    narrow = np.count_nonzero(share) * per_column <= NARROW
    sample = None if exact else _sample(engine, narrow)
    n_sampled = np.inf if sample is None or narrow else univariate.ROWS
    columns = _commonest(share, per_column, n_sampled, narrow)
    gradients, hessians = zip(*(_derivatives(sample or dataset.rows, *each, columns) for each in by_loss), strict=True)
    expansion = Expansion.whole(np.zeros_like(coef), columns, np.array(hessians))
    smooth = formulation.bounds is None and not formulation.l1.any()
    if narrow and smooth and estimate.converged and dataset.prior is None:
        gradient = -float(dataset.class_totals.sum()) * _penalty_gradient(estimate)
        return _with_separated_levels(replace(expansion, gradient=gradient), estimate, coef)
    if narrow and sample is None:
        return replace(expansion, gradient=spread(np.concatenate(gradients), columns, coef.shape[1]))
    gradient, diagonal, with_intercept = dataset.rows.aggregate(_by_column, by_loss, nbytes=3 * coef.nbytes)
    return replace(expansion, gradient=gradient, diagonal=diagonal, with_intercept=with_intercept)


def _with_separated_levels(expansion: Expansion, estimate: Estimate, coef: np.ndarray) -> Expansion:
    """A level that lacks a class has no curvature at its far-off estimate, so its rows would be forgotten.

    Their loss is exponential. It is expanded instead where one row of the other class would be expected, where the
    curvature is one observation's and the expansion is least one unit further out.
    """
    dataset = estimate.formulation.dataset
    if not len(levels := np.flatnonzero((estimate.separated & dataset.stats.indicator)[expansion.columns])):
        return expansion
    observation = float(dataset.class_totals.sum()) / dataset.observations
    hessian, gradient = expansion.by_contrast.copy(), expansion.gradient.copy()
    for (loss, rows), place in product(enumerate(rows_by_loss(expansion)), levels):
        column, own = expansion.columns[place], hessian[loss, :, place, :, place]
        margins, curvatures = np.append(0, coef[rows, column]), np.append(own.sum(), own.diagonal())
        classes, top = np.eye(len(margins)), margins.argmax()
        # A class that the level has even once has about one observation's curvature.
        for absent in np.flatnonzero(((curvatures < observation / 2) | (len(coef) == 1)) & (margins < margins[top])):
            way_back = np.log(max(observation / max(curvatures[absent], 1e-300), np.e)) - 1
            outwards = (classes[top] - classes[absent])[1:]
            own += observation * np.outer(outwards, outwards)
            gradient[rows, column] += observation * outwards * min(way_back, margins[top] - margins[absent])
    return Expansion.whole(gradient, expansion.columns, hessian.reshape(expansion.hessian.shape))


def _sample(engine: Engine, narrow: bool) -> Aggregator | None:
    """The pilot has drawn a narrow model's sample, and the checks for leaks a wide one's."""
    if not narrow:
        return engine.draw(univariate.ROWS, rare_columns=False) if engine.dataset.n_rows > _FEWEST_ROWS else None
    n_rows = max(_FEWEST_ROWS, _ROWS_PER_COEFFICIENT * engine.plan.size)
    return engine.sample or (engine.draw(n_rows, rare_columns=True) if engine.dataset.n_rows > 2 * n_rows else None)


def _commonest(share: np.ndarray, n_contrasts: int, n_sampled: float, narrow: bool) -> np.ndarray:
    """Return the columns over which the Hessian is whole."""
    common, room = np.flatnonzero(share > _SAMPLED_ROWS / n_sampled), min(NARROW, n_sampled / _FEWEST_PER_COEFFICIENT)
    most = max(min(int(np.sum(share > 0.5)) + _COMMON // n_contrasts, int(room) // n_contrasts), 1)
    if narrow or len(common) <= most:
        return common
    return np.union1d(0, common[np.argpartition(-share[common], most)[: most - 1]])


def _derivatives(data: Aggregator, loss: Loss, coef: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the Hessian over some columns."""
    if coef.shape[1] <= 1.2 * len(columns) + 20:
        # Few columns are left out, which is not worth copying the rows for.
        request, picked = LossRequest(loss, coef, Derivatives.HESSIAN), columns
    else:
        data, picked = Mapped(data, partial(with_others_fixed, columns, coef)), np.arange(len(columns))
        request = LossRequest(loss, np.zeros((len(coef), len(columns))), Derivatives.HESSIAN)
    [sums] = data.aggregate(loss_gradient_hessian, [request], None, nbytes=request.result_bytes).each
    return sums.gradient[:, picked], sums.matrix()[:, picked][..., picked].reshape(len(coef) * len(columns), -1)


def _by_column(blocks: Iterable[Rows], by_loss: list[tuple[Loss, np.ndarray]]) -> np.ndarray:
    """Sum the gradient, the Hessian's diagonal, and the Hessian's row for the intercept."""
    sums = np.zeros((3, sum(len(coef) for _, coef in by_loss), by_loss[0][1].shape[1]))
    of_indicators = np.zeros_like(sums[0])
    for rows in blocks:
        residual = np.concatenate([loss.evaluate(rows.margin(coef), rows.label)[1] for loss, coef in by_loss])
        # A residual's size is p or 1 - p.
        curvature = np.abs(residual) * (1 - np.abs(residual)) * rows.weights
        rows.design.add_gradient(residual * rows.weights, sums[0])
        squared = rows.design.squared()
        # Indicators are their own squares, so one product serves both sums.
        if all(map(is_, squared.parts, rows.design.parts)):
            rows.design.add_gradient(curvature, of_indicators)
        else:
            squared.add_gradient(curvature, sums[1])
            rows.design.add_gradient(curvature, sums[2])
    sums[1:] += of_indicators
    return sums


def _penalty_gradient(estimate: Estimate) -> np.ndarray:
    """At the optimum, the loss's gradient is the opposite of this."""
    formulation = estimate.formulation
    gradient = (formulation.l2 * estimate.coef)[int(formulation.family.shift_invariant) :]
    contrasts, n_losses = contrasts_of(formulation, estimate.coef), len(formulation.losses)
    for loss, (total, own) in enumerate(zip(np.split(gradient, n_losses), np.split(contrasts, n_losses), strict=True)):
        for block in formulation.blocks:
            if block.loss in (None, loss):
                total[:, block.columns] += block.pull(own)[1]
    return gradient


def _kept(block: PenaltyBlock, weight: float) -> KeptPenalty:
    """A block is a curve's, which has a root, or it shrinks each of its columns on its own."""
    if block.root is not None:
        return KeptPenalty(block.columns, np.sqrt(weight) * block.root, None, block.loss)
    strengths = block.precision.diagonal()[: len(block.columns)]
    first = np.arange(strengths.argmax(), block.precision.shape[0], len(block.columns))
    between = block.precision[first][:, first] / strengths.max()
    root = np.linalg.cholesky(between if isinstance(between, np.ndarray) else between.toarray()).T
    return KeptPenalty(block.columns, root, weight * strengths, block.loss)
