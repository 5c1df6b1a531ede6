"""A model in Spark SQL: its columns are encoded, summed into margins, and turned into an outcome."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sparklr.data.arrays import MISSING
from sparklr.data.inputs import HashedInput, LevelColumn, LevelInput, NumberColumn, TimePart
from sparklr.data.kinds import Kind
from sparklr.data.spelling import NO_BREAK_SPACES
from sparklr.errors import InputError
from sparklr.export.engines import SPARK
from sparklr.export.entries import Entries
from sparklr.export.spellings import ASCII_TWINS, FULLY_SPELLED, all_spellings, listed_spellings
from sparklr.export.sql_text import NAN, array, column, double, in_utc, labels, let, string, time_text, total
from sparklr.model.column_types import OF_KIND, SQL_NAMES, ColumnType, accepted_types
from sparklr.model.fitted import FittedModel, ReadSpec
from sparklr.model.scorer import Scorer
from sparklr.terms.ops import (
    Bucket,
    Cross,
    Function,
    Group,
    Impute,
    Index,
    Indicators,
    Interpolate,
    IsInvalid,
    IsMissing,
    IsUnseen,
    LookUp,
    Multiply,
    Named,
    Positions,
    Scalar,
    Value,
)

MARK = "/* sparklr model, format 1 */"
MAX_COEFFICIENTS = 200_000


def expression(fitted: FittedModel) -> str:
    """Return one expression over the raw columns, whose value is a struct of prediction and probability."""
    scorer = fitted.scorer
    check_size(scorer)
    lowering = Lowering(scorer, fitted.read_spec, partial(_reference, fitted), "row{stage}_.")
    text = let("margin_", lowering.margin, "\n" + outcome(scorer, "margin_"))
    for stage, values in reversed([pair for pair in enumerate(lowering.stages) if pair[1]]):
        row = "named_struct(\n" + ",\n".join(f"'{name}', {value}" for name, value in values.items()) + "\n)"
        text = let(f"row{stage}_", row if stage else f"case\n{_type_checks(fitted)}else {row} end", "\n" + text)
    return f"{MARK}\n{text}\n"


def check_size(scorer: Scorer) -> None:
    spelled_out = (group for _, group in scorer.encoder.groups if not _is_hashed(group))
    widths = (group.width if isinstance(group, Positions) else group.size for group in spelled_out)
    if (count := sum(widths) * len(scorer.coef)) > MAX_COEFFICIENTS:
        raise InputError(
            f"SQL cannot express this model: a query could not be planned with its {count:,} coefficients; the limit "
            f"is {MAX_COEFFICIENTS:,}. Export it to onnx or mlflow, or score with sparklr."
        )


def _is_hashed(group: Group) -> bool:
    return isinstance(group, Positions) and isinstance(group.vector, HashedInput)


def _reference(fitted: FittedModel, name: str) -> str:
    return ".".join(map(column, fitted.read_spec.fields.get(name, [name])))


def _type_checks(fitted: FittedModel) -> str:
    """Return branches that fail on a column of the wrong type. Spark decides them once, when it plans the query."""
    branches = []
    for name, accepted in accepted_types(fitted).items():
        # A level is spelled by its kind in training, so a column cannot be of another here.
        types = accepted & OF_KIND[fitted.read_spec.kinds.get(name, "numeric")]
        words = [word for kind in sorted(types) for word in SQL_NAMES[kind]]
        pattern = f"^({'|'.join([*words, *SQL_NAMES[ColumnType.NULL]])})(?![a-z])"
        complaint = string(f"Column {name} should be as in training: {', '.join(words)}.")
        branches.append(
            f"when typeof({_reference(fitted, name)}) not rlike '{pattern}' then raise_error({complaint})\n"
        )
    return "".join(branches)


class Lowering:
    """The operations in Spark SQL. What the classes share is a named value, and so is computed once."""

    def __init__(self, scorer: Scorer, read_spec: ReadSpec, raw: Callable[[str], str], prefix: str) -> None:
        """``raw`` gives a column's SQL. A value is referred to after ``prefix``, in which {stage} is filled in."""
        raw = partial(_narrowed, raw, scorer.float32_levels)
        self._kinds = kinds = read_spec.kinds
        self._raw, self._prefix = raw, prefix
        self._entries = Entries(SPARK, read_spec, raw, self._named)
        self._indices: dict[Index, str] = {}
        self._n_values = 0
        self.stages: list[dict[str, str]] = [{}]  # the values by name; a stage uses the columns and earlier stages
        n_outputs = len(scorer.coef)
        addends = [list(map(double, scorer.coef[:, 0])), *(self._addend(*addend) for addend in scorer.addends())]
        if scorer.offset is not None:
            addends.append([self._named(_number(raw(scorer.offset)))] * n_outputs)
        if not scorer.imputes and scorer.scalar_columns:
            gaps = (missing(raw(name), kinds[name] == "numeric") for name in scorer.scalar_columns)
            addends.append([self._named(total([f"if({gap}, {NAN}, 0D)" for gap in gaps]))] * n_outputs)
        if checks := [f"if({self._scalar(check)} > 0, {NAN}, 0D)" for check in scorer.checks]:
            addends.append([self._named(total(checks))] * n_outputs)
        margins = [total(terms) for terms in zip(*addends, strict=True)]
        self.margin = margins[0] if scorer.family.one_output else array(margins)

    def is_unseen(self, index: Index) -> str:
        return f"{self._index(index)} = {index.size}"

    def _named(self, value: str, stage: int = 0) -> str:
        self.stages += [{} for _ in range(len(self.stages), stage + 1)]
        self.stages[stage][name := f"v{self._n_values}"] = value
        self._n_values += 1
        return self._prefix.format(stage=stage) + name

    def _scalar(self, op: Scalar) -> str:
        match op:
            case NumberColumn(name):
                return _number(self._raw(name))
            case Function("clip", value, (low, high)):
                # To Spark, NaN is larger than any number, so `least` alone would lose it.
                return f"-greatest(-greatest({self._scalar(value)}, {double(low)}), {double(-high)})"
            case Function("minus", value, (constant,)):
                return f"({self._scalar(value)} - {double(constant)})"
            case Function(function, value):
                return f"coalesce({'ln' if function == 'log' else function}({self._scalar(value)}), {NAN})"
            case IsInvalid(value, bound, inclusive):
                given = self._scalar(value)
                below = "" if bound is None else f" or {given} {'<' if inclusive else '<='} {double(bound)}"
                return f"if(abs({given}) = double('inf'){below}, 1D, 0D)"
            case Impute(value, fill):
                return f"nanvl({self._scalar(value)}, {double(fill)})"
            case IsMissing(value):
                return f"if(isnan({self._scalar(value)}), 1D, 0D)"
            case Multiply(factors):
                return " * ".join(map(self._scalar, factors))
            case IsUnseen(index):
                return f"if({self.is_unseen(index)}, 1D, 0D)"

    def _index(self, op: Index) -> str:
        if op not in self._indices:
            if isinstance(op, Cross):
                key = f"bigint({self._index(op.factors[0])})"
                for factor, radix in zip(op.factors[1:], op.radices[1:], strict=True):
                    key = f"({key} * {radix} + {self._index(factor)})"
                self._indices[op] = self._named(_place([f"{cell}L" for cell in op.keys], key), stage=2)
            elif isinstance(op, Bucket):
                value, places = self._named(self._scalar(op.value)), list(map(str, op.places))
                self._indices[op] = self._named(
                    f"if(isnan({value}), {places[-1]}, {_bisect(value, op.edges, places)})", stage=1
                )
            else:
                self._indices[op] = self._named(_look_up(op, *self._levels(op.column)))
        return self._indices[op]

    def _levels(self, source: LevelInput) -> tuple[str, str]:
        """Return the kind and the SQL of the value whose levels are looked up."""
        if not isinstance(source, TimePart):
            return self._kinds[source.name], self._raw(source.name)
        time = self._raw(source.column)
        clock = f"if(typeof({time}) = 'timestamp', {in_utc(time)}, cast({time} as timestamp_ntz))"
        return "numeric", f"({source.part}({clock}){' + 1' * (source.part == 'weekday')})"

    def _addend(self, group: Group, coef: np.ndarray) -> list[str]:
        """Return the group's part of the margin, for each output."""
        match group:
            case Value(_, scalar):
                value = self._named(self._scalar(scalar))
                return [f"{double(slope)} * {value}" for slope in coef[:, 0]]
            case Indicators(index, _, slope):
                times = "" if slope is None else f" * {self._scalar(slope.value)}"
                return [f"{array(map(double, row))}[{self._index(index)}]{times}" for row in coef]
            case Interpolate(_, scalar, knots):
                value = self._named(f"least(greatest({self._scalar(scalar)}, {double(knots[0])}), {double(knots[-1])})")
                left = self._named(_bisect(value, knots[1:-1], list(map(str, range(len(knots) - 1)))), stage=1)
                along = self._named(
                    f"({value} - {array(map(double, knots))}[{left}]) / {array(map(double, np.diff(knots)))}[{left}]",
                    stage=2,
                )
                return [
                    f"({array(map(double, row))}[{left}] + {array(map(double, np.diff(row)))}[{left}] * {along})"
                    for row in coef
                ]
            case Named(source):
                entries = self._named(_entries(group, self._kinds[source.name], self._raw(source.name)))
                sums = (
                    f"aggregate({entries}, 0D, (a_, e_) -> a_ + {array(map(double, [*row, 0]))}[e_.place] * e_.value)"
                    for row in coef
                )
                return [f"coalesce({each}, 0D)" for each in sums]
            case Positions() if _is_hashed(group):
                return self._entries.hashed(group, coef)
            case Positions():
                value = self._named(_array(group, self._raw(group.vector.name)))
                return [_dot(value, row) for row in group.by_position(coef)]


