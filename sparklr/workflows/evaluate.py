"""Measuring a model on labelled rows, in one pass."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from sparklr.data.spec import ModelSpec, Trials
from sparklr.errors import InputError
from sparklr.metrics.summary import Metrics, summarise
from sparklr.model.feed import Counts, warn_of_faults
from sparklr.model.fitted import FittedModel
from sparklr.model.result import DataNotes
from sparklr.model.segments import SegmentedAssessment, assess_segments
from sparklr.settings.applying import EvaluateSettings
from sparklr.tables.base import Table
from sparklr.workflows.data.binding import check_columns, open_for, weight_for
from sparklr.workflows.data.loading import read_trials
from sparklr.workflows.data.segments import with_segment

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Metrics):
    data: DataNotes
    segments: dict[str, Metrics]  # by each value of `segment`, the largest first


def evaluate(fitted: FittedModel, data: Any, settings: EvaluateSettings) -> Evaluation:
    selection = open_for(fitted, data, settings)
    weight = weight_for(fitted, selection, settings.weight)
    label = settings.label or fitted.read_spec.label
    role = "label" if settings.label else "model's training label"
    selection = selection.with_expression(label, role)
    trials = _trials(fitted, selection, label, settings)
    spec = replace(fitted.scorer.spec, label=label, weight=weight, segment=settings.segment, trials=trials)
    assessed = _assessed(fitted, selection, spec)
    whole, classes = assessed.whole, list(fitted.scorer.classes.values)
    whole.row_counts.refuse_empty("evaluate")
    notes = DataNotes(dict(whole.row_counts.dropped), dict(whole.imputed), dict(whole.unseen))
    warn_of_faults(fitted, Counts(whole.row_counts.rows, unseen=whole.unseen, imputed=whole.imputed))
    for column, count in notes.unseen.items():
        log.info("Rows with a level of %r that the model never saw: %s.", column, f"{count:,}")
    segments = {level: summarise(sums, classes) for level, sums in assessed.segments.items()}
    largest_first = dict(sorted(segments.items(), key=lambda item: (-item[1].weight, item[0])))
    return Evaluation(**vars(summarise(whole.sums, classes)), data=notes, segments=largest_first)


def _trials(fitted: FittedModel, selection: Table, label: str, settings: EvaluateSettings) -> Trials | None:
    """Another label is taken for one outcome per row, unless it comes with `trials`."""
    trained = fitted.read_spec.trials if label == fitted.read_spec.label else None
    column = settings.trials or (None if trained is None else trained.column)
    if column is not None and fitted.scorer.classes.texts != ["0", "1"]:
        raise InputError("`trials` needs a model whose classes are 0 and 1, with 1 as the positive one.")
    # These rows' shares may all be 0 or 1, and would then pass for counts.
    return read_trials(selection, label, column, None if trained is None else trained.shares)


def _assessed(fitted: FittedModel, selection: Table, spec: ModelSpec) -> SegmentedAssessment:
    selection = check_columns(fitted, selection)
    with with_segment(selection, spec.segment).blocks(spec, once=True) as blocks:
        whole = blocks.aggregate(assess_segments, fitted.scorer)
    whole.whole.row_counts.refuse_faults()
    return whole
