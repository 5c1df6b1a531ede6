"""From a stream of labelled Arrow batches to blocks: which rows count, and where they belong."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from sparklr.backports import concat_batches
from sparklr.data.arrays import as_coded, as_floats, as_microseconds, is_missing
from sparklr.data.block import Block, pack_features
from sparklr.data.clusters import cluster_keys
from sparklr.data.hashing import hash_rows, hash_text, mix
from sparklr.data.inputs import VectorColumn
from sparklr.data.spec import ModelSpec, Span, Split
from sparklr.data.trials import outcomes
from sparklr.data.vectors import looks_sparse
from sparklr.linalg.column_blocks import Dense

_MOST_HALF_LIVES = 30


def _block_rows(batch: pa.RecordBatch, spec: ModelSpec) -> int:
    """A block has few enough rows to be read twice from the CPU's cache, and enough to hide Python's costs."""
    # A sparse block costs something for each column that it touches, which rewards larger ones.
    sparse = any(not isinstance(each, VectorColumn) or looks_sparse(batch[each.name]) for each in spec.vectors)
    row_bytes = max(batch.nbytes / len(batch), 8 * max(len(spec.numbers), spec.dense_width, 1))
    fewest = min(2048, max((32 << 20) // row_bytes, 1))
    return int(np.clip(((32 if sparse else 8) << 20) // row_bytes, fewest, 65536))


def pack(batches: Iterable[pa.RecordBatch], spec: ModelSpec) -> Iterator[Block]:
    for batch in resized(batches, spec):
        yield from _pack(batch, spec)


def resized(batches: Iterable[pa.RecordBatch], spec: ModelSpec) -> Iterator[pa.RecordBatch]:
    """Split large batches and join small ones, copying only the latter."""
    small: list[pa.RecordBatch] = []
    wanted = 0
    for batch in filter(len, batches):
        if small and not small[0].schema.equals(batch.schema):
            yield _joined(small)
            small = []
        # Measuring is slow for many columns, and only vectors make rows differ much in size.
        wanted = wanted if wanted and not spec.vectors else _block_rows(batch, spec)
        small.append(batch)
        if sum(map(len, small)) >= 0.6 * wanted:
            whole, small = _joined(small), []
            length = -(-len(whole) // max(round(len(whole) / wanted), 1))
            yield from (whole.slice(start, length) for start in range(0, len(whole), length))
    if small:
        yield _joined(small)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else concat_batches(batches)


def _pack(batch: pa.RecordBatch, spec: ModelSpec) -> Iterator[Block]:
    dropped: Counter[str] = Counter()
    kept, held_out = np.ones(len(batch), bool), np.zeros(len(batch), bool)

    def drop(reason: str, rows: np.ndarray) -> None:
        dropped[reason] += int((kept & rows).sum())
        kept[rows] = False

    position = None
    if split := spec.split:
        position = positions(batch[split.column], split)
        held_out = within(position, split.holdout)
        drop(f"no {split.by}", np.isnan(position))
        drop("outside the window", ~held_out & ~within(position, split.train))
    if spec.trials is not None:
        drop("zero trials", as_floats(batch[spec.trials.column], spec.trials.column) == 0)
    if spec.label is not None:
        drop("no label", is_missing(batch[spec.label]))
    if spec.weight is not None:
        drop("zero weight", as_floats(batch[spec.weight], spec.weight) == 0)
    if spec.missing == "drop":
        for name in spec.feature_columns:
            # Holdout rows are scored as rows in service will be, and none of those is dropped.
            drop("missing values", is_missing(batch[name]) & ~held_out)
    for is_held_out, rows in ((False, kept & ~held_out), (True, kept & held_out)):
        if rows.any() or not is_held_out:
            chosen = batch if rows.all() else batch.filter(pa.array(rows))
            block = _labelled(chosen, spec, None if position is None else position[rows])
            block.held_out = is_held_out
            block.dropped = Counter() if is_held_out else +dropped
            if spec.half_life and not is_held_out:
                assert split is not None and split.train.end is not None and block.position is not None
                block.recency = aged(split.train.end - block.position, spec.half_life)
            _fingerprint(block, spec.keyed)
            yield block


def aged(age: np.ndarray | float, half_life: float) -> np.ndarray:
    """Return the weight that is left at an age. It stops falling where it would be lost in a sum's rounding."""
    return np.exp2(-np.minimum(age / half_life, _MOST_HALF_LIVES))


