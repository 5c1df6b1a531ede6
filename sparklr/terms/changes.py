"""How a block's design changes with one feature: its derivative by a number, or its value at another level."""

from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.sparse import csr_array

from sparklr.data.arrays import MISSING
from sparklr.data.inputs import NumberColumn
from sparklr.linalg.column_blocks import Codes, ColumnBlock, Dense, Sparse
from sparklr.linalg.design import Design
from sparklr.terms.encoder import Encoder
from sparklr.terms.evaluation import Evaluator
from sparklr.terms.ops import (
    Bucket,
    Cross,
    Function,
    Group,
    Impute,
    Index,
    Indicators,
    Interpolate,
    Multiply,
    Scalar,
    Value,
)

_DERIVATIVES = {"log": lambda x: 1 / x, "log1p": lambda x: 1 / (1 + x), "sqrt": lambda x: 0.5 / np.sqrt(x)}
_LEVEL_VALUES = {MISSING: "nan", "false": "0", "true": "1"}


def scalar_of(group: Group) -> Scalar | None:
    """Return the number that a group's columns are a continuous function of, if there is one."""
    if isinstance(group, Indicators):
        return None if group.slope is None else group.slope.value
    return group.value if isinstance(group, Value | Interpolate) else None


def derivative(encoder: Encoder, groups: list[tuple[slice, Group]], rows: Evaluator, by: NumberColumn) -> Design:
    """Differentiate the columns of ``groups``, which each have a scalar. At a corner, the two slopes are averaged.

    At either end of a curve, the slope is the one inside it.
    A design always has an intercept, so this one must be given 0 for that.
    """
    parts: list[ColumnBlock] = []
    for span, group in groups:
        scalar = scalar_of(group)
        assert scalar is not None
        rate = np.broadcast_to(_rate(scalar, rows, by), rows.block.n_rows)
        if isinstance(group, Indicators):
            levels = rows.indicators(group, span.start, encoder.unseen_columns[group])
            parts.append(Codes(levels.codes, levels.columns, rate))
        elif isinstance(group, Interpolate):
            parts.append(Sparse(_slopes(group.knots, rows.scalar(scalar), rate), np.arange(span.start, span.stop)))
        else:
            parts.append(Dense(rate[:, None], np.array([span.start])))
    return Design(rows.block.n_rows, tuple(parts))


@np.errstate(invalid="ignore", divide="ignore")
def _rate(op: Scalar, rows: Evaluator, by: NumberColumn) -> np.ndarray | float:
    match op:
        case Impute(value):
            return np.where(np.isnan(rows.scalar(value)), 0, _rate(value, rows, by))
        case Function(function, value, parameters):
            inner, values = _rate(value, rows, by), rows.scalar(value)
            if function == "minus":
                return inner
            if function == "clip":
                return inner * (np.sign(values - parameters[0]) + np.sign(parameters[1] - values)) / 2
            return np.where(inner == 0, 0, inner * _DERIVATIVES[function](values))
        case Multiply(factors):
            each = [rows.scalar(factor) for factor in factors]
            rates = (_rate(factor, rows, by) for factor in factors)
            return sum(reduce(np.multiply, each[:at] + each[at + 1 :], rate) for at, rate in enumerate(rates))
    # What is left is a column, or a flag.
    return float(op == by)


def _slopes(knots: np.ndarray, values: np.ndarray, rate: np.ndarray) -> csr_array:
    entries, columns, within = [], [], (knots[0] <= values) & (values <= knots[-1])
    for right in (np.searchsorted(knots, values, "left"), np.searchsorted(knots, values, "right")):
        inside = right.clip(1, len(knots) - 1)
        slope = within * rate / np.diff(knots)[inside - 1] / 2
        entries += [-slope, slope]
        columns += [inside - 1, inside]
    arrays = np.column_stack(entries).ravel(), np.column_stack(columns).ravel(), 4 * np.arange(len(values) + 1)
    return csr_array(arrays, (len(values), len(knots)))


class AtLevel(Evaluator):
    """The same rows, as if all had one level of the category ``name``, and that value of its ``number``, if any."""

    def __init__(self, rows: Evaluator, name: str, level: str, number: NumberColumn | None) -> None:
        super().__init__(rows.block, rows.slots)
        self._rows, self._name, self._level, self._number = rows, name, level, number
        if number is not None:
            numbers = rows.block.numbers.copy("K")
            numbers[:, rows.slots[number]] = float(_LEVEL_VALUES.get(level, level))
            self.block = replace(rows.block, numbers=numbers, n_missing=np.isnan(numbers).sum(axis=0))

    def coded(self, op: Index) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(op, Cross) or (isinstance(op, Bucket) and self._number is not None):
            return super().coded(op)
        if op.name != self._name:
            return self._rows.coded(op)
        place = op.levels.index(self._level).as_py()
        return np.zeros(self.block.n_rows, np.int32), np.array([op.size if place < 0 else place], np.int32)
