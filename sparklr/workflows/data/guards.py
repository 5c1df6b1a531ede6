"""Refusing data that would give a worthless model, before the first step."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import MISSING
from sparklr.data.levels import NUMBER, WHOLE_NUMBER
from sparklr.data.spec import ModelSpec
from sparklr.data.statistics import MAX_LEVELS, Statistics
from sparklr.errors import InputError, keyword, listing
from sparklr.settings.training import FitSettings
from sparklr.tables.base import NAMED_INDEX, Table
from sparklr.workflows.data.formula import mentioned

# Numbers are only taken for ids on the strength of their name, since any spread of values may be real.
_OWNERS = "user|cust|customer|client|account|member|patient|item|product|order|session"
_ID_NAME = re.compile(rf"(?i:(.*[\W_])?(({_OWNERS})?id|key|uuid))|.*[a-z](Id|ID)")
_ROW_NAME = re.compile(r"(?i)row([\W_]?(names?|num|number|no))?|index|idx|level_0")
_FIRST_COLUMN = re.compile(r"(?i)_c0|v1")  # as Spark and R name it, whatever it holds
_RESET_INDEX = ("index", "level_0")
_FEWEST_IDS = 20
_WHOLE = ("tinyint", "smallint", "int", "bigint")


def is_named_as_id(column: str) -> bool:
    return bool(_ID_NAME.fullmatch(column))


def refuse_ids(selection: Table, settings: FitSettings, spec: ModelSpec, statistics: Statistics, counted: bool) -> None:
    """Refuse ids and row numbers among the features that nobody asked for by name, and decimals held as text.

    With ``counted``, a row stands for as many observations as its weight.
    """
    as_levels = *settings.categorical, *mentioned(settings.formula, as_levels=True)
    rows, asked = statistics.row_counts.rows, {selection.feature_name(name) for name in as_levels}
    scarcely_repeated = {
        feature.name: levels.values
        for feature, levels in zip(spec.categories, statistics.categories, strict=True)
        if feature.name not in asked
        and len(levels.values) >= _FEWEST_IDS
        and len(levels.values) > np.sort(levels.weight if counted else levels.rows)[:-1].sum() / 2
    }
    _refuse_decimals_as_text(scarcely_repeated, settings)
    if settings.names_every_feature:
        return
    variances = statistics.numbers.moments.squares / statistics.numbers.moments.weight.clip(1e-300)
    suspects = set(scarcely_repeated) | {
        number.name
        for number, variance in zip(spec.numbers, variances, strict=True)
        if _is_numeric_id(selection, number.name, variance, rows)
    }
    suspects -= set(map(selection.feature_name, mentioned(settings.formula)))
    if ids := [name for name in spec.feature_columns if name in suspects]:
        if settings.formula is not None:
            raise InputError(
                f"The formula's dot includes {listing(ids, 20)}, which a model would only memorise. "
                f"Write `- {ids[0]}`, or `random({ids[0]})` too if the same ids recur."
            )
        slope = " In `features` alone, a number gets one slope, which suits only a quantity."
        raise InputError(
            f"{listing(ids, 20)} {'looks like an id' if len(ids) == 1 else 'look like ids'}, which a model would "
            f"only memorise. Add {keyword('exclude', [*settings.exclude, *ids])}. If the same ids recur and each "
            f"should have its own effect, add {keyword('categorical', [*settings.categorical, *ids])} instead, or "
            f"{keyword('hash', [*settings.hash, *ids])} for more than {MAX_LEVELS:,} of them."
            + slope
            * any(number.name in suspects for number in spec.numbers)
        )


def _is_numeric_id(selection: Table, name: str, variance: float, rows: int) -> bool:
    whole = selection.sql_type(name) in _WHOLE
    # reset_index puts the old index first. Its values repeat after a concat, but outnumber those of any rating.
    if name in _RESET_INDEX and whole and selection.position(name) == 0 and variance > _FEWEST_IDS**2 / 12:
        return True
    # Distinct whole numbers vary at least as much as 1, 2, ..., n do, and more once some rows are left out.
    spread = variance / (rows**2 / 12)
    if rows < _FEWEST_IDS or not spread > 0.9:
        return False
    counts = _ROW_NAME.fullmatch(name) or (_FIRST_COLUMN.fullmatch(name) and spread < 1.1)
    # One missing id makes floats of them all in pandas, so an id may be of any type.
    return bool(whole and (counts or NAMED_INDEX in selection.marks(selection.position(name)))) or is_named_as_id(name)


def _refuse_decimals_as_text(levels: Mapping[str, pa.Array], settings: FitSettings) -> None:
    """Refuse measurements that arrived as text, which would get a term for nearly every row."""
    for name, values in levels.items():
        texts = [text.strip() for text in values[:1000].to_pylist() if text not in (MISSING, "")]
        if all(map(NUMBER.fullmatch, texts)) and not all(map(WHOLE_NUMBER.fullmatch, texts)):
            raise InputError(
                f"Column {name!r} holds numbers as text, such as {texts[0]!r}. Cast it to a number, or in JSON "
                f"write it without quotes. If they are codes, "
                f"add {keyword('categorical', [*settings.categorical, name])}."
            )


def too_many_levels(columns: Sequence[str], settings: FitSettings) -> InputError:
    if settings.formula is not None:
        return InputError(f"{listing(columns)} has more than {MAX_LEVELS:,} levels. Put it in random() or hash().")
    return InputError(
        f"{listing(columns)} has more than {MAX_LEVELS:,} levels. Add {keyword('hash', [*settings.hash, *columns])} "
        f"to hash it, or {keyword('exclude', [*settings.exclude, *columns])} if it is an id."
    )
