"""The settings that decide what a probability means. Whoever reads the scores relies on them."""

from collections.abc import Iterator, Mapping

from sparklr.errors import listing
from sparklr.model.fitted import FittedModel

# "balanced", or the weight of each class that does not have 1.
ClassWeight = str | Mapping[str, float]


def same_label(champion: FittedModel, challenger: FittedModel) -> bool:
    return _label(champion) == _label(challenger)


def _label(fitted: FittedModel) -> str:
    label, trials = " ".join(fitted.read_spec.label.split()), fitted.read_spec.trials
    return repr(label) if trials is None else f"{label!r} out of {trials.column!r}"


def same_outcome(champion: FittedModel, challenger: FittedModel) -> bool:
    """Whether the label's counts in the champion's rows say anything about the challenger's."""
    same_classes = set(champion.scorer.classes.texts) == set(challenger.scorer.classes.texts)
    same_sampling = champion.read_spec.negative_rate == challenger.read_spec.negative_rate
    return same_label(champion, challenger) and same_classes and same_sampling


def meaning_changes(
    champion: FittedModel, challenger: FittedModel, weights_before: ClassWeight | None, weights_now: ClassWeight
) -> Iterator[str]:
    """``weights_before`` is None if the champion did not record them."""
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
