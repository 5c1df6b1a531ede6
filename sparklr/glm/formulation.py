"""From a problem to objectives: which coefficients are free, how they are penalised, and where they start."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparklr.data.rows import Fold
from sparklr.families.base import Family, Loss, base_loss
from sparklr.families.registry import choose_family
from sparklr.glm.dataset import Dataset
from sparklr.glm.plan import SolverPlan
from sparklr.glm.problem import Problem
from sparklr.inference.aliasing import NullSpace
from sparklr.inference.one_sided import OneSided
from sparklr.inference.optimum import Solution
from sparklr.linalg.moments import ColumnStats
from sparklr.objective.blocks import BlockPenalty, PenaltyBlock
from sparklr.objective.coordinates import Coordinates
from sparklr.objective.function import Objective
from sparklr.objective.penalty import Penalty
from sparklr.solvers.preconditioner import Preconditioner
from sparklr.solvers.run import Controls, SolverRun

Bounds = tuple[np.ndarray, np.ndarray]


def bounded_columns(bounds: Bounds | None, width: int) -> np.ndarray:
    return np.zeros(width, bool) if bounds is None else np.isfinite(np.concatenate(bounds)).any(axis=0)


@dataclass(frozen=True)
class Formulation:
    """Coefficients here have a row for each of the family's outputs."""

    dataset: Dataset
    problem: Problem
    plan: SolverPlan
    pinned: np.ndarray  # columns whose coefficients are 0
    every_class: bool  # a softmax has a free row for its first class too
    bounds: Bounds | None = None
    reg: float = 0.0
    ridge: np.ndarray | float = 0.0  # a further L2 strength per column, in the user's units
    unit: np.ndarray | None = None  # in which `reg` penalises each column, if not its standard deviation
    one_sided: OneSided | None = None  # solvers then minimise the limit in which those columns are infinite
    flat: np.ndarray | None = None  # the directions, one to a row, for which aliased columns are pinned
    robust_stats: ColumnStats | None = None  # to choose coordinates by, in place of the rows' own
    blocks: tuple[PenaltyBlock, ...] = ()  # `reg` and `ridge` leave their columns alone
    # With a prior, the strengths that each column keeps from fit to fit. Unlike `reg`, they apply in blocks too.
    kept_l2: np.ndarray | float = 0.0
    kept_l1: np.ndarray | float = 0.0
    preconditioner: Callable[["Formulation", int, Coordinates], Preconditioner] | None = None  # for the nth loss

    @property
    def stats(self) -> ColumnStats:
        return self.robust_stats or self.dataset.stats

    @property
    def family(self) -> Family:
        return choose_family(self.problem.multiclass, len(self.dataset.classes))

    @cached_property
    def losses(self) -> list[Loss]:
        return self.family.losses(len(self.dataset.classes), self.every_class)

    @cached_property
    def in_blocks(self) -> np.ndarray:
        """Flag the columns that some block penalises."""
        flags = np.zeros(len(self.pinned), bool)
        for block in self.blocks:
            flags[block.columns] = True
        return flags

    @cached_property
    def _intercept_bounded(self) -> bool:
        return self.bounds is not None and any(np.isfinite(side[:, 0]).any() for side in self.bounds)

    @cached_property
    def coordinates(self) -> Coordinates:
        free = self._all_free()
        # Only differences between a softmax's intercepts count. A Hessian would be singular unless one is
        # pinned, whereas the other solvers are slowed down if it is.
        if self.family.shift_invariant and self.every_class and not self._intercept_bounded:
            free[0, 0] &= not self.plan.uses_hessian
        if self.blocks and self.plan.uses_hessian:
            free[0, 1:] &= ~self._redundant[1:]
        if self.plan.controls.textbook:
            return Coordinates.plain(free)
        return self._standard(free)

    def _standard(self, free: np.ndarray) -> Coordinates:
        centred = self.problem.intercept and not self._intercept_bounded
        # A rare column divided by its deviation has huge values, which one mini-batch would overreact to.
        return Coordinates.standard(free, self.stats, centred, damp_rare=self.plan.stochastic)

    def runs(self, controls: Controls, start: np.ndarray | None = None, fold: Fold | None = None) -> list[SolverRun]:
        """Return a solver's start for each loss. Only one-vs-rest has several."""
        coordinates, stats = self.coordinates, self.stats
        shares = self.dataset.class_totals / self.dataset.class_totals.sum()
        variance = (stats.deviation**2 + (stats.mean - coordinates.center) ** 2) / coordinates.scale**2
        start = None if start is None else self._repinned(start)
        runs = []
        for loss in self.losses:
            base = np.zeros(coordinates.free.shape)
            informed = self.problem.intercept and not self.plan.controls.textbook
            margin = loss.base_margin(shares) if informed else base[:, 0].copy()
            base[:, 0] = margin - informed * self.dataset.mean_offset
            point = coordinates.point(base if start is None else start[self.rows_of(loss)])
            objective = self._objective(loss, fold)
            own = shares[loss.classes, None]
            curvature = coordinates.pick(own * (1 - own) * variance) + objective.penalty.block_diagonal
            base_value = base_loss(loss, shares, margin)
            runs.append(SolverRun(objective, controls, coordinates.point(base), base_value, point, curvature=curvature))
            if self.preconditioner is not None:
                runs[-1].preconditioner = self.preconditioner(self, len(runs) - 1, coordinates)
        return runs

    def solutions(self, coef: np.ndarray, columns: np.ndarray | None = None) -> list[Solution]:
        """Return ``coef``, or just its ``columns``, as a start of the safeguarded Newton's method for each loss."""
        chosen = slice(None) if columns is None else columns
        free, shift = self._all_free(), self._standard(self._all_free()).shift
        free[0, self._redundant] = False
        coef = coef - coef[0] * self._redundant
        coordinates = Coordinates.plain(free[:, chosen], None if shift is None else shift[chosen])
        solutions = []
        for loss in self.losses:
            fixed = None if columns is None else coef[self.rows_of(loss)]
            objective = Objective(loss, coordinates, self._penalty(loss, coordinates, chosen, fixed))
            null = NullSpace.empty(coordinates.size)
            if self.one_sided is not None:
                objective = replace(objective, limit=self.one_sided.limit(loss, shift))
                null = self.one_sided.null_space(loss, coordinates)
            point = objective.penalty.clip(coordinates.point(coef[self.rows_of(loss)][:, chosen]))
            solutions.append(Solution(objective, point, null))
        return solutions

    def stacked(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """Put one array for each loss together, in the shape of the coefficients."""
        whole = np.zeros((self.family.n_outputs(len(self.dataset.classes)), parts[0].shape[1]), parts[0].dtype)
        for loss, part in zip(self.losses, parts, strict=True):
            whole[self.rows_of(loss)] = part
        return whole

    def coef(self, solved: Sequence[SolverRun | Solution], columns: np.ndarray | None = None) -> np.ndarray:
        """Return the coefficients in the user's units. ``columns`` are those that ``solutions`` was given."""
        chosen = slice(None) if columns is None else columns
        coef = self.stacked([each.objective.coordinates.coef(each.point) for each in solved])
        redundant = self._redundant[chosen]
        coef[:, redundant] -= coef[:, redundant].mean(axis=0)
        # Scaling there and back may leave a coefficient a hair outside its bound.
        return coef if self.bounds is None else np.clip(coef, self.bounds[0][:, chosen], self.bounds[1][:, chosen])

    def rows_of(self, loss: Loss) -> list[int]:
        return [0] if self.family.one_output else loss.classes

    @cached_property
    def l2(self) -> np.ndarray:
        """The strength of the L2 penalty on each column, in the user's units."""
        return self.reg * (1 - self.problem.l1_ratio) * self._unit**2 + self.ridge * ~self.in_blocks + self.kept_l2

    @property
    def l1(self) -> np.ndarray:
        return self.reg * self.problem.l1_ratio * self._unit + self.kept_l1

    @cached_property
    def _unit(self) -> np.ndarray:
        standard = self.dataset.stats.unit if self.problem.standardize else np.ones(len(self.pinned))
        unit = (standard if self.unit is None else self.unit) * ~self.in_blocks
        unit[0] = 0
        return unit

    @cached_property
    def _redundant(self) -> np.ndarray:
        """Columns where adding one number to every class's coefficient changes nothing at all."""
        if not self.family.shift_invariant or not self.every_class:
            return np.zeros(len(self.pinned), bool)
        return (self.l1 + self.l2 == 0) & ~bounded_columns(self.bounds, len(self.pinned))

    def _all_free(self) -> np.ndarray:
        return np.tile(~self.pinned, (len(self.losses[0].classes), 1))

    def _objective(self, loss: Loss, fold: Fold | None) -> Objective:
        coordinates = self.coordinates
        penalty = self._penalty(loss, coordinates, slice(None))
        if self.one_sided is None:
            return Objective(loss, coordinates, penalty, fold)
        # The limit is flat along these, so a ridge there settles them and biases nothing.
        anchor = coordinates.pick(self.one_sided.pivots(loss) * (0.0 if self.plan.controls.textbook else 0.1))
        limit = self.one_sided.limit(loss, coordinates.shift)
        return Objective(loss, coordinates, replace(penalty, l2=penalty.l2 + anchor), fold, limit)

    def _penalty(
        self, loss: Loss, coordinates: Coordinates, columns: np.ndarray | slice, fixed: np.ndarray | None = None
    ) -> Penalty:
        scale, kinked = coordinates.scale, self.reg * self.problem.l1_ratio or np.any(self.kept_l1)
        l2 = coordinates.pick(self.l2[columns] / scale**2)
        l1 = coordinates.pick(self.l1[columns] / scale) if kinked else 0.0
        blocks = None
        if own := [block for block in self.blocks if block.loss in (None, self.losses.index(loss))]:
            first_class_free = self.family.shift_invariant and self.every_class
            blocks = BlockPenalty(own, coordinates, first_class_free, columns, fixed, self.dataset.observation_weight)
        if self.bounds is None:
            return Penalty(l2, l1, blocks=blocks)
        lower, upper = (coordinates.pick(side[self.rows_of(loss)][:, columns] * scale) for side in self.bounds)
        return Penalty(l2, l1, lower, upper, blocks)

    def _repinned(self, start: np.ndarray) -> np.ndarray:
        """Return coefficients that predict as nearly like ``start`` as they can with the pinned ones at 0."""
        coef = start.copy()
        if self.family.shift_invariant and not self.every_class:
            coef -= coef[0].copy()
        elif self.family.shift_invariant and self.bounds is None and not self.problem.l1_ratio:
            coef -= coef.mean(axis=0)
        if self.blocks and self.plan.uses_hessian:
            coef[:, 1:] -= coef[0, 1:] * self._redundant[1:]
        if not self.problem.intercept:
            return coef * ~self.pinned
        for span, _ in self.dataset.encoder.main_effects.values():
            if self.pinned[span].any() and not self.in_blocks[span].any():
                reference = coef[:, span.start + self.pinned[span].argmax()].copy()
                coef[:, span] -= reference[:, None]
                coef[:, 0] += reference
        coef[:, 0] += coef[:, self.pinned] @ self.dataset.stats.mean[self.pinned]
        return coef * ~self.pinned
