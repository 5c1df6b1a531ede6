"""An intercept, or a slope, for each level, shrunk by a learned variance. An unseen level scores as zero."""

from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.inputs import LevelInput
from sparklr.terms.arguments import Arguments
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term
from sparklr.terms.category import Category
from sparklr.terms.interaction import Interaction
from sparklr.terms.number import Number
from sparklr.terms.ops import Indicators


@dataclass(frozen=True)
class Random(Term):
    column: LevelInput
    slope: Number | None = None

    @classmethod
    def of(cls, arguments: Arguments) -> "Random":
        arguments.expect("random(id) or random(id, x)", counts=[1, 2])
        return cls(arguments.levels(0), Number(arguments.number(1)) if arguments.positional[1:] else None)

    @property
    def factors(self) -> tuple[Term, ...]:
        levels = Category(self.column)
        return (levels if self.slope is None else Interaction((levels, self.slope)),)

    def fit(self, context: FitContext) -> Fitting:
        yield from ()
        fixed, stats = context.fitted[self.factors[0]]
        [levels] = fixed.groups
        assert isinstance(levels, Indicators)
        name = f"random({', '.join(levels.variables)})"
        return FittedTerm(name, (replace(levels, shares=np.zeros(levels.size)),), "random"), stats
