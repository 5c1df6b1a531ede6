"""Working out a model's outline from its operations."""

from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa

from sparklr.data.inputs import NumberColumn
from sparklr.data.spec import Split
from sparklr.model.fitted import FittedModel
from sparklr.model.outline import Curve, Holdout, Outline, Outlined, Reference, TermOutline
from sparklr.model.table import listed_terms, term_rows
from sparklr.terms.base import FittedTerm
from sparklr.terms.ops import Bucket, Group, Impute, Indicators, Interpolate, Multiply, Named, Scalar, Value

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LINE_POINTS = 41


def outlined(fitted: FittedModel) -> Outlined:
    encoder, read = fitted.scorer.encoder, fitted.read_spec
    outliner, rows = Outliner(fitted), term_rows(encoder, fitted.references)
    terms = [outliner.term(index, own) for index, own in enumerate(rows)]
    trials = None if read.trials is None else read.trials.column
    holdout = None if read.split is None else _holdout(read.split)
    columns = outliner.columns
    outline = Outline(read.label, terms, len(columns), trials, read.source, read.filtered, holdout, read.negative_rate)
    return Outlined(fitted.result, fitted.coefficients, outline, pa.array(outliner.shares[columns], from_pandas=True))


def _holdout(split: Split) -> Holdout:
    if split.by == "id":
        return Holdout(split.column, split.holdout.end)
    return Holdout(split.column, None, *map(_moment, (split.train.start, split.holdout.start, split.holdout.end)))


def _moment(microseconds: float | None) -> datetime | None:
    try:
        return None if microseconds is None else _EPOCH + timedelta(microseconds=int(microseconds))
    except OverflowError:  # a window may reach back before the year 1
        return None


