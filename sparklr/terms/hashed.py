"""Hashed levels, with a coefficient for each bucket that training fills."""

from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.inputs import HashedColumns, Input
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term
from sparklr.terms.ops import Positions


@dataclass(frozen=True)
class Hashed(Term):
    columns: HashedColumns

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (self.columns,)

    def fit(self, context: FitContext) -> Fitting:
        occupied = yield self.columns
        buckets = Positions.seeing(self.columns, 1 << self.columns.bits, occupied.columns)
        # Buckets are penalised as levels are: in their own units, however rare.
        stats = replace(context.stats(occupied.moments), unit=np.ones(buckets.size))
        return FittedTerm(self.columns.name, (buckets,)), stats
