"""The training rows with all that is known of them before a fit: their classes, weights and encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sparklr.data.aggregator import Aggregator, Blocks
from sparklr.data.classes import Classes
from sparklr.data.misspellings import misspelling_notes, with_merged_labels
from sparklr.data.rows import Rows
from sparklr.data.spec import ModelSpec
from sparklr.data.spelling import canonical
from sparklr.data.statistics import Statistics, gather_statistics, refuse_many_levels
from sparklr.data.trials import OUTCOME_TYPE
from sparklr.errors import InputError, listing
from sparklr.glm.labels import choose_classes, class_index
from sparklr.glm.prior import Earlier, Prior, UnusablePrior
from sparklr.glm.problem import Response
from sparklr.linalg.moments import ColumnStats
from sparklr.model.fitted import ReadSpec
from sparklr.tables.base import Table
from sparklr.terms.base import Term
from sparklr.terms.encoded import Encoding
from sparklr.terms.encoder import Encoder
from sparklr.terms.extension import extend_encoder
from sparklr.terms.fitting import fit_encoder


@dataclass
class Dataset:
    """Packed rows, and their encoding. Any number of fits can share one."""

    blocks: Blocks
    spec: ModelSpec
    statistics: Statistics
    encoding: Encoding
    stats: ColumnStats
    read_spec: ReadSpec
    weight_kind: str | None
    notes: list[str]
    samples: dict[object, list[Rows]] = field(default_factory=dict)  # drawn by one fit, and kept for the next
    prior: Prior | None = None  # it stands for earlier rows, which nothing else here counts
    table: Table | None = None  # the table that the rows were read from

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
    def on_driver(self) -> bool:
        return self.blocks.on_driver is not None

    @property
    def observations(self) -> float:
        """How many rows there would be if every count were written out."""
        return self.statistics.weights.observations(self.weight_kind)

    @property
    def observation_weight(self) -> float:
        """The total weight over Kish's effective number of observations, which unequal weights make fewer."""
        sums = self.statistics.weights
        squares = sums.count_squares if self.weight_kind == "frequency" else sums.trial_squares
        return squares / float(self.statistics.labels.weight.sum())

    @property
    def mean_offset(self) -> float:
        return self.encoding.sampling_offset + self.statistics.weights.offset / float(self.class_totals.sum())

    @cached_property
    def rows(self) -> Aggregator:
        return self.encoding.applied_to(self.blocks)

    @property
    def class_totals(self) -> np.ndarray:
        return _class_totals(self.statistics, self.classes)


def first_pass(blocks: Blocks, spec: ModelSpec) -> Statistics:
    """Gather the rows' statistics, and refuse rows that no fit could use."""
    statistics = with_merged_labels(blocks.aggregate(gather_statistics, spec))
    refuse_many_levels(statistics, spec)
    statistics.row_counts.refuse_faults()
    statistics.row_counts.refuse_empty("train on")
    if statistics.clusters.estimate == 1:
        raise InputError(f"All the training rows have the same {spec.cluster!r}, and `cluster` needs many clusters.")
    return statistics


def weight_kind_of(statistics: Statistics, spec: ModelSpec, given: str | None) -> str | None:
    return None if spec.weight is None else given or ("sampling" if statistics.weights.fractional else "frequency")


def prepare(
    blocks: Blocks,
    spec: ModelSpec,
    statistics: Statistics,
    terms: Sequence[Term],
    response: Response,
    label_type: str,
    read_spec: ReadSpec,
    earlier: Earlier | None = None,
) -> Dataset:
    """Choose the classes and fit the terms, or extend the ``earlier`` model's. ``statistics`` are the first pass's."""
    weight_kind, notes = weight_kind_of(statistics, spec, response.weight_kind), misspelling_notes(spec, statistics)
    label_type = label_type if spec.trials is None else OUTCOME_TYPE
    classes = choose_classes(statistics, spec, response, label_type, statistics.weights.observations(weight_kind))
    class_weight, by_label = _class_weight(statistics, classes, response), None
    if class_weight is not None:
        # Class weights are row weights, so they count in the features' deviations too.
        by_label = dict(zip(map(canonical, classes.texts), class_weight, strict=True))
        statistics = with_merged_labels(blocks.aggregate(gather_statistics, spec, by_label))
    squares = statistics.weights.count_squares if weight_kind == "frequency" else statistics.weights.trial_squares
    correction = bessel_correction(float(statistics.labels.weight.sum()), squares)
    prior = None
    if earlier is None:
        encoder, stats = fit_encoder(terms, blocks, spec, statistics, correction, by_label)
    else:
        old = earlier.model.scorer
        if [old.classes.find(text) for text in classes.texts] != list(range(len(classes))):
            raise UnusablePrior(f"The prior's classes are in the order {listing(old.classes.values)}. See `positive`.")
        extension = extend_encoder(old.encoder, earlier.weight, blocks, spec, statistics, by_label)
        encoder, stats, prior = extension.encoder, extension.stats, Prior.of(earlier, extension)
    offset = -float(np.log(response.negative_rate))
    encoding = Encoding(encoder, classes, class_weight, offset, weight_kind == "frequency")
    return Dataset(blocks, spec, statistics, encoding, stats, read_spec, weight_kind, notes, prior=prior)


def bessel_correction(total: float, squared_weight: float) -> float:
    """Return the factor that makes a weighted standard deviation that of a sample."""
    return float(np.sqrt(total / max(total - squared_weight / total, 1e-300)))


def _class_totals(statistics: Statistics, classes: Classes) -> np.ndarray:
    totals = dict(zip(statistics.labels.values.to_pylist(), statistics.labels.weight, strict=True))
    return np.array([totals[text] for text in classes.texts])


def _class_weight(statistics: Statistics, classes: Classes, response: Response) -> np.ndarray | None:
    if response.class_weight is None:
        return None
    if response.class_weight == "balanced":
        totals = _class_totals(statistics, classes)
        return totals.mean() / totals
    weights = np.ones(len(classes))
    for name, weight in response.class_weight.items():
        weights[class_index(classes, name, "class_weight")] = weight
    return weights
