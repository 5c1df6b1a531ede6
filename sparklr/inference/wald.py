"""Tests whose statistic is chi-squared."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.special import chdtrc

# An estimate with less than this share of its error apart from the others' is determined by them.
_DEPENDENT = 1e-11


@dataclass(frozen=True)
class ChiSquaredTest:
    """The result of a test. A single contrast also has its ``estimate``, the left side less the right."""

    statistic: float
    df: int
    p_value: float
    estimate: float | None = None
    std_error: float | None = None

    @classmethod
    def of(cls, statistic: float, df: int) -> "ChiSquaredTest":
        return cls(float(statistic), df, float(chdtrc(df, statistic)))


def wald_test(estimates: np.ndarray, root: np.ndarray) -> ChiSquaredTest | None:
    """Test that estimates with the covariance ``rootᵀ root`` are all 0. There is no test if that is singular."""
    if not 0 < len(estimates) <= len(root):
        return None
    errors = np.linalg.norm(root, axis=0)
    upper = qr(root / errors, mode="r", check_finite=False)[0][: len(estimates)]
    if not np.abs(upper.diagonal()).min() > _DEPENDENT:
        return None
    scores = solve_triangular(upper, estimates / errors, trans="T", check_finite=False)
    return ChiSquaredTest.of(scores @ scores, len(estimates))
