"""Parsing linear hypotheses, such as ``age = 2 * tenure, `rank=2` = `rank=3```. Nothing in one is ever run."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import NoReturn

import numpy as np

from sparklr.errors import InputError

_QUOTED = r"`(?:[^`]|``)*`"
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)
        | (?P<term>{_QUOTED} | \(intercept\) | [^\W\d](?:[\w.:^] | \[\d+\] | \([^()]*\))*)
            (?:@(?P<label>{_QUOTED} | [\w.]+))?
        | (?P<sign>==? | [-+*/(),;])
        | (?P<other>\S)
    )""",
    re.VERBOSE,
)
# Takes a term and its class, if one was named. Gives a row of factors: one for each coefficient, then the constant.
Resolver = Callable[[str, str | None], np.ndarray]


def restrictions(text: str, resolve: Resolver, size: int) -> list[np.ndarray]:
    """Return each equation as the factors of ``size`` coefficients and a constant, whose sum is held to be 0."""
    try:
        return _Parser(text, resolve, size).equations()
    except RecursionError:
        raise InputError("The hypothesis has too many brackets or signs in a row.") from None


class _Parser:
    def __init__(self, text: str, resolve: Resolver, size: int) -> None:
        self.text, self.resolve, self.size = text, resolve, size
        self.tokens = list(_TOKEN.finditer(text))[::-1]
        self.names = 0

    def equations(self) -> list[np.ndarray]:
        equations: list[np.ndarray] = []
        while True:
            sides = [self.sum()]
            while self.take("=", "=="):
                sides.append(self.sum())
            equations += [left - right for left, right in pairwise(sides)] or sides
            if not self.tokens:
                return equations
            if not self.take(",", ";"):
                self.fail("an operator")

    def sum(self) -> np.ndarray:
        total = self.product()
        while sign := self.take("+", "-"):
            total = total + self.product() * (1 if sign == "+" else -1)
        return total

    def product(self) -> np.ndarray:
        before, left = self.names, self.factor()
        while sign := self.take("*", "/"):
            between, right = self.names, self.factor()
            if self.names == between:
                if sign == "/" and right[-1] == 0:
                    raise InputError(f"The hypothesis {self.text!r} divides by 0.")
                left = left * right[-1] if sign == "*" else left / right[-1]
            elif sign == "*" and between == before:
                left = left[-1] * right
            else:
                raise InputError(f"The hypothesis {self.text!r} is not linear: only numbers can multiply or divide.")
        return left

    def factor(self) -> np.ndarray:
        if sign := self.take("+", "-"):
            return self.factor() * (1 if sign == "+" else -1)
        if self.take("("):
            inner = self.sum()
            return inner if self.take(")") else self.fail("')'")
        if not self.tokens or not (self.tokens[-1]["number"] or self.tokens[-1]["term"]):
            self.fail("a term or a number")
        token = self.tokens.pop()
        if token["number"]:
            return np.append(np.zeros(self.size), float(token["number"]))
        self.names += 1
        return self.resolve(_unquoted(token["term"]), token["label"] and _unquoted(token["label"]))

    def take(self, *signs: str) -> str | None:
        return self.tokens.pop()["sign"] if self.tokens and self.tokens[-1]["sign"] in signs else None

    def fail(self, wanted: str) -> NoReturn:
        where = f"at {self.text[self.tokens[-1].start() :].strip()!r}" if self.tokens else "at its end"
        raise InputError(
            f"The hypothesis {self.text!r} needs {wanted} {where}. A name with spaces or signs goes in backticks, "
            "as in `rank=2` = `rank=3`."
        )


def _unquoted(name: str) -> str:
    return name[1:-1].replace("``", "`") if name.startswith("`") else name
