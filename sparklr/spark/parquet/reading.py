"""Reading Parquet inside a task, which is many times faster than crossing from the JVM.

This must never grow into a second Spark reader. On anything unusual it raises ``NotDirect``, and Spark
reads the files instead.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from sparklr.errors import InputError

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_LEGACY_CALENDAR = {b"org.apache.spark.legacyDateTime", b"org.apache.spark.legacyINT96"}
_BATCH_BYTES = 8 << 20
_MAPPED_BYTES = 256 << 20
_STRIP_BYTES, _GROUP_BYTES = 2 << 20, 256 << 20


class NotDirect(Exception):
    """PyArrow cannot be trusted to read these files as Spark would."""


@dataclass(frozen=True)
class Access:
    """What it takes to open a file, besides its URI."""

    s3: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # the arguments of PyArrow's S3 client

    @classmethod
    def to_s3(cls, endpoint: str, region: str | None, keys: Mapping[str, str]) -> "Access":
        scheme, _, host = endpoint.partition("://")
        options = {"scheme": scheme, "endpoint_override": host, "region": region or "us-east-1", **keys}
        return cls(tuple(options.items()))

    def open(self, uri: str) -> tuple[fs.FileSystem, str]:
        parts = urlsplit(uri)
        if parts.scheme == "file":
            return fs.LocalFileSystem(), unquote(parts.path)
        if self.s3:
            return _s3_client(self), parts.netloc + unquote(parts.path)
        system, root = _client(f"{parts.scheme.replace('s3a', 's3')}://{parts.netloc}/")
        return system, root.rstrip("/") + unquote(parts.path)

    def hidden(self, text: str) -> str:
        """S3's errors can quote the key that was used."""
        for name, value in self.s3:
            text = text.replace(value, "***") if name.endswith(("key", "token")) else text
        return text


@cache
def _s3_client(access: Access) -> fs.FileSystem:
    return fs.S3FileSystem(**dict(access.s3))


_client = cache(fs.FileSystem.from_uri)
LOCAL = Access()


@dataclass(frozen=True)
class Extent:
    uri: str  # as Spark lists it
    row_groups: tuple[int, ...] | None  # None for the whole file
    size: int
    access: Access = LOCAL


