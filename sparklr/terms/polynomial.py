"""A number and its powers, as one term. They are plain powers, as `degree` makes them, and not orthogonal ones."""

from dataclasses import dataclass

from sparklr.terms.arguments import Arguments
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term, joined_stats
from sparklr.terms.interaction import Interaction
from sparklr.terms.number import Number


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
        return (self.number, *(Interaction((self.number,) * power) for power in range(2, self.degree + 1)))

    def fit(self, context: FitContext) -> Fitting:
        yield from ()
        powers, stats = zip(*(context.fitted[power] for power in self.factors), strict=True)
        groups = tuple(group for power in powers for group in power.groups)
        return FittedTerm(f"poly({self.number.value.name}, {self.degree})", groups), joined_stats(list(stats))
