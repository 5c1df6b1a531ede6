"""Ending a run: stopping its jobs, and removing its scratch folder from every executor."""

import logging
import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from sparklr.spark.compat import count_executors
from sparklr.spark.passes.jobs import everywhere
from sparklr.spark.passes.scratch import Scratch, sweep
from sparklr.spark.session import is_connect, is_local, setting

log = logging.getLogger(__name__)

# A task that lingers leaves its fellows no slot but on other executors.
_PAUSES = (0.0, 0.1, 0.5, 1.0, 2.0)


def tag_jobs(spark: SparkSession, tag: str) -> Callable[[], None]:
    """Tag the jobs that this thread starts, so that only they are cancelled. Return a function that ends that."""
    owner: Any = spark if is_connect(spark) else spark.sparkContext
    add, remove = (owner.addTag, owner.removeTag) if owner is spark else (owner.addJobTag, owner.removeJobTag)
    add(tag)
    return partial(remove, tag)


def cancel_jobs(spark: SparkSession, tag: str) -> None:
    (spark.interruptTag if is_connect(spark) else spark.sparkContext.cancelJobsWithTag)(tag)


def remove_scratch(spark: SparkSession, scratch: Scratch, places: set[str], cores: int, in_doubt: bool) -> None:
    """Remove the run's folders. No task can be aimed at an executor, so tasks go out until each has run one.

    ``places`` are the folders that tasks reported. Failed and speculative tasks report none, and when
    ``in_doubt``, a cancelled task may yet make its folder after the first round.
    """
    if is_local(spark) and not in_doubt:
        # The executor is this machine.
        for place in places:
            shutil.rmtree(place.partition(":")[2], ignore_errors=True)
        return
    reached: set[str] = set()
    for pause in _PAUSES:

        def remove(pause: float = pause) -> str:
            time.sleep(pause)
            return scratch.remove()

        executors = 1 if is_local(spark) else count_executors(spark)
        if executors == 0:
            return
        reached.update(everywhere(spark, 1 if is_local(spark) else max(cores, executors or 0), remove))
        everyone = places <= reached if executors is None else len(reached) >= executors
        if everyone and (pause >= 0.5 or not in_doubt):
            return
    log.debug("Some executors were too busy to clear their scratch folders. Spark will, when it exits.")


def sweep_driver(spark: SparkSession) -> None:
    """A small fit runs no task, so in local mode the driver too looks for the folders of killed runs."""
    if is_local(spark):
        named = os.environ.get("SPARK_LOCAL_DIRS") or setting(spark, "spark.local.dir") or "/tmp"
        sweep(map(Path, named.split(",")))