def open_file(extent: Extent, width: int = 1) -> pq.ParquetFile:
    system, path = extent.access.open(extent.uri)
    local = system.type_name == "local"
    options = {"pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
    # Mapping saves a buffer for every column, but counts against any limit on a worker's address space.
    if local and os.path.getsize(path) <= _MAPPED_BYTES:
        return pq.ParquetFile(path, filesystem=fs.LocalFileSystem(use_mmap=True), **options)
    # With `pre_buffer`, or with no buffer at all, the reader would hold a whole row group of every column at once.
    buffer_size = max(min((32 << 20) // width, 1 << 16 if local else 4 << 20), 4096)
    return pq.ParquetFile(path, filesystem=system, buffer_size=buffer_size, **options)


def read(extents: Iterable[Extent], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The columns of ``schema``, which is Spark's idea of them, in no particular order."""
    for extent in extents:
        if extent.size > _BATCH_BYTES:
            # The last file's page buffers would otherwise add to this one's.
            pa.default_memory_pool().release_unused()
        try:
            with open_file(extent, len(schema)) as file:
                yield from _read_file(file, extent, schema)
        except (OSError, IndexError, pa.ArrowException) as error:
            raise NotDirect(type(error).__name__) from None


def read_as(extents: Iterable[Extent], stored: pa.Schema, wanted: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Whole rows for the JVM, from files that it cannot open, and so with nothing to fall back on."""
    for extent in extents:
        try:
            for batch in read([extent], stored):
                # Only nanoseconds may be lost, as Spark has none.
                columns = [batch[to.name].cast(to.type, safe=not pa.types.is_timestamp(to.type)) for to in wanted]
                yield pa.RecordBatch.from_arrays(columns, schema=wanted)
        except (NotDirect, pa.ArrowException) as error:
            raise InputError(
                f"[FAILED_READ_FILE] the executors failed on {unquote(extent.uri)} ({error}). They need credentials "
                "of their own, and every file must be whole and have the same columns and types."
            ) from None


def _read_file(file: pq.ParquetFile, extent: Extent, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    stored = dict(zip(file.schema_arrow.names, file.schema_arrow.types, strict=True))
    partitions = _partition_values(extent.uri)
    names, constants = [], {}
    for name, wanted in zip(schema.names, schema.types, strict=True):
        if name in stored and name not in partitions and _plain(stored[name]) == _plain(wanted):
            names.append(name)
        elif name in partitions and name not in stored and _is_simple(wanted):
            constants[name] = pa.scalar(partitions[name], pa.string()).cast(wanted)
        else:
            raise NotDirect(f"column {name!r}")
    if not names:
        raise NotDirect("only partition columns")
    if _LEGACY_CALENDAR & (file.metadata.metadata or {}).keys() and any(map(pa.types.is_temporal, schema.types)):
        raise NotDirect("dates in the Julian calendar")
    groups = range(file.num_row_groups) if extent.row_groups is None else extent.row_groups
    n_rows = _batch_rows(file, groups, schema)
    largest = max((file.metadata.row_group(group).num_rows for group in groups), default=0)
    if _STRIP_BYTES < 8 * largest * len(names) <= _GROUP_BYTES and all(pa.types.is_primitive(stored[n]) for n in names):
        batches = (batch for group in groups for batch in _by_strips(file, group, names, n_rows))
    else:
        batches = file.iter_batches(n_rows, groups, names, use_threads=False)
    for batch in batches:
        for name, value in constants.items():
            batch = batch.append_column(name, pa.repeat(value, len(batch)))
        yield batch


def _by_strips(file: pq.ParquetFile, group: int, names: list[str], n_rows: int) -> Iterator[pa.RecordBatch]:
    """Decode a few whole columns at a time, whose pages stay in the CPU's cache as all the columns' would not."""
    step = max(_STRIP_BYTES // (8 * file.metadata.row_group(group).num_rows + 1), 1)
    starts = range(0, len(names), step)
    strips = [file.read_row_group(group, names[start : start + step], use_threads=False) for start in starts]
    columns = {name: strip[name] for strip in strips for name in strip.column_names}
    batches = pa.table(columns).to_batches(n_rows)
    yield from batches[:-2]
    # Copied, or whoever still holds them would keep the whole group in memory beside the next one.
    yield from (pa.concat_batches([batch]) for batch in batches[-2:])


def _batch_rows(file: pq.ParquetFile, groups: Sequence[int], schema: pa.Schema) -> int:
    if not any(map(pa.types.is_nested, schema.types)) or not groups:
        return max(min(_BATCH_BYTES // (8 * len(schema)), 65536), min(2048, _BATCH_BYTES // (2 * len(schema))))
    first = file.metadata.row_group(groups[0])
    values = sum(first.column(index).num_values for index in range(first.num_columns))
    return max(min(_BATCH_BYTES * first.num_rows // (2 * max(values, 1)), 65536), 1)


def _partition_values(uri: str) -> dict[str, str | None]:
    # Once for the URI, and once for the escapes that Spark puts in folder names.
    folders = [folder.split("=", 1) for folder in unquote(urlsplit(uri).path).split("/")[:-1] if "=" in folder]
    return {_unescaped(name): None if value == _NULL_PARTITION else _unescaped(value) for name, value in folders}


def _unescaped(text: str) -> str:
    # Spark takes each escape for a character, even where another writer meant bytes of UTF-8.
    return unquote(text, encoding="latin-1")


def _is_simple(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_date(kind))


def _plain(kind: pa.DataType) -> object:
    """A type, less the differences between writers that make no difference to its values."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return "list", _plain(kind.value_type)
    if pa.types.is_struct(kind):
        return [(field.name, _plain(field.type)) for field in kind]
    if pa.types.is_timestamp(kind):
        return "timestamp"
    return pa.string() if pa.types.is_large_string(kind) else kind
