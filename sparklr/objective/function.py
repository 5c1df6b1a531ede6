"""The objective ``Σ w loss / Σ w + penalty``, as a function of a solver's point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.aggregator import Aggregator, Mapped
from sparklr.data.rows import Fold, Rows
from sparklr.families.base import Loss
from sparklr.families.binary import Sigmoid
from sparklr.objective.coordinates import Coordinates
from sparklr.objective.kernel import Derivatives, LossRequest, LossSums, loss_gradient_hessian
from sparklr.objective.limit import Limit
from sparklr.objective.penalty import Penalty


@dataclass(frozen=True)
class Evaluation:
    """The objective and its derivatives at one point, in the solver's coordinates."""

    point: np.ndarray
    value: float  # the whole objective
    loss: float  # without the penalty
    weight: float  # the total weight of the training rows
    gradient: np.ndarray  # of the smooth part: the loss and the quadratic penalties
    hessian: np.ndarray | None  # of the loss and the penalty's blocks, without its L2 part
    diagonal: np.ndarray | None  # an approximation to the Hessian's diagonal
    validation: tuple[float, float]  # the summed loss and the weight of the fold's own rows


@dataclass(frozen=True)
class Objective:
    loss: Loss
    coordinates: Coordinates
    penalty: Penalty
    fold: Fold | None = None
    limit: Limit | None = None

    def request(self, point: np.ndarray, derivatives: Derivatives) -> LossRequest:
        return LossRequest(self.loss, self.coordinates.kernel_coef(point), derivatives, self.fold, self.limit)

    def evaluation(self, point: np.ndarray, derivatives: Derivatives, sums: LossSums) -> Evaluation:
        """Turn a pass's sums into means, convert them to the solver's coordinates, and add the penalty."""
        total, weight, validation_loss, validation_weight = map(float, sums.totals)
        with np.errstate(over="ignore", invalid="ignore"):
            gradient = self.coordinates.gradient(sums.gradient) / weight + self.penalty.gradient(point)
            hessian = self.coordinates.hessian(sums.matrix()) / weight if derivatives.square else None
            diagonal = (
                None if derivatives.square or sums.hessian is None else self.coordinates.diagonal(sums.hessian) / weight
            )
            value = total / weight + self.penalty.value(point)
        if (blocks := self.penalty.blocks) is not None:
            diagonal = None if diagonal is None else diagonal + blocks.diagonal
            # In a sandwich, a block counts as further observations whose scores vary as their curvature says.
            scale = blocks.observation if derivatives is Derivatives.SCORE_PRODUCTS else 1
            hessian = None if hessian is None else hessian + scale * blocks.hessian
        return Evaluation(
            point, value, total / weight, weight, gradient, hessian, diagonal, (validation_loss, validation_weight)
        )

    def evaluate(
        self, data: Aggregator, point: np.ndarray, derivatives: Derivatives = Derivatives.GRADIENT
    ) -> Evaluation:
        return evaluate_all(data, [(self, point, derivatives)])[0]


def evaluate_all(data: Aggregator, wanted: Sequence[tuple[Objective, np.ndarray, Derivatives]]) -> list[Evaluation]:
    """Evaluate several objectives in a single pass. Their coordinates must have the same shift."""
    requests = [objective.request(point, derivatives) for objective, point, derivatives in wanted]
    nbytes = sum(request.result_bytes for request in requests)
    sums = data.aggregate(loss_gradient_hessian, requests, wanted[0][0].coordinates.shift, nbytes=nbytes)
    return [
        objective.evaluation(point, derivatives, own)
        for (objective, point, derivatives), own in zip(wanted, sums.each, strict=True)
    ]


def gram_matrix(data: Aggregator, coordinates: Coordinates) -> np.ndarray:
    """Return ``XᵀWX`` in coordinates that have one output, scaled so that its largest diagonal entry is 1."""
    # At a margin of zero, every row has the same curvature.
    objective = Objective(Sigmoid(), coordinates, Penalty())
    hessian = objective.evaluate(Mapped(data, _without_offset), np.zeros(coordinates.size), Derivatives.HESSIAN).hessian
    assert hessian is not None
    return hessian / hessian.diagonal().max()


def _without_offset(rows: Rows) -> Rows:
    return replace(rows, offset=None)
