"""The first pass: counts, moments and levels, from which the driver freezes the encoder."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.arrays import Coded
from sparklr.data.block import Block
from sparklr.data.spec import Category, Hashed, ModelSpec, Vector
from sparklr.data.spelling import canonical
from sparklr.data.vectors import Vectors, same_width
from sparklr.errors import InputError
from sparklr.linalg.column_blocks import Dense
from sparklr.linalg.moments import Moments, moments

MAX_LEVELS = 100_000
MAX_CLASSES = 1_000


class TooManyLevels(InputError):
    """Raised as soon as a task knows, with the columns; the driver knows how to word the fix."""


@dataclass(frozen=True)
class Levels:
    """The distinct values of a column, with the rows and the weight of each."""

    values: pa.Array
    rows: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(cls, coded: Coded, sample_weight: np.ndarray | None, counted: np.ndarray | None = None) -> "Levels":
        rows = np.bincount(coded.codes, counted, len(coded.levels)).astype(float)
        weight = rows if sample_weight is None else np.bincount(coded.codes, sample_weight, len(rows))
        return cls(coded.levels, rows, weight)

    @classmethod
    def none(cls) -> "Levels":
        return cls(pa.nulls(0, pa.string()), np.zeros(0), np.zeros(0))

    def __add__(self, other: "Levels") -> "Levels":
        merged = pc.dictionary_encode(pa.concat_arrays([self.values, other.values]))
        codes = merged.indices.to_numpy()
        rows = np.bincount(codes, np.concatenate([self.rows, other.rows]))
        return Levels(merged.dictionary, rows, np.bincount(codes, np.concatenate([self.weight, other.weight])))


@dataclass(frozen=True)
class Occupied:
    """The columns of a vector that hold anything, and their moments."""

    name: str
    width: int | None
    columns: np.ndarray
    moments: Moments

    def __add__(self, other: "Occupied") -> "Occupied":
        width = same_width(self.width, other.width, self.name)
        # Not `union1d`, which is slow to hash what is already in order.
        both = np.sort(np.concatenate([self.columns, other.columns]), kind="stable")
        columns = both[np.diff(both, prepend=-1) > 0]
        merged = Moments.zeros(len(columns))
        for side in (self, other):
            where = np.searchsorted(columns, side.columns)
            merged[where] += side.moments
        return Occupied(self.name, width, columns, merged)


class _VectorTally:
    """Moments are kept only for the columns that occur, which may be few of a vector's millions."""

    def __init__(self, feature: Vector | Hashed) -> None:
        self.name = feature.name
        self.width: int | None = None
        self.slots = np.zeros(0, np.int32)  # where each column's moments are, or 0
        self.moments, self.used = Moments.zeros(1), 1

    def add(self, vectors: Vectors, sample_weight: np.ndarray | None) -> None:
        if self.width is None:
            self.slots = np.zeros(vectors.width or 0, np.int32)
        self.width = same_width(self.width, vectors.width, self.name)
        columns = vectors.part.columns
        new = columns[self.slots.take(columns) == 0]
        self.slots[new] = np.arange(self.used, self.used + len(new))
        self.used += len(new)
        if self.used > len(self.moments.weight):
            self.moments = self.moments.widened(min(2 * self.used, len(self.slots) + 1))
        self.moments[self.slots.take(columns).astype(np.intp)] += moments(vectors.part, sample_weight)

    def occupied(self) -> Occupied:
        columns = np.flatnonzero(self.slots).astype(np.int32)
        return Occupied(self.name, self.width, columns, self.moments[self.slots.take(columns)])


@dataclass
class RowCounts:
    """How many rows went where, and what was wrong with any of them."""

    rows: int = 0
    holdout_rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    faults: Counter[tuple[str, str]] = field(default_factory=Counter)

    @classmethod
    def of(cls, block: Block) -> "RowCounts":
        rows = block.n_rows - block.repeats
        return cls(0 if block.held_out else rows, rows if block.held_out else 0, block.dropped, block.faults)

    def __add__(self, other: "RowCounts") -> "RowCounts":
        rows = self.rows + other.rows, self.holdout_rows + other.holdout_rows
        return RowCounts(*rows, self.dropped + other.dropped, self.faults + other.faults)

    def refuse_faults(self) -> None:
        found = [
            f"{column!r} has {fault} in {count:,} row{'s' * (count > 1)}"
            for (column, fault), count in self.faults.most_common(5)
        ]
        if found:
            raise InputError(f"Column {'; '.join(found)}. Mend those rows, or leave them out with `where`.")


