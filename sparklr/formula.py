"""The syntax of a formula. Names and calls are read here, formulaic expands the operators, and nothing is evaluated."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from sparklr.errors import InputError

MAX_TERMS = 5_000
_MOST_NESTED = 20
_PART = r"(?:`(?:[^`]|``)+`|[^\W\d]\w*)"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<name>{_PART}(?:\.(?:{_PART}|\w+))*)|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"""
    r"""|(?P<text>"[^"]*"|'[^']*')|(?P<symbol>%in%|\S))"""
)
_LABEL = re.compile(r"""((?:`[^`]*`|"[^"]*"|'[^']*'|[^~`"'])*)~""")
# Each operand reaches formulaic as one of these letters, padded with spaces, so that its errors keep their places.
_FIRST_LETTER, _LETTERS = 0x20000, 42_000


@dataclass(frozen=True)
class Name:
    text: str  # without backticks
    span: tuple[int, int] = field(compare=False)


@dataclass(frozen=True)
class Call:
    """An argument is a name, a call, a number, a text, a list of numbers, or a tuple of names joined by colons."""

    function: str
    arguments: list[Any]
    options: dict[str, Any]
    span: tuple[int, int]


@dataclass(frozen=True)
class Formula:
    text: str
    label: str | None
    operands: list[Name | Call]
    has_dot: bool
    start: int  # of the right-hand side

    def error(self, span: tuple[int, int], message: str) -> InputError:
        """Return an error that shows the part of the formula which is at fault."""
        first, (start, end) = max(span[0] - 50, 0), span
        shown = re.sub(r"\s", " ", self.text[first : end + 30])
        return InputError(
            f"In the formula, {message}\n    {shown}\n    {' ' * (start - first)}{'^' * max(end - start, 1)}"
        )

    def expanded(self, numbers: Sequence[int], dot: Sequence[int]) -> tuple[list[list[int]], bool]:
        """Return the terms, each as a list of factors, and whether there is an intercept.

        Factors are numbers. ``numbers`` has one for each operand, and ``dot`` those that a dot stands for.
        """
        from formulaic.errors import FormulaParsingError  # slow to load
        from formulaic.parser import DefaultFormulaParser

        if max((*numbers, *dot), default=0) >= _LETTERS:
            raise self.error((self.start, self.start + 1), f"there are more than {_LETTERS:,} columns. Use a vector.")
        masked = list(" " * self.start + re.sub(r"\s", " ", self.text[self.start :]))
        for number, operand in zip(numbers, self.operands, strict=True):
            start, end = operand.span
            masked[start:end] = chr(_FIRST_LETTER + number).ljust(end - start)
        text, context = "".join(masked), {"__formulaic_variables_available__": [chr(_FIRST_LETTER + at) for at in dot]}
        if _most_terms(text, len(dot)) > 20 * MAX_TERMS:
            raise self.error(
                (self.start, len(text)), "the products are too many to expand. Lower the order of the interactions:"
            )
        try:
            terms: Any = DefaultFormulaParser().get_terms("y ~" + text, context=context)
        except (FormulaParsingError, SyntaxError, TypeError, StopIteration) as error:
            cause, _, marked = re.sub(r"\x1b\[[\d;]*m", "", str(error)).partition("\n\n")
            span = (marked.index("⧛") - 3, marked.index("⧚") - 4) if "⧛" in marked else (self.start, len(text))
            problem = "an operator is missing" if cause.startswith("Missing") else "this is out of place or incomplete"
            raise self.error((max(span[0], 0), span[1]), f"{problem}:") from None
        factors = [[factor.expr for factor in term.factors] for term in terms.rhs]
        if any(factor[0] < "a" for term in factors if term != ["1"] for factor in term):
            raise self.error((self.start, len(text)), "a number cannot be a factor of a term:")
        return [[ord(factor) - _FIRST_LETTER for factor in term] for term in factors if term != ["1"]], ["1"] in factors

    @property
    def intercept(self) -> bool:
        return self.expanded(range(len(self.operands)), [len(self.operands)])[1]

    def names(self) -> Iterator[tuple[Name, Call | None]]:
        """Yield each column that is mentioned, with the call of which it is the first argument, if any."""

        def walk(item: Any, call: Call | None) -> Iterator[tuple[Name, Call | None]]:
            if isinstance(item, Name):
                yield item, call
            elif isinstance(item, Call):
                for place, argument in enumerate(item.arguments):
                    yield from walk(argument, None if place else item)
            elif isinstance(item, tuple):
                for part in item:
                    yield from walk(part, call)

        return walk(tuple(self.operands), None)


