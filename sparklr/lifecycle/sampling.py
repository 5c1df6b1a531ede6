"""A weighted sample of the rows, so that checking the features costs the same on any table. It is never saved."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from sparklr.data.arrays import MISSING, Coded
from sparklr.data.block import Block
from sparklr.data.hashing import hash_text
from sparklr.data.inputs import HashedColumns, VectorColumn, VectorInput
from sparklr.data.spec import ModelSpec
from sparklr.data.statistics import Levels, Statistics
from sparklr.data.vectors import Vectors
from sparklr.model.fitted import FittedModel
from sparklr.terms.ops import Named, Positions

# This many leading positions of a vector are each checked as a number.
_POSITIONS = 100
_MOST_ROWS, _FEWEST_ROWS, _BYTES = 20_000, 500, 16 << 20

ROW = np.dtype(
    [
        ("weight", float),
        ("variance", float),  # what the row adds to the variance of a weighted sum
        ("period", np.int64),
        ("position", float),
        ("label", np.int32),
        ("held_out", bool),
        ("oversampling", float),  # the row's sampling rate, relative to the lowest rate
    ]
)


@dataclass(frozen=True)
class Sample:
    """Sampled raw columns. A vector is represented by its norm, its first values, and a random non-zero position."""

    rows: np.ndarray = field(default_factory=lambda: np.zeros(0, ROW))
    names: tuple[str, ...] = ()
    numbers: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # (names, rows)
    categories: dict[str, Coded] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def weight(self) -> np.ndarray:
        """Inverse-probability weights, under which the sample represents the table."""
        return self.rows["weight"] / self.rows["oversampling"]

    @property
    def variance(self) -> np.ndarray:
        return self.rows["variance"] / self.rows["oversampling"] ** 2

    @property
    def effective_rows(self) -> float:
        """Kish's effective sample size, (Σw)² / Σw²."""
        return float(self.weight.sum() ** 2 / (self.variance.sum() or 1))

    def levels(self, name: str) -> Levels:
        levels = Levels.of(self.categories[name], self.weight)
        used = np.flatnonzero(levels.rows)
        return Levels(levels.values.take(used), levels.rows[used], levels.weight[used])

    def take(self, rows: np.ndarray) -> "Sample":
        categories = {name: Coded(coded.codes[rows], coded.levels) for name, coded in self.categories.items()}
        return Sample(self.rows[rows], self.names, self.numbers.take(rows, axis=1), categories)

    @classmethod
    def concatenate(cls, pieces: list["Sample"]) -> "Sample":
        if not pieces:
            return cls()
        return cls(
            np.concatenate([piece.rows for piece in pieces]),
            pieces[0].names,
            np.hstack([piece.numbers for piece in pieces]),
            {name: _concatenate([piece.categories[name] for piece in pieces]) for name in pieces[0].categories},
        )


def frequencies(block: Block, sampling_weights: bool) -> np.ndarray | None:
    """Return the number of observations that each row stands for, or None if that is always one."""
    return block.trials if sampling_weights else block.sample_weight


def sample_size(statistics: Statistics, spec: ModelSpec) -> float:
    """Return the number of training rows to sample. The same number is drawn from the holdout."""
    row_counts = statistics.row_counts
    row_bytes = statistics.size / (row_counts.rows + row_counts.holdout_rows) + 8 * _POSITIONS * len(spec.vectors)
    return float(np.clip(_BYTES / row_bytes, _FEWEST_ROWS, _MOST_ROWS))


