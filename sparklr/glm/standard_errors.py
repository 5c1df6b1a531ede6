"""Standard errors and likelihood figures, or the reason why a fit cannot have them."""

from dataclasses import dataclass, replace

import numpy as np

from sparklr.data.aggregator import Mapped
from sparklr.data.rows import Rows
from sparklr.errors import listing
from sparklr.glm.engine import Engine
from sparklr.glm.estimate import Estimate
from sparklr.glm.formulation import Formulation
from sparklr.inference.clustered import CLUSTERS_PER_LEVEL, Clustering
from sparklr.inference.covariance import Covariance, covariance_at
from sparklr.inference.wald import ChiSquaredTest, shrunk_wald_test, wald_test
from sparklr.linalg.design import Design
from sparklr.model.fitted import MAX_COVARIANCE_ROWS
from sparklr.model.result import MAXIMUM_LIKELIHOOD, Likelihood
from sparklr.objective.blocks import PenaltyBlock
from sparklr.objective.quadratic import cholesky_damped
from sparklr.solvers.run import Stop
from sparklr.terms.base import FittedTerm
from sparklr.terms.ops import Indicators, Interpolate

# Operations per core for one exact Hessian, above which `auto` goes without: about a minute's work.
_AFFORDABLE = 2e12
_FEW_CLUSTERS = 50


