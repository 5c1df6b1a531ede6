"""Stochastic gradient descent: each partition runs an epoch, and the results are averaged by weight.

Plain local epochs drift towards whatever a partition holds, which is ruinous when the rows are sorted by
label. So each mini-batch gradient is measured against the same batch at the epoch's starting point, and
the full gradient there is added back (SVRG). The labels cancel out of that difference.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sparklr.data.rows import Rows
from sparklr.objective.function import Objective
from sparklr.objective.limit import exclude_classes
from sparklr.solvers.run import Controls, Request, SolverRun, Steps, Stop, evaluate_start


@dataclass(frozen=True)
class Epoch:
    """A solver's request for one epoch of mini-batch steps on each partition."""

    objective: Objective
    controls: Controls
    number: int
    point: np.ndarray
    rate: float
    full_gradient: np.ndarray | None  # of the loss at `point`; None for the textbook update
    row_weight: float  # the mean, so that a batch's gradient is unbiased whatever its weights


@dataclass(frozen=True)
class EpochSums:
    """Each model's move over an epoch, times the weight of the partition's rows, summed over partitions."""

    weighted_moves: list[np.ndarray]
    weight: float

    def __add__(self, other: "EpochSums") -> "EpochSums":
        moves = [a + b for a, b in zip(self.weighted_moves, other.weighted_moves, strict=True)]
        return EpochSums(moves, self.weight + other.weight)

    def points(self, epochs: Sequence[Epoch]) -> list[np.ndarray]:
        points = [e.point + move / self.weight for e, move in zip(epochs, self.weighted_moves, strict=True)]
        # A coordinate that every partition took to zero must not be left with the rounding of the mean.
        return [
            epoch.objective.penalty.clip(np.where(np.abs(point) < 1e-14 * np.abs(epoch.point), 0, point))
            for epoch, point in zip(epochs, points, strict=True)
        ]


def stochastic(run: SolverRun, n_rows: int) -> Steps:
    yield from evaluate_start(run)
    controls, objective = run.controls, run.objective
    run.step = run.step or controls.learning_rate or _first_rate(run)
    improved = run.iteration > 0
    while not run.exhausted:
        current = run.current
        gradient = None if controls.textbook else current.gradient - objective.penalty.gradient(current.point)
        epoch = Epoch(objective, controls, run.iteration, current.point, run.step, gradient, current.weight / n_rows)
        trial = yield Request((yield epoch))
        if controls.learning_rate and run.blew_up(trial):
            return Stop.DIVERGED
        better = trial.value <= current.value * (1 + 1e-12)
        improved |= better
        if controls.learning_rate or better:
            run.accept(trial)
            # The first rate is a cautious one, and an epoch that overreaches is simply undone.
            run.step *= 1 if controls.learning_rate else 1.25
        else:
            run.step /= 4
            run.iteration += improved or run.step < 1e-12
    return Stop.EPOCHS if improved else Stop.DIVERGED


def _first_rate(run: SolverRun) -> float:
    """Return the usual safe step length: a mini-batch's curvature is the full one plus a share of the trace."""
    curvature = np.broadcast_to(run.curvature - run.objective.penalty.block_diagonal, run.point.shape)
    trace = 1 + float(np.sum(curvature)) / len(run.objective.loss.classes)
    return 1 / (1 + np.sqrt(trace) + 2 * trace / run.controls.batch_size)


def local_epochs(blocks: Iterable[Rows], epochs: Sequence[Epoch]) -> EpochSums:
    points, weight = [epoch.point for epoch in epochs], 0.0
    controls, shift = epochs[0].controls, epochs[0].objective.coordinates.shift
    with np.errstate(over="ignore", invalid="ignore"):
        for block in blocks:
            rows = block.shifted(shift)
            weight += float(rows.weights.sum())
            order = np.arange(rows.design.n_rows)
            if not controls.textbook:
                np.random.default_rng([controls.seed, epochs[0].number, rows.seed]).shuffle(order)
            anchors = [_anchor(epoch, rows) for epoch in epochs]
            for chosen in np.array_split(order, -(-len(order) // controls.batch_size)):
                batch = rows.take(chosen)
                points = [
                    _update(epoch, point, batch, anchor[:, chosen])
                    for epoch, point, anchor in zip(epochs, points, anchors, strict=True)
                ]
        return EpochSums([weight * (p - e.point) for p, e in zip(points, epochs, strict=True)], weight)


def _residual(objective: Objective, point: np.ndarray, rows: Rows) -> np.ndarray:
    loss, margin, label = objective.loss, rows.margin(objective.coordinates.kernel_coef(point)), rows.label
    if objective.limit is not None:
        loss, margin, label = exclude_classes(objective.limit.excluded(loss, rows), loss, margin, label)
    return loss.evaluate(margin, label)[1]


def _anchor(epoch: Epoch, rows: Rows) -> np.ndarray:
    if epoch.full_gradient is None:
        return np.zeros((1, rows.design.n_rows))
    return _residual(epoch.objective, epoch.point, rows)


def _update(epoch: Epoch, point: np.ndarray, batch: Rows, anchor: np.ndarray) -> np.ndarray:
    """Take one proximal step along ``g_batch(point) - g_batch(start) + g_full(start)``."""
    objective, penalty = epoch.objective, epoch.objective.penalty
    weights = batch.weights / (epoch.row_weight * batch.design.n_rows)
    if objective.fold is not None and batch.fold is not None:
        weights = weights * objective.fold.trains_on(batch.fold)
    sums = np.zeros(objective.coordinates.free.shape)
    batch.design.add_gradient((_residual(objective, point, batch) - anchor) * weights, sums)
    gradient = objective.coordinates.gradient(sums) + penalty.gradient(point)
    if epoch.full_gradient is None:
        return penalty.prox(point - epoch.rate * gradient, epoch.rate)
    # Taking the ridge implicitly keeps any strength of it stable.
    rate = epoch.rate / (1 + epoch.rate * (penalty.l2 + penalty.block_diagonal))
    return penalty.prox(point - rate * (gradient + epoch.full_gradient), rate)
