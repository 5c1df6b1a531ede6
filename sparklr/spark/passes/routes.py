"""The ways in which a pass reaches a table's rows, and the choice of the fastest. Each gives the same blocks."""

import pickle
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparklr.spark.comparisons import Comparison
from sparklr.spark.compat import estimated_size
from sparklr.spark.failures import explained
from sparklr.spark.parquet.files import NotDirect
from sparklr.spark.parquet.plan import Piece, plan
from sparklr.spark.parquet.reading import read
from sparklr.spark.passes.jobs import Handles, Job, for_each_handle, over_frame
from sparklr.spark.passes.tasks import Task
from sparklr.spark.selection import Selection
from sparklr.spark.session import Limits, is_connect, is_local

Decode = Callable[[Iterable[Any]], Iterable[pa.RecordBatch]]  # from a task's input to the model's columns


class DirectRoute:
    """Tasks read their own Parquet row groups, and read them again whenever scratch lacks them."""

    def __init__(self, spark: SparkSession, splits: list[list[Piece]], decode: Decode) -> None:
        self.n_tasks, self.size = len(splits), sum(part.size for split in splits for piece in split for part in piece)
        self._spark, self._splits = spark, splits
        self._read = partial(Task.over_parquet, decode=decode)
        self._handles: Handles | None = None

    def job(self, task: Task) -> Job:
        self._handles = self._handles or Handles(self._spark, self._splits)
        return self._handles.map(partial(self._read, task))

    def on_driver(self, task: Task) -> list[tuple[int, bytes]]:
        return [(index, self._read(task, index, pieces)) for index, pieces in enumerate(self._splits)]

    def release(self) -> None:
        if self._handles is not None:
            self._handles.release()


class FrameRoute:
    """Rows cross from the JVM once, into scratch. Where scratch fails them, they cross on every pass.

    The packing RDD is kept, so that a missed partition can be packed again with exactly its own rows.
    """

    def __init__(self, frame: DataFrame, limits: Limits, decode: Decode) -> None:
        spark, self.size = frame.sparkSession, estimated_size(frame)
        if self.size is None and not is_local(spark):
            # The cluster may be about to grow, and the table may be huge.
            self.n_tasks = max(limits.cores, 4 * limits.cores if is_connect(spark) else 64)
        else:
            self.n_tasks = limits.tasks(self.size or 0)
        self._frame, self._decode = frame.coalesce(self.n_tasks), decode
        self._key, self._streaming = uuid.uuid4().hex, False
        self._packing: Any = None
        self._handles: Any = None

    def job(self, task: Task) -> Job:
        return self._crossing(task, None) if self._streaming or task.scratch.budget == 0 else self._from_scratch(task)

    def repair(self, task: Task, missed: list[int]) -> list[tuple[int, bytes]] | None:
        """Return the results of the partitions that were not in scratch, or None if the pass must be run again."""
        context, work, results = self._packing.context, for_each_handle(partial(task.after_packing, key=self._key)), []
        # One partition goes first: if it does not fit in scratch, there is no use in packing the others.
        for partitions in filter(None, (missed[:1], missed[1:])):
            results += context.runJob(self._packing, work, partitions)
            if any(pickle.loads(payload).missed for _, payload in results):
                self._streaming = True
                return None
        return results

    def release(self) -> None:
        if self._handles is not None:
            self._handles.unpersist(blocking=True)

    def _from_scratch(self, task: Task) -> Job:
        spark = self._frame.sparkSession
        if self._handles is None:
            self._packing = self._packing_job(task).frame().rdd
            # A union of one is a copy that can be cached without caching the original.
            self._handles = spark.sparkContext.union([self._packing]).cache()
            self.n_tasks = self._handles.getNumPartitions()
        return Job(spark, self._handles.mapPartitions(for_each_handle(partial(task.after_packing, key=self._key))))

    def _crossing(self, task: Task, key: str | None) -> Job:
        decode = self._decode
        return over_frame(self._frame, lambda batches, index: task.over_batches(decode(batches), index, key))

    def _packing_job(self, task: Task) -> Job:
        return self._crossing(replace(task, kernel=lambda blocks: None, args=(), transform=None), self._key)


class ConnectFrameRoute(FrameRoute):
    """Connect has no RDDs, and partitions can differ between queries, so a miss means packing everything again."""

    _repacked = False

    def repair(self, task: Task, missed: list[int]) -> None:
        self.release()
        self._streaming, self._repacked = self._repacked, True
        self._key, self._handles = uuid.uuid4().hex, None

    def release(self) -> None:
        if self._handles is not None:
            self._handles.release()

    def _from_scratch(self, task: Task) -> Job:
        key = self._key
        if self._handles is None:
            if not (results := self._packing_job(task).collect()):
                return self._crossing(task, None)
            self._handles = Handles(self._frame.sparkSession, results)
        return self._handles.map(lambda _, handle: task.after_packing(handle[0], handle[1], key))


Route = DirectRoute | FrameRoute


def fastest_route(selection: Selection, names: Sequence[str], limits: Limits) -> Route:
    if (selection.parquet or selection.plain) and (schema := selection.stored(names)) is not None:
        compared = partial(_with_comparisons, list(selection.comparisons(names).values()))
        if selection.parquet:
            with suppress(NotDirect):
                splits = plan(selection.parquet, limits.tasks)
                return DirectRoute(selection.spark, splits, lambda piece: compared(read(piece, schema)))
        elif (csv := selection.plain) and csv.conversions.keys() >= set(schema.names):
            splitter, conversions = csv.splitter, csv.conversions

            def split(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
                return compared(splitter.typed(lines.column(0), schema, conversions) for lines in batches)

            return _frame_route(csv.lines, limits, split)
    return spark_route(selection, names, limits)


def spark_route(selection: Selection, names: Sequence[str], limits: Limits) -> FrameRoute:
    """Let Spark read the rows, which works for any table."""
    with explained():
        frame = selection.for_arrow(names)
        return _frame_route(frame, limits, lambda batches: (pa.record_batch(one.columns, names) for one in batches))


def _with_comparisons(comparisons: list[Comparison], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for comparison in comparisons:
        batches = map(comparison.append_to, batches)
    return iter(batches)


def _frame_route(frame: DataFrame, limits: Limits, decode: Decode) -> FrameRoute:
    return (ConnectFrameRoute if is_connect(frame.sparkSession) else FrameRoute)(frame, limits, decode)
