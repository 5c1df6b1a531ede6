"""Sharing out an effect that the training rows cannot assign, so that no score depends on which column was aliased.

Cities lie within countries, and two columns may always be missing together. The table gives such an effect to the
earlier term. A row that breaks the pattern, such as a new city, would then score by the order of the terms. So for
scoring, the effect moves to the coarser term, and is split evenly between terms of one size. No training row's score
changes.
"""

import numpy as np
from scipy.linalg import null_space

from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import IsMissing, Value


def shared_out(encoder: Encoder, coef: np.ndarray, means: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """Move ``coef`` along the ``flat`` directions until the categories and flags vary least, the largest first."""
    spans = [span for span, _ in encoder.main_effects.values()]
    spans += [span for span, group in encoder.placed(Value) if isinstance(group.value, IsMissing)]
    others = np.ones(encoder.width, bool)
    others[np.r_[0, *spans]] = False
    flat = flat[~flat[:, others].any(axis=1)]

    def deviations(rows: np.ndarray, span: slice) -> np.ndarray:
        """The squares of these sum to the variance of what the span's columns add."""
        shares = np.append(means[span], max(1 - means[span].sum(), 0))
        values = np.pad(rows[:, span], ((0, 0), (0, 1)))
        return (values - values @ shares[:, None]) * np.sqrt(shares)

    for size in sorted({span.stop - span.start for span in spans}, reverse=True):
        same_size = [span for span in spans if span.stop - span.start == size]
        moves, now = (np.hstack([deviations(rows, span) for span in same_size]).T for rows in (flat, coef))
        if len(flat) and np.abs(moves).max() > 1e-7:
            coef = coef - np.linalg.lstsq(moves, now, rcond=1e-7)[0].T @ flat
            flat = null_space(moves, rcond=1e-7).T @ flat
    return coef
