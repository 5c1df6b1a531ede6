"""Spark SQL expressions over Arrow columns."""

import pyarrow as pa

from sparklr.errors import InputError


def evaluate(text: str, role: str, table: pa.Table, names: list[str]) -> pa.ChunkedArray:
    raise InputError(f"The {role} {text!r} is not a column. Compute it as one, or pass a Spark DataFrame.")
