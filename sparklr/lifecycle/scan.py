"""The one pass that the data checks need: exact counts by period and segment, and a sample of the rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from sparklr.data.block import Block
from sparklr.data.classes import Classes
from sparklr.data.hashing import hash_rows, hash_text, mix
from sparklr.data.spec import ModelSpec, Split
from sparklr.data.statistics import Statistics
from sparklr.lifecycle.periods import MOST_PERIODS, SINGLE_PERIODS, Clock, LabelCounts, Period
from sparklr.lifecycle.sampling import ROW, Sample, frequencies, sample_of, sample_size
from sparklr.linalg.column_blocks import Dense
from sparklr.model.segments import merged_by_segment

SEGMENT_PERIODS = 60
_MOST_CLASSES, _MOST_SEGMENTS = 20, 100
_KEYS, _KEY_COLUMNS = 60_000, 12  # rows that are hashed to count duplicates, and columns of each kind in the hash


@dataclass(frozen=True)
class ScanPlan:
    """The arguments of the pass. Rows are sampled at rates that depend on their class and period."""

    spec: ModelSpec
    classes: Classes
    clock: Clock
    names: list[str]  # of the classes that are checked; any others are counted together, after these
    group: np.ndarray  # each class's place among those
    rates: np.ndarray  # (training or holdout, group): the share of rows to sample
    key_rates: np.ndarray  # per group: the share of distinct rows whose repeats are counted
    sampling_weights: bool  # otherwise weights are frequencies
    new_periods: range = range(0)  # the first that the champion has not seen, where a break would have begun
    recent_rates: np.ndarray | None = None  # per group: the share to sample there, and in the latest periods

    @classmethod
    def of(cls, spec: ModelSpec, statistics: Statistics, classes: Classes, sampling_weights: bool) -> "ScanPlan":
        assert spec.split is not None
        by_text = dict(zip(statistics.labels.values.to_pylist(), statistics.labels.rows, strict=True))
        names = sorted(sorted(by_text, key=lambda text: -by_text[text])[:_MOST_CLASSES])
        group = np.array([names.index(text) if text in names else len(names) for text in classes.texts])
        shares = np.bincount(group, [by_text[text] for text in classes.texts]) / statistics.row_counts.rows
        sides = np.array([[statistics.row_counts.rows], [max(statistics.row_counts.holdout_rows, 1)]])
        # A rare class is sampled more often, so that a feature's power shows in a day's rows.
        oversampling = np.maximum(0.5 / len(shares) / shares, 1)
        rates = np.minimum(sample_size(statistics, spec) / sides * oversampling, 1)
        key_rates = np.minimum(_KEYS / len(shares) / (shares * sides.sum()), 1)
        return cls(spec, classes, Clock.of(spec.split), names, group, rates, key_rates, sampling_weights)

    def oversampling_after(self, seen: dict[int, Period], training_rows: int) -> "ScanPlan":
        """Oversample the periods after those ``seen``, which would get few rows in a long window."""
        period_rows = max((period.rows for period in list(seen.values())[-self.clock.week :]), default=0)
        if not period_rows or self.clock.length is None:
            return self
        closer = max(training_rows / (2 * SINGLE_PERIODS * period_rows), 1)
        new_periods = range(max(seen) + 1, max(seen) + 1 + SINGLE_PERIODS)
        return replace(self, new_periods=new_periods, recent_rates=np.minimum(self.rates[0] * closer, 1))


@dataclass
class ScanResult:
    # (periods ago, group, 3): rows, weight, and the variance that the weights add up to
    counts: np.ndarray
    segments: dict[str, np.ndarray] = field(default_factory=dict)  # the same, for the latest periods
    offsets: set[float] = field(default_factory=set)  # a few of the times within a period at which rows lie
    keys: list[np.ndarray] = field(default_factory=list)  # columns of a row's hash, its cell of `counts`, its copies
    samples: list[Sample] = field(default_factory=list)

    def __add__(self, other: "ScanResult") -> "ScanResult":
        return ScanResult(
            self.counts + other.counts,
            merged_by_segment(self.segments, other.segments),
            set(sorted(self.offsets | other.offsets)[:4]),
            self.keys + other.keys,
            self.samples + other.samples,
        )


def scan(blocks: Iterable[Block], plan: ScanPlan) -> ScanResult:
    result = ScanResult(np.zeros((MOST_PERIODS, len(plan.key_rates), 3)))
    for block in blocks:
        if block.n_rows:
            result += _scan_block(block, plan)
    return result


def _scan_block(block: Block, plan: ScanPlan) -> ScanResult:
    assert block.label is not None and block.position is not None
    n_groups, period = len(plan.key_rates), plan.clock.periods(block.position)
    group = plan.group[plan.classes.indices(block.label)]
    cell = (plan.clock.last - period) * n_groups + group
    result = ScanResult(_counts(block, plan, np.minimum(cell, MOST_PERIODS * n_groups), MOST_PERIODS + 1)[:-1])
    if block.segment is not None:
        n_periods, levels = SEGMENT_PERIODS + 1, block.segment.levels.to_pylist()
        cells = block.segment.codes * np.int64(n_periods * n_groups) + np.minimum(cell, SEGMENT_PERIODS * n_groups)
        counts = _counts(block, plan, cells, len(levels) * n_periods).reshape(len(levels), n_periods, n_groups, 3)
        result.segments = merged_by_segment({}, dict(zip(levels, counts[:, :-1], strict=True)))
    if plan.clock.length is not None:
        result.offsets = set(np.unique(block.position[:: block.n_rows // 64 + 1] % plan.clock.length)[:4].tolist())
    result.keys = [_repeats(block, cell, plan.key_rates[group])]
    rates = plan.rates[int(block.held_out)][group]
    if plan.recent_rates is not None and not block.held_out:
        new_periods = (plan.new_periods.start <= period) & (period < plan.new_periods.stop)
        rates = np.where(new_periods | (period > plan.clock.last - SINGLE_PERIODS), plan.recent_rates[group], rates)
    if len(chosen := np.flatnonzero(np.random.default_rng(block.digest).random(block.n_rows) < rates)):
        rows, rate = np.zeros(len(chosen), ROW), rates[chosen]
        weight = rows["weight"] = 1.0 if block.sample_weight is None else block.sample_weight[chosen]
        # Sampling takes or leaves all of a counted row's cases together.
        cases = frequencies(block, plan.sampling_weights)
        rows["variance"] = weight**2 * (1 if cases is None else 1 - rate + rate / cases[chosen])
        rows["period"], rows["position"], rows["label"] = period[chosen], block.position[chosen], group[chosen]
        rows["held_out"], rows["oversampling"] = block.held_out, rate / plan.rates[int(block.held_out)].min()
        result.samples = [sample_of(block, plan.spec, chosen, rows)]
    return result


def _counts(block: Block, plan: ScanPlan, cell: np.ndarray, n_periods: int) -> np.ndarray:
    size, weight = n_periods * len(plan.key_rates), block.sample_weight
    cases = frequencies(block, plan.sampling_weights)
    if weight is None or weight is cases:
        sums = [np.bincount(cell, weight, size)] * 3
    else:
        variance = weight**2 / (1 if cases is None else cases)
        sums = [np.bincount(cell, values, size) for values in (cases, weight, variance)]
    return np.stack(sums, axis=1).astype(float).reshape(n_periods, -1, 3)


def _repeats(block: Block, cell: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Count the copies of a sample of rows. It is drawn by hash, so it has a row's copies in every file."""
    assert block.position is not None
    numbers = block.numbers[:, :_KEY_COLUMNS]
    key = mix(hash_rows(Dense(numbers, np.arange(numbers.shape[1]))) ^ mix(block.position.view(np.uint64)))
    for coded in block.categories[:_KEY_COLUMNS]:
        key += mix(hash_text(coded.levels))[coded.codes]
        key *= np.uint64(3)
    for vectors in block.vectors:
        key += hash_rows(vectors.part)
    key = mix(key + cell.astype(np.uint64)) >> np.uint64(1)
    chosen = np.flatnonzero(key < rate * 2.0**63)
    distinct, first, copies = np.unique(key[chosen], return_index=True, return_counts=True)
    return np.array([distinct.astype(np.int64), cell[chosen[first]], copies])


