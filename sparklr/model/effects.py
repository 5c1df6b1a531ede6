"""Average marginal effects, and their errors by the delta method.

A number's effect is the mean derivative of a probability by it. A level's is the mean probability with every row
at that level, less that at the reference. One pass sums both, and their gradients by the coefficients.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from sparklr.data.aggregator import Each
from sparklr.data.block import Block
from sparklr.data.inputs import LevelColumn, NumberColumn, VectorColumn
from sparklr.data.statistics import RowCounts
from sparklr.errors import InputError, listing
from sparklr.linalg.column_blocks import Codes, Dense
from sparklr.linalg.design import Design
from sparklr.model.contributions import WholeDesign
from sparklr.model.fitted import FittedModel
from sparklr.model.scorer import Scorer
from sparklr.model.table import inferred_columns, listed_terms
from sparklr.terms.changes import AtLevel, derivative, scalar_of
from sparklr.terms.domains import failures
from sparklr.terms.evaluation import Evaluator
from sparklr.terms.ops import Group, Indicators, LookUp, Positions, inputs_of

log = logging.getLogger(__name__)

# Each level costs as much as scoring all the rows.
MAX_EFFECTS = 1_000


@dataclass(frozen=True)
class _Sums:
    """The weighted sums for one effect."""

    weight: float
    effect: np.ndarray  # for each class that is reported
    gradient: np.ndarray  # (classes, outputs, columns); it has no columns if no errors are wanted
    moved: np.ndarray  # the change in each column
    empty: float  # the weight of the rows that are scored in a cell that had none in training

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __sub__(self, other: "_Sums") -> "_Sums":
        differences = self.effect - other.effect, self.gradient - other.gradient, self.moved - other.moved
        return _Sums(self.weight, *differences, self.empty + other.empty)


class _Scores:
    """A block's probabilities. A binary model is taken as a softmax whose first margin is 0."""

    def __init__(self, effects: "Effects", rows: Evaluator) -> None:
        self.effects, self.rows, self.design = effects, rows, _without_repeats(effects.whole.design(rows))
        self.weights = np.ones(rows.block.n_rows) if rows.block.sample_weight is None else rows.block.sample_weight
        self.margin = self.design.margin(effects.whole.coef) + (0 if rows.block.offset is None else rows.block.offset)
        self.proba = np.exp(effects.scorer.family.log_proba(self.margin))[-len(self.margin) :]
        self.empty = _in_empty_cells(effects.whole, rows)

    def probabilities(self) -> _Sums:
        sums = self._sums(self.weights, self.proba, self.design)
        for gradient, jacobian in zip(sums.gradient, self._jacobians(), strict=False):
            self.design.add_gradient(jacobian * self.weights, gradient)
        return sums

    def slopes(self, change: Design, weights: np.ndarray) -> _Sums:
        """``change`` is the design's derivative."""
        coef, proba = self.effects.whole.coef, self.proba
        rate = change.margin(coef) - coef[:, :1]
        if self.effects.scorer.family.sigmoid_first:
            rate *= expit(-self.margin)
        rate -= (proba * rate).sum(axis=0)
        sums = self._sums(weights, proba * rate, change)
        for own, (gradient, jacobian) in enumerate(zip(sums.gradient, self._jacobians(), strict=False)):
            change.add_gradient(jacobian * weights, gradient)
            gradient[:, 0] = 0
            self.design.add_gradient((jacobian * rate[own] - proba[own] * proba * rate) * weights, gradient)
        return sums

    def _sums(self, weights: np.ndarray, values: np.ndarray, design: Design) -> _Sums:
        n_outputs, width = self.effects.whole.coef.shape
        moved, gradient = np.zeros((1, width)), np.zeros((n_outputs, n_outputs, width * self.effects.with_errors))
        design.add_gradient(weights[None], moved)
        return _Sums(weights.sum(), values @ weights, gradient, moved[0], weights[self.empty].sum())

    def _jacobians(self) -> Iterator[np.ndarray]:
        """Yield, if errors are wanted, the derivative of each class's probability by every margin."""
        for own, proba in enumerate(self.proba if self.effects.with_errors else ()):
            jacobian = -proba * self.proba
            jacobian[own] += proba
            yield jacobian


def _in_empty_cells(whole: WholeDesign, rows: Evaluator) -> np.ndarray:
    """Flag the rows whose levels are all known, but were never together in an interaction's training rows."""
    empty = np.zeros(rows.block.n_rows, bool)
    for crossed in dict.fromkeys(crossed for crossed, _ in whole.pair_columns):
        known = [rows.index(factor) < factor.size for factor in crossed.factors]
        empty |= (rows.index(crossed.index) == crossed.size) & np.all(known, axis=0)
    return empty


