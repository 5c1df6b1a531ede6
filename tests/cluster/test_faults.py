import multiprocessing
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from scripts.cluster import Cluster
from sparklr import InputError
from tests.cluster import faults
from tests.spark.tables import PREVIOUS_MODEL, optimum, table, write

ROWS = table(20_000)
BEST = optimum(ROWS)
routes = pytest.mark.parametrize("route", ["parquet", "frame"])
slow = pytest.mark.slow


@contextmanager
def driver_process(start, argument):
    """Calls functions in a cluster's driver. A process holds only one SparkContext."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:

        def call(function, *args, **options):
            return pool.apply_async(function, args, options).get(300)

        call(start, argument)
        yield call
        call(faults.stop)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    with driver_process(faults.start_local_cluster, tmp_path_factory.mktemp("spark")) as call:
        yield call


@pytest.fixture
def path(tmp_path):
    return write(ROWS, tmp_path / "data", compression="none", use_dictionary=False)


@pytest.fixture
def previous(tmp_path):
    """Settings that replace an earlier model, which must still be there when the test ends."""
    file = tmp_path / "model" / "coefficients.parquet"
    file.parent.mkdir()
    file.write_bytes(PREVIOUS_MODEL)
    yield {"model": str(file.parent), "overwrite": True}
    assert file.read_bytes() == PREVIOUS_MODEL


@pytest.mark.parametrize(
    ("fault", "at_pass", "route"),
    [
        (faults.worker_killed, 1, "parquet"),
        (faults.worker_killed, 3, "frame"),
        (faults.scratch_deleted, 3, "parquet"),
        (faults.scratch_deleted, 3, "frame"),
        (faults.scratch_truncated, 3, "parquet"),
        (faults.scratch_truncated, 3, "frame"),
        (faults.executor_killed, 3, "frame"),
        pytest.param(faults.worker_killed, 3, "parquet", marks=slow),
        pytest.param(faults.worker_killed, 1, "frame", marks=slow),
        pytest.param(faults.scratch_deleted, 1, "parquet", marks=slow),
        pytest.param(faults.executor_killed, 1, "parquet", marks=slow),
        pytest.param(faults.executor_killed, 3, "parquet", marks=slow),
        pytest.param(faults.executor_killed, 1, "frame", marks=slow),
        pytest.param(faults.executor_killed, 3, "query", marks=slow),
    ],
)
def test_the_optimum_is_found_despite(driver, path, tmp_path, fault, at_pass, route):
    coef, left = driver(faults.fit_despite, fault, at_pass, tmp_path / "struck", path, route)
    assert (tmp_path / "struck").exists()
    np.testing.assert_allclose(coef, BEST, atol=1e-6)
    assert left == []


@slow
@pytest.mark.skipif(sys.platform != "linux", reason="speculation needs workers on two addresses")
def test_a_task_that_hangs_is_overtaken(path, tmp_path):
    with Cluster(tmp_path / "cluster") as cluster, driver_process(faults.start_speculating, cluster.url) as driver:
        for route in ("parquet", "frame"):
            coef, left = driver(faults.fit_despite, faults.straggler, 3, tmp_path / route, path, route)
            assert (tmp_path / route).exists()
            np.testing.assert_allclose(coef, BEST, atol=1e-6)
            assert left == []


@routes
def test_scratch_that_is_full(driver, path, route):
    coef, left = driver(faults.attempt, path, route, scratch="100k")
    np.testing.assert_allclose(coef, BEST, atol=1e-6)
    assert left == []


@routes
def test_a_source_that_changes_is_refused(driver, path, previous, route):
    flipped = ROWS.set_column(4, "label", [1 - ROWS["label"].to_numpy()])
    error, left = driver(faults.fit_while_the_source_changes, path, route, flipped, **previous)
    assert isinstance(error, InputError)
    assert "The data changed during the fit" in str(error)
    assert left == []


@pytest.mark.parametrize("route", ["parquet", pytest.param("frame", marks=slow)])
def test_an_interrupt_cancels_the_job_and_cleans_every_executor(driver, path, tmp_path, previous, route):
    error, left = driver(faults.fit_despite, faults.interrupted, 1, tmp_path / "struck", path, route, **previous)
    assert isinstance(error, KeyboardInterrupt)
    assert left == []


# Last, since it replaces the cluster.
def test_hessians_do_not_overload_the_driver(driver, tmp_path):
    coef, left = driver(faults.fit_with_small_results, tmp_path)
    np.testing.assert_allclose(coef, optimum(table(4000, 200)), atol=1e-6)
    assert not left
