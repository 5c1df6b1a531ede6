"""From the settings and a table's schema to the model's terms, and to the part that each other column plays."""

import math
import re
from functools import partial
from itertools import combinations_with_replacement

from sparklr.data.inputs import EntriesColumn, HashedColumns, HashedEntries, LevelColumn, NumberColumn, VectorColumn
from sparklr.data.kinds import ENTRY_KINDS, LEVEL_KINDS
from sparklr.errors import InputError, keyword, listing
from sparklr.formula import MAX_TERMS, parse
from sparklr.settings.training import FitSettings
from sparklr.tables.base import CATEGORICAL, ROW_LABELS, Kind, Table, words_in
from sparklr.terms.base import Term
from sparklr.terms.category import Category
from sparklr.terms.entries import Entries
from sparklr.terms.fitting import inputs_for
from sparklr.terms.hashed import Hashed
from sparklr.terms.interaction import Interaction
from sparklr.terms.number import Number
from sparklr.terms.shrunk import smoothed
from sparklr.terms.vector import Vector
from sparklr.workflows.data.formula import formula_terms, mentioned
from sparklr.workflows.data.guards import is_named_as_id

_SKIPPED = (Kind.TIME, Kind.OTHER, *ENTRY_KINDS)
# The names that pandas, PyArrow and readr make up for row labels that had none.
_ROW_LABEL_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")


def may_be_text(settings: FitSettings, column: str) -> bool:
    """Return whether a column that does not read as numbers or dates can stay text, because it is not used as them."""

    def among(*names: str | None) -> bool:
        return column.casefold() in (name.casefold() for name in names if name)

    if among(
        *mentioned(settings.formula, as_levels=True),
        *settings.categorical,
        *settings.hash,
        *settings.exclude,
        settings.id,
        settings.cluster,
    ):
        return True
    if among(settings.time):
        return False
    if among(*words_in(settings.time or "")):
        return True
    if not settings.names_every_feature:
        return bool(_ROW_LABEL_NAME.fullmatch(column))
    # SQL that compares a column with a number would cast its text, and take 4.418 for a decimal.
    name = re.escape(column)
    compared = rf"(?i)(?<!\w){name}`?\s*([-+*/<>=!]+|between)\s*[-.\d]|\d\s*[-+*/<>=!]+\s*`?{name}(?!\w)"
    in_sql = any(re.search(compared, sql or "") for sql in (settings.label, settings.where))
    features = settings.features or mentioned(settings.formula)
    return not (in_sql or among(*features, settings.label, settings.weight, settings.trials, settings.offset))


def with_roles(selection: Table, settings: FitSettings) -> Table:
    """Add the expressions, and check the type of each column that has a role."""
    for role in ("label", "time", "id", "cluster"):
        if (text := getattr(settings, role)) is not None:
            selection = selection.with_expression(text, role)
    named = (*(settings.features or ()), *mentioned(settings.formula), settings.label)
    selection = selection.with_fields(named)
    allowed = {
        "label": LEVEL_KINDS,
        "id": LEVEL_KINDS,
        "cluster": LEVEL_KINDS,
        "time": (Kind.TIME, Kind.TEXT),
        "weight": (Kind.NUMBER,),
        "offset": (Kind.NUMBER,),
    }
    for role, kinds in allowed.items():
        if (name := getattr(settings, role)) is not None and selection.kind(name, f"{role} column") not in kinds:
            hint = " Give an expression such as timestamp_seconds(column) or make_date(year, month, day)."
            raise InputError(
                f"The {role} column {name!r} is {selection.sql_type(name)}, "
                f"but should be {' or '.join(kinds)}.{hint * (role == 'time')}"
            )
    return selection


def choose_terms(selection: Table, settings: FitSettings, notes: list[str]) -> tuple[Term, ...]:
    if settings.formula is None:
        terms = _listed_terms(selection, settings, notes)
    else:
        formula = parse(settings.formula)
        others = _columns(selection, settings, set(), notes) if formula.has_dot else []
        terms = formula_terms(formula, selection, partial(_term, selection), others, settings.hash_bits)
        if selection.spelling(settings.label) in (name for each in inputs_for(terms) for name in each.columns):
            raise InputError(f"The label {settings.label!r} cannot also be a feature.")
    numbers = [term.value.name for term in terms if isinstance(term, Number) and isinstance(term.value, NumberColumn)]
    if ids := [name for name in numbers if is_named_as_id(name)]:
        flags = (
            f"add {keyword('categorical', [*settings.categorical, *ids])} or {keyword('hash', [*settings.hash, *ids])}"
        )
        fix = flags if settings.formula is None else f"write C({ids[0]}) or random({ids[0]})"
        notes.append(f"Fitted {listing(ids)} as a quantity, with one slope. For an effect of each id, {fix}.")
    return tuple(dict.fromkeys(smoothed(terms) if settings.smooth else terms))


def _listed_terms(selection: Table, settings: FitSettings, notes: list[str]) -> list[Term]:
    categorical, hashed = (_spelled(selection, settings, name) for name in ("categorical", "hash"))
    columns = _columns(selection, settings, set(categorical + hashed), notes)
    for name, listed in (("categorical", categorical), ("hash", hashed)):
        if outside := [column for column in listed if column not in columns]:
            raise InputError(f"`{name}` names {listing(outside)}, which is not among the features. Add it to them.")
    by_column = {name: _term(selection, name, name in categorical or name in hashed) for name in columns}
    plain = {name: term for name, term in by_column.items() if name not in hashed}
    derived = _products([term for term in plain.values() if isinstance(term, Number)], settings.degree)
    derived += [_interaction(pair, plain) for pair in settings.interactions]
    # An array or a map has buckets of its own.
    nested = [name for name in hashed if isinstance(by_column[name], Entries)]
    derived += [Hashed(HashedEntries((name,), settings.hash_bits, (True,))) for name in nested]
    if single := sorted(set(hashed) - set(nested)):
        derived.append(Hashed(HashedColumns(tuple(single), settings.hash_bits)))
    return [*plain.values(), *derived]


