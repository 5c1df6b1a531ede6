"""The training rows as the maths sees them: blocks that are encoded on their way into each kernel."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparklr.data.aggregator import Aggregator, Sums
from sparklr.data.block import Block, training_blocks
from sparklr.data.classes import Classes
from sparklr.data.rows import Grouping, Rows
from sparklr.terms.encoder import Encoder


@dataclass(frozen=True)
class Folding:
    """Deals rows into folds: by their key, by the hash of their id, or between ``cuts`` in time."""

    count: int
    cuts: np.ndarray | None = None

    def dealt(self, rows: Rows, block: Block) -> Rows:
        if block.position is None and rows.count is not None and rows.count.max() > 1:
            return rows.dealt(self.count, np.random.default_rng(block.digest))
        return replace(rows, fold=self._fold(block))

    def _fold(self, block: Block) -> np.ndarray:
        if block.position is None:
            assert block.key is not None
            return (block.key % np.uint64(self.count)).astype(np.int16)
        if self.cuts is None:
            # The leading digits of the hash decided the holdout.
            return ((block.position * 2.0**40).astype(np.int64) % self.count).astype(np.int16)
        return np.searchsorted(self.cuts, block.position, side="right").astype(np.int16)


@dataclass(frozen=True)
class Encoding:
    encoder: Encoder
    classes: Classes
    class_weight: np.ndarray | None = None
    lift: float = 0.0  # added to every margin, for negatives that were sampled down
    frequencies: bool = False  # a row's weight says how many observations it stands for
    folding: Folding | None = None

    def rows(self, block: Block) -> Rows:
        assert block.label is not None
        label, weight, offset = self.classes.indices(block.label), block.sample_weight, block.offset
        if self.class_weight is not None:
            weight = self.class_weight[label] * (1 if weight is None else weight)
        if self.lift:
            offset = self.lift + (np.zeros(block.n_rows) if offset is None else offset)
        count = block.sample_weight if self.frequencies else block.trials
        grouping = None if block.trials is None or block.source is None else Grouping(block.source, block.trials)
        rows = Rows(self.encoder.design(block), label, weight, offset, None, block.digest, count, grouping)
        return rows if self.folding is None else self.folding.dealt(rows, block)


@dataclass(frozen=True)
class Encoded:
    blocks: Aggregator
    encoding: Encoding

    def aggregate(self, kernel: Callable[..., Sums], *args: Any, nbytes: int = 0) -> Sums:
        return self.blocks.aggregate(_over_rows, self.encoding, kernel, args, nbytes=nbytes)


def _over_rows(blocks: Iterable[Block], encoding: Encoding, kernel: Callable[..., Sums], args: tuple) -> Sums:
    return kernel(map(encoding.rows, training_blocks(blocks)), *args)
