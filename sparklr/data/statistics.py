"""The first pass: counts, moments and levels, to which the terms are fitted."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass, field
from operator import add

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.aggregator import Each
from sparklr.data.arrays import Coded
from sparklr.data.block import Block
from sparklr.data.clusters import ClusterCount
from sparklr.data.inputs import Input, VectorInput
from sparklr.data.spec import ModelSpec
from sparklr.data.spelling import canonical
from sparklr.data.vectors import Vectors, same_width
from sparklr.errors import InputError, keyword
from sparklr.linalg.column_blocks import Dense
from sparklr.linalg.moments import Moments, moments

MAX_LEVELS = 100_000
MAX_CLASSES = 1_000


class TooManyLevels(InputError):
    """A task raises this with the columns' names as soon as it knows. The driver words the message."""


class NoRows(InputError):
    """Every row was dropped or held out."""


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
        return Levels.merged([self, other])

    @classmethod
    def merged(cls, parts: list["Levels"]) -> "Levels":
        merged = pc.dictionary_encode(pa.concat_arrays([part.values for part in parts]))
        codes = merged.indices.to_numpy()
        rows = np.bincount(codes, np.concatenate([part.rows for part in parts]))
        return cls(merged.dictionary, rows, np.bincount(codes, np.concatenate([part.weight for part in parts])))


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


class _VectorMoments:
    """Moments are kept only for the columns that occur, which may be few of a vector's millions."""

    def __init__(self, vector: VectorInput) -> None:
        self.name = vector.name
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

    def refuse_empty(self, purpose: str) -> None:
        if self.rows:
            return
        reasons = [f"{count:,} {'' if 'outside' in why else 'with '}{why}" for why, count in self.dropped.items()]
        reasons += [f"{self.holdout_rows:,} in the holdout (choose a smaller `holdout`)"] * bool(self.holdout_rows)
        fix = " Exclude the emptiest columns, or set `missing` to impute." * ("missing values" in self.dropped)
        raise NoRows(f"There are 0 rows to {purpose}" + (f": it has {', '.join(reasons)}.{fix}" if reasons else "."))

    def refuse_faults(self) -> None:
        faults = [
            f"{column!r} has {fault} in {count:,} row{'s' * (count > 1)}"
            for (column, fault), count in self.faults.most_common(5)
        ]
        if faults:
            raise InputError(f"Column {'; '.join(faults)}. Mend those rows, or leave them out with `where`.")


@dataclass
class WeightSums:
    """Sums over the training rows, for both of the things that their weights may mean."""

    fractional: int = 0  # rows whose weight is not a whole number
    counts: float = 0.0  # the observations, if weights are frequencies
    trials: float = 0.0  # the observations, if they are not
    count_squares: float = 0.0  # of each observation's whole weight, if weights are frequencies
    trial_squares: float = 0.0
    offset: float = 0.0  # weighted

    @classmethod
    def of(cls, block: Block, weight: np.ndarray | None) -> "WeightSums":
        """``weight`` is each row's whole weight, with that of its class."""
        offset = 0.0 if block.offset is None else float(block.offset.sum() if weight is None else block.offset @ weight)
        if weight is None:
            return cls(0, *(block.n_rows,) * 4, offset)
        trials = np.ones(block.n_rows) if block.trials is None else block.trials
        counts = trials if block.sample_weight is None else block.sample_weight
        count_squares, trial_squares = (float(weight @ (weight / np.maximum(each, 1))) for each in (counts, trials))
        fractional = int(np.count_nonzero(counts / trials % 1))
        if block.recency is not None:
            counts, trials = counts * block.recency, trials * block.recency
        return cls(fractional, float(counts.sum()), float(trials.sum()), count_squares, trial_squares, offset)

    def observations(self, weight_kind: str | None) -> float:
        return self.counts if weight_kind == "frequency" else self.trials

    def __add__(self, other: "WeightSums") -> "WeightSums":
        return WeightSums(*map(add, astuple(self), astuple(other)))


@dataclass(frozen=True)
class NumberStatistics:
    """The moments of some numbers where they are present, and how many rows lack each."""

    moments: Moments
    n_missing: np.ndarray

    def __add__(self, other: "NumberStatistics") -> "NumberStatistics":
        return NumberStatistics(self.moments + other.moments, self.n_missing + other.n_missing)


