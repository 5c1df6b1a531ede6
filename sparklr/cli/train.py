from sparklr.cli.options import Reply, command_for
from sparklr.report.text import summary
from sparklr.settings.training import TrainSettings

NOT_CONVERGED = 3


@command_for("train", TrainSettings, spark=True, job=True, needed=("data", "model"))
def command(settings: TrainSettings) -> Reply:
    """Fit a model, and save it with its report.

    Flags override the job file. After a kill, the same command resumes from its last checkpoint.
    """
    from sparklr.workflows.train import train

    fitted = train(settings.data, settings)
    result = fitted.result
    return Reply(summary(result, fitted.coefficients), vars(result), 0 if result.converged else NOT_CONVERGED)
