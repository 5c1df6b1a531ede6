"""The aggregator that runs each pass over a table's packed blocks as a Spark job."""

import logging
import uuid
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import Any, Self

from pyspark import cloudpickle

from sparklr.data.aggregator import Aggregator, InMemory, Sums, gather
from sparklr.data.spec import ModelSpec
from sparklr.errors import InputError
from sparklr.spark.failures import explained
from sparklr.spark.parquet.files import NotDirect
from sparklr.spark.passes.cleanup import cancel_jobs, remove_scratch, sweep_driver, tag_jobs
from sparklr.spark.passes.jobs import broadcast
from sparklr.spark.passes.merging import merged, merged_by_tree
from sparklr.spark.passes.routes import Choice, DirectRoute, FrameRoute, Route, fastest_route, spark_route
from sparklr.spark.passes.scratch import Scratch
from sparklr.spark.passes.tasks import Outcome, Task, TooLarge, Transform, TransformNeeded, gather_small
from sparklr.spark.selection import Selection
from sparklr.spark.session import Limits, is_connect, is_local
from sparklr.spark.shipping import ship
from sparklr.spark.window import Window

log = logging.getLogger(__name__)

_BROADCAST_BYTES = 16 << 20  # a pass with results this large has large arguments too
_SMALL_BYTES = 64 << 10  # of results that Py4J, which decodes byte by byte, fetches faster than a socket


