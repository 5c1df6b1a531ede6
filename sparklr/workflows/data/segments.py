"""The column by which metrics are broken down."""

from sparklr.errors import InputError
from sparklr.tables.base import Kind, Table


def with_segment(selection: Table, segment: str | None) -> Table:
    """Make ``segment``, a column or a SQL expression, readable under that name."""
    if segment is None:
        return selection
    selection = selection.with_expression(segment, "segment")
    if (kind := selection.kind(segment, "segment column")) in (Kind.VECTOR, Kind.OTHER):
        raise InputError(f"The segment column {segment!r} is {kind}. Give one with levels, such as a country.")
    return selection
