"""Locating a model's file in a folder or a store. It is not decoded here, so `sparklr show` need not load SciPy."""

import logging
import os
from datetime import datetime
from typing import Any, NamedTuple

from sparklr.errors import InputError
from sparklr.lifecycle.records import Version
from sparklr.lifecycle.store import Store, is_store
from sparklr.model.io import MODEL_FILE
from sparklr.storage.location import Location, locate

log = logging.getLogger(__name__)


class ModelFile(NamedTuple):
    content: bytes
    place: Location
    version: Version | None = None


def find_model(
    path: str | os.PathLike[str] | Location, version: int | None = None, as_of: datetime | None = None
) -> ModelFile:
    """Read the model in a folder or a file, or a version from a store."""
    place = locate(path)
    if place.name != MODEL_FILE and is_store(place):
        store = Store(place)
        return version_file(store, store.pick(version, as_of))
    if version is not None or as_of is not None:
        raise InputError(f"`version` and `as_of` choose among a store's models, and {place} is not a store.")
    target = place if place.exists() and not place.is_dir() else place / MODEL_FILE
    try:
        return ModelFile(target.read_bytes(), target)
    except FileNotFoundError:
        raise InputError(f"There is no model at {place}: it has no {MODEL_FILE}.") from None


def version_file(store: Store, version: Version) -> ModelFile:
    return ModelFile(store.read(version, MODEL_FILE), store.folder(version) / MODEL_FILE, version)


def provenance(version: Version | None) -> dict[str, Any]:
    """Log and return the number and the age of the version that a command uses."""
    if version is None:
        return {}
    log.info("Using version %d, which was trained %s.", version.number, version.age_text)
    return {"version": version.number, "age_days": version.age_days}
