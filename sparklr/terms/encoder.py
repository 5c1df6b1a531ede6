"""The frozen map from raw blocks to design matrices, shared by training and by scoring."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.arrays import Coded
from sparklr.data.block import Block
from sparklr.data.spec import Feature
from sparklr.data.vectors import Vectors
from sparklr.errors import InputError
from sparklr.linalg.column_blocks import Codes, ColumnBlock, Dense
from sparklr.linalg.design import Design
from sparklr.terms.base import INTERCEPT, CategoryTerms, NumberTerms, Terms, VectorTerms

Kind = TypeVar("Kind", NumberTerms, CategoryTerms, VectorTerms)


@dataclass(frozen=True)
class Encoder:
    """The design's columns are the intercept, then each feature's in order, and then the spares.

    Each category has a spare column for levels that training never saw. The very last column takes the
    unseen positions of every vector, and its coefficient is always 0.
    """

    terms: tuple[Terms, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        # The look-up tables are larger than what they are built from, so they do not travel.
        return Encoder, (self.terms,)

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(terms.feature for terms in self.terms)

    @cached_property
    def starts(self) -> list[int]:
        """The first column of each feature, and of the spares."""
        return np.cumsum([1, *(terms.size for terms in self.terms)]).tolist()

    @cached_property
    def width(self) -> int:
        return self.starts[-1] + len(self.placed(CategoryTerms)) + 1

    def placed(self, kind: type[Kind]) -> list[tuple[int, Kind]]:
        """The features of one kind, each with its first column."""
        pairs = zip(self.starts, self.terms, strict=False)
        return [(start, terms) for start, terms in pairs if isinstance(terms, kind)]

    def listing(self) -> tuple[pa.Array, np.ndarray]:
        """Every term's name, and its column."""
        names, columns = [[INTERCEPT]], [np.zeros(1, np.int32)]
        tables = iter(self._vector_columns)
        for start, terms in zip(self.starts, self.terms, strict=False):
            if isinstance(terms, VectorTerms):
                names += [terms.names(), []]
                columns.append(next(tables)[1][terms.listed()])
            else:
                names[-1] += terms.names()
                columns.append(np.arange(start, start + terms.size, dtype=np.int32))
        chunks = [pa.array(chunk, pa.string()) if isinstance(chunk, list) else chunk for chunk in names]
        return pa.concat_arrays(chunks), np.concatenate(columns)

    def with_unseen(self, coef: np.ndarray) -> np.ndarray:
        """A copy of ``coef`` with its spare columns filled in."""
        filled = coef.copy()
        filled[:, -1] = 0
        for spare, (start, terms) in enumerate(self.placed(CategoryTerms), self.starts[-1]):
            filled[:, spare] = coef[:, start : start + terms.size] @ np.array(terms.shares)
        return filled

    def design(self, block: Block) -> Design:
        parts = self._number_parts(block) if block.numbers.size else []
        parts += [self._category_part(index, coded) for index, coded in enumerate(block.categories)]
        parts += [self._vector_part(index, vectors) for index, vectors in enumerate(block.vectors)]
        return Design(block.n_rows, tuple(parts))

    def new_levels(self, block: Block) -> list[np.ndarray]:
        """For each category, which of the block's levels training never saw."""
        return [self._category_part(*placed).columns >= self.starts[-1] for placed in enumerate(block.categories)]

    def places(self, block: Block, index: int) -> np.ndarray:
        """Each row's place among a category's levels. That of a new level is their count."""
        (start, terms, _), part = self._categories[index], self._category_part(index, block.categories[index])
        return np.minimum(part.columns - start, terms.size)[part.codes]

    def unseen(self, block: Block) -> Counter[str]:
        """How many rows of each category have a level that training never saw."""
        found = zip(self._categories, self.new_levels(block), block.categories, strict=True)
        return Counter(
            {terms.feature.name: int(new[coded.codes].sum()) for (_, terms, _), new, coded in found if new.any()}
        )

    @cached_property
    def _numbers(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        placed = self.placed(NumberTerms)
        means, flagged = [terms.mean for _, terms in placed], [terms.indicator for _, terms in placed]
        return np.array([start for start, _ in placed]), np.array(means), np.array(flagged)

    @cached_property
    def _products(self) -> list[tuple[int, list[int]]]:
        """Each product whose factors are imputed, and those factors, by their places among the numbers."""
        numbers = [terms for _, terms in self.placed(NumberTerms)]
        places = {terms.feature.columns: place for place, terms in enumerate(numbers)}
        return [
            (place, [places[name,] for name in terms.feature.columns])
            for place, terms in enumerate(numbers)
            if terms.factor_means
        ]

    @cached_property
    def _categories(self) -> list[tuple[int, CategoryTerms, pa.Array]]:
        return [(start, terms, pa.array(terms.levels, pa.string())) for start, terms in self.placed(CategoryTerms)]

    @cached_property
    def _vector_columns(self) -> list[tuple[VectorTerms, np.ndarray]]:
        tables = []
        for start, terms in self.placed(VectorTerms):
            table = np.full(terms.width, self.width - 1, np.int32)
            table[terms.positions()] = np.arange(start, start + terms.size)
            tables.append((terms, table))
        return tables

    def _number_parts(self, block: Block) -> list[ColumnBlock]:
        columns, means, flagged = self._numbers
        if not block.n_missing.any():
            return [Dense(block.numbers, columns)]
        absent = np.isnan(block.numbers)
        filled = np.where(absent, means, block.numbers)
        for product, factors in self._products:
            if block.n_missing[product]:
                filled[:, product] = filled[:, factors].prod(axis=1)
        return [Dense(filled, columns), Dense(absent[:, flagged].astype(float), columns[flagged] + 1)]

    def _category_part(self, index: int, coded: Coded) -> Codes:
        start, terms, levels = self._categories[index]
        found = pc.index_in(coded.levels, levels).to_numpy(zero_copy_only=False)
        columns = np.where(np.isnan(found), self.starts[-1] + index, found + start).astype(np.int32)
        values = None if coded.values is None else np.where(np.isnan(coded.values), terms.mean, coded.values)
        return Codes(coded.codes, columns, values)

    def _vector_part(self, index: int, vectors: Vectors) -> ColumnBlock:
        terms, table = self._vector_columns[index]
        if vectors.width not in (None, terms.width):
            raise InputError(
                f"Column {terms.feature.name!r} has vectors of {vectors.width:,} values, "
                f"but the model was trained on {terms.width:,}."
            )
        return replace(vectors.part, columns=table.take(vectors.part.columns))
