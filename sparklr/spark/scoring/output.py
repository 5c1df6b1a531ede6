"""Writing a table's scores as Parquet, and counting them on the way."""

import json
import logging
import os
import pickle
import re
import shutil
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Observation, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from sparklr.errors import InputError
from sparklr.export.mllib import SPARK_SCHEMA
from sparklr.export.sql_text import array, labels
from sparklr.model.feed import Counts
from sparklr.model.scorer import Scorer
from sparklr.spark.failures import explained, first_sentences
from sparklr.spark.parquet.plan import plan
from sparklr.spark.parquet.reading import NotDirect
from sparklr.spark.passes.jobs import Handles, everywhere
from sparklr.spark.scoring.files import FileScorer
from sparklr.spark.scoring.frames import scored
from sparklr.spark.selection import Selection, kind_of
from sparklr.spark.session import Limits, is_local
from sparklr.spark.shipping import ship
from sparklr.storage.location import Location, StorageError
from sparklr.tables.base import Kind

log = logging.getLogger(__name__)

VERSION_COLUMN = "model_version"
_OUR_COMPLAINT = re.compile(r"sparklr\.errors\.InputError: (.*)")
_NO_CONNECTOR = re.compile(r"No FileSystem for scheme|Class \S+FileSystem not found")
_NO_ROOM = re.compile(r"No space left on device|File too large|Disk quota exceeded|DiskSpace quota of \S+ is exceeded")
_WRONG_WIDTH = re.compile(r"non-matching sizes|columns of A don't match")


def write_scores(
    scorer: Scorer,
    kinds: Mapping[str, str],
    selection: Selection,
    version: int | None,
    folder: Location,
    left_out: Collection[str] = (),
) -> Counts:
    """Add files to ``folder``, which exists, without the columns ``left_out``. A failure may leave some files."""
    if folder.is_local:
        _check_shared(selection.spark, folder.path)
        try:
            return _write_in_tasks(scorer, selection, version, folder.path, left_out)
        except NotDirect as reason:
            log.debug("Spark will read and write the rows: %s.", reason)
        except OSError as error:
            raise _cannot_write(os.strerror(error.errno) if error.errno else str(error)) from None
    return _write_through_spark(scorer, kinds, selection, version, folder, left_out)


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
            "Give --output a path on shared storage, such as hdfs://... or s3a://..."
        )


def _write_through_spark(
    scorer: Scorer,
    kinds: Mapping[str, str],
    selection: Selection,
    version: int | None,
    folder: Location,
    left_out: Collection[str],
) -> Counts:
    rows, observation = scored(scorer, kinds, selection), Observation()
    conditions = ["true", *(f"{rows.outcome}.{name} is null" for name in ("probability", "prediction"))]
    conditions += [*rows.unseen.values(), *rows.missing.values()]
    # One expression, since each costs several calls to the JVM.
    tallies = F.expr(f"to_json({array(f'count(if({condition}, 1, null))' for condition in conditions)}) as tallies")
    frame = rows.finished(rows.frame.observe(observation, tallies)).drop(*left_out)
    if version is not None:
        frame = frame.withColumn(VERSION_COLUMN, F.lit(version))
    # The caller marks the folder as complete, once it is.
    writer = frame.write.mode("append").option("mapreduce.fileoutputcommitter.marksuccessfuljobs", "false")
    with explained():
        try:
            writer.parquet(folder.uri)
        except Exception as error:
            raise _reworded(error) from None
    if not (observed := observation.get.get("tallies")):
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


def _write_in_tasks(
    scorer: Scorer, selection: Selection, version: int | None, folder: str, left_out: Collection[str]
) -> Counts:
    spark, attempts = selection.spark, f"{folder}/_temporary"
    plain = selection.parquet and all(_is_plain(field.dataType) for field in selection.frame.schema)
    # The model's columns are asked for by themselves too, since they must be spelled as it spells them.
    source = selection.stored(selection.names) if plain and selection.stored(scorer.spec.columns) else None
    if source is None or selection.parquet is None:
        raise NotDirect("the data is not plain Parquet")
    splits = plan(selection.parquet, Limits.of(spark).tasks)
    job = _file_scorer(scorer, selection, source, version, attempts, left_out)
    ship(spark)
    handles = Handles(spark, splits, cache=False)
    os.mkdir(attempts)
    try:
        payloads = handles.map(lambda _, pieces: pickle.dumps(job.write(pieces))).collect()
        return _commit([pickle.loads(payload) for _, payload in sorted(payloads)], attempts, folder)
    finally:
        shutil.rmtree(attempts, ignore_errors=True)


def _is_plain(data_type: T.DataType) -> bool:
    if isinstance(data_type, T.ArrayType):
        return kind_of(data_type.elementType) in (Kind.NUMBER, Kind.TEXT, Kind.BOOLEAN)
    return kind_of(data_type) is not Kind.OTHER or isinstance(data_type, T.BinaryType)


def _file_scorer(
    scorer: Scorer, selection: Selection, source: pa.Schema, version: int | None, folder: str, left_out: Collection[str]
) -> FileScorer:
    label_type = selection.spark.range(0).selectExpr(labels(scorer.classes)[0]).schema[0].dataType
    added = T.StructType().add("prediction", label_type).add("probability", T.ArrayType(T.DoubleType()))
    if version is not None:
        added.add(VERSION_COLUMN, T.IntegerType())
    texts = pa.array(scorer.classes.texts)
    if isinstance(label_type, T.TimestampType):
        classes = texts.cast(pa.timestamp("us")).cast(pa.timestamp("us", "UTC"))
    else:
        classes = texts.cast(to_arrow_type(label_type))
    kinds = [classes.type, pa.list_(pa.float64()), pa.int32()]
    # With its own schema in the footer, Spark reads back Vectors and the columns' metadata.
    kept = [field for field in selection.frame.schema if field.name not in left_out]
    described = {SPARK_SCHEMA: T.StructType([*kept, *added]).json()}
    target = pa.schema([*(source.field(field.name) for field in kept), *map(pa.field, added.names, kinds)], described)
    return FileScorer(scorer, source, target, classes, version, folder)


def _commit(results: list[Any], attempts: str, folder: str) -> Counts:
    """Keep only the files of the attempts that Spark accepted."""
    for result in results:
        if isinstance(result, Exception):
            raise result
    for index, name in enumerate(name for names, _ in results for name in names):
        os.rename(f"{attempts}/{name}", f"{folder}/part-{index:05d}-{name}.snappy.parquet")
    return sum((counts for _, counts in results), Counts())
