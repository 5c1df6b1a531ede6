"""A piecewise linear curve of a number, whose smoothness is learned. Missing values are treated as for a slope."""

from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.inputs import NumberColumn
from sparklr.linalg.moments import ColumnStats
from sparklr.terms.arguments import Arguments
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term, joined_stats
from sparklr.terms.number import Number
from sparklr.terms.ops import Function, Interpolate, Value
from sparklr.terms.quantiles import Distribution, Quantiles

_MOST_KNOTS, _FEWEST_KNOTS = 48, 4
_DISTINCT_SHARE = 0.3
# The curves of a model share this many coefficients, which leaves it narrow enough for a Hessian.
_COEFFICIENTS = 1_400


@dataclass(frozen=True)
class Curve(Term):
    value: NumberColumn | Function
    monotone: str | None = None

    @classmethod
    def of(cls, arguments: Arguments) -> "Curve":
        arguments.expect('s(x) or s(x, monotone="up")', options=["monotone"])
        if (monotone := arguments.options.get("monotone")) not in (None, "up", "down"):
            raise arguments.error('`monotone` is "up" or "down":')
        return cls(arguments.number(0), monotone)

    @property
    def factors(self) -> tuple[Term, ...]:
        return (Number(self.value),)

    def fit(self, context: FitContext) -> Fitting:
        name, (number, stats) = f"s({self.value.name})", context.fitted[self.factors[0]]
        present = yield Quantiles(self.value)
        if not len(present.values) or present.values[0] == present.largest:
            return replace(number, name=name), stats
        n_curves = sum(isinstance(term, Curve) for term in context.terms)
        most = int(np.clip(_COEFFICIENTS // (n_curves * context.contrasts), _FEWEST_KNOTS, _MOST_KNOTS))
        imputed, *flags = number.groups
        assert isinstance(imputed, Value)
        curve = Interpolate(name, imputed.value, _knots(present, most))
        values = np.append(present.values, stats.mean[0])
        weights = np.append(present.weight, max(context.weight - present.weight.sum(), 0)) / context.weight
        flag_stats = ColumnStats(*(each[1:] for each in vars(stats).values()))
        fitted = FittedTerm(name, (curve, *flags), self.monotone or "curve")
        return fitted, joined_stats([_knot_stats(curve.knots, values, weights), flag_stats])


def _knots(present: Distribution, most: int) -> np.ndarray:
    """Return every value if they are few, and otherwise quantiles of both the rows and the distinct values.

    The rows' quantiles follow the bulk of the data. The distinct values' still spread out where most rows are ties.
    """
    every = np.union1d(present.values, present.largest)
    if len(every) <= most:
        return every
    weight = present.weight / present.weight.sum()
    # No value counts for more than the rows between two knots, or ties would leave few knots for the rest.
    weight = np.minimum(weight, 1 / most)
    blend = replace(present, weight=(1 - _DISTINCT_SHARE) * weight / weight.sum() + _DISTINCT_SHARE / len(weight))
    return np.union1d(blend.of_rows(np.linspace(0, 1, most)), present.largest)


def _knot_stats(knots: np.ndarray, values: np.ndarray, weights: np.ndarray) -> ColumnStats:
    """Return the columns' statistics from the distribution of the values, which saves a pass over the rows."""
    left = np.searchsorted(knots[1:-1], values, side="right")
    along = ((values - knots[left]) / np.diff(knots)[left]).clip(0, 1)

    def total(power: int) -> np.ndarray:
        sums = np.bincount(left, weights * (1 - along) ** power, len(knots))
        return sums + np.bincount(left + 1, weights * along**power, len(knots))

    # The largest value is a knot, but may be counted with its neighbour.
    mean, ones = np.maximum(total(1), 1e-12), np.ones(len(knots))
    return ColumnStats(mean, np.sqrt(np.maximum(total(2) - mean**2, 1e-12)), ones, ones, total(0).clip(1e-12, 1))
