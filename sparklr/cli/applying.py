"""The commands that use a saved model: score, evaluate and export."""

from typing import Any

from sparklr.cli.options import Reply, command_for
from sparklr.metrics.summary import Metrics
from sparklr.model.fitted import FittedModel
from sparklr.report import cells
from sparklr.report.facts import Section
from sparklr.report.text import metrics_text, sections_text
from sparklr.settings.applying import EvaluateSettings, ExportSettings, ScoreSettings
from sparklr.settings.reading import ModelChoice
from sparklr.storage.location import locate
from sparklr.workflows.lookup import provenance
from sparklr.workflows.models import open_model


class _ScoreSettings(ScoreSettings, ModelChoice):
    pass


@command_for("score", _ScoreSettings, spark=True, job=True, needed=("data",))
def score_command(settings: _ScoreSettings) -> Reply:
    """Predict each row, and write Parquet.

    The output has every row of the data, and every column or those of --keep, with
    `prediction` and `probability` added.
    """
    from sparklr.workflows.score import score

    fitted, origin = _open(settings)
    output = str(locate(settings.output))
    counts = score(fitted, origin.get("version"), locate(settings.model), settings)
    record = vars(counts) | {"classes": fitted.scorer.classes.values, "output": output} | origin
    return Reply(f"Scored {counts.rows:,} rows into {output}", record)


class _EvaluateSettings(EvaluateSettings, ModelChoice):
    pass


@command_for("evaluate", _EvaluateSettings, spark=True, job=True, needed=("data",))
def evaluate_command(settings: _EvaluateSettings) -> Reply:
    """Measure a model on labelled data."""
    from sparklr.workflows.evaluate import evaluate

    fitted, origin = _open(settings)
    metrics = evaluate(fitted, settings.data, settings)
    text = metrics_text(metrics)
    if settings.segment is not None:
        text += f"\n\n{sections_text([_section(settings.segment, metrics.segments)])}"
    return Reply(text, vars(metrics) | origin)


def _section(column: str, segments: dict[str, Metrics], most: int = 30) -> Section:
    """Tabulate the metrics by segment. The rate and the forecast are of the positive class, or else the last."""
    rows = []
    for level, one in list(segments.items())[:most]:
        last = one.per_class[-1]
        values = (one.log_loss, one.auc, last.weight / one.weight, last.mean_probability, one.calibration_error)
        rows.append([level, cells.count(one.rows), *map(cells.decimal, values)])
    note = [f"The {most} largest of {len(segments):,} are shown; --json has them all."] * (len(segments) > most)
    return Section(f"By {column}", note, ["", "Rows", "Log-loss", "AUC", "Rate", "Forecast", "Calibration error"], rows)


class _ExportSettings(ExportSettings, ModelChoice):
    pass


@command_for("export", _ExportSettings)
def export_command(settings: _ExportSettings) -> Reply:
    """Write a model for MLlib, MLflow, ONNX or SQL."""
    from sparklr.workflows.export import export

    fitted, origin = _open(settings)
    output = str(locate(settings.output))
    export(fitted, settings)
    scorer = fitted.scorer
    record = {"to": settings.to, "output": output, "columns": scorer.spec.columns, "classes": scorer.classes.values}
    return Reply(f"Exported the model to {output}", record | origin)


def _open(choice: ModelChoice) -> tuple[FittedModel, dict[str, Any]]:
    fitted, version = open_model(choice.model, choice.version, choice.as_of)
    return fitted, provenance(version)
