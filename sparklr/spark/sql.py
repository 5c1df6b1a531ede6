"""Tests of text, spelled safely in Spark SQL, and the names that an expression mentions."""

import re
from collections.abc import Iterable

from sparklr.export.sql_text import string

NUMBER = r"[+-]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?+\d++)?+|(?i:infinity|inf|nan))"
_TOKENS = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`((?:[^`]|``)*)`|(\w+)\b(?!\s*\()""")


def words_in(expression: str) -> set[str]:
    """What may be the names of columns, case-folded: neither constants nor functions."""
    return {(ticked.replace("``", "`") or bare).casefold() for ticked, bare in _TOKENS.findall(expression)}


def matches(value: str, pattern: str) -> str:
    whole = rf"\A(?:{pattern})\z"
    return f"{value} rlike {string(whole)}"


def one_of(value: str, texts: Iterable[str]) -> str:
    listed = ", ".join(map(string, texts))
    return f"{value} in ({listed})" if listed else "false"
