"""The covariance of the estimates, from the exact Hessian at the optimum."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from sparklr.data.aggregator import Mapped
from sparklr.data.rows import Rows
from sparklr.inference.clustered import CLUSTERS_PER_LEVEL, Clustering, ClusterProducts, Scores, cluster_products
from sparklr.inference.optimum import Optimum, moved_by
from sparklr.objective.basis import QuadraticModel
from sparklr.objective.coordinates import Coordinates
from sparklr.objective.function import Objective
from sparklr.objective.kernel import Derivatives
from sparklr.objective.quadratic import cholesky_damped

# Whitened scores vary by about 1 in every direction. Less than this is a direction in which the clusters do not vary.
_NO_VARIANCE = 1e-9
# Up to this variance inflation factor, 32 bits are enough for a cluster's sums.
_INFLATION = 1e5
_UNDETERMINED = 1e-6  # the rows' share of the precision in some direction


@dataclass(frozen=True)
class Covariance:
    """The covariance of one loss's coefficients in the user's units, as ``rootᵀ root``.

    The factor keeps the digits that the product loses where columns are nearly collinear.
    """

    root: np.ndarray  # (directions, outputs, width)
    determined: np.ndarray  # (outputs, width): the coefficients that are free, and that the rows determine
    clusters: int | None = None
    lost: int = 0  # directions in which the clusters were too few, or too alike, to show any variance
    bread: np.ndarray | None = None  # of a penalised sandwich: the `root` that the inverse Hessian alone would have
    widening: np.ndarray | None = None  # more rows of `root`, which count in errors and intervals but not in tests
    unmeasured: np.ndarray | None = None  # flags the columns whose rows lie in too few clusters to show a variance

    @cached_property
    def widened(self) -> np.ndarray:
        return self.root if self.widening is None else np.concatenate([self.root, self.widening])

    def released(self, columns: np.ndarray, pulls: np.ndarray) -> "Covariance":
        """Widen by Woodbury's identity, as if the penalty on some ``columns`` were less by ``pullsᵀ pulls``.

        A direction that the rows alone would not determine stays as it is.
        """
        whitened = self.root[:, :, columns].reshape(len(self.root), -1) @ pulls.T
        left, axes = np.linalg.eigh(np.eye(len(pulls)) - whitened.T @ whitened)
        known = left > _UNDETERMINED
        return replace(self, widening=np.tensordot((whitened @ axes[:, known] / np.sqrt(left[known])).T, self.root, 1))

    @cached_property
    def std_errors(self) -> np.ndarray:
        """Shaped like the coefficients, with NaN for those that have none."""
        return self.deviations if self.unmeasured is None else np.where(self.unmeasured, np.nan, self.deviations)

    @cached_property
    def deviations(self) -> np.ndarray:
        """As ``std_errors``, but with the unmeasured columns, which an average over all the clusters still needs."""
        errors = np.sqrt(np.einsum("dkj,dkj->kj", self.widened, self.widened))
        return np.where(self.determined & (errors > 0), errors, np.nan)


def covariance_at(optimum: Optimum, sandwich: bool, clustering: Clustering | None = None) -> Covariance:
    """Return ``(W·H)⁻¹``, for the total weight ``W`` and the mean Hessian ``H``, or else a sandwich.

    The sandwich is ``(W·H)⁻¹ (Σ w² g gᵀ) (W·H)⁻¹`` over the observations' scores ``g``, which is HC0 and takes one
    more pass. The trials in one row of a table are one observation there, so that the errors allow for
    overdispersion. With G clusters, the scores are summed within each, and the result is multiplied by G / (G - 1).
    """
    newton, objective, coordinates = optimum.newton, optimum.objective, optimum.objective.coordinates
    model, root, data = newton.current, newton.root, newton.differentiator.data
    if newton.constrained.any():
        model, root = newton.differentiator.conditioned(model, np.zeros(len(model.basis), bool))
    if root is None or model.null.all():
        return Covariance(np.zeros((0, *coordinates.free.shape)), np.zeros_like(coordinates.free))
    live = np.flatnonzero(~model.null)
    amounts = np.zeros((len(root), len(model.basis)))
    amounts[:, live] = root
    changes = model.basis.expand(amounts) / np.sqrt(model.weight)
    bread = _in_units(changes, coordinates) if sandwich and objective.penalty.blocks is not None else None
    if clustering is not None:
        changes, sums = _clustered(optimum, model, root, changes, clustering)
    elif sandwich:
        rows = Mapped(data, partial(_by_table_row, objective, model.point))
        differentiator = replace(newton.differentiator, data=rows, derivatives=Derivatives.SCORE_PRODUCTS)
        products = differentiator.at(model.point, model.basis).hessian[np.ix_(live, live)]
        changes = cholesky_damped(root @ products @ root.T).T @ changes
    flat = moved_by(model.basis.expand(np.eye(len(model.basis))[model.null]), objective)
    determined = coordinates.free & ~flat & ~optimum.separated
    if clustering is None:
        return Covariance(_in_units(changes, coordinates), determined, bread=bread)
    unmeasured = determined.any(axis=0) & (sums.spans < np.where(clustering.levels, CLUSTERS_PER_LEVEL, 2))
    lost = max(len(root) - len(changes) - int(coordinates.pick(sums.nested).sum()), 0)
    return Covariance(_in_units(changes, coordinates), determined, sums.count, lost, bread, None, unmeasured)


def _in_units(changes: np.ndarray, coordinates: Coordinates) -> np.ndarray:
    return np.array([coordinates.coef(change) for change in changes]).reshape(-1, *coordinates.free.shape)


def _clustered(
    optimum: Optimum, model: QuadraticModel, root: np.ndarray, changes: np.ndarray, clustering: Clustering
) -> tuple[np.ndarray, ClusterProducts]:
    """Turn ``changes``, the factor of the model's own covariance, into that of the clustered one."""
    mean_weight, curvature = model.weight / clustering.n_rows, model.hessian.diagonal()[~model.null]
    ordinary = not len(model.basis.replaced) and np.abs(np.log10(curvature)).max() < 30
    well_conditioned = ordinary and ((root**2).sum(axis=0) * curvature).max() < _INFLATION
    # The scores are scaled as if the mean weight were 1.
    scores, whitening = Scores(optimum.objective, model.point, 1 / mean_weight), changes * np.sqrt(mean_weight)
    sums = cluster_products(optimum.newton.differentiator.data, scores, whitening, clustering, well_conditioned)
    products = sums.products * sums.count / (sums.count - 1)
    if (blocks := optimum.objective.penalty.blocks) is not None:
        # As in the sandwich of single rows, a penalty counts as further observations.
        whitening = whitening * ~optimum.objective.coordinates.pick(sums.nested)
        products += whitening @ blocks.hessian @ whitening.T * (clustering.n_rows * blocks.observation / mean_weight)
    variances, axes = np.linalg.eigh(products)
    varied = variances > _NO_VARIANCE * max(variances[-1], 1)
    return (axes[:, varied] * np.sqrt(variances[varied] * mean_weight)).T @ changes, sums


def _by_table_row(objective: Objective, point: np.ndarray, rows: Rows) -> Rows:
    """Set the counts that divide the squared scores, so that each table row adds the square of its own total score."""
    if rows.grouping is None or rows.count is None:
        return rows
    coordinates, source = objective.coordinates, rows.grouping.source
    margin = rows.shifted(coordinates.shift).margin(coordinates.kernel_coef(point))
    score = objective.loss.evaluate(margin, rows.label)[1][-1] * rows.weights
    total, squares = np.bincount(source, score)[source] ** 2, np.bincount(source, score**2)[source]
    spread = np.divide(squares, total, out=np.full(len(score), np.inf), where=total > 0)
    return replace(rows, count=rows.count / rows.grouping.trials * spread)
