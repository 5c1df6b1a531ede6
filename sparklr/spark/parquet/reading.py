"""Reading Parquet inside a task, which is many times faster than crossing from the JVM.

This must never grow into a second Spark reader. On anything unusual it raises ``NotDirect``, and Spark
reads the files instead.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparklr.data.arrays import as_matrix
from sparklr.errors import InputError
from sparklr.spark.parquet import calendars
from sparklr.spark.parquet.checksums import checksum_file, verify
from sparklr.spark.parquet.files import Extent, NotDirect, RowSubset, open_file

_BATCH_BYTES = 8 << 20
_STRIP_BYTES, _GROUP_BYTES = 2 << 20, 256 << 20


@dataclass(frozen=True)
class Reader:
    """A function from extents to batches that have the columns ``names``."""

    schema: pa.Schema  # of the stored columns to read
    # For each name: the stored or computed column that holds its values, or the numbers to assemble into a vector.
    columns: Sequence[str | list[str]]
    names: Sequence[str]

    def __call__(self, extents: Iterable[Extent]) -> Iterator[pa.RecordBatch]:
        for batch in read(extents, self.schema):
            columns = [batch[one] if isinstance(one, str) else _assembled(batch, one) for one in self.columns]
            yield pa.record_batch(columns, list(self.names))


def _assembled(batch: pa.RecordBatch, names: list[str]) -> pa.Array:
    """Do as VectorAssembler does. It stores no zeros, so a negative zero loses its sign."""
    matrix = np.add(as_matrix(batch, names), 0.0, order="C")
    if len(matrix) and np.isnan(matrix.min()):
        raise NotDirect("VectorAssembler's `handleInvalid` decides about missing values")
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), len(names))


def read(extents: Iterable[Extent], schema: pa.Schema, widen: bool = False) -> Iterator[pa.RecordBatch]:
    """Read the columns of ``schema``, in any order. Its types are those that Spark gives them.

    With ``widen``, lists and structs of other types are cast too, by Arrow's rules rather than Spark's.
    """
    for extent in extents:
        if extent.size > _BATCH_BYTES:
            # The last file's page buffers would otherwise add to this one's.
            pa.default_memory_pool().release_unused()
        try:
            batches = _read_file(extent, schema, widen)
            yield from _kept_rows(batches, extent.subsets) if extent.subsets else batches
        except (OSError, IndexError, pa.ArrowException) as error:
            if "checksum verification failed" in str(error):
                raise InputError(f"{extent.name} is damaged: a page fails its checksum. Restore the file.") from None
            raise NotDirect(type(error).__name__) from None


def read_as(extents: Iterable[Extent], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Read whole rows for the JVM, from files that it cannot read itself, so a failure here is final."""
    for extent in extents:
        try:
            for batch in read([extent], schema, widen=True):
                yield pa.RecordBatch.from_arrays([batch[to.name].cast(to.type) for to in schema], schema=schema)
        except InputError as error:
            raise InputError(f"[FAILED_READ_FILE] {error}") from None
        except (NotDirect, pa.ArrowException) as error:
            raise InputError(
                f"[FAILED_READ_FILE] the executors failed on {extent.name} ({error}). They need credentials "
                "of their own, and every file must be whole and give each column the same type."
            ) from None


def _kept_rows(batches: Iterable[pa.RecordBatch], subsets: Sequence[RowSubset]) -> Iterator[pa.RecordBatch]:
    masks, columns = zip(*(subset.expanded() for subset in subsets), strict=True)
    mask, computed = np.concatenate(masks), list(map(pa.concat_arrays, zip(*columns, strict=True)))
    names, n_read, n_kept = list(map(RowSubset.column, range(len(computed)))), 0, 0
    for batch in batches:
        rows = mask[n_read : n_read + len(batch)]
        kept = batch if rows.all() else batch.take(np.flatnonzero(rows))
        added = [values.slice(n_kept, len(kept)) for values in computed]
        n_read, n_kept = n_read + len(batch), n_kept + len(kept)
        yield pa.record_batch([*kept.columns, *added], [*kept.schema.names, *names]) if added else kept


