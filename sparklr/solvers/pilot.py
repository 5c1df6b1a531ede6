"""The pilot fit: a fit to a sample on the driver, which gives the real fit a start and a Hessian.

The sample is a Poisson one with Horvitz-Thompson weights. It keeps rare classes and rare columns in full, since a
Hessian that has not seen them costs many passes. A poor sample can only cost passes: every step is judged on all
the rows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.aggregator import Aggregator, InMemory
from sparklr.data.rows import Rows
from sparklr.linalg.column_blocks import Dense, with_values
from sparklr.linalg.hats import Hats
from sparklr.linalg.moments import ColumnStats
from sparklr.objective.function import evaluate_all, gram_matrix
from sparklr.solvers.loop import solve
from sparklr.solvers.newton import quasi_newton, steering_hessian
from sparklr.solvers.run import Controls, SolverRun

PER_COLUMN = 200  # further rows that the sample aims to have of each sparse column


@dataclass(frozen=True)
class Sampling:
    """A row's chance of being drawn is its weight times the sum of its class's and its sparse columns' rates."""

    class_rate: np.ndarray
    column_rate: np.ndarray | None
    seed: int
    dtype: type  # in which dense columns travel

    @classmethod
    def of(
        cls, n_rows: int, class_weights: np.ndarray, stats: ColumnStats, rare_columns: bool, seed: int
    ) -> "Sampling":
        total, rare = class_weights.sum(), (stats.share > 0) & (stats.share < 1)
        per_column = min(PER_COLUMN, n_rows / (2 * max(rare.sum(), 1)))
        column_rate = np.where(rare, per_column / (total * np.where(rare, stats.share, 1)), 0) if rare_columns else None
        # Moving the sample takes longer than fitting it, and single precision is plenty for ordinary columns.
        varied = stats.deviation > 0
        ordinary = (np.abs(stats.mean) < 30 * stats.deviation) & (stats.deviation > 1e-20) & (stats.deviation < 1e20)
        dtype = np.float32 if ordinary[varied].all() and np.abs(stats.mean).max() < 1e22 else np.float64
        return cls(n_rows / (len(class_weights) * class_weights), column_rate, seed, dtype)


def sample_of(data: Aggregator, sampling: Sampling) -> list[Rows]:
    sample = [replace(rows, design=rows.design.with_dense_as(np.float64)) for rows in data.aggregate(draw, sampling)]
    # The Hessian of many curves costs much for each block, however few its rows.
    return (
        _joined(sample, 20_000) if sample and any(isinstance(part, Hats) for part in sample[0].design.parts) else sample
    )


def draw(blocks: Iterable[Rows], sampling: Sampling) -> list[Rows]:
    sample = []
    for index, rows in enumerate(blocks):
        rate = sampling.class_rate[rows.label]
        for part in rows.design.parts:
            if sampling.column_rate is not None and isinstance(part, Hats):
                rate = rate + part.matvec(2 * sampling.column_rate[None, part.columns])[0]
            elif sampling.column_rate is not None and not isinstance(part, Dense):
                matrix = part.matrix
                rate = rate + with_values(matrix, np.ones(matrix.nnz)) @ sampling.column_rate[part.columns]
        chance = np.minimum(rate * rows.weights, 1)
        uniform = np.random.default_rng([sampling.seed, rows.seed, index]).random(len(chance))
        if len(chosen := np.flatnonzero(uniform < chance)):
            taken, weight = rows.take(chosen), rows.weights[chosen] / chance[chosen]
            sample.append(replace(taken, design=taken.design.with_dense_as(sampling.dtype), sample_weight=weight))
    return _joined(sample)


def _joined(sample: list[Rows], size: int = 4096) -> list[Rows]:
    """Join the small pieces that sampling leaves into blocks that are worth a call to BLAS."""
    groups: list[list[Rows]] = []
    filled = size
    for rows in sample:
        if filled >= size:
            groups.append([])
            filled = 0
        groups[-1].append(rows)
        filled += rows.design.n_rows
    return [Rows.concatenate(group) for group in groups]


def fit_pilot(sample: InMemory, runs: Sequence[SolverRun], ridge: np.ndarray, keep_start: bool) -> list[SolverRun]:
    """Give each run a Hessian from the sample, and the sample's optimum unless ``keep_start``.

    ``ridge`` is a weak penalty per column, for what only the sample separates. Returns the sample's fits.
    """
    trials = []
    for run in runs:
        objective = run.objective
        extra = objective.coordinates.pick(ridge / objective.coordinates.scale**2)
        ridged = replace(objective, penalty=replace(objective.penalty, l2=np.maximum(objective.penalty.l2, extra)))
        # On the driver, a Hessian costs as much as a gradient for every 40 coefficients or so.
        controls = Controls(30, 1e-4, patience=min(len(run.point) // 40, 12))
        trials.append(replace(run, objective=ridged, controls=controls, iteration=0))
    if not keep_start:
        _set_null_model_hessians(sample, trials)
        solve(sample, quasi_newton, trials)
    wanted = [(run.objective, trial.point, steering_hessian(run)) for run, trial in zip(runs, trials, strict=True)]
    for run, trial, evaluation in zip(runs, trials, evaluate_all(sample, wanted), strict=True):
        run.point, run.hessian = trial.point, evaluation.hessian
        trial.objective, trial.latest = run.objective, evaluation
    return trials


def _set_null_model_hessians(sample: InMemory, runs: Sequence[SolverRun]) -> None:
    """Start from the intercept-only model's Hessian, the Kronecker product of class covariance and ``XᵀWX``."""
    coordinates = runs[0].objective.coordinates
    if len(runs) * len(coordinates.free) == 1:
        return
    gram = gram_matrix(sample, replace(coordinates, free=np.ones_like(coordinates.free[:1])))
    for run in runs:
        classes = np.zeros((len(coordinates.free),) * 2)
        for k, m, curvature in run.objective.loss.curvature(coordinates.spread(run.base)[:, :1]):
            classes[k, m] = classes[m, k] = curvature[0]
        free = coordinates.free.ravel()
        run.hessian = np.kron(classes, gram)[np.ix_(free, free)]
        if (blocks := run.objective.penalty.blocks) is not None:
            run.hessian = run.hessian + blocks.hessian
