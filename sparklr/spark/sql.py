"""Tests of text, spelled safely in Spark SQL."""

from collections.abc import Iterable

from sparklr.export.sql_text import string

NUMBER = r"[+-]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?+\d++)?+|(?i:infinity|inf|nan))"


def matches(value: str, pattern: str) -> str:
    whole = rf"\A(?:{pattern})\z"
    return f"{value} rlike {string(whole)}"


def one_of(value: str, texts: Iterable[str]) -> str:
    listed = ", ".join(map(string, texts))
    return f"{value} in ({listed})" if listed else "false"
