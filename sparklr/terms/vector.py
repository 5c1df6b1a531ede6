"""A vector with a slope for each position."""

from dataclasses import dataclass

import numpy as np

from sparklr.data.inputs import VectorColumn
from sparklr.linalg.moments import ColumnStats
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term
from sparklr.terms.ops import Positions

# Up to this width, an empty position costs less as a column that is held at 0 than as an entry in a mask.
_SMALL_WIDTH = 256


@dataclass(frozen=True)
class Vector(Term):
    column: VectorColumn

    def fit(self, context: FitContext) -> Fitting:
        occupied = yield self.column
        width, stats = occupied.width or 0, context.stats(occupied.moments)
        if len(occupied.columns) < width and width > _SMALL_WIDTH:
            return FittedTerm(self.column.name, (Positions.seeing(self.column, width, occupied.columns),)), stats
        padded = np.zeros((len(vars(stats)), width))
        padded[:, occupied.columns] = list(vars(stats).values())
        return FittedTerm(self.column.name, (Positions(self.column, width, width),)), ColumnStats(*padded)
