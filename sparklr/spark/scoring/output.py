"""Writing a table's scores as Parquet, and counting them on the way."""

import json
import logging
import os
import re
from collections import Counter

from pyspark.errors import AnalysisException
from pyspark.sql import Observation, SparkSession
from pyspark.sql import functions as F

from sparklr.errors import InputError
from sparklr.export.sql_text import array
from sparklr.model.feed import Counts
from sparklr.spark.failures import explained, first_sentences
from sparklr.spark.parquet.files import NotDirect
from sparklr.spark.passes.jobs import everywhere
from sparklr.spark.scoring.files import write_in_tasks
from sparklr.spark.scoring.frames import scored
from sparklr.spark.scoring.plan import VERSION_COLUMN, ScoringPlan
from sparklr.spark.session import Limits, is_local
from sparklr.spark.shipping import ship
from sparklr.storage.location import Location, StorageError

log = logging.getLogger(__name__)

_OUR_COMPLAINT = re.compile(r"sparklr\.errors\.InputError: (.*)")
_NO_CONNECTOR = re.compile(r"No FileSystem for scheme|Class \S+FileSystem not found")
_NO_ROOM = re.compile(r"No space left on device|File too large|Disk quota exceeded|DiskSpace quota of \S+ is exceeded")
_WRONG_WIDTH = re.compile(r"non-matching sizes|columns of A don't match")


def write_scores(plan: ScoringPlan, folder: Location) -> Counts:
    """Add files to ``folder``, which exists. A failure may leave some files."""
    if folder.is_local:
        _check_shared(plan.selection.spark, folder.path)
        try:
            return write_in_tasks(plan, folder.path)
        except NotDirect as reason:
            log.info("Spark reads and writes the rows, not the tasks: %s.", reason)
        except OSError as error:
            raise _cannot_write(os.strerror(error.errno) if error.errno else str(error)) from None
    return _write_through_spark(plan, folder)


def _cannot_write(cause: str) -> StorageError:
    return StorageError(f"Cannot write the scores: {cause}. Any earlier scores are as they were.")


def _check_shared(spark: SparkSession, folder: str) -> None:
    if is_local(spark):
        return
    ship(spark)
    # Spark would write to each executor's own disk, and report success.
    if not all(everywhere(spark, Limits.of(spark).cores, lambda: os.path.isdir(folder))):
        raise InputError(
            "The output is on the driver's own disk, which the executors cannot see. "
            "Give `output` a path on shared storage, such as hdfs://... or s3a://..."
        )


def _write_through_spark(plan: ScoringPlan, folder: Location) -> Counts:
    rows, observation = scored(plan), Observation()
    conditions = ["true", *(f"{rows.outcome}.{name} is null" for name in ("probability", "prediction"))]
    conditions += [*rows.unseen.values(), *rows.missing.values()]
    # One expression, since each costs several calls to the JVM.
    counts = F.expr(f"to_json({array(f'count(if({condition}, 1, null))' for condition in conditions)}) as counts")
    frame = rows.finished(rows.frame.observe(observation, counts)).drop(*plan.left_out)
    if plan.version is not None:
        frame = frame.withColumn(VERSION_COLUMN, F.lit(plan.version))
    # The caller marks the folder as complete, once it is.
    writer = frame.write.mode("append").option("mapreduce.fileoutputcommitter.marksuccessfuljobs", "false")
    with explained():
        try:
            writer.parquet(folder.uri, partitionBy=list(plan.partition_by) or None)
        except Exception as error:
            raise _reworded(error) from None
    if not (observed := observation.get.get("counts")):
        return Counts()
    n_rows, unscorable, undecided, *others = json.loads(observed)
    unseen = Counter(dict(zip(rows.unseen, others[: len(rows.unseen)], strict=True)))
    missing = Counter(dict(zip(rows.missing, others[len(rows.unseen) :], strict=True)))
    return Counts(n_rows, unscorable, undecided - unscorable, +unseen, +missing)


def _reworded(error: Exception) -> Exception:
    text = str(error)
    if ours := _OUR_COMPLAINT.search(text):
        return InputError(ours[1])
    if no_room := _NO_ROOM.search(text):
        return _cannot_write(no_room[0])
    if _WRONG_WIDTH.search(text):
        return InputError("The data has vectors of another length than those that the model was trained on.")
    if _NO_CONNECTOR.search(text):
        return InputError(
            "Spark has no connector for the output's file system. Add it with spark-submit --packages "
            "(for S3, hadoop-aws and an s3a:// path), or write to a mounted disk."
        )
    if isinstance(error, AnalysisException):
        return InputError(f"The rows cannot be written as Parquet: {first_sentences(text)}")
    return error
