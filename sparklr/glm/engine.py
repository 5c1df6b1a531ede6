"""Running a solver over loaded rows: its choice and defaults, the pilot, checkpoints and progress."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from sparklr.checkpoints.folder import Checkpoints
from sparklr.data.aggregator import Aggregator, InMemory, InThreads, MappedKernel, Sums
from sparklr.data.rows import Rows
from sparklr.errors import InputError
from sparklr.families.losses import base_loss
from sparklr.glm.formulation import NARROW, Formulation
from sparklr.inference.optimum import Optimum, Solution, find_optima
from sparklr.linalg.design import Design
from sparklr.linalg.scales import RobustScales, robust_scales
from sparklr.model.result import Progress
from sparklr.objective.coordinates import Coordinates
from sparklr.objective.function import evaluate_all, gram_matrix
from sparklr.objective.kernel import Derivatives, loss_gradient_hessian
from sparklr.settings.training import FitSettings
from sparklr.solvers.gd import gradient_descent
from sparklr.solvers.lbfgs import lbfgs
from sparklr.solvers.loop import solve
from sparklr.solvers.newton import newton, quasi_newton
from sparklr.solvers.pilot import PER_COLUMN, Sampling, fit_pilot, sample_of
from sparklr.solvers.run import Controls, Solver, SolverRun
from sparklr.solvers.sgd import local_epochs, stochastic
from sparklr.terms.base import CategoryTerms, NumberTerms
from sparklr.workflows.data.loading import Dataset

log = logging.getLogger(__name__)
progress = logging.getLogger("sparklr.progress")

NEWTON_LIMIT = 5_000
# Below this many operations for a Hessian of all the rows, nothing is gained by avoiding one.
_CHEAP_HESSIAN = 2e8
_WHITENING_ENTRIES = 1e7
_MANY_ROWS = 100_000
# A model that is too wide for a Hessian has up to this many dense columns checked for near dependence.
COLLINEARITY_CHECKED = 1_000


class Counted:
    """Counts the passes that take a gradient, a Hessian or an epoch over all the rows."""

    def __init__(self, data: Aggregator) -> None:
        self.data, self.passes = data, 0

    def aggregate(self, kernel: Callable[..., Sums], *args: Any, nbytes: int = 0) -> Sums:
        if (kernel.kernel if isinstance(kernel, MappedKernel) else kernel) in (loss_gradient_hessian, local_epochs):
            self.passes += 1
        return self.data.aggregate(kernel, *args, nbytes=nbytes)


class Engine:
    def __init__(self, dataset: Dataset, settings: FitSettings, size: int, checkpoints: Checkpoints | None) -> None:
        """``size`` is the number of coefficients in one model."""
        if settings.solver == "newton" and size > NEWTON_LIMIT:
            raise InputError(
                f"`newton` would need a {size:,} x {size:,} Hessian, which is {8 * size**2 / 1e9:,.1f} GB in every "
                f"task; its limit is {NEWTON_LIMIT:,} coefficients. Use --solver lbfgs, or auto."
            )
        self.dataset, self.settings, self.size, self.checkpoints = dataset, settings, size, checkpoints
        self.narrow = size <= NARROW or settings.solver == "newton"
        self.name = ("newton" if self.narrow else "lbfgs") if settings.solver == "auto" else settings.solver
        self.data = Counted(dataset.rows)
        self.history: list[Progress] = []
        self.resumed_from: int | None = None
        self.pilots: list[SolverRun] = []  # the sample's fits, for the latest solve
        self._started = time.perf_counter()

    @property
    def exact_controls(self) -> Controls:
        """Tight enough that the error is far below a standard error, however many rows there are."""
        return Controls(100, min(1e-12, 1e-4 / self.dataset.n_rows))

    @property
    def newton_controls(self) -> Controls:
        """Newton takes one more step after it stops, for free. On large data that is worth a whole pass."""
        large = self.dataset.n_rows >= _MANY_ROWS and not self.dataset.on_driver
        return Controls(100, min(1e-10, 1e-4 / self.dataset.n_rows)) if large else self.exact_controls

    def controls(self, textbook: bool) -> Controls:
        settings, tol = self.settings, (self.newton_controls if self.name == "newton" else self.exact_controls).tol
        if self.name == "lbfgs" and not (self.narrow or self.dataset.on_driver):
            tol = 1e-11
        max_iter = {"newton": 100, "lbfgs": 1000, "gd": 5000, "sgd": settings.epochs or 20}[self.name]
        # Each step of sgd touches every coefficient, so a wide model needs larger batches to pay for that.
        batch_size = max(int(np.clip(self.dataset.n_rows // 200, 1, 1024)), self.size // 100)
        return Controls(
            max_iter if settings.max_iter is None else settings.max_iter,
            tol if settings.tol is None else settings.tol,
            settings.learning_rate,
            settings.batch_size or batch_size,
            settings.seed,
            textbook,
        )

    @cached_property
    def sample(self) -> InMemory | None:
        """The pilot's rows, if the data is large enough to make a pilot worth its while."""
        dataset = self.dataset
        if not self.narrow or self.name != "newton" or self.settings.solver == "newton" or self._cheap:
            return None
        affordable = min(96 << 20, dataset.result_bytes // 2) * dataset.n_rows // dataset.statistics.size
        # The longer a pass takes, the more a better Hessian is worth.
        wanted = max(20_000, 30 * self.size, dataset.n_rows // (50 * dataset.cores))
        n_rows = min(wanted, affordable, dataset.n_rows // (1 + dataset.on_driver * 3))
        if n_rows < 5 * dataset.encoder.width:
            return None
        # What a rare class cannot fill of its share goes to the others.
        filled = np.minimum(dataset.statistics.labels.rows, n_rows / len(dataset.classes)).sum()
        return self.draw(round(n_rows * n_rows / filled), rare_columns=True)

    def draw(self, n_rows: int, rare_columns: bool) -> InMemory | None:
        dataset, seed = self.dataset, self.settings.seed
        key = n_rows, rare_columns, seed, dataset.classes
        if key not in dataset.samples:
            sampling = Sampling.of(n_rows, dataset.class_totals, dataset.stats, rare_columns, seed)
            dataset.samples[key] = sample_of(dataset.rows, sampling)
        return InThreads(dataset.samples[key]) if dataset.samples[key] else None

    @cached_property
    def small_sample(self) -> Design:
        """About a thousand rows at full precision, or enough to tell whether the dense columns are collinear."""
        dataset = self.dataset
        n_dense = int((dataset.stats.share == 1).sum())
        n_rows = max(1000, 3 * n_dense) if n_dense <= COLLINEARITY_CHECKED else max(10**7 // n_dense, 50)
        sampling = Sampling.of(n_rows, dataset.class_totals, dataset.stats, False, self.settings.seed)
        return Rows.concatenate(sample_of(dataset.rows, replace(sampling, dtype=np.float64))).design

    def scales(self) -> RobustScales:
        """The first call takes a light pass, unless every column is an indicator."""
        return self._scales

    @cached_property
    def _scales(self) -> RobustScales:
        encoder, stats = self.dataset.encoder, self.dataset.stats
        numeric = (stats.deviation > 0) & ~stats.indicator
        scales = robust_scales(self.small_sample if numeric.any() else Design(0, ()), stats)
        numbers = {terms.feature.name: start for start, terms in encoder.placed(NumberTerms)}
        for start, terms in encoder.placed(CategoryTerms):
            # A slope per level has the unit of its number.
            if (number := numbers.get(terms.feature.times or "")) and scales.heavy_tailed[number]:
                scales.unit[start : start + terms.size] = np.hypot(scales.center[number], scales.unit[number])
        return scales

    def undoing_indicators(self) -> np.ndarray:
        """The missing indicators of heavy-tailed numbers. They have a wild mean to undo, so no default shrinks them."""
        flags = np.zeros(self.dataset.encoder.width, bool)
        for start, terms in self.dataset.encoder.placed(NumberTerms):
            if terms.indicator:
                flags[start + 1] = self.scales().heavy_tailed[start]
        return flags

    @property
    def _cheap(self) -> bool:
        return self.dataset.on_driver and self.dataset.n_rows * self.size**2 < _CHEAP_HESSIAN

    @property
    def _solver(self) -> Solver:
        if self.name == "newton":
            return newton if self.settings.solver == "newton" or self._cheap else quasi_newton
        if self.name == "sgd":
            return partial(stochastic, n_rows=self.dataset.n_rows)
        return gradient_descent if self.name == "gd" else lbfgs

    def solve(
        self, stage: str, formulation: Formulation, start: np.ndarray | None, max_iter: int | None = None
    ) -> list[SolverRun]:
        controls = self.controls(formulation.textbook)
        runs = formulation.runs(controls if max_iter is None else replace(controls, max_iter=max_iter), start)
        resumed = self.restore(stage, runs)
        if formulation.tamed is not None:
            self._measure_curvature(runs)
        self.pilots = self.fit_pilot(runs, keep_start=resumed or start is not None)
        self.history = []
        self.run(stage, runs, whiten=formulation.tamed is None)
        return runs

    def _measure_curvature(self, runs: Sequence[SolverRun]) -> None:
        """A heavy-tailed column's curvature depends on which of its outliers are still in play."""
        wanted = [(run.objective, run.point, Derivatives.DIAGONAL) for run in runs]
        for run, evaluation in zip(runs, evaluate_all(self.data, wanted), strict=True):
            assert evaluation.diagonal is not None
            run.curvature = np.maximum(evaluation.diagonal, 0.02 * run.curvature)

    def fit_pilot(self, runs: Sequence[SolverRun], keep_start: bool) -> list[SolverRun]:
        if self.sample is None:
            return []
        # A tenth of one row's worth. The sample has nearly all of a rare column's rows, so there it is less.
        stats, n_sampled = self.dataset.stats, sum(rows.design.n_rows for rows in self.sample.blocks)
        as_if = np.minimum(n_sampled + PER_COLUMN / np.maximum(stats.share, 1e-300), self.dataset.observations)
        ridge = 0.1 * stats.typical**2 / as_if
        ridge[0] = 0
        return fit_pilot(self.sample, runs, ridge, keep_start)

    def restore(self, stage: str, runs: Sequence[SolverRun]) -> bool:
        iteration = None if self.checkpoints is None else self.checkpoints.restore(stage, runs)
        if iteration is not None:
            log.info("Resuming from the checkpoint of iteration %d.", iteration)
            self.resumed_from = iteration
        return iteration is not None

    @cached_property
    def _gram(self) -> np.ndarray | None:
        """Many classes make a model too wide for a Hessian, but its columns' correlations are cheap to undo."""
        dataset, width = self.dataset, self.dataset.encoder.width
        if self.settings.solver != "auto" or self.narrow or len(dataset.classes) * width**2 > _WHITENING_ENTRIES:
            return None
        everything = np.ones((1, width), bool)
        return gram_matrix(self.data, Coordinates.standard(everything, dataset.stats, self.settings.intercept))

    def run(self, stage: str, runs: Sequence[SolverRun], whiten: bool = True) -> None:
        for run in runs:
            run.gram = self._gram if whiten and run.objective.penalty.smooth else None

        def after_pass() -> None:
            if self.checkpoints is not None:
                self.checkpoints.save(stage, runs, force=all(run.stop for run in runs))
            self._report(stage, runs)

        solve(self.data, self._solver, runs, after_pass)

    def find_optima(
        self, formulation: Formulation, starts: Sequence[Solution], data: Aggregator, columns: np.ndarray | None = None
    ) -> list[Optimum]:
        """``data`` holds the design of the given ``columns`` only, if any are."""
        chosen, stats = slice(None) if columns is None else columns, self.dataset.stats
        rms = np.hypot(stats.deviation[chosen], stats.mean[chosen] - starts[0].objective.coordinates.center)
        shares = self.dataset.class_totals / self.dataset.class_totals.sum()
        least = 1e-3 * min(base_loss(loss, shares, loss.base_margin(shares)) for loss in formulation.losses)
        progress.info("Checking: pass %d, %.1f s", self.data.passes + 1, self.seconds)
        return find_optima(data, starts, rms, self.newton_controls.tol, least, lambda: self.scales()[chosen])

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def run_without_hessians(self, runs: Sequence[SolverRun]) -> None:
        solve(self.data, lbfgs, runs, lambda: self._report("check", runs))

    def _report(self, stage: str, runs: Sequence[SolverRun]) -> None:
        values = [run.latest.value for run in runs if run.latest is not None]
        value, seconds = float(np.sum(values)), self.seconds
        iteration = max(run.iteration for run in runs)
        if (
            stage.startswith("fit")
            and np.isfinite(value)
            and (not self.history or self.history[-1].iteration < iteration)
        ):
            self.history.append(Progress(iteration, value, seconds))
        doing = "Checking" if stage == "check" else "Tuning" if stage.startswith("tune") else "Fitting"
        shown = value / len(values) if doing == "Tuning" else value
        progress.info("%s: pass %d, loss %.10g, %.1f s", doing, self.data.passes, shown, seconds)
