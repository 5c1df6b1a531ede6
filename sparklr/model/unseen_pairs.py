"""What two crossed categories add for a pair of levels that training never saw together.

Effects can be moved between an interaction and its main effects without changing any training row's score, and the
fit's choice among those codings follows the levels' names. These values are the same in every coding:

- A new level of one category scores as the average of its known levels, among the rows with the other's level.
- Two known levels have no interaction: they score as the additive model that is nearest to the fitted one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack

from sparklr.terms.base import CategoryTerms
from sparklr.terms.encoder import Encoder


@dataclass(frozen=True)
class UnseenPairs:
    """Where the crossed level is new, a margin gains one entry of each table, beyond the crossed levels' average.

    Side s is looked up at ``place[s] + (size[s] + 1) · (the other side's level is new)``. A new level's place is
    the size of its category.
    """

    sides: tuple[int, int]  # among the encoder's categories
    tables: tuple[np.ndarray, np.ndarray]  # each shaped (outputs, 2 · (size + 1))

    def at(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        n_first, n_second = (table.shape[1] // 2 for table in self.tables)
        return (
            self.tables[0][:, first + n_first * (second == n_second - 1)]
            + self.tables[1][:, second + n_second * (first == n_first - 1)]
        )


@dataclass(frozen=True)
class _Cells:
    """The pairs that training saw."""

    sides: tuple[int, int]
    members: list[csr_array]  # for each side, which cells have each of its levels
    shares: np.ndarray
    coef: np.ndarray
    additive: list[np.ndarray]  # for each side, its part of the weighted least-squares additive fit to `coef`


def unseen_pairs(encoder: Encoder, coef: np.ndarray) -> dict[int, UnseenPairs]:
    """For each crossing, by its place among the encoder's categories."""
    categories = [terms for _, terms in encoder.placed(CategoryTerms)]
    own = [coef[:, start : start + terms.size] for start, terms in encoder.placed(CategoryTerms)]
    plain = {terms.feature.name: index for index, terms in enumerate(categories) if len(terms.feature.columns) == 1}
    crossings = {
        index: _cells(terms, own[index], categories, plain) for index, terms in enumerate(categories) if terms.by_side
    }
    # A level's whole effect: its own, its slopes at their numbers' means, and its share of every crossing.
    effects = {index: own[index].copy() for index in plain.values()}
    for terms, slopes in zip(categories, own, strict=True):
        if terms.feature.times is not None and terms.feature.keys[0] in plain:
            effects[plain[terms.feature.keys[0]]] += slopes * terms.mean
    for cells in crossings.values():
        for side, part in zip(cells.sides, cells.additive, strict=True):
            effects[side] += part
    return {index: UnseenPairs(cells.sides, _tables(cells, effects)) for index, cells in crossings.items()}


def _cells(crossed: CategoryTerms, coef: np.ndarray, categories: list[CategoryTerms], plain: dict[str, int]) -> _Cells:
    first, second = (plain[key] for key in crossed.feature.keys)
    sides, shares, cell = (categories[first], categories[second]), np.array(crossed.shares), np.arange(crossed.size)
    members = [
        csr_array((np.ones(crossed.size), (place, cell)), shape=(side.size, crossed.size))
        for side, place in zip(sides, crossed.places(*sides), strict=True)
    ]
    return _Cells((first, second), members, shares, coef, _additive_fit(members, shares, coef))


def _additive_fit(members: list[csr_array], shares: np.ndarray, coef: np.ndarray) -> list[np.ndarray]:
    from scipy.sparse.linalg import lsqr  # slow to load, and few models need it

    both = csr_array(vstack(members))
    scale, root = (both @ shares) ** -0.5, np.sqrt(shares)
    matrix = both.T.multiply(root[:, None]).multiply(scale).tocsr()
    fits = [scale * lsqr(matrix, root * row, atol=1e-14, btol=1e-14, conlim=0, iter_lim=2000)[0] for row in coef]
    return np.hsplit(np.array(fits), [members[0].shape[0]])


def _tables(cells: _Cells, effects: dict[int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    average, nothing = cells.coef @ cells.shares[:, None], np.zeros((len(cells.coef), 1))
    tables = []
    for known, new in ((0, 1), (1, 0)):
        # What the new side adds through other terms, per cell. Those terms give it their average over all the rows.
        elsewhere = (effects[cells.sides[new]] - cells.additive[new]) @ cells.members[new]
        values = cells.coef + elsewhere - elsewhere @ cells.shares[:, None]
        given_known = (values * cells.shares) @ cells.members[known].T / (cells.members[known] @ cells.shares)
        tables.append(np.hstack([cells.additive[known] - average / 2, nothing, given_known - average, nothing]))
    return tables[0], tables[1]
