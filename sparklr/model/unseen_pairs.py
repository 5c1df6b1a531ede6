"""What two crossed categories add for a pair of levels that training never saw together.

Effects can be moved between an interaction and its main effects without changing any training row's score, and the
fit's choice among those codings follows the levels' names. These values are the same in every coding:

- A new level of one category scores as the average of its known levels, among the rows with the other's level.
- Two known levels have no interaction: they score as the additive model that is nearest to the fitted one.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import Factor, Indicators, IsUnseen, Multiply, Value


@dataclass(frozen=True)
class UnseenPairs:
    """What a new pair adds beyond the cells' average. Each list has a table (outputs, levels) for each side."""

    crossed: Indicators
    additive: list[np.ndarray]  # where the other side's level is known
    beside_new: list[np.ndarray]  # where it is new

    def addends(self) -> Iterator[tuple[Indicators, np.ndarray]]:
        factors, new_pair = self.crossed.factors, IsUnseen(self.crossed.index)
        for own, other, additive, beside_new in zip(
            factors, factors[::-1], self.additive, self.beside_new, strict=True
        ):
            for where, table in ((new_pair, additive), (Multiply((new_pair, IsUnseen(other))), beside_new - additive)):
                yield Indicators(own, np.zeros(own.size), Value("", where)), np.pad(table, ((0, 0), (0, 1)))


def unseen_pairs(encoder: Encoder, coef: np.ndarray) -> dict[Indicators, UnseenPairs]:
    # A level's whole effect is its own, its slopes at their numbers' means, and its share of every crossing.
    effects: dict[Factor, Any] = defaultdict(float)
    crossings = []
    for span, group in encoder.placed(Indicators):
        if group.by_side:
            members = [
                csr_array((np.ones(group.size), (places, np.arange(group.size))), shape=(factor.size, group.size))
                for factor, places in zip(group.factors, group.places(), strict=True)
            ]
            additive = _additive_fit(members, group.shares, coef[:, span])
            crossings.append((group, coef[:, span], members, additive))
            for factor, part in zip(group.factors, additive, strict=True):
                effects[factor] += part
        elif len(group.factors) == 1:
            effects[group.factors[0]] += coef[:, span] * (1 if group.slope is None else group.slope_mean)
    tables = {}
    for group, cells, members, additive in crossings:
        shares, average, beside_new = group.shares, cells @ group.shares[:, None], []
        for known, new in ((0, 1), (1, 0)):
            # What the new side adds through other terms, per cell. Those terms give it their average over all rows.
            elsewhere = (effects[group.factors[new]] - additive[new]) @ members[new]
            values = cells + elsewhere - elsewhere @ shares[:, None]
            beside_new.append((values * shares) @ members[known].T / (members[known] @ shares) - average)
        tables[group] = UnseenPairs(group, [part - average / 2 for part in additive], beside_new)
    return tables


def _additive_fit(members: list[csr_array], shares: np.ndarray, coef: np.ndarray) -> list[np.ndarray]:
    """Return each side's part of the weighted least-squares additive fit. ``members`` map its levels to cells."""
    from scipy.sparse.linalg import lsqr  # slow to load, and few models need it

    both = csr_array(vstack(members))
    scale, root = (both @ shares) ** -0.5, np.sqrt(shares)
    matrix = both.T.multiply(root[:, None]).multiply(scale).tocsr()
    fits = [scale * lsqr(matrix, root * row, atol=1e-14, btol=1e-14, conlim=0, iter_lim=2000)[0] for row in coef]
    return np.hsplit(np.array(fits), [members[0].shape[0]])
