"""Retraining: train a challenger, validate it, and record the decision. Any step may be cut short and run again."""

import logging
import shlex
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta
from functools import cache, partial
from typing import Any

from pydantic import TypeAdapter

from sparklr.checkpoints.folder import Checkpoints
from sparklr.glm.constraints import bounds_of
from sparklr.glm.dataset import Dataset
from sparklr.glm.prior import Prior
from sparklr.glm.problem import Problem
from sparklr.lifecycle import records
from sparklr.lifecycle.checks import Check
from sparklr.lifecycle.drift import Drift
from sparklr.lifecycle.findings import Findings, Scores, Training, select_fields
from sparklr.lifecycle.profile import PROFILE_FILE
from sparklr.lifecycle.records import Version
from sparklr.lifecycle.segments import SegmentScores
from sparklr.lifecycle.store import ChampionChanged, ClaimedRun, Store, is_store, refuse_occupied
from sparklr.model import file
from sparklr.model.fitted import FittedModel
from sparklr.model.io import MODEL_FILE
from sparklr.settings.retraining import RetrainSettings
from sparklr.solvers.run import Stop
from sparklr.storage.location import locate, redact
from sparklr.tables.arrow import ArrowTable, is_local
from sparklr.workflows.data.holdout import as_moment
from sparklr.workflows.data.loading import load
from sparklr.workflows.fitting import checkpoints_for, fit_dataset
from sparklr.workflows.lineage import load_run
from sparklr.workflows.models import REPORT_FILE, render_report
from sparklr.workflows.opening import session_for
from sparklr.workflows.retrain_report import sections
from sparklr.workflows.validation import JUDGED_FILE, Challenger, Champion, open_champion

log = logging.getLogger(__name__)

_REFIT_FAILED = "The refit did not converge, so the version holds the model that was judged."


@dataclass(frozen=True)
class RetrainResult:
    """A run's result, with the fields of ``retrain --json``."""

    promoted: bool
    passed: bool  # every check; with `promote` off, such a version is held
    version: int
    current: int | None
    current_age_days: float | None
    current_as_of: datetime | None
    champion: int | None
    run_id: str
    as_of: datetime | None
    repeated: bool
    reasons: list[str]
    accept: str | None  # the command that puts this version in service, if it is not there
    checks: list[Check]
    training: Training
    challenger_metrics: Scores
    champion_metrics: Scores | None
    drift: Drift | None
    warnings: list[str]
    segments: list[SegmentScores]
    prior: int | None
    refit: Training | None

    def __repr__(self) -> str:
        names = ("version", "promoted", "passed", "current", "reasons")
        return f"RetrainResult({', '.join(f'{name}={getattr(self, name)!r}' for name in names)}, ...)"


@dataclass(frozen=True)
class Outcome:
    version: Version
    findings: Findings
    current: Version | None  # in service now, which a rollback or a later run may have changed
    repeated: bool  # the run had been decided before this call

    def result(self, store: str) -> RetrainResult:
        version, current = self.version, self.current
        served = version.promoted or (current is not None and current.number == version.number)
        accept = f"sparklr promote --store {shlex.quote(redact(store))} --version {version.number}"
        return RetrainResult(
            promoted=version.promoted,
            passed=self.findings.passed,
            version=version.number,
            current=current.number if current else None,
            current_age_days=current.age_days if current else None,
            current_as_of=current.as_of if current else None,
            champion=version.champion,
            run_id=version.run_id,
            as_of=version.as_of,
            repeated=self.repeated,
            reasons=list(version.reasons),
            accept=None if served else accept,
            **{name: value for name, value in vars(self.findings).items() if name != "rows_before"},
        )


