"""The few operations that every term lowers to. NumPy, SQL and ONNX each implement these, and know no term.

A scalar gives each row a number. An index gives each row a place among some levels, or ``size`` if training never
saw its level. A column group makes design columns of those. A model's file stores the operations' fields by
position, so a new field goes last, with a default.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.inputs import EntriesColumn, Input, LevelInput, NumberColumn, VectorColumn, VectorInput

# A vector up to this wide has a row in the table for every position, even those that training never saw.
_LISTED_WIDTH = 1 << 20
# The transforms that have a lower bound, and whether they take the bound itself.
DOMAINS = {"log": (0.0, False), "log1p": (-1.0, False), "sqrt": (0.0, True)}


def spelled(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


@dataclass(frozen=True)
class Function:
    """One of ``DOMAINS``, clip with two bounds, or minus a constant. Outside its domain, it is missing."""

    function: str
    value: "NumberColumn | Function"
    parameters: tuple[float, ...] = ()

    @property
    def name(self) -> str:
        if self.function == "minus":
            return f"({self.value.name} {'+' if self.parameters[0] < 0 else '-'} {spelled(abs(self.parameters[0]))})"
        return f"{self.function}({', '.join([self.value.name, *map(spelled, self.parameters)])})"


@dataclass(frozen=True)
class IsInvalid:
    """1 where a value is infinite, or is below a bound, or is at it unless ``inclusive``. A missing value is valid."""

    value: "Scalar"
    bound: float | None = None
    inclusive: bool = False


@dataclass(frozen=True)
class Impute:
    value: "Scalar"
    fill: float


@dataclass(frozen=True)
class IsMissing:
    value: "Scalar"


@dataclass(frozen=True)
class Multiply:
    factors: tuple["Scalar", ...]


@dataclass(frozen=True)
class IsUnseen:
    index: "Index"


Scalar = NumberColumn | Function | IsInvalid | Impute | IsMissing | Multiply | IsUnseen


@dataclass(frozen=True, eq=False)
class LookUp:
    """The place of a column's value among the levels of training."""

    column: LevelInput
    levels: pa.Array
    reference: str | None = None  # the level that the user chose to compare the others with

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def size(self) -> int:
        return len(self.levels)


@dataclass(frozen=True, eq=False)
class Bucket:
    """The place of the interval that a number lies in. An interval includes its lower edge."""

    name: str
    value: Scalar
    edges: np.ndarray
    places: np.ndarray  # for each interval, and then for a missing value
    levels: pa.Array
    reference: str | None = None

    @property
    def size(self) -> int:
        return len(self.levels)


Factor = LookUp | Bucket


@dataclass(frozen=True, eq=False)
class Cross:
    """The place of a combination of levels among the cells, which are the combinations that training saw."""

    factors: tuple[Factor, ...]
    keys: np.ndarray  # of the cells, in rising order: the factors' places as the digits of a number in `radices`

    @property
    def radices(self) -> list[int]:
        return [factor.size + 1 for factor in self.factors]

    @property
    def size(self) -> int:
        return len(self.keys)


Index = Factor | Cross


@dataclass(frozen=True, eq=False)
class Value:
    """One design column."""

    name: str
    value: Scalar

    @property
    def size(self) -> int:
        return 1


@dataclass(frozen=True, eq=False)
class Indicators:
    """A design column for each level of an index. A row has 1, or else its ``slope``, in the column of its level."""

    index: Index
    shares: np.ndarray  # an unseen level scores as the sum of the levels' coefficients times these
    slope: Value | None = None
    slope_mean: float = 0.0
    by_side: bool = False  # an unseen combination is scored by its factors; see `model.unseen_cells`

    @property
    def size(self) -> int:
        return self.index.size

    @property
    def factors(self) -> tuple[Factor, ...]:
        return self.index.factors if isinstance(self.index, Cross) else (self.index,)

    @property
    def variables(self) -> list[str]:
        return [each.name for each in (*self.factors, self.slope) if each is not None]

    @property
    def name(self) -> str:
        return ":".join(self.variables)

    @property
    def is_main_effect(self) -> bool:
        return len(self.variables) == 1

    def places(self) -> tuple[np.ndarray, ...]:
        """Return, for each factor, the place among its levels that each column stands for."""
        if isinstance(self.index, Cross):
            return np.unravel_index(self.index.keys, self.index.radices)
        return (np.arange(self.size),)

    def names(self) -> pa.Array:
        pairs = zip(self.factors, self.places(), strict=True)
        parts = [pc.binary_join_element_wise(factor.name, factor.levels.take(places), "=") for factor, places in pairs]
        return pc.binary_join_element_wise(*parts, *self.variables[len(parts) :], ":")


@dataclass(frozen=True, eq=False)
class Positions:
    """A design column for each position of a vector; or, if it is wide and sparse, for each that training saw."""

    vector: VectorInput
    width: int
    size: int
    seen: bytes | None = None  # a compressed bit mask, as it travels with every pass; None if all have a column

    @classmethod
    def seeing(cls, vector: VectorInput, width: int, positions: np.ndarray) -> "Positions":
        mask = np.zeros(width, bool)
        mask[positions] = True
        return cls(vector, width, len(positions), zlib.compress(np.packbits(mask).tobytes(), 1))

    def positions(self) -> np.ndarray:
        """Return the position in the vector of each design column."""
        if self.seen is None:
            return np.arange(self.width)
        return np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(self.seen), np.uint8)).view(bool))

    def by_position(self, coef: np.ndarray) -> np.ndarray:
        """Spread the group's coefficients over the vector's width, with 0 at the positions that have none."""
        spread = np.zeros((len(coef), self.width))
        spread[:, self.positions()] = coef
        return spread

    def listed(self) -> np.ndarray:
        """Return the positions that have a row in the table of coefficients."""
        everything = isinstance(self.vector, VectorColumn) and self.width <= _LISTED_WIDTH
        return np.arange(self.width) if everything else self.positions()

    def names(self) -> pa.Array:
        return pc.binary_join_element_wise(f"{self.vector.name}[", pa.array(self.listed()).cast(pa.string()), "]", "")


@dataclass(frozen=True, eq=False)
class Named:
    """A design column for each name that the entries of an array or a map had in training."""

    column: EntriesColumn
    levels: pa.Array

    @property
    def size(self) -> int:
        return len(self.levels)

    def names(self) -> pa.Array:
        return pc.binary_join_element_wise(self.column.name, self.levels, "=")


@dataclass(frozen=True, eq=False)
class Interpolate:
    """A design column for each knot, whose coefficient is the value there of a piecewise linear curve.

    The curve is flat beyond the ends. There are two knots or more, and the value is never missing.
    """

    name: str
    value: Scalar
    knots: np.ndarray

    @property
    def size(self) -> int:
        return len(self.knots)

    def names(self) -> pa.Array:
        return pa.array([f"{self.name}[{spelled(knot)}]" for knot in self.knots])


Group = Value | Indicators | Positions | Named | Interpolate


def walk(op: object) -> Iterator[object]:
    """Yield an operation or a term, or each in a tuple, and everything that it is made of."""
    if isinstance(op, tuple) or is_dataclass(op):
        yield op
        for operand in op if isinstance(op, tuple) else vars(op).values():
            yield from walk(operand)


def inputs_of(op: object) -> Iterator[Input]:
    return (each for each in walk(op) if isinstance(each, Input))
