"""A product of fitted terms: numbers are imputed and then multiplied, and categories are crossed."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.inputs import Input
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term, indicator_stats
from sparklr.terms.number import imputed_stats
from sparklr.terms.ops import Cross, Indicators, Multiply, Value
from sparklr.terms.summaries import CellCounts, ColumnMoments, ScalarMoments


@dataclass(frozen=True)
class Interaction(Term):
    sides: tuple[Term, ...]  # numbers and categories

    @property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(each for side in self.sides for each in side.inputs)

    @property
    def factors(self) -> tuple[Term, ...]:
        return self.sides

    def fit(self, context: FitContext) -> Fitting:
        # A missing number's indicator is no factor: the number's own term has it.
        groups = {side: context.fitted[side][0].groups[0] for side in self.sides}
        categories = [group for group in groups.values() if isinstance(group, Indicators)]
        numbers = [side for side in self.sides if isinstance(groups[side], Value)]
        if not categories:
            return (yield from _product(numbers, context))
        levels = categories[0]
        if len(categories) > 1:
            counts = CellCounts(tuple(category.factors[0] for category in categories))
            cells = counts.checked((yield counts))
            order = np.argsort(keys := cells.values.to_numpy())
            by_side = len(self.sides) == 2
            levels = Indicators(
                Cross(counts.factors, keys[order]), cells.weight[order] / cells.weight.sum(), by_side=by_side
            )
        stats = indicator_stats(levels.shares)
        if numbers:
            number, own = yield from _product(numbers, context)
            levels = replace(levels, slope=_value(number), slope_mean=float(own.mean[0]))
            measured, size = context.stats((yield ColumnMoments(levels))), np.hypot(own.mean[0], own.deviation[0])
            # Every level's slope is penalised in the number's own unit.
            unit, typical = np.full(levels.size, own.unit[0] or size), np.full(levels.size, size)
            stats = replace(measured, unit=unit, typical=typical, share=levels.shares)
        return FittedTerm(levels.name, (levels,)), stats


def _product(numbers: list[Term], context: FitContext) -> Fitting:
    if len(numbers) == 1:
        return context.fitted[numbers[0]]
    factors = [_value(context.fitted[number][0]) for number in numbers]
    powers = Counter(factor.name for factor in factors)
    name = ":".join(factor if power == 1 else f"{factor}^{power}" for factor, power in powers.items())
    product = Multiply(tuple(factor.value for factor in factors))
    summary = yield ScalarMoments(product)
    return FittedTerm(name, (Value(name, product),)), imputed_stats(name, summary.moments, context)


def _value(number: FittedTerm) -> Value:
    value = number.groups[0]
    assert isinstance(value, Value)
    return value
