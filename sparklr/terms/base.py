"""What training learned about each feature, and the names of the terms that it becomes."""

import base64
import zlib
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.arrays import CROSS, MISSING
from sparklr.data.spec import Category, Hashed, Number, Vector

INTERCEPT = "(intercept)"
# A vector up to this wide has a term for every position, even those that training never saw.
_LISTED_WIDTH = 1 << 20


@dataclass(frozen=True)
class NumberTerms:
    """The number, with ``mean`` for what is missing; then an indicator, if any was missing in training."""

    feature: Number
    mean: float
    indicator: bool
    kind: Literal["number"] = "number"
    # A product's missing factors take these. Format 1 has none, and gives the whole product `mean`.
    factor_means: tuple[float, ...] = ()

    @property
    def size(self) -> int:
        return 1 + self.indicator

    def names(self) -> list[str]:
        return [self.feature.name, f"{self.feature.name}={MISSING}"][: self.size]


@dataclass(frozen=True)
class CategoryTerms:
    feature: Category
    levels: tuple[str, ...]  # sorted; a crossed level is two, joined by CROSS
    shares: tuple[float, ...]  # an unseen level scores as the average of the levels, weighted by these
    mean: float = 0.0  # for a missing `feature.times`
    kind: Literal["category"] = "category"
    by_side: bool = False  # an unseen crossed level is scored by its two sides, which format 1 does not do

    @property
    def size(self) -> int:
        return len(self.levels)

    def split(self, level: str) -> list[str]:
        return level.split(CROSS, len(self.feature.keys) - 1)

    def places(self, *sides: "CategoryTerms") -> list[np.ndarray]:
        """For each of two crossed categories, the place among its levels of each crossed level."""
        tables = [{level: place for place, level in enumerate(side.levels)} for side in sides]
        parts = zip(*map(self.split, self.levels), strict=True)
        return [np.array([table[level] for level in levels]) for table, levels in zip(tables, parts, strict=True)]

    def names(self) -> list[str]:
        slope = "" if self.feature.times is None else f":{self.feature.times}"
        return [
            ":".join(f"{key}={part}" for key, part in zip(self.feature.keys, self.split(level), strict=True)) + slope
            for level in self.levels
        ]


@dataclass(frozen=True)
class VectorTerms:
    """A wide, sparse vector only has design columns for the positions that training saw."""

    feature: Vector | Hashed
    width: int
    size: int
    seen: str | None = None  # those positions, as a compressed bit mask; None when all have a column
    kind: Literal["vector"] = "vector"

    @classmethod
    def seeing(cls, feature: Vector | Hashed, width: int, positions: np.ndarray) -> "VectorTerms":
        mask = np.zeros(width, bool)
        mask[positions] = True
        packed = base64.b64encode(zlib.compress(np.packbits(mask).tobytes(), 1)).decode()
        return cls(feature, width, len(positions), packed)

    def positions(self) -> np.ndarray:
        """The position in the vector of each design column."""
        if self.seen is None:
            return np.arange(self.width)
        bits = np.frombuffer(zlib.decompress(base64.b64decode(self.seen)), np.uint8)
        return np.flatnonzero(np.unpackbits(bits).view(bool))

    def listed(self) -> np.ndarray:
        """The positions that have a term."""
        everything = isinstance(self.feature, Vector) and self.width <= _LISTED_WIDTH
        return np.arange(self.width) if everything else self.positions()

    def names(self) -> pa.Array:
        numbers = pa.array(self.listed()).cast(pa.string())
        return pc.binary_join_element_wise(f"{self.feature.name}[", numbers, "]", "")


Terms = NumberTerms | CategoryTerms | VectorTerms
