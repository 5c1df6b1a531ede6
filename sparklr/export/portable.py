"""The operations in SQL that means the same in every engine but Spark, whose own is in `export.sql`.

Engines disagree on NaN, and PostgreSQL fails on a product that overflows or rounds to 0. So what is missing is null
here, and no product leaves the range of a double: a row whose margin would is given a null one, as NumPy gives NaN.
"""

import math
import re
import sys
from collections.abc import Sequence
from itertools import count

import numpy as np

from sparklr.data.arrays import MISSING
from sparklr.data.inputs import LevelColumn, NumberColumn, TimePart, VectorColumn
from sparklr.data.kinds import Kind
from sparklr.export.engines import Engine
from sparklr.export.entries import Entries, boolean_text
from sparklr.export.spellings import listed_spellings
from sparklr.export.sql_text import total
from sparklr.model.fitted import FittedModel
from sparklr.terms import ops

LARGEST = sys.float_info.max
MOST_CHARACTERS = 1_000_000  # of a query that sqlglot rewrites; few warehouses take a longer one
_NEGLIGIBLE = 1e-300
_STEEPEST = 700.0  # exp() of this, and of its negative, is still a double
_VALUES_PER_STAGE = 1_000  # PostgreSQL allows 1,664
_REFERENCE = re.compile(r"\bsparklr_(\d+)_\d")


