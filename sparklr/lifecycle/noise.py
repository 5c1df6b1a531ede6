"""How far a table's outcomes swing from one period to the next, beyond sampling noise.

Where they swing widely, as flight delays do with the weather, a period's rows are far from independent. Whatever
else is measured against the label then swings too, however many rows there are, and the checks allow for that.
"""

import math

import numpy as np

from sparklr.lifecycle.periods import Period

_HISTORY = 56
# A break that was accepted is one large step, which must not pass for the table's nature.
_LARGEST_STEP = 1.2
# A feature's effect, in log-odds per standard deviation, swings by about this share of what the label's rate does.
_OF_EFFECTS = 0.45


def overdispersion_of(periods: dict[int, Period]) -> float:
    """The standard deviation of the commonest class's log-odds: about 0.05 for a steady table, and 0.5 for flights."""
    counts = [period.labels for _, period in sorted(periods.items()) if period.labels.effective_rows][-_HISTORY:]
    if len(counts) < 4:
        return 0.0
    commonest = max(counts[-1].shares, key=lambda name: sum(one.shares.get(name, 0) for one in counts))
    rows = np.array([one.effective_rows for one in counts])
    hits = rows * [one.shares.get(commonest, 0) for one in counts]
    sides = np.array([hits, rows - hits]).clip(0) + 0.5
    steps = np.abs(np.diff(np.log(sides[0] / sides[1]))).clip(max=_LARGEST_STEP)
    # The mean step between two normal values is 2 / √π standard deviations.
    variance = math.pi / 4 * steps.mean() ** 2
    return math.sqrt(max(variance - float(np.median((1 / sides).sum(axis=0))), 0))


def effect_error(overdispersion: float, n_periods: float) -> float:
    """The error that overdispersion adds to a feature's effect. Periods are autocorrelated, so it falls slowly."""
    return float(_OF_EFFECTS * overdispersion / max(n_periods, 1) ** 0.35)
