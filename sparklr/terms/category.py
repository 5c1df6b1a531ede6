"""A category with a coefficient for each level. A missing value is a level, and an unseen one scores as the average."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.arrays import MISSING
from sparklr.data.inputs import Input, LevelColumn
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term, indicator_stats
from sparklr.terms.ops import Indicators, LookUp


@dataclass(frozen=True)
class Category(Term):
    column: LevelColumn

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (self.column,)

    def fit(self, context: FitContext) -> Fitting:
        counts = yield self.column
        # Nulls sort last, and so will the missing level.
        present = pc.if_else(pc.equal(counts.values, MISSING), None, counts.values)
        order = pc.sort_indices(present.cast(pa.float64()) if self.column.numeric else present).to_numpy()
        shares = counts.weight[order] / counts.weight.sum()
        indicators = Indicators(LookUp(self.column, counts.values.take(order)), shares)
        return FittedTerm(self.column.name, (indicators,)), indicator_stats(shares)
