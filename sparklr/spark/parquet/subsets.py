"""Letting Spark choose the rows of a query over Parquet, and tasks read the columns.

Rows cross from the JVM several times more slowly than tasks read them. So where a query only filters and projects
Parquet files, Spark runs an *index query* instead. That gives each kept row's file and row index, and the columns
that the query computes. Spark's own SQL, listing and pruning thus decide the rows, and tasks read the other columns.
"""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparklr.export.sql_text import string
from sparklr.spark import compat
from sparklr.spark.failures import explained
from sparklr.spark.parquet.files import Extent, NotDirect, RowSubset, access_for, open_file, refuse_settings, time_rules
from sparklr.spark.parquet.reading import Reader
from sparklr.spark.parquet.schema import arrow_type
from sparklr.spark.passes.jobs import over_frame
from sparklr.spark.selection import Selection
from sparklr.spark.session import Limits, is_local
from sparklr.spark.shipping import ship

# These read options choose files or columns, but change neither a value nor who reads it.
_HARMLESS_OPTIONS = {
    *("path", "paths", "basepath", "mergeschema", "recursivefilelookup", "pathglobfilter", "modifiedbefore"),
    *("modifiedafter", "compression", "serialization.format", "parquet.page.verify-checksum.enabled"),
}
_NUMBERS = T.NumericType, T.BooleanType
_MOST_COLLECTED_BYTES = 64 << 20  # every worker loads all of them


@dataclass(frozen=True)
class IndexQuery:
    frame: DataFrame  # the hash of each row's file, the row's index in that file, and the computed columns
    files: Mapping[int, Extent]  # by that hash
    reader: Reader
    size: int | None  # of the files, in bytes

    @classmethod
    def of(cls, selection: Selection, names: Sequence[str]) -> "IndexQuery":
        """Raise `NotDirect`, with the reason, if the columns ``names`` should all cross from the JVM."""
        spark, scan = selection.spark, compat.parquet_scan(selection.frame)
        if scan is None or isinstance(scan, str):
            raise NotDirect(scan or "this session does not show the query's plan")
        refuse_settings(spark, scan.schema)
        if options := sorted(set(scan.options) - _HARMLESS_OPTIONS):
            raise NotDirect(f"the files are read with the option {options[0]}")
        sources: dict[str, str | list[str]] = {}
        stored, numbers = {}, {one.name: one.dataType for one in scan.schema if isinstance(one.dataType, _NUMBERS)}
        for name in names:
            source = scan.sources[selection.position(name)]
            if isinstance(source, str):
                sources[name], stored[source] = source, arrow_type(selection.field(name).dataType)
            elif source and numbers.keys() >= set(source):
                sources[name] = source
                stored |= {column: arrow_type(numbers[column]) for column in source}
        computed = [name for name in names if name not in sources]
        if _cost(stored.values()) <= 2 + _cost(arrow_type(selection.field(name).dataType) for name in computed):
            raise NotDirect("too few of the columns are stored as they are")
        uris = selection.frame.inputFiles()
        if (access := access_for(spark, uris)) is None:
            raise NotDirect("only Spark may open the files" if uris else "there are no files")
        try:
            located = [F.xxhash64(scan.metadata["file_path"]), scan.metadata["row_index"]]
            frame = replace(selection, frame=scan.frame).for_arrow(computed, located)
        except AnalysisException:
            raise NotDirect("Spark cannot tell where the query's rows are stored") from None
        times = time_rules(spark)
        files = {
            key: Extent(uri, access=access, times=times) for key, uri in zip(_hashes(frame, uris), uris, strict=True)
        }
        if len(files) < len(uris):
            raise NotDirect("two files' names have one hash")
        columns = [sources.get(name) or RowSubset.column(computed.index(name)) for name in names]
        return cls(frame, files, Reader(pa.schema(stored.items()), columns=columns, names=names), scan.size)

    def collect(self, limits: Limits) -> list[Extent] | None:
        """Run the query, and return the row groups that have kept rows, or None if the driver should not hold them."""
        spark, files = self.frame.sparkSession, self.files
        n_tasks = 2 * limits.tasks(self.size or 0)
        allowance = limits.result_bytes // n_tasks

        def payload(batches: Iterable[pa.RecordBatch], index: int) -> bytes:
            extents, size = [], 0
            try:
                for extent in subsets(files, batches):
                    extents.append(extent)
                    if (size := size + extent.subsets[0].nbytes) > min(allowance, _MOST_COLLECTED_BYTES):
                        return pickle.dumps(None)
            except NotDirect as error:
                return pickle.dumps(error)
            return pickle.dumps(extents)

        with explained():
            # Starting a local Spark's Python workers takes longer than a small fit.
            small = is_local(spark) and self.size is not None and self.size <= limits.driver_bytes // 4
            if small and (batches := compat.collect_arrow(self.frame)) is not None:
                parts = [list(subsets(files, batches))]
            else:
                ship(spark)
                parts = [pickle.loads(part) for _, part in over_frame(self.frame.coalesce(n_tasks), payload).collect()]
        for part in parts:
            if isinstance(part, NotDirect):
                raise part
        extents = [extent for part in parts for extent in part or ()]
        if None in parts or sum(extent.subsets[0].nbytes for extent in extents) > _MOST_COLLECTED_BYTES:
            return None
        return sorted(extents, key=lambda extent: (extent.uri, extent.row_groups))