@dataclass
class Weights:
    """Sums over the training rows, for both of the things that their weights may mean."""

    fractional: int = 0  # rows whose weight is not a whole number
    counts: float = 0.0  # the observations, if weights are frequencies
    trials: float = 0.0  # the observations, if they are not
    count_squares: float = 0.0  # of each observation's whole weight, if weights are frequencies
    trial_squares: float = 0.0
    offset: float = 0.0  # weighted

    @classmethod
    def of(cls, block: Block, weight: np.ndarray | None) -> "Weights":
        """``weight`` is each row's whole weight, with that of its class."""
        offset = 0.0 if block.offset is None else float(block.offset.sum() if weight is None else block.offset @ weight)
        if weight is None:
            return cls(0, *(block.n_rows,) * 4, offset)
        trials = np.ones(block.n_rows) if block.trials is None else block.trials
        counts = trials if block.sample_weight is None else block.sample_weight
        count_squares, trial_squares = (float(weight @ (weight / np.maximum(each, 1))) for each in (counts, trials))
        fractional = int(np.count_nonzero(counts / trials % 1))
        return cls(fractional, float(counts.sum()), float(trials.sum()), count_squares, trial_squares, offset)

    def __add__(self, other: "Weights") -> "Weights":
        return Weights(*map(add, astuple(self), astuple(other)))


@dataclass
class Statistics:
    """Of the training rows, but for the census, the size and the holdout's labels."""

    row_counts: RowCounts
    labels: Levels
    holdout_labels: Levels
    numbers: Moments
    n_missing: np.ndarray
    categories: list[Levels]
    vectors: list[Occupied]
    weights: Weights = field(default_factory=Weights)
    size: int = 0  # bytes, packed

    def __add__(self, other: "Statistics") -> "Statistics":
        merged = {name: _sum(mine, getattr(other, name)) for name, mine in vars(self).items()}
        return Statistics(**merged)


def _sum(first: Any, second: Any) -> Any:
    if isinstance(first, list) and isinstance(second, list):
        return [a + b for a, b in zip(first, second, strict=True)]
    return first + second


def gather_statistics(
    blocks: Iterable[Block], spec: ModelSpec, class_weight: Mapping[str, float] | None = None
) -> Statistics:
    width, tallies = len(spec.numbers), [_VectorTally(feature) for feature in spec.vectors]
    levels = [Levels.none() for _ in spec.categories]
    found = Statistics(
        RowCounts(), Levels.none(), Levels.none(), Moments.zeros(width), np.zeros(width, int), levels, []
    )
    for block in blocks:
        assert block.label is not None
        found.row_counts += RowCounts.of(block)
        found.size += block.nbytes
        if found.row_counts.faults or not block.n_rows:
            continue
        if block.held_out:
            found.holdout_labels += Levels.of(block.label, None)
        else:
            _add_training_rows(found, tallies, block, class_weight)
        refuse_many_levels(found, spec.label, spec.categories)
    found.vectors = [tally.occupied() for tally in tallies]
    return found


def _add_training_rows(
    found: Statistics, tallies: list[_VectorTally], block: Block, class_weight: Mapping[str, float] | None
) -> None:
    assert block.label is not None
    weight = block.sample_weight
    if class_weight is not None:
        extra = np.array([class_weight.get(canonical(level), 1) for level in block.label.levels.to_pylist()], float)
        weight = extra[block.label.codes] * (1 if weight is None else weight)
    found.labels += Levels.of(block.label, weight)
    found.weights += Weights.of(block, weight)
    found.numbers += moments(Dense(block.numbers, np.arange(len(block.n_missing))), weight)
    found.n_missing += block.n_missing
    for index, coded in enumerate(block.categories):
        found.categories[index] += Levels.of(coded, weight, block.first_outcomes)
    for tally, vectors in zip(tallies, block.vectors, strict=True):
        tally.add(vectors, weight)


def refuse_many_levels(found: Statistics, label: str | None, categories: Sequence[Category]) -> None:
    if max(len(found.labels.values), len(found.holdout_labels.values)) > MAX_CLASSES:
        raise InputError(
            f"The label {label!r} has more than {MAX_CLASSES:,} distinct values, so it looks continuous. "
            f'Make classes of it with an expression, such as --label "{label} > 0". '
            "If it is a count or a share of successes, name the column of `trials`."
        )
    pairs = zip(categories, found.categories, strict=True)
    if crowded := [feature.keys for feature, levels in pairs if len(levels.values) > MAX_LEVELS]:
        raise TooManyLevels(*crowded)
