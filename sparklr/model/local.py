"""Scoring rows that are already in this process."""

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import is_missing
from sparklr.data.names import Names
from sparklr.errors import InputError, type_name
from sparklr.model.column_types import check_types, of_arrow
from sparklr.model.feed import FEWEST_ROWS, Counts, warn_of_faults
from sparklr.model.fitted import FittedModel
from sparklr.model.margins import log_probabilities


def predict_proba(fitted: FittedModel, rows: Any) -> np.ndarray:
    """Return an array shaped (n_rows, classes), with NaN for a row that cannot be scored."""
    table = _table(rows, fitted.scorer.spec.columns)
    types = {field.name: (of_arrow(field.type), field.type) for field in table.schema}
    check_types(fitted, types, lambda name: all(is_missing(chunk).all() for chunk in table[name].chunks))
    # A few rows say nothing about the feed, and whoever scores them one at a time is waiting.
    counts = Counts() if len(table) >= FEWEST_ROWS else None
    log_proba = log_probabilities(fitted.scorer, table.to_batches(), counts)
    if counts is not None:
        warn_of_faults(fitted, counts)
    return np.ascontiguousarray(np.exp(log_proba).T)


def _table(rows: Any, columns: list[str]) -> pa.Table:
    if isinstance(rows, pa.Table | pa.RecordBatch):
        names = Names(rows.schema.names)
        return pa.Table.from_arrays([rows.column(names.position(name, "model's column")) for name in columns], columns)
    if not hasattr(rows, "iloc") or not hasattr(rows, "columns"):
        raise InputError(f"The rows should be a pyarrow Table or a pandas DataFrame, not {type_name(rows)}.")
    labels = rows.columns.tolist()
    names = Names(list(map(str, labels)))
    arrays = [_from_pandas(rows[labels[names.position(name, "model's column")]], name) for name in columns]
    return pa.Table.from_arrays(arrays, columns)


def _from_pandas(series: Any, name: str) -> pa.Array:
    # Arrow takes the bare values much faster than a Series, but they would lose a time zone.
    values = series if hasattr(series.dtype, "tz") else series.values
    if values.dtype == object and any(hasattr(value, "toArray") for value in values[:100]):
        # Spark's Vectors, as toPandas leaves them.
        fields = ("type", "size", "indices", "values")
        values = [
            None if value is None else dict(zip(fields, value.__UDT__.serialize(value), strict=True))
            for value in values
        ]
        kinds = (pa.int8(), pa.int32(), pa.list_(pa.int32()), pa.list_(pa.float64()))
        return pa.array(values, pa.struct(zip(fields, kinds, strict=True)))
    try:
        return pa.array(values, from_pandas=True)
    except OverflowError:
        # Python's integers can be larger than Arrow's.
        return pa.array([Decimal(value) if isinstance(value, int) else value for value in values], from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"Column {name!r} mixes values of different types: {error}") from None
