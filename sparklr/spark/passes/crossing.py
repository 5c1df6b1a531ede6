"""Shaping a DataFrame for the crossing from the JVM: its columns into few arrays, and its rows into even tasks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from sparklr.spark import compat
from sparklr.spark.selection import Selection

_BUNDLED_TYPES = ("double", "float", "bigint", "int")
_FEWEST_BUNDLED = 8  # columns


@dataclass(frozen=True)
class Bundles:
    """Spark writes numbers to Arrow two or three times faster as one array per row than as separate columns."""

    single: list[str]
    bundled: list[list[str]]

    @classmethod
    def of(cls, selection: Selection, names: Sequence[str]) -> "Bundles":
        by_type = defaultdict(list)
        for name in names:
            by_type[selection.sql_type(name)].append(name)
        bundled = [by_type[kind] for kind in _BUNDLED_TYPES if len(by_type[kind]) >= _FEWEST_BUNDLED]
        taken = {name for bundle in bundled for name in bundle}
        return cls([name for name in names if name not in taken], bundled)

    def frame(self, selection: Selection) -> DataFrame:
        arrays = [f"array({', '.join(f'c{selection.position(name)}' for name in bundle)})" for bundle in self.bundled]
        return selection.for_arrow(self.single, arrays)

    def unbundled(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        names = [*(name for bundle in self.bundled for name in bundle), *self.single]
        for batch in filter(len, batches):
            arrays, others = batch.columns[: len(self.bundled)], batch.columns[len(self.bundled) :]
            yield pa.record_batch([*(column for rows in arrays for column in _columns(rows)), *others], names)


def _columns(rows: pa.ListArray) -> list[pa.Array]:
    values = rows.flatten()
    if not values.null_count:
        return list(map(pa.array, _transposed(values, len(rows))))
    missing = _transposed(values.is_null(), len(rows))
    return [
        pa.array(column, mask=mask)
        for column, mask in zip(_transposed(values.fill_null(0), len(rows)), missing, strict=True)
    ]


def _transposed(values: pa.Array, n_rows: int) -> np.ndarray:
    rows = values.to_numpy(zero_copy_only=False).reshape(n_rows, -1)
    columns = np.empty(rows.shape[::-1], rows.dtype)
    # A few rows at a time stay in the CPU's cache.
    for start in range(0, n_rows, 256):
        columns[:, start : start + 256] = rows[start : start + 256].T
    return columns


def coalesced(frame: DataFrame, n_tasks: int) -> DataFrame:
    """Return the frame in about ``n_tasks`` partitions, with its empty partitions set apart in one more.

    Spark cuts a file into splits of equal bytes, but each row group goes to just one, so many may have no rows.
    `coalesce` counts only partitions, and can give every empty one to some tasks and all the rows to the others.
    """
    if (source := compat.cheap_to_count(frame)) is not None:
        ids = source.selectExpr("spark_partition_id()")
        if (n_partitions := ids.rdd.getNumPartitions()) > n_tasks:
            filled = [row[0] for row in ids.distinct().collect()]
            if 0 < len(filled) < n_partitions and (even := compat.coalesce_apart(frame, n_tasks, filled, n_partitions)):
                return even
    return frame.coalesce(n_tasks)
