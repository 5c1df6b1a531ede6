"""The steps of one fit, in order."""

import hashlib
import logging
import time
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from sparklr.checkpoints.folder import Checkpoints
from sparklr.data.arrays import MISSING
from sparklr.errors import listing
from sparklr.glm import standard_errors, univariate
from sparklr.glm.constraints import constant_columns, limits_of, term_names
from sparklr.glm.engine import Engine
from sparklr.glm.estimate import Estimate
from sparklr.glm.formulation import Formulation
from sparklr.glm.identification import estimate
from sparklr.glm.tuning import robust_units, tune
from sparklr.metrics.summary import Metrics, summarise
from sparklr.model.alignment import aligned
from sparklr.model.assessment import Assessment, assess
from sparklr.model.fitted import FittedModel, Listing
from sparklr.model.result import DataNotes, FitResult
from sparklr.model.scorer import Scorer
from sparklr.model.table import coefficient_table
from sparklr.report.facts import cautions
from sparklr.settings.reading import DataSettings
from sparklr.settings.training import FitSettings
from sparklr.solvers.run import Stop
from sparklr.storage.location import Location
from sparklr.workflows.data.loading import Dataset
from sparklr.workflows.threads import one_blas_thread

log = logging.getLogger(__name__)

_ADVICE = {
    Stop.CONVERGED: "the solver stopped at a point that could not be confirmed as the optimum. Try a small `reg`",
    Stop.EPOCHS: "its epochs ended short of the optimum. Raise `epochs`, or leave `solver` unset",
    Stop.MAX_ITER: "it reached `max_iter`. Raise that, or try another solver",
    Stop.DIVERGED: "the loss kept growing. Lower `learning_rate`, or leave it unset",
    Stop.STALLED: "no step lowered the loss any further. Try a small `reg`, or a larger `tol`",
    Stop.SEPARATED: "the classes are perfectly separated, so there is no optimum. Leave `reg` unset, or raise it",
}
_HISTORY_POINTS = 200


def checkpoints_for(folder: Location, dataset: Dataset, settings: FitSettings) -> Checkpoints:
    """They belong to these rows, wherever those were read from, and to every setting that shapes the path."""
    neutral = {*DataSettings.model_fields, "max_iter", "threshold", "std_errors"}
    # Format 1 checkpoints were named before these two existed.
    neutral.update(name for name in ("weight_kind", "trials") if not settings.given(name))
    shaping = [(name, getattr(settings, name)) for name in FitSettings.model_fields if name not in neutral]
    return Checkpoints(folder, hashlib.sha256(repr((dataset.fingerprint, dataset.spec, shaping)).encode()).hexdigest())


@one_blas_thread()
def fit_dataset(
    dataset: Dataset,
    settings: FitSettings,
    warm_start: Scorer | None = None,
    checkpoints: Checkpoints | None = None,
    measured: bool = True,
) -> FittedModel:
    """The settings that decide how rows are read and encoded must be those that ``dataset`` was made with.

    Without ``measured``, the result has no metrics and no glimpse of the data, which saves their passes.
    """
    started = time.perf_counter()
    limits = limits_of(dataset, settings)
    formulation = Formulation(dataset, settings, constant_columns(dataset, settings, limits), True, limits)
    engine = Engine(dataset, settings, formulation.coordinates.size, checkpoints)
    reg, tuning, start = settings.reg[0] if isinstance(settings.reg, tuple) else None, None, None
    tuning_notes: list[str] = []
    if warm_start is not None:
        start = aligned(warm_start, dataset.encoder, dataset.classes, formulation.family == "binary")
    if settings.tuned:
        formulation = replace(formulation, unit=robust_units(engine))
        tuning, start = tune(engine, formulation, tuning_notes)
        reg = tuning.chosen
    withheld = standard_errors.ruled_out(engine, reg or 0)
    found, references = estimate(engine, replace(formulation, reg=reg or 0), start, wants_hessian=withheld is None)
    found.notes += tuning_notes
    errors = withheld or standard_errors.standard_errors(engine, found)
    coef = dataset.encoder.with_unseen(found.coef)
    imputes = settings.missing != "error"
    scorer = Scorer(
        dataset.encoder, dataset.classes, formulation.family, coef, settings.threshold, settings.offset, imputes
    )
    result = _result(engine, found, scorer, errors if isinstance(errors, str) else None)
    if measured:
        result = _measured(result, engine, scorer)
    seconds = time.perf_counter() - started
    result = replace(result, reg=reg, tuning=tuning, reference_levels=references.levels, seconds=seconds)
    for caution in cautions(result):
        if caution not in dataset.notes:
            log.warning("%s", caution)
    hidden = np.flatnonzero(references.columns).tolist() + [0] * (not settings.intercept)
    shown = Listing(tuple(hidden), scorer.family == "softmax" and not found.formulation.every_class, references.levels)
    table = coefficient_table(scorer, shown, None if isinstance(errors, str) else errors, dataset.stats.deviation)
    return FittedModel(scorer, dataset.read_spec, result, shown, table)