def _read_file(extent: Extent, schema: pa.Schema, widen: bool) -> Iterator[pa.RecordBatch]:
    if extent.stamp is not None and extent.stamp != extent.current_stamp():
        raise NotDirect("a file has changed since Spark chose its rows")
    system, path = extent.access.open(extent.uri)
    # One checksum is enough, and Hadoop's is the cheaper, and the one that Spark looks at.
    has_crc = system.type_name == "local" and os.path.exists(checksum_file(path))
    with open_file(extent, len(schema), verify_pages=not has_crc) as file:
        groups = range(file.num_row_groups) if extent.row_groups is None else extent.row_groups
        stored, constants, casts = _sources(file.schema_arrow, extent, schema, widen)
        if has_crc and verify(path, _spans(file, groups, stored.names, os.path.getsize(path))) is False:
            raise InputError(
                f"{path} is damaged: it fails the checksums in {os.path.basename(checksum_file(path))}. "
                "Restore the file or, if it was rewritten on purpose, delete that checksum file."
            )
        timed = [field.name for field in stored if calendars.has_times(field.type)]
        if timed:
            calendars.check_int96(file.metadata, extent.times)
        in_doubt = timed if timed and calendars.may_rebase(file.metadata, extent.times) else []
        left = sum(file.metadata.row_group(group).num_rows for group in groups)
        for batch in _batches(file, groups, stored):
            left -= len(batch)
            for name in in_doubt:
                calendars.check_modern(batch[name])
            yield _completed(batch, constants, casts) if constants or casts or timed else batch
        if left:
            raise NotDirect("fewer rows than the footer counts")


def _sources(
    held: pa.Schema, extent: Extent, schema: pa.Schema, widen: bool
) -> tuple[pa.Schema, dict[str, pa.Scalar], dict[str, pa.DataType]]:
    """Return the columns to read from a file, the values of the others, and the types to cast some of the first to."""
    types, spellings = dict(zip(held.names, held.types, strict=True)), {name.lower() for name in held.names}
    if len(spellings) < len(held):
        raise NotDirect("names that differ only by case")
    stored, constants, casts = [], {}, {}
    for name, wanted in zip(schema.names, schema.types, strict=True):
        kind = types.get(name)
        if name in extent.partition:
            constants[name] = pa.scalar(extent.partition[name], wanted)
        elif kind is not None and _plain(kind) == _plain(wanted):
            stored.append((name, kind))
        elif kind is not None and (_keeps_values(kind, wanted) or (widen and _are_nested(kind, wanted))):
            stored.append((name, kind))
            casts[name] = wanted
        elif name.lower() not in spellings or kind == pa.null():
            constants[name] = pa.scalar(None, wanted)
        else:
            raise NotDirect(f"column {name!r}")
    return pa.schema(stored), constants, casts


def _spans(file: pq.ParquetFile, groups: Sequence[int], names: list[str], size: int) -> Iterator[tuple[int, int]]:
    """Yield the byte ranges of the footer and of these columns."""
    footer, wanted = file.metadata, set(names)
    if len(groups) == footer.num_row_groups and 2 * len(names) > footer.num_columns:
        yield 0, size
        return
    yield size - footer.serialized_size - 8, size
    leaves = [index for index, path in enumerate(file.reader.column_paths) if path[0] in wanted]
    for group in map(footer.row_group, groups):
        for chunk in map(group.column, leaves):
            start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
            yield start, start + chunk.total_compressed_size


def _completed(batch: pa.RecordBatch, constants: dict[str, pa.Scalar], casts: dict[str, pa.DataType]) -> pa.RecordBatch:
    columns = [*map(_converted, batch.columns, map(casts.get, batch.schema.names))]
    columns += [pa.repeat(value, len(batch)) for value in constants.values()]
    return pa.RecordBatch.from_arrays(columns, [*batch.schema.names, *constants])


