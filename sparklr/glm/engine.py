"""Running the planned solver over a dataset, with its pilot, checkpoints and progress."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from sparklr.data.aggregator import Aggregator, InMemory, InThreads, Mapped, MappedKernel, Sums
from sparklr.data.rows import Rows
from sparklr.families.base import base_loss
from sparklr.glm.dataset import Dataset
from sparklr.glm.formulation import Formulation
from sparklr.glm.plan import SolverPlan
from sparklr.glm.problem import Problem
from sparklr.inference.optimum import Optimum, Solution, find_optima
from sparklr.linalg.design import Design
from sparklr.linalg.scales import RobustScales, robust_scales
from sparklr.model.result import Progress
from sparklr.objective.function import evaluate_all
from sparklr.objective.kernel import Derivatives, loss_gradient_hessian
from sparklr.solvers.coarse import CoarseSpace, Source, coarse_space, whole_space
from sparklr.solvers.lbfgs import lbfgs
from sparklr.solvers.loop import solve
from sparklr.solvers.outliers import ordinary_rows, proximal_lbfgs
from sparklr.solvers.pilot import PER_COLUMN, Sampling, fit_pilot, sample_of
from sparklr.solvers.run import Controls, Solver, SolverRun
from sparklr.solvers.sgd import local_epochs
from sparklr.terms.ops import Indicators, IsMissing, Value

log = logging.getLogger(__name__)
progress = logging.getLogger("sparklr.progress")

# A model that is too wide for a Hessian has up to this many dense columns checked for near dependence.
COLLINEARITY_CHECKED = 1_000


class Counted:
    """Counts the passes that take a gradient, a Hessian or an epoch over all the rows."""

    def __init__(self, data: Aggregator) -> None:
        self.data, self.passes = data, 0

    def aggregate(self, kernel: Callable[..., Sums], *args: Any, nbytes: int = 0) -> Sums:
        inner = kernel
        while isinstance(inner, MappedKernel):
            inner = inner.kernel
        self.passes += inner in (loss_gradient_hessian, local_epochs)
        return self.data.aggregate(kernel, *args, nbytes=nbytes)


class Checkpointer(Protocol):
    def restore(self, stage: str, runs: Sequence[SolverRun]) -> int | None: ...

    def save(self, stage: str, runs: Sequence[SolverRun], force: bool = False) -> None: ...


class Engine:
    def __init__(self, dataset: Dataset, problem: Problem, plan: SolverPlan, checkpoints: Checkpointer | None) -> None:
        self.dataset, self.problem, self.plan, self.checkpoints = dataset, problem, plan, checkpoints
        self.exact_controls = Controls(100, plan.exact_tol)
        self.data = Counted(dataset.rows)
        self.history: list[Progress] = []
        self.resumed_from: int | None = None
        self.pilots: list[SolverRun] = []  # the sample's fits, for the latest solve
        self._coarse_spaces: dict[tuple[bytes, bool], CoarseSpace | None] = {}
        self._most_drawn = 0
        self._started = time.perf_counter()

    @cached_property
    def sample(self) -> InMemory | None:
        """The pilot's rows, if the data is large enough to make a pilot worth its while."""
        dataset = self.dataset
        if not self.plan.uses_pilot:
            return None
        # The longer a pass takes, the more a better Hessian is worth.
        wanted = max(20_000, 30 * self.plan.size, dataset.n_rows // (50 * dataset.blocks.cores))
        n_rows = min(wanted, self._affordable_rows, dataset.n_rows // (1 + dataset.on_driver * 3))
        if n_rows < 5 * dataset.encoder.width:
            return None
        # What a rare class cannot fill of its share goes to the others.
        filled = np.minimum(dataset.statistics.labels.rows, n_rows / len(dataset.classes)).sum()
        return self.draw(round(n_rows * n_rows / filled), rare_columns=True)

    @property
    def _affordable_rows(self) -> int:
        dataset = self.dataset
        return min(96 << 20, dataset.blocks.result_bytes // 2) * dataset.n_rows // dataset.statistics.size

    def draw(self, n_rows: int, rare_columns: bool = False) -> InMemory | None:
        """Sample about ``n_rows`` rows, or return a larger sample if this fit has drawn one."""
        dataset, seed = self.dataset, self.plan.controls.seed
        if not rare_columns:
            n_rows = self._most_drawn = max(n_rows, self._most_drawn)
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
        sampling = Sampling.of(n_rows, dataset.class_totals, dataset.stats, False, self.plan.controls.seed)
        return Rows.concatenate(sample_of(dataset.rows, replace(sampling, dtype=np.float64))).design

    def scales(self) -> RobustScales:
        """The first call takes a light pass, unless every column is an indicator."""
        return self._scales

    @cached_property
    def _scales(self) -> RobustScales:
        encoder, stats = self.dataset.encoder, self.dataset.stats
        numeric = (stats.deviation > 0) & ~stats.indicator
        scales = robust_scales(self.small_sample if numeric.any() else Design(0, ()), stats)
        for span, group in encoder.placed(Indicators):
            # A slope per level has the unit of its number.
            if group.slope and (number := encoder.values.get(group.slope.name)) and scales.heavy_tailed[number]:
                scales.unit[span] = np.hypot(scales.center[number], scales.unit[number])
        return scales

    def outlier_flags(self) -> np.ndarray:
        """Flag the missing indicators of heavy-tailed numbers, which undo a wild mean and so are never shrunk."""
        flags = np.zeros(self.dataset.encoder.width, bool)
        for span, group in self.dataset.encoder.placed(Value):
            if isinstance(group.value, IsMissing):
                flags[span] = self.scales().heavy_tailed[span.start - 1]
        return flags

    def solve(
        self, stage: str, formulation: Formulation, start: np.ndarray | None, max_iter: int | None = None
    ) -> list[SolverRun]:
        runs = formulation.runs(self._controls(max_iter), start)
        resumed = self.restore(stage, runs)
        if formulation.robust_stats is not None:
            self._measure_curvature(runs)
        self.pilots = self.fit_pilot(runs, keep_start=resumed or start is not None)
        self.history = []
        self.run(stage, runs, robust=formulation.robust_stats is not None)
        return runs

    def _controls(self, max_iter: int | None) -> Controls:
        return self.plan.controls if max_iter is None else replace(self.plan.controls, max_iter=max_iter)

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

    def _coarse_space(self, runs: Sequence[SolverRun], robust: bool) -> CoarseSpace | None:
        """Return the preconditioner's coarse space. With ``robust``, it leaves out the heavy-tailed columns."""
        dataset, coordinates = self.dataset, runs[0].objective.coordinates
        key = coordinates.free.tobytes(), robust
        if key not in self._coarse_spaces:
            excluded = self.scales().heavy_tailed if robust else np.zeros(dataset.encoder.width, bool)
            # The folds of a cross-validation may take five times the memory of one fit.
            n_outputs = len(coordinates.free) * max(len({run.objective.loss for run in runs}), len(runs) // 5)
            source = Source(self.data, dataset.n_rows, dataset.stats, self.draw, self._affordable_rows)
            self._coarse_spaces[key] = coarse_space(source, coordinates, excluded, n_outputs)
        return self._coarse_spaces[key]

    def run(self, stage: str, runs: Sequence[SolverRun], robust: bool = False) -> None:
        wanted = self.plan.preconditioned and runs[0].preconditioner is None
        coarse = self._coarse_space(runs, robust) if wanted else None
        for run in runs:
            run.coarse = coarse
        self._drive(stage, runs, self.data, self.plan.solver)

    def solve_beside(
        self, extreme: Rows, stage: str, formulation: Formulation, start: np.ndarray | None, max_iter: int | None
    ) -> list[SolverRun]:
        """Solve with the ``extreme`` rows on the driver, and only the others in the passes."""
        runs, coordinates = formulation.runs(self._controls(max_iter), start), formulation.coordinates
        ordinary, self.history = Mapped(self.data, partial(ordinary_rows, self.scales())), []
        self.restore(stage, runs)
        coarse = whole_space(ordinary, coordinates, len(runs) * len(coordinates.free)) or self._coarse_space(runs, True)
        for run in runs:
            run.coarse = coarse
        self._drive(stage, runs, ordinary, partial(proximal_lbfgs, extreme=extreme))
        return runs

    def _drive(self, stage: str, runs: Sequence[SolverRun], data: Aggregator, solver: Solver) -> None:
        def after_pass() -> None:
            if self.checkpoints is not None:
                self.checkpoints.save(stage, runs, force=all(run.stop for run in runs))
            self._report(stage, runs)

        solve(data, solver, runs, after_pass)

    def find_optima(
        self, formulation: Formulation, starts: Sequence[Solution], data: Aggregator, columns: np.ndarray | None = None
    ) -> list[Optimum]:
        """``data`` holds the design of the given ``columns`` only, if any are."""
        chosen, stats = slice(None) if columns is None else columns, self.dataset.stats
        rms = np.hypot(stats.deviation[chosen], stats.mean[chosen] - starts[0].objective.coordinates.center)
        shares = self.dataset.class_totals / self.dataset.class_totals.sum()
        least = 1e-3 * min(base_loss(loss, shares, loss.base_margin(shares)) for loss in formulation.losses)
        progress.info("Checking: pass %d, %.1f s", self.data.passes + 1, self.seconds)
        return find_optima(data, starts, rms, self.plan.newton_tol, least, lambda: self.scales()[chosen])

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def run_without_hessians(self, runs: Sequence[SolverRun]) -> None:
        solve(self.data, lbfgs, runs, lambda: self._report("check", runs))

    def _report(self, stage: str, runs: Sequence[SolverRun]) -> None:
        values = [run.latest.value for run in runs if run.latest is not None]
        value, seconds = float(np.sum(values)), self.seconds
        iteration = max(run.iteration for run in runs)
        is_new = not self.history or self.history[-1].iteration < iteration
        if stage.startswith("fit") and np.isfinite(value) and is_new:
            self.history.append(Progress(iteration, value, seconds))
        doing = "Checking" if stage == "check" else "Tuning" if stage.startswith("tune") else "Fitting"
        shown = value / len(values) if doing == "Tuning" else value
        progress.info("%s: pass %d, loss %.10g, %.1f s", doing, self.data.passes, shown, seconds)
