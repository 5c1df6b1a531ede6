"""The outside of a model's file. Its results can be read without the libraries that scoring takes long to load."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from sparklr.backports import PAGE_CHECKS, PAGE_CHECKSUMS, parquet_writer
from sparklr.errors import InputError
from sparklr.model.result import FitResult

MODEL_FILE = "coefficients.parquet"
# Format 2 records whether the model imputes, gives levels a canonical spelling, and has a checksum.
FORMAT = 2
_KEY, _CHECKSUM_KEY = b"sparklr", b"sparklr.crc32"
_COLUMNS = {"class", "term", "estimate", "std_error", "z", "p_value", "ci_low", "ci_high", "odds_ratio", "scale"}


def sealed(table: pa.Table, footer: bytes) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    entries = {_KEY: footer, _CHECKSUM_KEY: _checksum(table, footer)}
    with parquet_writer(sink, table.schema, entries, use_dictionary=["class"], **PAGE_CHECKSUMS) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _checksum(table: pa.Table, footer: bytes) -> bytes:
    """Cover all that decides a prediction. Parquet checks no footer, and PyArrow 14 no page."""
    # Arrow's `to_numpy` would import pandas, which takes longer than all the rest of `sparklr show`.
    estimates = np.array(table["estimate"].to_pylist(), "<f8").tobytes()
    return b"%08x" % zlib.crc32(estimates, zlib.crc32(footer))


def _parquet(content: bytes | pa.Buffer) -> pq.ParquetFile:
    # PyArrow's own limit is 100 MB, which the levels of a wide model can pass.
    limit = min(max(len(content), 1), 2**31 - 1)
    return pq.ParquetFile(pa.BufferReader(content), thrift_string_size_limit=limit, **PAGE_CHECKS)


def is_model(content: bytes) -> bool:
    try:
        return _KEY in (_parquet(content).metadata.metadata or {})
    except (OSError, pa.ArrowException):
        return False


@contextmanager
def opened(content: bytes | pa.Buffer, name: object) -> Iterator[tuple[pa.Table, bytes]]:
    """The table and the footer. Whatever is found wrong with them is blamed on the file called ``name``."""
    try:
        file = _parquet(content)
        entries = file.metadata.metadata or {}
        footer = entries[_KEY]
        if (version := json.loads(footer)["format"]) > FORMAT:
            raise InputError(f"{name} has format {version}, from a newer sparklr. Upgrade sparklr to read it.")
        table = file.read().replace_schema_metadata()
        if not len(table) or not _COLUMNS.issubset(table.column_names):
            raise ValueError("the table is not whole")
        if entries.get(_CHECKSUM_KEY) not in (None, _checksum(table, footer)):
            raise ValueError("the checksum differs")
        yield table, footer
    except InputError:
        raise
    except (OSError, KeyError, ValueError, pa.ArrowException):
        raise InputError(f"{name} is not a sparklr model, or is damaged.") from None


@dataclass(frozen=True)
class _Results:
    result: FitResult


def results(content: bytes, name: object) -> tuple[FitResult, pa.Table]:
    with opened(content, name) as (table, footer):
        return TypeAdapter(_Results).validate_json(footer).result, table
