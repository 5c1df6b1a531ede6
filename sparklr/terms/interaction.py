"""The statistics of interactions, which a survey of raw columns can only guess at before the encoder is known."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sparklr.data.rows import Rows
from sparklr.data.statistics import Statistics
from sparklr.linalg.column_blocks import Codes
from sparklr.linalg.moments import ColumnStats, Moments, moments
from sparklr.terms.base import CategoryTerms, NumberTerms
from sparklr.terms.encoded import Encoded


def with_measured_interactions(
    stats: ColumnStats, rows: Encoded, statistics: Statistics, correction: float
) -> ColumnStats:
    """Measure products whose factors were imputed, and slopes per level. That takes a light pass, if there are any.

    ``correction`` turns a deviation into the unit that `reg` penalises in.
    """
    encoder = rows.encoding.encoder
    products, slopes = np.zeros((2, encoder.width), bool)
    for (start, number), n_missing in zip(encoder.placed(NumberTerms), statistics.n_missing, strict=True):
        products[start] = n_missing > 0 and bool(number.factor_means)
    for start, category in encoder.placed(CategoryTerms):
        slopes[start : start + category.size] = category.feature.times is not None
    if not len(columns := np.flatnonzero(products | slopes)):
        return stats
    measured = rows.aggregate(_moments, columns).with_zeros(float(statistics.labels.weight.sum()))
    mean, deviation = stats.mean.copy(), stats.deviation.copy()
    mean[columns], deviation[columns] = measured.mean, measured.deviation
    unit, typical = np.where(products, deviation * correction, stats.unit), np.where(products, deviation, stats.typical)
    return replace(stats, mean=mean, deviation=deviation, unit=unit, typical=typical)


def _moments(blocks: Iterable[Rows], columns: np.ndarray) -> Moments:
    total, numbered = Moments.zeros(len(columns) + 1), np.r_[0, columns]
    for rows in blocks:
        for part in rows.design.select(numbered).parts:
            assert not isinstance(part, Codes)
            total[part.columns] += moments(part, rows.sample_weight)
    return total[np.arange(1, len(numbered))]
