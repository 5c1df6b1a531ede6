"""Retraining: train a challenger, judge it, and record the decision. Any step may be cut short and run again."""

import logging
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter

from sparklr.checkpoints.folder import Checkpoints
from sparklr.lifecycle import records
from sparklr.lifecycle.findings import Findings
from sparklr.lifecycle.profile import PROFILE_FILE
from sparklr.lifecycle.records import Version
from sparklr.lifecycle.store import ChampionChanged, Run, Store, is_store, refuse_occupied
from sparklr.model import file
from sparklr.model.envelope import MODEL_FILE
from sparklr.model.fitted import Fitted
from sparklr.settings.retraining import RetrainSettings
from sparklr.solvers.run import Stop
from sparklr.storage.location import locate
from sparklr.workflows.data.holdout import as_moment
from sparklr.workflows.data.loading import Loaded, load
from sparklr.workflows.fit.constraints import limits_of
from sparklr.workflows.fit.fitting import checkpoints_for, fit_loaded
from sparklr.workflows.judging import Challenger, Champion, open_champion
from sparklr.workflows.models import REPORT_FILE, render_report
from sparklr.workflows.verdict import sections

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    version: Version
    findings: Findings
    current: Version | None  # in service now, which a rollback or a later run may have changed
    repeated: bool  # the run had been decided before this call


def retrain(data: Any, settings: RetrainSettings) -> Outcome:
    place = locate(settings.store)
    store = Store(place) if is_store(place) else None
    run = store.claimed(settings.run_id, settings.deciding) if store else None
    if store and run and (decision := run.decision()):
        return _outcome(store, run, decision, repeated=True)
    place.check_writable()
    refuse_occupied(place)
    champion = open_champion(store, store.current()) if store else None
    with load(data, _ending_at(settings, run.as_of if run else None)) as loaded:
        # Nothing is written until the settings have met the data, so that a mistake does not use up the id.
        limits_of(loaded, settings)
        as_of = _end_of(loaded)
        store = store or Store(place, create=True)
        run = store.claim(settings.run_id, settings.deciding, as_of)
        fitted = _fit(loaded, _ending_at(settings, as_of), champion, run)
        decision = _decide(store, run, Challenger(fitted, as_of, loaded, settings), champion)
    return _outcome(store, run, decision, repeated=False)


def _ending_at(settings: RetrainSettings, as_of: datetime | None) -> RetrainSettings:
    return settings if as_of is None else settings.model_copy(update={"as_of": as_of})


def _end_of(loaded: Loaded) -> datetime | None:
    """A holdout by id says nothing about time."""
    split = loaded.layout.split
    assert split is not None and split.holdout.end is not None
    return as_moment(split.holdout.end) if split.by == "time" else None


def _fit(loaded: Loaded, settings: RetrainSettings, champion: Champion | None, run: Run) -> Fitted:
    checkpoints = checkpoints_for(run.checkpoints, loaded, settings)
    fitted = fit_loaded(loaded, settings, champion.fitted.scorer if champion else None, checkpoints)
    if champion is None or fitted.result.converged or fitted.result.stop_reason == Stop.SEPARATED:
        return fitted
    # A champion can be a hopeless start, as after a change of units, and would then fail every run to come.
    log.info("Fitting again, this time not from the champion's coefficients.")
    checkpoints.clear()
    return fit_loaded(loaded, settings, None, checkpoints)


def _decide(store: Store, run: Run, challenger: Challenger, champion: Champion | None) -> Version:
    files = {MODEL_FILE: file.encode(challenger.fitted), PROFILE_FILE: records.encode(challenger.profile)}
    while True:
        findings, rival = challenger.judge(champion), champion.version.number if champion else None
        try:
            return run.finish(
                files | {REPORT_FILE: render_report(challenger.fitted, sections(findings, rival))},
                champion=rival,
                promote=findings.promote,
                reasons=findings.reasons,
                as_of=challenger.as_of,
                details=asdict(findings),
            )
        except ChampionChanged as change:
            log.info("Another version went into service meanwhile. Judging against that one.")
            champion = open_champion(store, change.current)


def _outcome(store: Store, run: Run, decision: Version, repeated: bool) -> Outcome:
    Checkpoints(run.checkpoints, "").clear(others_too=True)
    return Outcome(decision, TypeAdapter(Findings).validate_python(decision.details), store.current(), repeated)