def missing(value: str, numeric: bool) -> str:
    return f"isnan({_number(value)})" if numeric else f"{value} is null"


def outcome(scorer: Scorer, margin: str) -> str:
    """Return the struct of prediction and probability. ``margin`` is repeated, so it should be a name."""
    names = labels(scorer.classes)
    if scorer.family.one_output:
        # To Spark, NaN is larger than infinity.
        finite = f"abs({margin}) < double('inf')"
        negative, positive = f"1D / (1D + exp({margin}))", f"1D / (1D + exp(-{margin}))"
        prediction = f"if({finite}, {_either(scorer, positive, names)}, null)"
        return _struct(prediction, f"if({finite}, array({negative}, {positive}), null)")
    logits = margin
    if scorer.family.sigmoid_first:
        logits = f"transform({margin}, x_ -> least(x_, 0D) - log1p(exp(-abs(x_))))"
    odds = let("top_", "array_max(logit_)", "transform(logit_, x_ -> exp(x_ - top_))")
    shares = let("odds_", odds, "aggregate(odds_, 0D, (a_, x_) -> a_ + x_, sum_ -> transform(odds_, x_ -> x_ / sum_))")
    probability = f"if(forall({margin}, x_ -> abs(x_) < double('inf')), {let('logit_', logits, shares)}, null)"
    if len(names) == 2:
        prediction = f"if(p_ is null, null, {_either(scorer, 'p_[1]', names)})"
    else:
        best = f"element_at({array(names)}, int(array_position(p_, array_max(p_))))"
        prediction = f"if(array_max(p_) >= {double(scorer.cutoff)}, {best}, null)"
    return let("p_", probability, _struct(prediction, "p_"))


