"""Tests whose statistic is chi-squared."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.special import chdtrc

# An estimate with less than this share of its error apart from the others' is determined by them.
_DEPENDENT = 1e-11
# A term with fewer effective degrees of freedom than this has been shrunk away, and what is left is rounding.
_FLAT = 1e-3


@dataclass(frozen=True)
class ChiSquaredTest:
    """The result of a test. A single contrast also has its ``estimate``, the left side less the right."""

    statistic: float
    df: float
    p_value: float
    estimate: float | None = None
    std_error: float | None = None

    @classmethod
    def of(cls, statistic: float, df: float) -> "ChiSquaredTest":
        return cls(float(statistic), df, float(chdtrc(df, statistic)))


def wald_test(estimates: np.ndarray, root: np.ndarray) -> ChiSquaredTest | None:
    """Test that estimates with the covariance ``rootᵀ root`` are all 0. There is no test if that is singular."""
    if (whitening := _whitening(root)) is None:
        return None
    return ChiSquaredTest.of(np.sum(whitening(estimates) ** 2), len(estimates))


def shrunk_wald_test(
    estimates: np.ndarray, root: np.ndarray, from_prior: np.ndarray, curve: bool
) -> ChiSquaredTest | None:
    """Test a penalised term. ``from_priorᵀ from_prior`` is the part of its covariance that is not sampling variance.

    Where the term is 0, Wald's statistic is a sum of squared normals, each times the share ``f`` of one direction
    that the penalty leaves. For levels, it is rescaled to the chi-squared with the same first three moments. A
    curve's shares follow its own noise, which would make that test too eager, so it has ``Σ 2f - f²`` degrees of
    freedom, and at least 1.
    """
    if (whitening := _whitening(root)) is None:
        return None
    prior, statistic = whitening(from_prior.T), float(np.sum(whitening(estimates) ** 2))
    shares = np.clip(1 - np.linalg.eigvalsh(prior @ prior.T), 0, 1)
    first, second, third = (float(np.sum(shares**power)) for power in (1, 2, 3))
    if curve or first < _FLAT:
        return ChiSquaredTest.of(statistic, max(2 * first - second, 1.0))
    df = second**3 / third**2
    return ChiSquaredTest.of(max(df + (statistic - first) * second / third, 0), df)


def _whitening(root: np.ndarray) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return the map that makes estimates with the covariance ``rootᵀ root`` independent, unless it is singular."""
    if not 0 < root.shape[1] <= len(root):
        return None
    errors = np.linalg.norm(root, axis=0)
    upper = qr(root / errors, mode="r", check_finite=False)[0][: len(errors)]
    if not np.abs(upper.diagonal()).min() > _DEPENDENT:
        return None
    return partial(solve_triangular, upper * errors, trans="T", check_finite=False)
