"""How a model's columns are treated while the penalties are learned."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparklr.errors import InputError
from sparklr.glm.formulation import Formulation
from sparklr.glm.learned.terms import LearnedTerm
from sparklr.glm.plan import NARROW
from sparklr.objective.coordinates import Coordinates
from sparklr.terms.ops import Indicators

# A term with more coefficients than this is cheaper to handle level by level than as a dense block.
_MANY_LEVELS = 300
MOST_CURVE_COEFFICIENTS = 5_000
# Operations for a Hessian of all the rows, above which a sample's has to do.
COSTLY_HESSIAN = 3e8


@dataclass(frozen=True)
class Layout:
    """Learning always holds a softmax's first class at 0, and counts the log-likelihood in observations."""

    formulation: Formulation
    terms: list[LearnedTerm]
    is_saved: bool  # in checkpoints

    @cached_property
    def contrasts(self) -> int:
        return len(self.formulation.dataset.classes) - 1 if self.formulation.family.shift_invariant else 1

    @cached_property
    def observations(self) -> float:
        dataset = self.formulation.dataset
        return float(dataset.class_totals.sum()) / dataset.observation_weight

    @cached_property
    def information(self) -> float:
        """What all the rows know of the intercept."""
        totals = self.formulation.dataset.class_totals
        return self.observations * float(np.mean(totals / totals.sum() * (1 - totals / totals.sum())))

    @cached_property
    def free(self) -> np.ndarray:
        """Columns that a given block penalises stay at its centre."""
        free = ~self.formulation.pinned & ~self.formulation.in_blocks & ~self.anchors
        free[0] = not self.formulation.pinned[0]
        return free | self.learned

    @cached_property
    def anchors(self) -> np.ndarray:
        flags = np.zeros_like(self.formulation.pinned)
        flags[[term.anchor for term in self.terms if term.anchor is not None]] = True
        return flags

    @cached_property
    def learned(self) -> np.ndarray:
        return self._flags(self.terms)

    @cached_property
    def random(self) -> list[LearnedTerm]:
        return [term for term in self.terms if term.is_random]

    @cached_property
    def is_random(self) -> np.ndarray:
        return self._flags(self.random)

    def _flags(self, terms: list[LearnedTerm]) -> np.ndarray:
        flags = np.zeros_like(self.formulation.pinned)
        for term in terms:
            flags[term.columns] = True
        return flags

    @cached_property
    def shift(self) -> np.ndarray | None:
        return Coordinates.standard(self.free[None], self.formulation.dataset.stats, bool(self.free[0])).shift

    @cached_property
    def by_level(self) -> list[LearnedTerm]:
        """The terms that are left out of the dense matrix."""
        levels = sorted((term for term in self.terms if term.shapes is None), key=lambda term: len(term.columns))
        sizes = self.contrasts * np.array([len(term.columns) for term in levels], int)
        large = (sizes > _MANY_LEVELS) | (sizes.cumsum() > NARROW // 2)
        # One random effect may be nested in another, which only a solve with both of them can show.
        return [term for term, flag in zip(levels, large, strict=True) if flag or (large.any() and term.is_random)]

    @cached_property
    def many_others(self) -> bool:
        """Whether the model would be too wide for a Hessian even without its learned terms."""
        return bool(np.sum(self.free & ~self.learned) * self.contrasts > NARROW)

    @cached_property
    def dense(self) -> np.ndarray:
        flags, others = self.learned & ~self._flags(self.by_level), np.flatnonzero(self.free & ~self.learned)
        size = self.contrasts * sum(len(term.columns) for term in self.terms if term.shapes is not None)
        if size > MOST_CURVE_COEFFICIENTS:
            raise InputError(
                f"The curves would have {size:,} coefficients; the limit is {MOST_CURVE_COEFFICIENTS:,}. "
                "Give fewer numbers a curve, with s() in a `formula`."
            )
        if self.many_others:
            commonest = np.argsort(-self.formulation.dataset.stats.share[others], kind="stable")
            others = others[commonest[: max(_MANY_LEVELS // self.contrasts, 1)]]
        flags[others] = True
        return np.flatnonzero(flags)

    @cached_property
    def measured(self) -> np.ndarray:
        """The columns whose Hessian a pass takes. It is quicker with the intercept, and with every curve whole."""
        return np.union1d(np.r_[0, self.dense], np.flatnonzero(self.anchors))

    @property
    def is_dense(self) -> bool:
        return len(self.dense) == self.free.sum()

    @cached_property
    def hessian_cost(self) -> float:
        """Roughly the operations that the dense columns' Hessian takes on all the rows."""
        dataset = self.formulation.dataset
        return dataset.n_rows * float(dataset.stats.share[self.dense].sum() * self.contrasts) ** 2

    @cached_property
    def sums(self) -> list[tuple[np.ndarray, int]]:
        """For each term that goes level by level, its columns and the one that they add up to, if there is one."""
        encoder = self.formulation.dataset.encoder
        groups = {term.name: term.groups[0] for term in encoder.terms}
        sums = []
        for term in self.by_level:
            group = groups[term.name]
            assert isinstance(group, Indicators)
            total = 0 if group.slope is None else encoder.values.get(group.slope.name)
            if total is not None and self.free[total] and (self.shift is None or not self.shift[total]):
                sums.append((term.columns, total))
        return sums

    def fixed_ridge(self, coef: np.ndarray) -> np.ndarray:
        """Return a ridge on the other columns that acts as their penalty does at ``coef``.

        It is never quite zero, as those columns have yet to be checked for aliasing and separation.
        """
        formulation, stats = self.formulation, self.formulation.dataset.stats
        weak = np.where(stats.indicator, 1e-2, max(1e-4, 1e-10 * self.observations)) * stats.typical**2
        if self.many_others and formulation.problem.reg is None:
            # This is the default ridge of a wide model.
            weak = np.where(stats.indicator | (stats.share < 0.5), stats.typical**2, weak)
        ridge = formulation.l2
        if np.any(formulation.l1):
            ridge = ridge + formulation.l1 * stats.typical / np.maximum(np.abs(coef).max(axis=0) * stats.typical, 1e-3)
        # A softmax's contrast is the difference of two penalised coefficients.
        ridge = ridge * self.observations / (1 + formulation.family.shift_invariant)
        ridge = np.maximum(ridge, weak) * (self.free & ~self.learned)
        ridge[0] = 0
        return ridge

    def least_variance(self, term: LearnedTerm) -> float:
        """A variance at which the term has next to no freedom, and its precision is still of a workable size."""
        return (1e-4 if term.shapes is None else 1e-2) / self.information
