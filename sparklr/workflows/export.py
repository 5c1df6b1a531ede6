"""Writing a model in another system's format. None of this needs Spark."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec

from sparklr.data.inputs import VectorColumn
from sparklr.errors import InputError, listing
from sparklr.export import mlflow, mllib, sql
from sparklr.model.fitted import FittedModel
from sparklr.settings.applying import ExportSettings
from sparklr.storage.backend import Data
from sparklr.storage.location import Location, locate
from sparklr.workflows.replacing import check_replaceable, write_together

log = logging.getLogger(__name__)


def export(fitted: FittedModel, settings: ExportSettings) -> None:
    to_sql = partial(_to_sql, dialect=settings.dialect.lower())
    writers: dict[str, Callable[..., None]] = {
        "mllib": _to_mllib,
        "mlflow": _to_mlflow,
        "onnx": _to_onnx,
        "sql": to_sql,
    }
    writers[settings.to](fitted, locate(settings.output), settings.overwrite)


def _to_sql(fitted: FittedModel, target: Location, overwrite: bool, dialect: str) -> None:
    if dialect in ("spark", "databricks"):
        text = sql.expression(fitted)
    else:
        from sparklr.export import dialects  # sqlglot is slow to load

        text = dialects.text(fitted, dialect)
        if dialect not in dialects.TESTED:
            log.info("SQL for %s is only known to parse. Compare a few of its scores with sparklr's.", dialect)
    _write_file(target, text.encode(), sql.MARK.encode(), overwrite)
    if vectors := [each.name for each in fitted.scorer.spec.vectors if isinstance(each, VectorColumn)]:
        log.info("SQL cannot read a Vector, so give it %s as an array; vector_to_array converts one.", listing(vectors))


def _to_mlflow(fitted: FittedModel, folder: Location, overwrite: bool) -> None:
    _write_folder(folder, mlflow.files(fitted), mlflow.INDEX_FILE, mlflow.MARK, overwrite)


def _to_onnx(fitted: FittedModel, target: Location, overwrite: bool) -> None:
    if find_spec("onnx") is None:
        raise InputError("Exporting to ONNX needs the onnx package: pip install onnx.")
    from sparklr.export import onnx

    _write_file(target, onnx.model(fitted).SerializeToString(), onnx.MARK, overwrite)
    _announce_indices(fitted)


def _to_mllib(fitted: FittedModel, folder: Location, overwrite: bool) -> None:
    _write_folder(folder, mllib.files(fitted.scorer), mllib.METADATA_FILE, mllib.MARK, overwrite)
    log.info("The model reads `features`, a Vector of %s in that order.", listing(fitted.scorer.spec.columns))
    _announce_indices(fitted)


def _write_folder(folder: Location, files: Mapping[str, Data], index: str, mark: bytes, overwrite: bool) -> None:
    """``index`` starts with the mark. It is written last, so an export that was cut short has only the first file."""
    folder.check_writable()
    if folder.list():
        first, last = folder / next(iter(files)), folder / index
        ours = mark in last.read_bytes(64) if last.exists() else first.exists()
        check_replaceable(folder, "an export of this kind", is_ours=ours, overwrite=overwrite)
    write_together(folder, files, "an export", replace=True)


def _write_file(target: Location, content: bytes, mark: bytes, overwrite: bool) -> None:
    if target.is_dir():
        raise InputError(f"`output` should name a file, but {target} is a folder.")
    if target.exists():
        head = target.read_bytes(64)
        check_replaceable(target, "an export of this kind", is_ours=not head or mark in head, overwrite=overwrite)
    write_together(target.parent, {target.name: content}, "an export", overwrite)


def _announce_indices(fitted: FittedModel) -> None:
    log.info("Its predictions are indices, from 0, into the classes %s.", listing(fitted.scorer.classes.values))
