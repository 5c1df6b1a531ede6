"""Finding a block's levels among a model's, in a time that does not grow with the model's."""

from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.hashing import hash_text
from sparklr.terms.ops import LookUp

# Arrow builds a hash table of all the levels in every call, which is the quicker way up to about this many.
FEW_LEVELS = 20_000
_indexes: WeakKeyDictionary[LookUp, tuple[np.ndarray, np.ndarray] | None] = WeakKeyDictionary()


def places_among(look_up: LookUp, values: pa.Array) -> pa.Array:
    """Return the place of each value among the levels, or null."""
    if look_up.size <= FEW_LEVELS or (index := _index(look_up)) is None:
        return pc.index_in(values, look_up.levels)
    hashes, places = index
    wanted = hash_text(values)
    # Searching in order keeps to the CPU's cache.
    order, found = wanted.argsort(), np.empty(len(values), np.int32)
    found[order] = places.take(hashes.searchsorted(wanted[order]), mode="clip")
    return pc.if_else(pc.equal(look_up.levels.take(found), values), found, None)


def _index(look_up: LookUp) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the levels' hashes in order, and their places; or None if two levels share a hash."""
    if look_up not in _indexes:
        pieces = range(0, look_up.size, 1 << 16)
        hashes = np.concatenate([hash_text(look_up.levels.slice(start, pieces.step)) for start in pieces])
        order = hashes.argsort().astype(np.int32)
        _indexes[look_up] = (hashes[order], order) if np.diff(hashes[order]).all() else None
    return _indexes[look_up]
