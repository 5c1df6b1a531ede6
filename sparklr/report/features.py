"""A model by feature: a line for each, and under it the few rows to show of what may be millions.

No Python value is handed to Arrow here: Arrow would import pandas to look at it, and `show` would wait for that.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sparklr.errors import listing
from sparklr.model.outline import Curve, Outlined, TermOutline
from sparklr.model.result import Feature
from sparklr.report import cells, facts

Z_95 = 1.959963984540054
_CURVE_QUANTILES = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)


@dataclass(frozen=True)
class Row:
    """A coefficient, a reference level, or a point of a curve. Its interval is that of its odds ratio."""

    label: str  # the class
    term: str
    estimate: float | None = None
    std_error: float | None = None
    z: float | None = None
    p_value: float | None = None
    odds_ratio: float | None = None
    interval: tuple[float, float] | None = None
    share: float | None = None
    scale: float = 1.0  # the term's standard deviation
    is_reference: bool = False
    is_separated: bool = False  # its odds ratio is 0 or infinite, whatever a penalty made of it

    @property
    def ratio_cell(self) -> str:
        return "1" if self.is_reference else "separated" if self.is_separated else cells.ratio(self.odds_ratio)

    @property
    def ratio_text(self) -> str:
        return f"{self.ratio_cell} ({cells.interval(self.interval)})" if self.interval else self.ratio_cell


@dataclass(frozen=True)
class FeatureView:
    term: TermOutline
    test: Feature | None  # the joint test, if it has one
    rows: list[Row]
    strongest: Row | None  # of those that are no reference
    n_coefficients: int  # that could be listed, apart from a curve's
    n_listed: int
    n_zeros: int
    deviation: float | None  # of a random effect

    @property
    def name(self) -> str:
        return self.term.name

    @property
    def notes(self) -> list[str]:
        """What its rows are against, and which are left out."""
        notes = [f"Reference: {' and '.join(self.term.against)}."] * bool(self.term.against)
        notes += ["The curve is against the average training row."] * bool(self.term.curves)
        if self.term.curve_rows and (shown := len({row.label for row in self.rows})) < len(self.term.curves):
            notes.append(f"The {shown:,} strongest of {len(self.term.curves):,} classes.")
        if self.deviation is not None:
            notes.append(f"Shrunk towards 0, with a standard deviation of {cells.number(self.deviation, 3)}.")
        elif self.term.kind == "levels" and not self.term.against:
            notes.append("No level is a reference, so compare them with each other.")
        notes += self.caveats
        if self.n_listed < self.n_coefficients:
            notes.append(f"The {self.n_listed:,} largest of {self.n_coefficients:,}.")
            notes += [f"Exactly zero: {self.n_zeros:,}."] * bool(self.n_zeros)
        return notes

    @property
    def separated(self) -> list[str]:
        return list(dict.fromkeys(row.term for row in self.rows if row.is_separated))

    @property
    def caveats(self) -> list[str]:
        """What keeps its odds ratios from being read as they stand."""
        notes = []
        if names := self.term.interactions:
            notes.append(f"Its effect also depends on {listing(names, 2)}.")
        if names := self.separated:
            notes.append(f"Separated, so without a finite estimate: {listing(names, 2)}.")
        return notes

    def effect(self, by_class: bool) -> str:
        """Say in a few words what the feature does to the odds."""
        term, row = self.term, self.strongest
        n_levels = term.n_rows + bool(term.reference and not term.reference.has_row)
        size = cells.counted(n_levels, "level" if term.kind == "levels" and term.variable else "coefficient")
        if self.deviation is not None:
            return f"{size}, standard deviation {cells.number(self.deviation, 3)}"
        if term.kind == "numbers" and term.curves and self.separated:
            return "a curve, separated"
        if term.curves:
            effects = [curve.effect[index] for curve in term.curves for index in _typical_points(curve)]
            return f"a curve, from {cells.interval((_exp(min(effects)), _exp(max(effects))))}"
        of_class = f"{row.label}: " if row and by_class else ""
        if row and term.kind == "numbers" and row.term == term.name:
            return f"{of_class}{row.ratio_text}{' per unit' * (not row.is_separated)}"
        if not (row and term.reference):
            return size
        contrast = f"for {self.short(row.term)} against {self.short(term.reference.term)}"
        if n_levels == 2:
            return f"{of_class}{row.ratio_text} {contrast}"
        return f"{size}; {of_class}{row.ratio_cell} {contrast}"

    def short(self, name: str) -> str:
        """A row's name without its category's."""
        return name.removeprefix(f"{self.term.variable}=") if self.term.kind == "levels" else name


class Features:
    """``most`` limits the rows under each feature."""

    def __init__(self, model: Outlined, most: int | None) -> None:
        self._model, self._most, self._separated = model, most, set(model.result.separated)
        table, result, size = model.coefficients, model.result, model.outline.class_rows
        self.by_class = len(result.classes) > 2 or len(table) > size
        self.has_errors = bool(table["std_error"].null_count < len(table))
        self._blocks = [
            table.slice(start, size).append_column("share", model.shares) for start in range(0, len(table), size)
        ]
        # A penalised softmax has rows for the class that the odds ratios are against.
        self._reference_class = (
            table["class"][0].as_py()
            if len(self._blocks) == len(result.classes) and result.reference_class is not None
            else None
        )

    @property
    def notes(self) -> list[str]:
        """What all the odds ratios are against."""
        notes = [facts.baseline_note(self._model.result, len(self._blocks))]
        if any(term.reference and term.reference.has_row for term in self._model.outline.terms):
            notes.append("Odds ratios are against the reference levels, and the penalised estimates are not.")
        return [note for note in notes if note]

    def intercepts(self) -> list[Row]:
        terms = self._model.outline.terms
        listed = terms[0].first_row if terms else self._model.outline.class_rows
        return [_row(values, self._separated) for block in self._blocks for values in block[:listed].to_pylist()]

    def __iter__(self) -> Iterator[FeatureView]:
        """The most important first."""
        terms = self._model.outline.terms
        return map(self.view, sorted(range(len(terms)), key=lambda index: -terms[index].importance))

    def view(self, index: int) -> FeatureView:
        result, term = self._model.result, self._model.outline.terms[index]
        size = term.n_rows - term.curve_rows
        parts = [block.slice(term.first_row + term.curve_rows, size) for block in self._blocks]
        ranked, table = _ranked(parts, term, self._most), pa.concat_tables(parts)
        # By place among the feature's rows, and then by class, the strongest first.
        listed = {
            (number % size, number // size): _row(values, self._separated)
            for number, values in zip(ranked.to_pylist(), table.take(ranked).to_pylist(), strict=True)
        }
        reference = term.reference and term.reference.term
        compared = (row for row in listed.values() if row.term != reference and row.label != self._reference_class)
        rows = self._points(term) + _arranged(listed, term, self.by_class)
        test = result.features[index] if result.features else _single_test(term, list(listed.values()), len(table) == 1)
        return FeatureView(
            term=term,
            test=test if test and test.p_value is not None else None,
            rows=rows,
            strongest=next(compared, None),
            n_coefficients=len(table),
            n_listed=len(listed),
            n_zeros=len(table) - len(pc.indices_nonzero(table["estimate"].combine_chunks())),
            deviation=result.random_effects.get(term.name),
        )

    def _points(self, term: TermOutline) -> list[Row]:
        """Points across the data stand for a curve's coefficients, for as many classes as fit."""
        if not term.curve_rows:
            return []
        curves, indices = term.curves, list(range(len(term.curves[0].x)))
        if self._most is not None:
            indices = _typical_points(curves[0])
            curves = strongest_curves(curves, max(self._most // len(indices), 1))
        x = [curves[0].x[index] for index in indices]
        digits = next((digits for digits in range(4, 17) if len({f"{one:.{digits}g}" for one in x}) == len(x)), 17)
        names = [f"{term.variable} at {float(f'{one:.{digits}g}'):.15g}" for one in x]
        return [_point(curve, index, name) for curve in curves for index, name in zip(indices, names, strict=True)]


def _row(values: dict[str, Any], separated: set[str]) -> Row:
    interval, ratio = None, values["odds_ratio"]
    # Where a ratio is not the estimate's own, the estimate's interval says nothing of it.
    if ratio is not None and values["ci_low"] is not None and math.isclose(ratio, _exp(values["estimate"])):
        interval = _exp(values["ci_low"]), _exp(values["ci_high"])
    statistics = (values[name] for name in ("class", "term", "estimate", "std_error", "z", "p_value"))
    row = Row(*statistics, ratio, interval, values["share"], values["scale"])  # type: ignore[call-arg]
    # Of several classes, a term may be separated in only some, and has errors in the rest.
    if row.term in separated and row.std_error is None:
        return replace(row, odds_ratio=0.0 if ratio is not None and ratio < 1 else math.inf, is_separated=True)
    return row


def _ranked(parts: list[pa.Table], term: TermOutline, most: int | None) -> pa.Array:
    """Number the rows that move the log-odds most over the training rows, the strongest first."""
    effects = []
    for part in parts:
        estimate = part["estimate"]
        if term.kind == "levels":  # against the average row, so that the choice of reference does not matter
            estimate = pc.subtract(estimate, pc.sum(pc.multiply(estimate, part["share"])))
        # Nulls go last, where older Arrows would drop them.
        effects += pc.coalesce(pc.abs(pc.multiply(estimate, part["scale"])), pc.negate(part["scale"])).chunks
    every = pa.chunked_array(effects, pa.float64())
    if most is None or len(every) <= most:
        return pc.array_sort_indices(every, order="descending")
    return pc.top_k_unstable(every, most)


def _arranged(listed: dict[tuple[int, int], Row], term: TermOutline, by_class: bool) -> list[Row]:
    """Put the rows in order, with each level's classes together, and the reference among the levels."""
    rows: dict[tuple[float, int], Row] = dict(listed.items())
    if reference := term.reference:
        own = [key for key in rows if reference.has_row and key[0] == reference.place]
        blank = Row("", reference.term, odds_ratio=1.0, share=reference.share, is_reference=True)
        rows |= {key: replace(rows[key], is_reference=True) for key in own} or {(reference.place - 0.5, 0): blank}
    if term.ordered or term.kind in ("numbers", "curve") or (by_class and term.kind == "levels"):
        return [row for _, row in sorted(rows.items())]
    if term.kind == "levels":
        return sorted(rows.values(), key=lambda row: -(math.inf if row.odds_ratio is None else row.odds_ratio))
    return list(rows.values())


def _single_test(term: TermOutline, rows: list[Row], alone: bool) -> Feature | None:
    """A model that saved no joint tests still has one for each feature of one coefficient."""
    if not alone or rows[0].z is None:
        return None
    return Feature(term.name, term.importance, 1, rows[0].z ** 2, rows[0].p_value, term.first_row, 1)


def strongest_curves(curves: Sequence[Curve], most: int) -> list[Curve]:
    ranked = sorted(range(len(curves)), key=lambda index: min(curves[index].effect) - max(curves[index].effect))
    return [curves[index] for index in sorted(ranked[:most])]


def _typical_points(curve: Curve) -> list[int]:
    reached = list(accumulate(curve.shares or [1.0] * len(curve.x)))
    return sorted({bisect_left(reached, quantile * reached[-1]) for quantile in _CURVE_QUANTILES})


def _point(curve: Curve, index: int, name: str) -> Row:
    effect, error = curve.effect[index], curve.std_error[index] if curve.std_error else None
    interval = None if error is None else (_exp(effect - Z_95 * error), _exp(effect + Z_95 * error))
    return Row(curve.label, name, effect, error, odds_ratio=_exp(effect), interval=interval)


def _exp(value: float) -> float:
    return math.exp(value) if value < 709 else math.inf
