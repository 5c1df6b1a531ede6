"""The ways in which a pass reaches a table's rows, and the choice of the fastest. Each gives the same blocks."""

import pickle
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparklr.spark.comparisons import Comparison
from sparklr.spark.compat import estimated_size
from sparklr.spark.failures import explained
from sparklr.spark.parquet.files import Extent, NotDirect
from sparklr.spark.parquet.plan import Piece, plan
from sparklr.spark.parquet.reading import read
from sparklr.spark.parquet.subsets import IndexQuery, subsets
from sparklr.spark.passes.crossing import Bundles, coalesced
from sparklr.spark.passes.jobs import Handles, Job, broadcast, for_each_handle, over_frame
from sparklr.spark.passes.tasks import Task
from sparklr.spark.selection import Selection
from sparklr.spark.session import Limits, is_connect, is_local
from sparklr.spark.window import Window

Decode = Callable[[Iterable[Any]], Iterable[pa.RecordBatch]]  # from a task's input to the model's columns


class DirectRoute:
    """Tasks read their own Parquet row groups, and read them again whenever scratch lacks them."""

    def __init__(self, spark: SparkSession, extents: list[Extent], limits: Limits, decode: Decode) -> None:
        self._spark, self._splits, self._decode = spark, plan(extents, limits.tasks), decode
        self.n_tasks = len(self._splits)
        self.size = sum(extent.size for split in self._splits for piece in split for extent in piece)
        self._has_subsets = bool(extents[0].subsets)
        self._handles: tuple[Handles, Decode] | None = None
        self._resources = ExitStack()

    def job(self, task: Task) -> Job:
        handles, decode = self._handles = self._handles or self._new_handles()
        return handles.map(partial(task.over_parquet, decode=decode))

    def on_driver(self, task: Task) -> list[tuple[int, bytes]]:
        return [(index, task.over_parquet(index, pieces, self._decode)) for index, pieces in enumerate(self._splits)]

    def release(self) -> None:
        self._resources.close()

    def _new_handles(self) -> tuple[Handles, Decode]:
        items: list[Any] = self._splits
        decode = self._decode
        if self._has_subsets:
            # These can be megabytes, and a handle is sent with every task.
            fetch = self._resources.enter_context(broadcast(self._spark, self._splits))
            items = [[(index, number) for number in range(len(split))] for index, split in enumerate(self._splits)]
            decode = partial(_fetched, fetch, self._decode)
        handles = Handles(self._spark, items)
        self._resources.callback(handles.release)
        return handles, decode


def _fetched(fetch: Callable[[], list[list[Piece]]], decode: Decode, place: Any) -> Iterable[pa.RecordBatch]:
    return decode(fetch()[place[0]][place[1]])


class FrameRoute:
    """Rows cross from the JVM once, into scratch. Where scratch fails them, they cross on every pass.

    The packing RDD is kept, so that a missed partition can be packed again with exactly its own rows.
    """

    def __init__(self, frame: DataFrame, limits: Limits, decode: Decode, size: int | None) -> None:
        spark, self.size = frame.sparkSession, size
        if self.size is None and not is_local(spark):
            # The cluster may be about to grow, and the table may be huge.
            self.n_tasks = max(limits.cores, 4 * limits.cores if is_connect(spark) else 64)
        else:
            self.n_tasks = limits.tasks(self.size or 0)
        small = size is not None and size <= limits.driver_bytes
        self._frame = frame.coalesce(self.n_tasks) if small else coalesced(frame, self.n_tasks)
        self._decode = decode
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


@dataclass(frozen=True)
class Choice:
    route: Route
    explanation: str
    # The rows that are dropped without being read, by reason; None if those outside the window cannot be counted.
    unread: Counter[str] | None


def fastest_route(selection: Selection, names: Sequence[str], limits: Limits, window: Window | None) -> Choice:
    if (selection.parquet or selection.plain) and (schema := selection.stored(names)) is not None:
        compared = partial(_with_comparisons, list(selection.comparisons(names).values()))
        if selection.parquet:
            with suppress(NotDirect):
                extents, unread = selection.parquet, Counter[str]()
                if window is not None:
                    extents, unread = window.prune(selection.time_ranges(window.column))
                route = DirectRoute(selection.spark, extents, limits, lambda piece: compared(read(piece, schema)))
                return Choice(route, "Tasks read the Parquet files themselves.", unread)
        elif (csv := selection.plain) and csv.conversions.keys() >= set(schema.names):
            splitter, conversions = csv.splitter, csv.conversions

            def split(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
                return compared(splitter.typed(lines.column(0), schema, conversions) for lines in batches)

            return Choice(_frame_route(csv.lines, limits, split), "Tasks split the CSV lines themselves.", Counter())
    try:
        with explained():
            chosen = _index_route(IndexQuery.of(selection.within(window), names), limits)
    except NotDirect as reason:
        return spark_route(selection, names, limits, window, reason)
    explanation = "Spark chooses the rows, and tasks read their columns from the Parquet files."
    return Choice(chosen, explanation, None if window else Counter())


def spark_route(
    selection: Selection, names: Sequence[str], limits: Limits, window: Window | None, reason: Exception
) -> Choice:
    """Let Spark read the rows, which works for any table."""
    with explained():
        bundles = Bundles.of(selection, names)
        route = _frame_route(bundles.frame(selection.within(window)), limits, bundles.unbundled)
    return Choice(route, f"Spark reads the rows, not the tasks: {reason}.", None if window else Counter())


def _index_route(query: IndexQuery, limits: Limits) -> Route:
    if (extents := query.collect(limits)) is not None:
        return DirectRoute(query.frame.sparkSession, extents, limits, query.reader)
    # The subsets are too large to plan on the driver, so each task reads the row groups of its part of the query.
    files, reader = query.files, query.reader
    return FrameRoute(query.frame, limits, lambda batches: reader(subsets(files, batches)), query.size)


def _with_comparisons(comparisons: list[Comparison], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for comparison in comparisons:
        batches = map(comparison.append_to, batches)
    return iter(batches)


def _frame_route(frame: DataFrame, limits: Limits, decode: Decode) -> FrameRoute:
    route = ConnectFrameRoute if is_connect(frame.sparkSession) else FrameRoute
    return route(frame, limits, decode, estimated_size(frame))
