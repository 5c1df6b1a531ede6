"""From the settings to a fit of rows that are loaded, and to the checkpoints that belong to it."""

import hashlib
import logging
from dataclasses import replace

from sparklr.checkpoints import released_names
from sparklr.checkpoints.folder import Checkpoints
from sparklr.glm.dataset import Dataset
from sparklr.glm.fit import fit
from sparklr.glm.plan import SolverOptions
from sparklr.glm.problem import Problem
from sparklr.model.fitted import FittedModel
from sparklr.model.scorer import Scorer
from sparklr.report.facts import cautions
from sparklr.settings.reading import DataSettings
from sparklr.settings.training import FitSettings
from sparklr.storage.location import Location
from sparklr.workflows.data.prior import definition
from sparklr.workflows.threads import one_blas_thread

log = logging.getLogger(__name__)


@one_blas_thread()
def fit_dataset(
    dataset: Dataset,
    settings: FitSettings,
    warm_start: Scorer | None = None,
    checkpoints: Checkpoints | None = None,
    measured: bool = True,
) -> FittedModel:
    """The settings that decide how rows are read and encoded must be those that ``dataset`` was loaded with."""
    problem, options = settings.as_a(Problem), settings.as_a(SolverOptions)
    model = fit(dataset, problem, options, warm_start, checkpoints, measured, exact_posterior=settings.makes_a_prior)
    if model.posterior is not None:
        model = replace(model, posterior=replace(model.posterior, definition=definition(settings)))
    for caution in cautions(model.result):
        if caution not in dataset.notes:
            log.warning("%s", caution)
    return model


def checkpoints_for(folder: Location, dataset: Dataset, settings: FitSettings) -> Checkpoints:
    """Checkpoints belong to these rows, wherever those were read from, and to every setting that shapes the path."""
    neutral = {*DataSettings.model_fields, "max_iter", "threshold", "std_errors", "cluster", "prior"}
    shaping = {name: getattr(settings, name) for name in FitSettings.model_fields if name not in neutral}
    # Defaults are left out, so that a release may add a setting between a kill and the resume.
    given = {name: shaping[name] for name in sorted(shaping) if settings.given(name)}
    if dataset.spec.split and not dataset.spec.split.holds_out:
        given["refit"] = True
    if dataset.prior is not None:
        given["prior"] = hashlib.sha256(dataset.prior.coef.tobytes()).hexdigest(), dataset.prior.posterior.weight
    identity = dataset.blocks.fingerprint, dataset.read_spec.kinds, given
    checkpoints = Checkpoints(folder, hashlib.sha256(repr(identity).encode()).hexdigest())
    if checkpoints.only_others_exist() and given.keys() <= set(released_names.SETTINGS):
        earlier = Checkpoints(
            folder, released_names.fingerprint(dataset.blocks, dataset.spec, dataset.encoder, shaping)
        )
        return checkpoints if earlier.only_others_exist() else earlier
    return checkpoints
