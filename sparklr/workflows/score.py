"""Scoring rows with a model: into a DataFrame, or into a folder of Parquet files."""

import logging
import posixpath
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql.types import NullType

from sparklr.errors import InputError, listing, type_name
from sparklr.model.feed import BROKEN, Counts, faults, warn_of_faults
from sparklr.model.fitted import FittedModel
from sparklr.settings.applying import ScoreSettings
from sparklr.spark.scoring.frames import scored
from sparklr.spark.scoring.output import VERSION_COLUMN, write_scores
from sparklr.spark.scoring.partition import check_partition, partition_values
from sparklr.spark.selection import Selection
from sparklr.spark.session import is_frame
from sparklr.storage.location import Location, locate
from sparklr.workflows.data.binding import check_columns, open_for
from sparklr.workflows.score_folder import check_apart, check_output, publishing, resolved

log = logging.getLogger(__name__)

_ADDED = ("prediction", "probability")
_MOST_FAULTS = 5


def transform(fitted: FittedModel, frame: Any) -> DataFrame:
    if not is_frame(frame):
        raise InputError(
            f"`transform` takes a Spark DataFrame, not {type_name(frame)}. For local rows, use `predict_proba`."
        )
    selection = Selection(frame)
    _check(fitted, selection, _ADDED)
    if empty := [name for name in fitted.scorer.spec.columns if selection.field(name).dataType == NullType()]:
        log.warning("Every value of %s is null.", listing(empty))
    rows = scored(fitted.scorer, fitted.read_spec.kinds, selection)
    return rows.finished(rows.frame)


def score(fitted: FittedModel, version: int | None, model: Location, settings: ScoreSettings) -> Counts:
    """``model`` is where the model was read from, and ``version`` its number if that is a store."""
    assert settings.data is not None
    folder = resolved(locate(settings.output))
    check_apart(folder, [locate(settings.data)], model)
    check_output(folder, settings.overwrite)
    selection = open_for(fitted, settings.data, settings, copied=True)
    assert isinstance(selection, Selection)
    _check(fitted, selection, _ADDED if version is None else (*_ADDED, VERSION_COLUMN))
    if folder.exists():
        # A glob or a catalog table does not say by its name where its files are.
        check_apart(folder, [locate(unquote(uri)) for uri in selection.frame.inputFiles()], model)
    if not folder.is_local:
        check_apart(folder, _on_default_file_system(settings.data, selection), model)
    in_path = _named_in_path(folder, selection, version)
    written_version = None if VERSION_COLUMN in in_path else version
    with publishing(folder, settings.overwrite) as staged:
        counts = write_scores(fitted.scorer, fitted.read_spec.kinds, selection, written_version, staged, in_path)
        if not settings.force and (found := faults(fitted, counts, BROKEN)):
            raise InputError(
                f"{' '.join(found[:_MOST_FAULTS])} The feed looks broken, so {folder} is left as it was. "
                "Pass --force to score it anyway."
            )
    warn_of_faults(fitted, counts)
    if not fitted.scorer.imputes:
        counts.imputed.clear()
    _announce(fitted, counts)
    return counts


def _on_default_file_system(data: str, selection: Selection) -> list[Location]:
    """Return the place that a plain path led to, if that is not on the driver's disk."""
    if not (given := locate(data)).is_local or given.exists():
        return []
    ending = "/" + posixpath.normpath(data).strip("/") + "/"
    for file in (locate(unquote(uri)) for uri in selection.frame.inputFiles()[:1]):
        if (start := file.path.rfind(ending)) >= 0:
            return [Location(file.address, file.path[: start + len(ending) - 1])]
    return []


def _named_in_path(folder: Location, selection: Selection, version: int | None) -> list[str]:
    """Return the columns that the output's path holds. Readers fail on a table whose files hold them too."""
    found = []
    for name, value in partition_values(folder).items():
        if name.casefold() == VERSION_COLUMN and version is not None:
            if value != str(version):
                raise InputError(f"The output is the partition {name}={value}, but the model is version {version}.")
            found.append(VERSION_COLUMN)
        elif name.casefold() in _ADDED:
            raise InputError(f"The output cannot be a partition of {name!r}, which scoring adds.")
        elif selection.has(name):
            check_partition(selection, name, value)
            found.append(selection.field(name).name)
    return found


def _check(fitted: FittedModel, selection: Selection, added: Sequence[str]) -> None:
    check_columns(fitted, selection)
    if taken := [name for name in selection.names if name.casefold() in added]:
        raise InputError(f"The data already has {listing(taken)}, which scoring adds. Rename or drop that first.")


def _announce(fitted: FittedModel, counts: Counts) -> None:
    if counts.unscorable:
        value = "an infinite value" if fitted.scorer.imputes else "a missing or infinite value"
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
