"""Saving models to folders, and opening them from folders and stores. None of this needs Spark."""

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from sparklr.errors import InputError
from sparklr.lifecycle.records import Version
from sparklr.lifecycle.store import Store, is_store
from sparklr.model import file
from sparklr.model.envelope import MODEL_FILE, is_model
from sparklr.model.fitted import Fitted
from sparklr.storage.location import Location
from sparklr.workflows.finding import find_model, in_store

if TYPE_CHECKING:
    from sparklr.report.page import Section

REPORT_FILE = "report.html"
_REPORT_MARK = b'<meta name="generator" content="sparklr">'


def open_model(
    path: str | os.PathLike[str] | Location, version: int | None = None, as_of: datetime | None = None
) -> tuple[Fitted, Version | None]:
    found = find_model(path, version, as_of)
    return file.decode(found.content, found.place), found.version


def read_version(store: Store, version: Version) -> Fitted:
    found = in_store(store, version)
    return file.decode(found.content, found.place)


def check_destination(folder: Location, overwrite: bool) -> None:
    """Refuse now what saving would refuse after the work is done."""
    folder.check_writable()
    if is_store(folder):
        raise InputError(f"{folder} is a model store. Add versions to it with `sparklr retrain`.")
    with suppress(FileNotFoundError):
        if not is_model((folder / MODEL_FILE).read_bytes()):
            raise _not_ours(folder / MODEL_FILE)
        if not overwrite:
            raise _taken(folder)
    with suppress(FileNotFoundError):
        if _REPORT_MARK not in (folder / REPORT_FILE).read_bytes(1024):
            raise _not_ours(folder / REPORT_FILE)


def save_model(fitted: Fitted, folder: Location, overwrite: bool) -> None:
    """The model goes first, and in one step. Until then, any model that was there is whole."""
    check_destination(folder, overwrite)
    report = render_report(fitted)
    try:
        (folder / MODEL_FILE).write(file.encode(fitted), replace=overwrite)
    except FileExistsError:
        raise _taken(folder) from None
    (folder / REPORT_FILE).write(report, replace=True)


def render_report(fitted: Fitted, sections: Sequence["Section"] = ()) -> bytes:
    # Imported here because the plotting library takes longer to load than most commands take to run.
    from sparklr.report.page import render

    scorer, plane = fitted.scorer, fitted.result.plane

    def predict_plane(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        assert plane is not None
        batch = pa.record_batch(dict(zip(plane.columns, (x, y), strict=True)))
        return np.exp(scorer.log_proba(scorer.margin(scorer.pack(batch)))).T

    return render(fitted.result, fitted.coefficients, None if plane is None else predict_plane, sections).encode()


def _taken(folder: Location) -> InputError:
    return InputError(f"{folder} already holds a model. Pass --overwrite (overwrite=True) to replace it.")


def _not_ours(target: Location) -> InputError:
    return InputError(
        f"{target} was not written by sparklr, or is damaged, and will not be replaced. Move it, or save elsewhere."
    )
