"""Fitting a model that is too wide for a Hessian.

Outliers and nearly dependent columns can make a solver with no Hessian stop early. Both are found among a few
numeric columns, so those are solved for exactly with the rest held fixed, and the solver goes on from there.
Where a few rows are extreme in many columns, the driver handles those rows exactly instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sparklr.data.aggregator import Mapped
from sparklr.data.rows import Rows
from sparklr.glm import univariate
from sparklr.glm.engine import COLLINEARITY_CHECKED, Engine
from sparklr.glm.estimate import PERFECT_SEPARATION, Estimate, worst_stop
from sparklr.glm.formulation import Formulation, bounded_columns
from sparklr.glm.plan import NARROW, SolverOptions, plan_solver
from sparklr.inference.one_sided import find_one_sided
from sparklr.inference.separation import count_effects
from sparklr.linalg.column_blocks import Dense
from sparklr.linalg.design import Design
from sparklr.objective.limit import Limit
from sparklr.objective.quadratic import cholesky_damped, inverse_factor
from sparklr.solvers.outliers import extreme_rows, ordinary_rows
from sparklr.solvers.run import SolverRun, Stop
from sparklr.terms.ops import Indicators

_ROUNDS = 12
# How many times as many coefficients as a narrow model has may be solved for, in groups.
_MOST_SOLVED = 4
# Outliers make a pass cost classes · coefficients² for each row, which this limits for one group.
_GROUP_COST = 5e6
# The driver handles extreme rows exactly while they have at most this many margins, one for each class.
_EXTREME_MARGINS = 400
# Solving for the numeric columns should gain no more than this share of the objective.
_NEGLIGIBLE_GAIN = 1e-9
# A ridge this strong, per unit of a column's variance, keeps the column well conditioned.
_FIRM_RIDGE = 1e-6
# Numbers that are too many to check, and do not settle in this many iterations, are given the ridge too.
_PATIENCE = 300


@dataclass(frozen=True)
class _BlockFit:
    """The optimum over some columns, with the others held fixed."""

    coef: np.ndarray
    loss: float
    penalty_saved: float
    stop: Stop
    separated: np.ndarray

    def gain_over(self, estimate: Estimate) -> float:
        return estimate.loss - self.loss + self.penalty_saved


def _shrunk_by_default(engine: Engine, pinned: np.ndarray) -> np.ndarray:
    """Flag levels, buckets, indicators and the positions of sparse vectors: all but the dense numbers."""
    stats = engine.dataset.stats
    shrunk = stats.indicator | (stats.share < 0.5)
    for span, _ in engine.dataset.encoder.placed(Indicators):
        shrunk[span] = True
    return shrunk & ~pinned & ~engine.outlier_flags()


def fit_wide_by_default(engine: Engine, formulation: Formulation, start: np.ndarray | None) -> Estimate:
    """With `reg` unset, rare columns get a ridge of one observation's worth, and so do numbers that need it."""
    settled, strength = formulation.pinned | formulation.in_blocks, 1 / engine.dataset.observations
    shrunk = _shrunk_by_default(engine, settled)
    numbers = ~shrunk & ~settled
    numbers[0] = False
    unchecked = numbers.sum() * len(formulation.losses[0].classes) > NARROW

    def fit_with_ridge(stage: str, columns: np.ndarray, max_iter: int | None = None) -> Estimate:
        # Only the classes' own coefficients can be shrunk alike.
        every_class = formulation.every_class and (bool(columns.any()) or formulation.bounds is not None)
        ridged = replace(formulation, ridge=columns * engine.scales().unit ** 2 * strength, every_class=every_class)
        estimate = fit_wide(engine, ridged, start, stage, max_iter)
        estimate.ridge = strength if columns.any() else None
        return estimate

    # A ridge mends separation that went unseen. It is no cure for outliers, which slow a solver too.
    impatient = unchecked and engine.plan.may_give_up_early and not (engine.scales().heavy_tailed & numbers).any()
    one_sided = _one_sided(engine, numbers & ~bounded_columns(formulation.bounds, len(numbers)))
    estimate = fit_with_ridge("fit", shrunk | one_sided, _PATIENCE if impatient else None)
    which = "levels, buckets and sparse columns have" if shrunk.any() else ""
    if estimate.separated.any() or (impatient and not estimate.converged):
        first, ridged = estimate, estimate.separated if estimate.separated.any() else numbers
        estimate = fit_with_ridge("fitagain", shrunk | one_sided | ridged)
        estimate.separated, estimate.complete = first.separated | estimate.separated, first.complete
        estimate.notes += [PERFECT_SEPARATION] * first.complete
        which = which if first.separated.any() else "every term has"
    remedy = f", so {which} a weak ridge ({strength:.3g}). Set `reg` to choose the penalty" * bool(which)
    estimate.notes.append(f"{too_wide(engine)}{remedy}.")
    estimate.separated = estimate.separated | one_sided
    return estimate