class Outliner:
    def __init__(self, fitted: FittedModel) -> None:
        self._fitted, self._encoder = fitted, fitted.scorer.encoder
        self.columns = listed_terms(self._encoder, fitted.references)[1]  # of each of a class's rows in the table
        self._rows = np.full(self._encoder.width, -1)
        self._rows[self.columns] = np.arange(len(self.columns))
        self._deviations = np.zeros(self._encoder.width)
        self._deviations[self.columns] = fitted.coefficients["scale"][: len(self.columns)].to_numpy()
        self.shares = np.full(self._encoder.width, np.nan)
        for span, group in self._encoder.groups:
            if isinstance(group, Indicators) and group.slope is None:
                self.shares[span] = group.shares if fitted.means is None else fitted.means[span]
        # Format 1 does not name its reference levels, but leaves them out of the table.
        self._references = {
            name: group.factors[0].levels[int(hidden[0])].as_py()
            for name, (span, group) in self._encoder.main_effects.items()
            if len(hidden := np.flatnonzero(self._rows[span] < 0))
        } | fitted.references.levels
        self._measured = {feature.name: feature for feature in fitted.result.features}
        self._interactions = defaultdict[str, list[str]](list)
        for term in self._encoder.terms:
            if isinstance(term.groups[0], Value | Indicators) and len(columns := term.columns) > 1:
                for column in columns:
                    self._interactions[column].append(term.name)

    def term(self, index: int, rows: range) -> TermOutline:
        term, span, measured = self._encoder.terms[index], self._encoder.spans[index], self._fitted.result.features
        importance = measured[index].importance if measured else self._importance(span)
        plain = TermOutline(term.name, "positions", rows.start, len(rows), importance)
        if self._interactions and len(term.columns) == 1:
            plain = replace(plain, interactions=self._interactions.get(term.columns[0], []))
        match term.groups:
            case (Value() as first, *others) if any(_is_power(other, first) for other in others):
                variable, curves = self.line(term) or ("", [])
                return replace(plain, kind="numbers", variable=variable, curves=curves)
            case (Value(), *_):
                return replace(plain, kind="numbers")
            case (Interpolate() as curve, *_):
                columns = np.arange(span.start, span.start + curve.size)
                curves = self._curves(columns, curve.knots, np.eye(curve.size), with_shares=True)
                listed, variable = int((self._rows[columns] >= 0).sum()), _name_of(curve.value)
                return replace(plain, kind="curve", variable=variable, curves=curves, curve_rows=listed)
            case (Indicators() as levels, *_):
                return self._levels(plain, levels, span)
            case (Named() as named,):
                return replace(plain, variable=named.column.name)
        return plain

    def _levels(self, plain: TermOutline, group: Indicators, span: slice) -> TermOutline:
        first = group.factors[0]
        # A random effect's levels are compared with 0, which an unseen level scores as.
        compared = [factor.name for factor in group.factors if factor.name in self._references and group.shares.any()]
        outline = replace(
            plain,
            kind="levels" if group.slope is None else "slopes",
            ordered=not group.is_main_effect or isinstance(first, Bucket) or first.column.numeric,
            against=[f"{name}={self._references[name]}" for name in compared],
            variable=first.name if group.is_main_effect else "",
        )
        if not (group.is_main_effect and compared):
            return outline
        place = first.levels.index(self._references[first.name]).as_py()
        column = span.start + place
        reference = Reference(outline.against[0], place, float(self.shares[column]), bool(self._rows[column] >= 0))
        return replace(outline, reference=reference)

    def _importance(self, span: slice) -> float:
        """For a model that did not measure it. Columns are taken to be uncorrelated, unless they are levels."""
        coef, shares = self._fitted.scorer.coef[:, span], self.shares[span]
        if self._fitted.scorer.family.shift_invariant:
            coef = (coef - coef.mean(axis=0)) * np.sqrt(2 * len(coef) / (len(coef) - 1))
        if np.isnan(shares).any():
            return float(np.sqrt(((coef * self._deviations[span]) ** 2).sum(axis=1).mean()))
        return float(np.sqrt(((coef - coef @ shares[:, None]) ** 2 @ shares).mean()))

    def line(self, term: FittedTerm) -> tuple[str, list[Curve]] | None:
        """If the term starts with one number's slope: that number, and the curve of all its powers in the model.

        The curve reaches two standard deviations from the mean, but not beyond the training rows. A polynomial whose
        range is unknown, or whose powers are centred, has none.
        """
        first = term.groups[0]
        if not (isinstance(first, Value) and isinstance(first.value, Impute) and _power(first.value, first.value)):
            return None
        powers = {span.start: _power(group.value, first.value) for span, group in self._encoder.placed(Value)}
        powers = {column: power for column, power in powers.items() if power}
        deviation = self._deviations[self._encoder.values[first.name]] or 1.0
        low, high = first.value.fill - 2 * deviation, first.value.fill + 2 * deviation
        if any(_is_product(group) and not _is_power(group, first) for group in term.groups):
            return None
        measured = self._measured.get(term.name)
        if measured and measured.low is not None and measured.high is not None:
            low, high = max(low, measured.low), min(high, measured.high)
        elif len(powers) > 1:
            return None
        x = np.linspace(low, high, _LINE_POINTS)
        exponents = np.array(list(powers.values()))
        centre = first.value.fill**exponents if self._fitted.means is None else None
        return first.name, self._curves(np.array(list(powers)), x, x[:, None] ** exponents, centre=centre)

    def _curves(
        self,
        columns: np.ndarray,
        x: np.ndarray,
        design: np.ndarray,
        with_shares: bool = False,
        centre: np.ndarray | None = None,
    ) -> list[Curve]:
        """``design`` has a row for each ``x``, with the values there of these columns."""
        fitted, scorer = self._fitted, self._fitted.scorer
        if centre is None:
            centre = np.zeros(len(columns)) if fitted.means is None else fitted.means[columns]
        centred, labels = design - centre, scorer.classes.texts[-len(scorer.coef) :]
        contrasts, curves = np.eye(len(labels)), []
        if scorer.family.shift_invariant:
            contrasts, labels = (contrasts - contrasts[0])[1:], labels[1:]
        for label, contrast in zip(labels, contrasts, strict=True):
            effect = centred @ (contrast @ scorer.coef[:, columns])
            errors = self._errors(contrast, columns, centred)
            curves.append(Curve(label, x.tolist(), effect.tolist(), errors, centre.tolist() if with_shares else None))
        return curves

    def _errors(self, contrast: np.ndarray, columns: np.ndarray, design: np.ndarray) -> list[float] | None:
        if (covariance := self._fitted.covariance) is None:
            return None
        by_class, listed = contrast[int(self._fitted.references.first_class) :], self._rows[columns] >= 0
        used = np.flatnonzero(by_class)
        rows = (used[:, None] * len(self.columns) + self._rows[columns[listed]]).ravel()
        weights = np.kron(by_class[used], design[:, listed])
        # A coefficient that is held at 0, as one knot of each curve is, has no error of its own to give.
        free = self._fitted.coefficients["estimate"].take(rows).to_numpy() != 0
        free |= ~np.isnan(covariance.diagonal()[rows])
        rows, weights = rows[free], weights[:, free]
        variances = ((weights @ covariance[np.ix_(rows, rows)]) * weights).sum(axis=1)
        return np.sqrt(np.maximum(variances, 0)).tolist() if free.any() and np.isfinite(variances).all() else None


def _name_of(value: Scalar) -> str:
    return getattr(value.value if isinstance(value, Impute) else value, "name", "")


def _is_product(group: Group) -> bool:
    return isinstance(group, Value) and isinstance(group.value, Multiply)


def _is_power(group: Group, of: Value) -> bool:
    return isinstance(group, Value) and isinstance(of.value, Impute) and _power(group.value, of.value) > 1


def _power(value: Scalar, base: Impute) -> int:
    """Return the power of the imputed number ``base`` that ``value`` is, or 0 if it is something else."""
    if isinstance(value, Multiply):
        powers = [_power(factor, base) for factor in value.factors]
        return sum(powers) if all(powers) else 0
    if isinstance(value, Impute) and isinstance(value.value, Multiply):  # format 1 imputes the product
        return _power(value.value, base)
    return int(value == base or (isinstance(value, NumberColumn) and value == base.value))