def periods_of(result: ScanResult, plan: ScanPlan) -> dict[int, Period]:
    """Return every period, even if empty, from the window's start or, with no window, from the first row."""
    clock, split = plan.clock, plan.spec.split
    assert split is not None
    rows = result.counts[:, :, 0].sum(axis=1)
    oldest = int(np.flatnonzero(rows).max(initial=0))
    if clock.length is not None and split.train.start is not None:
        oldest = min(clock.last - int(split.train.start // clock.length), MOST_PERIODS - 1)
    keys = np.hstack(result.keys)
    _, first, which = np.unique(keys[0], return_index=True, return_inverse=True)
    cell, once = keys[1, first], np.bincount(which, keys[2]) == 1
    size = result.counts[:, :, 0].size
    distinct, single = (
        np.bincount(np.minimum(cell, size), w, size + 1)[:-1].reshape(len(rows), -1) for w in (None, once)
    )
    return {
        clock.last - ago: Period(
            float(rows[ago]),
            _covered(clock.last - ago, clock, split, result.offsets),
            _label_counts(result.counts[ago], plan.names),
            {name: (int(distinct[ago, at]), int(single[ago, at])) for at, name in enumerate(plan.names)},
        )
        for ago in range(oldest, -1, -1)
    }


def segments_of(result: ScanResult, plan: ScanPlan) -> dict[str, dict[int, LabelCounts]]:
    largest = sorted(result.segments, key=lambda level: (-result.segments[level][:, :, 0].sum(), level))
    return {
        level: {
            plan.clock.last - ago: _label_counts(counts, plan.names)
            for ago, counts in enumerate(result.segments[level])
            if counts.any()
        }
        for level in largest[:_MOST_SEGMENTS]
    }


def _label_counts(counts: np.ndarray, names: list[str]) -> LabelCounts:
    _, weight, variance = counts.sum(axis=0)
    shares = (counts[:, 1] / (weight or 1)).tolist()
    return LabelCounts(float(weight**2 / (variance or 1)), dict(zip(names, shares, strict=False)))


def _covered(period: int, clock: Clock, split: Split, offsets: set[float]) -> float:
    if clock.length is None or split.holdout.end is None:
        return 1.0
    begins = period * clock.length
    start = 0.0 if split.train.start is None else max(split.train.start - begins, 0.0)
    end = min(split.holdout.end - begins, clock.length)
    if len(offsets) <= 2:
        # The column holds dates, so a period is inside the window or not. Summer time gives two offsets.
        return float(all(start <= offset < end for offset in offsets))
    return (end - start) / clock.length
