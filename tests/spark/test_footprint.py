"""What a fit costs the session that runs it, during and after."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sparklr
from sparklr.spark import compat
from tests.spark.tables import cached, estimates, optimum, properties, table, write

ROWS = table(3000)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(ROWS, tmp_path_factory.mktemp("rows"))


def test_workers_get_their_collector_and_threads_back(spark, path):
    def in_workers(function):
        return set(spark.sparkContext.parallelize(range(12), 12).map(function).collect())

    def set_threads(count):
        def run(_):
            import os

            import threadpoolctl

            import sparklr.spark.passes.tasks  # noqa: F401

            threadpoolctl.threadpool_limits(count)
            return os.getpid()

        return run

    def state(_):
        import gc
        import os

        import threadpoolctl

        threads = max(library["num_threads"] for library in threadpoolctl.threadpool_info())
        return os.getpid(), gc.get_freeze_count(), len(gc.callbacks), threads

    widened = in_workers(set_threads(2))
    with properties(spark):
        sparklr.fit(path)
    after = in_workers(state)
    in_workers(set_threads(1))
    assert {(frozen, callbacks) for _, frozen, callbacks, _ in after} == {(0, 0)}
    assert {threads for pid, _, _, threads in after if pid in widened} == {2}


def test_workers_get_their_sockets_back(spark):
    def no_delay(_):
        import socket

        return compat.worker_socket().getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)

    def hurried(_):
        from sparklr.spark.passes.worker import lean_task

        before = no_delay(_)
        with lean_task():
            assert no_delay(_)
        return before

    tasks = spark.sparkContext.parallelize(range(6), 6)
    assert {*tasks.map(hurried).collect(), *tasks.map(no_delay).collect()} == {0}


def test_the_session_is_left_as_it_was_found(spark, path):
    def state():
        settings = sorted(map(tuple, spark.sql("set").collect()))
        return settings, cached(spark), spark.sparkContext.getJobTags(), spark.catalog.listTables()

    with properties(spark):
        before = state()
        for data in (path, spark.read.parquet(path)):
            sparklr.fit(data).evaluate(data)
        assert state() == before


def test_fits_in_several_threads_find_the_optimum(spark, path):
    with properties(spark), ThreadPoolExecutor(3) as pool:
        for model in pool.map(sparklr.fit, [path] * 3):
            np.testing.assert_allclose(estimates(model), optimum(ROWS), atol=1e-6)


@pytest.mark.parametrize("kept", [None, "cache", "localCheckpoint"])
def test_a_join_is_evaluated_in_a_few_tasks(spark, path, kept):
    model = sparklr.fit(path)
    left = spark.range(700_000).selectExpr("id", *(f"sin(id * {n + 1}) as x{n}" for n in range(4)))
    joined = left.join(spark.range(700_000).selectExpr("id", "id % 2 as label"), "id")
    assert compat.estimated_size(joined) < 50 << 20
    joined = getattr(joined, kept)() if kept else joined
    context, group = spark.sparkContext, f"join-{kept}"
    context.setJobGroup(group, "")
    try:
        assert model.evaluate(joined).rows == 700_000
    finally:
        joined.unpersist()
        for name in ("spark.jobGroup.id", "spark.job.description", "spark.job.interruptOnCancel"):
            context.setLocalProperty(name, None)
    tracker = context.statusTracker()
    stages = {stage for job in tracker.getJobIdsForGroup(group) for stage in tracker.getJobInfo(job).stageIds}
    assert 0 < sum(tracker.getStageInfo(stage).numCompletedTasks for stage in stages) <= 12
