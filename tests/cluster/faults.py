"""Faults, made on a cluster whose driver is a process of its own. Each returns what the test judges."""

import os
import shutil
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil
import pyspark
from pyspark import cloudpickle
from pyspark.sql import SparkSession

import sparklr
from sparklr.spark.passes.blocks import SparkBlocks
from sparklr.spark.passes.scratch import Scratch
from tests.spark.tables import cached, estimates, properties, table, write

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def start_local_cluster(folder):
    # A local cluster keeps its work folder in Spark's home, so it gets a home of its own.
    home = Path(folder)
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).parent / name)
    scala = next((home / "jars").glob("spark-core_*")).name.split("_")[1][:4]
    os.environ.update(SPARK_HOME=str(home), SPARK_SCALA_VERSION=scala, SPARK_LOCAL_DIRS=str(home / "scratch"))
    session("local-cluster[2,1,1024]", {})


def start_speculating(master):
    speculation = {"": "true", ".quantile": "0.5", ".minTaskRuntime": "2s", ".efficiency.enabled": "false"}
    session(master, {f"spark.speculation{name}": value for name, value in speculation.items()})


def session(master, settings):
    stop()
    quiet = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "OFF"}
    return SparkSession.builder.master(master).config(map=quiet | settings).getOrCreate()


def stop():
    if spark := SparkSession.getActiveSession():
        spark.stop()


def scratch_roots(spark):
    """Those of the two living executors, once there are two."""

    def root(_):
        time.sleep(0.05)
        return os.environ["SPARK_LOCAL_DIRS"]

    deadline = time.monotonic() + 180
    while len(roots := set(spark.sparkContext.parallelize(range(2), 2).map(root).collect())) < 2:
        assert time.monotonic() < deadline
    return list(map(Path, roots))


def executor_killed(driver):
    next(p for p in psutil.Process().parents() if "CoarseGrainedExecutorBackend" in " ".join(p.cmdline())).kill()
    os._exit(1)


def worker_killed(driver):
    os.kill(os.getpid(), signal.SIGKILL)


def scratch_deleted(driver):
    (folder,) = Scratch("", 0).folder.parent.glob("sparklr-*")
    shutil.rmtree(folder)


def scratch_truncated(driver):
    for file in Scratch("", 0).folder.parent.glob("sparklr-*/*"):
        os.truncate(file, 100)


def straggler(driver):
    time.sleep(600)


def interrupted(driver):
    os.kill(driver, signal.SIGINT)
    time.sleep(600)


@contextmanager
def striking(fault, at_pass, marker):
    """One task calls `fault` in that pass, after its first block. `marker` shows that it did."""
    aggregate, passes, driver = SparkBlocks.aggregate, [], os.getpid()

    def struck(blocks):
        for block in blocks:
            yield block
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                continue
            fault(driver)

    def instead(self, kernel, *args, nbytes=0):
        passes.append(kernel)
        chosen = (lambda blocks, *args: kernel(struck(blocks), *args)) if len(passes) == at_pass else kernel
        return aggregate(self, chosen, *args, nbytes=nbytes)

    with patch.object(SparkBlocks, "aggregate", instead):
        yield


def attempt(path, route, scratch="1g", **settings):
    """The estimates or the error, and whatever was left behind."""
    spark = SparkSession.getActiveSession()
    # As in a notebook. PySpark's own handler would cancel the jobs for us.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with properties(spark, scratch=scratch):
        try:
            # A plan with `coalesce` is no mere scan, so its rows cross from the JVM.
            data = spark.read.parquet(path).coalesce(1000) if route == "frame" else path
            settings |= {"where": "x0 < 99"} if route == "query" else {}
            outcome = estimates(sparklr.fit(data, **settings))
        except (sparklr.InputError, KeyboardInterrupt) as error:
            outcome = error
    left = [folder for root in scratch_roots(spark) for folder in root.glob("sparklr-*")]
    return outcome, [*left, *cached(spark), *spark.sparkContext.statusTracker().getActiveJobsIds()]


def fit_despite(fault, at_pass, marker, path, route, **settings):
    scratch_roots(SparkSession.getActiveSession())
    with striking(fault, at_pass, marker):
        return attempt(path, route, **settings)


def fit_while_the_source_changes(path, route, rows, **settings):
    aggregate = SparkBlocks.aggregate

    def then_change(*args, **options):
        sums = aggregate(*args, **options)
        write(rows, path, compression="none", use_dictionary=False)
        return sums

    with patch.object(SparkBlocks, "aggregate", then_change):
        return attempt(path, route, scratch=0, **settings)


def fit_with_small_results(folder):
    """200 features in 16 partitions, whose Hessians together are far more than the driver may take."""
    spark = session("local[2]", {"spark.driver.maxResultSize": "1m", "spark.default.parallelism": "16"})
    with properties(spark):
        model = sparklr.fit(write(table(4000, 200), folder, 16), solver="newton")
    return estimates(model), cached(spark)
