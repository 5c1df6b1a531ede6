"""Extending a fitted encoder to further rows. It keeps its means, edges and knots, and gains what is new in them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.aggregator import Aggregator
from sparklr.data.arrays import MISSING
from sparklr.data.block import Block, training_blocks
from sparklr.data.inputs import EntriesColumn, HashedInput, NumberColumn
from sparklr.data.spec import ModelSpec
from sparklr.data.statistics import Levels, Statistics, training_weight
from sparklr.errors import InputError
from sparklr.linalg.column_blocks import Dense, Sparse
from sparklr.linalg.moments import ColumnStats, Moments, moments
from sparklr.terms.base import FitContext, Summary
from sparklr.terms.bins import interval_names
from sparklr.terms.category import level_order
from sparklr.terms.encoder import Encoder
from sparklr.terms.evaluation import Evaluator
from sparklr.terms.fitting import refuse_invalid, refuse_shared_names, summarise
from sparklr.terms.ops import (
    Bucket,
    Cross,
    Function,
    Group,
    Impute,
    Index,
    Indicators,
    Interpolate,
    IsMissing,
    LookUp,
    Named,
    Positions,
    Value,
    inputs_of,
)
from sparklr.terms.summaries import CellCounts


@dataclass(frozen=True)
class Extension:
    encoder: Encoder
    stats: ColumnStats  # of the further rows alone
    places: np.ndarray  # for the intercept and each column of the old encoder's terms, its column now


@np.errstate(over="ignore", invalid="ignore")
def extend_encoder(
    old: Encoder,
    old_weight: float,
    blocks: Aggregator,
    spec: ModelSpec,
    statistics: Statistics,
    class_weight: Mapping[str, float] | None,
) -> Extension:
    """``old_weight`` is what the earlier rows count for, beside the further ones, in the shares of levels."""
    refuse_invalid(old.terms, blocks, spec)
    growth = _Growth(old, blocks, spec, statistics)
    encoder = _with_groups(old, {group: growth.groups(group) for _, group in old.groups})
    refuse_shared_names(encoder)
    starts = {group: span.start for span, group in encoder.groups}
    moved = (starts[new] + places for new, places in (growth.grown[group] for _, group in old.groups))
    places = np.concatenate([[0], *moved])
    context = FitContext(float(statistics.labels.weight.sum()), 1.0)
    stored = blocks.aggregate(_design_moments, encoder, class_weight)
    stats = _stats(encoder, stored, context)
    weight = stored.weight.copy()
    for span, group in old.placed(Indicators):
        # A level that is long gone keeps some share, as averages over a level's cells divide by it.
        weight[places[span]] += old_weight * np.maximum(group.shares, 1e-100)
    shared: dict[Group, tuple[Group, ...]] = {
        group: (replace(group, shares=weight[span] / weight[span].sum()),) for span, group in encoder.placed(Indicators)
    }
    return Extension(_with_groups(encoder, shared), stats, places)


def _with_groups(encoder: Encoder, changed: Mapping[Group, tuple[Group, ...]]) -> Encoder:
    terms = (
        replace(term, groups=tuple(new for group in term.groups for new in changed.get(group, (group,))))
        for term in encoder.terms
    )
    return Encoder(encoder.inputs, tuple(terms))


class _Growth:
    """``grown`` has, for each old operation, the new one and the place in that of each of the old one's columns."""

    def __init__(self, old: Encoder, blocks: Aggregator, spec: ModelSpec, statistics: Statistics) -> None:
        self._blocks, self._spec = blocks, spec
        self._first_pass: dict[Any, Any] = statistics.by_input(spec)
        self._flagged = {group.value.value for _, group in old.placed(Value) if isinstance(group.value, IsMissing)}
        self.grown: dict[Group | Index, tuple[Any, np.ndarray]] = {op: self._look_up(op) for op in old.look_ups}
        indicators = [group for _, group in old.placed(Indicators)]
        buckets = list(dict.fromkeys(op for group in indicators for op in group.factors if isinstance(op, Bucket)))
        for bucket, counts in zip(buckets, self._summed([CellCounts((_whole(op),)) for op in buckets]), strict=True):
            self.grown[bucket] = _bucket(bucket, counts.values.to_numpy())
        crosses = list(dict.fromkeys(group.index for group in indicators if isinstance(group.index, Cross)))
        cells = [CellCounts(tuple(self.grown[factor][0] for factor in cross.factors)) for cross in crosses]
        for cross, counts in zip(crosses, self._summed(cells), strict=True):
            self.grown[cross] = self._cross(cross, counts.values.to_numpy())
        named = [group for _, group in old.placed(Named)]
        for group, names in zip(named, self._summed([_Names(group.column) for group in named]), strict=True):
            levels = pc.unique(pa.concat_arrays([group.levels, names.values])).sort()
            self.grown[group] = replace(group, levels=levels), pc.index_in(group.levels, levels).to_numpy()

    def groups(self, group: Group) -> tuple[Group, ...]:
        """Return what takes the group's place: itself grown, and an indicator if its number is newly missing."""
        if isinstance(group, Indicators):
            index, places = self.grown[group.index]
            self.grown[group] = replace(group, index=index), places
        elif isinstance(group, Positions):
            self.grown[group] = self._positions(group)
        return self.grown.setdefault(group, (group, np.arange(group.size)))[0], *self._new_flag(group)

    def _summed(self, summaries: Sequence[Summary]) -> list[Any]:
        return self._blocks.aggregate(summarise, self._spec, list(summaries), None) if summaries else []

    def _look_up(self, op: LookUp) -> tuple[LookUp, np.ndarray]:
        levels = pc.unique(pa.concat_arrays([op.levels, self._first_pass[op.column].values]))
        order = level_order(levels, op.column.numeric) if len(levels) > op.size else np.arange(op.size)
        return replace(op, levels=levels.take(order)), np.argsort(order)[: op.size]

    def _cross(self, op: Cross, seen: np.ndarray) -> tuple[Cross, np.ndarray]:
        factors, places = zip(*(self.grown[factor] for factor in op.factors), strict=True)
        digits = [moved[digit] for moved, digit in zip(places, np.unravel_index(op.keys, op.radices), strict=True)]
        old_keys = np.ravel_multi_index(digits, Cross(factors, seen).radices)
        keys = np.union1d(old_keys, seen)
        return Cross(factors, keys), np.searchsorted(keys, old_keys)

    def _positions(self, op: Positions) -> tuple[Positions, np.ndarray]:
        occupied = self._first_pass[op.vector]
        # Vectors of another width are refused when they are encoded.
        if op.seen is None or occupied.width != op.width:
            return op, np.arange(op.size)
        filled, before = np.zeros(op.width, bool), op.positions()
        filled[before] = filled[occupied.columns] = True
        positions = np.flatnonzero(filled)
        return Positions.seeing(op.vector, op.width, positions), np.searchsorted(positions, before)

    def _new_flag(self, group: Group) -> tuple[Value, ...]:
        if not (isinstance(group, Value | Interpolate) and isinstance(group.value, Impute)):
            return ()
        number = group.value.value
        if not isinstance(number, NumberColumn | Function) or number in self._flagged:
            return ()
        if not any(self._first_pass[column].n_missing[0] for column in inputs_of(number)):
            return ()
        self._flagged.add(number)
        return (Value(f"{number.name}={MISSING}", IsMissing(number)),)


