"""The centred, scaled coordinates in which solvers work, and the way back to the user's units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparklr.linalg.moments import ColumnStats

# Centring is normally left to the driver. A column whose mean dwarfs its deviation would lose too many
# digits that way, so the kernels subtract its mean from the rows.
_FAR_FROM_ZERO = 30


@dataclass(frozen=True)
class Coordinates:
    """A point holds the free entries of ``(coef · scale)``, with the intercept taken at ``center``."""

    free: np.ndarray  # (outputs, width); the other coefficients are 0
    center: np.ndarray
    scale: np.ndarray
    shift: np.ndarray | None = None  # the part of `center` that the kernels subtract themselves

    @classmethod
    def standard(cls, free: np.ndarray, stats: ColumnStats, centred: bool, damp_rare: bool = False) -> "Coordinates":
        center = np.where(free.any(axis=0), stats.mean, 0) if centred else np.zeros_like(stats.mean)
        center[0] = 0
        spread = np.hypot(stats.deviation, stats.mean - center)
        if damp_rare:
            spread = np.maximum(spread, stats.typical)
        far = np.abs(center) > _FAR_FROM_ZERO * stats.deviation
        shift = np.where(far, center, 0) if far.any() else None
        return cls(free, center, np.where(spread > 0, spread, 1), shift)

    @classmethod
    def plain(cls, free: np.ndarray, shift: np.ndarray | None = None) -> "Coordinates":
        """A point then holds the very coefficients that the kernels use."""
        return cls(free, np.zeros(free.shape[1]) if shift is None else shift, np.ones(free.shape[1]), shift)

    @cached_property
    def size(self) -> int:
        return int(self.free.sum())

    @cached_property
    def _implicit(self) -> np.ndarray:
        return self.center if self.shift is None else self.center - self.shift

    def pick(self, values: np.ndarray) -> np.ndarray:
        """The free entries of an array with one value per column, or one per coefficient."""
        return np.broadcast_to(values, self.free.shape)[self.free]

    def spread(self, point: np.ndarray) -> np.ndarray:
        full = np.zeros(self.free.shape, point.dtype)
        full[self.free] = point
        return full

    def coef(self, point: np.ndarray) -> np.ndarray:
        """The coefficients in the user's units."""
        return self._uncentred(point, self.center)

    def kernel_coef(self, point: np.ndarray) -> np.ndarray:
        """The coefficients for rows that have had ``shift`` subtracted."""
        return self._uncentred(point, self._implicit)

    def _uncentred(self, point: np.ndarray, center: np.ndarray) -> np.ndarray:
        coef = self.spread(point) / self.scale
        coef[:, 0] -= coef @ center
        return coef

    def point(self, coef: np.ndarray) -> np.ndarray:
        scaled = coef * self.scale
        scaled[:, 0] += coef @ self.center
        if not self.free[0, 0]:
            # Only differences between a softmax's intercepts count, so the pinned one is moved to 0.
            scaled[:, 0] -= scaled[0, 0]
        return scaled[self.free]

    def gradient(self, sums: np.ndarray) -> np.ndarray:
        """Carry a kernel's (outputs, width) gradient into these coordinates."""
        return self._carried(sums)[self.free]

    def hessian(self, sums: np.ndarray) -> np.ndarray:
        """Carry a kernel's (outputs, width, outputs, width) Hessian into these coordinates."""
        both = self._carried(self._carried(sums).transpose(2, 3, 0, 1))
        free = self.free.ravel()
        return both.reshape(len(free), len(free)).compress(free, axis=0).compress(free, axis=1)

    def diagonal(self, sums: np.ndarray) -> np.ndarray:
        """Carry a Hessian's diagonal, as though the rows' curvature had nothing to do with the centring."""
        return self.pick(sums / (self.scale**2 + self._implicit**2))

    def _carried(self, sums: np.ndarray) -> np.ndarray:
        carried = sums - sums[..., :1] * self._implicit
        carried /= self.scale
        return carried

    def variances(self, root: np.ndarray) -> np.ndarray:
        """The variance of each coefficient in the user's units, when a point's covariance is ``rootᵀ root``.

        The covariance itself is never formed: with a separated term, its huge entries would swamp the rest.
        """
        return sum((self.coef(row) ** 2 for row in root), np.zeros(self.free.shape))
