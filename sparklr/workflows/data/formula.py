"""From a formula and a table's schema to the model's terms."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from sparklr.errors import InputError, listing, suggestion
from sparklr.formula import MAX_TERMS, Call, Formula, Name, parse
from sparklr.tables.base import Table
from sparklr.terms.arguments import Arguments, Column
from sparklr.terms.base import Term
from sparklr.terms.category import Category
from sparklr.terms.interaction import Interaction
from sparklr.terms.polynomial import Polynomial
from sparklr.terms.registry import FUNCTIONS, OF_LEVELS

_ELSEWHERE = {
    "offset": " Name the column with the setting `offset`.",
    "factor": " A category is written C(x).",
    "I": " Powers are written poly(x, 2), and products a:b.",
}
_NO_TERM = "no term is left. Every fit gives the null model's deviance, as `result.likelihood.null_deviance`"


def mentioned(formula: str | None, as_levels: bool = False) -> list[str]:
    """Return the columns that a formula names; or, with ``as_levels``, only those whose values it takes for levels."""
    names = () if formula is None else parse(formula).names()
    return [name.text for name, call in names if not as_levels or (call and call.function in OF_LEVELS)]


def formula_terms(
    formula: Formula, table: Table, plain: Callable[[str], Term], others: list[str], hash_bits: int
) -> list[Term]:
    """``plain`` gives the term of a bare column, and ``others`` are the columns that a dot stands for."""

    def bound(item: Any) -> Any:
        if isinstance(item, Name):
            if not table.has(item.text):
                hint = suggestion(item.text, table.names) or f" Its columns are {listing(table.names, 20)}."
                raise formula.error(item.span, f"{item.text!r} is not in the data.{hint}")
            return Column(table.feature_name(item.text), table.kind(item.text), table.sql_type(item.text))
        if isinstance(item, Call):
            if item.function not in FUNCTIONS:
                hint = _ELSEWHERE.get(item.function) or suggestion(item.function, FUNCTIONS)
                hint = hint or f" The functions are {listing(sorted(FUNCTIONS), len(FUNCTIONS))}."
                raise formula.error(item.span, f"{item.function!r} is not a function.{hint}")
            positional, error = list(map(bound, item.arguments)), partial(formula.error, item.span)
            return FUNCTIONS[item.function](Arguments(item.function, positional, item.options, hash_bits, error))
        return tuple(map(bound, item)) if isinstance(item, tuple) else item

    def as_term(operand: Name | Call) -> Term | Column:
        given = bound(operand)
        try:
            return plain(given.name) if isinstance(given, Column) else given
        except InputError:
            return given  # no fault if the formula only takes it away

    operands = list(map(as_term, formula.operands))
    # A category has one reference level, wherever the formula names it.
    chosen: dict[Term, Term] = {}
    for term, operand in zip(operands, formula.operands, strict=True):
        if isinstance(term, Category) and term.reference and chosen.setdefault(Category(term.column), term) != term:
            raise formula.error(operand.span, f"{term.column.name!r} already has another reference level:")
    written = [
        chosen.get(term, term) if isinstance(term, Category) else term for term in [*operands, *map(plain, others)]
    ]
    numbers = {term: number for number, term in enumerate(dict.fromkeys(written))}
    numbered, factors = [numbers[term] for term in written], list(numbers)
    spans = {term: operand.span for term, operand in zip(written, formula.operands, strict=False)}
    products, _ = formula.expanded(numbered[: len(operands)], numbered[len(operands) :])
    everything, terms = (formula.start, len(formula.text)), []
    if not products or len([product for product in products if len(product) > 1]) > MAX_TERMS:
        wrong = f"there are more than {MAX_TERMS:,} interactions" if products else _NO_TERM
        raise formula.error(everything, f"{wrong}:")
    # As in R, main effects come first, and then the interactions by their order.
    for product in sorted(products, key=len):
        sides = [plain(side.name) if isinstance(side, Column) else side for side in map(factors.__getitem__, product)]
        if len(sides) > 1 and (alone := [side for side in sides if not side.interacts]):
            raise formula.error(
                spans.get(alone[0], everything), "only numbers and categories can be in an interaction:"
            )
        terms.append(sides[0] if len(sides) == 1 else Interaction(tuple(sides)))
    # A polynomial holds its number, and any lower polynomial of it.
    powers = [term for term in terms if isinstance(term, Polynomial)]
    held = {lower for term in powers for lower in (term.number, *(replace(term, degree=n) for n in range(term.degree)))}
    return [term for term in terms if term not in held]
