"""Scoring rows with a model: into a DataFrame, or into a folder of Parquet files."""

import logging
import posixpath
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql.types import NullType

from sparklr.errors import InputError, listing, type_name
from sparklr.model.explanation import Explainer, Reasons
from sparklr.model.feed import BROKEN, Counts, faults, warn_of_faults
from sparklr.model.fitted import FittedModel
from sparklr.settings.applying import ScoreSettings
from sparklr.spark.scoring.frames import scored
from sparklr.spark.scoring.output import write_scores
from sparklr.spark.scoring.partitions import check_spellings, in_path
from sparklr.spark.scoring.plan import ScoringPlan
from sparklr.spark.selection import Selection
from sparklr.spark.session import is_frame
from sparklr.storage.location import Location, locate
from sparklr.workflows.data.binding import check_columns, open_for
from sparklr.workflows.score_folder import (
    check_apart,
    check_folder,
    check_output,
    check_partitions,
    publishing,
    publishing_partitions,
    resolved,
)

log = logging.getLogger(__name__)

_MOST_FAULTS = 5


def transform(fitted: FittedModel, frame: Any) -> DataFrame:
    if not is_frame(frame):
        raise InputError(
            f"`transform` takes a Spark DataFrame, not {type_name(frame)}. For local rows, use `predict_proba`."
        )
    selection = Selection(frame)
    selection = check_columns(fitted, selection)
    if empty := [name for name in fitted.scorer.spec.columns if selection.field(name).dataType == NullType()]:
        log.warning("Every value of %s is null.", listing(empty))
    rows = scored(ScoringPlan(fitted, selection))
    return rows.finished(rows.frame)


def score(fitted: FittedModel, version: int | None, model: Location, settings: ScoreSettings) -> Counts:
    """Write the scores. ``model`` is where the model was read from, and ``version`` its number if that is a store."""
    assert settings.data is not None
    folder = resolved(locate(settings.output))
    check_apart(folder, [locate(settings.data)], model)
    if settings.partition_by:
        check_folder(folder)
    else:
        check_output(folder, settings.overwrite)
    selection = open_for(fitted, settings.data, settings, copied=True)
    assert isinstance(selection, Selection)
    selection = check_columns(fitted, selection)
    if folder.exists():
        # A glob or a catalog table does not say by its name where its files are.
        check_apart(folder, [locate(unquote(uri)) for uri in selection.frame.inputFiles()], model)
    if not folder.is_local:
        check_apart(folder, _on_default_file_system(settings.data, selection), model)
    plan, publication = _planned(fitted, version, selection, folder, settings)
    with publication as staged:
        counts = write_scores(plan, staged)
        if not settings.force and (problems := faults(fitted, counts, BROKEN)):
            raise InputError(
                f"{' '.join(problems[:_MOST_FAULTS])} The feed looks broken, so {folder} is left as it was. "
                "Pass `force=True` to score it anyway."
            )
    warn_of_faults(fitted, counts)
    if not fitted.scorer.imputes:
        counts.imputed.clear()
    _announce(fitted, counts)
    return counts


def _planned(
    fitted: FittedModel, version: int | None, selection: Selection, folder: Location, settings: ScoreSettings
) -> tuple[ScoringPlan, AbstractContextManager[Location]]:
    """Return what to write, and what puts it in its place."""
    if settings.keep is None:
        plan = ScoringPlan(fitted, selection, version).into(folder)
    else:
        keys = [*settings.partition_by, *(name for name, _ in in_path(folder))]
        plan = ScoringPlan.keeping(fitted, selection, version, settings.keep, keys).into(folder)
    if settings.explain is not None:
        plan = replace(plan, reasons=Reasons(Explainer.of(fitted), settings.explain))
    if not settings.partition_by:
        check_spellings(selection, [folder])
        return plan, publishing(folder, settings.overwrite)
    plan, partitions = plan.partitioned(settings.partition_by)
    check_spellings(selection, (folder / partition for partition in partitions))
    check_partitions(folder, partitions, settings.overwrite)
    if len(partitions) == 1:
        return plan.within_partition(), publishing(folder / partitions[0], settings.overwrite)
    return plan, publishing_partitions(folder, partitions, settings.overwrite)


def _on_default_file_system(data: str, selection: Selection) -> list[Location]:
    """Return the place that a plain path led to, if that is not on the driver's disk."""
    if not (given := locate(data)).is_local or given.exists():
        return []
    ending = "/" + posixpath.normpath(data).strip("/") + "/"
    for file in (locate(unquote(uri)) for uri in selection.frame.inputFiles()[:1]):
        if (start := file.path.rfind(ending)) >= 0:
            return [Location(file.address, file.path[: start + len(ending) - 1])]
    return []


def _announce(fitted: FittedModel, counts: Counts) -> None:
    if counts.unscorable:
        value = "an infinite value" if fitted.scorer.imputes else "a missing or infinite value"
        if any(check.bound is not None for check in fitted.scorer.checks):
            value += ", a number that a log or a square root cannot take"
        log.warning(
            "%s rows have %s, an unusable vector or no offset. Their scores are null.", f"{counts.unscorable:,}", value
        )
    if counts.imputed:
        shown = ", ".join(f"{count:,} of {name!r}" for name, count in counts.imputed.most_common(_MOST_FAULTS))
        log.info("Imputed missing values: %s%s.", shown, ", and others" * (len(counts.imputed) > _MOST_FAULTS))
    if counts.withheld:
        log.info("%s rows have no prediction, as no class reaches the threshold.", f"{counts.withheld:,}")
    for column, count in counts.unseen.items():
        log.info("Rows with a level of %r that the model never saw: %s.", column, f"{count:,}")
