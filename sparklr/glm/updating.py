"""Fitting new rows under a prior.

The objective is that of a fit to all the rows, with the earlier ones' loss replaced by its expansion. So a term
keeps the penalty that it first had, and this fit's `reg` is that of the terms that are new.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse

from sparklr.data.aggregator import Aggregator
from sparklr.glm.constraints import reference_columns
from sparklr.glm.dataset import Dataset
from sparklr.glm.engine import Engine
from sparklr.glm.estimate import Estimate
from sparklr.glm.formulation import Bounds, Formulation, bounded_columns
from sparklr.glm.identification import ReferenceLevels
from sparklr.glm.learned.terms import LearnedTerm, learned_terms
from sparklr.glm.narrow import WEAK_RIDGE, fit_narrow
from sparklr.glm.prior import Prior
from sparklr.glm.problem import Problem
from sparklr.glm.standard_errors import is_sandwich, ruled_out
from sparklr.glm.wide import fit_wide
from sparklr.inference.one_sided import find_one_sided
from sparklr.linalg.moments import Moments
from sparklr.model.fitted import FittedModel
from sparklr.model.posterior import Expansion, KeptPenalty, Posterior
from sparklr.model.result import PriorRows
from sparklr.objective.blocks import PenaltyBlock
from sparklr.terms.ops import Indicators, Interpolate

# With no `reg`, what holds a new term at the average, in observations' worth. These match the ridges of a full fit.
_NARROW_RIDGE, _WIDE_RIDGE = WEAK_RIDGE, 1.0
# What holds a term in place when no row, new or old, has a say in it: in observations, and relative to its curvature.
_ANCHOR, _ROUNDING = 1e-6, 1e-14
_NO_SANDWICH = "Robust and clustered errors need every row, and a prior stands for some."


@dataclass(frozen=True, eq=False)
class _ExpansionBlock(PenaltyBlock):
    """An expansion as a block on every fitted column. A column outside its Hessian is centred, and uncorrelated.

    That makes the whole precision dense. So for a wide model ``precision`` is a sparse likeness, to precondition by.
    """

    gradient: np.ndarray = field(kw_only=True)
    inner: np.ndarray = field(kw_only=True)  # the columns of `hessian`
    hessian: np.ndarray = field(kw_only=True)
    centers: np.ndarray = field(kw_only=True)  # these two are 0 for the inner columns
    diagonal: np.ndarray = field(kw_only=True)

    def pull(self, contrasts: np.ndarray) -> tuple[float, np.ndarray]:
        distance = contrasts[:, : len(self.columns)] - self.center
        inner = distance[:, self.inner]
        inner[:, 0] += np.einsum("ij,ij->i", distance, self.centers)
        inner_pull = (self.hessian @ inner.ravel()).reshape(inner.shape)
        pull = self.diagonal * distance + inner_pull[:, :1] * self.centers
        pull[:, self.inner] += inner_pull
        return float(np.vdot(pull, distance) / 2 + np.vdot(self.gradient, distance)), pull + self.gradient


def inherited(problem: Problem, prior: Prior) -> Problem:
    """Unless `reg` is one number, it is the prior's: a day's rows are too few to tune it by."""
    if problem.reg is not None and not problem.tuned:
        return problem
    result = prior.model.result
    return replace(problem, reg=None if result.reg is None else (result.reg,), l1_ratio=result.l1_ratio)


def held_references(dataset: Dataset, problem: Problem, bounds: Bounds | None) -> ReferenceLevels:
    """Return the prior's reference levels, with their columns and those of their new interactions."""
    assert dataset.prior is not None
    prior, encoder = dataset.prior, dataset.encoder
    references, columns = prior.model.references, np.zeros(encoder.width, bool)
    columns[prior.places[[column for column in references.columns if column]]] = True
    new = reference_columns(encoder, problem.intercept, references.levels, bounds) & ~prior.known
    for span, _ in encoder.placed(Indicators):
        columns[span] |= new[span] & columns[span].any()
    return ReferenceLevels(references.levels, columns)


