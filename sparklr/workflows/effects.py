"""A model's average marginal effects over some rows, in one pass."""

import logging
from dataclasses import replace
from typing import Any

import pyarrow as pa

from sparklr.errors import InputError
from sparklr.model.effects import Effects, sum_effects
from sparklr.model.fitted import FittedModel
from sparklr.settings.margins import MarginsSettings
from sparklr.tables.base import Kind
from sparklr.workflows.data.binding import check_columns, open_for, weight_for

log = logging.getLogger(__name__)


def marginal_effects(fitted: FittedModel, data: Any, settings: MarginsSettings) -> pa.Table:
    effects, table = Effects.of(fitted, settings.features), open_for(fitted, data, settings)
    table = check_columns(fitted, table)
    trials = fitted.read_spec.trials
    if trials is not None and not table.has(trials.column):
        trials = None
    elif trials is not None and table.kind(trials.column) is not Kind.NUMBER:
        raise InputError(f"The `trials` column {trials.column!r} should be numeric.")
    spec = replace(fitted.scorer.spec, weight=weight_for(fitted, table, settings.weight), trials=trials)
    if fitted.read_spec.drops_missing:
        spec = replace(spec, missing="drop")
    label, rate = fitted.read_spec.label, fitted.read_spec.negative_rate
    if rate != 1 and settings.weight is None:
        try:
            table, spec = table.with_expression(label, "model's training label"), replace(spec, label=label)
        except InputError:
            log.warning("The data has no label %r, so its negatives are taken not to be sampled down.", label)
        else:
            log.warning("Each negative counts %g times, as in training. If these are all, give a `weight`.", 1 / rate)
    with table.blocks(spec, once=True) as blocks:
        counts, *sums = blocks.aggregate(sum_effects, effects, rate)
    counts.refuse_faults()
    counts.refuse_empty("average over")
    return effects.table(fitted, sums)
