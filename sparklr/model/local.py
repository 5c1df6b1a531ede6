"""Scoring rows that are already in this process."""

from typing import Any

import numpy as np
import pyarrow as pa

from sparklr.model.column_types import check_types, of_arrow
from sparklr.model.feed import FEWEST_ROWS, Counts, warn_of_faults
from sparklr.model.fitted import FittedModel
from sparklr.model.margins import log_probabilities
from sparklr.tables.arrow import ArrowTable


def predict_proba(fitted: FittedModel, rows: Any) -> np.ndarray:
    """Return an array shaped (n_rows, classes), with NaN for a row that cannot be scored."""
    table = model_columns(fitted, rows)
    # A few rows say nothing about the feed, and whoever scores them one at a time is waiting.
    counts = Counts() if len(table) >= FEWEST_ROWS else None
    log_proba = log_probabilities(fitted.scorer, table.to_batches(), counts)
    if counts is not None:
        warn_of_faults(fitted, counts)
    return np.ascontiguousarray(np.exp(log_proba).T)


def model_columns(fitted: FittedModel, rows: Any) -> pa.Table:
    """Return the columns that the model reads, spelled as it spells them, once their types are checked."""
    source = ArrowTable.of(rows).with_fields(fitted.scorer.spec.columns)
    table = source.select(fitted.scorer.spec.columns, "model's column")
    types = {field.name: (of_arrow(field.type), field.type) for field in table.schema}
    check_types(fitted, types, source.is_all_missing)
    return table
