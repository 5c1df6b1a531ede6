"""The two kinds of noise that the checks allow for: binomial sampling error, and overdispersion.

Overdispersion is how far the label's log-odds vary between periods beyond sampling error, as flight delays do with
the weather. A period's rows are then correlated, so every statistic that involves the label varies too, however many
rows there are.
"""

import math
from dataclasses import dataclass

import numpy as np

from sparklr.lifecycle.periods import Period

HISTORY_PERIODS = 56
# An accepted break is one large step, which must not count as overdispersion.
_LARGEST_STEP = 1.2
# A feature's effect, in log-odds per standard deviation, varies by about this share of the overdispersion.
_EFFECT_SHARE = 0.45


@dataclass(frozen=True)
class Rate:
    """A binomial count. Its log-odds are relative to ``baseline``, which for a segment is the whole table's."""

    hits: float
    rows: float
    baseline: float = 0.0

    def __add__(self, other: "Rate") -> "Rate":
        rows = self.rows + other.rows
        return Rate(self.hits + other.hits, rows, (self.baseline * self.rows + other.baseline * other.rows) / rows)

    @property
    def log_odds(self) -> float:
        """The empirical logit, ln((hits + ½) / (misses + ½)), less the baseline."""
        return math.log((self.hits + 0.5) / (self.rows - self.hits + 0.5)) - self.baseline

    @property
    def variance(self) -> float:
        """The sampling variance of the empirical logit."""
        return 1 / (self.hits + 0.5) + 1 / (max(self.rows - self.hits, 0) + 0.5)

    def expected_share(self, other: "Rate") -> float:
        return 1 / (1 + math.exp(-other.log_odds - self.baseline))

    def differs_from(self, other: "Rate", limit: float, z: float) -> bool:
        """Whether the log-odds differ by more than ``limit``, and by more than ``z`` standard errors.

        The statistic is the deviance residual, √(2 Σ observed ln(observed / expected)), which is near normal even for
        few hits. It is scaled down for the sampling error of ``other``.
        """
        if not abs(self.log_odds - other.log_odds) > limit:
            return False
        hits = self.rows * self.expected_share(other)
        cells = ((self.hits, hits), (self.rows - self.hits, self.rows - hits))
        deviance = 2 * sum(observed * math.log(observed / expected) for observed, expected in cells if observed > 0)
        return deviance / (1 + other.variance / (1 / hits + 1 / (self.rows - hits))) > z**2


def overdispersion_of(periods: dict[int, Period]) -> float:
    """Estimate the between-period standard deviation of the commonest class's log-odds, net of sampling error.

    The total is √π / 2 times the mean absolute successive difference, which ignores slow trends. The result is about
    0.05 for a steady table, and 0.5 for flights.
    """
    counts = [one.labels for _, one in sorted(periods.items()) if one.labels.effective_rows][-HISTORY_PERIODS:]
    if len(counts) < 4:
        return 0.0
    commonest = max(counts[-1].shares, key=lambda name: sum(one.shares.get(name, 0) for one in counts))
    rates = [Rate(one.effective_rows * one.shares.get(commonest, 0), one.effective_rows) for one in counts]
    steps = np.abs(np.diff([rate.log_odds for rate in rates])).clip(max=_LARGEST_STEP)
    return math.sqrt(max(math.pi / 4 * steps.mean() ** 2 - np.median([rate.variance for rate in rates]), 0))


def over_periods(overdispersion: float, n_periods: float) -> float:
    """Return the overdispersion of a mean over periods. They are autocorrelated, so it falls slower than 1 / √n."""
    return float(overdispersion / max(n_periods, 1) ** 0.35)


def effect_error(overdispersion: float, n_periods: float) -> float:
    """Return the standard error that overdispersion adds to a feature's effect."""
    return over_periods(_EFFECT_SHARE * overdispersion, n_periods)


def share_error(share: float, *sizes: float) -> float:
    """Return √(p (1 - p) Σ 1/n): the standard error of one sample's share, or of the difference between two."""
    return math.sqrt(max(share * (1 - share), 0) * sum(1 / max(size, 1e-9) for size in sizes))
