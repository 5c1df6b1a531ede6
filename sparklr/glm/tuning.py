"""Choosing ``reg`` by cross-validation, with folds and penalties sharing their passes."""

import logging
from dataclasses import replace

import numpy as np

from sparklr.glm.engine import Engine
from sparklr.glm.folds import choose_folds
from sparklr.glm.formulation import Formulation
from sparklr.glm.identification import with_bounded_references
from sparklr.model.result import Tuning
from sparklr.solvers.lbfgs import history_length
from sparklr.solvers.run import SolverRun
from sparklr.terms.ops import Indicators

log = logging.getLogger(__name__)

_PATH_LENGTH = 12
_STATE_BYTES = 512 << 20
# An indicator's ones are this many deviations when about a tenth of the rows have it.
_RARE = 3.3
_ROBUST_UNITS = (
    "Rare and heavy-tailed columns were penalised in units of their ordinary values. A number given as `reg` uses "
    "standard deviations for them, so it would not repeat this fit."
)


def robust_units(engine: Engine) -> np.ndarray | None:
    """Return the units in which `reg="cv"` penalises the columns, or None if their standard deviations will do.

    A rare column has a tiny deviation, which would leave it all but unpenalised. A column with an outlier has a
    huge one, which would shrink it to nothing. No single strength suits both those and the other columns.
    """
    if engine.problem.reg != "cv" or not engine.problem.standardize:
        return None
    scales, standard = engine.scales(), engine.dataset.stats.unit
    rare = (scales.unit > _RARE * standard) & (standard > 0)
    for span, _ in engine.dataset.encoder.placed(Indicators):
        rare[span] = False
    changed = rare | scales.heavy_tailed
    return np.where(changed, scales.unit, standard) * ~engine.outlier_flags() if changed.any() else None


def tune(engine: Engine, formulation: Formulation, notes: list[str]) -> tuple[Tuning, np.ndarray]:
    """Return the validation curve, and coefficients near the optimum for the chosen penalty."""
    dataset, problem = engine.dataset, engine.problem
    notes += [_ROBUST_UNITS] * (formulation.unit is not None)
    formulation, _ = with_bounded_references(formulation)
    penalties = list(problem.reg) if isinstance(problem.reg, tuple) else _path(engine, formulation)
    engine.data.data, folds = choose_folds(dataset, problem.folds)
    controls = engine.plan.controls
    if engine.plan.user_tol is None:
        # Fold fits only rank the penalties, which a rougher optimum does just as well.
        controls = replace(controls, tol=max(controls.tol, 1e-10 if engine.plan.narrow else 1e-7))
    together = _penalties_per_pass(engine, len(folds) * len(formulation.losses))
    losses, best, start, unfinished = [], None, None, 0
    for first in range(0, len(penalties), together):
        group = [replace(formulation, reg=reg) for reg in penalties[first : first + together]]
        grid = [[member.runs(controls, start, fold) for fold in folds] for member in group]
        runs = [run for by_fold in grid for by_loss in by_fold for run in by_loss]
        resumed = engine.restore(f"tune{first}", runs)
        _fit_pilots(engine, group, grid, start, resumed)
        engine.run(f"tune{first}", runs)
        unfinished += sum(not (run.stop and run.stop.success) for run in runs)
        for by_fold in grid:
            losses.append([_validation(by_loss) for by_loss in by_fold])
            start = np.mean([formulation.coef(by_loss) for by_loss in by_fold], axis=0)
            best = start if _means(losses).argmin() == len(losses) - 1 else best
    engine.data.data = dataset.rows
    if unfinished:
        notes.append(f"{unfinished} of the cross-validation fits did not converge, so the curve is approximate.")
    assert best is not None
    return _curve(penalties, losses), best


def _path(engine: Engine, formulation: Formulation) -> list[float]:
    """Return penalties from the one at which L1 would keep nothing, down to one that no longer matters."""
    unit = replace(formulation, reg=1.0, unit=None, problem=replace(engine.problem, l1_ratio=1.0))
    steepest = 0.0
    for run in unit.runs(engine.exact_controls):
        gradient, weight = (
            run.objective.evaluate(engine.data, run.base).gradient,
            np.asarray(run.objective.penalty.l1),
        )
        steepest = max(steepest, float(np.max(np.abs(gradient[weight > 0]) / weight[weight > 0], initial=0)))
    l1_ratio = engine.problem.l1_ratio
    top = max(steepest, 1e-6) / max(l1_ratio, 0.01)
    bottom = top * (1e-4 if l1_ratio else 1e-6) * (1 if engine.plan.narrow else 10)
    return [float(f"{reg:.3g}") for reg in np.geomspace(top, bottom, _PATH_LENGTH)]


def _penalties_per_pass(engine: Engine, models: int) -> int:
    """Sharing a pass saves reading the rows; taking turns gives each penalty a warm start, and saves memory."""
    if not engine.plan.uses_hessian or engine.dataset.on_driver:
        state = 8 * engine.plan.size * (2 * history_length(engine.plan.size) + 8)
        return 1 if engine.dataset.on_driver or not engine.plan.narrow else max(_STATE_BYTES // (state * models), 1)
    return max(_STATE_BYTES // (32 * engine.plan.size**2 * models), 1)


def _fit_pilots(
    engine: Engine,
    group: list[Formulation],
    grid: list[list[list[SolverRun]]],
    start: np.ndarray | None,
    resumed: bool,
) -> None:
    """One fit to the sample per penalty serves all its folds."""
    if engine.sample is None:
        return
    for member, by_fold in zip(group, grid, strict=True):
        pilots = member.runs(engine.exact_controls, start)
        engine.fit_pilot(pilots, keep_start=False)
        start = member.coef(pilots)
        for by_loss in by_fold:
            for run, pilot in zip(by_loss, pilots, strict=True):
                run.point, run.hessian = run.point if resumed else pilot.point, pilot.hessian


def _validation(by_loss: list[SolverRun]) -> tuple[float, float]:
    return sum(run.current.validation[0] for run in by_loss), by_loss[0].current.validation[1]


def _means(losses: list[list[tuple[float, float]]]) -> np.ndarray:
    total, weight = np.sum(losses, axis=1).T
    return total / weight


def _curve(penalties: list[float], losses: list[list[tuple[float, float]]]) -> Tuning:
    total, weight = np.transpose(losses, (2, 0, 1))
    means, n_folds = _means(losses), total.shape[1]
    errors = np.std(total / weight, axis=1, ddof=1) / np.sqrt(n_folds)
    chosen = penalties[int(means.argmin())]
    log.info("Cross-validation over %d folds chose reg %g.", n_folds, chosen)
    return Tuning(n_folds, penalties, means.tolist(), errors.tolist(), chosen)
