"""Successes out of trials. A row of the table becomes one weighted row for each outcome that it has."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import Coded, as_floats
from sparklr.data.block import Block
from sparklr.data.spec import Trials

OUTCOME_TYPE = "bigint"  # the classes are 0 for a failure and 1 for a success


@dataclass(frozen=True)
class Outcomes:
    rows: np.ndarray  # the table's row that each outcome comes from
    success: np.ndarray
    count: np.ndarray
    faults: dict[tuple[str, str], np.ndarray]  # (column, what is wrong) -> which outcomes

    @property
    def label(self) -> Coded:
        present, codes = np.unique(self.success.astype(np.int32), return_inverse=True)
        return Coded(codes.astype(np.int32), pa.array([str(value) for value in present], pa.string()))


@np.errstate(invalid="ignore")
def outcomes(batch: pa.RecordBatch, label: str, trials: Trials) -> Outcomes:
    total, successes = as_floats(batch[trials.column], trials.column), as_floats(batch[label], label)
    if trials.shares:
        # A share that was stored with a float's precision stands for a whole count.
        successes = successes * total
        successes = np.where(np.abs(successes - successes.round()) <= 2e-7 * successes, successes.round(), successes)
    bad_total = ~(np.isfinite(total) & (total > 0) & (total == total.round()))
    whole = trials.shares | (successes == successes.round())
    bad_label = ~bad_total & ~((successes >= 0) & (successes <= total) & whole)
    wrong = "values outside 0 to 1 among its shares" if trials.shares else "values that are no count from 0 to `trials`"
    counts = np.where((bad_total | bad_label)[:, None], [1, 0], np.column_stack([total - successes, successes]))
    rows, success = np.nonzero(counts)
    faults = {
        (trials.column, "missing, negative or fractional numbers of trials"): bad_total[rows],
        (label, wrong): bad_label[rows],
    }
    return Outcomes(rows, success, counts[rows, success], faults)


def count_fractional_labels(blocks: Iterable[Block]) -> int:
    """The kernel that tells shares from counts: any fraction makes the label a share."""
    texts = (text for block in blocks if block.label is not None for text in block.label.levels.to_pylist())
    return sum(float(text) % 1 > 0 for text in texts)
