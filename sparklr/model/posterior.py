"""What a model keeps of its training rows, so that it can stand for them as the prior of a later fit.

The rows' summed loss is replaced by its second-order expansion at the coefficients, which is Laplace's
approximation. The penalties are kept apart from that, since rows grow old and penalties do not.
"""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Expansion:
    """The derivatives of a summed loss, in the user's units. Those of several sets of rows add up.

    The arrays have a row for each contrast: one for two classes, one for each class of one-vs-rest, and for a
    softmax one for each class but the first. The Hessian is known whole over ``columns``. Of the other columns it
    has the diagonal, and their entries in the intercept's row.
    """

    gradient: np.ndarray
    diagonal: np.ndarray
    with_intercept: np.ndarray
    columns: np.ndarray  # in rising order, from 0
    hessian: np.ndarray  # for each loss, a matrix with a row for each of its contrasts and each of `columns`

    @classmethod
    def whole(cls, gradient: np.ndarray, columns: np.ndarray, hessian: np.ndarray) -> "Expansion":
        """Return the expansion of a loss that has no curvature outside ``columns``."""
        expansion = cls(gradient, np.zeros_like(gradient), np.zeros_like(gradient), columns, hessian)
        own = np.einsum("lkikj->lkij", expansion.by_contrast).reshape(len(gradient), len(columns), len(columns))
        expansion.diagonal[:, columns], expansion.with_intercept[:, columns] = np.einsum("kii->ki", own), own[:, 0]
        return expansion

    @property
    def by_contrast(self) -> np.ndarray:
        """The Hessian, shaped (losses, contrasts, columns, contrasts, columns)."""
        one_side = len(self.gradient) // len(self.hessian), len(self.columns)
        return self.hessian.reshape(len(self.hessian), *one_side, *one_side)

    def __add__(self, other: "Expansion") -> "Expansion":
        """Both must be whole over the same columns."""
        return Expansion(
            self.gradient + other.gradient,
            self.diagonal + other.diagonal,
            self.with_intercept + other.with_intercept,
            self.columns,
            self.hessian + other.hessian,
        )

    def times(self, factor: float) -> "Expansion":
        gradient, diagonal, row = (factor * each for each in (self.gradient, self.diagonal, self.with_intercept))
        return Expansion(gradient, diagonal, row, self.columns, factor * self.hessian)

    def moved(self, places: np.ndarray, width: int) -> "Expansion":
        """Return the expansion over ``width`` columns, among which its own are at the rising ``places``."""
        gradient, diagonal, row = (
            spread(each, places, width) for each in (self.gradient, self.diagonal, self.with_intercept)
        )
        return Expansion(gradient, diagonal, row, places[self.columns], self.hessian)

    def with_ridge(self, ridge: np.ndarray) -> "Expansion":
        """Add to the Hessian's diagonal, with a value for each column."""
        own = np.tile(ridge[self.columns], len(self.gradient) // len(self.hessian))
        return replace(self, diagonal=self.diagonal + ridge, hessian=self.hessian + np.diag(own))

    @property
    def centers(self) -> np.ndarray:
        """Each column's mean, weighted by the rows' curvature."""
        return self.with_intercept / np.maximum(self.diagonal[:, :1], 1e-300)

    @property
    def centred_diagonal(self) -> np.ndarray:
        return np.maximum(self.diagonal - self.centers * self.with_intercept, 0)

    def over(self, columns: np.ndarray) -> "Expansion":
        """Make the Hessian whole over other columns. One that it lacked is taken to be uncorrelated with the rest."""
        if np.array_equal(columns, self.columns):
            return self
        n_losses, n_contrasts = self.by_contrast.shape[:2]
        known, contrasts = np.isin(columns, self.columns), np.arange(n_contrasts)
        source = np.where(known, np.searchsorted(self.columns, columns), 0)
        # Such a column is a multiple of the intercept, plus a part that is centred.
        factor = np.where(known, 1, self.centers[:, columns]).reshape(n_losses, -1)
        centred = np.where(known, 0, self.centred_diagonal[:, columns]).reshape(n_losses, -1)
        rows = (contrasts[:, None] * len(self.columns) + source).ravel()
        hessian = self.hessian[:, rows][:, :, rows] * factor[:, :, None] * factor[:, None, :]
        hessian[:, np.arange(len(rows)), np.arange(len(rows))] += centred
        return replace(self, columns=columns, hessian=hessian)


@dataclass(frozen=True, eq=False)
class KeptPenalty:
    """The penalty of a curve or of shrunk levels, on the scale of the summed loss."""

    columns: np.ndarray
    root: np.ndarray  # of the precision; with `strengths`, only of that between one column's contrasts
    strengths: np.ndarray | None  # of each column, if they are independent of each other
    loss: int | None


@dataclass(frozen=True, eq=False)
class Posterior:
    rows: int  # of this fit, and of all that its prior stood for
    weight: float  # of those rows, as they have aged
    digest: str  # of this fit's own rows
    share: np.ndarray  # of that weight, what is in rows where each column is stored
    deviation: np.ndarray
    expansion: Expansion | None  # None where it is the inverse of the model's covariance
    # Each column's penalties. `l2` and `l1` are on the mean loss, as `reg` is, and `ridge` is on the summed loss.
    l2: np.ndarray
    l1: np.ndarray
    ridge: np.ndarray
    learned: tuple[KeptPenalty, ...] = ()
    definition: tuple[tuple[str, str], ...] = ()  # the settings that a later fit must share, in JSON


def spread(values: np.ndarray, places: np.ndarray, width: int) -> np.ndarray:
    """Put the leading columns of ``values`` at ``places``, among ``width`` columns of zeros."""
    wider = np.zeros((*values.shape[:-1], width), values.dtype)
    wider[..., places] = values[..., : len(places)]
    return wider
