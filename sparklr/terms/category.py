"""A category with a coefficient for each level. A missing value is a level, and an unseen one scores as the average."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.arrays import MISSING
from sparklr.data.inputs import LevelInput, TimePart
from sparklr.data.kinds import Kind
from sparklr.data.levels import as_levels
from sparklr.errors import InputError, listing
from sparklr.terms.arguments import Arguments
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term, indicator_stats
from sparklr.terms.ops import Indicators, LookUp


@dataclass(frozen=True)
class Category(Term):
    column: LevelInput
    reference: str | None = None  # the level that the others are compared with, if the user has chosen it
    interacts = True

    @classmethod
    def of(cls, arguments: Arguments) -> "Category":
        usage = 'C(x) or C(x, reference="own")'
        arguments.expect(usage, options=["reference"])
        column, reference = arguments.levels(0), arguments.options.get("reference")
        if reference is None:
            return cls(column)
        if getattr(arguments.positional[0], "kind", None) is Kind.BOOLEAN:
            reference = str(getattr(reference, "text", reference)).lower()
        if not isinstance(reference, str | int | float):
            raise arguments.error(f"C() is written as in {usage}:")
        return cls(column, as_levels(pa.array([str(reference)]), "", False, column.numeric).levels[0].as_py())

    @classmethod
    def of_time(cls, arguments: Arguments) -> "Category":
        arguments.expect(f"{arguments.function}(t)")
        column = arguments.column(0, [Kind.TIME], "dates or timestamps")
        if arguments.function == "hour" and column.sql_type == "date":
            raise arguments.error(f"{column.name!r} holds dates, which have no hour:")
        return cls(TimePart(column.name, arguments.function))

    def fit(self, context: FitContext) -> Fitting:
        name, counts = self.column.name, (yield self.column)
        order = level_order(counts.values, self.column.numeric)
        levels, shares = counts.values.take(order), counts.weight[order] / counts.weight.sum()
        if self.reference is not None and levels.index(self.reference).as_py() < 0:
            raise InputError(
                f"The reference {self.reference!r} is not a level of {name!r} in the training rows. "
                f"Its levels are {listing(levels.to_pylist())}."
            )
        indicators = Indicators(LookUp(self.column, levels, self.reference), shares)
        return FittedTerm(name, (indicators,)), indicator_stats(shares)


def level_order(levels: pa.Array, numeric: bool) -> np.ndarray:
    # Nulls sort last, and so will the missing level.
    present = pc.if_else(pc.equal(levels, MISSING), None, levels)
    return pc.sort_indices(present.cast(pa.float64()) if numeric else present).to_numpy()
