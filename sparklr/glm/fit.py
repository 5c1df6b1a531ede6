"""The steps of one fit, in order."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from sparklr.data.arrays import MISSING
from sparklr.errors import listing
from sparklr.families.registry import choose_family
from sparklr.glm import standard_errors, univariate
from sparklr.glm.constraints import bounds_of, constant_columns, term_names
from sparklr.glm.dataset import Dataset
from sparklr.glm.engine import Checkpointer, Engine
from sparklr.glm.estimate import Estimate
from sparklr.glm.features import describe_features
from sparklr.glm.formulation import Formulation
from sparklr.glm.identification import identify_and_fit
from sparklr.glm.learned.fitting import fit_learned
from sparklr.glm.learned.penalties import learn_penalties
from sparklr.glm.plan import SolverOptions, plan_solver
from sparklr.glm.posterior import posterior_of
from sparklr.glm.problem import Problem
from sparklr.glm.tuning import robust_units, tune
from sparklr.glm.updating import Update, inherited, pinned_columns
from sparklr.metrics.summary import Metrics, summarise
from sparklr.model.aliased_effects import shared_out
from sparklr.model.alignment import aligned
from sparklr.model.assessment import Assessment, assess
from sparklr.model.fitted import FittedModel, References
from sparklr.model.label_sums import summed_names
from sparklr.model.result import DataNotes, FitResult
from sparklr.model.scorer import Scorer
from sparklr.model.table import coefficient_table, listed_terms
from sparklr.objective.blocks import PenaltyBlock
from sparklr.solvers.run import Stop

_ADVICE = {
    Stop.CONVERGED: "the solver stopped at a point that could not be confirmed as the optimum. Try a small `reg`",
    Stop.EPOCHS: "its epochs ended short of the optimum. Raise `epochs`, or leave `solver` unset",
    Stop.MAX_ITER: "it reached `max_iter`. Raise that, or try another solver",
    Stop.DIVERGED: "the loss kept growing. Lower `learning_rate`, or leave it unset",
    Stop.STALLED: "no step lowered the loss any further. Try a small `reg`, or a larger `tol`",
    Stop.SEPARATED: "the classes are perfectly separated, so there is no optimum. Leave `reg` unset, or raise it",
}
_HISTORY_POINTS = 200


def fit(
    dataset: Dataset,
    problem: Problem,
    options: SolverOptions,
    warm_start: Scorer | None = None,
    checkpoints: Checkpointer | None = None,
    measured: bool = True,
    blocks: tuple[PenaltyBlock, ...] = (),
    exact_posterior: bool = False,
) -> FittedModel:
    """Fit a model.

    Without ``measured``, its result has no metrics and nothing by feature, which saves their passes,
    and it cannot be a prior.
    """
    started, encoder, classes = time.perf_counter(), dataset.encoder, dataset.classes
    family, bounds = choose_family(problem.multiclass, len(classes)), bounds_of(dataset, problem)
    prior, update = dataset.prior, None
    problem = problem if prior is None else inherited(problem, prior)
    constant = (constant_columns if prior is None else pinned_columns)(dataset, problem, bounds)
    size = int((~constant).sum()) * len(family.losses(len(classes), True)[0].classes)
    plan = plan_solver(options, dataset, size, problem.standardize)
    engine, formulation = (
        Engine(dataset, problem, plan, checkpoints),
        Formulation(dataset, problem, plan, constant, True, bounds, blocks=blocks),
    )
    reg, tuning = problem.reg[0] if isinstance(problem.reg, tuple) else None, None
    start = None if warm_start is None or prior else aligned(warm_start, encoder, classes, family.one_output)
    tuning_notes: list[str] = []
    if problem.tuned:
        formulation = replace(formulation, unit=robust_units(engine))
        # Until `reg` is chosen, the other penalties are learned beside one observation's worth of it.
        first = learn_penalties(engine, replace(formulation, reg=1 / dataset.observations), start, "learnfirst")
        tuning, start = tune(engine, formulation if first is None else first.added_to(formulation), tuning_notes)
        reg = tuning.chosen
    formulation = replace(formulation, reg=reg or 0)
    if prior is not None:
        update = Update(engine, formulation, prior)
        estimate, held, withheld = update.fit()
    elif learned := learn_penalties(engine, formulation, start):
        estimate, held, withheld = fit_learned(learned, formulation)
    else:
        withheld = standard_errors.ruled_out(engine, reg or 0)
        estimate, held = identify_and_fit(engine, formulation, start, wants_hessian=withheld is None)
    estimate.notes += tuning_notes
    errors = withheld or standard_errors.uncertainty_of(engine, estimate)
    withheld, uncertainty = (errors, None) if isinstance(errors, str) else (None, errors)
    coef, spec = encoder.with_unseen(estimate.coef), dataset.spec
    scorer = Scorer(encoder, classes, family, coef, problem.threshold, spec.offset, imputes=spec.missing != "error")
    columns = tuple(np.flatnonzero(held.columns).tolist() + [0] * (not problem.intercept))
    references = References(columns, family.shift_invariant and not estimate.formulation.every_class, held.levels)
    result, std_errors, covariance = _result(engine, estimate, scorer, withheld), None, None
    if uncertainty is not None:
        result = replace(result, clusters=uncertainty.parts[0].clusters, notes=result.notes + uncertainty.notes)
        std_errors, covariance = uncertainty.std_errors, uncertainty.matrix(listed_terms(encoder, references)[1])
    means, deviation = (dataset.stats.mean, dataset.stats.deviation) if update is None else update.moments
    table = coefficient_table(scorer, references, std_errors, deviation)
    if (flat := estimate.formulation.flat) is not None:
        scorer = replace(scorer, coef=encoder.with_unseen(shared_out(encoder, coef, dataset.stats.mean, flat)))
    adjustment = None if flat is None else scorer.coef - coef
    tied: dict[str, float] = {}
    if measured:
        result, tied = _measured(result, engine, scorer, references, uncertainty)
    result = replace(
        result, reg=reg, tuning=tuning, reference_levels=held.levels, seconds=time.perf_counter() - started
    )
    averages = means, dataset.mean_offset - dataset.encoding.sampling_offset
    model = FittedModel(
        scorer, dataset.read_spec, result, references, table, covariance, *averages, adjustment, label_sums=tied
    )
    posterior = posterior_of(model, engine, estimate, update, exact_posterior) if measured else None
    return replace(model, posterior=posterior)


def _result(engine: Engine, estimate: Estimate, scorer: Scorer, withheld: str | None) -> FitResult:
    dataset, problem, classes = engine.dataset, engine.problem, list(scorer.classes.values)
    separated, aliased = (term_names(dataset.encoder, flags) for flags in (estimate.separated, estimate.aliased))
    likelihood = standard_errors.likelihood(engine, estimate)
    return FitResult(
        converged=estimate.converged,
        stop_reason=str(estimate.stop),
        solver=engine.plan.name,
        objective=estimate.objective,
        reg=None,
        l1_ratio=problem.l1_ratio,
        iterations=estimate.iterations,
        passes=engine.data.passes,
        rows=dataset.n_rows,
        classes=classes,
        positive=classes[1] if len(classes) == 2 else None,
        resumed_from=engine.resumed_from,
        separated=separated,
        aliased=aliased,
        ridged=separated if estimate.ridge else [],
        ridge=estimate.ridge,
        std_errors="none" if withheld else standard_errors.kind(engine),
        std_errors_withheld=withheld,
        likelihood=likelihood,
        train_metrics=None,
        holdout_metrics=None,
        tuning=None,
        history=engine.history[:-1][:: len(engine.history) // _HISTORY_POINTS + 1] + engine.history[-1:],
        data=DataNotes(dict(dataset.statistics.row_counts.dropped), _imputed(dataset)),
        single_features=[],
        plane=None,
        notes=dataset.notes + _notes(engine, estimate),
        seconds=0,
        trained_at=datetime.now(UTC).isoformat(timespec="seconds"),
        weight_kind=dataset.weight_kind,
        method=standard_errors.method(engine, estimate),
        reference_class=classes[0] if scorer.family.shift_invariant else None,
        approximate=dataset.prior is not None,
        prior=estimate.prior,
        penalties=estimate.penalties,
        random_effects={each.term: each.strength**-0.5 for each in estimate.penalties if each.kind == "random"},
        cluster=dataset.spec.cluster,
    )


def _measured(
    result: FitResult,
    engine: Engine,
    scorer: Scorer,
    references: References,
    uncertainty: standard_errors.Uncertainty | None,
) -> tuple[FitResult, dict[str, float]]:
    """Return the result with its metrics, and the label sums if a likelihood ratio could want them."""
    dataset, testable = engine.dataset, result.likelihood is not None and result.likelihood.parameters is not None
    metrics, training = _metrics(dataset, scorer, held_out=False, with_label_sums=testable)
    tied = dict(zip(summed_names(scorer), np.ravel(training.label_sums).tolist(), strict=True)) if testable else {}
    result = replace(result, train_metrics=metrics)
    if dataset.statistics.row_counts.holdout_rows:
        metrics, holdout = _metrics(dataset, scorer, held_out=True)
        result = replace(result, holdout_metrics=metrics, data=replace(result.data, unseen=dict(holdout.unseen)))
    if (sample := engine.sample or engine.draw(univariate.ROWS, rare_columns=False)) is None:
        return result, tied
    result = replace(result, features=describe_features(scorer, references, dataset.stats, sample.blocks, uncertainty))
    rows = univariate.thinned(sample)
    singles, plane = univariate.single_features(dataset, rows), univariate.plane(dataset, rows)
    return replace(result, single_features=singles, plane=plane), tied


def _metrics(
    dataset: Dataset, scorer: Scorer, held_out: bool, with_label_sums: bool = False
) -> tuple[Metrics, Assessment]:
    assessment = dataset.blocks.aggregate(
        assess, scorer, held_out, dataset.read_spec.negative_rate, None, with_label_sums
    )
    return summarise(assessment.sums, list(scorer.classes.values)), assessment


def _imputed(dataset: Dataset) -> dict[str, int]:
    spec, statistics = dataset.spec, dataset.statistics
    counts = dict(zip((number.name for number in spec.numbers), statistics.numbers.n_missing.tolist(), strict=True))
    for category, levels in zip(spec.categories, statistics.categories, strict=True):
        if (index := levels.values.index(MISSING).as_py()) >= 0:
            counts[category.name] = int(levels.rows[index])
    return {name: count for name, count in counts.items() if count}


def _notes(engine: Engine, estimate: Estimate) -> list[str]:
    dataset, notes = engine.dataset, list(estimate.notes)
    if dataset.spec.split and dataset.spec.split.holds_out and not dataset.statistics.row_counts.holdout_rows:
        notes.append("The holdout has no rows, so there are no holdout metrics.")
    if not estimate.converged:
        notes.append(f"The fit did not converge: {_ADVICE[estimate.stop]}.")
        if extreme := term_names(dataset.encoder, engine.scales().heavy_tailed):
            notes.append(f"Extreme values may be why, in {listing(extreme)}. Leave out sentinels, or take logarithms.")
    return notes