def _whole(op: Bucket) -> Bucket:
    """Return the bucket with a level for every interval."""
    return replace(op, places=np.arange(len(op.places)), levels=interval_names(op.edges))


def _bucket(op: Bucket, seen: np.ndarray) -> tuple[Bucket, np.ndarray]:
    before = np.flatnonzero(op.places < op.size)
    filled = np.union1d(before, seen)
    places = np.full(len(op.places), len(filled))
    places[filled] = np.arange(len(filled))
    return replace(op, places=places, levels=interval_names(op.edges).take(filled)), places[before]


@dataclass(frozen=True)
class _Names:
    """The names that the entries of an array or a map have."""

    column: EntriesColumn

    def update(self, total: Levels | None, rows: Evaluator, weight: np.ndarray | None) -> Levels:
        names = rows.block.vectors[rows.slots[self.column]].names
        assert names is not None
        return (total or Levels.none()) + Levels(names, np.ones(len(names)), np.ones(len(names)))


def _design_moments(blocks: Iterable[Block], encoder: Encoder, class_weight: Mapping[str, float] | None) -> Moments:
    """Return the moments of the values that each design column stores."""
    total = Moments.zeros(encoder.width)
    for block in training_blocks(blocks):
        weight = training_weight(block, class_weight)
        for part in encoder.design(encoder.evaluator(block)).parts:
            matrix = part if isinstance(part, Dense | Sparse) else Sparse(part.matrix, part.columns)
            total[part.columns] += moments(matrix, weight)
    return total


def _stats(encoder: Encoder, stored: Moments, context: FitContext) -> ColumnStats:
    stats = context.stats(stored)
    stats.mean[0] = stats.share[0] = stats.typical[0] = 1
    for span, group in encoder.groups:
        if not np.isfinite(stats.deviation[span]).all():
            raise InputError(f"The values of {_name(group)!r} are too large to square. Rescale the column.")
        if isinstance(group, Value):
            stats.share[span], stats.typical[span] = 1, stats.deviation[span]
        if isinstance(group, Indicators) and group.slope is not None:
            # Every level's slope is penalised in the number's own unit.
            weight, mean = stored.weight[span] / context.weight, stored.mean[span]
            spread = np.sqrt(stored.squares[span].sum() / context.weight + weight @ (mean - weight @ mean) ** 2)
            stats.typical[span] = size = np.hypot(spread, weight @ mean)
            stats.unit[span] = spread or size
        elif counts_levels(group):
            stats.unit[span] = stats.typical[span] = 1
    return stats


def counts_levels(group: Group) -> bool:
    """Whether the group's columns count levels, and so are penalised in their own units, however rare."""
    if isinstance(group, Value):
        return isinstance(group.value, IsMissing)
    if isinstance(group, Named):
        return not group.column.numbers
    if isinstance(group, Positions):
        return isinstance(group.vector, HashedInput)
    return isinstance(group, Indicators) and group.slope is None


def _name(group: Group) -> str:
    return (group.vector if isinstance(group, Positions) else group.column if isinstance(group, Named) else group).name
