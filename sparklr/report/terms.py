"""Choosing the few coefficients to show, from what may be millions.

No Python value is handed to Arrow here: Arrow would import pandas to look at it, and `show` would wait for that.
"""

import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.names import INTERCEPT


def largest(coefficients: pa.Table, most: int) -> pa.Table:
    """Return the terms that move the margin most per standard deviation of their own, largest first.

    An intercept has no deviation. The intercepts lead the list, unless they would crowd it.
    """
    leading = coefficients.filter(_is_intercept(coefficients))
    effect = pc.abs(pc.multiply(coefficients["estimate"], coefficients["scale"]))
    # Nulls go last, where older Arrows would drop them.
    top = coefficients.take(pc.top_k_unstable(pc.coalesce(effect, pc.negate(coefficients["scale"])), most))
    if not 0 < len(leading) <= most // 4:
        return top
    return pa.concat_tables([leading, top.filter(pc.invert(_is_intercept(top)))]).slice(0, most)


def _is_intercept(coefficients: pa.Table) -> pa.ChunkedArray:
    return pc.match_like(coefficients["term"], INTERCEPT)


def has_errors(coefficients: pa.Table) -> bool:
    return bool(coefficients["std_error"].null_count < len(coefficients))


def selection_note(coefficients: pa.Table, shown: int) -> str | None:
    if shown >= len(coefficients):
        return None
    zeros = len(coefficients) - len(pc.indices_nonzero(coefficients["estimate"]))
    note = f"The {shown:,} largest of {len(coefficients):,}, by |estimate| times the term's standard deviation."
    return f"{note} Exactly zero: {zeros:,}." if zeros else note