@lru_cache(maxsize=8)
def parse(text: str) -> Formula:
    """Read a formula. Its label is a column or a SQL expression, and may be left to the setting `label`."""
    if not (left := _LABEL.match(text)):
        raise InputError(f"The formula {text!r} should have the label, then ~, then the terms, as in 'late ~ hour'.")
    label = left[1].strip()
    label = _unquoted(label) if re.fullmatch(_PART, label) else label
    return _Reader(Formula(text, label or None, [], False, left.end())).formula()


def _unquoted(name: str) -> str:
    return re.sub(r"`((?:[^`]|``)+)`", lambda quoted: quoted[1].replace("``", "`"), name)


def _most_terms(masked: str, n_dot: int) -> float:
    """Bound the number of terms before expanding them, which for a long product would never end."""
    totals, products, last, power = [0.0], [1.0], 1.0, False
    for token in re.findall(r"\*\*|\d+|\S", masked):
        if token == "(":
            totals.append(0.0)
            products.append(1.0)
        elif token in "+-":
            totals[-1], products[-1] = totals[-1] + products[-1], 1.0
        elif token in ("^", "**", "*"):
            power, products[-1] = token != "*", products[-1] + (token == "*") * products[-1]
        elif token.isdecimal() and power:
            products[-1] *= min(last, 1e9) ** min(float(token) - 1, 30)
        else:
            last = totals.pop() + products.pop() if token == ")" and len(totals) > 1 else n_dot if token == "." else 1
            products[-1] *= last
    return sum(totals) + sum(products)


class _Reader:
    """Reads the operands by recursive descent, and passes over the operators between them."""

    def __init__(self, formula: Formula) -> None:
        self._formula, self._tokens, self._at = formula, list(_TOKEN.finditer(formula.text, formula.start)), 0

    def formula(self) -> Formula:
        operands, has_dot = [], False
        while self._at < len(self._tokens):
            token = self._tokens[self._at]
            if token["name"]:
                operands.append(self._operand(0))
                continue
            if token["symbol"] == "|":
                raise self._unexpected("an effect for each level is written random(id), and a slope random(id, x):")
            if not (token["number"] or token["symbol"] in ("%in%", *"+-*/:^().")):
                raise self._unexpected("this is no column, function or operator. Put an odd name in backticks:")
            has_dot, self._at = has_dot or token["symbol"] == ".", self._at + 1
        return Formula(self._formula.text, self._formula.label, operands, has_dot, self._formula.start)

    def _operand(self, depth: int) -> Name | Call:
        if depth > _MOST_NESTED:
            raise self._unexpected(f"calls are nested more than {_MOST_NESTED} deep:")
        name = self._next("name", "a column")
        if not self._skip("("):
            return Name(_unquoted(name["name"]), name.span("name"))
        arguments: list[Any] = []
        options: dict[str, Any] = {}
        while not self._skip(")"):
            if (arguments or options) and not self._skip(","):
                raise self._unexpected("a comma or a closing bracket is expected. Arithmetic belongs in the table:")
            argument = self._argument(depth)
            if isinstance(argument, Name) and self._skip("="):
                options[argument.text] = self._argument(depth)
            else:
                arguments.append(argument)
        return Call(name["name"], arguments, options, (name.start("name"), self._tokens[self._at - 1].end()))

    def _argument(self, depth: int) -> Any:
        if self._skip("["):
            numbers = [self._number()]
            while self._skip(","):
                numbers.append(self._number())
            if not self._skip("]"):
                raise self._unexpected("a comma or ] is expected:")
            return numbers
        if self._is("text"):
            return self._next("text", "")["text"][1:-1]
        if not self._is("name"):
            return self._number()
        parts = [self._operand(depth + 1)]
        while self._skip(":"):
            parts.append(self._operand(depth + 1))
        return parts[0] if len(parts) == 1 else tuple(parts)

    def _number(self) -> int | float:
        sign, digits = -1 if self._skip("-") else 1, self._next("number", "a column or a number")["number"]
        return sign * (int(digits) if digits.isdigit() and len(digits) < 40 else float(digits))

    def _is(self, kind: str) -> bool:
        return self._at < len(self._tokens) and bool(self._tokens[self._at][kind])

    def _next(self, kind: str, what: str) -> re.Match[str]:
        if not self._is(kind):
            raise self._unexpected(f"{what} is expected:")
        self._at += 1
        return self._tokens[self._at - 1]

    def _skip(self, symbol: str) -> bool:
        present = self._is("symbol") and self._tokens[self._at]["symbol"] == symbol
        self._at += present
        return present

    def _unexpected(self, message: str) -> InputError:
        end = len(self._formula.text)
        token = self._tokens[self._at] if self._at < len(self._tokens) else None
        return self._formula.error((end, end) if token is None else token.span(token.lastgroup or 0), message)
