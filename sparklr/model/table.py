"""The table of coefficients that users read."""

from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from sparklr.model.contrasts import log_odds_ratios
from sparklr.model.fitted import References
from sparklr.model.scorer import Scorer
from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import Positions

_Z_95 = 1.959963984540054


def listed_terms(encoder: Encoder, references: References) -> tuple[pa.Array, np.ndarray]:
    """Return the names and design columns of one class's rows in the table."""
    names, columns = encoder.column_names()
    shown = ~np.isin(columns, references.columns)
    return names.filter(pa.array(shown)), columns[shown]


def term_rows(encoder: Encoder, references: References) -> list[range]:
    """Return which of one class's rows in the table each term has."""
    hidden = np.zeros(encoder.width, bool)
    hidden[list(references.columns)] = True
    counts = [
        sum(len(group.listed()) if isinstance(group, Positions) else group.size for group in term.groups)
        - int(hidden[span].sum())
        for term, span in zip(encoder.terms, encoder.spans, strict=True)
    ]
    return [range(*ends) for ends in pairwise(accumulate(counts, initial=int(not hidden[0])))]


def coefficient_table(
    scorer: Scorer, references: References, std_error: np.ndarray | None, deviation: np.ndarray
) -> pa.Table:
    """``std_error`` is shaped like the scorer's coefficients, with NaN for an error that is withheld."""
    names, columns = listed_terms(scorer.encoder, references)
    labels = scorer.classes.texts[-len(scorer.coef) :]
    scale, log_ratios, tables = pa.array(deviation[columns]), log_odds_ratios(scorer, references)[:, columns], []
    for row in range(int(references.first_class), len(scorer.coef)):
        estimate = scorer.coef[row, columns]
        inferred = inferred_columns(estimate, None if std_error is None else std_error[row, columns])
        odds_ratio = pa.array(np.exp(np.minimum(log_ratios[row], 709)), mask=log_ratios[row] > 709)
        head = {"class": pa.repeat(labels[row], len(columns)), "term": names, "estimate": estimate}
        tables.append(pa.table(head | inferred | {"odds_ratio": odds_ratio, "scale": scale}))
    return pa.concat_tables(tables)


def inferred_columns(estimate: np.ndarray, error: np.ndarray | None) -> dict[str, pa.Array]:
    """Return the error, the test and the interval of each estimate. They are null where the error is NaN."""
    from scipy.special import ndtr

    names = ("std_error", "z", "p_value", "ci_low", "ci_high")
    if error is None:
        return dict.fromkeys(names, pa.nulls(len(estimate), pa.float64()))
    z = estimate / error
    values = (error, z, 2 * ndtr(-np.abs(z)), estimate - _Z_95 * error, estimate + _Z_95 * error)
    return {name: pa.array(value, mask=np.isnan(error)) for name, value in zip(names, values, strict=True)}
