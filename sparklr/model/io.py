"""The bytes of a model's file. Its results can be read without the libraries that scoring takes long to load.

The file is Parquet, and any reader sees the table of coefficients. Between the last page and the footer, where
readers do not look, lie an Arrow stream of the model's arrays and a CRC-32 of every other byte of the file.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from sparklr.backports import PAGE_CHECKS, PAGE_CHECKSUMS, parquet_writer
from sparklr.errors import InputError
from sparklr.model.outline import Outline, Outlined
from sparklr.model.result import FitResult

MODEL_FILE = "coefficients.parquet"
FORMAT = 2
_KEY = b"sparklr"
_COLUMNS = {"class", "term", "estimate", "std_error", "z", "p_value", "ci_low", "ci_high", "odds_ratio", "scale"}


@dataclass(frozen=True)
class Contents:
    table: pa.Table
    footer: dict[str, Any]
    arrays: Sequence[pa.Array]  # levels, the covariance, and whatever else grows with the model

    def result(self) -> FitResult:
        return TypeAdapter(FitResult).validate_python(self.footer["result"])


def to_bytes(contents: Contents) -> bytes:
    # One row whose columns are lists holds arrays of any lengths.
    lists = [pa.LargeListArray.from_arrays([0, len(array)], array) for array in contents.arrays]
    arrays, stream, sink = pa.record_batch(lists, [""] * len(lists)), pa.BufferOutputStream(), pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, arrays.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_batch(arrays)
    footer = {_KEY: json.dumps({"format": FORMAT, **contents.footer, "array_bytes": stream.tell()})}
    with parquet_writer(sink, contents.table.schema, footer, use_dictionary=["class"], **PAGE_CHECKSUMS) as writer:
        writer.write_table(contents.table)
    pages, metadata = _split_at_footer(sink.getvalue())
    body = b"".join([pages, stream.getvalue()])
    return b"".join([body, _checksum(body, metadata), metadata])


@contextmanager
def opened(content: bytes, name: object) -> Iterator[Contents]:
    """Whatever is found wrong with the contents, here or by the caller, is blamed on the file called ``name``."""
    try:
        file, arrays = _parquet(content), []
        footer = json.loads((file.metadata.metadata or {})[_KEY])
        if footer["format"] > FORMAT:
            raise InputError(f"{name} has format {footer['format']}, from a newer sparklr. Upgrade sparklr to read it.")
        if footer["format"] != 1:
            body, metadata = _split_at_footer(content)
            if body[-4:] != _checksum(body[:-4], metadata):
                raise ValueError("the checksum differs")
            stream = pa.ipc.open_stream(pa.py_buffer(body[-4 - footer["array_bytes"] : -4]))
            arrays = [column.values for column in stream.read_next_batch().columns]
        table = file.read().replace_schema_metadata()
        if not len(table) or not _COLUMNS.issubset(table.column_names):
            raise ValueError("the table is not whole")
        yield Contents(table, footer, arrays)
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError, pa.ArrowException):
        raise InputError(f"{name} is not a sparklr model, or is damaged.") from None


def read_outlined(content: bytes, name: object) -> Outlined | None:
    """Read what is shown of a model, unless its file is too old to have an outline."""
    with opened(content, name) as contents:
        if "outline" not in (footer := contents.footer):
            return None
        outline = TypeAdapter(Outline).validate_python(footer["outline"])
        return Outlined(contents.result(), contents.table, outline, contents.arrays[footer["row_shares"]["array"]])


def is_model(content: bytes) -> bool:
    try:
        return _KEY in (_parquet(content).metadata.metadata or {})
    except (OSError, pa.ArrowException):
        return False


def _parquet(content: bytes) -> pq.ParquetFile:
    # PyArrow's own limit is 100 MB, which the levels in a footer of format 1 can pass.
    limit = min(max(len(content), 1), 2**31 - 1)
    return pq.ParquetFile(pa.BufferReader(content), thrift_string_size_limit=limit, **PAGE_CHECKS)


def _split_at_footer(content: bytes | pa.Buffer) -> tuple[memoryview, memoryview]:
    """A Parquet file ends with its footer, the footer's length, and four magic bytes."""
    view = memoryview(content).cast("B")
    start = len(view) - 8 - int.from_bytes(view[-8:-4], "little")
    return view[:start], view[start:]


def _checksum(body: bytes | memoryview, metadata: memoryview) -> bytes:
    return zlib.crc32(metadata, zlib.crc32(body)).to_bytes(4, "little")
