"""Running a function on each partition, through RDDs where there are any and DataFrames on Spark Connect."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from sparklr.spark.compat import collect_small
from sparklr.spark.passes.merging import RESULT_SCHEMA, result_batch
from sparklr.spark.passes.worker import lean_task
from sparklr.spark.session import is_connect, is_frame


class Job:
    """A Spark job that has not run yet. It gives one (index, payload) pair for each partition."""

    def __init__(self, spark: SparkSession, results: Any) -> None:
        self._spark, self._results = spark, results

    def collect(self, small: bool = False) -> list[tuple[int, bytes]]:
        """``small`` says that the results are few and short."""
        results = collect_small(self._results) if small and not is_frame(self._results) else self._results.collect()
        return [(index, payload) for index, payload in results]

    def count_partitions(self) -> int | None:
        """Return None on Connect. Counting runs the query's shuffles, so the job goes on from the RDD that has them."""
        if is_connect(self._spark):
            return None
        if is_frame(self._results):
            self._results = self._results.rdd
        return self._results.getNumPartitions()

    def frame(self) -> DataFrame:
        if is_frame(self._results):
            return self._results
        return self._spark.createDataFrame(self._results, RESULT_SCHEMA, verifySchema=False)


class Handles:
    """One tiny item per partition, cached by Spark so that each task returns to its executor's scratch."""

    def __init__(self, spark: SparkSession, items: Sequence[Any], cache: bool = True) -> None:
        self._spark, self._items = spark, items
        self._cached: Any
        if is_connect(spark):
            self._cached = spark.range(0, len(items), 1, len(items))
        else:
            self._cached = spark.sparkContext.parallelize(list(enumerate(items)), len(items))
        if cache:
            # Some platforms refuse to cache, which only costs misses.
            with suppress(PySparkException):
                self._cached.cache()

    def map(self, work: Callable[[int, Any], bytes]) -> Job:
        if not is_connect(self._spark):
            return Job(self._spark, self._cached.mapPartitions(for_each_handle(work)))
        items = self._items

        def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            with lean_task():
                indices = [index for batch in batches for index in batch["id"].to_pylist()]
                results = [result_batch(index, work(index, items[index])) for index in indices]
            yield from results

        return Job(self._spark, self._cached.mapInArrow(each, RESULT_SCHEMA))

    def release(self) -> None:
        with suppress(PySparkException):
            self._cached.unpersist(blocking=True)


def for_each_handle(work: Callable[[int, Any], bytes]) -> Callable[[Iterable[Any]], list[tuple[int, bytes]]]:
    def each(handles: Iterable[Any]) -> list[tuple[int, bytes]]:
        with lean_task():
            return [(index, work(index, item)) for index, item in handles]

    return each


def over_frame(frame: DataFrame, work: Callable[[Iterable[pa.RecordBatch], int], bytes]) -> Job:
    def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        context = TaskContext.get()
        assert context is not None
        with lean_task():
            payload = work(batches, context.partitionId())
            # Spark throws away a worker that leaves input unread.
            deque(batches, maxlen=0)
        yield result_batch(context.partitionId(), payload)

    return Job(frame.sparkSession, frame.mapInArrow(each, RESULT_SCHEMA))


@contextmanager
def broadcast(spark: SparkSession, value: Any) -> Iterator[Callable[[], Any]]:
    """Yield a function by which tasks fetch ``value``. On Connect, which cannot broadcast, it holds the value.

    PySpark would broadcast a large closure too, but leave it in the heap until some later garbage collection.
    """
    if is_connect(spark):
        yield lambda: value
        return
    variable = spark.sparkContext.broadcast(value)
    try:
        yield lambda: variable.value
    finally:
        with suppress(Exception):  # whatever broke the pass matters more
            variable.destroy()


def everywhere(spark: SparkSession, count: int, work: Callable[[], Any]) -> list[Any]:
    """Run ``count`` tasks that have no preference for an executor."""
    job = Handles(spark, [None] * count, cache=False).map(lambda *_: pickle.dumps(work()))
    return [pickle.loads(payload) for _, payload in job.collect()]
