"""Loading training data: one read, then everything that the fit needs to know about it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from sparklr.data.aggregator import Aggregator
from sparklr.data.classes import Classes
from sparklr.data.misspellings import misspelling_notes, with_merged_labels
from sparklr.data.rows import Rows
from sparklr.data.spec import ModelSpec, Trials
from sparklr.data.spelling import canonical
from sparklr.data.statistics import Statistics, TooManyLevels, gather_statistics, refuse_many_levels
from sparklr.data.trials import OUTCOME_TYPE, count_fractional_labels
from sparklr.errors import InputError, listing
from sparklr.linalg.moments import ColumnStats
from sparklr.model.fitted import ReadSpec
from sparklr.report.facts import WEIGHT_KINDS
from sparklr.settings.training import FitSettings
from sparklr.tables.base import Kind, Table
from sparklr.terms.encoded import Encoded, Encoding
from sparklr.terms.encoder import Encoder
from sparklr.terms.fitting import bessel_correction, fit_encoder
from sparklr.terms.interaction import with_measured_interactions
from sparklr.workflows.data import guards
from sparklr.workflows.data.columns import choose_features, may_be_text, with_roles
from sparklr.workflows.data.holdout import choose_split
from sparklr.workflows.data.labels import choose_classes, class_index
from sparklr.workflows.data.segments import with_segment
from sparklr.workflows.opening import open_data

log = logging.getLogger(__name__)


@dataclass
class Dataset:
    """Packed rows and what is known of them. Any number of fits can share one."""

    blocks: Aggregator
    spec: ModelSpec
    statistics: Statistics
    encoding: Encoding
    stats: ColumnStats
    read_spec: ReadSpec
    weight_kind: str | None
    fingerprint: object = None  # of the rows
    on_driver: bool = True
    cores: int = 1
    result_bytes: int = 1 << 28  # what a pass can send to the driver at once
    notes: list[str] = field(default_factory=list)
    samples: dict[object, list[Rows]] = field(default_factory=dict)  # drawn by one fit, and kept for the next
    selection: Table | None = None  # the table that the rows were read from

    @property
    def encoder(self) -> Encoder:
        return self.encoding.encoder

    @property
    def classes(self) -> Classes:
        return self.encoding.classes

    @property
    def n_rows(self) -> int:
        return self.statistics.row_counts.rows

    @property
    def observations(self) -> float:
        """How many rows there would be if every count were written out."""
        return _observations(self.statistics, self.weight_kind)

    @property
    def mean_offset(self) -> float:
        return self.encoding.lift + self.statistics.weights.offset / float(self.class_totals.sum())

    @property
    def rows(self) -> Encoded:
        return Encoded(self.blocks, self.encoding)

    @property
    def class_totals(self) -> np.ndarray:
        return _class_totals(self.statistics, self.classes)


@contextmanager
def load(data: Any, settings: FitSettings, segment: str | None = None) -> Iterator[Dataset]:
    table = open_data(data, settings, may_be_text=partial(may_be_text, settings))
    selection = with_segment(with_roles(table, settings), segment)
    notes: list[str] = []
    features, split = choose_features(selection, settings, notes), choose_split(selection, settings)
    keyed = settings.tuned and split is None
    trials = read_trials(selection, settings.label, settings.trials)
    roles = settings.label, settings.weight, settings.offset
    spec = ModelSpec(features, *roles, split, settings.missing, keyed, segment, trials)
    kinds = {name: str(selection.kind(name)) for name in spec.feature_columns}
    types = {name: selection.sql_type(name) for name in spec.feature_columns}
    read_spec = ReadSpec(
        settings.label, settings.weight, split, settings.negative_rate, kinds, table.remembered, types, trials
    )
    with selection.blocks(spec) as blocks:
        found = surveyed(blocks, spec, settings)
        counted = _weight_kind(found, settings) == "frequency" or trials is not None
        guards.refuse_ids(selection, settings, spec, found, counted)
        blocks.gather_if_small(found.size)
        dataset = prepare(blocks, spec, found, settings, selection.sql_type(settings.label), read_spec)
        dataset.fingerprint, dataset.notes, dataset.selection = blocks.fingerprint, notes, selection
        dataset.on_driver, dataset.cores = blocks.on_driver is not None, blocks.cores
        dataset.result_bytes = blocks.result_bytes
        dataset.notes += misspelling_notes(spec, found)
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


def surveyed(blocks: Aggregator, spec: ModelSpec, settings: FitSettings) -> Statistics:
    try:
        found = with_merged_labels(blocks.aggregate(gather_statistics, spec))
        refuse_many_levels(found, spec.label, spec.categories)
    except TooManyLevels as error:
        raise guards.too_many_levels(error.args, settings) from None
    found.row_counts.refuse_faults()
    if not found.row_counts.rows:
        guards.refuse_no_rows(found.row_counts, "train on")
    return found


def prepare(
    blocks: Aggregator, spec: ModelSpec, found: Statistics, settings: FitSettings, label_type: str, read_spec: ReadSpec
) -> Dataset:
    weight_kind = _weight_kind(found, settings)
    label_type = label_type if spec.trials is None else OUTCOME_TYPE
    classes = choose_classes(found, settings, label_type, _observations(found, weight_kind))
    class_weight = _class_weight(found, classes, settings)
    if class_weight is not None:
        # Class weights are row weights, so they count in the features' deviations too.
        by_label = dict(zip(map(canonical, classes.texts), class_weight, strict=True))
        found = with_merged_labels(blocks.aggregate(gather_statistics, spec, by_label))
    squares = found.weights.count_squares if weight_kind == "frequency" else found.weights.trial_squares
    correction = bessel_correction(float(found.labels.weight.sum()), squares)
    encoder, stats = fit_encoder(spec, found, correction)
    lift = -float(np.log(settings.negative_rate))
    encoding = Encoding(encoder, classes, class_weight, lift, weight_kind == "frequency")
    stats = with_measured_interactions(stats, Encoded(blocks, encoding), found, correction)
    return Dataset(blocks, spec, found, encoding, stats, read_spec, weight_kind)


def _weight_kind(found: Statistics, settings: FitSettings) -> str | None:
    if settings.weight is None:
        return None
    return settings.weight_kind or ("sampling" if found.weights.fractional else "frequency")


def _observations(found: Statistics, weight_kind: str | None) -> float:
    return found.weights.counts if weight_kind == "frequency" else found.weights.trials


def _class_totals(found: Statistics, classes: Classes) -> np.ndarray:
    totals = dict(zip(found.labels.values.to_pylist(), found.labels.weight, strict=True))
    return np.array([totals[text] for text in classes.texts])


def _class_weight(found: Statistics, classes: Classes, settings: FitSettings) -> np.ndarray | None:
    if settings.class_weight is None:
        return None
    if settings.class_weight == "balanced":
        totals = _class_totals(found, classes)
        return totals.mean() / totals
    weights = np.ones(len(classes))
    for name, weight in settings.class_weight.items():
        weights[class_index(classes, name, "class_weight")] = weight
    return weights


def _announce(dataset: Dataset) -> None:
    row_counts, values = dataset.statistics.row_counts, dataset.classes.values
    held = f" and {row_counts.holdout_rows:,} held out" if dataset.spec.split else ""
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
