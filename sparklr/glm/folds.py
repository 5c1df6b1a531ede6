"""How the training rows fall into the folds of cross-validation."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sparklr.data.aggregator import Aggregator
from sparklr.data.block import Block, training_blocks
from sparklr.data.rows import Fold, fold_weights
from sparklr.errors import InputError
from sparklr.glm.dataset import Dataset
from sparklr.terms.encoded import Folding


def choose_folds(dataset: Dataset, count: int) -> tuple[Aggregator, list[Fold]]:
    """Return the rows with their folds. By time, each fold is judged on the period after those that it trains on."""
    split, cuts = dataset.spec.split, None
    if in_time := split is not None and split.by == "time":
        times = np.concatenate(dataset.blocks.aggregate(_sample_times, max(dataset.n_rows // 20_000, 1)))
        cuts = np.quantile(times, np.arange(1, count + 1) / (count + 1), method="higher")
    rows = replace(dataset.encoding, folding=Folding(count, cuts)).applied_to(dataset.blocks)
    weights, every = rows.aggregate(fold_weights, count + 1), [Fold(index + in_time, in_time) for index in range(count)]
    folds = [fold for fold in every if weights[fold.index] and weights[fold.trains_on(np.arange(count + 1))].any()]
    if len(folds) < 2:
        raise InputError(f"The {dataset.n_rows:,} training rows do not divide into folds. Give `reg` a single value.")
    return rows, folds


def _sample_times(blocks: Iterable[Block], step: int) -> list[np.ndarray]:
    return [block.position[::step].copy() for block in training_blocks(blocks) if block.position is not None]
