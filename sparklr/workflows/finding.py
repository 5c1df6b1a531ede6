"""Finding a model's file in a folder or a store."""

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


class Found(NamedTuple):
    content: bytes
    place: Location
    version: Version | None = None


def find_model(
    path: str | os.PathLike[str] | Location, version: int | None = None, as_of: datetime | None = None
) -> Found:
    """The model in a folder or a file, or a version from a store."""
    place = locate(path)
    if place.name != MODEL_FILE and is_store(place):
        store = Store(place)
        return in_store(store, store.pick(version, as_of))
    if version is not None or as_of is not None:
        raise InputError(f"`version` and `as_of` choose among a store's models, and {place} is not a store.")
    target = place if place.exists() and not place.is_dir() else place / MODEL_FILE
    try:
        return Found(target.read_bytes(), target)
    except FileNotFoundError:
        raise InputError(f"There is no model at {place}: it has no {MODEL_FILE}.") from None


def in_store(store: Store, version: Version) -> Found:
    return Found(store.read(version, MODEL_FILE), store.folder(version) / MODEL_FILE, version)


def provenance(version: Version | None) -> dict[str, Any]:
    """Which of a store's versions a result came from, and how old that is."""
    if version is None:
        return {}
    log.info("Using version %d, which was trained %s.", version.number, version.age_text)
    return {"version": version.number, "age_days": version.age_days}