@dataclass
class Statistics:
    """What the first pass learns. The first three fields cover the holdout too, and the rest only the training rows."""

    row_counts: RowCounts
    size: int  # in bytes, packed
    holdout_labels: Levels
    labels: Levels
    weights: WeightSums
    numbers: NumberStatistics
    categories: Each  # of Levels
    vectors: Each  # of Occupied
    clusters: ClusterCount = field(default_factory=ClusterCount)

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(**{name: mine + getattr(other, name) for name, mine in vars(self).items()})

    def by_input(self, spec: ModelSpec) -> dict[Input, NumberStatistics | Levels | Occupied]:
        singly = np.arange(len(spec.numbers))[:, None]
        numbers = [NumberStatistics(self.numbers.moments[one], self.numbers.n_missing[one]) for one in singly]
        inputs: list[Input] = [*spec.numbers, *spec.categories, *spec.vectors]
        return dict(zip(inputs, [*numbers, *self.categories, *self.vectors], strict=True))


def gather_statistics(
    blocks: Iterable[Block], spec: ModelSpec, class_weight: Mapping[str, float] | None = None
) -> Statistics:
    width, vectors = len(spec.numbers), [_VectorMoments(vector) for vector in spec.vectors]
    numbers = NumberStatistics(Moments.zeros(width), np.zeros(width, int))
    levels = Each(Levels.none() for _ in spec.categories)
    total = Statistics(RowCounts(), 0, Levels.none(), Levels.none(), WeightSums(), numbers, levels, Each())
    unmerged: list[list[Levels]] = [[] for _ in levels]
    for block in blocks:
        assert block.label is not None
        total.row_counts += RowCounts.of(block)
        total.size += block.nbytes
        if total.row_counts.faults or not block.n_rows:
            continue
        if block.held_out:
            total.holdout_labels += Levels.of(block.label, None)
        else:
            weight = training_weight(block, class_weight)
            total.labels += Levels.of(block.label, weight)
            total.weights += WeightSums.of(block, weight)
            total.numbers += NumberStatistics(moments(Dense(block.numbers, np.arange(width)), weight), block.n_missing)
            for index, (coded, waiting) in enumerate(zip(block.categories, unmerged, strict=True)):
                waiting.append(Levels.of(coded, weight, block.first_outcomes))
                # A merge costs as much as all the levels so far, so very many wait until the new ones are as many.
                known = len(levels[index].values)
                if known <= MAX_LEVELS or sum(len(part.values) for part in waiting) >= known:
                    levels[index], unmerged[index] = Levels.merged([levels[index], *waiting]), []
            if block.cluster is not None:
                total.clusters = total.clusters.including(block.cluster)
            for running, packed in zip(vectors, block.vectors, strict=True):
                if packed.names is None:
                    running.add(packed, weight)
        refuse_many_levels(total, spec)
    pairs = zip(levels, unmerged, strict=True)
    total.categories = Each(Levels.merged([known, *waiting]) if waiting else known for known, waiting in pairs)
    total.vectors = Each(running.occupied() for running in vectors)
    return total


def training_weight(block: Block, class_weight: Mapping[str, float] | None) -> np.ndarray | None:
    """Return each row's weight times its class's. ``class_weight`` is keyed by the labels' canonical spelling."""
    weight = block.aged_weight
    if class_weight is None:
        return weight
    assert block.label is not None
    by_code = np.array([class_weight.get(canonical(level), 1) for level in block.label.levels.to_pylist()], float)
    return by_code[block.label.codes] * (1 if weight is None else weight)


def refuse_many_levels(statistics: Statistics, spec: ModelSpec) -> None:
    if max(len(statistics.labels.values), len(statistics.holdout_labels.values)) > MAX_CLASSES:
        raise InputError(
            f"The label {spec.label!r} has more than {MAX_CLASSES:,} distinct values, so it looks continuous. "
            f"Make classes of it with an expression, such as {keyword('label', f'{spec.label} > 0')}. "
            "If it is a count or a share of successes, name the column of `trials`."
        )
    pairs = zip(spec.categories, statistics.categories, strict=True)
    crowded = [category.name for category, levels in pairs if len(levels.values) > MAX_LEVELS]
    if crowded := [name for name in crowded if name not in spec.unlimited]:
        raise TooManyLevels(*crowded)
