"""Spark's rules for a folder of files: which files are the table, and what its `key=value` folders mean."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit
from zoneinfo import ZoneInfo

from pyspark.sql import types as T

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
Texts = Mapping[str, str | None]

_WHOLE = re.compile(r"[+-]?\d+", re.ASCII)
_FRACTION = re.compile(r"[+-]?(\d+\.\d+|\.\d+|NaN|Infinity)", re.ASCII)
_JAVA_NUMBER = re.compile(r"\s*[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|0[xX][\da-fA-F.]+[pP][+-]?\d+)[dDfF]?\s*")
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d)?", re.ASCII)


def is_hidden(name: str) -> bool:
    """Return whether Spark skips a file or folder of this name."""
    return name.startswith(".") or name.endswith("._COPYING_") or (name.startswith("_") and "=" not in name)


def is_marker(name: str) -> bool:
    """Some S3 tools stand an empty object of such a name in for each folder."""
    return name.endswith("_$folder$")


def segments(uri: str) -> list[str]:
    return [name for name in unquote(urlsplit(uri).path).split("/") if name]


def folder_values(folders: Iterable[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders)
    return {_unescaped(name): None if value == NULL_PARTITION else _unescaped(value) for name, value in pairs}


def _unescaped(text: str) -> str:
    # Spark takes each escape for a character, even where another writer meant bytes of UTF-8.
    return unquote(text, encoding="latin-1")


@dataclass(frozen=True)
class Partitioning:
    """The files under a root that Spark reads, and their partition values."""

    files: dict[str, Texts]  # each URI that is read, with its partition values
    strays: list[str]  # data files that lie beside the partition folders, which Spark does not read
    conflict: str | None  # a file whose folders do not match the others', which Spark refuses
    base: str = ""  # the folder that holds the outermost partition folders, not escaped

    @property
    def columns(self) -> list[str]:
        return list(next(iter(self.files.values()), ()))


def discover(uris: Iterable[str], depth: int) -> Partitioning:
    """Find the partitions. ``depth`` counts the folders in the root's path, which are never partitions."""

    @cache
    def parse(folders: tuple[str, ...]) -> tuple[tuple[str, ...], Texts]:
        """Return the base of the innermost run of `key=value` folders, and their values."""
        end = len(folders)
        while end > depth and "=" not in folders[end - 1]:
            end -= 1
        start = end
        while start > depth and "=" in folders[start - 1]:
            start -= 1
        return (folders[:start], folder_values(folders[start:end])) if start < end else (folders, {})

    paths = {uri: segments(uri) for uri in sorted(uris)}
    by_uri = {uri: parse(tuple(path[:-1])) for uri, path in paths.items() if not is_hidden(path[-1])}
    by_uri = {uri: parsed for uri, parsed in by_uri.items() if not is_marker(paths[uri][-1])}
    files = {uri: values for uri, (_, values) in by_uri.items() if values}
    if not files:
        # Without partitions, Spark does not look into subfolders.
        return Partitioning({uri: {} for uri in by_uri if len(paths[uri]) <= depth + 1}, [], None)
    base, first = by_uri[next(iter(files))]
    odd = (uri for uri, (own, values) in by_uri.items() if own != base or (values and list(values) != list(first)))
    root = "{}://{}/".format(*urlsplit(next(iter(files))))
    return Partitioning(files, [uri for uri in by_uri if uri not in files], next(odd, None), root + "/".join(base))


def typed(text: str | None, kind: T.DataType, zone: str | None) -> Any:
    """Parse a partition value in the session's time ``zone``. Raise `ValueError` if only Spark can tell."""
    if text is None or isinstance(kind, T.StringType):
        return text
    if isinstance(kind, T.IntegralType) and _WHOLE.fullmatch(text):
        return int(text)
    if isinstance(kind, T.DoubleType | T.FloatType):
        return float(text)
    if isinstance(kind, T.DecimalType) and _JAVA_NUMBER.fullmatch(text):
        return Decimal(text)
    if isinstance(kind, T.DateType):
        return date.fromisoformat(text)
    if isinstance(kind, T.TimestampNTZType):
        return datetime.fromisoformat(text)
    if isinstance(kind, T.TimestampType) and zone:
        try:
            return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).astimezone(UTC)
        except KeyError:
            raise ValueError(f"the time zone {zone}") from None
    raise ValueError(f"{text!r} as {kind.simpleString()}")


def inferred_type(texts: Collection[str | None]) -> T.DataType:
    """Infer a partition column's type as Spark does. Raise `ValueError` for numbers in Java's odder spellings."""
    values = {text for text in texts if text is not None}
    kinds = set(map(_kind, values))
    if not kinds:
        return T.NullType()
    if "odd number" in kinds and kinds <= {"odd number", "int", "long", "decimal", "double"}:
        raise ValueError(f"{min(text for text in values if _kind(text) == 'odd number')!r} may be text or a number")
    if kinds <= {"int", "long"}:
        return T.LongType() if "long" in kinds else T.IntegerType()
    if kinds <= {"int", "long", "decimal"}:
        return T.DecimalType(max(20 * ("long" in kinds), *(len(str(abs(int(text)))) for text in values)), 0)
    if kinds <= {"int", "double"}:
        return T.DoubleType()
    if kinds <= {"date", "time"}:
        return T.TimestampType() if "time" in kinds else T.DateType()
    return T.StringType()


def _kind(text: str) -> str:
    if _WHOLE.fullmatch(text) and abs(number := int(text)) < 10**38:
        return "int" if -(2**31) <= number < 2**31 else "long" if -(2**63) <= number < 2**63 else "decimal"
    if _FRACTION.fullmatch(text):
        return "double"
    if _JAVA_NUMBER.fullmatch(text):
        return "odd number"
    if _DATE.fullmatch(text) or _TIME.fullmatch(text):
        try:
            datetime.fromisoformat(text)
        except ValueError:
            return "text"
        return "date" if _DATE.fullmatch(text) else "time"
    return "text"