def _cost(types: Iterable[pa.DataType]) -> int:
    """Estimate the work of sending columns from the JVM, in units of a column of numbers."""
    return sum(20 if pa.types.is_nested(kind) else 1 for kind in types)


def _hashes(frame: DataFrame, uris: Sequence[str]) -> list[int]:
    """Hash each URI as `_metadata.file_path` spells it. Spark does this while it plans, and runs no job."""
    paths = string(" ".join(uri.replace(":///", ":/", 1) for uri in uris))
    query = f"select transform(split({paths}, ' '), path -> xxhash64(path)) from values (0)"
    return frame.sparkSession.sql(query).collect()[0][0]


def subsets(files: Mapping[int, Extent], batches: Iterable[pa.RecordBatch]) -> Iterator[Extent]:
    """Turn the index query's rows into one extent for each row group that has any. Spark keeps a group's order."""

    @lru_cache(1)
    def layout(key: int) -> tuple[Extent, np.ndarray]:
        """Return the file as it is now, and the index of each row group's first row."""
        if key not in files:
            raise NotDirect("Spark read a file that it did not list")
        try:
            stamp = files[key].current_stamp()
            with open_file(files[key]) as file:
                counts = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        except (OSError, pa.ArrowException) as error:
            raise NotDirect(type(error).__name__) from None
        return replace(files[key], size=stamp[0], stamp=stamp), np.cumsum([0, *counts])

    def runs() -> Iterator[tuple[tuple[int, int], pa.RecordBatch]]:
        for batch in filter(len, batches):
            keys, rows = batch.column(0).to_numpy(), batch.column(1).to_numpy()
            for start, end in _runs(keys):
                groups = np.searchsorted(layout(int(keys[start]))[1], rows[start:end], "right") - 1
                for first, last in _runs(groups):
                    yield (int(keys[start]), int(groups[first])), batch.slice(start + first, last - first)

    for (key, group), run in groupby(runs(), lambda run: run[0]):
        file, starts = layout(key)
        _, rows, *columns = map(pa.concat_arrays, zip(*(batch.columns for _, batch in run), strict=True))
        indices = rows.to_numpy() - starts[group]
        if not 0 <= group < len(starts) - 1 or (np.diff(indices) <= 0).any():
            raise NotDirect("Spark's row indices do not fit the file")
        n_rows = int(starts[group + 1] - starts[group])
        # A row group is decoded whole, and then only its kept rows cost anything.
        size = file.size * (n_rows + 3 * len(indices)) // (4 * int(starts[-1])) + 1
        yield replace(file, row_groups=(group,), size=size, subsets=(RowSubset.of(n_rows, indices, columns),))


def _runs(values: np.ndarray) -> Iterable[tuple[int, int]]:
    """Return the start and end of each run of equal values."""
    return pairwise([0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)])
