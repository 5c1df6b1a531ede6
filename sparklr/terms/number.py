"""A number with one slope. A missing value takes the mean, and gets an indicator if training had any."""

from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.arrays import MISSING
from sparklr.data.inputs import Input, NumberColumn
from sparklr.errors import InputError
from sparklr.linalg.moments import ColumnStats, Moments
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term, indicator_stats, joined_stats
from sparklr.terms.ops import Impute, IsMissing, Value


@dataclass(frozen=True)
class Number(Term):
    column: NumberColumn

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (self.column,)

    def fit(self, context: FitContext) -> Fitting:
        name, summary = self.column.name, (yield self.column)
        stats = imputed_stats(name, summary.moments, context)
        value = Value(name, Impute(self.column, float(stats.mean[0])))
        missing = 1 - summary.moments.weight / context.weight
        if not (summary.n_missing[0] and missing[0] > 0):
            return FittedTerm(name, (value,)), stats
        flag = Value(f"{name}={MISSING}", IsMissing(self.column))
        flag_stats = replace(indicator_stats(missing), share=np.ones(1))
        return FittedTerm(name, (value, flag)), joined_stats([stats, flag_stats])


def imputed_stats(name: str, present: Moments, context: FitContext) -> ColumnStats:
    """Return the statistics of a dense column whose missing values take its mean."""
    deviation = replace(present, weight=np.array([context.weight])).deviation
    if 0 < abs(present.mean[0]) < 1e-150 and deviation[0] < 1e-150:
        raise InputError(f"The values of {name!r} are too small to square. Rescale the column.")
    return ColumnStats(present.mean, deviation, deviation * context.correction, deviation, np.ones(1))
