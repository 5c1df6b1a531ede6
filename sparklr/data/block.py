"""Raw rows, packed for the many passes to come. Packing needs to know nothing about other rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import Coded, as_floats, as_matrix, crossed
from sparklr.data.levels import as_levels, refuse_other_encodings, refuse_rounded_ids
from sparklr.data.spec import Category, Hashed, ModelSpec, Number
from sparklr.data.vectors import Vectors, as_hashed, as_vectors


@dataclass
class Block:
    n_rows: int
    numbers: np.ndarray  # (n_rows, len(layout.numbers)), with NaN for what is missing
    n_missing: np.ndarray  # how many are missing, per number
    categories: list[Coded]
    vectors: list[Vectors]
    offset: np.ndarray | None = None
    broken: np.ndarray | None = None  # rows with an infinite value or an unusable vector: they have no score
    faults: Counter[tuple[str, str]] = field(default_factory=Counter)  # (column, what is wrong) -> rows
    # The rest is for labelled rows.
    label: Coded | None = None
    sample_weight: np.ndarray | None = None
    trials: np.ndarray | None = None  # how many trials each row stands for, when the label counts successes
    source: np.ndarray | None = None  # with trials, the table's row that each row comes from
    repeats: int = 0  # rows that repeat another's features, because a table row had both successes and failures
    position: np.ndarray | None = None
    key: np.ndarray | None = None
    held_out: bool = False
    dropped: Counter[str] = field(default_factory=Counter)  # reason -> rows
    digest: int = 0  # the sum of the rows' hashes, so that neither order nor partitioning changes it
    segment: Coded | None = None  # the column by which metrics are broken down; it is no feature

    @property
    def nbytes(self) -> int:
        """Roughly."""
        coded = sum(4 * self.n_rows + column.levels.nbytes for column in self.categories)
        return self.numbers.nbytes + coded + sum(12 * v.values.size for v in self.vectors) + 16 * self.n_rows

    @property
    def first_outcomes(self) -> np.ndarray | None:
        """With trials, a mask that has each of the table's rows once."""
        return None if self.source is None else np.diff(self.source, prepend=-1) > 0

    def flag(self, column: str, fault: str, rows: np.ndarray) -> None:
        if count := int(rows.sum()):
            self.faults[column, fault] += count
            self.broken = rows if self.broken is None else self.broken | rows


def training_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    return (block for block in blocks if block.n_rows and not block.held_out)


def pack_features(batch: pa.RecordBatch, spec: ModelSpec) -> Block:
    numbers = _numbers(batch, spec.numbers)
    categories = [_category(batch, feature) for feature in spec.categories]
    if spec.label is not None:
        # Rows to be scored are held against the model's own levels instead, which SQL can do too.
        for name in {name for feature in spec.categories if not feature.exact for name in feature.keys}:
            refuse_rounded_ids(batch[name], name)
        for category, coded in zip(spec.categories, categories, strict=True):
            refuse_other_encodings(coded.levels, f"Column {category.name!r}")
    vectors = [
        as_hashed(batch, feature) if isinstance(feature, Hashed) else as_vectors(batch[feature.name], feature.name)
        for feature in spec.vectors
    ]
    block = Block(batch.num_rows, numbers, np.zeros(numbers.shape[1], int), categories, vectors)
    with np.errstate(invalid="ignore", over="ignore"):
        # One product finds the columns worth a closer look, far faster than testing every value.
        for index in np.flatnonzero(~np.isfinite(np.ones(block.n_rows) @ numbers)):
            block.n_missing[index] = np.isnan(numbers[:, index]).sum()
            block.flag(spec.numbers[index].name, "infinite values", np.isinf(numbers[:, index]))
        for feature, packed in zip(spec.vectors, vectors, strict=True):
            if packed.nulls:
                block.flag(feature.name, "null vectors", batch[feature.name].is_null().to_numpy(zero_copy_only=False))
            if not np.isfinite(packed.values.sum()):
                totals = packed.part.matrix @ np.ones(len(packed.part.columns))
                block.flag(feature.name, "NaN, null or infinite values in a vector", ~np.isfinite(totals))
    if spec.offset is not None:
        block.offset = as_floats(batch[spec.offset], spec.offset)
        block.flag(spec.offset, "missing or infinite offsets", ~np.isfinite(block.offset))
    return block


def _numbers(batch: pa.RecordBatch, features: list[Number]) -> np.ndarray:
    firsts = [feature.columns[0] for feature in features]
    if all(len(feature.columns) == 1 for feature in features):
        return as_matrix(batch, firsts)
    names = list(dict.fromkeys(column for feature in features for column in feature.columns))
    values = dict(zip(names, as_matrix(batch, names).T, strict=True))
    matrix = np.ones((batch.num_rows, len(features)), order="F")
    with np.errstate(invalid="ignore", over="ignore"):
        for product, feature in zip(matrix.T, features, strict=True):
            for column in feature.columns:
                product *= values[column]
    return matrix


def _category(batch: pa.RecordBatch, feature: Category) -> Coded:
    pairs = zip(feature.keys, feature.numeric, strict=True)
    keys = [as_levels(batch[name], name, feature.exact, numeric) for name, numeric in pairs]
    coded = keys[0] if len(keys) == 1 else crossed(*keys)
    values = None if feature.times is None else as_floats(batch[feature.times], feature.times)
    return Coded(coded.codes, coded.levels, values)
