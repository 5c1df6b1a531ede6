"""The show command. It is kept apart from the others that read a model, as it starts faster without SciPy."""

from sparklr.cli.flags import with_flags
from sparklr.cli.options import Reply, command_for
from sparklr.model.io import results
from sparklr.report.text import summary
from sparklr.settings.base import setting
from sparklr.settings.reading import ModelChoice
from sparklr.workflows.lookup import find_model, provenance


class _Settings(ModelChoice):
    terms: int = setting(40, "How many coefficients to print, the largest first if not all fit; 0 for all.", "N", ge=0)


@command_for("show", _Settings, argument="model")
def show_command(settings: _Settings) -> Reply:
    """Print a model's coefficients and how its fit went."""
    file = find_model(settings.model, settings.version, settings.as_of)
    result, coefficients = results(file.content, file.place)
    return Reply(
        summary(result, coefficients, settings.terms or None, with_flags), vars(result) | provenance(file.version)
    )
