"""From the label's values to the classes of a model."""

from sparklr.data.classes import Classes
from sparklr.data.spec import ModelSpec
from sparklr.data.statistics import Statistics
from sparklr.errors import InputError, keyword, listing
from sparklr.glm.problem import Response

# Pairs whose second member is plainly the event, so that nobody has to name it.
_PLAIN_PAIRS = [
    pair.split("/") for pair in ("0/1", "-1/1", "false/true", "f/t", "no/yes", "n/y", "neg/pos", "negative/positive")
]


def choose_classes(
    statistics: Statistics, spec: ModelSpec, response: Response, sql_type: str, observations: float
) -> Classes:
    texts, rows = statistics.labels.values.to_pylist(), statistics.row_counts.rows
    classes = Classes.sorted(texts, sql_type)
    if len(classes) == 1 and spec.trials:
        raise InputError(f"Every trial is a {'success' if classes.values[0] else 'failure'}. Both are needed.")
    if len(classes) == 1:
        raise InputError(
            f"The label {spec.label!r} has only one class: all {rows:,} rows are {classes.values[0]!r}. "
            "Two or more are needed."
        )
    if any(isinstance(value, float) and abs(value) == float("inf") for value in classes.values):
        raise InputError(f"The label {spec.label!r} has infinite values. Leave them out with `where`.")
    fractions = any(isinstance(value, float) and not value.is_integer() for value in classes.values)
    shares = fractions and all(0 <= float(value) <= 1 for value in classes.values)
    if shares and (spec.weight or len(classes) > 2):
        raise InputError(
            f"The label {spec.label!r} looks continuous, like a share of successes: {listing(classes.values)}. If "
            f"it is one, name the column of trials with `trials`{', in place of `weight`' * bool(spec.weight)}. "
            f"Otherwise make classes of it with an expression, such as {keyword('label', f'{spec.label} > 0.5')}, or "
            f"{keyword('label', f'string({spec.label})')} for a class of each value."
        )
    if (fractions and len(classes) > min(10, max(observations / 3, 2))) or len(classes) > max(20, observations / 5):
        middle = classes.values[len(classes) // 2]
        raise InputError(
            f"The label {spec.label!r} looks continuous: it has {len(classes):,} distinct values in {rows:,} "
            f"rows. Make classes of it with an expression, such as {keyword('label', f'{spec.label} > {middle!r}')}."
        )
    if unknown := set(statistics.holdout_labels.values.to_pylist()) - set(texts):
        raise InputError(
            f"The holdout has labels that no training row has: {listing(sorted(unknown))}. "
            "Change the holdout, or leave them out with `where`."
        )
    return _with_positive(classes, spec, response)


def _with_positive(classes: Classes, spec: ModelSpec, response: Response) -> Classes:
    sampled = response.negative_rate != 1
    if len(classes) > 2:
        for name, given in (
            ("positive", response.positive is not None),
            ("offset", spec.offset),
            ("negative_rate", sampled),
        ):
            if given:
                raise InputError(
                    f"`{name}` needs two classes, but the label has {len(classes)}: {listing(classes.values)}. "
                    f"For one against the rest, use {keyword('label', f'{spec.label} = {classes.values[0]!r}')}."
                )
    if response.positive is None:
        if sampled and [text.casefold() for text in classes.texts] not in _PLAIN_PAIRS:
            raise InputError(
                f"`negative_rate` has to know which class was sampled down, and the labels {listing(classes.values)} "
                "do not say. Set `positive` to the class that was kept in full."
            )
        return classes
    positive = class_index(classes, response.positive, "positive")
    return Classes((classes.values[1 - positive], classes.values[positive]), classes.sql_type)


def class_index(classes: Classes, value: object, setting: str) -> int:
    if (index := classes.find(value)) is None:
        raise InputError(f"`{setting}` names {value!r}, which is not one of the classes: {listing(classes.values)}.")
    return index
