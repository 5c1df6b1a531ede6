"""Quadratic penalties on blocks of coefficients. Curves, random effects and priors are all of this kind."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from sparklr.objective.coordinates import Coordinates


@dataclass(frozen=True, eq=False)
class PenaltyBlock:
    """Adds ``(b - center)ᵀ precision (b - center) / 2`` to the mean loss.

    ``b`` holds the coefficients of ``columns`` in the user's units, one contrast after another. Two classes have one
    contrast, as has each loss of one-vs-rest. A softmax has one for each class but the first: its coefficients less
    the first class's. So the penalty, like the loss, is the same whether or not that class is held at 0.
    """

    columns: np.ndarray  # distinct; 0 is the intercept
    precision: np.ndarray | sparse.sparray  # symmetric, with a row for each contrast of each column
    center: np.ndarray | float = 0.0  # (contrasts, len(columns))
    loss: int | None = None  # for one-vs-rest, the class whose loss it is added to; None is every loss
    root: np.ndarray | None = None  # of the precision, as `rootᵀ root`; it keeps a very stiff penalty's digits

    def pull(self, contrasts: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the penalty, and its gradient by the block's own coefficients."""
        distance = contrasts[:, self.columns] - self.center
        if self.root is not None:
            whitened = self.root @ distance.ravel()
            return float(whitened @ whitened) / 2, (whitened @ self.root).reshape(distance.shape)
        gradient = self.precision @ distance.ravel()
        return float(gradient @ distance.ravel()) / 2, gradient.reshape(distance.shape)


@dataclass(frozen=True, eq=False)
class BlockPenalty:
    """The sum of some blocks, as a function of a solver's point."""

    blocks: Sequence[PenaltyBlock]
    coordinates: Coordinates
    first_class_free: bool = False  # the coordinates have a row for a softmax's first class
    # If the coordinates cover only some `columns`, the others keep their values in `fixed`.
    columns: np.ndarray | slice = field(default_factory=lambda: slice(None))
    fixed: np.ndarray | None = None
    observation: float = 1.0  # the weight of one observation

    def value(self, point: np.ndarray) -> float:
        contrasts = self._contrasts(point)
        return sum(block.pull(contrasts)[0] for block in self.blocks)

    def gradient(self, point: np.ndarray) -> np.ndarray:
        contrasts = self._contrasts(point)
        total = np.zeros_like(contrasts)
        for block in self.blocks:
            total[:, block.columns] += block.pull(contrasts)[1]
        return self._unshifted.gradient(self._by_class(total[:, self.columns]))

    @cached_property
    def hessian(self) -> np.ndarray:
        n_contrasts, width = self._shape[0], self.coordinates.free.shape[1]
        place = np.full(self._shape, -1)
        place[:, self.columns] = np.arange(n_contrasts * width).reshape(n_contrasts, width)
        total = np.zeros((n_contrasts * width,) * 2)
        for block in self.blocks:
            places = place[:, block.columns].ravel()
            if len(kept := np.flatnonzero(places >= 0)):
                own = block.precision[kept][:, kept]
                total[np.ix_(places[kept], places[kept])] += own if isinstance(own, np.ndarray) else own.toarray()
        one_side = self._by_class(total.reshape((n_contrasts, width) * 2))
        return self._unshifted.hessian(self._by_class(one_side.transpose(2, 3, 0, 1)))

    @cached_property
    def diagonal(self) -> np.ndarray:
        """Roughly the Hessian's diagonal. It is positive exactly where some block reaches."""
        total = np.zeros(self._shape)
        for block in self.blocks:
            total[:, block.columns] += block.precision.diagonal().reshape(len(total), -1)
        if self.first_class_free:
            total = np.vstack([total.mean(axis=0), total])
        return self.coordinates.pick(total[:, self.columns] / self.coordinates.scale**2)

    @property
    def _shape(self) -> tuple[int, int]:
        outputs, width = (self.coordinates.free if self.fixed is None else self.fixed).shape
        return outputs - self.first_class_free, width

    @cached_property
    def _unshifted(self) -> Coordinates:
        """A block is on the user's intercept, which no kernel has shifted."""
        return replace(self.coordinates, shift=None)

    def _contrasts(self, point: np.ndarray) -> np.ndarray:
        coef = self.coordinates.coef(point)
        if self.fixed is not None:
            own, coef = coef, self.fixed.copy()
            coef[:, self.columns] = own
        return coef[1:] - coef[0] if self.first_class_free else coef

    def _by_class(self, by_contrast: np.ndarray) -> np.ndarray:
        """Apply the chain rule along the first axis."""
        if not self.first_class_free:
            return by_contrast
        return np.concatenate([-by_contrast.sum(axis=0, keepdims=True), by_contrast])