def _without_repeats(design: Design) -> Design:
    """Give all of a category's unseen levels one code. Their column's gradient counts here, unlike in a fit."""
    parts = list(design.parts)
    for index, part in enumerate(parts):
        if isinstance(part, Codes):
            columns, places = np.unique(part.columns, return_inverse=True)
            if len(columns) < len(places):
                parts[index] = Codes(places.take(part.codes), columns, part.values)
    return Design(design.n_rows, tuple(parts))


class _Feature(Protocol):
    @property
    def terms(self) -> list[str]: ...

    def sums(self, scores: _Scores) -> list[_Sums]:
        """Return a block's sums for each of the terms."""


@dataclass(frozen=True)
class _Number:
    column: NumberColumn
    groups: list[tuple[slice, Group]]  # those that read it

    @property
    def terms(self) -> list[str]:
        return [self.column.name]

    def sums(self, scores: _Scores) -> list[_Sums]:
        change = derivative(scores.effects.scorer.encoder, self.groups, scores.rows, self.column)
        return [scores.slopes(_without_repeats(change), scores.weights * ~np.isnan(scores.rows.scalar(self.column)))]


@dataclass(frozen=True)
class _Vector:
    group: Positions
    span: slice

    @property
    def terms(self) -> list[str]:
        return [f"{self.group.vector.name}[{position}]" for position in self.group.positions()]

    def sums(self, scores: _Scores) -> list[_Sums]:
        ones, columns = np.ones((len(scores.weights), 1)), np.arange(self.span.start, self.span.stop)[:, None]
        return [scores.slopes(Design(len(ones), (Dense(ones, column),)), scores.weights) for column in columns]


@dataclass(frozen=True)
class _Category:
    name: str
    reference: str
    others: list[str]
    number: NumberColumn | None  # its column, if the model also reads that as a number

    @property
    def terms(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.others]

    def sums(self, scores: _Scores) -> list[_Sums]:
        reference, *others = (
            _Scores(scores.effects, AtLevel(scores.rows, self.name, level, self.number)).probabilities()
            for level in (self.reference, *self.others)
        )
        return [other - reference for other in others]


@dataclass(frozen=True)
class Effects:
    """The effects that are wanted, with all that a task needs to sum them."""

    scorer: Scorer
    whole: WholeDesign
    features: list[_Feature]
    with_errors: bool

    @classmethod
    def of(cls, fitted: FittedModel, names: Sequence[str] | None) -> "Effects":
        scorer, features = fitted.scorer, _features(fitted)
        by_name = {name.casefold(): name for name, _ in features}
        if names is not None:
            if unknown := [name for name in names if name.casefold() not in by_name]:
                raise InputError(
                    f"`features` names {listing(unknown)}, but the choices are {listing(by_name.values(), 20)}."
                )
            features = [each for each in features if each[0].casefold() in map(str.casefold, names)]
        if crowded := [name for name, feature in features if feature is None]:
            message = f"There are no marginal effects for {listing(crowded)}, with over {MAX_EFFECTS:,} coefficients."
            if names is not None:
                raise InputError(message)
            log.warning("%s", message)
        if not (chosen := [feature for _, feature in features if feature is not None and feature.terms]):
            raise InputError("The model has no number, vector or category to give marginal effects for.")
        # One-vs-rest's probabilities depend on all the classes' coefficients, whose covariance is unknown.
        with_errors = fitted.covariance is not None and not scorer.family.sigmoid_first
        return cls(scorer, WholeDesign.of(scorer.encoder, scorer.coef), chosen, with_errors)

    def table(self, fitted: FittedModel, sums: list[_Sums]) -> pa.Table:
        terms, classes = [term for each in self.features for term in each.terms], self.scorer.classes.texts
        names, columns = self.scorer.encoder.column_names()
        separated = columns[pc.index_in(pa.array(fitted.result.separated, pa.string()), names).drop_null().to_numpy()]
        # A level's difference has a limit as its coefficient grows, but a slope is whatever the penalty left.
        slopes = np.array([not isinstance(each, _Category) for each in self.features for _ in each.terms])
        unbounded = slopes & [each.moved[separated].any() for each in sums]
        empty = np.array([each.empty > 0 for each in sums])
        with np.errstate(invalid="ignore", divide="ignore"):
            estimates = np.array([each.effect / each.weight for each in sums]).T
            errors = self._errors(fitted, sums, empty | unbounded).T.ravel() if self.with_errors else None
        for flags, message in (
            (unbounded, "There is no marginal effect for %s: a separated term has no finite slope."),
            (empty, "There is no error for %s: the effect rests on a combination of levels that training never saw."),
            (~np.isfinite(estimates[0]), "There is no marginal effect for %s: no row has it, or a slope is infinite."),
        ):
            if flags.any():
                log.warning(message, listing(compress(terms, flags)))
        estimates[:, unbounded] = np.nan
        labels = [label for label in classes[-len(estimates) :] for _ in terms]
        values = np.where(np.isfinite(estimates), estimates, np.nan).ravel()
        head = {"class": labels, "term": terms * len(estimates), "estimate": pa.array(values, from_pandas=True)}
        return pa.table(head | inferred_columns(values, errors))

    def _errors(self, fitted: FittedModel, sums: list[_Sums], inestimable: np.ndarray) -> np.ndarray:
        """Aliased and separated terms are held where they are.

        There is no error for an effect through a term that has none, or one that aliased categories share.
        """
        assert fitted.covariance is not None
        encoder, first = self.scorer.encoder, int(fitted.references.first_class)
        columns = listed_terms(encoder, fitted.references)[1]
        # The columns for what training never saw have coefficients that are linear in the fitted ones.
        spread = WholeDesign.of(encoder, np.eye(encoder.width)[columns]).coef.T
        gradients = np.array([each.gradient[:, first:] / each.weight for each in sums]) @ spread
        flat = gradients.reshape(-1, len(fitted.covariance))
        variances = np.sum(flat @ np.nan_to_num(fitted.covariance) * flat, axis=1).reshape(len(sums), -1)
        lacking = np.isnan(fitted.coefficients["std_error"].to_numpy()) & (
            fitted.coefficients["estimate"].to_numpy() != 0
        )
        separated = columns[lacking.reshape(-1, len(columns)).any(axis=0)]
        shared = np.zeros(0, int) if fitted.adjustment is None else np.flatnonzero(fitted.adjustment.any(axis=0))
        undetermined = np.append(separated, shared[shared > 0])
        withheld = inestimable | np.array([0 in separated or each.moved[undetermined].any() for each in sums])
        return np.sqrt(np.where(withheld[:, None] | ~(variances > 0) | np.isinf(variances), np.nan, variances))


