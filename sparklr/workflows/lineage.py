"""Choosing the prior of an incremental run.

Each model records the time at which its training rows end, and a run reads on from its prior's. That is all the
state there is, so a retry, a rejection or a rollback can neither skip a row nor count one twice.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from sparklr.glm.dataset import Dataset
from sparklr.glm.prior import TooFewNewRows, UnusablePrior
from sparklr.lifecycle.store import Store
from sparklr.model.fitted import FittedModel
from sparklr.settings.retraining import RetrainSettings
from sparklr.workflows.data.holdout import as_text
from sparklr.workflows.data.loading import load
from sparklr.workflows.data.prior import end_of
from sparklr.workflows.models import given_model
from sparklr.workflows.validation import Champion, judged_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunRows:
    dataset: Dataset
    prior: int | None = None  # the version that stands for the earlier rows
    warnings: tuple[str, ...] = ()


@contextmanager
def load_run(data: Any, settings: RetrainSettings, store: Store | None, champion: Champion | None) -> Iterator[RunRows]:
    """Load the rows after the champion's or, if those are too few, after those of the prior that it had in turn."""
    warnings: tuple[str, ...] = ()
    for number, model in _ancestors(store, champion, settings) if store and champion and settings.incremental else ():
        with ExitStack() as stack:
            try:
                if end_of(model) is None:
                    raise UnusablePrior("It was not trained by `time`.")
                dataset = stack.enter_context(load(data, settings, settings.segment, prior=model))
            except TooFewNewRows as error:
                log.info("Going back from version %d. %s", number, error)
                continue
            except UnusablePrior as error:
                warnings = (f"The whole window was fitted, as version {number} cannot be the prior. {error}",)
                log.warning("%s", *warnings)
                break
            yield RunRows(dataset, number, _unlabelled(dataset, settings))
            return
    with load(data, settings, settings.segment, prior=given_model(settings.prior)) as dataset:
        yield RunRows(dataset, None, warnings + _unlabelled(dataset, settings))


def _ancestors(store: Store, champion: Champion, settings: RetrainSettings) -> Iterator[tuple[int, FittedModel]]:
    version = champion.version
    yield version.number, champion.fitted
    while (number := version.details.get("prior")) is not None:
        version = store.pick(number)
        # A backfill need not open the many versions that came after it.
        if not (settings.as_of and version.as_of and version.as_of >= settings.as_of):
            yield number, judged_model(store, version)


def _unlabelled(dataset: Dataset, settings: RetrainSettings) -> tuple[str, ...]:
    count, split = dataset.statistics.row_counts.dropped["no label"], dataset.spec.split
    if not (count and settings.incremental and split and split.train.end) or settings.label_delay:
        return ()
    return (
        f"{count:,} rows have no label, and those before {as_text(split.train.end)} will not be read again. If labels "
        "arrive late, set `label_delay`.",
    )
