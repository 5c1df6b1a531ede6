"""A model in Spark SQL: its columns are encoded, summed into margins, and turned into an outcome."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from sparklr.data.arrays import CROSS, MISSING
from sparklr.data.spec import Hashed
from sparklr.data.spelling import NO_BREAK_SPACES
from sparklr.errors import InputError, listing
from sparklr.export.spellings import ASCII_TWINS, all_spellings, spellings, usual_spellings
from sparklr.export.sql_text import NAN, array, column, double, labels, let, string, total
from sparklr.model.column_types import OF_KIND, SQL_NAMES, ColumnType, accepted_types
from sparklr.model.fitted import FittedModel
from sparklr.model.scorer import Scorer
from sparklr.terms.base import CategoryTerms, NumberTerms, VectorTerms

MARK = "/* sparklr model, format 1 */"
MAX_COEFFICIENTS = 200_000
# Beyond this many levels, only the composed and the decomposed spelling of each is listed.
_FULLY_SPELLED = 1_000


def expression(fitted: FittedModel) -> str:
    """One expression over the raw columns, whose value is a struct of prediction and probability."""
    scorer = fitted.scorer
    for feature in scorer.spec.vectors:
        if isinstance(feature, Hashed):
            raise InputError(
                f"SQL cannot express this model: it has no function that hashes {listing(feature.columns)} as "
                "sparklr does. Train without `hash`, or score with sparklr."
            )
    widths = (terms.width if isinstance(terms, VectorTerms) else terms.size for terms in scorer.encoder.terms)
    if (count := sum(widths) * len(scorer.coef)) > MAX_COEFFICIENTS:
        raise InputError(
            f"SQL cannot express this model: Spark could not plan its {count:,} coefficients; the limit is "
            f"{MAX_COEFFICIENTS:,}. Export it to onnx, or score with sparklr."
        )
    encoded = encode(scorer, fitted.read_spec.kinds, column, "row_.")
    fields = ",\n".join(f"'{name}', {value}" for name, value in encoded.values.items())
    scored = let("margin_", encoded.margin, "\n" + outcome(scorer, "margin_"))
    row = f"case\n{_type_checks(fitted)}else named_struct(\n{fields}\n) end"
    return MARK + "\n" + let("row_", row, "\n" + scored) + "\n"


def _type_checks(fitted: FittedModel) -> str:
    """Return branches that fail on a column of the wrong type. Spark decides them once, when it plans the query."""
    branches = []
    for name, accepted in accepted_types(fitted).items():
        # A level is spelled by its kind in training, so a column cannot be of another here.
        types = accepted & OF_KIND[fitted.read_spec.kinds.get(name, "numeric")]
        words = [word for kind in sorted(types) for word in SQL_NAMES[kind]]
        pattern = f"^({'|'.join([*words, *SQL_NAMES[ColumnType.NULL]])})(?![a-z])"
        complaint = string(f"Column {name} should be as in training: {', '.join(words)}.")
        branches.append(f"when typeof({column(name)}) not rlike '{pattern}' then raise_error({complaint})\n")
    return "".join(branches)


@dataclass(frozen=True)
class Encoded:
    """In two steps, so that what every class uses is computed once."""

    values: dict[str, str]  # made from the raw columns
    margin: str  # made from the values: a double if the model is binary, and else an array
    unseen: dict[str, str]  # for each category, a condition on the values


def encode(scorer: Scorer, kinds: Mapping[str, str], raw: Callable[[str], str], prefix: str) -> Encoded:
    """``raw`` gives the SQL of a column, and a value is referred to by its name after ``prefix``."""
    values: dict[str, str] = {}
    unseen: dict[str, str] = {}

    def named(value: str) -> str:
        values[name := f"v{len(values)}"] = value
        return prefix + name

    encoder, coef = scorer.encoder, scorer.coef
    addends = [list(map(double, coef[:, 0]))]  # each has one expression for each row of coef
    for start, number in encoder.placed(NumberTerms):
        given = [_number(raw(name)) for name in number.feature.columns]
        imputed = [f"nanvl({value}, {double(mean)})" for value, mean in zip(given, number.factor_means, strict=False)]
        factors = " * ".join(imputed or given)
        parts = [f"nanvl({factors}, {double(number.mean)})", f"if(isnan({factors}), 1D, 0D)"][: number.size]
        for index, value in enumerate(map(named, parts), start):
            addends.append([f"{double(slope)} * {value}" for slope in coef[:, index]])
    places = []  # of each category: the SQL of a row's place among its levels, and their count
    for spare, (start, category) in enumerate(encoder.placed(CategoryTerms), encoder.starts[-1]):
        found, times = named(_level_index(category, kinds, raw)), ""
        places.append((found, category.size))
        unseen[category.feature.name] = f"{found} = {category.size}"
        if category.feature.times is not None:
            times = " * " + named(f"nanvl({_number(raw(category.feature.times))}, {double(category.mean)})")
        table = coef[:, [*range(start, start + category.size), spare]]
        addends.append([f"{array(map(double, row))}[{found}]{times}" for row in table])
    for index, pairs in scorer.unseen_pairs.items():
        (found, size), sides = places[index], [places[side] for side in pairs.sides]
        for table, (own, own_size), (other, other_size) in zip(pairs.tables, sides, sides[::-1], strict=True):
            entry = f"{own} + if({other} = {other_size}, {own_size + 1}, 0)"
            addends.append([f"if({found} = {size}, {array(map(double, row))}[{entry}], 0D)" for row in table])
    for start, vector in encoder.placed(VectorTerms):
        value = named(_array(vector, raw(vector.feature.name)))
        addends.append([_dot(value, row) for row in by_position(coef, start, vector)])
    if scorer.offset is not None:
        addends.append([named(_number(raw(scorer.offset)))] * len(coef))
    if not scorer.imputes and scorer.scalar_columns:
        gaps = (missing(raw(name), kinds[name] == "numeric") for name in scorer.scalar_columns)
        addends.append([named(total([f"if({gap}, {NAN}, 0D)" for gap in gaps]))] * len(coef))
    margins = [total(terms) for terms in zip(*addends, strict=True)]
    return Encoded(values, margins[0] if scorer.family == "binary" else array(margins), unseen)


def missing(value: str, numeric: bool) -> str:
    return f"isnan({_number(value)})" if numeric else f"{value} is null"


def by_position(coef: np.ndarray, start: int, terms: VectorTerms) -> np.ndarray:
    """A vector's coefficients, with 0 at the positions that training never saw."""
    spread = np.zeros((len(coef), terms.width))
    spread[:, terms.positions()] = coef[:, start : start + terms.size]
    return spread