def too_wide(engine: Engine) -> str:
    return (
        f"With {engine.plan.size:,} coefficients, the model is too wide to check whole for separation or collinearity"
    )


def _one_sided(engine: Engine, numbers: np.ndarray) -> np.ndarray:
    if not numbers.any():
        return numbers
    sample, dataset = engine.draw(univariate.ROWS, rare_columns=False), engine.dataset
    return find_one_sided(engine.data, sample, len(dataset.classes), numbers, dataset.stats).columns


def fit_wide(
    engine: Engine, formulation: Formulation, start: np.ndarray | None, stage: str = "fit", max_iter: int | None = None
) -> Estimate:
    columns, by_epochs = _ill_conditioned_columns(engine, formulation), engine.plan.stochastic
    solve: Callable[..., list[SolverRun]] = engine.solve
    if (
        columns is not None
        and engine.scales().heavy_tailed[columns].any()
        and not (by_epochs or formulation.plan.controls.textbook)
    ):
        formulation = replace(formulation, robust_stats=engine.scales().tamed(formulation.stats))
        if (extreme := _few_extreme_rows(engine, formulation, columns)) is not None:
            solve = partial(engine.solve_beside, extreme)
            columns = _ill_conditioned_columns(engine, formulation, outliers_apart=True)
        else:
            first = formulation.coef(formulation.runs(engine.exact_controls, start))
            solved = _solved_for(engine, formulation, first, columns)
            start = start if solved.separated.any() else solved.coef
    runs = solve(stage, formulation, start, max_iter)
    estimate = Estimate.of(formulation, runs)
    if estimate.stop is Stop.EPOCHS:
        _judge_epochs(engine, estimate, columns, sum(run.base_value for run in runs))
    for round_ in range(_ROUNDS):
        if columns is None or by_epochs or estimate.stop is Stop.DIVERGED:
            break
        solved = _solved_for(engine, formulation, estimate.coef, columns)
        estimate.separated, estimate.complete = solved.separated, bool(solved.separated.any()) and solved.loss == 0
        if solved.separated.any() or estimate.stop is Stop.MAX_ITER:
            break
        negligible = max(_NEGLIGIBLE_GAIN, engine.plan.controls.slow_tol, 10 * (engine.plan.user_tol or 0))
        if solved.gain_over(estimate) <= negligible * estimate.objective:
            estimate.stop_with(worst_stop([estimate.stop, solved.stop]))
            break
        so_far = estimate.iterations
        estimate = Estimate.of(formulation, solve(f"{stage}{round_ + 1}", formulation, solved.coef, max_iter))
        estimate.iterations += so_far
    else:
        estimate.stop_with(Stop.STALLED)
    _check_perfect_separation(engine, estimate)
    return estimate


def _few_extreme_rows(engine: Engine, formulation: Formulation, columns: np.ndarray) -> Rows | None:
    """Return the extreme rows, if they are few, and make too many ``columns`` heavy-tailed for one group."""
    outputs, scales = len(formulation.losses[0].classes), engine.scales()
    one_group = scales.heavy_tailed[columns].sum() * outputs <= np.sqrt(_GROUP_COST / outputs)
    smooth = formulation.runs(engine.exact_controls)[0].objective.penalty.smooth
    if one_group or not (smooth and engine.plan.preconditioned):
        return None
    most = _EXTREME_MARGINS // outputs
    gathered = engine.dataset.rows.aggregate(extreme_rows, scales, most)
    return Rows.concatenate(gathered) if 0 < sum(rows.design.n_rows for rows in gathered) <= most else None


def _ill_conditioned_columns(
    engine: Engine, formulation: Formulation, outliers_apart: bool = False
) -> np.ndarray | None:
    """Return the intercept and the numeric columns that no ridge holds; or, of very many, the doubtful ones."""
    stats, most = engine.dataset.stats, NARROW // len(formulation.losses[0].classes)
    loose = ~formulation.pinned & ~formulation.in_blocks & ~stats.indicator
    loose &= formulation.l2 < _FIRM_RIDGE * stats.deviation**2
    if not loose.any():
        return None
    heavy, dense = loose & engine.scales().heavy_tailed & (not outliers_apart), loose & (stats.share >= 0.5)
    heavy[1:] |= heavy[:-1] & engine.outlier_flags()[1:] & ~formulation.pinned[1:]
    chosen = heavy | dense
    if chosen.sum() > most:
        sample = Rows(engine.small_sample, np.zeros(engine.small_sample.n_rows, int))
        sample = ordinary_rows(engine.scales(), sample) if outliers_apart else sample
        chosen = heavy | (dense & _nearly_dependent(sample.design, len(dense)))
    return np.r_[0, np.flatnonzero(chosen)[: _MOST_SOLVED * most]] if chosen.any() else None