def ruled_out(engine: Engine, reg: float, needs_hessian: bool = True) -> str | None:
    """Say why there will be no standard errors, where that is known before the fit."""
    problem, dataset = engine.problem, engine.dataset
    dense = dataset.stats.share.sum() * engine.plan.size / dataset.encoder.width
    reasons = {
        "`std_errors` is 'none'.": problem.std_errors == "none",
        "The penalty biases the estimates, so the usual errors would mislead.": reg > 0,
        f"The model has {engine.plan.size:,} coefficients, too many for an exact Hessian.": (
            needs_hessian and not engine.plan.narrow
        ),
        "sgd stops short of the optimum, where errors are defined. Use another solver.": engine.plan.stochastic,
        "Class weights are not frequencies, so only `std_errors='robust'` gives valid errors.": (
            engine.dataset.encoding.class_weight is not None and not is_sandwich(engine)
        ),
        "They would be slow to compute on this much data. Ask for them with `std_errors='model'`.": (
            problem.std_errors == "auto"
            and dataset.spec.cluster is None
            and dataset.n_rows * dense**2 > _AFFORDABLE * dataset.blocks.cores
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def is_sandwich(engine: Engine) -> bool:
    return kind(engine) != "model"


def kind(engine: Engine) -> str:
    if engine.dataset.spec.cluster is not None:
        return "clustered"
    # The model's own errors would take sampling weights, or those of age, for counts.
    weighted = engine.dataset.weight_kind == "sampling" or engine.dataset.spec.half_life is not None
    return "robust" if engine.problem.std_errors == "robust" or weighted else "model"


@dataclass(frozen=True)
class Uncertainty:
    """The covariance of a fit's estimates. One-vs-rest has one for each class, and none between classes."""

    estimate: Estimate
    parts: list[Covariance]  # one for each loss

    @property
    def std_errors(self) -> np.ndarray:
        """Shaped like the coefficients, with NaN for terms that have none."""
        return self.estimate.formulation.stacked([part.std_errors for part in self.parts])

    def joint_test(self, columns: slice, term: FittedTerm) -> ChiSquaredTest | None:
        """Test that the columns' coefficients are 0 for every class, leaving out those that have no error."""
        if len(self.parts) > 1:
            return None
        [part], formulation = self.parts, self.estimate.formulation
        tested = ~np.isnan(part.std_errors[:, columns])
        coef = self.estimate.coef[formulation.rows_of(formulation.losses[0]), columns]
        root, dataset = part.root[:, :, columns][:, tested], formulation.dataset
        if term.penalty is None or not tested.any():
            return wald_test(coef[tested], root)
        bread, pulls = part.root if part.bread is None else part.bread, []
        for block in formulation.blocks:
            if columns.start <= block.columns.min() and block.columns.max() < columns.stop:
                own = bread[:, :, block.columns].reshape(len(bread), -1).T @ bread[:, :, columns][:, tested]
                pulls.append(_root_of(block) @ own)
        scale = np.sqrt(dataset.class_totals.sum() * dataset.observation_weight)
        curve = isinstance(term.groups[0], Interpolate)
        return shrunk_wald_test(coef[tested], root, scale * np.vstack(pulls or [root[:0]]), curve)

    def matrix(self, columns: np.ndarray) -> np.ndarray | None:
        """Return the covariance of the columns' coefficients, class by class, with NaN where there is none."""
        size = len(columns) * sum(len(part.determined) for part in self.parts)
        if size > MAX_COVARIANCE_ROWS:
            return None
        matrix, start = np.full((size, size), np.nan), 0
        for part in self.parts:
            known = ~np.isnan(part.deviations[:, columns])
            root, places = part.widened[:, :, columns][:, known], start + np.flatnonzero(known)
            matrix[np.ix_(places, places)], start = root.T @ root, start + known.size
        return matrix

    @property
    def notes(self) -> list[str]:
        clusters, notes = self.parts[0].clusters, []
        if clusters is not None and clusters < _FEW_CLUSTERS:
            notes.append(
                f"There are only {clusters} clusters. With fewer than {_FEW_CLUSTERS}, clustered errors tend to be "
                "too small, and so do the p-values."
            )
        if unmeasured := self._unmeasured_terms():
            notes.append(
                f"Some coefficients of {listing(unmeasured)} have no error or test: their rows lie in one cluster, or "
                f"for a random or shrunk level in fewer than {CLUSTERS_PER_LEVEL}, which cannot show their variance."
            )
        if lost := max(part.lost for part in self.parts):
            notes.append(
                f"The clusters show no variance in {lost:,} combination{'s' * (lost > 1)} of the coefficients. Either "
                "they are fewer than the coefficients, or a term applies to one cluster alone, and errors against it "
                "are too small."
            )
        return notes

    def _unmeasured_terms(self) -> list[str]:
        encoder = self.estimate.formulation.dataset.encoder
        flags = [part.unmeasured for part in self.parts if part.unmeasured is not None]
        terms = zip(encoder.terms, encoder.spans, strict=True)
        return [term.name for term, span in terms if any(each[span].any() for each in flags)]


def _root_of(block: PenaltyBlock) -> np.ndarray:
    if block.root is not None:
        return block.root
    return cholesky_damped(block.precision if isinstance(block.precision, np.ndarray) else block.precision.toarray()).T


def uncertainty_of(engine: Engine, estimate: Estimate) -> Uncertainty | str:
    """Return the covariance, or the reason why it is withheld."""
    formulation, dataset, clustering = estimate.formulation, engine.dataset, None
    if estimate.complete:
        return "The classes are perfectly separated."
    if estimate.covariances is not None:
        return Uncertainty(estimate, _with_free_lines(estimate, estimate.covariances))
    if not estimate.converged or estimate.optima is None:
        return "The fit did not converge."
    if formulation.bounds is not None and (_at_bound(estimate) or formulation.family.shift_invariant):
        return "The bounds shape the estimates, so the usual errors would mislead."
    if dataset.spec.cluster is not None:
        count, room = dataset.statistics.clusters.estimate, dataset.blocks.bulk_bytes
        levels = np.zeros(dataset.encoder.width, bool)
        for span, _ in dataset.encoder.placed(Indicators):
            levels[span] = formulation.in_blocks[span]
        clustering = Clustering(count, dataset.n_rows, dataset.stats.share, room, levels)
    parts = [covariance_at(each, is_sandwich(engine), clustering) for each in estimate.optima]
    if dataset.prior is not None:
        parts = [replace(part, determined=part.determined & ~estimate.separated) for part in parts]
    return Uncertainty(estimate, parts if is_sandwich(engine) else _with_free_lines(estimate, parts))


def _with_free_lines(estimate: Estimate, parts: list[Covariance]) -> list[Covariance]:
    """A curve that has gone flat is no surer of its slope than a plain number would be."""
    if not estimate.lines:
        return parts
    return [
        part.released(*lines) if len(part.root) else part for part, lines in zip(parts, estimate.lines, strict=True)
    ]


def _at_bound(estimate: Estimate) -> bool:
    bounds, free = estimate.formulation.bounds, ~estimate.formulation.pinned
    return bounds is not None and bool(((estimate.coef <= bounds[0]) | (estimate.coef >= bounds[1]))[:, free].any())


def method(engine: Engine, estimate: Estimate) -> str:
    """Say in words what was maximised."""
    formulation, problem = estimate.formulation, engine.problem
    departures = {
        "approximate, from a prior": engine.dataset.prior is not None,
        "one-vs-rest": len(formulation.losses) > 1,
        "class weights": engine.dataset.encoding.class_weight is not None,
        "weighted pseudo-likelihood": engine.dataset.weight_kind == "sampling",
        "rows weighted by age": engine.dataset.spec.half_life is not None,
        f"reg {formulation.reg:g}, l1_ratio {problem.l1_ratio:g}": formulation.reg > 0,
        "penalised likelihood": len(formulation.blocks) > len(formulation.losses) * (engine.dataset.prior is not None),
        "weak ridge": bool(np.any(formulation.ridge)),
        "at a bound": _at_bound(estimate),
    }
    named = ", ".join(name for name, holds in departures.items() if holds)
    exact = estimate.stop is Stop.CONVERGED and not estimate.complete and engine.plan.narrow
    return named or (MAXIMUM_LIKELIHOOD if exact else "no penalty")


def likelihood(engine: Engine, estimate: Estimate) -> Likelihood | None:
    formulation, weight = estimate.formulation, float(engine.dataset.class_totals.sum())
    deviance, null_deviance = 2 * weight * estimate.loss, 2 * weight * _null_loss(engine, estimate)
    if not np.isfinite(deviance):
        return None
    r2 = 1 - deviance / null_deviance if null_deviance > 0 else None
    if method(engine, estimate) != MAXIMUM_LIKELIHOOD:
        return Likelihood(deviance, null_deviance, r2, None, None, None)
    count = int((~formulation.pinned).sum()) * (len(engine.dataset.classes) - 1)
    return Likelihood(
        deviance, null_deviance, r2, count, deviance + 2 * count, deviance + float(np.log(weight)) * count
    )


def _null_loss(engine: Engine, estimate: Estimate) -> float:
    """Return the loss of the model with no features. It has a closed form unless there is an offset."""
    problem, dataset, plan = engine.problem, engine.dataset, replace(engine.plan, controls=engine.exact_controls)
    pinned = np.ones_like(estimate.formulation.pinned)
    pinned[0] = not problem.intercept
    null = Formulation(dataset, problem, plan, pinned, every_class=False)
    runs = null.runs(engine.exact_controls)
    if dataset.spec.offset is None and (problem.intercept or not dataset.encoding.sampling_offset):
        return sum(run.base_value for run in runs)
    intercept = np.zeros(1, int)
    rows = Mapped(engine.data, _without_features)
    optima = engine.find_optima(null, null.solutions(null.coef(runs), intercept), rows, intercept)
    return sum(optimum.newton.current.loss for optimum in optima)


def _without_features(rows: Rows) -> Rows:
    return replace(rows, design=Design(rows.design.n_rows, ()))