def pinned_columns(dataset: Dataset, problem: Problem, bounds: Bounds | None) -> np.ndarray:
    """Flag the reference columns, the knot at which each curve is 0, and columns that no row has had a value in."""
    assert dataset.prior is not None
    empty = (dataset.stats.mean == 0) & (dataset.stats.deviation == 0) & ~dataset.prior.coef.any(axis=0)
    pinned = held_references(dataset, problem, bounds).columns | (empty & ~dataset.prior.expansion.diagonal.any(axis=0))
    pinned[0], penalised = not problem.intercept, np.zeros_like(pinned)
    for learned in dataset.prior.posterior.learned:
        penalised[learned.columns] = True
    for span, _ in dataset.encoder.placed(Interpolate):
        pinned[span] |= ~penalised[span] & penalised[span].any()
    return pinned


@dataclass(frozen=True)
class Update:
    """``base`` has the fit's `reg` and bounds, and its pinned columns."""

    engine: Engine
    base: Formulation
    prior: Prior

    def fit(self) -> tuple[Estimate, ReferenceLevels, str | None]:
        """Returns the estimate, its references, and the reason why it has no standard errors, if that is known."""
        weight, kept = float(self.engine.dataset.class_totals.sum()), self.penalties
        learned = (_learned_block(each, weight) for each in kept.learned)
        formulation = replace(
            self.base,
            every_class=not self.prior.model.references.first_class,
            blocks=(*self._blocks(self._expansion.times(1 / weight)), *learned),
            kept_l2=(kept.l2 * kept.weight + kept.ridge) / weight,
            kept_l1=kept.l1 * kept.weight / weight,
        )
        engine, old = self.engine, self.prior.posterior
        withheld = ruled_out(engine, float(np.max(kept.l2 + kept.l1))) or (
            _NO_SANDWICH if is_sandwich(engine) else None
        )
        if engine.plan.narrow:
            estimate = fit_narrow(engine, formulation, self._center, wants_hessian=withheld is None)
            self._mark_separated(estimate)
        else:
            estimate = fit_wide(engine, formulation, self._center)
        for term in learned_terms(engine.dataset, self.base.pinned, np.zeros_like(self.base.pinned)):
            if term.rises is not None:
                self._keep_monotone(term, estimate.coef)
        estimate.penalties = self.prior.model.result.penalties
        new_terms = engine.dataset.encoder.n_fitted - len(self.prior.places)
        estimate.prior = PriorRows(old.rows, old.weight, new_terms, _gain(self.prior.model))
        estimate.notes.append(f"The fit is approximate: a prior stands for {old.rows:,} earlier rows.")
        if self.base.reg != (before := self.prior.model.result.reg or 0):
            estimate.notes.append(f"`reg` was {before:g}. Its new value applies only to terms that the prior lacks.")
        return estimate, held_references(engine.dataset, engine.problem, self.base.bounds), withheld

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and deviation over all the rows, new and old."""
        stats, weight = self.engine.dataset.stats, float(self.engine.dataset.class_totals.sum())
        both = self.prior.moments + Moments(np.full(len(stats.mean), weight), stats.mean, weight * stats.deviation**2)
        return both.mean, both.deviation

    def _mark_separated(self, estimate: Estimate) -> None:
        """Flag the columns that some class has still never had. The expansion hides that, as it keeps them finite."""
        dataset, prior, result = self.engine.dataset, self.prior, self.prior.model.result
        before = np.zeros(len(self._new), bool)
        if result.separated:
            names, columns = prior.model.scorer.encoder.column_names()
            before[prior.places[columns[np.isin(names.to_pylist(), result.separated)]]] = True
        new = self._new & ~self._ridged & (not self.base.reg) & ~bounded_columns(self.base.bounds, len(before))
        if not (before | new).any():
            return
        stats, data = dataset.stats, cast(Aggregator, self.engine.data)
        found, sign = find_one_sided(data, None, len(dataset.classes), before | new, stats), np.sign(prior.moments.mean)
        earlier, now = (_below_likeliest(coef * sign) for coef in (prior.coef, estimate.coef))
        absent = (found.absent & (sign * found.signed_size > 0)) | ((stats.mean == 0) & (stats.deviation == 0))
        # The classes that a separated level lacked are its least likely, and any nearly as far down.
        lacking = before & absent & (earlier > earlier.max(axis=0) / 2)
        estimate.separated = estimate.separated | lacking.any(axis=0) | (new & found.columns)
        if estimate.separated.any() and self.engine.problem.reg is None:
            estimate.ridge = estimate.ridge or result.ridge or _NARROW_RIDGE / dataset.observations
        # The expansion suits the day when the missing class turns up. Until then, a level stays as far out as it was.
        if (drops := lacking * sign * (earlier - now).clip(0)).any():
            moves = (drops[0] if len(prior.coef) == 1 or self.base.family.shift_invariant else 0) - drops
            estimate.expanded_at, estimate.coef = estimate.coef, estimate.coef + moves[-len(prior.coef) :]

    def _keep_monotone(self, term: LearnedTerm, coef: np.ndarray) -> None:
        """Replace a curve that has turned by the nearest monotone one, over the rows. The intercept keeps its mean."""
        from scipy.optimize import nnls

        assert term.rises is not None
        shares, first = self.moments[0][term.columns], int(self.base.family.shift_invariant)
        from_steps = np.linalg.inv(term.rises)
        root = np.vstack(
            [np.sqrt(shares)[:, None] * (np.eye(len(shares)) - shares), np.sqrt(1 - shares.sum()) * shares]
        )
        for row in coef[first:]:
            base = first * coef[0, term.columns]
            if (term.rises @ (curve := row[term.columns] - base) < 0).any():
                [nearest] = term.from_steps(nnls(root @ from_steps, root @ curve)[0][None])
                row[term.columns] = base + nearest
                row[0] += self.engine.problem.intercept * shares @ (curve - nearest)

    def expansion_at(self, coef: np.ndarray) -> Expansion:
        """Return the earlier rows' expansion, moved to these coefficients."""
        expansion, contrasts = self._expansion, contrasts_of(self.base, coef)
        gradient = np.zeros_like(expansion.gradient)
        for block, rows in zip(self._blocks(expansion, False), rows_by_loss(expansion), strict=True):
            gradient[rows, : len(block.columns)] = block.pull(contrasts[rows])[1]
        return replace(expansion, gradient=gradient)

    @cached_property
    def penalties(self) -> Posterior:
        """The prior's penalties, with those of the new columns, and the weight of all the rows."""
        old, problem, new = self.prior.posterior, self.engine.problem, self._new
        unit = new * (self.engine.dataset.stats.unit if problem.standardize else 1.0)
        return replace(
            old,
            weight=old.weight + float(self.engine.dataset.class_totals.sum()),
            l2=np.where(new, self.base.reg * (1 - problem.l1_ratio) * unit**2, old.l2),
            l1=np.where(new, self.base.reg * problem.l1_ratio * unit, old.l1),
            ridge=np.where(new & self._ridged, self._observation * _WIDE_RIDGE, old.ridge),
        )

    @cached_property
    def _new(self) -> np.ndarray:
        """Flag the columns that have their first values in these rows, and no learned penalty."""
        new = ~self.base.pinned & ~self.prior.moments.mean.astype(bool) & ~self.prior.moments.squares.astype(bool)
        for learned in self.prior.posterior.learned:
            new[learned.columns] = False
        return new

    @cached_property
    def _ridged(self) -> np.ndarray:
        """Flag the groups that had a wide model's ridge, which their new columns get too if `reg` is unset."""
        flags = np.zeros(len(self._new), bool)
        for span, _ in self.engine.dataset.encoder.groups:
            flags[span] = self.engine.problem.reg is None and self.prior.posterior.ridge[span].any()
        return flags

    @cached_property
    def _observation(self) -> np.ndarray:
        """The precision that one observation is worth, for each column."""
        dataset, earlier = self.engine.dataset, self.prior.moments.deviation
        unit = np.where(dataset.stats.typical > 0, dataset.stats.typical, np.where(earlier > 0, earlier, 1))
        return unit**2 * float(dataset.class_totals.sum()) / dataset.observations

    @cached_property
    def _center(self) -> np.ndarray:
        """The prior's coefficients. A new level starts from the average of the old ones."""
        prior, center = self.prior, self.prior.coef.copy()
        new, old = ~prior.known & ~self.base.pinned, prior.model.scorer.encoder.placed(Indicators)
        for (span, _), (before, group) in zip(self.engine.dataset.encoder.placed(Indicators), old, strict=True):
            center[:, span] += np.outer(prior.coef[:, prior.places[before]] @ group.shares, new[span])
        return center

    @cached_property
    def _expansion(self) -> Expansion:
        """The earlier rows' expansion, in which a new column that has no penalty is held by a few made-up rows."""
        loose = self._new & ~self._ridged & (not self.base.reg)
        strength = _NARROW_RIDGE if self.engine.plan.narrow else _WIDE_RIDGE
        return self.prior.expansion.with_ridge(loose * strength * self._observation)

    def _blocks(self, expansion: Expansion, to_solve: bool = True) -> list[PenaltyBlock]:
        dataset, exact = self.engine.dataset, self.engine.plan.narrow
        size, center = dataset.encoder.n_fitted, contrasts_of(self.base, self._center)
        if to_solve:
            anchor = _ANCHOR * self._observation / float(dataset.class_totals.sum())
            expansion = expansion.with_ridge(anchor + _ROUNDING * expansion.diagonal.max(axis=0))
            expansion = expansion.over(np.union1d(0, np.flatnonzero(~self.base.pinned))) if exact else expansion
        inner, outer = expansion.columns, ~np.isin(np.arange(size), expansion.columns)
        centers, diagonal = (values[:, :size] * outer for values in (expansion.centers, expansion.centred_diagonal))
        blocks: list[PenaltyBlock] = []
        for loss, (hessian, rows) in enumerate(zip(expansion.hessian, rows_by_loss(expansion), strict=True)):
            means = dataset.stats.mean[inner] * (self.engine.problem.intercept and not exact)
            precision = _likeness(hessian, inner, means, diagonal[rows]) if to_solve else np.zeros(0)
            own = {"gradient": expansion.gradient[rows, :size], "centers": centers[rows], "diagonal": diagonal[rows]}
            blocks.append(
                _ExpansionBlock(
                    np.arange(size), precision, center[rows, :size], loss, inner=inner, hessian=hessian, **own
                )
            )
        return blocks