def _features(fitted: FittedModel) -> list[tuple[str, _Feature | None]]:
    """Return the model's features in its order, with None for one that has too many effects."""
    features: dict[tuple[str, type], _Feature | None] = {}
    readers: dict[NumberColumn, list[tuple[slice, Group]]] = {}
    encoder = fitted.scorer.encoder
    # Such a column moves only from level to level, so it has no slope.
    categories = {each.name for each in encoder.look_ups if isinstance(each.column, LevelColumn)}
    both = {number.name: number for number in encoder.spec.numbers if number.name in categories}
    for span, group in encoder.groups:
        if isinstance(group, Positions) and isinstance(group.vector, VectorColumn):
            features[group.vector.name, _Vector] = _Vector(group, span) if group.size <= MAX_EFFECTS else None
        for factor in group.factors if isinstance(group, Indicators) else ():
            levels = factor.levels[: MAX_EFFECTS + 1].to_pylist()
            reference = fitted.references.levels.get(factor.name) or factor.reference or levels[0]
            number = both.get(factor.name) if isinstance(factor, LookUp) else None
            category = _Category(factor.name, reference, [level for level in levels if level != reference], number)
            features.setdefault((factor.name, _Category), category if factor.size <= MAX_EFFECTS else None)
        for column in dict.fromkeys(inputs_of(scalar_of(group))):
            assert isinstance(column, NumberColumn)
            if column.name in both:
                continue
            readers.setdefault(column, []).append((span, group))
            features[column.name, _Number] = _Number(column, readers[column])
    return [(name, feature) for (name, _), feature in features.items()]


@np.errstate(invalid="ignore", over="ignore")
def sum_effects(blocks: Iterable[Block], effects: Effects, negative_rate: float) -> Each:
    """The kernel. It returns the rows' counts, and then the sums for each effect.

    Where the rows have labels, negatives that were sampled down count for those left out.
    """
    counts, totals = RowCounts(), Each(None for feature in effects.features for _ in feature.terms)
    for block in blocks:
        if block.label is not None:
            factors = np.where(effects.scorer.classes.indices(block.label) == 0, 1 / negative_rate, 1)
            block = replace(block, sample_weight=factors * (1 if block.sample_weight is None else block.sample_weight))
        rows = effects.scorer.encoder.evaluator(block)
        counts += RowCounts.of(block) + RowCounts(faults=failures(rows, effects.scorer.checks))
        if block.n_rows and not counts.faults:
            scores = _Scores(effects, rows)
            totals += Each(sums for feature in effects.features for sums in feature.sums(scores))
    return Each([counts, *totals])
