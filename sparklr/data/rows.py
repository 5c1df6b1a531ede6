"""A block of encoded rows: its design matrix, labels and weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparklr.linalg.column_blocks import Sparse
from sparklr.linalg.design import Design


@dataclass(frozen=True)
class Grouping:
    """Rows that are the failures and the successes of one row of a table. The two are next to each other."""

    source: np.ndarray  # that row
    trials: np.ndarray


@dataclass(frozen=True)
class Rows:
    design: Design
    label: np.ndarray  # class indices
    sample_weight: np.ndarray | None = None
    offset: np.ndarray | None = None
    fold: np.ndarray | None = None
    seed: int = 0  # follows from the rows' contents, so that random choices repeat
    count: np.ndarray | None = None  # how many observations each row stands for, if not one; a factor of its weight
    grouping: Grouping | None = None  # only a whole block has one
    cluster: np.ndarray | None = None  # the hash of each row's cluster

    @property
    def weights(self) -> np.ndarray:
        return np.ones(self.design.n_rows) if self.sample_weight is None else self.sample_weight

    def margin(self, coef: np.ndarray) -> np.ndarray:
        margin = self.design.margin(coef)
        if self.offset is not None:
            margin += self.offset
        return margin

    def take(self, rows: np.ndarray | slice) -> "Rows":
        weight, offset, fold, count, cluster = (
            None if values is None else values[..., rows]
            for values in (self.sample_weight, self.offset, self.fold, self.count, self.cluster)
        )
        return Rows(self.design.take(rows), self.label[rows], weight, offset, fold, self.seed, count, None, cluster)

    def shifted(self, shift: np.ndarray | None) -> "Rows":
        return self if shift is None else replace(self, design=self.design.shifted(shift))

    def dealt(self, n_folds: int, rng: np.random.Generator) -> "Rows":
        """Deal the observations into folds at random. A row that counts several may be split between folds."""
        if self.count is None:
            return replace(self, fold=rng.integers(n_folds, size=len(self.label)))
        whole = np.ceil(self.count).astype(np.int64)
        shares = rng.multinomial(whole, np.full(n_folds, 1 / n_folds)) / whole[:, None]
        row, fold = np.nonzero(shares)
        share = shares[row, fold]
        return replace(
            self.take(row), sample_weight=self.weights[row] * share, fold=fold, count=self.count[row] * share
        )

    def split(self, size: int) -> list["Rows"]:
        """Views of about ``size`` rows; or just this block, if it is sparse and would have to be copied."""
        count = round(self.design.n_rows / size)
        if count < 2 or any(isinstance(part, Sparse) for part in self.design.parts):
            return [self]
        step = -(-self.design.n_rows // count)
        return [self.take(slice(start, start + step)) for start in range(0, self.design.n_rows, step)]

    @classmethod
    def concatenate(cls, blocks: Sequence["Rows"]) -> "Rows":
        def joined(name: str) -> Any:
            arrays = [getattr(rows, name) for rows in blocks]
            return None if arrays[0] is None else np.concatenate(arrays)

        design = Design.concatenate([rows.design for rows in blocks])
        return cls(design, **{name: joined(name) for name in ("label", "sample_weight", "offset", "fold", "count")})


@dataclass(frozen=True)
class Fold:
    """One round of cross-validation. Folds that follow time train only on what came before."""

    index: int
    in_time: bool = False

    def trains_on(self, fold: np.ndarray) -> np.ndarray:
        return fold < self.index if self.in_time else fold != self.index


def fold_weights(blocks: Iterable[Rows], count: int) -> np.ndarray:
    return sum(
        (np.bincount(rows.fold, rows.weights, count) for rows in blocks if rows.fold is not None),
        np.zeros(count),
    )
