"""Sums that tie each feature to the label, by which two fits can tell that their labels were on the same rows."""

from collections.abc import Sequence

import numpy as np

from sparklr.data.block import Block
from sparklr.data.hashing import hash_text
from sparklr.data.inputs import Input
from sparklr.model.scorer import Scorer


def label_sums(block: Block, scorer: Scorer, label: np.ndarray) -> np.ndarray:
    """Return a sum for each of the ``summed_names``. ``label`` has the rows' class indices."""
    # Classes go by their text, so that which one is positive does not matter.
    marks = np.sqrt(1 + np.argsort(np.argsort(scorer.classes.texts))).take(label)
    if block.sample_weight is not None:
        marks *= block.sample_weight
    numbers = marks @ (np.nan_to_num(block.numbers) if block.n_missing.any() else block.numbers)
    categories = [
        np.bincount(coded.codes, marks, len(coded.levels)) @ (hash_text(coded.levels) / 2.0**64)
        for coded in block.categories
    ]
    vectors = [marks @ (each.part.matrix @ np.ones(len(each.part.columns))) for each in block.vectors]
    return np.concatenate([numbers, categories, vectors])


def summed_names(scorer: Scorer) -> list[str]:
    spec = scorer.spec
    kinds: dict[str, Sequence[Input]] = {"number": spec.numbers, "category": spec.categories, "vector": spec.vectors}
    return [f"{kind} {each.name}" for kind, inputs in kinds.items() for each in inputs]
