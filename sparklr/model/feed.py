"""What scoring counted, and whether those counts show that the data is broken."""

import logging
from collections import Counter
from dataclasses import dataclass, field

from sparklr.model.fitted import FittedModel

log = logging.getLogger(__name__)

# The shares of the rows from which a fault stops `score`, and above which any scorer warns of it.
BROKEN, SUSPECT = 0.95, 0.5
# A few rows may all have new levels by chance.
FEWEST_ROWS = 10
_CHANCE = 1e-3


@dataclass
class Counts:
    rows: int = 0
    unscorable: int = 0
    withheld: int = 0  # scored, but with no class that reaches the threshold
    unseen: Counter[str] = field(default_factory=Counter)  # category -> rows with a level new to the model
    imputed: Counter[str] = field(default_factory=Counter)  # column -> missing values

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{name: count + getattr(other, name) for name, count in vars(self).items()})


def faults(fitted: FittedModel, counts: Counts, share: float) -> list[str]:
    """Return a sentence for each thing that is wrong with more than ``share`` of the rows."""
    if not counts.rows:
        return ["The data has no rows."]

    def rows(count: int) -> str:
        return f"{count:,} of {counts.rows:,} rows"

    messages = {}
    for name, count in counts.imputed.items():
        if count > share * counts.rows and _emptier_than_in_training(fitted, name, count, counts.rows, share):
            messages[name] = f"Column {name!r} is missing in {rows(count)}, unlike in training."
    # A cross of two columns is left out, since new pairs of known levels are ordinary.
    for name in fitted.scorer.encoder.main_effects:
        if counts.rows >= FEWEST_ROWS and (count := counts.unseen[name]) > share * counts.rows:
            messages.setdefault(name, f"Most rows have a level of {name!r} that the model never saw: {rows(count)}.")
    unscorable = counts.unscorable > share * counts.rows
    return [*messages.values(), *[f"There is no score for {rows(counts.unscorable)}."] * unscorable]


def warn_of_faults(fitted: FittedModel, counts: Counts) -> None:
    for fault in faults(fitted, counts, SUSPECT):
        log.warning("%s", fault)


def _emptier_than_in_training(fitted: FittedModel, name: str, count: int, n_rows: int, share: float) -> bool:
    if any(name in each.columns for each in fitted.scorer.spec.vectors):
        # Training does not count the missing values of a hashed or nested column, which may always have been sparse.
        return count == n_rows >= FEWEST_ROWS
    before = fitted.result.data.imputed.get(name, 0) / fitted.result.rows
    return n_rows - count < (1 - share) * (1 - before) * n_rows and before**n_rows < _CHANCE
