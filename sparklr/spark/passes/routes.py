"""The ways in which a pass reaches the rows. Each gives the same blocks."""

import pickle
import uuid
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparklr.spark.comparisons import Comparison
from sparklr.spark.parquet.plan import Piece
from sparklr.spark.passes.jobs import Handles, Job, for_each_handle, over_frame
from sparklr.spark.passes.tasks import Task, nothing

Decode = Callable[[pa.RecordBatch], pa.RecordBatch]


class Route(Protocol):
    n_tasks: int  # at most

    def job(self, task: Task) -> Job: ...

    def repair(self, task: Task, missed: list[int]) -> list[tuple[int, bytes]] | None:
        """Results for the partitions whose blocks were not found, or None if the pass must be run again."""

    def release(self) -> None: ...


class DirectRoute:
    """Tasks read their own Parquet row groups, and read them again whenever scratch lacks them."""

    def __init__(
        self, spark: SparkSession, splits: list[list[Piece]], schema: pa.Schema, comparisons: list[Comparison]
    ) -> None:
        self.n_tasks, self._schema, self._comparisons = len(splits), schema, comparisons
        self._spark, self._splits = spark, splits
        self._handles: Handles | None = None

    def job(self, task: Task) -> Job:
        self._handles = self._handles or Handles(self._spark, self._splits)
        return self._handles.map(self._work(task))

    def on_driver(self, task: Task) -> list[tuple[int, bytes]]:
        work = self._work(task)
        return [(index, work(index, pieces)) for index, pieces in enumerate(self._splits)]

    def _work(self, task: Task) -> Callable[[int, list[Piece]], bytes]:
        return partial(task.over_parquet, schema=self._schema, comparisons=self._comparisons)

    def repair(self, task: Task, missed: list[int]) -> None:
        raise AssertionError("a task that reads its own files cannot miss")

    def release(self) -> None:
        if self._handles is not None:
            self._handles.release()


class FrameRoute:
    """Rows cross from the JVM once, into scratch. Where scratch fails them, they cross on every pass."""

    def __init__(self, frame: DataFrame, n_tasks: int, decode: Decode | None = None) -> None:
        self.n_tasks, self._frame, self._decode = n_tasks, frame, decode
        self._key = uuid.uuid4().hex
        self._streaming = False

    def job(self, task: Task) -> Job:
        if self._streaming or task.scratch.budget == 0:
            return self._crossing(task, None)
        return self._cached_job(task)

    def _cached_job(self, task: Task) -> Job:
        raise NotImplementedError

    def _crossing(self, task: Task, key: str | None) -> Job:
        decode = self._decode or (lambda batch: batch)
        return over_frame(self._frame, lambda batches, index: task.over_batches(map(decode, batches), index, key))

    def _packing_job(self, task: Task) -> Job:
        return self._crossing(replace(task, kernel=nothing, args=(), transform=None), self._key)


class RddFrameRoute(FrameRoute):
    """The packing RDD is kept, so that a missed partition can be packed again with exactly its own rows."""

    _packing: Any = None
    _handles: Any = None

    def _cached_job(self, task: Task) -> Job:
        spark, key = self._frame.sparkSession, self._key
        if self._handles is None:
            self._packing = self._packing_job(task).frame().rdd
            # A union of one is a copy that can be cached without caching the original.
            self._handles = spark.sparkContext.union([self._packing]).cache()
            self.n_tasks = self._handles.getNumPartitions()
        return Job(spark, self._handles.mapPartitions(_after_packing(task, key)))

    def repair(self, task: Task, missed: list[int]) -> list[tuple[int, bytes]] | None:
        context, work, results = self._packing.context, _after_packing(task, self._key), []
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


def _after_packing(task: Task, key: str) -> Callable[[Iterable[Any]], list[tuple[int, bytes]]]:
    return for_each_handle(partial(task.after_packing, key=key))


class ConnectFrameRoute(FrameRoute):
    """Partitions can differ from one query to the next, so a miss means packing everything again."""

    _handles: Handles | None = None
    _packed = False
    _repacked = False

    def _cached_job(self, task: Task) -> Job:
        key = self._key
        if not self._packed:
            results = self._packing_job(task).collect()
            if not results:
                return self._crossing(task, None)
            self.release()
            self._handles, self._packed = Handles(self._frame.sparkSession, results), True
        assert self._handles is not None
        return self._handles.map(lambda _, handle: task.after_packing(handle[0], handle[1], key))

    def repair(self, task: Task, missed: list[int]) -> None:
        self._streaming, self._repacked = self._repacked, True
        self._key, self._packed = uuid.uuid4().hex, False

    def release(self) -> None:
        if self._handles is not None:
            self._handles.release()