class SparkBlocks:
    """A table's blocks. The first pass packs the rows, later ones reuse them, and leaving ``with`` frees them."""

    def __init__(self, selection: Selection, spec: ModelSpec, once: bool = False) -> None:
        """With ``once``, only one pass is expected, and nothing is kept for a second."""
        self._spark, self._selection, self._spec = selection.spark, selection, spec
        self.limits = Limits.of(self._spark)
        self.cores, self.result_bytes = self.limits.cores, self.limits.result_bytes
        self._scratch = Scratch(uuid.uuid4().hex, 0 if once else self.limits.scratch_bytes)
        self._places: set[str] = set()
        self._broadcasts = ExitStack()
        self._tag = f"sparklr-{self._scratch.run}"
        self._running: Task | None = None  # left set by a pass that was cut short
        self.fingerprint: tuple[int, int] | None = None  # the rows' count and digest
        self.on_driver: InMemory | None = None
        self._window = Window.of(spec.split)
        self._choice: Choice | None = None  # made by the first pass, since making it may run jobs
        self._once = once

    @property
    def bulk_bytes(self) -> int:
        """The JVM copies a result several times, and by default has 1 GB. Many tasks' results merge by a tree."""
        return min((96 << 20) // self.cores if self.cores <= 8 else 32 << 20, self.result_bytes)

    def __enter__(self) -> Self:
        sweep_driver(self._spark)
        self._untag = tag_jobs(self._spark, self._tag)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        in_doubt = self._running is not None and self._running.scratch.budget != 0
        try:
            self._untag()
            if self._running is not None or (error is not None and self._choice is None):
                cancel_jobs(self._spark, self._tag)
            self._broadcasts.close()
            if self._choice is not None:
                self._route.release()
            if self._places or in_doubt:
                remove_scratch(self._spark, self._scratch, self._places, self.limits.cores, in_doubt)
        except Exception:
            # Whatever broke the cluster matters more than this, and Spark clears its folders at exit.
            log.debug("Could not clean up on the executors.", exc_info=True)

    def aggregate(self, kernel: Callable[..., Sums], *args: Any, nbytes: int = 0) -> Sums:
        if (local := self._gathered()) is not None:
            return local.aggregate(kernel, *args)
        return self._on_executors(kernel, args, nbytes)

    def cached(self, transform: Callable[[Iterable[Any]], Iterable[Any]]) -> Aggregator:
        """Return an aggregator whose kernels read ``transform(blocks)``, which is computed once if there is room."""
        return _Transformed(self, transform)

    @property
    def _route(self) -> Route:
        assert self._choice is not None
        return self._choice.route

    def _take(self, choice: Choice) -> None:
        if self._choice is not None:
            self._route.release()
        self._choice = choice
        # A pass with no features only looks ahead of the real one.
        log.log(logging.INFO if self._spec.feature_columns else logging.DEBUG, "%s", choice.explanation)
        if choice.unread is None and self._spec.feature_columns:
            log.info("Spark leaves out the rows outside the window, so they are not counted.")

    def _gathered(self) -> InMemory | None:
        if self._choice is None:
            self._take(fastest_route(self._selection, self._spec.columns, self.limits, self._window))
            if not self._once and (size := self._route.size) is not None and size <= self.limits.driver_bytes // 4:
                self._try_gathering()
        return self.on_driver

    def _on_executors(
        self, kernel: Callable[..., Sums], args: tuple[Any, ...], nbytes: int, transform: Transform | None = None
    ) -> Sums:
        task = Task(self._spec, self._scratch, kernel, args, transform=transform)
        if nbytes < _BROADCAST_BYTES:
            sums = self._pass(task, nbytes)
        else:
            with broadcast(self._spark, args) as fetch:
                sums = self._pass(replace(task, kernel=lambda blocks: kernel(blocks, *fetch()), args=()), nbytes)
        return kernel(iter(()), *args) if sums is None else sums

    def gather_if_small(self, size: int) -> None:
        """Bring small data to the driver: a pass over a few megabytes takes less time than starting a job."""
        if self.on_driver is None and size <= self.limits.driver_bytes:
            self.on_driver = InMemory(self.aggregate(gather))

    def _try_gathering(self) -> None:
        args = (self.limits.driver_bytes // self._route.n_tasks,)
        try:
            blocks = self._pass(Task(self._spec, replace(self._scratch, budget=0), gather_small, args), 0)
        except TooLarge:
            return
        self.on_driver = InMemory(blocks or [])

    def _pass(self, task: Task, nbytes: int) -> Any:
        assert self._choice is not None
        task = replace(task, unread=self._choice.unread)
        if task.kernel is gather_small and isinstance(self._route, DirectRoute) and is_local(self._spark):
            # The executor is this machine, and starting its Python workers would take longer than the fit.
            outcome = merged(self._route.on_driver(task))
        else:
            ship(self._spark)
            self._running = task
            with explained():
                outcome = self._complete(task, nbytes)
            self._running = None
        if isinstance(outcome.problem, NotDirect):
            self._take(spark_route(self._selection, self._spec.columns, self.limits, self._window, outcome.problem))
            return self._pass(task, nbytes)
        if outcome.problem is not None:
            raise outcome.problem
        if not outcome.rows and task.unread is None and not self._once:
            # The fit is about to be refused, and the message should say how many rows the window left out.
            self._window = None
            self._take(fastest_route(self._selection, self._spec.columns, self.limits, None))
            return self._pass(task, nbytes)
        self._check_unchanged((outcome.rows, outcome.digest))
        return outcome.sums

    def _complete(self, task: Task, nbytes: int) -> Outcome:
        """Run the pass until every partition's sums are in."""
        allowance = self.limits.result_bytes
        while True:
            n_tasks, results = max(self._route.n_tasks, 1), None
            if nbytes * n_tasks > allowance:
                job = self._route.job(task)
                if n_tasks > 4 * self.limits.cores:
                    # The bound may be far too high: Spark takes a cached join for the product of its sides.
                    n_tasks = self._route.n_tasks = job.count_partitions() or n_tasks
                outcome = merged_by_tree(job.frame(), n_tasks, nbytes, allowance)
            else:
                job = self._route.job(replace(task, limit=allowance // n_tasks))
                results = job.collect(small=nbytes > 0 and max(nbytes, 4096) * n_tasks <= _SMALL_BYTES)
                outcome = merged(results)
                # Until now, the number of tasks was only a bound.
                n_tasks = self._route.n_tasks = max(len(results), 1)
            self._places |= outcome.places
            if outcome.missed and not outcome.problem and isinstance(self._route, FrameRoute):
                log.debug("Partitions %s were not in scratch.", outcome.missed)
                if nbytes * len(outcome.missed) > allowance:
                    # Repairs come straight to the driver, and these would be too much for it.
                    task = replace(task, scratch=replace(task.scratch, budget=0))
                    continue
                repairing = replace(task, limit=allowance // len(outcome.missed))
                if (repairs := self._route.repair(repairing, outcome.missed)) is None:
                    continue
                # A repaired partition takes its own place in the order, so that the bits come out the same.
                outcome = outcome + merged(repairs) if results is None else merged(dict(results + repairs).items())
                self._places |= outcome.places
            if outcome.problem or not outcome.withheld:
                return outcome
            nbytes = max(2 * nbytes, (allowance + outcome.withheld) // n_tasks + 1)

    def _check_unchanged(self, fingerprint: tuple[int, int]) -> None:
        first = self.fingerprint = self.fingerprint or fingerprint
        if fingerprint != first:
            change = "other values" if fingerprint[0] == first[0] else f"{fingerprint[0]:,} rows, not {first[0]:,}"
            raise InputError(
                f"The data changed during the fit: reading it again gave {change}. Train from files that stay "
                "as they are; if the DataFrame is random or live, write it out first."
            )


class _Transformed:
    """The aggregator that ``SparkBlocks.cached`` returns."""

    def __init__(self, raw: SparkBlocks, function: Callable[[Iterable[Any]], Iterable[Any]]) -> None:
        self._raw, self._function = raw, function
        self._local: InMemory | None = None
        self._transform: Transform | None = None
        self._expect_kept = False

    def aggregate(self, kernel: Callable[..., Sums], *args: Any, nbytes: int = 0) -> Sums:
        if (local := self._raw._gathered()) is not None:
            self._local = self._local or local.cached(self._function)
            return self._local.aggregate(kernel, *args)
        if self._transform is None:
            fetch = self._raw._broadcasts.enter_context(broadcast(self._raw._spark, cloudpickle.dumps(self._function)))
            self._transform = Transform(uuid.uuid4().hex, fetch)
            # Spark Connect cannot broadcast, so later passes go without the function until a partition needs it.
            self._expect_kept = is_connect(self._raw._spark)
        elif self._expect_kept:
            try:
                return self._raw._on_executors(kernel, args, nbytes, replace(self._transform, fetch=None))
            except TransformNeeded:
                self._expect_kept = False
        return self._raw._on_executors(kernel, args, nbytes, self._transform)