def _converted(values: pa.Array, wanted: pa.DataType | None) -> pa.Array:
    if wanted is not None:
        values = values.storage if isinstance(values, pa.ExtensionArray) else values
        return (values.cast(pa.int64()) if pa.types.is_duration(values.type) else values).cast(wanted)
    if pa.types.is_timestamp(values.type) and values.type.unit != "us":
        return values.cast(pa.timestamp("us", values.type.tz), safe=False)
    return values


def _batches(file: pq.ParquetFile, groups: Sequence[int], stored: pa.Schema) -> Iterator[pa.RecordBatch]:
    n_rows = _batch_rows(file, groups, stored)
    largest = max((file.metadata.row_group(group).num_rows for group in groups), default=0)
    if _STRIP_BYTES < 8 * largest * len(stored) <= _GROUP_BYTES and all(map(pa.types.is_primitive, stored.types)):
        return (batch for group in groups for batch in _by_strips(file, group, stored.names, n_rows))
    return file.iter_batches(n_rows, groups, stored.names, use_threads=False)


def _by_strips(file: pq.ParquetFile, group: int, names: list[str], n_rows: int) -> Iterator[pa.RecordBatch]:
    """Decode a few whole columns at a time, whose pages stay in the CPU's cache as all the columns' would not."""
    step = max(_STRIP_BYTES // (8 * file.metadata.row_group(group).num_rows + 1), 1)
    starts = range(0, len(names), step)
    strips = [file.read_row_group(group, names[start : start + step], use_threads=False) for start in starts]
    columns = {name: strip[name] for strip in strips for name in strip.column_names}
    batches = pa.table(columns).to_batches(n_rows)
    yield from batches[:-2]
    # Copied, or whoever still holds them would keep the whole group in memory beside the next one.
    for batch in batches[-2:]:
        yield pa.RecordBatch.from_arrays([pa.concat_arrays([values]) for values in batch.columns], schema=batch.schema)


def _batch_rows(file: pq.ParquetFile, groups: Sequence[int], schema: pa.Schema) -> int:
    if not any(map(pa.types.is_nested, schema.types)) or not groups:
        width = max(len(schema), 1)
        return max(min(_BATCH_BYTES // (8 * width), 65536), min(2048, _BATCH_BYTES // (2 * width)))
    first = file.metadata.row_group(groups[0])
    values = sum(first.column(index).num_values for index in range(first.num_columns))
    return max(min(_BATCH_BYTES * first.num_rows // (2 * max(values, 1)), 65536), 1)


def _plain(kind: pa.DataType, nested: bool = False) -> object:
    """Normalise a type, removing the differences between writers that do not change its values."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type, nested)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind):
        return "list", _plain(kind.value_type, True)
    if pa.types.is_struct(kind):
        return [(field.name, _plain(field.type, True)) for field in kind]
    if pa.types.is_timestamp(kind):
        return "timestamp", nested and kind.unit
    return pa.string() if pa.types.is_large_string(kind) else kind


def _keeps_values(kind: pa.DataType, wanted: pa.DataType) -> bool:
    """Return whether a checked cast gives Spark's values or fails."""
    kind = _storage(kind)
    # Parquet stores only the count of a duration.
    if pa.types.is_integer(kind) or pa.types.is_duration(kind):
        return bool(pa.types.is_integer(wanted) or pa.types.is_decimal(wanted) or wanted == pa.float64())
    if pa.types.is_decimal(kind):
        return bool(pa.types.is_decimal(wanted))
    if wanted in (pa.string(), pa.binary()):
        return not pa.types.is_nested(kind) and ("string" in str(kind) or "binary" in str(kind))
    return bool(pa.types.is_floating(kind) and pa.types.is_floating(wanted) and kind.bit_width < wanted.bit_width)


def _are_nested(kind: pa.DataType, wanted: pa.DataType) -> bool:
    return bool(pa.types.is_nested(_storage(kind)) and pa.types.is_nested(wanted))


def _storage(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
