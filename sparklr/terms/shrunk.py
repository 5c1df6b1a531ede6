"""What the setting ``smooth`` makes of the terms: a curve of each number, and each category shrunk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparklr.terms.base import FitContext, Fitting, Term
from sparklr.terms.bins import Bins
from sparklr.terms.category import Category
from sparklr.terms.curve import Curve
from sparklr.terms.fitting import inputs_for
from sparklr.terms.interaction import Interaction
from sparklr.terms.number import Number
from sparklr.terms.random import Random


@dataclass(frozen=True)
class Shrunk(Term):
    """The levels of a category, drawn towards each other by a learned amount."""

    levels: Term

    @property
    def factors(self) -> tuple[Term, ...]:
        return (self.levels,)

    def fit(self, context: FitContext) -> Fitting:
        yield from ()
        fitted, stats = context.fitted[self.levels]
        return replace(fitted, penalty="levels"), stats


def smoothed(terms: list[Term]) -> list[Term]:
    """A number that has a curve already keeps that one, which may be monotone."""
    curves = {term.value: term for term in terms if isinstance(term, Curve)}
    return [
        curves.get(term.value, Curve(term.value))
        if isinstance(term, Number)
        else Shrunk(term)
        if _has_levels(term)
        else term
        for term in terms
    ]


def unlimited_levels(terms: Sequence[Term]) -> frozenset[str]:
    """Return the categories that may have any number of levels, as every term that has them learns its penalty."""
    limited = [term for term in terms if not isinstance(term, Random | Shrunk)]
    return frozenset({each.name for each in inputs_for(terms)} - {each.name for each in inputs_for(limited)})


def _has_levels(term: Term) -> bool:
    if not isinstance(term, Interaction):
        return isinstance(term, Category | Bins)
    return any(map(_has_levels, term.sides)) and all(isinstance(side, Category | Bins | Number) for side in term.sides)
