"""The clusters that rows belong to. An id is kept as a 64-bit hash, so millions of them need no table of levels."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.arrays import decoded, is_missing
from sparklr.data.hashing import hash_text, mix
from sparklr.data.levels import as_levels, refuse_rounded_ids

_KEPT = 1024  # hashes, with which a count is within about 3%


def cluster_keys(array: pa.Array, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's hash, and flag the rows with no id. Blank text is none, or its rows would be one cluster."""
    array, missing = decoded(array), is_missing(array)
    if pa.types.is_integer(array.type):
        return mix(array.fill_null(0).to_numpy()), missing
    refuse_rounded_ids(array, name)
    coded = as_levels(array, name, exact=False)
    blank = pc.binary_length(pc.ascii_trim_whitespace(coded.levels)).to_numpy() == 0
    return hash_text(coded.levels)[coded.codes], missing | blank[coded.codes]


@dataclass(frozen=True)
class ClusterCount:
    """Counts distinct hashes from the smallest of them. The count is exact up to a thousand."""

    smallest: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))

    def including(self, keys: np.ndarray) -> "ClusterCount":
        if len(self.smallest) == _KEPT:
            keys = keys[keys < self.smallest[-1]]
        return ClusterCount(np.unique(np.concatenate([self.smallest, keys]))[:_KEPT])

    def __add__(self, other: "ClusterCount") -> "ClusterCount":
        return self.including(other.smallest)

    @property
    def estimate(self) -> float:
        return len(self.smallest) if len(self.smallest) < _KEPT else (_KEPT - 1) * 2.0**64 / float(self.smallest[-1])
