"""Opening data for a model that is already trained."""

import logging
from collections.abc import Sequence
from typing import Any, TypeVar

from sparklr.errors import InputError, listing
from sparklr.model.column_types import ColumnType, check_types, of_sql
from sparklr.model.fitted import FittedModel
from sparklr.settings.reading import DataSettings
from sparklr.tables.base import Kind, Table
from sparklr.terms.ops import Positions
from sparklr.workflows.opening import open_data

log = logging.getLogger(__name__)

AnyTable = TypeVar("AnyTable", bound=Table)


def open_for(fitted: FittedModel, data: Any, settings: DataSettings, copied: bool = False) -> Table:
    """A text file is read with the types that the model was trained on.

    ``copied`` says that the other columns will be written out, so that keys among them must keep every character.
    """
    kinds = fitted.read_spec.kinds
    numeric, text = ([name for name in kinds if kinds[name] == kind] for kind in (Kind.NUMBER, Kind.TEXT))
    vectors = fitted.scorer.encoder.placed(Positions)
    used = {name.casefold() for name in fitted.scorer.spec.columns}
    # A column of empty cells would otherwise be text.
    booleans = {name: "boolean" for name in kinds if kinds[name] == Kind.BOOLEAN}
    known: dict[str, Any] = {"types": booleans} | ({"width": vectors[0][1].width} if vectors else {})
    return open_data(
        data,
        settings,
        remembered=fitted.read_spec.reading or known,
        numeric=numeric,
        text=text,
        may_be_text=lambda name: name.casefold() not in used,
        levels=_text_levels(fitted),
        copied=copied,
    )


def _text_levels(fitted: FittedModel) -> dict[str, Sequence[str]]:
    """Return the label's classes and each category's levels, where they are text, by the column's folded name."""
    kinds, encoder = fitted.read_spec.kinds, fitted.scorer.encoder
    levels = {op.name.casefold(): op.levels.to_pylist() for op in encoder.look_ups if kinds.get(op.name) == Kind.TEXT}
    classes = [value for value in fitted.scorer.classes.values if isinstance(value, str)]
    return levels | {fitted.read_spec.label.casefold(): classes}


def check_columns(fitted: FittedModel, selection: AnyTable) -> AnyTable:
    """Refuse a table that the model cannot score. Return it with the struct fields that the model reads."""
    spec = fitted.scorer.spec
    selection = selection.with_fields(spec.columns)
    if missing := [name for name in spec.columns if not selection.has(name)]:
        raise InputError(
            f"The data lacks {listing(missing)}, which the model needs. It has {listing(selection.names, 20)}."
        )
    types = {name: _type(selection, name) for name in spec.columns}
    check_types(fitted, types, selection.is_all_missing)
    return selection


def weight_for(fitted: FittedModel, selection: Table, given: str | None) -> str | None:
    """Return the column of weights: the one that is given, or else that of training, if the data has it."""
    weight = given or fitted.read_spec.weight
    if weight is not None and given is None and not selection.has(weight):
        log.warning("The data has no column %r, which weighted the training rows, so each row counts once.", weight)
        return None
    if weight is not None and selection.kind(weight, "weight column") is not Kind.NUMBER:
        raise InputError(f"The weight column {weight!r} should be numeric.")
    return weight


def _type(selection: Table, name: str) -> tuple[ColumnType, str]:
    spelled = selection.sql_type(name)
    return ColumnType.OTHER if selection.kind(name) is Kind.OTHER else of_sql(spelled), spelled
