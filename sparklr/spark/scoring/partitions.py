"""Folders such as ``dt=2024-06-20``, in which Spark and PyArrow find a column's value."""

import re
from collections.abc import Sequence
from itertools import takewhile
from urllib.parse import unquote

from pyspark.sql import types as T

from sparklr.errors import InputError, listing
from sparklr.spark.failures import explained
from sparklr.spark.selection import Selection
from sparklr.storage.location import Location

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
