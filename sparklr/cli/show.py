"""The show command. It is kept apart from the others that read a model, as it starts faster without SciPy."""

from sparklr.cli.flags import with_flags
from sparklr.cli.options import Reply, command_for
from sparklr.model.io import read_outlined
from sparklr.report.text import MOST_ROWS, summary
from sparklr.settings.base import setting
from sparklr.settings.reading import ModelChoice
from sparklr.workflows.lookup import find_model, provenance


class _Settings(ModelChoice):
    terms: int = setting(
        MOST_ROWS, "The most coefficients under each feature, the largest if not all fit; 0 for all.", "N", ge=0
    )


@command_for("show", _Settings, argument="model")
def show_command(settings: _Settings) -> Reply:
    """Print a model's features, their coefficients, and how its fit went."""
    file = find_model(settings.model, settings.version, settings.as_of)
    model = read_outlined(file.content, file.place)
    if model is None:  # an older file has no outline
        from sparklr.model.file import decode
        from sparklr.model.outlining import outlined

        model = outlined(decode(file.content, file.place))
    return Reply(summary(model, settings.terms or None, with_flags), vars(model.result) | provenance(file.version))
