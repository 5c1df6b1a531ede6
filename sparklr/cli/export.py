from sparklr.cli.options import Reply, command_for
from sparklr.settings.applying import ExportSettings
from sparklr.settings.reading import ModelChoice
from sparklr.storage.location import locate
from sparklr.workflows.export import export
from sparklr.workflows.lookup import provenance
from sparklr.workflows.models import open_model


class _Settings(ExportSettings, ModelChoice):
    pass


@command_for("export", _Settings)
def command(settings: _Settings) -> Reply:
    """Write a model for MLlib, ONNX or Spark SQL."""
    fitted, version = open_model(settings.model, settings.version, settings.as_of)
    origin, output = provenance(version), str(locate(settings.output))
    export(fitted, settings)
    scorer = fitted.scorer
    record = {"to": settings.to, "output": output, "columns": scorer.spec.columns, "classes": scorer.classes.values}
    return Reply(f"Exported the model to {output}", record | origin)
