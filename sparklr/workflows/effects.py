"""A model's average marginal effects over some rows, in one pass."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from sparklr.errors import InputError
from sparklr.model.effects import Effects, sum_effects
from sparklr.model.fitted import FittedModel
from sparklr.settings.margins import MarginsSettings
from sparklr.tables.base import Kind
from sparklr.workflows.data.binding import check_columns, open_for, weight_for


def marginal_effects(fitted: FittedModel, data: Any, settings: MarginsSettings) -> pa.Table:
    effects, table = Effects.of(fitted, settings.features), open_for(fitted, data, settings)
    table = check_columns(fitted, table)
    trials = fitted.read_spec.trials
    if trials is not None and not table.has(trials.column):
        trials = None
    elif trials is not None and table.kind(trials.column) is not Kind.NUMBER:
        raise InputError(f"The `trials` column {trials.column!r} should be numeric.")
    spec = replace(fitted.scorer.spec, weight=weight_for(fitted, table, settings.weight), trials=trials)
    with table.blocks(spec, once=True) as blocks:
        counts, *sums = blocks.aggregate(sum_effects, effects)
    counts.refuse_faults()
    counts.refuse_empty("average over")
    return effects.table(fitted, sums)
