"""A number and its powers, as one term. They are plain powers, as `degree` makes them, and not orthogonal ones."""

import math
from dataclasses import dataclass

from sparklr.terms.arguments import Arguments
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term, joined_stats
from sparklr.terms.number import Number, imputed_stats
from sparklr.terms.ops import Function, Impute, Multiply, Value
from sparklr.terms.summaries import ScalarMoments, Together

# The highest power may be this many times as large as that of the centred number, before the number is centred.
_MOST_GROWTH = 1e4


@dataclass(frozen=True)
class Polynomial(Term):
    number: Number
    degree: int
    interacts = True

    @classmethod
    def of(cls, arguments: Arguments) -> "Polynomial":
        arguments.expect("poly(x, 3)", counts=[2])
        return cls(Number(arguments.number(0)), arguments.whole_number(1, 1, 20))

    @property
    def factors(self) -> tuple[Term, ...]:
        return (self.number,)

    def fit(self, context: FitContext) -> Fitting:
        number, stats = context.fitted[self.number]
        groups, mean, deviation = list(number.groups), float(stats.mean[0]), float(stats.deviation[0])
        base = self.number.value
        if deviation and abs(mean) > _MOST_GROWTH ** (1 / self.degree) * deviation:
            # The powers of a number that is far from zero, such as a year, are all but proportional.
            centre = round(mean, -math.floor(math.log10(deviation)))
            base, mean = Function("minus", base, (centre,)), mean - centre
        powers = [Value(f"{base.name}^{n}", Multiply((Impute(base, mean),) * n)) for n in range(2, self.degree + 1)]
        summaries = (yield Together(tuple(ScalarMoments(power.value) for power in powers))) if powers else []
        each = [imputed_stats(power.name, own.moments, context) for power, own in zip(powers, summaries, strict=True)]
        name = f"poly({self.number.value.name}, {self.degree})"
        return FittedTerm(name, (*groups, *powers)), joined_stats([stats, *each])
