"""Differences in how two models are defined: the label, its classes and weights, and the columns."""

from collections.abc import Collection, Iterator, Mapping

from sparklr.errors import listing
from sparklr.model.fitted import FittedModel

# "balanced", or the weight of each class that does not have 1.
ClassWeight = str | Mapping[str, float]
_MOST_RETYPED = 50


def same_label(champion: FittedModel, challenger: FittedModel) -> bool:
    return _label(champion) == _label(challenger)


def _label(fitted: FittedModel) -> str:
    label, trials = " ".join(fitted.read_spec.label.split()), fitted.read_spec.trials
    return repr(label) if trials is None else f"{label!r} out of {trials.column!r}"


def same_outcome(champion: FittedModel, challenger: FittedModel) -> bool:
    """Whether the two models' label rates are comparable: same label, classes and sampling of negatives."""
    same_classes = set(champion.scorer.classes.texts) == set(challenger.scorer.classes.texts)
    same_sampling = champion.read_spec.negative_rate == challenger.read_spec.negative_rate
    return same_label(champion, challenger) and same_classes and same_sampling


def definition_changes(
    champion: FittedModel, challenger: FittedModel, weights_before: ClassWeight | None, weights_now: ClassWeight
) -> Iterator[str]:
    """Describe the changes in what a probability means. ``weights_before`` is None if it was not recorded."""
    if not same_label(champion, challenger):
        yield f"The label was {_label(champion)}, and is now {_label(challenger)}."
    old, new = champion.scorer.classes, challenger.scorer.classes
    if old.texts != new.texts and set(old.texts) == set(new.texts):
        if len(new) == 2:
            yield f"The positive class was {old.values[1]!r}, and is now {new.values[1]!r}."
        else:
            yield f"The classes were in the order {listing(old.values)}, and are now {listing(new.values)}."
    if weights_before is not None and weights_before != weights_now:
        yield f"`class_weight` was {weights_before or 'unset'}, and is now {weights_now or 'unset'}."
    if (before := champion.read_spec.negative_rate) != (now := challenger.read_spec.negative_rate):
        yield f"`negative_rate` was {before:g}, and is now {now:g}, which multiplies the odds by {now / before:.3g}."


def schema_changes(
    champion: FittedModel, challenger: FittedModel, before: dict[str, str], now: dict[str, str]
) -> Iterator[str]:
    """Describe the changes in the table's columns, whose types are ``before`` and ``now``, and in the model's."""
    yield from _added_and_dropped(before, now, "The table has new columns:", "The table has lost columns:")
    for name in [name for name in now if before.get(name, now[name]) != now[name]][:_MOST_RETYPED]:
        yield f"Column {name!r} was {before[name]}, and is now {now[name]}."
    yield from definition_changes(champion, challenger, None, {})
    old, new = (fitted.scorer.spec.feature_columns for fitted in (champion, challenger))
    yield from _added_and_dropped(
        old, new, "The challenger has new features:", "The challenger goes without the features"
    )


def _added_and_dropped(before: Collection[str], now: Collection[str], added: str, dropped: str) -> Iterator[str]:
    for opening, these, others in ((added, now, before), (dropped, before, now)):
        if names := [name for name in these if name not in others]:
            yield f"{opening} {listing(names)}."
