"""What a sample of the rows shows: each feature's univariate AUC, and where the classes lie over two features."""

import numpy as np

from sparklr.data.aggregator import InMemory
from sparklr.data.rows import Rows
from sparklr.glm.constraints import term_names
from sparklr.glm.dataset import Dataset
from sparklr.metrics.ranking import weighted_auc
from sparklr.model.result import Plane, SingleFeature
from sparklr.terms.ops import Indicators

ROWS = 4000
_SHOWN = 10
_GRID = 80


def thinned(sample: InMemory) -> Rows:
    step = max(sum(rows.design.n_rows for rows in sample.blocks) // ROWS, 1)
    return Rows.concatenate([rows.take(np.arange(0, rows.design.n_rows, step)) for rows in sample.blocks])


def single_features(dataset: Dataset, rows: Rows) -> list[SingleFeature]:
    """A feature that ranks a class almost perfectly on its own has often leaked from the label."""
    encoder, stats, n_classes = dataset.encoder, dataset.stats, len(dataset.classes)
    # Levels are rated in one half and ranked in the other.
    rows = rows.dealt(2, np.random.default_rng(0))
    members = rows.label == np.arange(int(n_classes == 2), n_classes)[:, None]
    shares = members @ rows.weights / rows.weights.sum()
    excess = (members - shares[:, None]) * rows.weights
    strength = np.abs(_sums(rows, excess, encoder.width)) / np.sqrt(shares * (1 - shares) + 1e-300)[:, None]
    strength = np.divide(strength, stats.deviation, out=np.zeros_like(strength), where=stats.deviation > 0)
    best_class, best = strength.argmax(axis=0), strength.max(axis=0)
    candidates: list[tuple[str, int, np.ndarray]] = []
    for levels, group in sorted(encoder.placed(Indicators), key=lambda placed: -np.sum(best[placed[0]] ** 2)):
        if group.is_main_effect and len(candidates) < _SHOWN:
            target = best_class[levels.start + best[levels].argmax()]
            candidates.append((group.name, target, _level_rates(rows, excess[target], levels, encoder.width)))
        best[levels] = 0
    top = np.zeros(encoder.width, bool)
    top[np.argpartition(-best, min(_SHOWN, len(best) - 1))[:_SHOWN]] = True
    top &= best > 0
    for name, column in zip(term_names(encoder, top), np.flatnonzero(top).tolist(), strict=True):
        candidates.append((name, best_class[column], _column(rows, column, encoder.width)))
    scored = [(name, weighted_auc(score, members[target], rows.weights)) for name, target, score in candidates]
    features = [SingleFeature(name, max(auc, 1 - auc)) for name, auc in scored if auc is not None]
    return sorted(features, key=lambda feature: -feature.auc)[:_SHOWN]


def _sums(rows: Rows, residual: np.ndarray, width: int) -> np.ndarray:
    sums = np.zeros((len(residual), width))
    rows.design.add_gradient(residual, sums)
    return sums


def _column(rows: Rows, column: int, width: int) -> np.ndarray:
    coef = np.zeros((1, width))
    coef[0, column] = 1
    return rows.design.margin(coef)[0]


def _level_rates(rows: Rows, excess: np.ndarray, levels: slice, width: int) -> np.ndarray:
    """Each row is scored by its level's rate in the other half, or many levels would pass for a leak."""
    first = rows.fold == 0
    one = rows.weights.sum() / (len(excess) if rows.count is None else rows.count.sum())
    sums = _sums(rows, np.array([excess * first, excess * ~first, rows.weights * first, rows.weights * ~first]), width)
    coef = np.zeros((2, width))
    coef[:, levels] = sums[:2, levels] / (sums[2:, levels] + one)
    from_first, from_second = rows.design.margin(coef)
    return first * from_second + ~first * from_first


def plane(dataset: Dataset, rows: Rows) -> Plane | None:
    """Points are snapped to a grid, so that the model's file holds no row of the data."""
    spec, encoder = dataset.spec, dataset.encoder
    if (
        len(spec.numbers) != 2
        or len(spec.inputs) != 2
        or not all(name in encoder.values for name in spec.feature_columns)
        or spec.offset
    ):
        return None
    axes = []
    for name in spec.feature_columns:
        values = _column(rows, encoder.values[name], encoder.width)
        if (cell := np.ptp(values) / _GRID) == 0:
            return None
        axes.append((np.floor(values / cell) + 0.5) * cell)
    points = np.unique(np.column_stack([*axes, rows.label])[:: max(len(rows.label) // 800, 1)], axis=0)
    first, second = spec.feature_columns
    return Plane((first, second), points[:, 0].tolist(), points[:, 1].tolist(), points[:, 2].astype(int).tolist())