def outcome(scorer: Scorer, margin: str) -> str:
    """The struct of prediction and probability. ``margin`` is repeated, so it should be a name."""
    names = labels(scorer.classes)
    if scorer.family == "binary":
        # To Spark, NaN is larger than infinity.
        finite = f"abs({margin}) < double('inf')"
        negative, positive = f"1D / (1D + exp({margin}))", f"1D / (1D + exp(-{margin}))"
        prediction = f"if({finite}, {_either(scorer, positive, names)}, null)"
        return _struct(prediction, f"if({finite}, array({negative}, {positive}), null)")
    logits = margin
    if scorer.family == "ovr":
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


def _array(terms: VectorTerms, value: str) -> str:
    complaint = string(f"Column {terms.feature.name!r} should have arrays of {terms.width:,} values.")
    return f"if(array_size({value}) != {terms.width}, raise_error({complaint}), cast({value} as array<double>))"


def _dot(value: str, coef: np.ndarray) -> str:
    products = f"zip_with({value}, {array(map(double, coef))}, (x_, b_) -> x_ * b_)"
    return f"coalesce(aggregate({products}, 0D, (a_, x_) -> a_ + x_), {NAN})"


def _level_index(terms: CategoryTerms, kinds: Mapping[str, str], raw: Callable[[str], str]) -> str:
    """The level's place among those of training, or their count if it is new."""
    keys, exact = terms.feature.keys, terms.feature.exact
    spellers = [_SPELLERS.get(kinds[key], (_text_value if exact else _respaced_text, string)) for key in keys]
    value = _crossed(
        [f"coalesce({spell(raw(key))}, '{MISSING}')" for key, (spell, _) in zip(keys, spellers, strict=True)]
    )

    def literal(parts: Sequence[str]) -> str:
        pairs = zip(parts, spellers, strict=True)
        return _crossed([string(part) if part == MISSING else spell(part) for part, (_, spell) in pairs])

    listed = [(index, terms.split(level)) for index, level in enumerate(terms.levels)]
    if not exact:
        # These go last, so that only rows with a rare spelling or a new level are compared with them.
        spell = spellings if terms.size <= _FULLY_SPELLED else usual_spellings
        listed += [(index, list(other)) for index, parts in listed for other in list(product(*map(spell, parts)))[1:]]
    # The position counts from 1, and is 0 for a value that is absent.
    position = f"int(array_position({array(literal(parts) for _, parts in listed)}, {value}))"
    if len(listed) == terms.size:
        return f"pmod({position} - 1, {terms.size + 1})"
    return f"{array([str(terms.size), *(str(index) for index, _ in listed)])}[{position}]"


def lists_every_spelling(terms: CategoryTerms) -> bool:
    """Whether SQL finds a level however it is composed, as the NumPy scorer does."""
    if terms.feature.exact:
        return True
    return terms.size <= _FULLY_SPELLED and all(map(all_spellings, terms.levels))


def _crossed(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"concat({parts[0]}, {string(CROSS)}, {parts[1]})"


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


def _time_value(value: str) -> str:
    # An instant is spelled in UTC, whatever the session's zone.
    micros = f"unix_micros(cast({value} as timestamp))"
    in_utc = f"timestamp_ntz'1970-01-01 00:00:00' + {micros} * interval '0.000001' second"
    return f"if(typeof({value}) = 'timestamp', string({in_utc}), string({value}))"


def _time_level(level: str) -> str:
    return string(level.rstrip("0").rstrip(".") if "." in level else level)


# Java and Arrow spell fractions and times differently. For each kind of column: how to spell its value, and a
# level from training, so that the two are equal just when they are to the NumPy scorer.
_SPELLERS: dict[str, tuple[Callable[[str], str], Callable[[str], str]]] = {
    "numeric": (_number_value, _number_level),
    "a date or time": (_time_value, _time_level),
}
