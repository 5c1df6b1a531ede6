"""Training: check, load, fit, publish."""

import logging
from typing import Any

from sparklr.model.fitted import FittedModel
from sparklr.model.scorer import Scorer
from sparklr.settings.training import TrainSettings
from sparklr.solvers.run import Stop
from sparklr.storage.location import locate
from sparklr.workflows.data.loading import load
from sparklr.workflows.fitting import checkpoints_for, fit_dataset
from sparklr.workflows.models import check_destination, given_model, open_model, save_model
from sparklr.workflows.opening import session_for

log = logging.getLogger(__name__)


def train(data: Any, settings: TrainSettings) -> FittedModel:
    session_for(data)
    destination = None if settings.model is None else locate(settings.model)
    folder = locate(settings.checkpoint_dir) if settings.checkpoint_dir else destination and destination / "checkpoints"
    if destination is not None:
        check_destination(destination, settings.overwrite)
    if folder is not None:
        folder.check_writable()
    warm_start = _scorer(settings.warm_start)
    prior = given_model(settings.prior)
    if prior is not None and "label" not in settings.model_fields_set:
        settings = settings.model_copy(update={"label": prior.read_spec.label})
    with load(data, settings, prior=prior) as dataset:
        checkpoints = None if folder is None else checkpoints_for(folder, dataset, settings)
        fitted = fit_dataset(dataset, settings, warm_start, checkpoints)
    if destination is not None:
        save_model(fitted, destination, settings.overwrite)
        log.info("Saved the model and its report in %s.", destination)
    # A fit that ran out of iterations can be taken further by running it again with more.
    if checkpoints is not None and fitted.result.stop_reason != Stop.MAX_ITER:
        checkpoints.clear(others_too=settings.checkpoint_dir is None)
    return fitted


def _scorer(warm_start: Any) -> Scorer | None:
    if warm_start is None or isinstance(warm_start, Scorer):
        return warm_start
    return open_model(warm_start)[0].scorer
