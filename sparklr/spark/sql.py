"""Tests of text, spelled safely in Spark SQL."""

from sparklr.export.sql_text import string

NUMBER = r"[+-]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eE][+-]?+\d++)?+|(?i:infinity|inf|nan))"


def matches(value: str, pattern: str) -> str:
    whole = rf"\A(?:{pattern})\z"
    return f"{value} rlike {string(whole)}"
