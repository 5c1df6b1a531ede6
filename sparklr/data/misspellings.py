"""Levels and labels that the training rows spell in more than one way."""

import unicodedata
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparklr.data.levels import refuse_other_encodings
from sparklr.data.spec import ModelSpec
from sparklr.data.spelling import canonical
from sparklr.data.statistics import MAX_LEVELS, Levels, Statistics

# A spelling looks like a slip when another has this many times its rows. Codes such as "a" and "A" may both be meant.
_TIMES_COMMONER = 5
_MOST_NAMED = 3
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))


def with_merged_labels(statistics: Statistics) -> Statistics:
    """Count labels with one canonical spelling as one, under the spelling that most training rows have.

    Predictions are given in that spelling, so that they equal the labels in the user's table.
    """
    for labels in (statistics.labels, statistics.holdout_labels):
        refuse_other_encodings(labels.values, "The label")
    texts, commonest = statistics.labels.values.to_pylist(), dict[str, str]()
    for _, text in sorted(zip(-statistics.labels.rows, texts, strict=True)):
        commonest.setdefault(canonical(text), text)

    def merged(labels: Levels) -> Levels:
        spelled = [commonest.get(canonical(text), text) for text in labels.values.to_pylist()]
        if spelled == labels.values.to_pylist():
            return labels
        return Levels.none() + replace(labels, values=pa.array(spelled, pa.string()))

    return replace(statistics, labels=merged(statistics.labels), holdout_labels=merged(statistics.holdout_labels))


def misspelling_notes(spec: ModelSpec, statistics: Statistics) -> list[str]:
    """Name the rare levels and labels that differ from a common one only in case, accents or spacing."""
    columns = {
        category.name: levels
        for category, levels in zip(spec.categories, statistics.categories, strict=True)
        if not category.numeric and len(levels.values) <= MAX_LEVELS
    }
    notes = []
    for name, levels in (columns | {str(spec.label): statistics.labels}).items():
        if slips := _slips(levels):
            more = f", and {len(slips) - _MOST_NAMED:,} more" if len(slips) > _MOST_NAMED else ""
            notes.append(
                f"Column {name!r} has {'; '.join(slips[:_MOST_NAMED])}{more}. "
                "They are fitted apart; if they mean the same, spell them alike."
            )
    return notes


def _slips(levels: Levels) -> list[str]:
    texts, rows = levels.values.to_pylist(), levels.rows.astype(np.int64).tolist()
    usual: dict[str, int] = {}
    slips = []
    for index in sorted(range(len(texts)), key=lambda index: (-rows[index], texts[index])):
        common = usual.setdefault(_folded(texts[index]), index)
        if common != index and rows[common] >= _TIMES_COMMONER * rows[index]:
            count = f"{rows[index]:,} row{'s' * (rows[index] > 1)}"
            slips.append(f"{texts[index]!r} in {count} beside {texts[common]!r} in {rows[common]:,}")
    return slips


def _folded(text: str) -> str:
    if not text.isascii():
        # Only the accents of Latin, Greek and Cyrillic go. In other scripts, marks are vowels and tones.
        letters = unicodedata.normalize("NFKD", text.translate(_INVISIBLE))
        text = "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")
    return " ".join(text.casefold().split())
