"""Scoring Parquet into Parquet inside a task, so that no row crosses from the JVM."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparklr.backports import parquet_writer
from sparklr.errors import InputError
from sparklr.model.feed import Counts
from sparklr.model.margins import as_lists, log_probabilities
from sparklr.model.scorer import Scorer
from sparklr.spark.parquet.reading import Extent, NotDirect, read

_ROW_GROUP_BYTES = 32 << 20


Written = tuple[list[str], Counts]  # file names, in the order of their rows


@dataclass(frozen=True)
class FileScorer:
    scorer: Scorer
    source: pa.Schema
    target: pa.Schema  # some or all of the source's columns, and then those that scoring adds
    labels: pa.Array
    version: int | None
    folder: str

    def write(self, pieces: list[list[Extent]]) -> Written | InputError | NotDirect | OSError:
        """A file for each piece. Names are never reused, so attempts at one task cannot disturb each other."""
        names, counts = [uuid.uuid4().hex for _ in pieces], Counts()
        try:
            for name, piece in zip(names, pieces, strict=True):
                batches = (self._scored(batch, counts) for batch in read(piece, self.source))
                _write(f"{self.folder}/{name}", self.target, batches)
        except (InputError, NotDirect, OSError) as error:
            # Returned, because Spark would retry a task that raised it.
            return error
        return names, counts

    def _scored(self, batch: pa.RecordBatch, counts: Counts) -> pa.RecordBatch:
        batch, scorer = _as_spark_sees(batch, self.source), self.scorer
        log_proba = log_probabilities(scorer, [batch.select(scorer.spec.columns)], counts)
        predicted, probability = scorer.predict(log_proba), as_lists(np.exp(log_proba))
        prediction = self.labels.take(pa.array(predicted, mask=predicted < 0))
        counts.withheld += prediction.null_count - probability.null_count
        version = [] if self.version is None else [pa.repeat(pa.scalar(self.version, pa.int32()), len(batch))]
        kept = batch.select(self.target.names[: -2 - len(version)])
        return pa.RecordBatch.from_arrays([*kept.columns, prediction, probability, *version], schema=self.target)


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