def _result(engine: Engine, found: Estimate, scorer: Scorer, withheld: str | None) -> FitResult:
    dataset, settings, classes = engine.dataset, engine.settings, list(scorer.classes.values)
    separated, aliased = (
        term_names(dataset.encoder, found.separated),
        term_names(dataset.encoder, found.aliased),
    )
    likelihood = standard_errors.likelihood(engine, found)
    return FitResult(
        converged=found.converged,
        stop_reason=str(found.stop),
        solver=engine.name,
        objective=found.objective,
        reg=None,
        l1_ratio=settings.l1_ratio,
        iterations=found.iterations,
        passes=engine.data.passes,
        rows=dataset.n_rows,
        classes=classes,
        positive=classes[1] if len(classes) == 2 else None,
        resumed_from=engine.resumed_from,
        separated=separated,
        aliased=aliased,
        ridged=separated if found.ridge else [],
        ridge=found.ridge,
        std_errors="none" if withheld else "robust" if standard_errors.is_sandwich(engine) else "model",
        std_errors_withheld=withheld,
        likelihood=likelihood,
        train_metrics=None,
        holdout_metrics=None,
        tuning=None,
        history=engine.history[:-1][:: len(engine.history) // _HISTORY_POINTS + 1] + engine.history[-1:],
        data=DataNotes(dict(dataset.statistics.row_counts.dropped), _imputed(dataset)),
        single_features=[],
        plane=None,
        notes=dataset.notes + _notes(engine, found),
        seconds=0,
        trained_at=datetime.now(UTC).isoformat(timespec="seconds"),
        weight_kind=dataset.weight_kind,
        method=standard_errors.method(engine, found),
        reference_class=classes[0] if scorer.family == "softmax" else None,
    )


def _measured(result: FitResult, engine: Engine, scorer: Scorer) -> FitResult:
    dataset = engine.dataset
    result = replace(result, train_metrics=_metrics(dataset, scorer, held_out=False)[0])
    if dataset.statistics.row_counts.holdout_rows:
        metrics, holdout = _metrics(dataset, scorer, held_out=True)
        result = replace(result, holdout_metrics=metrics, data=replace(result.data, unseen=dict(holdout.unseen)))
    if (sample := engine.sample or engine.draw(univariate.ROWS, rare_columns=False)) is None:
        return result
    rows = univariate.thinned(sample)
    return replace(
        result, single_features=univariate.single_features(dataset, rows), plane=univariate.plane(dataset, rows)
    )


def _metrics(dataset: Dataset, scorer: Scorer, held_out: bool) -> tuple[Metrics, Assessment]:
    assessment = dataset.blocks.aggregate(assess, scorer, held_out, dataset.read_spec.negative_rate)
    return summarise(assessment.sums, list(scorer.classes.values)), assessment


def _imputed(dataset: Dataset) -> dict[str, int]:
    spec, statistics = dataset.spec, dataset.statistics
    counts = {
        feature: int(n_missing)
        for feature, n_missing in zip(spec.numbers, statistics.n_missing, strict=True)
        if n_missing
    }
    missing = {
        feature: int(levels.rows[index])
        for feature, levels in zip(spec.categories, statistics.categories, strict=True)
        if (index := levels.values.index(MISSING).as_py()) >= 0
    }
    return {feature.name: count for feature, count in (counts | missing).items() if len(feature.columns) == 1}


def _notes(engine: Engine, found: Estimate) -> list[str]:
    dataset, notes = engine.dataset, list(found.notes)
    if dataset.spec.split is not None and not dataset.statistics.row_counts.holdout_rows:
        notes.append("The holdout has no rows, so there are no holdout metrics.")
    if not found.converged:
        notes.append(f"The fit did not converge: {_ADVICE[found.stop]}.")
        if extreme := term_names(dataset.encoder, engine.scales().heavy_tailed):
            notes.append(f"Extreme values may be why, in {listing(extreme)}. Leave out sentinels, or take logarithms.")
    return notes
