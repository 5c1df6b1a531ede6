"""Loading training data: one read, then everything that the fit needs to know about it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from sparklr.data.inputs import NumberColumn
from sparklr.data.spec import ModelSpec, Trials
from sparklr.data.statistics import NoRows, TooManyLevels
from sparklr.data.trials import count_fractional_labels
from sparklr.errors import InputError, listing
from sparklr.glm.dataset import Dataset, first_pass, prepare, weight_kind_of
from sparklr.glm.prior import TooFewNewRows
from sparklr.glm.problem import Response
from sparklr.model.fitted import FittedModel, ReadSpec
from sparklr.report.facts import WEIGHT_KINDS
from sparklr.settings.training import FitSettings
from sparklr.tables.base import Kind, Table
from sparklr.terms.fitting import inputs_for
from sparklr.terms.shrunk import unlimited_levels
from sparklr.workflows.data import guards
from sparklr.workflows.data.columns import choose_terms, may_be_text, with_roles
from sparklr.workflows.data.holdout import choose_split, microseconds, without_holdout
from sparklr.workflows.data.prior import aged_to, check_prior, split_after, with_columns_of, with_inputs_of
from sparklr.workflows.data.segments import with_segment
from sparklr.workflows.opening import open_data, source_name

log = logging.getLogger(__name__)


@contextmanager
def load(
    data: Any, settings: FitSettings, segment: str | None = None, whole: bool = False, prior: FittedModel | None = None
) -> Iterator[Dataset]:
    """With ``whole``, the rows that would be held out are training rows too. A ``prior`` gives the terms."""
    if prior is not None:
        check_prior(prior, settings)
    table = open_data(data, settings, may_be_text=partial(may_be_text, settings))
    selection = with_segment(with_roles(table, settings), segment)
    notes: list[str] = []
    if prior is None:
        terms, split = choose_terms(selection, settings, notes), choose_split(selection, settings)
        split = without_holdout(split) if split and whole else split
    else:
        terms, (selection, split) = (), split_after(prior, with_columns_of(prior, selection), settings, whole)
    keyed = settings.tuned and split is None and prior is None
    trials = read_trials(selection, settings.label, settings.trials)
    roles = settings.label, settings.weight, settings.offset
    dense_width = sum(all(isinstance(each, NumberColumn) for each in inputs_for([term])) for term in terms)
    spec = ModelSpec(inputs_for(terms), *roles, split, settings.missing, keyed, segment, trials, dense_width)
    spec = replace(spec, cluster=settings.cluster, half_life=microseconds(settings.half_life))
    spec = replace(spec, unlimited=unlimited_levels(terms))
    spec = spec if prior is None else with_inputs_of(prior, spec)
    kinds = {name: str(selection.kind(name)) for name in spec.feature_columns}
    types = {name: selection.sql_type(name) for name in spec.feature_columns}
    fields = {name: path for name in kinds if name in selection.derived and (path := selection.path_to(name))}
    read_spec = ReadSpec(
        settings.label, settings.weight, split, settings.negative_rate, kinds, table.remembered, types, trials, fields
    )
    read_spec = replace(read_spec, drops_missing=settings.missing == "drop")
    read_spec = replace(read_spec, source=source_name(data), filtered=settings.where is not None)
    if prior is not None:
        # The type of a day's column may be an accident, as when it is empty.
        read_spec = replace(read_spec, kinds=prior.read_spec.kinds, types=prior.read_spec.types)
    with selection.blocks(spec) as blocks:
        try:
            statistics = first_pass(blocks, spec)
        except TooManyLevels as error:
            raise guards.too_many_levels(error.args, settings) from None
        except NoRows as error:
            raise (error if prior is None else TooFewNewRows(*error.args)) from None
        if prior is None:
            counted = weight_kind_of(statistics, spec, settings.weight_kind) == "frequency" or trials is not None
            guards.refuse_ids(selection, settings, spec, statistics, counted)
        blocks.gather_if_small(statistics.size)
        earlier = None if prior is None else aged_to(prior, blocks, spec, statistics, settings, notes)
        label_type = selection.sql_type(settings.label)
        dataset = prepare(blocks, spec, statistics, terms, settings.as_a(Response), label_type, read_spec, earlier)
        dataset.notes, dataset.table = notes + dataset.notes, selection
        _announce(dataset)
        yield dataset


def read_trials(selection: Table, label: str, column: str | None, shares: bool | None = None) -> Trials | None:
    """Tell counts from shares, unless ``shares`` is known. A label of floats takes a light pass."""
    if column is None:
        return None
    for name, role in ((column, "`trials` column"), (label, "label")):
        if (kind := selection.kind(name, role)) is not Kind.NUMBER:
            raise InputError(f"The {role} {name!r} is {kind}. With `trials`, both it and the label should be numbers.")
    if shares is not None or selection.sql_type(label).endswith("int"):
        return Trials(column, bool(shares))
    with selection.blocks(ModelSpec((), label), once=True) as blocks:
        return Trials(column, blocks.aggregate(count_fractional_labels) > 0)


def _announce(dataset: Dataset) -> None:
    row_counts, values = dataset.statistics.row_counts, dataset.classes.values
    held = f" and {row_counts.holdout_rows:,} held out" if dataset.spec.split and dataset.spec.split.holds_out else ""
    positive = f"; the positive one is {values[1]!r}" if len(values) == 2 else ""
    log.info("Read %s training rows%s. Classes: %s%s.", f"{row_counts.rows:,}", held, listing(values), positive)
    if trials := dataset.spec.trials:
        log.info("The label is the %s of successes out of %r.", "share" if trials.shares else "count", trials.column)
    if dataset.weight_kind:
        log.info("%s", WEIGHT_KINDS[dataset.weight_kind])
    for reason, count in row_counts.dropped.items():
        log.info("Dropped %s rows: %s.", f"{count:,}", reason)
    for note in dataset.notes:
        log.info("%s", note)