def _spelled(selection: Table, settings: FitSettings, setting: str) -> list[str]:
    """Return the columns that a setting lists, as the table spells them."""
    names = getattr(settings, setting) or ()
    return list(dict.fromkeys(selection.feature_name(name, f"`{setting}` column") for name in names))


def _columns(selection: Table, settings: FitSettings, as_levels: set[str], notes: list[str]) -> list[str]:
    left_out = set(_spelled(selection, settings, "exclude"))
    if settings.features is not None:
        columns = [name for name in _spelled(selection, settings, "features") if name not in left_out]
        if selection.spelling(settings.label) in columns:
            raise InputError(f"The label {settings.label!r} cannot also be a feature.")
    else:
        roles = settings.label, settings.weight, settings.trials, settings.offset, settings.time, settings.id
        for role in (*roles, settings.cluster):
            left_out.update([] if role is None else selection.sources(role))
        columns = [name for name in selection.names if name not in left_out]
        if row_labels := [name for name in _row_labels(selection) if name in columns and name not in as_levels]:
            notes.append(f"Skipped {listing(row_labels)}: pandas' index and R's row names are not features.")
        columns = [name for name in columns if name not in row_labels]
        skipped = [name for name in columns if selection.kind(name) in _SKIPPED and name not in as_levels]
        if skipped:
            notes.append(f"Skipped {listing(skipped)}: dates, times and nested columns are features only if named.")
        columns = [name for name in columns if name not in skipped]
    if not columns:
        raise InputError(f"No column is left to be a feature. The data's columns are {listing(selection.names)}.")
    return columns


def _row_labels(selection: Table) -> list[str]:
    """Return the columns that hold pandas' unnamed index or R's row names."""
    names = selection.names
    marked = {name for position, name in enumerate(names) if ROW_LABELS in selection.marks(position)}
    labels = [name for name in names if name in marked or _ROW_LABEL_NAME.fullmatch(name)]
    # Spark's own CSV reader gives this name to a blank header, but also to the first column of a file with none.
    numbered = [name for name in names if re.fullmatch(r"_c\d+", name)]
    return list(dict.fromkeys(labels + numbered)) if numbered == names[:1] == ["_c0"] and len(names) > 2 else labels


def _term(selection: Table, column: str, as_levels: bool = False) -> Term:
    kind = selection.kind(column)
    as_levels = as_levels or (kind in LEVEL_KINDS and CATEGORICAL in selection.marks(selection.position(column)))
    if kind in (Kind.TEXT, Kind.BOOLEAN) or (as_levels and kind in LEVEL_KINDS):
        return Category(LevelColumn(column, numeric=kind is Kind.NUMBER))
    if kind in ENTRY_KINDS:
        return Entries(EntriesColumn(column, numbers=kind is Kind.NAMED_NUMBERS))
    if as_levels:
        raise InputError(f"Column {column!r} is {kind}, so it has no levels to list or hash.")
    if kind is Kind.NUMBER:
        return Number(NumberColumn(column))
    if kind is Kind.VECTOR:
        return Vector(VectorColumn(column))
    fix = (
        f"Name its fields, as in {column}.field" if selection.sql_type(column).startswith("struct") else "Leave it out"
    )
    if kind is Kind.TIME:
        fix = f"Use weekday({column}) or the like in a `formula`, or list it in `categorical`"
    raise InputError(f"Column {column!r} is {kind}. {fix}.")


def _products(numbers: list[Term], degree: int) -> list[Term]:
    if degree == 1:
        return []
    if not numbers:
        raise InputError("The setting `degree` has no effect: it applies to numeric columns, and there are none.")
    if (count := math.comb(len(numbers) + degree, degree) - 1) > MAX_TERMS:
        raise InputError(
            f"Degree {degree} of {len(numbers)} numeric columns makes {count:,} terms; the limit is "
            f"{MAX_TERMS:,}. Lower `degree`, or list the products that matter in `interactions`."
        )
    powers = range(2, degree + 1)
    return [Interaction(factors) for power in powers for factors in combinations_with_replacement(numbers, power)]


def _interaction(pair: str, plain: dict[str, Term]) -> Term:
    choices = {name: term for name, term in plain.items() if term.interacts}
    by_name = {name.casefold(): term for name, term in choices.items()}
    # A column's name may itself hold a colon.
    cuts = [(pair[:at].casefold(), pair[at + 1 :].casefold()) for at, char in enumerate(pair) if char == ":"]
    sides = next(([by_name[a], by_name[b]] for a, b in cuts if a in by_name and b in by_name), None)
    if sides is None:
        raise InputError(
            f"The interaction {pair!r} should be two features joined by a colon, neither hashed nor a vector. "
            f"The choices are {listing(choices)}."
        )
    if sides[0] == sides[1] and isinstance(sides[0], Category):
        raise InputError(f"The interaction {pair!r} crosses a category with itself.")
    # Numbers go last, in the order that `degree` would use, so that the same product is never made twice.
    numbers = sorted((side for side in sides if isinstance(side, Number)), key=list(choices.values()).index)
    return Interaction((*(side for side in sides if isinstance(side, Category)), *numbers))
