"""Scoring Parquet into Parquet inside a task, so that no row crosses from the JVM."""

import os
import pickle
import shutil
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T
from pyspark.sql.pandas.types import to_arrow_type

from sparklr.backports import parquet_writer
from sparklr.errors import InputError
from sparklr.export.mllib import SPARK_SCHEMA
from sparklr.export.sql_text import labels
from sparklr.model.explanation import REASONS, FoundReasons, Reasons
from sparklr.model.feed import Counts
from sparklr.model.margins import as_lists, log_probabilities
from sparklr.model.scorer import Scorer
from sparklr.spark.parquet.files import Extent, NotDirect
from sparklr.spark.parquet.plan import plan as split
from sparklr.spark.parquet.reading import Reader
from sparklr.spark.parquet.subsets import IndexQuery
from sparklr.spark.passes.jobs import Handles
from sparklr.spark.scoring.plan import REASONS_COLUMN, REASONS_TYPE, VERSION_COLUMN, ScoringPlan
from sparklr.spark.selection import kind_of
from sparklr.spark.session import Limits
from sparklr.spark.shipping import ship
from sparklr.tables.base import Kind

_ROW_GROUP_BYTES = 32 << 20


def write_in_tasks(plan: ScoringPlan, folder: str) -> Counts:
    """Add files of scores to a local folder, or raise `NotDirect` if only Spark can read the data."""
    selection, attempts = plan.selection, f"{folder}/_temporary"
    limits, names = Limits.of(selection.spark), selection.names
    if plan.partition_by:
        raise NotDirect("the rows belong in several partitions")
    if not all(_is_plain(field.dataType) for field in selection.frame.schema):
        raise NotDirect("a column has a nested type")
    query = None if selection.parquet else IndexQuery.of(selection, names)
    if (source := selection.stored(names)) is None or selection.stored(plan.fitted.scorer.spec.columns) is None:
        raise NotDirect("the model spells its columns otherwise than the data")
    if (extents := query.collect(limits) if query else selection.parquet) is None:
        raise NotDirect("the chosen rows are too many to list")
    splits = split(extents, limits.tasks)
    job = FileScorer.of(plan, source, query.reader if query else Reader(source, names, names), attempts)
    ship(selection.spark)
    handles = Handles(selection.spark, splits, cache=False)
    os.mkdir(attempts)
    try:
        payloads = handles.map(lambda _, pieces: pickle.dumps(job.write(pieces))).collect()
        results = [pickle.loads(payload) for _, payload in sorted(payloads)]
        if error := next((result for result in results if isinstance(result, Exception)), None):
            raise error
        # Only the files of the attempts that Spark accepted are kept.
        for index, name in enumerate(name for names, _ in results for name in names):
            os.rename(f"{attempts}/{name}", f"{folder}/part-{index:05d}-{name}.snappy.parquet")
        return sum((counts for _, counts in results), Counts())
    finally:
        shutil.rmtree(attempts, ignore_errors=True)


def _is_plain(data_type: T.DataType) -> bool:
    if isinstance(data_type, T.ArrayType):
        return kind_of(data_type.elementType) in (Kind.NUMBER, Kind.TEXT, Kind.BOOLEAN)
    return kind_of(data_type) is not Kind.OTHER or isinstance(data_type, T.BinaryType)


@dataclass(frozen=True)
class FileScorer:
    scorer: Scorer
    source: pa.Schema
    reader: Reader
    target: pa.Schema  # some or all of the source's columns, and then those that scoring adds
    labels: pa.Array
    version: int | None
    folder: str
    reasons: Reasons | None

    @classmethod
    def of(cls, plan: ScoringPlan, source: pa.Schema, reader: Reader, folder: str) -> "FileScorer":
        scorer = plan.fitted.scorer
        label_type = plan.selection.spark.range(0).selectExpr(labels(scorer.classes)[0]).schema[0].dataType
        added = T.StructType().add("prediction", label_type).add("probability", T.ArrayType(T.DoubleType()))
        if plan.reasons is not None:
            added.add(REASONS_COLUMN, REASONS_TYPE)
        if plan.version is not None:
            added.add(VERSION_COLUMN, T.IntegerType())
        texts = pa.array(scorer.classes.texts)
        if isinstance(label_type, T.TimestampType):
            classes = texts.cast(pa.timestamp("us")).cast(pa.timestamp("us", "UTC"))
        else:
            classes = texts.cast(to_arrow_type(label_type))
        kept = [field for field in plan.selection.frame.schema if field.name not in plan.left_out]
        types = [classes.type, pa.list_(pa.float64()), *[REASONS] * (plan.reasons is not None), pa.int32()]
        outputs = map(pa.field, added.names, types)
        # With its own schema in the footer, Spark reads back Vectors and the columns' metadata.
        footer = {SPARK_SCHEMA: T.StructType([*kept, *added]).json()}
        target = pa.schema([*(source.field(field.name) for field in kept), *outputs], footer)
        return cls(scorer, source, reader, target, classes, plan.version, folder, plan.reasons)

    def write(self, pieces: list[list[Extent]]) -> tuple[list[str], Counts] | Exception:
        """Write a file for each piece, and return their names. These are random, so attempts cannot clash."""
        names, counts = [uuid.uuid4().hex for _ in pieces], Counts()
        try:
            for name, piece in zip(names, pieces, strict=True):
                batches = (self._scored(batch, counts) for batch in self.reader(piece))
                _write(f"{self.folder}/{name}", self.target, batches)
        except (InputError, NotDirect, OSError) as error:
            # Returned, because Spark would retry a task that raised it.
            return error
        return names, counts

    def _scored(self, batch: pa.RecordBatch, counts: Counts) -> pa.RecordBatch:
        batch, scorer = _as_spark_sees(batch, self.source), self.scorer
        found = None if self.reasons is None else FoundReasons(self.reasons)
        log_proba = log_probabilities(scorer, [batch.select(scorer.spec.columns)], counts, found)
        predicted, probability = scorer.predict(log_proba), as_lists(np.exp(log_proba))
        prediction = self.labels.take(pa.array(predicted, mask=predicted < 0))
        counts.withheld += prediction.null_count - probability.null_count
        version = [] if self.version is None else [pa.repeat(pa.scalar(self.version, pa.int32()), len(batch))]
        added = [prediction, probability, *([] if found is None else [found.joined()]), *version]
        kept = batch.select(self.target.names[: -len(added)])
        return pa.RecordBatch.from_arrays([*kept.columns, *added], schema=self.target)


def _as_spark_sees(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if batch.schema.equals(schema):
        return batch
    try:
        return pa.RecordBatch.from_arrays([batch[item.name].cast(item.type) for item in schema], schema=schema)
    except (ValueError, pa.ArrowException) as error:
        raise NotDirect(type(error).__name__) from None


def _write(path: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    # Trying a dictionary on floats, which seldom repeat, costs more than all the rest of the writing.
    repeating = [item.name for item in schema if not (pa.types.is_floating(item.type) or item.type.num_fields)]
    repeating.append(f"{REASONS_COLUMN}.list.element.feature")
    with parquet_writer(path, schema, schema.metadata, use_dictionary=repeating) as writer:
        for group in _row_groups(batches):
            writer.write_table(pa.Table.from_batches(group))


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.get_total_buffer_size()
        if size >= _ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
