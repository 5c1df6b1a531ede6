from sparklr.cli.options import Reply, command_for
from sparklr.metrics.summary import Metrics
from sparklr.report import cells
from sparklr.report.facts import Section
from sparklr.report.text import metrics_text, sections_text
from sparklr.settings.applying import EvaluateSettings
from sparklr.settings.reading import ModelChoice
from sparklr.workflows.lookup import provenance
from sparklr.workflows.models import open_model


class _Settings(EvaluateSettings, ModelChoice):
    pass


@command_for("evaluate", _Settings, spark=True, job=True, needed=("data",))
def command(settings: _Settings) -> Reply:
    """Measure a model on labelled data."""
    from sparklr.workflows.evaluate import evaluate

    fitted, version = open_model(settings.model, settings.version, settings.as_of)
    origin = provenance(version)
    metrics = evaluate(fitted, settings.data, settings)
    text = metrics_text(metrics)
    if settings.segment is not None:
        text += f"\n\n{sections_text([_section(settings.segment, metrics.segments)])}"
    return Reply(text, vars(metrics) | origin)


def _section(column: str, segments: dict[str, Metrics], most: int = 30) -> Section:
    """One model's metrics in each segment. Rate and forecast are of the positive class or, of more, the last."""
    rows = []
    for level, one in list(segments.items())[:most]:
        last = one.per_class[-1]
        values = (one.log_loss, one.auc, last.weight / one.weight, last.mean_probability, one.calibration_error)
        rows.append([level, cells.count(one.rows), *map(cells.decimal, values)])
    note = [f"The {most} largest of {len(segments):,} are shown; --json has them all."] * (len(segments) > most)
    return Section(f"By {column}", note, ["", "Rows", "Log-loss", "AUC", "Rate", "Forecast", "Calibration error"], rows)
