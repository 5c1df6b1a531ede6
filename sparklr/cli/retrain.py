from sparklr.cli.options import Reply, command_for
from sparklr.cli.service import service_record, service_text
from sparklr.report.text import sections_text
from sparklr.settings.retraining import RetrainSettings
from sparklr.workflows.verdict import sections

REJECTED = 4


@command_for("retrain", RetrainSettings, spark=True, job=True, needed=("data",))
def command(settings: RetrainSettings) -> Reply:
    """Train a challenger, judge it, and promote it or not.

    It goes into service unless it is worse than the current model. Needs --features, and a holdout by --time
    or --id. The same --run-id resumes a run that was cut short, or repeats its decision.
    """
    from sparklr.workflows.retrain import retrain

    outcome = retrain(settings.data, settings)
    version = outcome.version
    headline = f"Version {version.number} was {'promoted' if version.promoted else 'rejected'}"
    headline += " by an earlier attempt at this run. Nothing has changed." if outcome.repeated else "."
    details = sections_text(sections(outcome.findings, version.champion, most_features=10))
    record = {
        "promoted": version.promoted,
        "version": version.number,
        **service_record(outcome.current),
        "champion": version.champion,
        "run_id": version.run_id,
        "as_of": version.as_of,
        "repeated": outcome.repeated,
        "reasons": version.reasons,
        **vars(outcome.findings),
    }
    code = REJECTED if settings.fail_on_reject and not version.promoted else 0
    return Reply(f"{details}\n\n{headline}\n{service_text(outcome.current)}", record, code)
