"""The commands that fit a model: train and retrain."""

import shlex

from sparklr.cli.flags import with_flags
from sparklr.cli.options import Reply, command_for
from sparklr.cli.store import service_text
from sparklr.report.text import brief, sections_text
from sparklr.settings.retraining import RetrainSettings
from sparklr.settings.training import TrainSettings
from sparklr.storage.location import redact

NOT_CONVERGED, REJECTED = 3, 4  # exit codes


@command_for("train", TrainSettings, spark=True, job=True, needed=("data", "model"))
def train_command(settings: TrainSettings) -> Reply:
    """Fit a model, and save it with its report.

    Flags override the job file. After a kill, the same command resumes from its last checkpoint.
    """
    from sparklr.model.outlining import outlined
    from sparklr.workflows.train import train

    fitted = train(settings.data, settings)
    result = fitted.result
    folder = shlex.quote(redact(settings.model or ""))
    more = f"For the coefficients and metrics, see the model's report.html, or run: sparklr show {folder}"
    text = brief(outlined(fitted), more, with_flags)
    return Reply(text, vars(result), 0 if result.converged else NOT_CONVERGED)


@command_for("retrain", RetrainSettings, spark=True, job=True, needed=("data",))
def retrain_command(settings: RetrainSettings) -> Reply:
    """Train a challenger, judge it, and promote it or not.

    It goes into service unless it is worse than the current model, or the data has broken since that one was
    trained. Needs --features, and a holdout by --time or --id. The same --run-id resumes a run that was cut
    short, or repeats its decision.
    """
    from sparklr.workflows.retrain import retrain
    from sparklr.workflows.retrain_report import sections

    outcome = retrain(settings.data, settings)
    result = outcome.result(settings.store)
    decided = "promoted" if result.promoted else "held" if result.passed else "rejected"
    headline = f"Version {result.version} was {decided}"
    headline += " by an earlier attempt at this run. Nothing has changed." if result.repeated else "."
    if result.accept:
        headline += f" To put it in service: {result.accept}"
    details = sections_text(
        sections(outcome.findings, result.champion, settings.promote, most_features=10), wording=with_flags
    )
    code = REJECTED if settings.fail_on_reject and not result.passed else 0
    return Reply(f"{details}\n\n{headline}\n{service_text(outcome.current)}", vars(result), code)
