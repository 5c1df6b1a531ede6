"""A product of fitted terms: numbers are imputed and then multiplied, and categories are crossed."""

import math
from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from sparklr.errors import InputError
from sparklr.linalg.moments import ColumnStats
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term, indicator_stats, joined_stats
from sparklr.terms.number import imputed_stats
from sparklr.terms.ops import Cross, Indicators, IsMissing, Multiply, Value
from sparklr.terms.summaries import CellCounts, ColumnMoments, ScalarMoments

_Number = tuple[Value, ColumnStats]


@dataclass(frozen=True)
class Interaction(Term):
    sides: tuple[Term, ...]

    @property
    def factors(self) -> tuple[Term, ...]:
        return self.sides

    def fit(self, context: FitContext) -> Fitting:
        fitted = [context.fitted[side] for side in self.sides]
        categories = [group for term, _ in fitted for group in term.groups if isinstance(group, Indicators)]
        # A polynomial gives a choice of numbers, and each combination has its own columns.
        numeric = [(term, stats) for term, stats in fitted if isinstance(term.groups[0], Value)]
        name = ":".join([category.name for category in categories] + _powers([term.name for term, _ in numeric]))
        levels = (yield from _crossed(categories, name)) if categories else None
        if levels is not None and not numeric:
            return FittedTerm(name, (levels,)), indicator_stats(levels.shares)
        columns: list[tuple[Value | Indicators, ColumnStats]] = []
        for factors in product(*(_numbers(*each) for each in numeric)):
            number = factors[0] if len(factors) == 1 else (yield from _multiplied(factors, context))
            columns.append(number if levels is None else (yield from _slopes(levels, *number, context)))
        return FittedTerm(name, tuple(group for group, _ in columns)), joined_stats([stats for _, stats in columns])


def _numbers(term: FittedTerm, stats: ColumnStats) -> list[_Number]:
    """A missing number's indicator is no factor: the number's own term has it."""
    return [
        (group, ColumnStats(*(values[place : place + 1] for values in vars(stats).values())))
        for place, group in enumerate(term.groups)
        if isinstance(group, Value) and not isinstance(group.value, IsMissing)
    ]


def _powers(names: list[str]) -> list[str]:
    return [name if power == 1 else f"{name}^{power}" for name, power in Counter(names).items()]


def _crossed(categories: list[Indicators], name: str) -> Generator[Any, Any, Indicators]:
    if len(categories) == 1:
        return categories[0]
    if math.prod(category.size + 1 for category in categories) >= 2**62:
        raise InputError(f"The interaction {name!r} has too many combinations of levels to list. Hash it.")
    counts = CellCounts(tuple(category.factors[0] for category in categories))
    cells = counts.checked((yield counts))
    order = np.argsort(keys := cells.values.to_numpy())
    return Indicators(Cross(counts.factors, keys[order]), cells.weight[order] / cells.weight.sum(), by_side=True)


def _multiplied(factors: tuple[_Number, ...], context: FitContext) -> Generator[Any, Any, _Number]:
    name = ":".join(_powers([factor.name for factor, _ in factors]))
    value = Multiply(tuple(factor.value for factor, _ in factors))
    return Value(name, value), imputed_stats(name, (yield ScalarMoments(value)).moments, context)


def _slopes(
    levels: Indicators, number: Value, own: ColumnStats, context: FitContext
) -> Generator[Any, Any, tuple[Indicators, ColumnStats]]:
    slopes = replace(levels, slope=number, slope_mean=float(own.mean[0]))
    measured, size = context.stats((yield ColumnMoments(slopes))), np.hypot(own.mean[0], own.deviation[0])
    # Every level's slope is penalised in the number's own unit.
    unit, typical = np.full(slopes.size, own.unit[0] or size), np.full(slopes.size, size)
    return slopes, replace(measured, unit=unit, typical=typical, share=slopes.shares)
