"""Bringing partitions' outcomes to the driver, always merged in partition order."""

import pickle
import zlib
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from itertools import groupby
from operator import add
from typing import Any

import pyarrow as pa

from sparklr.spark.passes.tasks import Outcome

RESULT_SCHEMA = "index long, payload binary"
_FAN_IN = 32
_GROUP_BYTES = 64 << 20  # a merging task may be handed its whole group as one Arrow batch


def result_batch(index: int, payload: bytes) -> pa.RecordBatch:
    return pa.record_batch([pa.array([index], pa.int64()), pa.array([payload], pa.binary())], ["index", "payload"])


def merged(results: Iterable[tuple[int, bytes]]) -> Outcome:
    return _sum(payload for _, payload in sorted(results, key=lambda result: result[0]))


def merged_by_tree(frame: Any, n_tasks: int, nbytes: int, limit: int) -> Outcome:
    """Merge on the executors outcomes of about ``nbytes`` each, which together exceed one job's ``limit``.

    PySpark's own ``treeAggregate`` does not keep an order.
    """
    fan_in = min(max(_GROUP_BYTES // nbytes, 2), _FAN_IN)
    while n_tasks > fan_in:
        n_tasks = -(-n_tasks // fan_in)
        groups = frame.repartition(n_tasks, (frame["index"] / fan_in).cast("long"))
        frame = groups.sortWithinPartitions("index").mapInArrow(partial(_merge_groups, fan_in), RESULT_SCHEMA)
    whole = frame.repartition(1).sortWithinPartitions("index")
    while True:
        count = nbytes // limit + 1
        slices = whole.mapInArrow(partial(_merge_and_slice, count, limit), RESULT_SCHEMA)
        # Each partition of a local iterator is a job of its own, with its own allowance.
        rows = sorted(map(tuple, slices.collect() if count == 1 else slices.repartition(count).toLocalIterator()))
        payload = b"".join(part for _, part in rows)
        if rows[0][0] < 0:
            nbytes = -rows[0][0]
        # If an executor was lost between those jobs, the slices may come from two different merges.
        elif payload[:4] == _checksum(payload[4:]):
            return pickle.loads(payload[4:])


def _checksum(payload: bytes) -> bytes:
    return zlib.crc32(payload).to_bytes(4)


def _sum(payloads: Iterable[bytes]) -> Outcome:
    return reduce(add, map(pickle.loads, payloads), Outcome())


def _results(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, bytes]]:
    for batch in batches:
        for index, payload in zip(batch["index"], batch["payload"], strict=True):
            yield index.as_py(), payload.as_py()


def _merge_groups(fan_in: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for group, results in groupby(_results(batches), lambda result: result[0] // fan_in):
        yield result_batch(group, pickle.dumps(_sum(payload for _, payload in results), 5))


def _merge_and_slice(count: int, limit: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield at most ``count`` slices or, if they would be too large, only their total size, as a negative index."""
    payload = pickle.dumps(_sum(payload for _, payload in _results(batches)), 5)
    payload = _checksum(payload) + payload
    if len(payload) > count * limit:
        yield result_batch(-len(payload), b"")
        return
    for start in range(0, len(payload), limit):
        yield result_batch(start, payload[start : start + limit])