def _below_likeliest(coef: np.ndarray) -> np.ndarray:
    """Return, for each class and column, how far the coefficient is below the greatest of any class."""
    by_class = coef if len(coef) > 1 else np.vstack([0 * coef, coef])
    return by_class.max(axis=0) - by_class


def _gain(model: FittedModel) -> float:
    """Return a model's gain in mean log-loss over a constant forecast, on all the rows that it stands for."""
    assert model.posterior is not None
    own, prior = model.result.likelihood, model.result.prior
    total = ((own.null_deviance - own.deviance) / 2 if own else 0.0) + (prior.gain * prior.weight if prior else 0.0)
    return total / model.posterior.weight


def contrasts_of(formulation: Formulation, coef: np.ndarray) -> np.ndarray:
    return coef[1:] - coef[0] if formulation.family.shift_invariant else coef


def rows_by_loss(expansion: Expansion) -> list[slice]:
    count = len(expansion.gradient) // len(expansion.hessian)
    return [slice(start, start + count) for start in range(0, len(expansion.gradient), count)]


def _likeness(hessian: np.ndarray, inner: np.ndarray, means: np.ndarray, diagonal: np.ndarray) -> sparse.csr_array:
    """Return the precision as if the inner columns had had their ``means`` taken off, as solvers take them off."""
    n_contrasts, size = diagonal.shape
    centring = np.eye(len(inner))
    centring[0, 1:] = -means[1:]
    placing = sparse.csr_array((np.ones(len(inner)), (np.arange(len(inner)), inner)), (len(inner), size))
    both = sparse.kron(np.eye(n_contrasts), sparse.csr_array(centring) @ placing, format="csr")
    return sparse.csr_array(both.T @ sparse.csr_array(hessian) @ both + sparse.diags(diagonal.ravel()))


def _learned_block(penalty: KeptPenalty, weight: float) -> PenaltyBlock:
    root = penalty.root / np.sqrt(weight)
    if penalty.strengths is None:
        return PenaltyBlock(penalty.columns, root.T @ root, loss=penalty.loss, root=root)
    precision = sparse.csr_array(sparse.kron(root.T @ root, sparse.diags(penalty.strengths)))
    return PenaltyBlock(penalty.columns, precision, loss=penalty.loss)