def positions(array: pa.Array, split: Split) -> np.ndarray:
    if split.by == "time":
        return as_microseconds(array, split.column)
    coded = as_coded(array, split.column)
    spread = (hash_text(coded.levels, "holdout") >> np.uint64(11)) / 2.0**53
    return np.where(is_missing(array), np.nan, spread[coded.codes])


def within(position: np.ndarray, span: Span) -> np.ndarray:
    start, end = -np.inf if span.start is None else span.start, np.inf if span.end is None else span.end
    return (position >= start) & (position < end)


def _labelled(batch: pa.RecordBatch, spec: ModelSpec, position: np.ndarray | None) -> Block:
    if spec.label is None:
        return _unlabelled(batch, spec)
    if spec.trials is None:
        block = _weighted(batch, spec)
        block.label, block.position = as_coded(batch[spec.label], spec.label), position
        return block
    split_rows = outcomes(batch, spec.label, spec.trials)
    block = _weighted(batch.take(split_rows.rows), spec)
    block.label, block.position = split_rows.label, None if position is None else position[split_rows.rows]
    block.trials, block.source = split_rows.count, split_rows.rows
    block.sample_weight = split_rows.count * (1 if block.sample_weight is None else block.sample_weight)
    if block.n_missing.any():
        block.n_missing = np.isnan(block.numbers[block.first_outcomes]).sum(axis=0)
    for (column, fault), rows in split_rows.faults.items():
        block.flag(column, fault, rows)
    return block


def _unlabelled(batch: pa.RecordBatch, spec: ModelSpec) -> Block:
    """With no outcomes to split a row into, its trials only weigh it."""
    block = _weighted(batch, spec)
    if spec.trials is not None:
        trials = as_floats(batch[spec.trials.column], spec.trials.column)
        block.flag(spec.trials.column, "missing or negative numbers of trials", ~(np.isfinite(trials) & (trials > 0)))
        block.sample_weight = trials * (1 if block.sample_weight is None else block.sample_weight)
    return block


def _weighted(batch: pa.RecordBatch, spec: ModelSpec) -> Block:
    block = pack_features(batch, spec)
    if spec.weight is not None:
        weight = block.sample_weight = as_floats(batch[spec.weight], spec.weight)
        block.flag(spec.weight, "negative weights", weight < 0)
        block.flag(spec.weight, "missing or infinite weights", np.isnan(weight) | np.isposinf(weight))
    if spec.cluster is not None:
        block.cluster, missing = cluster_keys(batch[spec.cluster], spec.cluster)
        block.flag(spec.cluster, "missing cluster ids", missing)
    if spec.segment is not None:
        block.segment = as_coded(batch[spec.segment], spec.segment)
    if spec.missing == "error":
        for name in spec.feature_columns:
            block.flag(name, "missing values, and `missing` is 'error'", is_missing(batch[name]))
    return block


def _fingerprint(block: Block, keyed: bool) -> None:
    key = row_hashes(block)
    block.digest = int(key.sum())
    if keyed:
        block.key = _made_distinct(key, block.digest)


def row_hashes(block: Block) -> np.ndarray:
    """Hash all that each row holds. Checkpoints are matched by the sum of these, so they must never change."""
    hashes = [hash_rows(Dense(block.numbers, np.arange(block.numbers.shape[1])))]
    hashes += [hash_rows(vectors.part, vectors.names) for vectors in block.vectors]
    hashes += [hash_text(coded.levels)[coded.codes] for coded in (block.label, *block.categories) if coded is not None]
    scalars = (block.sample_weight, block.offset, block.position)
    hashes += [values.view(np.uint64) for values in scalars if values is not None]
    key = mix(hashes[0])
    for other in hashes[1:]:
        key = mix(key ^ other)
    return key


def _made_distinct(key: np.ndarray, salt: int) -> np.ndarray:
    """Discrete data has few distinct rows. Equal ones are separate observations, and fall into folds independently."""
    _, group, sizes = np.unique(key, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(sizes[group] > 1)
    key[repeated] = mix(repeated.astype(np.uint64) ^ np.uint64(salt))
    return key