class Lowering:
    """``prediction`` and ``probabilities`` mean something only within `if_scorable`, and that within `wrapped`."""

    def __init__(self, fitted: FittedModel, engine: Engine, labels: Sequence[str]) -> None:
        self._engine, self._read_spec, self._double = engine, fitted.read_spec, engine.double
        self._stages: list[dict[str, str]] = []
        self._known: dict[object, str] = {}
        self._faults: list[str] = []  # a row for which any of these is true has no score
        self._entries = Entries(engine, fitted.read_spec, self._raw, self._named)
        self._scorer = scorer = fitted.scorer
        addends = scorer.addends()
        # The margins are kept divided by this power of two, so that no sum or difference of them can overflow.
        n_terms = 2 + sum(group.width if isinstance(group, ops.Positions) else 1 for group, _ in addends)
        self._scale = 2.0 ** (n_terms.bit_length() + 1)
        parts = [list(map(self._double, scorer.coef[:, 0] / self._scale))]
        parts += [part for group, coef in addends for part in self._parts(group, coef / self._scale)]
        if scorer.offset is not None:
            parts.append([self._times(1 / self._scale, self._scalar(NumberColumn(scorer.offset)))] * len(scorer.coef))
        self._faults += [self._is_invalid(check) for check in scorer.checks]
        for name in () if scorer.imputes else scorer.scalar_columns:
            is_number = self._read_spec.kinds[name] == Kind.NUMBER
            self._faults.append(f"{engine.number(self._raw(name)) if is_number else self._raw(name)} IS NULL")
        margins = [self._named(total(terms)) for terms in zip(*parts, strict=True)]
        self._finite = " AND ".join(f"ABS({margin}) <= {self._double(LARGEST / self._scale)}" for margin in margins)
        logits = list(map(self._logit, margins))
        self.probabilities = self._probabilities(logits)
        self.prediction = self._prediction(logits, labels)

    def if_scorable(self, output: str) -> str:
        faults = "".join(f"WHEN {fault} THEN NULL " for fault in dict.fromkeys(self._faults))
        return f"CASE {faults}WHEN {self._finite} THEN {output} END"

    def wrapped(self, body: str) -> str:
        return self._engine.staged(self._stages, body) if self._stages else body

    def _named(self, value: str) -> str:
        """Return a name for a value, in the first stage after all that it refers to; or the value, if need be."""
        if not self._engine.subqueries:
            check_length(self._engine, value)
            return f"({value})"
        if value not in self._known:
            # A level that looks like a reference can only make the stage a later one.
            earlier = (int(stage) for stage in _REFERENCE.findall(value))
            first = min(max(earlier, default=-1) + 1, len(self._stages))
            stage = next(at for at in count(first) if len(self._stage(at)) < _VALUES_PER_STAGE)
            self._stages[stage][name := f"sparklr_{stage}_{len(self._stages[stage])}"] = value
            self._known[value] = name
        return self._known[value]

    def _stage(self, at: int) -> dict[str, str]:
        self._stages += [{}] * (at == len(self._stages))
        return self._stages[at]

    def _raw(self, name: str) -> str:
        # Each column is named at the outset, so that only the first stage reads the outer row.
        column = self._engine.column(self._read_spec.fields.get(name, [name]))
        if name in self._scorer.float32_levels and self._engine.composes:
            column = f"CAST({column} AS REAL)"  # the level 0.1 may arrive as the double 0.10000000149
        return self._named(column) if self._engine.subqueries else column

    def _scalar(self, op: ops.Scalar) -> str:
        if op not in self._known:
            self._known[op] = self._named(self._new_scalar(op))
        return self._known[op]

    def _new_scalar(self, op: ops.Scalar) -> str:
        double = self._double
        match op:
            case NumberColumn(name):
                value = self._engine.number(self._raw(name))
                self._faults.append(f"ABS({self._named(value)}) > {double(LARGEST)}")
                return value
            case ops.Function("clip", inner, (low, high)):
                return self._clipped(self._scalar(inner), low, high)
            case ops.Function("minus", inner, (constant,)):
                return f"{self._scalar(inner)} - {double(constant)}"
            case ops.Function(function, inner):
                value, (bound, inclusive) = self._scalar(inner), ops.DOMAINS[function]
                near_zero = f"CASE WHEN ABS({value}) < 1e-5 THEN {value} * (1 - {self._times(0.5, value)})"
                result = {
                    "log": f"LN({value})",
                    "log1p": f"{near_zero} ELSE LN(1 + {value}) END",
                    "sqrt": f"SQRT({value})",
                }[function]
                return f"CASE WHEN {value} {'>=' if inclusive else '>'} {double(bound)} THEN {result} END"
            case ops.IsInvalid():
                return self._flag(self._is_invalid(op))
            case ops.Impute(inner, fill):
                return f"COALESCE({self._scalar(inner)}, {double(fill)})"
            case ops.IsMissing(inner):
                return self._flag(f"{self._scalar(inner)} IS NULL")
            case ops.Multiply((first, *others)):
                value = self._scalar(first)
                for other in others:
                    value = self._product(value, self._scalar(other))
                return value
            case ops.IsUnseen(index):
                return self._flag(f"{self._index(index)} = {index.size}")
        raise AssertionError(op)

    def _flag(self, condition: str) -> str:
        return f"CASE WHEN {condition} THEN {self._double(1)} ELSE {self._double(0)} END"

    def _is_invalid(self, op: ops.IsInvalid) -> str:
        value = self._scalar(op.value)
        below = "" if op.bound is None else f" OR {value} {'<' if op.inclusive else '<='} {self._double(op.bound)}"
        return f"(ABS({value}) > {self._double(LARGEST)}{below})"

    def _clipped(self, value: str, low: float, high: float) -> str:
        """Some engines' GREATEST skips nulls, and others' does not."""
        least, most = self._double(low), self._double(high)
        return f"CASE WHEN {value} < {least} THEN {least} WHEN {value} > {most} THEN {most} ELSE {value} END"

    def _times(self, constant: float, value: str) -> str:
        """Return a term of a margin, which is null if it would overflow once it is scaled back."""
        double, size = self._double, abs(float(constant))
        most = min(LARGEST / self._scale / size, LARGEST) if size else LARGEST
        least = _NEGLIGIBLE / size if size else 0
        return (
            f"CASE WHEN ABS({value}) < {double(max(least, _NEGLIGIBLE))} THEN 0 "
            f"WHEN ABS({value}) <= {double(most)} THEN {double(constant)} * {value} END"
        )

    def _product(self, one: str, other: str, most: float = LARGEST) -> str:
        size = self._named(f"LN(NULLIF(ABS({one}), 0)) + LN(NULLIF(ABS({other}), 0))")
        self._faults.append(overflows := f"{size} > {self._double(math.log(most) - 1e-12)}")
        return self._named(f"CASE WHEN {overflows} OR {size} < {-_STEEPEST} THEN 0 ELSE {one} * {other} END")

    def _index(self, op: ops.Index) -> str:
        if op not in self._known:
            self._known[op] = self._named(self._new_index(op))
        return self._known[op]

    def _new_index(self, op: ops.Index) -> str:
        match op:
            case ops.Bucket(_, scalar, edges, places):
                value, outcomes = self._scalar(scalar), list(map(str, places))
                return f"CASE WHEN {value} IS NULL THEN {outcomes[-1]} ELSE {self._search(value, edges, outcomes)} END"
            case ops.Cross(factors, keys):
                key = f"CAST({self._index(factors[0])} AS BIGINT)"
                for factor, radix in zip(factors[1:], op.radices[1:], strict=True):
                    key = f"({key} * {radix} + {self._index(factor)})"
                return self._engine.place(self._named(key), list(map(str, keys)), range(op.size), op.size)
            case ops.LookUp():
                return self._look_up(op)

    def _search(self, value: str, edges: np.ndarray, outcomes: Sequence[str]) -> str:
        """Return the outcome of the interval that the value lies in. Few engines allow CASE to nest deeply."""
        if not len(edges):
            return outcomes[0]
        step = 1 if len(edges) <= 16 else math.isqrt(len(edges)) + 1
        branches, start = [], 0
        for end in range(step - 1, len(edges), step):
            inner = self._search(value, edges[start:end], outcomes[start:])
            branches.append(f"WHEN {value} < {self._double(edges[end])} THEN {inner}")
            start = end + 1
        return f"CASE {' '.join(branches)} ELSE {self._search(value, edges[start:], outcomes[start:])} END"

    def _look_up(self, op: ops.LookUp) -> str:
        engine, source, levels = self._engine, op.column, op.levels.to_pylist()
        [name] = source.columns
        raw, kind = self._raw(name), self._read_spec.kinds[name]
        if kind == Kind.BOOLEAN:
            return self._text_place(f"COALESCE({boolean_text(raw)}, '{MISSING}')", levels, exact=True)
        if kind == Kind.TEXT:
            text = raw if source.exact else engine.canonical(raw)
            return self._text_place(self._named(f"COALESCE({text}, '{MISSING}')"), levels, source.exact)
        places = {level: place for place, level in enumerate(levels)}
        for_missing = places.pop(MISSING, op.size)
        if kind == Kind.NUMBER:
            value, found = (
                engine.number(raw),
                self._number_place(raw, places, op.size, name in self._scorer.float32_levels),
            )
        else:
            value, literals = self._time_levels(source, raw, list(places))
            found = engine.place(self._named(value), literals, list(places.values()), op.size)
        return f"CASE WHEN {value} IS NULL THEN {for_missing} ELSE {found} END"

    def _text_place(self, text: str, levels: list[str], exact: bool) -> str:
        engine = self._engine
        listed = list(enumerate(levels)) if exact or engine.composes else listed_spellings(levels)
        listed = [(place, level) for place, level in listed if engine.stores_nul or "\0" not in level]
        text = text if engine.collation is None else f"{text} COLLATE {engine.collation}"
        return engine.place(text, [engine.string(x) for _, x in listed], [place for place, _ in listed], len(levels))

    def _number_place(self, raw: str, places: dict[str, int], unseen: int, is_float32: bool) -> str:
        """Ids are compared as they are, since a double would round them."""
        engine, whole = self._engine, {level: at for level, at in places.items() if level.lstrip("-").isdigit()}
        others = {self._double(float(level)): at for level, at in places.items() if level not in whole}
        if is_float32:
            others |= {self._double(float(np.float32(level))): at for level, at in places.items() if level not in whole}
        found = engine.place(raw, list(whole), list(whole.values()), unseen)
        if not others:
            return found
        # Through text, so that a float's 0.1 is a double's 0.1.
        value = self._named(engine.as_double(f"CAST({raw} AS TEXT)" if engine.composes else raw))
        return (
            f"COALESCE(NULLIF({found}, {unseen}), {engine.place(value, list(others), list(others.values()), unseen)})"
        )

    def _time_levels(self, source: LevelColumn | TimePart, raw: str, levels: list[str]) -> tuple[str, list[str]]:
        if isinstance(source, TimePart):
            return f"EXTRACT({source.part.replace('weekday', 'isodow')} FROM {self._engine.in_utc(raw)})", levels
        kind = "TIMESTAMP" if any(":" in level for level in levels) else "DATE"
        value = self._engine.in_utc(raw) if kind == "TIMESTAMP" else f"CAST({raw} AS DATE)"
        return value, [f"CAST({self._engine.string(level)} AS {kind})" for level in levels]

    def _parts(self, group: ops.Group, coef: np.ndarray) -> list[list[str]]:
        """Return the group's parts of the margin, each with its SQL for every output."""
        engine = self._engine
        match group:
            case ops.Value(_, scalar):
                return [[self._times(slope, self._scalar(scalar)) for slope in coef[:, 0]]]
            case ops.Indicators(index, _, slope):
                picked = [engine.pick(row, self._index(index)) for row in coef.tolist()]
                if slope is None:
                    return [picked]
                value = self._scalar(slope.value)
                return [[self._product(self._named(each), value, LARGEST / self._scale) for each in picked]]
            case ops.Interpolate(_, scalar, knots):
                value = self._named(self._clipped(self._scalar(scalar), knots[0], knots[-1]))
                return [[self._curve(value, knots, row) for row in coef]]
            case ops.Named(source, levels):
                side, names = self._entries.side(source.name), levels.to_pylist()

                def weighted(row: list[float]) -> str:
                    return side(lambda key, x: f"{engine.pick([*row, 0], self._text_place(key, names, False))} * {x}")

                return [list(map(weighted, coef.tolist()))]
            case ops.Positions(VectorColumn(name), width):
                complaint = f"Column {name!r} should have arrays of {width:,} values."
                items = self._named(engine.sized(self._raw(name), width, complaint))
                by_position = enumerate(group.by_position(coef).T, 1)
                return [[self._times(c, engine.as_double(f"{items}[{at}]")) for c in row] for at, row in by_position]
            case ops.Positions():
                return [self._entries.hashed(group, coef)]

    def _curve(self, value: str, knots: np.ndarray, heights: np.ndarray) -> str:
        slopes = np.diff(heights) / np.diff(knots)
        slopes[np.abs(slopes) < 1e-150] = 0
        # A value this near to 0 would make a product round to 0.
        value = self._named(f"CASE WHEN ABS({value}) < 1e-150 THEN 0 ELSE {value} END")
        lines = [
            f"{self._double(height)} + {self._double(slope)} * ({value} - {self._double(knot)})"
            for height, slope, knot in zip(heights, slopes, knots, strict=False)
        ]
        return self._search(value, knots[1:-1], lines)

    def _logit(self, margin: str) -> str:
        """Return the logarithm of a class's probability, but for a constant."""
        if not self._scorer.family.sigmoid_first:
            return margin
        rest = f"LN(1 + {self._exp(f'-ABS({margin})')}) / {self._double(self._scale)}"
        return self._named(f"LEAST({margin}, 0) - {rest}")

    def _probabilities(self, logits: list[str]) -> list[str]:
        if self._scorer.family.one_output:
            return [self._named(f"1 / (1 + {self._exp(sign + logits[0])})") for sign in ("", "-")]
        if not self._engine.subqueries:
            # Where values are spelled out at each use, this has the fewest uses.
            others = ([x for at, x in enumerate(logits) if at != own] for own in range(len(logits)))
            odds = ([self._exp(f"{x} - {own}") for x in rest] for own, rest in zip(logits, others, strict=True))
            return [self._named(f"1 / (1 + {total(each)})") for each in odds]
        top = self._named(f"GREATEST({', '.join(logits)})")
        shares = [self._exp(f"{logit} - {top}") for logit in logits]
        whole = self._named(total(shares))
        return [self._named(f"{share} / {whole}") for share in shares]

    def _exp(self, scaled: str) -> str:
        limit, double = _STEEPEST / self._scale, self._double
        return self._named(f"EXP(GREATEST(LEAST({scaled}, {double(limit)}), {double(-limit)}) * {double(self._scale)})")

    def _prediction(self, logits: list[str], labels: Sequence[str]) -> str:
        cutoff, shares = self._double(self._scorer.cutoff), self.probabilities
        if len(labels) == 2:
            return f"CASE WHEN {shares[1]} >= {cutoff} THEN {labels[1]} ELSE {labels[0]} END"
        branches = " ".join(f"WHEN {logit} THEN {label}" for logit, label in zip(logits, labels, strict=True))
        best = f"CASE GREATEST({', '.join(logits)}) {branches} END"
        return f"CASE WHEN GREATEST({', '.join(shares)}) >= {cutoff} THEN {best} END" if self._scorer.cutoff else best


def check_length(engine: Engine, text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise engine.refusal(
            f"too many terms or classes to spell out in {MOST_CHARACTERS:,} characters",
            "Score with sparklr and load the scores, or export it for spark, duckdb or postgres.",
        )
