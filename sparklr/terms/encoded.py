"""The training rows as the maths sees them: blocks that are encoded on their way into each kernel."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparklr.data.aggregator import Aggregator, Blocks, Transformed
from sparklr.data.block import Block, training_blocks
from sparklr.data.classes import Classes
from sparklr.data.rows import Grouping, Rows
from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import Indicators

_MANY_CATEGORIES = 8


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
    """The map from a block to the design matrix, labels, weights and offsets that the objective sums over."""

    encoder: Encoder
    classes: Classes
    class_weight: np.ndarray | None = None
    sampling_offset: float = 0.0  # added to every margin, for negatives that were sampled down
    frequencies: bool = False  # a row's weight says how many observations it stands for
    folding: Folding | None = None

    @cached_property
    def _joins_indicators(self) -> bool:
        """Many categories are worth joining once and keeping, unless that would also copy far more numbers."""
        count = sum(group.slope is None for _, group in self.encoder.placed(Indicators))
        return count >= max(_MANY_CATEGORIES, len(self.encoder.values) / 4)

    def rows(self, block: Block) -> Rows:
        assert block.label is not None
        label, weight, offset = self.classes.indices(block.label), block.aged_weight, block.offset
        if self.class_weight is not None:
            weight = self.class_weight[label] * (1 if weight is None else weight)
        if self.sampling_offset:
            offset = self.sampling_offset + (np.zeros(block.n_rows) if offset is None else offset)
        count = block.sample_weight if self.frequencies else block.trials
        grouping = None if block.trials is None or block.source is None else Grouping(block.source, block.trials)
        design = self.encoder.design(self.encoder.evaluator(block))
        if self._joins_indicators:
            design = design.with_indicators_joined()
        rows = Rows(design, label, weight, offset, None, block.digest, count, grouping, block.cluster)
        return rows if self.folding is None else self.folding.dealt(rows, block)

    def of_training_rows(self, blocks: Iterable[Block]) -> Iterator[Rows]:
        return map(self.rows, training_blocks(blocks))

    def applied_to(self, blocks: Blocks) -> Aggregator:
        """Return the training rows, encoded. Plain columns are read in place, and costly expansions are kept."""
        if self.encoder.expands or self._joins_indicators:
            return blocks.cached(self.of_training_rows)
        return Transformed(blocks, self.of_training_rows)
