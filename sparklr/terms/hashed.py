"""Hashed levels, crosses or words, with a coefficient for each bucket that training fills."""

from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.inputs import HashedColumns, HashedEntries
from sparklr.data.kinds import ENTRY_KINDS, LEVEL_KINDS, Kind
from sparklr.terms.arguments import Arguments
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term
from sparklr.terms.ops import Positions


@dataclass(frozen=True)
class Hashed(Term):
    columns: HashedColumns | HashedEntries

    @classmethod
    def of_levels(cls, arguments: Arguments) -> "Hashed":
        arguments.expect("hash(a) or hash(a:b)")
        [given] = arguments.positional
        sides = replace(arguments, positional=list(given) if isinstance(given, tuple) else [given])
        kinds = (*LEVEL_KINDS, *ENTRY_KINDS)
        columns = [sides.column(place, kinds, "levels") for place in range(len(sides.positional))]
        names = tuple(column.name for column in columns)
        if len(columns) == 1 and columns[0].kind in LEVEL_KINDS:
            return cls(HashedColumns(names, arguments.hash_bits, shared=False))
        nested = tuple(column.kind in ENTRY_KINDS for column in columns)
        return cls(HashedEntries(names, arguments.hash_bits, nested))

    @classmethod
    def of_words(cls, arguments: Arguments) -> "Hashed":
        arguments.expect("words(text)")
        name = arguments.column(0, [Kind.TEXT], "text").name
        return cls(HashedEntries((name,), arguments.hash_bits, (False,), words=True))

    def fit(self, context: FitContext) -> Fitting:
        occupied = yield self.columns
        buckets = Positions.seeing(self.columns, 1 << self.columns.bits, occupied.columns)
        # Buckets are penalised as levels are: in their own units, however rare.
        stats = replace(context.stats(occupied.moments), unit=np.ones(buckets.size))
        return FittedTerm(self.columns.name, (buckets,)), stats
