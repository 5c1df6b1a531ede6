"""Each feature's importance and joint test, worked out once so that showing a model needs only its result."""

from collections.abc import Iterable, Sequence

import numpy as np

from sparklr.data.rows import Rows
from sparklr.glm.standard_errors import Uncertainty
from sparklr.linalg.column_blocks import Dense
from sparklr.linalg.moments import ColumnStats, Moments, moments
from sparklr.model.centring import transferred, transfers
from sparklr.model.contributions import contributions
from sparklr.model.fitted import References
from sparklr.model.result import Feature
from sparklr.model.scorer import Scorer
from sparklr.model.table import term_rows
from sparklr.terms.ops import Impute, Indicators, Value


def describe_features(
    scorer: Scorer, references: References, stats: ColumnStats, sample: Sequence[Rows], uncertainty: Uncertainty | None
) -> list[Feature]:
    encoder, features, (lows, highs) = scorer.encoder, [], _extremes(scorer, sample)
    columns = encoder.terms, encoder.spans, term_rows(encoder, references), _importances(scorer, stats, sample)
    for term, span, rows, importance in zip(*columns, strict=True):
        test = None if uncertainty is None else uncertainty.joint_test(span, term)
        df, statistic, p_value = (None, None, None) if test is None else (test.df, test.statistic, test.p_value)
        varies = span.start in lows and lows[span.start] < highs[span.start]
        ends = (lows[span.start], highs[span.start]) if varies else (None, None)
        features.append(Feature(term.name, float(importance), df, statistic, p_value, rows.start, len(rows), *ends))
    return features


def _extremes(scorer: Scorer, sample: Iterable[Rows]) -> tuple[dict[int, float], dict[int, float]]:
    """Return the least and the greatest value of each number, by its column."""
    numbers = [span for span, group in scorer.encoder.placed(Value) if isinstance(group.value, Impute)]
    lows, highs = {span.start: np.inf for span in numbers}, {span.start: -np.inf for span in numbers}
    for part in (part for rows in sample if lows and rows.design.n_rows for part in rows.design.parts):
        if isinstance(part, Dense):
            ends = part.matrix.min(axis=0).tolist(), part.matrix.max(axis=0).tolist()
            for column, low, high in zip(part.columns.tolist(), *ends, strict=True):
                if column in lows:
                    lows[column], highs[column] = min(lows[column], low), max(highs[column], high)
    return lows, highs


def _importances(scorer: Scorer, stats: ColumnStats, sample: Iterable[Rows]) -> np.ndarray:
    """Return the standard deviation of each term's part of the log-odds; for a softmax, over all pairs of classes.

    It follows from the columns' own statistics where a row has only one of them. Other terms take the sample.
    """
    encoder, coef = scorer.encoder, scorer.coef
    if scorer.family.shift_invariant:
        coef = (coef - coef.mean(axis=0)) * np.sqrt(2 * len(coef) / (len(coef) - 1))
    variances, owners = np.zeros((len(coef), len(encoder.terms))), np.full(encoder.width, -1, np.int32)
    sampled: list[int] = []
    gains = [transfers(encoder, own) for own in coef]
    centred = {index for each in gains if each is not None for index in np.flatnonzero(np.diff(each.indptr))}
    for index, (term, span) in enumerate(zip(encoder.terms, encoder.spans, strict=True)):
        one_per_row = term.size <= 1 or (len(term.groups) == 1 and isinstance(term.groups[0], Indicators))
        if one_per_row and index not in centred:
            means = coef[:, span] * stats.mean[span]
            between = (means**2).sum(axis=1) - means.sum(axis=1) ** 2
            variances[:, index] = ((coef[:, span] * stats.deviation[span]) ** 2).sum(axis=1) + between
        else:
            owners[span] = len(sampled)
            sampled.append(index)
    totals = [Moments.zeros(len(sampled)) for _ in coef]
    for rows in sample if sampled else ():
        for output, own in enumerate(coef):
            values = contributions(rows.design, own, owners, len(sampled)).T
            if (gained := gains[output]) is not None:
                values += transferred(rows.design, gained[sampled]).T
            totals[output] += moments(Dense(values, np.array(sampled)), rows.weights)
    variances[:, sampled] = [total.deviation**2 for total in totals]
    return np.sqrt(np.maximum(variances.mean(axis=0), 0))
