"""Finding or starting the SparkSession, and what it can tell about its cluster."""

import os
import re
from dataclasses import dataclass
from typing import Any

from pyspark.sql import SparkSession

from sparklr.errors import InputError
from sparklr.spark.launching import start
from sparklr.storage.jvm import connect_session, use_session

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def is_connect(spark: Any) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def is_frame(value: Any) -> bool:
    """Before Spark 4, Connect's DataFrame shares no class with the classic one."""
    return hasattr(type(value), "mapInArrow")


def is_local(spark: SparkSession) -> bool:
    return not is_connect(spark) and bool(re.fullmatch(r"local(\[.*\])?", spark.sparkContext.master or ""))


def session(master: str | None = None) -> SparkSession:
    """Return the active session, or start one on ``master``, on what spark-submit set, or on the local cores."""
    # A new thread has no active session, and must not start a JVM beside the process's Connect session.
    spark = SparkSession.getActiveSession() or connect_session() or start(master)
    adopt(spark)
    return spark


def session_for(data: Any) -> None:
    """Settle which session reads ``data`` before storage is first touched, so that its connectors are used."""
    if isinstance(data, str | os.PathLike):
        session()
    elif is_frame(data):
        adopt(data.sparkSession)


def adopt(spark: SparkSession) -> None:
    if not is_connect(spark):
        use_session(spark)


def setting(spark: SparkSession, name: str) -> str | None:
    """Return a setting's value or Spark's default. It is None if there is neither, or if Connect will not tell."""
    if not is_connect(spark) and not name.startswith("spark.sql."):
        # Spark has no default for these, and an exception from the JVM costs many round trips.
        return spark.conf.get(name, None)
    try:
        return spark.conf.get(name)
    except Exception:  # each version of Spark, and each server, has its own class for this
        return None


def is_on(spark: SparkSession, name: str) -> bool:
    return (setting(spark, name) or "").lower() == "true"


@dataclass(frozen=True)
class Limits:
    """Sizes that depend on the cluster rather than on the model, and so are Spark properties."""

    cores: int
    task_bytes: int
    driver_bytes: int  # packed data up to this size is fitted on the driver
    result_bytes: int  # what one job may send to the driver
    scratch_bytes: int | None

    @classmethod
    def of(cls, spark: SparkSession) -> "Limits":
        # Spark counts results as serialised, and with their task's metrics, so half is kept in hand.
        result = min((_size(spark, "spark.driver.maxResultSize") or 1 << 30) // 2, 256 << 20)
        driver = _size(spark, "spark.sparklr.driver.bytes")
        scratch = _size(spark, "spark.sparklr.scratch.bytes")
        # Whoever has Spark encrypt its temporary files does not expect plain ones beside them.
        encrypted = is_on(spark, "spark.io.encryption.enabled")
        return cls(
            _cores(spark),
            _size(spark, "spark.sparklr.task.bytes") or 1 << 30,
            min(32 << 20 if driver is None else driver, result),
            result,
            0 if encrypted and scratch is None else scratch,
        )

    def tasks(self, size: int) -> int:
        """Return how many tasks should read ``size`` bytes: the fewest whole waves of one task per core."""
        return self.cores * max(-(-size // (self.cores * self.task_bytes)), 1)


def _size(spark: SparkSession, name: str) -> int | None:
    text = setting(spark, name)
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)([kmgt]?)b?", text.strip().lower())):
        raise InputError(f"The Spark property {name} should be a size such as 512m or 20g, not {text!r}.")
    return int(match[1]) * _UNITS[match[2]]


def _cores(spark: SparkSession) -> int:
    if not is_connect(spark):
        return spark.sparkContext.defaultParallelism
    # A range is split by the cluster's default parallelism, which Connect has no other way to tell.
    return spark.range(1 << 16).selectExpr("spark_partition_id() id").selectExpr("max(id) + 1").collect()[0][0]