def _either(scorer: Scorer, positive: str, names: list[str]) -> str:
    return f"if({positive} >= {double(scorer.cutoff)}, {names[1]}, {names[0]})"


def _struct(prediction: str, probability: str) -> str:
    return f"named_struct('prediction', {prediction},\n'probability', {probability})"


def _number(value: str) -> str:
    return f"coalesce(double({value}), {NAN})"


def _array(group: Positions, value: str) -> str:
    complaint = string(f"Column {group.vector.name!r} should have arrays of {group.width:,} values.")
    return f"if(array_size({value}) != {group.width}, raise_error({complaint}), cast({value} as array<double>))"


def _dot(value: str, coef: np.ndarray) -> str:
    products = f"zip_with({value}, {array(map(double, coef))}, (x_, b_) -> x_ * b_)"
    return f"coalesce(aggregate({products}, 0D, (a_, x_) -> a_ + x_), {NAN})"


def _narrowed(raw: Callable[[str], str], float32_levels: Sequence[str], name: str) -> str:
    """A level that was a 32-bit float, such as 0.1, may arrive as the double 0.10000000149."""
    return f"float({raw(name)})" if name in float32_levels else raw(name)


def _bisect(value: str, edges: np.ndarray, outcomes: list[str]) -> str:
    """Return the outcome of the interval that the value lies in, by a binary search."""
    if not len(edges):
        return outcomes[0]
    half = len(edges) // 2
    below, above = _bisect(value, edges[:half], outcomes), _bisect(value, edges[half + 1 :], outcomes[half + 1 :])
    return f"if({value} < {double(edges[half])}, {below}, {above})"


