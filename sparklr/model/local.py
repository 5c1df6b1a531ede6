"""Scoring rows that are already in this process."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sparklr.errors import InputError, type_name
from sparklr.model.column_types import check_types, of_arrow
from sparklr.model.dicts import Dict, DictScorer, MixedTypes, as_dicts, table_of
from sparklr.model.feed import FEWEST_ROWS, Counts, warn_of_faults
from sparklr.model.fitted import FittedModel
from sparklr.model.margins import log_probabilities
from sparklr.tables.arrow import ArrowTable, is_local
from sparklr.terms.one_row import Unusual


class LocalScorer:
    """Scores a few dicts one by one, and anything else as a table."""

    def __init__(self, fitted: FittedModel) -> None:
        self.fitted = fitted

    def predict_proba(self, rows: Any) -> np.ndarray:
        """Return an array shaped (n_rows, classes), with NaN for a row that cannot be scored."""
        if not (dicts := as_dicts(rows)):
            return _as_table(self.fitted, rows)
        if len(dicts) >= FEWEST_ROWS:
            with suppress(MixedTypes):
                return _as_table(self.fitted, dicts)
        return self._one(dicts[0]) if len(dicts) == 1 else np.vstack(list(map(self._one, dicts)))

    @cached_property
    def _dict_scorer(self) -> DictScorer:
        return DictScorer(self.fitted)

    def _one(self, row: Dict) -> np.ndarray:
        with suppress(Unusual):
            return self._dict_scorer.probabilities(row)
        return _as_table(self.fitted, row)


def _as_table(fitted: FittedModel, rows: Any) -> np.ndarray:
    table = model_columns(fitted, rows)
    # A few rows say nothing about the feed, and whoever scores them one at a time is waiting.
    counts = Counts() if len(table) >= FEWEST_ROWS else None
    log_proba = log_probabilities(fitted.scorer, table.to_batches(), counts)
    if counts is not None:
        warn_of_faults(fitted, counts)
    return np.ascontiguousarray(np.exp(log_proba).T)


def model_columns(fitted: FittedModel, rows: Any) -> pa.Table:
    """Return the columns that the model reads, spelled as it spells them, once their types are checked."""
    if (dicts := as_dicts(rows)) is not None:
        rows = table_of(fitted, dicts)
    if not is_local(rows):
        raise InputError(
            f"The rows should be a dict, a list of dicts, a pyarrow Table or a pandas DataFrame, not {type_name(rows)}."
        )
    source = ArrowTable.of(rows).with_fields(fitted.scorer.spec.columns)
    table = source.select(fitted.scorer.spec.columns, "model's column")
    types = {field.name: (of_arrow(field.type), field.type) for field in table.schema}
    check_types(fitted, types, source.is_all_missing)
    return table
