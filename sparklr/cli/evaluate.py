from sparklr.cli.options import Reply, command_for
from sparklr.report.text import metrics_text
from sparklr.settings.applying import EvaluateSettings
from sparklr.settings.reading import ModelChoice
from sparklr.workflows.finding import provenance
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
    return Reply(metrics_text(metrics), vars(metrics) | origin)
