"""Writing a model in another system's format. None of this needs Spark."""

import logging
from importlib.util import find_spec

from sparklr.errors import InputError, listing
from sparklr.export import mllib, sql
from sparklr.model.fitted import FittedModel
from sparklr.settings.applying import ExportSettings
from sparklr.storage.location import Location, locate
from sparklr.workflows.replacing import check_replaceable, write_together

log = logging.getLogger(__name__)


def export(fitted: FittedModel, settings: ExportSettings) -> None:
    writer = {"mllib": _to_mllib, "onnx": _to_onnx, "sql": _to_sql}[settings.to]
    writer(fitted, locate(settings.output), settings.overwrite)


def _to_sql(fitted: FittedModel, target: Location, overwrite: bool) -> None:
    _write_file(target, sql.expression(fitted).encode(), sql.MARK.encode(), overwrite)
    if vectors := [feature.name for feature in fitted.scorer.spec.vectors]:
        log.info("SQL cannot read a Vector, so give it %s as an array; vector_to_array converts one.", listing(vectors))


def _to_onnx(fitted: FittedModel, target: Location, overwrite: bool) -> None:
    if find_spec("onnx") is None:
        raise InputError("Exporting to ONNX needs the onnx package: pip install 'sparklr[onnx]'.")
    from sparklr.export import onnx

    _write_file(target, onnx.model(fitted).SerializeToString(), onnx.MARK, overwrite)
    _announce_indices(fitted)


def _to_mllib(fitted: FittedModel, folder: Location, overwrite: bool) -> None:
    files = mllib.files(fitted.scorer)
    folder.check_writable()
    if folder.list():
        data, metadata = folder / mllib.DATA_FILE, folder / mllib.METADATA_FILE
        ours = mllib.MARK in metadata.read_bytes(64) if metadata.exists() else data.exists()
        check_replaceable(folder, "an export of this kind", is_ours=ours, overwrite=overwrite)
    write_together(folder, files, "an export", replace=True)
    log.info("The model reads `features`, a Vector of %s in that order.", listing(fitted.scorer.spec.columns))
    _announce_indices(fitted)


def _write_file(target: Location, content: bytes, mark: bytes, overwrite: bool) -> None:
    if target.is_dir():
        raise InputError(f"`output` should name a file, but {target} is a folder.")
    if target.exists():
        head = target.read_bytes(64)
        check_replaceable(target, "an export of this kind", is_ours=not head or mark in head, overwrite=overwrite)
    write_together(target.parent, {target.name: content}, "an export", overwrite)


def _announce_indices(fitted: FittedModel) -> None:
    log.info("Its predictions are indices, from 0, into the classes %s.", listing(fitted.scorer.classes.values))
