"""Choosing the few coefficients to show, from what may be millions.

No Python value is handed to Arrow here: Arrow would import pandas to look at it, which doubles the time of `show`.
"""

import pyarrow as pa
import pyarrow.compute as pc


def largest(coefficients: pa.Table, most: int) -> pa.Table:
    """The terms that move the margin most per standard deviation of their own, largest first.

    An intercept has no deviation. The intercepts lead the list, unless they would crowd it.
    """
    is_intercept = pc.match_like(coefficients["term"], "(intercept)")
    leading = coefficients.filter(is_intercept)
    if 0 < len(leading) <= most // 4:
        rest = coefficients.filter(pc.invert(is_intercept))
        return pa.concat_tables([leading, largest(rest, most - len(leading))])
    effect = pc.abs(pc.multiply(coefficients["estimate"], coefficients["scale"]))
    # Nulls go last, where older Arrows would drop them.
    return coefficients.take(pc.top_k_unstable(pc.coalesce(effect, pc.negate(coefficients["scale"])), most))


def has_errors(coefficients: pa.Table) -> bool:
    return bool(coefficients["std_error"].null_count < len(coefficients))


def selection_note(coefficients: pa.Table, shown: int) -> str:
    zeros = len(coefficients) - len(pc.indices_nonzero(coefficients["estimate"]))
    note = f"The {shown:,} largest of {len(coefficients):,}, by |estimate| times the term's standard deviation."
    return f"{note} Exactly zero: {zeros:,}." if zeros else note