def retrain(data: Any, settings: RetrainSettings) -> Outcome:
    session_for(data)
    # A stream of batches can be read only once.
    data = ArrowTable.of(data) if is_local(data) else data
    place = locate(settings.store)
    store = Store(place) if is_store(place) else None
    run = store.claimed(settings.run_id, settings.deciding) if store else None
    if store and run and (decision := run.decision()):
        return _outcome(store, run, decision, repeated=True)
    place.check_writable()
    refuse_occupied(place)
    while True:
        champion = open_champion(store, store.current()) if store else None
        with load_run(data, _ending_at(settings, run.as_of if run else None), store, champion) as rows:
            # Nothing is written until the settings have met the data, so that a mistake does not use up the id.
            bounds_of(dataset := rows.dataset, settings.as_a(Problem))
            as_of = _end_of(dataset, settings)
            store = store or Store(place, create=True)
            run = store.claim(settings.run_id, settings.deciding, as_of)
            settled = _ending_at(settings, as_of)
            fitted = _fit(dataset, settled, champion.fitted if champion else None, run)
            challenger = Challenger(fitted, as_of, dataset, settings, rows.prior, rows.warnings, rows.rows_before)
            refit = cache(partial(_refit, data, settled, fitted, dataset.prior, run))
            try:
                return _outcome(store, run, _decide(store, run, challenger, champion, refit), repeated=False)
            except ChampionChanged:
                # The prior may have been rolled back, and must not return to service inside this model.
                log.info("Another version went into service meanwhile. Starting again from that one.")


def _ending_at(settings: RetrainSettings, as_of: datetime | None) -> RetrainSettings:
    return settings if as_of is None else settings.model_copy(update={"as_of": as_of})


def _end_of(dataset: Dataset, settings: RetrainSettings) -> datetime | None:
    """A holdout by id says nothing about time."""
    split = dataset.spec.split
    assert split is not None and split.holdout.end is not None
    if split.by == "id":
        return None
    return settings.as_of or as_moment(split.holdout.end) + (settings.label_delay or timedelta())


def _fit(dataset: Dataset, settings: RetrainSettings, start: FittedModel | None, run: ClaimedRun) -> FittedModel:
    checkpoints = checkpoints_for(run.checkpoints, dataset, settings)
    fitted = fit_dataset(dataset, settings, start.scorer if start else None, checkpoints)
    if start is None or dataset.prior or fitted.result.converged or fitted.result.stop_reason == Stop.SEPARATED:
        return fitted
    # A champion can be a hopeless start, as after a change of units, and would then fail every run to come.
    log.info("Fitting again, this time not from the champion's coefficients.")
    checkpoints.clear()
    return fit_dataset(dataset, settings, None, checkpoints)


def _refit(
    data: Any, settings: RetrainSettings, judged: FittedModel, prior: Prior | None, run: ClaimedRun
) -> FittedModel:
    log.info("Fitting again, with the holdout's rows too.")
    with load(data, settings, whole=True, prior=prior.model if prior else None) as dataset:
        return _fit(dataset, settings, judged, run)


def _decide(
    store: Store, run: ClaimedRun, challenger: Challenger, champion: Champion | None, refit: Callable[[], FittedModel]
) -> Version:
    judged, wanted = file.encode(challenger.fitted), challenger.settings.promote
    while True:
        findings, profile = challenger.validate(champion)
        against = champion.version.number if champion else None
        served, models = challenger.fitted, {MODEL_FILE: judged}
        if findings.passed and challenger.settings.refit:
            if refit().result.converged or not served.result.converged:
                served, findings = refit(), replace(findings, refit=select_fields(Training, refit().result))
                models = {MODEL_FILE: file.encode(served), JUDGED_FILE: judged}
            else:
                findings = replace(findings, warnings=[*findings.warnings, _REFIT_FAILED])
        report = render_report(served, sections(findings, against, wanted))
        try:
            return run.finish(
                {**models, PROFILE_FILE: records.encode(profile, indent=None), REPORT_FILE: report},
                champion=against,
                promote=findings.passed and wanted,
                held=findings.passed and not wanted,
                reasons=findings.reasons,
                as_of=challenger.as_of,
                details=asdict(findings),
            )
        except ChampionChanged as change:
            if challenger.settings.incremental:
                raise
            log.info("Another version went into service meanwhile. Judging against that one.")
            champion = open_champion(store, change.current)


def _outcome(store: Store, run: ClaimedRun, decision: Version, repeated: bool) -> Outcome:
    Checkpoints(run.checkpoints, "").clear(others_too=True)
    return Outcome(decision, TypeAdapter(Findings).validate_python(decision.details), store.current(), repeated)
