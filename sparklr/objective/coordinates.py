"""The centred, scaled coordinates in which solvers work, and conversions to and from the user's units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparklr.linalg.moments import ColumnStats

# Centring is normally left to the driver. A column whose mean dwarfs its deviation would lose too many
# digits that way, so the kernels subtract its mean from the rows.
_FAR_FROM_ZERO = 30


@dataclass(frozen=True)
class Coordinates:
    """Maps coefficients to a solver's point, which is a flat vector of the free ones.

    A point holds ``coef * scale``, and in place of the intercept the margin at ``x = center``. The rows are never
    standardised: the driver converts the coefficients before a pass, and the derivatives after it.
    """

    free: np.ndarray  # (outputs, width); the other coefficients are 0
    center: np.ndarray
    scale: np.ndarray
    shift: np.ndarray | None = None  # the part of `center` that the kernels subtract themselves

    @classmethod
    def standard(cls, free: np.ndarray, stats: ColumnStats, centred: bool, damp_rare: bool = False) -> "Coordinates":
        """Standardise the columns. With ``damp_rare``, a rare column is scaled by the size of its non-zeros."""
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
        """Return coordinates whose points hold the coefficients exactly as the kernels use them."""
        return cls(free, np.zeros(free.shape[1]) if shift is None else shift, np.ones(free.shape[1]), shift)

    @cached_property
    def size(self) -> int:
        return int(self.free.sum())

    @cached_property
    def driver_center(self) -> np.ndarray:
        """Return the part of ``center`` that the kernels do not subtract."""
        return self.center if self.shift is None else self.center - self.shift

    def pick(self, values: np.ndarray) -> np.ndarray:
        """Return the free entries of an array with one value per column, or one per coefficient."""
        return np.broadcast_to(values, self.free.shape)[self.free]

    def spread(self, point: np.ndarray) -> np.ndarray:
        """Put a point's entries in an (outputs, width) array of zeros. This is the inverse of ``pick``."""
        full = np.zeros(self.free.shape, point.dtype)
        full[self.free] = point
        return full

    def coef(self, point: np.ndarray) -> np.ndarray:
        """Return the coefficients in the user's units."""
        return self._uncentred(point, self.center)

    def kernel_coef(self, point: np.ndarray) -> np.ndarray:
        """Return the coefficients for rows that have had ``shift`` subtracted."""
        return self._uncentred(point, self.driver_center)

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
        """Convert a kernel's (outputs, width) gradient to these coordinates."""
        return self._chain_rule(sums)[self.free]

    def hessian(self, sums: np.ndarray) -> np.ndarray:
        """Convert a kernel's (outputs, width, outputs, width) Hessian to these coordinates."""
        both = self._chain_rule(self._chain_rule(sums).transpose(2, 3, 0, 1))
        free = self.free.ravel()
        return both.reshape(len(free), len(free)).compress(free, axis=0).compress(free, axis=1)

    def diagonal(self, sums: np.ndarray) -> np.ndarray:
        """Convert a Hessian's diagonal, assuming that a row's curvature is independent of its values."""
        return self.pick(sums / (self.scale**2 + self.driver_center**2))

    def _chain_rule(self, sums: np.ndarray) -> np.ndarray:
        converted = sums - sums[..., :1] * self.driver_center
        converted /= self.scale
        return converted