def sample_of(block: Block, spec: ModelSpec, chosen: np.ndarray, rows: np.ndarray) -> Sample:
    """``chosen`` indexes the block, and ``rows`` describes those rows."""
    categories = {}
    numbers = {number.name: block.numbers[chosen, index] for index, number in enumerate(spec.numbers)}
    if spec.offset is not None and block.offset is not None:
        numbers[spec.offset] = block.offset[chosen]
    for category, coded in zip(spec.categories, block.categories, strict=True):
        used, codes = np.unique(coded.codes[chosen], return_inverse=True)
        categories[category.name] = Coded(codes, coded.levels.take(used))
    for feature, vectors in zip(spec.vectors, block.vectors, strict=True):
        matrix = _rows_of(vectors, chosen)
        if isinstance(feature, HashedColumns):
            categories |= _buckets(feature, matrix)
            continue
        if vectors.names is not None:
            entry = _one_position(matrix, block.digest, vectors.names)
            categories[feature.name], numbers[f"{feature.name} (norm)"] = entry, np.sqrt(matrix.power(2).sum(axis=1))
            continue
        if vectors.width and vectors.width > _POSITIONS:
            categories[position_names(feature)[0]] = _one_position(matrix, block.digest)
        numbers[f"{feature.name} (norm)"] = np.sqrt(matrix.power(2).sum(axis=1))
        leading = matrix[:, : _POSITIONS * isinstance(feature, VectorColumn)].toarray().T
        numbers |= {f"{feature.name}[{at}]": values for at, values in enumerate(leading)}
    return Sample(rows, tuple(numbers), np.array(list(numbers.values())).reshape(-1, len(chosen)), categories)


def position_names(feature: VectorInput) -> list[str]:
    """Name the categories that represent a vector's positions. Buckets are comparable only at equal ``bits``."""
    if isinstance(feature, HashedColumns):
        return [f"{column} (hashed to {feature.bits} bits)" for column in feature.columns]
    return [f"{feature.name} (positions)"]


def known_levels(fitted: FittedModel) -> dict[str, pa.Array]:
    """Return the levels that the model has a coefficient for, in each category of a sample."""
    encoder = fitted.scorer.encoder
    known = {op.name: pa.concat_arrays([op.levels, pa.array([MISSING])]) for op in encoder.look_ups}
    for _, named in encoder.placed(Named):
        known[named.column.name] = pa.concat_arrays([named.levels, pa.array([MISSING])])
    for _, vector in encoder.placed(Positions):
        positions = pa.concat_arrays([pa.array(vector.positions()).cast(pa.string()), pa.array([MISSING])])
        known |= dict.fromkeys(position_names(vector.vector), positions)
    return known


def is_known(levels: pa.Array, known: pa.Array) -> np.ndarray:
    """Arrow hashes the set that it searches, so a million buckets are first cut down to those among ``levels``."""
    return pc.is_in(levels, known.filter(pc.is_in(known, levels))).to_numpy(zero_copy_only=False)


def _rows_of(vectors: Vectors, chosen: np.ndarray) -> csr_array:
    part = csr_array(vectors.part.matrix[chosen])
    return csr_array((part.data, vectors.part.columns[part.indices], part.indptr), (len(chosen), vectors.width or 0))


def _buckets(feature: HashedColumns, matrix: csr_array) -> dict[str, Coded]:
    """Each row of a hashed block lists one bucket per column, in the order of the columns."""
    by_column = matrix.indices.reshape(-1, len(feature.columns)).T
    categories = {}
    for column, name, buckets in zip(feature.columns, position_names(feature), by_column, strict=True):
        of_nulls = int(hash_text(pa.array([MISSING]), column)[0]) % (1 << feature.bits)
        categories[name] = _as_category(buckets, buckets == of_nulls)
    return categories


def _one_position(matrix: csr_array, seed: int, names: pa.Array | None = None) -> Coded:
    lengths = np.diff(matrix.indptr)
    entry = matrix.indptr[:-1] + (np.random.default_rng([seed, 1]).random(len(lengths)) * lengths).astype(int)
    return _as_category(np.append(matrix.indices, 0)[entry], lengths == 0, names)


def _as_category(positions: np.ndarray, missing: np.ndarray, names: pa.Array | None = None) -> Coded:
    used, codes = np.unique(np.where(missing, -1, positions), return_inverse=True)
    places = pa.array(used, mask=used < 0)
    return Coded(codes, (places.cast(pa.string()) if names is None else names.take(places)).fill_null(MISSING))


def _concatenate(pieces: list[Coded]) -> Coded:
    merged = pc.dictionary_encode(pa.concat_arrays([piece.levels for piece in pieces]))
    starts = np.cumsum([0, *(len(piece.levels) for piece in pieces)])
    codes = np.concatenate([piece.codes + start for piece, start in zip(pieces, starts, strict=False)])
    return Coded(merged.indices.to_numpy()[codes], merged.dictionary)
