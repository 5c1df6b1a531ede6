"""Folders such as ``dt=2024-06-20``, in which Spark and PyArrow find a column's value."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from urllib.parse import unquote

from pyspark.sql import types as T

from sparklr.errors import InputError, listing
from sparklr.spark.failures import explained
from sparklr.spark.selection import Selection
from sparklr.storage.location import Location
from sparklr.tables.base import Kind

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
MOST_PARTITIONS = 10_000
_ESCAPED = re.compile(r"""[\x01-\x1f\x7f"#%'*/:=?\\{\[\]^]""")
_KEYS = (T.IntegralType, T.StringType, T.BooleanType, T.DateType, T.TimestampType, T.TimestampNTZType, T.DecimalType)


def in_path(folder: Location) -> list[tuple[str, str]]:
    """Return the columns and values that the end of a path names, innermost first."""
    parts = takewhile(lambda part: "=" in part, reversed(folder.path.split("/")))
    return [(unquote(name), unquote(value)) for name, _, value in (part.partition("=") for part in parts)]


def folder_name(column: str, value: str | None) -> str:
    """Name a partition's folder as Spark does. Empty text is null to it."""
    return f"{_escaped(column)}={_escaped(value) if value else NULL_PARTITION}"


def _escaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: f"%{ord(found[0]):02X}", text)


def check_spellings(selection: Selection, folders: Iterable[Location]) -> None:
    """Refuse a folder such as month=03 beside month=3, as readers would take the rows of both for one partition's."""
    wanted: dict[Location, set[str]] = defaultdict(set)
    for folder in folders:
        for name, _ in in_path(folder):
            if not (selection.has(name) and selection.kind(name) is Kind.TEXT):
                wanted[folder.parent].add(folder.name)
            folder = folder.parent
    for parent, names in wanted.items():
        by_meaning = {_meaning(name): name for name in names}
        for other in parent.list():
            if other not in names and (same := by_meaning.get(_meaning(other))):
                raise InputError(f"{parent} already has the partition {same}, spelled {other}. Write to that folder.")


def _meaning(folder: str) -> tuple[str, str]:
    name, _, value = unquote(folder).casefold().partition("=")
    return name, re.sub(r"(?<![\d.])0+(?=\d)", "", re.sub(r"\.0*$", "", value))


def partitions_of(selection: Selection, columns: Sequence[str], constants: dict[str, int]) -> list[str]:
    """Return the relative path of each partition that has rows. This runs a job that reads only these columns."""
    for name in (name for name in columns if name not in constants):
        if not isinstance(selection.field(name).dataType, _KEYS):
            raise InputError(
                f"`partition_by` takes whole numbers, text, booleans, dates and times, but {name!r} is "
                f"{selection.sql_type(name)}."
            )
        if name.startswith(("_", ".")):
            raise InputError(f"`partition_by` cannot take {name!r}, as readers skip a folder that starts so.")
    keys = (constants[name] if name in constants else f"c{selection.position(name)}" for name in columns)
    values = selection.by_position().selectExpr(*(f"string({key}) as v{index}" for index, key in enumerate(keys)))
    with explained():
        rows = values.distinct().take(MOST_PARTITIONS + 1)
    if len(rows) > MOST_PARTITIONS:
        raise InputError(
            f"`partition_by` would write over {MOST_PARTITIONS:,} folders, one for each value of {listing(columns)}. "
            "Choose a coarser column, such as a date."
        )
    return sorted({"/".join(map(folder_name, columns, row)) for row in rows})
