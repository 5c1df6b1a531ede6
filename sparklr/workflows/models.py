"""Saving models to folders, and opening them from folders and stores. None of this needs Spark."""

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from sparklr.errors import InputError, type_name
from sparklr.lifecycle.records import Version
from sparklr.lifecycle.store import is_store
from sparklr.model import file
from sparklr.model.fitted import FittedModel
from sparklr.model.io import MODEL_FILE, is_model
from sparklr.model.margins import log_probabilities
from sparklr.model.outlining import outlined
from sparklr.storage.location import Location
from sparklr.workflows.lookup import find_model
from sparklr.workflows.replacing import check_replaceable, write_together

if TYPE_CHECKING:
    from sparklr.report.page import Section

REPORT_FILE = "report.html"
_REPORT_MARK = b'<meta name="generator" content="sparklr">'


def open_model(
    path: str | os.PathLike[str] | Location, version: int | None = None, as_of: datetime | None = None
) -> tuple[FittedModel, Version | None]:
    saved = find_model(path, version, as_of)
    return file.decode(saved.content, saved.place), saved.version


def given_model(given: object) -> FittedModel | None:
    """Return the model that a setting holds, or names by its folder or store."""
    if given is None or isinstance(given, FittedModel):
        return given
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"`prior` should be a model, or the path of a model or a store, not {type_name(given)}.")
    return open_model(given)[0]


def check_destination(folder: Location, overwrite: bool) -> None:
    """Refuse now what saving would refuse after the work is done."""
    folder.check_writable()
    if is_store(folder):
        raise InputError(f"{folder} is a model store. Add versions to it with `sparklr retrain`.")
    with suppress(FileNotFoundError):
        is_ours = is_model((folder / MODEL_FILE).read_bytes())
        check_replaceable(folder / MODEL_FILE, "a model", is_ours=is_ours, overwrite=overwrite)
    with suppress(FileNotFoundError):
        is_ours = _REPORT_MARK in (folder / REPORT_FILE).read_bytes(1024)
        check_replaceable(folder / REPORT_FILE, "a report", is_ours=is_ours, overwrite=True)


def save_model(fitted: FittedModel, folder: Location, overwrite: bool) -> None:
    """Replace the model in one step, and its report with it. After a failure, the earlier pair is whole."""
    check_destination(folder, overwrite)
    write_together(folder, {MODEL_FILE: file.encode(fitted), REPORT_FILE: render_report(fitted)}, "a model", overwrite)


def render_report(fitted: FittedModel, sections: Sequence["Section"] = ()) -> bytes:
    # Imported here because the plotting library takes longer to load than most commands take to run.
    from sparklr.report.page import render

    scorer, plane = fitted.scorer, fitted.result.plane

    def predict_plane(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        assert plane is not None
        batch = pa.RecordBatch.from_pydict(dict(zip(plane.columns, (x, y), strict=True)))
        return np.exp(log_probabilities(scorer, [batch])).T

    return render(outlined(fitted), None if plane is None else predict_plane, sections).encode()
