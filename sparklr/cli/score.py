from sparklr.cli.options import Reply, command_for
from sparklr.settings.applying import ScoreSettings
from sparklr.settings.reading import ModelChoice
from sparklr.storage.location import locate
from sparklr.workflows.lookup import provenance
from sparklr.workflows.models import open_model


class _Settings(ScoreSettings, ModelChoice):
    pass


@command_for("score", _Settings, spark=True, job=True, needed=("data",))
def command(settings: _Settings) -> Reply:
    """Predict each row, and write Parquet.

    The output has every row and column of the data, with `prediction` and `probability` added.
    """
    from sparklr.workflows.score import score

    fitted, version = open_model(settings.model, settings.version, settings.as_of)
    origin, output = provenance(version), str(locate(settings.output))
    counts = score(fitted, None if version is None else version.number, locate(settings.model), settings)
    record = vars(counts) | {"classes": fitted.scorer.classes.values, "output": output} | origin
    return Reply(f"Scored {counts.rows:,} rows into {output}", record)
