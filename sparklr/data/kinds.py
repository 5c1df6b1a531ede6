"""The kinds of column that a table can have."""

import re
from enum import StrEnum

_NUMBER = r"((tiny|small|big)?int|float|double|decimal)\b"
_TEXT = "(string|char|varchar)"


class Kind(StrEnum):
    NUMBER = "numeric"
    TEXT = "text"
    BOOLEAN = "boolean"
    VECTOR = "a vector"
    TIME = "a date or time"
    SET = "an array of text"
    NAMED_NUMBERS = "a map to numbers"
    NAMED_LEVELS = "a map to text"
    OTHER = "of a type that cannot be a feature"

    @classmethod
    def of(cls, sql_type: str) -> "Kind":
        return next((kind for kind, pattern in _SQL_TYPES.items() if pattern.match(sql_type)), cls.OTHER)


_KEY = rf"map<({_TEXT}|(tiny|small|big)?int)[^,]*,"
_SQL_TYPES = {
    Kind.NUMBER: re.compile(f"{_NUMBER}|void"),
    Kind.TEXT: re.compile(_TEXT),
    Kind.BOOLEAN: re.compile("boolean"),
    Kind.VECTOR: re.compile(f"vector|array<{_NUMBER}"),
    Kind.TIME: re.compile("date|timestamp"),
    Kind.SET: re.compile(f"array<{_TEXT}"),
    Kind.NAMED_NUMBERS: re.compile(_KEY + _NUMBER),
    Kind.NAMED_LEVELS: re.compile(f"{_KEY}({_TEXT}|boolean)"),
}
LEVEL_KINDS = (Kind.NUMBER, Kind.TEXT, Kind.BOOLEAN, Kind.TIME)  # a row's one value can be taken for a level
ENTRY_KINDS = (Kind.SET, Kind.NAMED_NUMBERS, Kind.NAMED_LEVELS)  # a row has any number of named entries
