"""What crossed categories add for a combination of levels that training never saw.

Effects can be moved between an interaction and the terms below it without changing any training row's score, and the
fit's choice among those codings follows the levels' names. These values are the same in every coding:

- Known levels in a new combination have no interaction: they score as the nearest model of lower order.
- A new level of one category scores as the average of its known levels, among the rows with the other's level.

Slopes per cell are completed in the same way, about their number's mean.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, vstack

from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import Cross, Factor, Index, Indicators, IsUnseen, Multiply, Scalar, Value


@dataclass(frozen=True)
class Cells:
    """A coefficient for each level, or combination of levels, that training saw."""

    index: Index
    shares: np.ndarray
    coef: np.ndarray  # (outputs, cells)

    @property
    def places(self) -> dict[Factor, np.ndarray]:
        """For each factor, the level that each cell has."""
        group = Indicators(self.index, self.shares)
        return dict(zip(group.factors, group.places(), strict=True))

    @property
    def average(self) -> np.ndarray:
        return self.coef @ self.shares[:, None]

    def locate(self, places: Mapping[Factor, np.ndarray]) -> np.ndarray:
        """Return the cell of each combination of levels, or -1 if it has none."""
        if not isinstance(self.index, Cross):
            return places[self.index]
        keys = np.ravel_multi_index([places[factor] for factor in self.index.factors], self.index.radices)
        cells = np.searchsorted(self.index.keys, keys).clip(max=self.index.size - 1)
        return np.where(self.index.keys[cells] == keys, cells, -1)

    def members(self, cells: "Cells") -> csr_array:
        """Return the matrix that has a 1 where one of these cells contains one of the finer ``cells``."""
        size = cells.index.size
        return csr_array((np.ones(size), (self.locate(cells.places), np.arange(size))), (self.index.size, size))

    def lower_order(self) -> list["Cells"]:
        """Return the weighted least-squares fit by a sum of tables that each lack one factor, the last one first."""
        from scipy.sparse.linalg import lsqr  # slow to load, and few models need it

        margins = [self._without(factor) for factor in reversed(self.places)]
        members = csr_array(vstack([margin.members(self) for margin in margins]))
        scale, root = (members @ self.shares) ** -0.5, np.sqrt(self.shares)
        matrix = members.T.multiply(root[:, None]).multiply(scale).tocsr()
        fits = [
            scale * lsqr(matrix, root * row, atol=1e-14, btol=1e-14, conlim=0, iter_lim=2000)[0] for row in self.coef
        ]
        parts = np.hsplit(np.array(fits), np.cumsum([margin.index.size for margin in margins[:-1]]))
        return [replace(margin, coef=part) for margin, part in zip(margins, parts, strict=True)]

    def _without(self, dropped: Factor) -> "Cells":
        kept = {factor: places for factor, places in self.places.items() if factor is not dropped}
        keys, cells = np.unique(
            np.ravel_multi_index(list(kept.values()), [f.size + 1 for f in kept]), return_inverse=True
        )
        index = Cross(tuple(kept), keys) if len(kept) > 1 else next(iter(kept))
        return Cells(index, np.bincount(cells, self.shares), self.coef[:, :0])


# The group on whose account something is added, and what is added: indicators with a coefficient for each level and
# then for an unseen one.
Correction = tuple[Indicators, Indicators, np.ndarray]
_Surface = dict[frozenset[Factor], tuple[Indicators, Cells]]  # the tables that sum to the intercept or to one slope


def corrections(encoder: Encoder, coef: np.ndarray) -> list[Correction]:
    """Return what new combinations add beyond their cells' average, which the encoder gives them."""
    groups = [(span, group) for span, group in encoder.placed(Indicators) if group.by_side or len(group.factors) == 1]
    if not any(group.by_side for _, group in groups):
        return []
    surfaces: dict[str | None, _Surface] = defaultdict(dict)
    for span, group in groups:
        cells = Cells(group.index, group.shares, coef[:, span])
        _add(surfaces[None if group.slope is None else group.slope.name], group, cells)
        if group.slope is not None:
            _add(surfaces[None], group, replace(cells, coef=cells.coef * group.slope_mean))
    added = []
    for name, surface in surfaces.items():
        for owner, index, where, table in _completed(surface):
            scaled = [(where, table)]
            if name is not None and owner.slope is not None:
                scaled = [(Multiply((where, owner.slope.value)), table), (where, -owner.slope_mean * table)]
            for times, values in scaled:
                added.append(
                    (owner, Indicators(index, np.zeros(index.size), Value("", times)), np.pad(values, ((0, 0), (0, 1))))
                )
    return added


def _add(surface: _Surface, owner: Indicators, cells: Cells) -> None:
    if (key := frozenset(cells.places)) in surface:
        owner, earlier = surface[key]
        cells = replace(earlier, coef=earlier.coef + cells.coef[:, cells.locate(earlier.places)])
    surface[key] = owner, cells


def _completed(surface: _Surface) -> Iterator[tuple[Indicators, Index, Scalar, np.ndarray]]:
    """Yield tables to look up, each with the scalar that is 1 in the rows where it counts."""
    additive: dict[frozenset[Factor], list[Cells]] = {}
    for order in range(max(map(len, surface)), 1, -1):
        for key, (owner, cells) in [entry for entry in surface.items() if len(entry[0]) == order]:
            additive[key] = cells.lower_order()
            for part in additive[key]:
                yield owner, part.index, IsUnseen(cells.index), part.coef - part.average
                _add(surface, owner, part)
    for key, parts in additive.items():
        owner, cells = surface[key]
        for known, new in (parts, parts[::-1]) if len(key) == 2 else ():
            # What the new side adds through other terms, per cell. Those terms give it their average over all rows.
            elsewhere = (surface[frozenset(new.places)][1].coef - new.coef) @ new.members(cells)
            values = cells.coef - cells.average + elsewhere - elsewhere @ cells.shares[:, None]
            given_known = (values * cells.shares) @ known.members(cells).T / known.shares
            yield owner, known.index, IsUnseen(new.index), given_known - (known.coef - known.average)
