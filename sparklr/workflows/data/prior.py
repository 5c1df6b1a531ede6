"""Whether a model can be a job's prior, and which of a table's rows it has not seen."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sparklr.data.aggregator import Blocks
from sparklr.data.block import Block, training_blocks
from sparklr.data.packing import aged
from sparklr.data.spec import ModelSpec, Span, Split
from sparklr.data.statistics import Statistics
from sparklr.errors import InputError, listing
from sparklr.glm.prior import Earlier, TooFewNewRows, UnusablePrior
from sparklr.model.fitted import FittedModel
from sparklr.settings.training import FitSettings
from sparklr.tables.base import Table
from sparklr.terms.ops import inputs_of
from sparklr.workflows.data.binding import check_columns
from sparklr.workflows.data.holdout import as_text, choose_split, without_holdout

_OF_ROWS = ("label", "weight", "trials", "offset", "class_weight", "multiclass", "intercept")
_OF_TERMS = ("formula", "categorical", "hash", "hash_bits", "degree", "interactions", "smooth")


def definition(settings: FitSettings) -> tuple[tuple[str, str], ...]:
    """Return the settings that say what a model's coefficients mean, each in one spelling."""

    def spelled(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key).casefold(): each for key, each in value.items()}
        if isinstance(value, tuple):
            return sorted(set(map(spelled, value)))
        return " ".join(value.split()) if isinstance(value, str) else value

    values = {name: spelled(getattr(settings, name)) for name in (*_OF_ROWS, *_OF_TERMS)}
    return tuple((name, json.dumps(value, sort_keys=True, ensure_ascii=False)) for name, value in values.items())


def check_prior(model: FittedModel, settings: FitSettings) -> None:
    """A job that names no features takes the prior's terms. One that names them must name the same."""
    if model.posterior is None:
        raise UnusablePrior(
            "The prior has no precision: an older sparklr saved it, or `sparklr.ml` fitted it. Fit it again, or "
            "start from its coefficients with `warm_start`."
        )
    before, names_terms = dict(model.posterior.definition), settings.features or settings.formula
    for name, now in definition(settings):
        compared = name in _OF_ROWS or names_terms or settings.given(name)
        if compared and before.get(name, now).replace(" ", "") != now.replace(" ", ""):
            old, new = (json.loads(text) for text in (before[name], now))
            old, new = ("unset" if value in (None, []) else repr(value) for value in (old, new))
            raise UnusablePrior(f"The prior's `{name}` is {old}, and this job's is {new}. They must be the same.")
    columns, left_out = model.scorer.spec.feature_columns, {name.casefold() for name in settings.exclude}
    wanted = {name.casefold() for name in settings.features or columns} - left_out
    if wanted != {name.casefold() for name in columns}:
        raise UnusablePrior(f"The prior's features are {listing(columns, 20)}, and this job's must be the same.")


def with_columns_of(model: FittedModel, table: Table) -> Table:
    try:
        return check_columns(model, table)
    except InputError as error:
        raise UnusablePrior(*error.args) from None


def with_inputs_of(model: FittedModel, spec: ModelSpec) -> ModelSpec:
    encoder = model.scorer.encoder
    limited = {each.name for term in encoder.terms if term.penalty is None for each in inputs_of(term)}
    unlimited = frozenset(each.name for each in encoder.inputs) - limited
    return replace(spec, inputs=encoder.inputs, dense_width=encoder.spec.dense_width, unlimited=unlimited)


def end_of(model: FittedModel) -> float | None:
    """Return the time before which a model has seen every row, if it was trained by time."""
    split = model.read_spec.split
    return split.train.end if split is not None and split.by == "time" else None


def split_after(model: FittedModel, table: Table, settings: FitSettings, whole: bool) -> tuple[Table, Split | None]:
    """Training starts where the prior's ended, whatever `window` says, so that no row is skipped or counted twice."""
    start, before = end_of(model), model.read_spec.split
    if start is not None and before is not None and settings.time is None:
        with suppress(InputError):
            # A table that lacks the prior's time is taken to have only new rows.
            table = table.with_expression(before.column, "time")
        if table.has(before.column):
            if settings.id is not None:
                raise UnusablePrior(f"The prior ends at a time in {before.column!r}, so hold out by `time`, not `id`.")
            settings, whole = settings.model_copy(update={"time": before.column}), True
    split = choose_split(table, settings, start)
    split = without_holdout(split) if split and whole else split
    if split is None or split.by == "id" or start is None or before is None:
        return table, split
    if split.column.casefold() != before.column.casefold():
        raise UnusablePrior(f"The prior's `time` is {before.column!r}, and this job's is {split.column!r}.")
    assert split.train.end is not None
    if split.train.end <= start:
        raise TooFewNewRows(
            f"The prior has seen every row before {as_text(start)}, and the training rows end at "
            f"{as_text(split.train.end)}, so none is new.{' Try a shorter `holdout`.' * split.holds_out}"
        )
    return table, replace(split, train=Span(start, split.train.end))


def aged_to(
    model: FittedModel, blocks: Blocks, spec: ModelSpec, statistics: Statistics, settings: FitSettings, notes: list[str]
) -> Earlier:
    """Refuse rows that cannot follow the prior's, and age it to their end."""
    classes, texts = model.scorer.classes, statistics.labels.values.to_pylist()
    found = {text: classes.find(text) for text in texts}
    if unknown := [text for text, index in found.items() if index is None]:
        raise UnusablePrior(f"The label has classes that the prior never saw: {listing(unknown)}.")
    if lacking := [value for index, value in enumerate(classes.values) if index not in found.values()]:
        raise TooFewNewRows(f"No new training row has the label {listing(lacking)}. Wait for more rows.")
    assert model.posterior is not None
    end = end_of(model)
    if spec.split is None or spec.split.by == "id" or end is None:
        if model.posterior.digest == str(blocks.fingerprint):
            raise TooFewNewRows("The prior was fitted to these very rows, which would count twice. Give only new ones.")
        if spec.split is not None and spec.split.by == "time":
            notes.append(
                "The prior was not trained by `time`, so every row is taken as new. Any that it saw count twice."
            )
        if spec.half_life is None:
            return Earlier(model)
    assert spec.split is not None and spec.split.train.end is not None
    # An incremental run's gate finds missing rows, which saves this pass.
    earliest = end if end is not None and settings.makes_a_prior else min(blocks.aggregate(_earliest))
    before, held = model.read_spec.split, model.result.holdout_metrics
    if end is not None and held and before and before.holdout.end and earliest >= before.holdout.end:
        notes.append(
            f"The prior held out {held.rows:,} rows from {as_text(end)} on. This table lacks them, so the model has "
            "not seen them."
        )
    age = spec.split.train.end - (earliest if end is None else end)
    return Earlier(model, 1.0 if spec.half_life is None else float(aged(age, spec.half_life)))


def _earliest(blocks: Iterable[Block]) -> list[float]:
    return sorted(float(block.position.min()) for block in training_blocks(blocks) if block.position is not None)[:1]