def _entries(group: Named, kind: str, raw: str) -> str:
    """Return an array with the place and the value of each of a row's entries."""
    items, name, value = f"filter({raw}, x_ -> x_ is not null)", "x_", "1D"
    if kind != Kind.SET:
        items, name = f"filter(map_entries({raw}), x_ -> x_.value is not null)", "concat(x_.key, '=', x_.value)"
    if kind == Kind.NAMED_NUMBERS:
        name, value = "x_.key", "nanvl(double(x_.value), 0D)"
    place = _look_up(LookUp(LevelColumn(group.column.name), group.levels), Kind.TEXT, name)
    entries = f"transform({items}, x_ -> named_struct('place', {place}, 'value', {value}))"
    return f"array_distinct({entries})" if kind == Kind.SET else entries


def _place(listed: list[str], value: str) -> str:
    """Return the value's place in the list, or the list's length. Spark counts from 1, and gives 0 for neither."""
    return f"pmod(int(array_position({array(listed)}, {value})) - 1, {len(listed) + 1})"


def _look_up(op: LookUp, kind: str, raw: str) -> str:
    spell_value, spell_level = _SPELLERS.get(kind, (_text_value if op.column.exact else _respaced_text, string))
    levels = op.levels.to_pylist()
    listed = list(enumerate(levels)) if op.column.exact else listed_spellings(levels)
    literals = [string(level) if level == MISSING else spell_level(level) for _, level in listed]
    entry = _place(literals, f"coalesce({spell_value(raw)}, '{MISSING}')")
    return (
        entry if len(listed) == op.size else f"{array([*(str(place) for place, _ in listed), str(op.size)])}[{entry}]"
    )


def lists_every_spelling(op: LookUp) -> bool:
    """Return whether SQL finds a level however it is composed, as the NumPy scorer does."""
    return op.column.exact or (op.size <= FULLY_SPELLED and all(map(all_spellings, op.levels.to_pylist())))


def _text_value(value: str) -> str:
    return f"string({value})"


def _respaced_text(value: str) -> str:
    text, twins = _text_value(value), dict.fromkeys(NO_BREAK_SPACES, " ") | ASCII_TWINS
    trimmed = f"btrim({text}, {string(NO_BREAK_SPACES)})"
    respaced = f"translate({trimmed}, {string(''.join(twins))}, {string(''.join(twins.values()))})"
    return f"if(length({text}) = octet_length({text}), {text}, {respaced})"


def _number_value(value: str) -> str:
    as_decimal, as_bigint = (f"string(try_cast({value} as {kind}))" for kind in ("decimal(38, 0)", "bigint"))
    whole = f"if({value} % 1 = 0, if(typeof({value}) like 'decimal%', {as_decimal}, {as_bigint}), null)"
    # Through text, so that a float's 0.1 is a double's 0.1.
    return f"{whole}, if(isnan({value}), null, string(double(string({value}))))"


def _number_level(level: str) -> str:
    return string(level) if level.lstrip("-").isdigit() else f"string({double(float(level))})"


def _time_level(level: str) -> str:
    return string(level.rstrip("0").rstrip(".") if "." in level else level)


# Java and Arrow spell fractions and times differently. For each kind of column: how to spell its value, and a
# level from training, so that the two are equal just when they are to the NumPy scorer.
_SPELLERS: dict[str, tuple[Callable[[str], str], Callable[[str], str]]] = {
    "numeric": (_number_value, _number_level),
    "a date or time": (time_text, _time_level),
}
