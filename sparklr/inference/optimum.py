"""The exact optimum of an objective, or of its limit where the classes are separated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.aggregator import Aggregator
from sparklr.inference.aliasing import NullSpace, null_space
from sparklr.inference.separation import seek_proof
from sparklr.linalg.scales import RobustScales
from sparklr.objective.basis import Basis, Differentiator
from sparklr.objective.function import Objective
from sparklr.objective.kernel import loss_gradient_hessian
from sparklr.objective.limit import Limit
from sparklr.solvers.run import Stop
from sparklr.solvers.safeguarded import SafeguardedNewton

# Margins that keep growing for this many rounds, with no separation to prove, have an optimum out of reach.
_MAX_FAILED_PROOFS = 25


@dataclass(frozen=True)
class Solution:
    """A point in plain coordinates. If the objective has a limit, ``null`` is where that is known to be flat."""

    objective: Objective
    point: np.ndarray
    null: NullSpace

    @property
    def separated(self) -> np.ndarray:
        """Flag the coefficients that have no finite estimate."""
        return moved_by(self.null.vectors, self.objective)


@dataclass(frozen=True)
class Optimum(Solution):
    """A solution that the safeguarded Newton's method has finished. ``newton`` holds its exact Hessian."""

    newton: SafeguardedNewton
    stop: Stop


def moved_by(vectors: np.ndarray, objective: Objective) -> np.ndarray:
    """Flag the coefficients, in the user's units, that any of these changes to a point moves."""
    coordinates = objective.coordinates
    moved = coordinates.spread(np.count_nonzero(vectors, axis=0) > 0)
    if coordinates.shift is not None:
        moved[:, 0] = False
        for vector in vectors:
            size = np.abs(coordinates.spread(vector)) @ np.abs(coordinates.shift)
            moved[:, 0] |= np.abs(coordinates.coef(vector)[:, 0]) > 1e-11 * size
    return moved


def find_optima(
    data: Aggregator,
    starts: Sequence[Solution],
    column_rms: np.ndarray,
    tol: float,
    least_value: float,
    scales: Callable[[], RobustScales],
) -> list[Optimum]:
    """Take each start to its exact optimum. Starts that are already there, as most are, share a single pass."""
    differentiators = [Differentiator(data, start.objective) for start in starts]
    bases = [Basis.axes(_unpinned(start.null, len(start.point)), len(start.point)) for start in starts]
    requests = [
        each.request(start.point, basis) for each, start, basis in zip(differentiators, starts, bases, strict=True)
    ]
    shift, nbytes = starts[0].objective.coordinates.shift, sum(request.result_bytes for request in requests)
    all_sums = data.aggregate(loss_gradient_hessian, requests, shift, nbytes=nbytes).each
    optima = []
    for differentiator, start, basis, sums in zip(differentiators, starts, bases, all_sums, strict=True):
        first, rms = differentiator.from_sums(start.point, basis, sums), start.objective.coordinates.pick(column_rms)
        optima.append(_finish(SafeguardedNewton(differentiator, first, rms, tol, least_value), start.null, scales))
    return optima


def _unpinned(null: NullSpace, size: int) -> np.ndarray:
    return np.setdiff1d(np.arange(size), null.pivots)


def _finish(newton: SafeguardedNewton, null: NullSpace, scales: Callable[[], RobustScales]) -> Optimum:
    """Run Newton's method to a stop. Whenever separation is proved, carry on in the limiting model."""
    data, objective = newton.differentiator.data, newton.differentiator.objective
    penalty, size = objective.penalty, len(newton.point)
    unpenalised = np.broadcast_to(np.equal(penalty.l1, 0) & np.equal(penalty.l2 + penalty.block_diagonal, 0), size)
    null_is_complete = objective.limit is None  # counting may have missed directions in which its limit is flat
    failed_proofs = 0
    while (stop := newton.advance()) is not Stop.STALLED:
        point, flat = newton.point, int(newton.current.null.sum())
        if stop is Stop.CONVERGED and not flat:
            break
        candidates = np.flatnonzero(unpenalised & (penalty.lower < point) & (point < penalty.upper))
        if null_is_complete or not flat:
            assert newton.step is not None
            unpinned = np.setdiff1d(candidates, null.pivots)
            proposals = [null.removed_from(guess) for guess in (point, newton.step)]
            proof = seek_proof(data, objective, unpinned, proposals, scales())
            if proof.direction is None and stop is None:
                if (failed_proofs := failed_proofs + 1) < _MAX_FAILED_PROOFS:
                    continue
                stop = Stop.STALLED
            if proof.direction is None:
                # Directions may be flat because their rows are fitted to the last digit, but for no other reason.
                unexplained = np.sum(newton.current.null & np.isin(newton.current.basis.pivots, unpinned)) > proof.flat
                stop = Stop.STALLED if unexplained else stop
                break
            objective = replace(objective, limit=Limit((*(objective.limit or Limit()).directions, proof.direction)))
        null, null_is_complete = null_space(data, objective, candidates, scales()), True
        newton.restart(Differentiator(data, objective), point, _unpinned(null, size))
    assert stop is not None
    return Optimum(objective, newton.point, null, newton, stop)
