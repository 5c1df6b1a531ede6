"""The classes: the label's distinct values, in order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import Coded, as_text
from sparklr.data.spelling import canonical
from sparklr.errors import InputError, listing

Label = bool | int | float | str


@dataclass(frozen=True)
class Classes:
    values: tuple[Label, ...]  # sorted, except that the positive one of two comes second
    sql_type: str  # the label's type in Spark, in which predictions are given

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def texts(self) -> list[str]:
        """Each class as labels are spelled in blocks."""
        return as_text(pa.array(self.values)).to_pylist()

    @cached_property
    def _index(self) -> dict[str, int]:
        # A format 1 model may have two classes that differ only in spelling, so an exact match comes first.
        exact = {text: index for index, text in enumerate(self.texts)}
        return {canonical(text): index for text, index in exact.items()} | exact

    def _index_of(self, text: str) -> int | None:
        return self._index.get(text, self._index.get(canonical(text)))

    @classmethod
    def sorted(cls, texts: list[str], sql_type: str) -> "Classes":
        return cls(tuple(sorted(parse_label(text, sql_type) for text in texts)), sql_type)

    def find(self, value: object) -> int | None:
        """The index of the class that a user means by ``value``, which may have been typed as text."""
        try:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            label = parse_label(text, self.sql_type)
            return self._index_of(label) if isinstance(label, str) else self.values.index(label)
        except (ValueError, KeyError):
            return None

    def indices(self, label: Coded) -> np.ndarray:
        levels = label.levels.to_pylist()
        indices = [self._index_of(level) for level in levels]
        if unknown := [level for level, index in zip(levels, indices, strict=True) if index is None]:
            raise self.never_saw(unknown)
        return np.array(indices, np.int32).take(label.codes)

    def never_saw(self, texts: list[str]) -> InputError:
        return InputError(
            f"The data has labels that the model never saw: {listing(sorted(texts))}. Its classes are "
            f"{listing(self.values)}. Respell them with a `label` expression, or leave them out with `where`."
        )


def parse_label(text: str, sql_type: str) -> Label:
    if sql_type == "boolean":
        return {"true": True, "false": False}[text.lower()]
    if sql_type in ("tinyint", "smallint", "int", "bigint"):
        return int(text.removesuffix(".0"))
    return float(text) if sql_type.startswith(("float", "double", "decimal")) else text
