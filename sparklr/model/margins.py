"""Scoring Arrow batches, in a task or on the driver. Every NumPy route comes through here."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import is_missing
from sparklr.data.block import Block
from sparklr.data.packing import resized
from sparklr.model.feed import Counts
from sparklr.model.scorer import Scorer
from sparklr.terms.evaluation import Evaluator

Watcher = Callable[[Evaluator], None]  # is shown each block of rows, so that they need not be packed again


def log_probabilities(
    scorer: Scorer, batches: Sequence[pa.RecordBatch], counts: Counts | None = None, watch: Watcher | None = None
) -> np.ndarray:
    """Return an array shaped (classes, n_rows), with NaN for an unscorable row, and add the rows to ``counts``."""
    margins = [np.zeros((len(scorer.coef), 0))]
    for batch, rows in packed(scorer, batches):
        margins.append(scorer.margin(rows))
        if watch is not None:
            watch(rows)
        if counts is not None:
            counts.rows += len(batch)
            counts.unscorable += int(np.isnan(margins[-1][0]).sum())
            counts.unseen.update(scorer.encoder.unseen_counts(rows))
            counts.imputed.update(_missing(scorer, batch, rows.block))
    return scorer.family.log_proba(np.hstack(margins))


def margin_rows(scorer: Scorer, batch: pa.RecordBatch, watch: Watcher | None = None) -> pa.StructArray:
    """Return each row's margins, and whether each of its categories has a level that training never saw."""
    margins = [np.zeros((len(scorer.coef), 0))]
    groups = list(scorer.encoder.unseen_columns)
    flags = [np.zeros((len(groups), 0), bool)]
    for _, rows in packed(scorer, [batch]):
        margins.append(scorer.margin(rows))
        if watch is not None:
            watch(rows)
        new = [rows.index(group.index) == group.size for group in groups]
        flags.append(np.array(new, bool).reshape(-1, rows.block.n_rows))
    unseen = {f"unseen{index}": pa.array(rows) for index, rows in enumerate(np.hstack(flags))}
    return pa.StructArray.from_arrays([as_lists(np.hstack(margins)), *unseen.values()], ["margin", *unseen])


def as_lists(matrix: np.ndarray) -> pa.Array:
    """Return a list for each column of ``matrix``, which is null if it starts with NaN."""
    present = ~np.isnan(matrix[0])
    starts = np.concatenate([[0], np.cumsum(present) * len(matrix)]).astype(np.int32)
    values = matrix.T if present.all() else matrix.T[present]
    return pa.ListArray.from_arrays(starts, values.ravel(), mask=pa.array(~present))


def packed(scorer: Scorer, batches: Sequence[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, Evaluator]]:
    # In pieces, since products of columns can be far larger than the batch.
    for batch in resized(batches, scorer.spec) if sum(map(len, batches)) > 1024 else filter(len, batches):
        yield batch, scorer.encoder.evaluator(scorer.pack(batch))


def _missing(scorer: Scorer, batch: pa.RecordBatch, block: Block) -> Counter[str]:
    counted = {number.name: count for number, count in zip(scorer.spec.numbers, block.n_missing.tolist(), strict=True)}
    for name in scorer.scalar_columns:
        if name not in counted:
            column = batch[name]
            may_hide_gaps = pa.types.is_floating(column.type) or pa.types.is_dictionary(column.type)
            counted[name] = int(is_missing(column).sum()) if may_hide_gaps else column.null_count
    return +Counter(counted)
