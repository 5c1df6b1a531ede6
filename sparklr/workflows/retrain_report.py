"""A retraining run's findings as report sections, for both the terminal and the version's report.html."""

from collections.abc import Iterator
from dataclasses import astuple

from sparklr.lifecycle.checks import Check
from sparklr.lifecycle.drift import Drift
from sparklr.lifecycle.findings import Findings
from sparklr.lifecycle.segments import SegmentScores
from sparklr.report import cells
from sparklr.report.facts import Section

_METRICS = {
    "log_loss": "Log-loss",
    "auc": "AUC",
    "average_precision": "Average precision",
    "accuracy": "Accuracy",
    "calibration_error": "Calibration error",
}


def sections(
    findings: Findings, champion: int | None, promote: bool = True, most_features: int | None = None
) -> list[Section]:
    parts = [_decision(findings, champion, promote)]
    if findings.challenger_metrics.rows:
        parts.append(_comparison(findings))
    if findings.segments:
        parts.append(_segments(findings.segments[:most_features]))
    return parts if findings.drift is None else [*parts, *_drift(findings.drift, most_features)]


def _decision(findings: Findings, champion: int | None, promote: bool) -> Section:
    against = "with no model in service" if champion is None else f"against version {champion}"
    decided = "Rejected" if not findings.passed else "Promoted" if promote else "Passed, and held,"
    lines = [f"{_state(check)}: {check.reason}" for check in findings.checks]
    if findings.prior is not None:
        lines.append(f"It trained on {findings.training.rows:,} new rows, with version {findings.prior} as its prior.")
    if findings.refit:
        lines.append(f"It was then fitted again on {findings.refit.rows:,} rows, the holdout's among them.")
    return Section(f"{decided} {against}", lines)


def _state(check: Check) -> str:
    if not check.passed:
        return "FAILED"
    return "ALLOWED" if check.allowed else "Partly skipped" if check.skipped else "Passed"


def _segments(segments: list[SegmentScores]) -> Section:
    rows = [[one.segment, cells.count(one.weight), *map(cells.decimal, astuple(one)[2:])] for one in segments]
    return Section("Segments", (), ["", "Weight", "Rate", "Forecast", "Champion's", "Log-loss", "Champion's"], rows)


def _comparison(findings: Findings) -> Section:
    models = {"Challenger": findings.challenger_metrics, "Champion": findings.champion_metrics}
    scores = {name: one for name, one in models.items() if one is not None}
    rows = [[text, *(cells.decimal(getattr(one, name)) for one in scores.values())] for name, text in _METRICS.items()]
    which = "rows that neither model trained on" if len(scores) == 2 else "holdout rows"
    return Section(f"On {findings.challenger_metrics.rows:,} {which}", (), ["", *scores], rows)


def _drift(drift: Drift, most_features: int | None) -> Iterator[Section]:
    lines = [f"Warning: {alert.message}" for alert in drift.warnings] or ["Nothing to warn of."]
    yield Section("Drift since the champion's training", lines)
    if drift.label_rate:
        predicted = (
            {one.label: f"{one.predicted:.1%}" for one in drift.calibration.classes} if drift.calibration else {}
        )
        rates = [
            [str(rate.label), f"{rate.before:.1%}", f"{rate.now:.1%}", predicted.get(rate.label, cells.UNDEFINED)]
            for rate in drift.label_rate[:most_features]
        ]
        yield Section("Label rate", (), ["Class", "Before", "Now", "Champion's forecast"], rates)
    if drift.features:
        rows = [
            [one.feature, f"{one.psi:.3f}", *(f"{x:.1%}" for x in (one.missing_before, one.missing_now, one.new_share))]
            for one in drift.features[:most_features]
        ]
        yield Section("Drift by feature", (), ["Feature", "PSI", "Missing before", "Missing now", "New levels"], rows)
