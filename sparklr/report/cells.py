"""How numbers and users' names are written, the same in the terminal and on the page."""

import math

UNDEFINED = "NA"


def number(value: float | None, digits: int = 4) -> str:
    """A fixed count of significant digits, with an exponent only for very large or small values."""
    if value is None:
        return UNDEFINED
    return f"{value:#.{digits}g}".removesuffix(".") if value else "0"


def decimal(value: float | None, places: int = 4) -> str:
    """Fixed places, so that a column lines up, unless they would round a small value away."""
    if value is None:
        return UNDEFINED
    return f"{value:.1e}" if 0 < abs(value) < 10**-places else f"{value:,.{places}f}"


def count(weight: float) -> str:
    """A number of rows, which weights can make fractional."""
    return f"{weight:,.0f}" if weight >= 1000 or weight == round(weight) else f"{weight:.4g}"


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def percent(share: float | None, undefined: str = UNDEFINED) -> str:
    if share is None:
        return undefined
    return f"{100 * share:.2g}%" if 0 < share < 0.01 else f"{share:.1%}"


def ratio(value: float | None) -> str:
    """An odds ratio, with as many places as it takes to tell it from 1."""
    if value is None:
        return UNDEFINED
    if 1e-9 < (distance := abs(value - 1)) < 0.1:
        return f"{value:.{1 - math.floor(math.log10(distance))}f}"
    return number(value, 3) if not 1e3 <= value < 1e6 else f"{value:,.0f}"


def interval(ends: tuple[float, float] | None) -> str:
    return "" if ends is None else " to ".join(map(ratio, ends))


def df(value: float | None) -> str:
    """Degrees of freedom, which are fractional for a curve."""
    return UNDEFINED if value is None else f"{value:,.1f}".removesuffix(".0")


def p_value(value: float | None) -> str:
    return "<2e-16" if value is not None and value < 2e-16 else number(value, 3)


def visible(text: str) -> str:
    """Spell out control characters, which could otherwise move a cursor or reorder a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
