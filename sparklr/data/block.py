"""Raw rows, packed for the many passes to come. Packing needs to know nothing about other rows."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import Coded, as_floats, as_matrix
from sparklr.data.inputs import LevelColumn, VectorColumn
from sparklr.data.levels import refuse_other_encodings, refuse_rounded_ids
from sparklr.data.spec import ModelSpec
from sparklr.data.vectors import Vectors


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
    position: np.ndarray | None = None
    recency: np.ndarray | None = None  # with a half-life, a further factor of each training row's weight in a fit
    key: np.ndarray | None = None
    held_out: bool = False
    dropped: Counter[str] = field(default_factory=Counter)  # reason -> rows
    digest: int = 0  # the sum of the rows' hashes, so that neither order nor partitioning changes it
    segment: Coded | None = None  # the column by which metrics are broken down; it is no feature
    cluster: np.ndarray | None = None  # the hash of each row's cluster

    @property
    def nbytes(self) -> int:
        """Roughly the block's size in memory."""
        coded = sum(4 * self.n_rows + column.levels.nbytes for column in self.categories)
        return self.numbers.nbytes + coded + sum(12 * v.values.size for v in self.vectors) + 16 * self.n_rows

    @property
    def aged_weight(self) -> np.ndarray | None:
        if self.recency is None:
            return self.sample_weight
        return self.recency if self.sample_weight is None else self.recency * self.sample_weight

    @property
    def first_outcomes(self) -> np.ndarray | None:
        """With trials, a mask that has each of the table's rows once."""
        return None if self.source is None else np.diff(self.source, prepend=-1) > 0

    @property
    def repeats(self) -> int:
        """How many rows repeat another's features, because a row of the table had both successes and failures."""
        return 0 if self.source is None else int(np.count_nonzero(np.diff(self.source) == 0))

    def flag(self, column: str, fault: str, rows: np.ndarray) -> None:
        if count := int(rows.sum()):
            self.faults[column, fault] += count
            self.broken = rows if self.broken is None else self.broken | rows


def training_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    return (block for block in blocks if block.n_rows and not block.held_out)


def pack_features(batch: pa.RecordBatch, spec: ModelSpec) -> Block:
    numbers = as_matrix(batch, [number.name for number in spec.numbers])
    categories, vectors = [each.read(batch) for each in spec.categories], [each.read(batch) for each in spec.vectors]
    if spec.label is not None:
        # Rows to be scored are held against the model's own levels instead, which SQL can do too.
        for category, coded in zip(spec.categories, categories, strict=True):
            if isinstance(category, LevelColumn) and not category.exact:
                refuse_rounded_ids(batch[category.name], category.name)
            refuse_other_encodings(coded.levels, f"Column {category.name!r}")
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
                block.flag(
                    feature.name,
                    "NaN, null or infinite values in a vector"
                    if isinstance(feature, VectorColumn)
                    else "infinite values",
                    ~np.isfinite(totals),
                )
    if spec.offset is not None:
        block.offset = as_floats(batch[spec.offset], spec.offset)
        block.flag(spec.offset, "missing or infinite offsets", ~np.isfinite(block.offset))
    return block
