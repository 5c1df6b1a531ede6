"""A number, or a transform of one, with one slope. A missing value takes the mean, and gets an indicator."""

from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.arrays import MISSING
from sparklr.data.inputs import NumberColumn
from sparklr.errors import InputError
from sparklr.linalg.moments import ColumnStats, Moments
from sparklr.terms.arguments import Arguments
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term, indicator_stats, joined_stats
from sparklr.terms.ops import Function, Impute, IsMissing, Value
from sparklr.terms.summaries import ScalarMoments


@dataclass(frozen=True)
class Number(Term):
    value: NumberColumn | Function
    interacts = True

    @classmethod
    def of_transform(cls, arguments: Arguments) -> "Number":
        arguments.expect(f"{arguments.function}(x)")
        return cls(Function(arguments.function, arguments.number(0)))

    @classmethod
    def of_clip(cls, arguments: Arguments) -> "Number":
        arguments.expect("clip(x, 0, 100)", counts=[3])
        low, high = arguments.positional[1:]
        if not (isinstance(low, int | float) and isinstance(high, int | float) and -np.inf < low < high < np.inf):
            raise arguments.error("`clip` takes two numbers, the lower one first:")
        return cls(Function("clip", arguments.number(0), (float(low), float(high))))

    def fit(self, context: FitContext) -> Fitting:
        name = self.value.name
        summary = yield self.value if isinstance(self.value, NumberColumn) else ScalarMoments(self.value)
        stats = imputed_stats(name, summary.moments, context)
        value = Value(name, Impute(self.value, float(stats.mean[0])))
        missing = 1 - summary.moments.weight / context.weight
        if not (summary.n_missing[0] and missing[0] > 0):
            return FittedTerm(name, (value,)), stats
        flag = Value(f"{name}={MISSING}", IsMissing(self.value))
        flag_stats = replace(indicator_stats(missing), share=np.ones(1))
        return FittedTerm(name, (value, flag)), joined_stats([stats, flag_stats])


def imputed_stats(name: str, present: Moments, context: FitContext) -> ColumnStats:
    """Return the statistics of a dense column whose missing values take its mean."""
    deviation = replace(present, weight=np.array([context.weight])).deviation
    if 0 < abs(present.mean[0]) < 1e-150 and deviation[0] < 1e-150:
        raise InputError(f"The values of {name!r} are too small to square. Rescale the column.")
    return ColumnStats(present.mean, deviation, deviation * context.correction, deviation, np.ones(1))