def _nearly_dependent(sample: Design, width: int) -> np.ndarray:
    flags = np.zeros(width, bool)
    for part in sample.parts:
        if isinstance(part, Dense) and 1 < len(part.columns) <= min(COLLINEARITY_CHECKED, len(part.matrix) / 2):
            centred = part.matrix - part.matrix.mean(axis=0)
            varied = centred.any(axis=0)
            centred = centred[:, varied] / np.linalg.norm(centred[:, varied], axis=0)
            if varied.any():
                inflation = np.sum(inverse_factor(cholesky_damped(centred.T @ centred)) ** 2, axis=0)
                flags[part.columns[varied]] = inflation > 1e6
    return flags


def _solved_for(engine: Engine, formulation: Formulation, coef: np.ndarray, columns: np.ndarray) -> _BlockFit:
    """Many columns take turns in groups. All share one column, through which a row of outliers ties them together."""
    outputs = len(formulation.losses[0].classes)
    most = int(np.sqrt(_GROUP_COST / outputs)) if engine.scales().heavy_tailed[columns].any() else NARROW
    shared, rest = columns[:2], columns[2:]
    solved = _BlockFit(coef, np.inf, 0.0, Stop.CONVERGED, np.zeros_like(formulation.pinned))
    for group in np.array_split(rest, max(-(-len(rest) // max(most // outputs - 1, 1)), 1)):
        latest = _group_solved(engine, formulation, solved.coef, np.r_[shared, group])
        saved, stop = solved.penalty_saved + latest.penalty_saved, worst_stop([solved.stop, latest.stop])
        solved = _BlockFit(latest.coef, latest.loss, saved, stop, solved.separated | latest.separated)
    return solved


def _group_solved(engine: Engine, formulation: Formulation, coef: np.ndarray, columns: np.ndarray) -> _BlockFit:
    others, optima, penalty_saved = coef.copy(), [], 0.0
    others[:, columns] = 0
    for start in formulation.solutions(coef, columns):
        fixed = others[formulation.rows_of(start.objective.loss)]
        rows = Mapped(engine.data, partial(with_others_fixed, columns, fixed))
        optima += engine.find_optima(formulation, [start], rows, columns)
        penalty_saved += start.objective.penalty.value(start.point) - start.objective.penalty.value(optima[-1].point)
    others[:, columns] = formulation.coef(optima, columns)
    separated = np.zeros_like(formulation.pinned)
    separated[columns[1:]] = formulation.stacked([optimum.separated for optimum in optima]).max(axis=0)[1:]
    loss, stop = sum(optimum.newton.current.loss for optimum in optima), worst_stop(optimum.stop for optimum in optima)
    return _BlockFit(others, loss, penalty_saved, stop, separated)


def with_others_fixed(columns: np.ndarray, fixed: np.ndarray, rows: Rows) -> Rows:
    return replace(rows, design=rows.design.select(columns), offset=rows.margin(fixed))


def _judge_epochs(engine: Engine, estimate: Estimate, columns: np.ndarray | None, base_value: float) -> None:
    """The minimum is not known, but a few steps of a stronger solver show whether it is far."""
    formulation = estimate.formulation
    plan = plan_solver(SolverOptions("lbfgs"), engine.dataset, engine.plan.size, engine.problem.standardize)
    standard = replace(formulation, plan=plan)
    runs = standard.runs(replace(engine.exact_controls, max_iter=10, tol=1e-6), estimate.coef)
    engine.run_without_hessians(runs)
    further = Estimate.of(standard, runs)
    if columns is not None:
        further.objective -= _solved_for(engine, standard, further.coef, columns).gain_over(further)
    estimate.judge_epochs(further.objective, base_value)


def _check_perfect_separation(engine: Engine, estimate: Estimate) -> None:
    """If the unpenalised coefficients alone put every row in its own class, they are the proof."""
    formulation, dataset = estimate.formulation, engine.dataset
    # Any row on the wrong side of the boundary would alone cost log 2.
    if formulation.reg or formulation.bounds is not None or estimate.loss * dataset.observations >= np.log(2):
        return
    direction = estimate.coef * ((formulation.l2 == 0) & ~formulation.in_blocks)
    for loss in formulation.losses:
        rows = formulation.rows_of(loss)
        worse, same, _ = dataset.rows.aggregate(count_effects, loss, Limit(), [direction[rows]], None)[0]
        if worse or same:
            return
    estimate.complete, estimate.separated = True, np.count_nonzero(direction, axis=0) > 0
    estimate.separated[0] = False
