"""The operations in NumPy, over one block of rows."""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.block import Block
from sparklr.data.inputs import Input, NumberColumn
from sparklr.linalg.column_blocks import Codes, Sparse
from sparklr.linalg.hats import Hats
from sparklr.terms.level_index import places_among
from sparklr.terms.ops import (
    Bucket,
    Cross,
    Factor,
    Function,
    Impute,
    Index,
    Indicators,
    Interpolate,
    IsInvalid,
    IsMissing,
    IsUnseen,
    LookUp,
    Multiply,
    Named,
    Scalar,
)


class Evaluator:
    """Evaluates operations on a block. What several of them share is computed once."""

    def __init__(self, block: Block, slots: Mapping[Input, int]) -> None:
        """``slots`` says where each input is among the block's numbers, categories or vectors."""
        self.block, self.slots = block, slots
        self._imputed: dict[Impute, np.ndarray] = {}
        self._coded: dict[Index, tuple[np.ndarray, np.ndarray]] = {}

    @np.errstate(invalid="ignore", over="ignore", divide="ignore")
    def scalar(self, op: Scalar) -> np.ndarray:
        match op:
            case NumberColumn():
                return self.block.numbers[:, self.slots[op]]
            case Function("clip", value, (low, high)):
                return self.scalar(value).clip(low, high)
            case Function("minus", value, (constant,)):
                return self.scalar(value) - constant
            case Function(function, value):
                values = getattr(np, function)(self.scalar(value))
                return np.where(values == -np.inf, np.nan, values)
            case IsInvalid(value, bound, inclusive):
                values = self.scalar(value)
                below = False if bound is None else values < bound if inclusive else values <= bound
                return (np.isinf(values) | below).astype(float)
            case Impute(value, fill):
                if op not in self._imputed:
                    values = self.scalar(value)
                    self._imputed[op] = np.where(np.isnan(values), fill, values)
                return self._imputed[op]
            case IsMissing(value):
                return np.isnan(self.scalar(value)).astype(float)
            case Multiply(factors):
                return reduce(np.multiply, map(self.scalar, factors))
            case IsUnseen(index):
                return (self.index(index) == index.size).astype(float)

    def index(self, op: Index) -> np.ndarray:
        codes, places = self.coded(op)
        return places.take(codes)

    def coded(self, op: Index) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's code, and each code's place. Only the block's distinct values are looked up."""
        if op not in self._coded:
            match op:
                case LookUp(column):
                    coded = self.block.categories[self.slots[column]]
                    codes, places = coded.codes, places_among(op, coded.levels)
                case Bucket(_, value, edges, by_interval):
                    values = self.scalar(value)
                    intervals = np.searchsorted(edges, values, side="right") + np.isnan(values)
                    codes, places = intervals.astype(np.int32), pa.array(by_interval)
                case Cross(factors, keys):
                    cells = self.cells(factors)
                    codes, places = cells.indices.to_numpy(), pc.index_in(cells.dictionary, pa.array(keys))
            self._coded[op] = codes, np.nan_to_num(places.to_numpy(zero_copy_only=False), nan=op.size).astype(np.int32)
        return self._coded[op]

    def cells(self, factors: tuple[Factor, ...]) -> pa.DictionaryArray:
        """Return each row's combination of levels, as a key of the kind that a ``Cross`` has."""
        keys = np.ravel_multi_index([self.index(factor) for factor in factors], [factor.size + 1 for factor in factors])
        return pc.dictionary_encode(pa.array(keys))

    def indicators(self, group: Indicators, start: int, unseen_column: int) -> Codes:
        """Return the group's columns, numbered from ``start``."""
        codes, places = self.coded(group.index)
        columns = np.where(places == group.size, np.int32(unseen_column), places + np.int32(start))
        return Codes(codes, columns, None if group.slope is None else self.scalar(group.slope.value))

    def interpolated(self, groups: Sequence[Interpolate], columns: np.ndarray) -> Hats:
        """Return the columns of some curves, one after another."""
        return Hats.of([self.scalar(group.value) for group in groups], [group.knots for group in groups], columns)

    def named(self, group: Named, start: int, unseen_column: int) -> Sparse:
        """Return the group's columns, numbered from ``start``."""
        packed = self.block.vectors[self.slots[group.column]]
        places = pc.index_in(packed.names, group.levels).to_numpy(zero_copy_only=False)
        return Sparse(packed.part.matrix, np.nan_to_num(places + start, nan=unseen_column).astype(np.int32))
