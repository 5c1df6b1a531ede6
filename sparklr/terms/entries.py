"""An array of text or a map, with a coefficient for each name that its entries have. An unseen name adds nothing."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.inputs import EntriesColumn
from sparklr.data.statistics import MAX_LEVELS
from sparklr.errors import InputError
from sparklr.linalg.moments import Moments, moments
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term
from sparklr.terms.evaluation import Evaluator
from sparklr.terms.ops import Named


@dataclass(frozen=True)
class Entries(Term):
    column: EntriesColumn

    def fit(self, context: FitContext) -> Fitting:
        summary = yield _EntryMoments(self.column)
        order = pc.sort_indices(summary.names).to_numpy()
        stats = context.stats(summary.moments[order])
        if not self.column.numbers:
            # Levels are penalised in their own units, however rare.
            stats = replace(stats, unit=np.ones(len(order)))
        return FittedTerm(self.column.name, (Named(self.column, summary.names.take(order)),)), stats


@dataclass(frozen=True)
class _NamedMoments:
    column: str
    names: pa.Array
    moments: Moments

    def __add__(self, other: "_NamedMoments") -> "_NamedMoments":
        merged = pc.dictionary_encode(pa.concat_arrays([self.names, other.names]))
        if len(merged.dictionary) > MAX_LEVELS:
            raise InputError(f"Column {self.column!r} has more than {MAX_LEVELS:,} distinct entries. Hash it.")
        total = self.moments.widened(len(merged.dictionary))
        total[merged.indices.to_numpy()[len(self.names) :]] += other.moments
        return _NamedMoments(self.column, merged.dictionary, total)


@dataclass(frozen=True)
class _EntryMoments:
    column: EntriesColumn

    def update(self, total: _NamedMoments | None, rows: Evaluator, weight: np.ndarray | None) -> _NamedMoments:
        packed, name = rows.block.vectors[rows.slots[self.column]], self.column.name
        total = total or _NamedMoments(name, pa.array([], pa.string()), Moments.zeros(0))
        return total + _NamedMoments(name, packed.names, moments(packed.part, weight))
