"""Each feature's importance and joint test, worked out once so that showing a model needs only its result."""

from collections.abc import Iterable

import numpy as np

from sparklr.data.rows import Rows
from sparklr.glm.standard_errors import Uncertainty
from sparklr.linalg.column_blocks import Dense
from sparklr.linalg.moments import ColumnStats, Moments, moments
from sparklr.model.contributions import contributions
from sparklr.model.fitted import References
from sparklr.model.result import Feature
from sparklr.model.scorer import Scorer
from sparklr.model.table import term_rows
from sparklr.terms.ops import Indicators


def describe_features(
    scorer: Scorer, references: References, stats: ColumnStats, sample: Iterable[Rows], uncertainty: Uncertainty | None
) -> list[Feature]:
    encoder, features = scorer.encoder, []
    columns = encoder.terms, encoder.spans, term_rows(encoder, references), _importances(scorer, stats, sample)
    for term, span, rows, importance in zip(*columns, strict=True):
        test = None if uncertainty is None else uncertainty.joint_test(span, term)
        df, statistic, p_value = (None, None, None) if test is None else (test.df, test.statistic, test.p_value)
        features.append(Feature(term.name, float(importance), df, statistic, p_value, rows.start, len(rows)))
    return features


def _importances(scorer: Scorer, stats: ColumnStats, sample: Iterable[Rows]) -> np.ndarray:
    """Return the standard deviation of each term's part of the log-odds; for a softmax, over all pairs of classes.

    It follows from the columns' own statistics where a row has only one of them. Other terms take the sample.
    """
    encoder, coef = scorer.encoder, scorer.coef
    if scorer.family.shift_invariant:
        coef = (coef - coef.mean(axis=0)) * np.sqrt(2 * len(coef) / (len(coef) - 1))
    variances, owners = np.zeros((len(coef), len(encoder.terms))), np.full(encoder.width, -1, np.int32)
    sampled: list[int] = []
    for index, (term, span) in enumerate(zip(encoder.terms, encoder.spans, strict=True)):
        if term.size <= 1 or (len(term.groups) == 1 and isinstance(term.groups[0], Indicators)):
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
            totals[output] += moments(Dense(values, np.array(sampled)), rows.weights)
    variances[:, sampled] = [total.deviation**2 for total in totals]
    return np.sqrt(np.maximum(variances.mean(axis=0), 0))
