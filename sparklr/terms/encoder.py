"""The map from raw blocks to design matrices, shared by training and by scoring."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from sparklr.data.block import Block
from sparklr.data.inputs import Input
from sparklr.data.names import INTERCEPT
from sparklr.data.spec import ModelSpec
from sparklr.errors import InputError
from sparklr.linalg.column_blocks import ColumnBlock, Dense
from sparklr.linalg.design import Design
from sparklr.terms.base import FittedTerm
from sparklr.terms.evaluation import Evaluator
from sparklr.terms.level_index import FEW_LEVELS
from sparklr.terms.ops import Group, Impute, Indicators, Interpolate, IsMissing, LookUp, Named, Positions, Value

GroupKind = TypeVar("GroupKind", bound=Group)


@dataclass(frozen=True, eq=False)
class Encoder:
    """The design's columns are the intercept, each term's in order, and then those for what training never saw.

    Each group of indicators has one of the last for its unseen levels. The very last column takes the unseen
    positions and entries of every vector, array and map, and its coefficient is always 0.
    """

    inputs: tuple[Input, ...]
    terms: tuple[FittedTerm, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        # The look-up tables are larger than what they are built from, so they do not travel.
        return Encoder, (self.inputs, self.terms)

    @cached_property
    def spec(self) -> ModelSpec:
        """How rows are packed for this encoder."""
        return ModelSpec(self.inputs, dense_width=len(self.placed(Value)))

    @cached_property
    def spans(self) -> list[slice]:
        """Each term's columns."""
        return [slice(*ends) for ends in pairwise(accumulate((term.size for term in self.terms), initial=1))]

    @cached_property
    def groups(self) -> list[tuple[slice, Group]]:
        """Every group, with its columns."""
        groups = [group for term in self.terms for group in term.groups]
        ends = pairwise(accumulate((group.size for group in groups), initial=1))
        return [(slice(*pair), group) for pair, group in zip(ends, groups, strict=True)]

    def placed(self, kind: type[GroupKind]) -> list[tuple[slice, GroupKind]]:
        return [(span, group) for span, group in self.groups if isinstance(group, kind)]

    @cached_property
    def main_effects(self) -> dict[str, tuple[slice, Indicators]]:
        """The categories that are no interaction, by name."""
        return {group.name: (span, group) for span, group in self.placed(Indicators) if group.is_main_effect}

    @cached_property
    def look_ups(self) -> list[LookUp]:
        """The levels of every category, whether it is a term or only a factor of one."""
        factors = dict.fromkeys(factor for _, group in self._indicators for factor in group.factors)
        return [factor for factor in factors if isinstance(factor, LookUp)]

    @cached_property
    def values(self) -> dict[str, int]:
        """The column of each ``Value``, by name."""
        return {group.name: span.start for span, group in self.placed(Value)}

    @cached_property
    def n_fitted(self) -> int:
        """How many columns the intercept and the terms have."""
        return 1 + sum(term.size for term in self.terms)

    @cached_property
    def unseen_columns(self) -> dict[Indicators, int]:
        return {group: column for column, (_, group) in enumerate(self.placed(Indicators), self.n_fitted)}

    @cached_property
    def width(self) -> int:
        return self.n_fitted + len(self.unseen_columns) + 1

    def column_names(self) -> tuple[pa.Array, np.ndarray]:
        """Return the name of every coefficient, and its column."""
        names: list[Any] = [[INTERCEPT]]
        columns = [np.zeros(1, np.int32)]
        for span, group in self.groups:
            own = np.arange(span.start, span.stop, dtype=np.int32)
            columns.append(self._position_columns[group][group.listed()] if isinstance(group, Positions) else own)
            if isinstance(group, Value):
                names[-1].append(group.name)
            else:
                names += [group.names(), []]
        chunks = [pa.array(chunk, pa.string()) if isinstance(chunk, list) else chunk for chunk in names]
        return pa.concat_arrays(chunks), np.concatenate(columns)

    def with_unseen(self, coef: np.ndarray) -> np.ndarray:
        """Return a copy of ``coef`` in which the columns for unseen levels are filled in."""
        filled = coef.copy()
        filled[:, -1] = 0
        for span, group in self.placed(Indicators):
            filled[:, self.unseen_columns[group]] = coef[:, span] @ group.shares
        return filled

    def evaluator(self, block: Block) -> Evaluator:
        return Evaluator(block, self.spec.slots)

    def design(self, rows: Evaluator) -> Design:
        values, flags = self._value_blocks(rows)
        levels = [rows.indicators(group, span.start, self.unseen_columns[group]) for span, group in self._indicators]
        vectors = [self._vector_block(rows, group, columns) for group, columns in self._position_columns.items()]
        others: list[ColumnBlock] = [rows.named(group, span.start, self.width - 1) for span, group in self._named]
        if self._curves[0]:
            others.append(rows.interpolated(*self._curves))
        # Only blocks with missing values have flags, so those go last, and the other parts of all blocks line up.
        return Design(rows.block.n_rows, (*values, *levels, *vectors, *others, *flags))

    def unseen_counts(self, rows: Evaluator) -> Counter[str]:
        """Count, for each group of indicators, the rows with a level that training never saw."""
        counts: Counter[str] = Counter()
        for _, group in self._indicators:
            codes, places = rows.coded(group.index)
            if (unseen := places == group.size).any():
                counts[group.name] = int(unseen[codes].sum())
        return counts

    @cached_property
    def expands(self) -> bool:
        """Whether a design takes long enough to build that a fit should keep it between passes."""
        plain_levels = all(isinstance(each.index, LookUp) and each.size <= FEW_LEVELS for _, each in self._indicators)
        # Each vector's table of columns is rebuilt by every task.
        return (
            self._plain_numbers is None
            or not plain_levels
            or len(self._named) + len(self._curves[0]) + len(self.placed(Positions)[1:]) > 0
        )

    @cached_property
    def _indicators(self) -> list[tuple[slice, Indicators]]:
        return self.placed(Indicators)

    @cached_property
    def _named(self) -> list[tuple[slice, Named]]:
        return self.placed(Named)

    @cached_property
    def _curves(self) -> tuple[list[Interpolate], np.ndarray]:
        placed = self.placed(Interpolate)
        return [group for _, group in placed], np.r_[(0, *(span for span, _ in placed))][1:]

    @cached_property
    def _plain_numbers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """If the values are just the block's numbers: their columns, their fills, and their flags' columns or 0."""
        imputed, flags, values = {}, {}, self.placed(Value)
        for span, group in values:
            if isinstance(group.value, Impute):
                imputed[group.value.value] = span.start, group.value.fill
            elif isinstance(group.value, IsMissing):
                flags[group.value.value] = span.start
        numbers = self.spec.numbers
        if list(imputed) != numbers or len(imputed) + len(flags.keys() & imputed) < len(values):
            return None
        columns, fills = np.array(list(imputed.values())).reshape(-1, 2).T
        return columns.astype(np.intp), fills, np.array([flags.get(number, 0) for number in numbers], np.intp)

    def _value_blocks(self, rows: Evaluator) -> tuple[list[ColumnBlock], list[ColumnBlock]]:
        numbers = rows.block.numbers
        if self._plain_numbers is None:
            placed = self.placed(Value)
            matrix = np.empty((len(numbers), len(placed)), order="F")
            for values, (_, group) in zip(matrix.T, placed, strict=True):
                values[:] = rows.scalar(group.value)
            return [Dense(matrix, np.array([span.start for span, _ in placed]))] if placed else [], []
        columns, fills, flags = self._plain_numbers
        if not rows.block.n_missing.any():
            return [Dense(numbers, columns)] if numbers.size else [], []
        missing, flagged = np.isnan(numbers), flags > 0
        filled = np.where(missing, fills, numbers)
        return [Dense(filled, columns)], [Dense(missing[:, flagged].astype(float), flags[flagged])]

    @cached_property
    def _position_columns(self) -> dict[Positions, np.ndarray]:
        tables = {}
        for span, group in self.placed(Positions):
            tables[group] = np.full(group.width, self.width - 1, np.int32)
            tables[group][group.positions()] = np.arange(span.start, span.stop)
        return tables

    def _vector_block(self, rows: Evaluator, group: Positions, columns: np.ndarray) -> ColumnBlock:
        vectors = rows.block.vectors[rows.slots[group.vector]]
        if vectors.width not in (None, group.width):
            raise InputError(
                f"Column {group.vector.name!r} has vectors of {vectors.width:,} values, "
                f"but the model was trained on {group.width:,}."
            )
        return replace(vectors.part, columns=columns.take(vectors.part.columns))
