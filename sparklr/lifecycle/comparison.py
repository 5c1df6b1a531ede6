"""The kernel that measures two models on the same held-out rows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc
from scipy.sparse import csr_array

from sparklr.data.arrays import MISSING
from sparklr.data.block import Block
from sparklr.data.inputs import LevelColumn, NumberColumn
from sparklr.data.packing import positions, within
from sparklr.data.spec import ModelSpec, Split
from sparklr.data.statistics import RowCounts
from sparklr.lifecycle.sampling import frequencies
from sparklr.metrics.sums import MetricSums, Scored, tally
from sparklr.model.scorer import Scorer
from sparklr.model.segments import merged_by_segment


@dataclass(frozen=True)
class EvaluationSet:
    """The rows and weights on which models are compared: the holdout, less the rows that the champion trained on."""

    spec: ModelSpec  # the challenger's, plus any columns that only the champion needs
    class_weight: dict[str, float]
    sampling_weights: bool = False  # otherwise a row's weight is a frequency
    champion_split: Split | None = None

    def with_champion(self, champion: Scorer, split: Split) -> "EvaluationSet":
        """Add the champion's features to the spec. Its offset and split column are added too, as features."""
        needed = list(champion.encoder.inputs)
        if champion.offset not in (None, self.spec.offset):
            needed.append(NumberColumn(str(champion.offset)))
        if not self._same_split_column(split):
            needed.append(LevelColumn(split.column))
        spec = replace(self.spec, inputs=tuple(dict.fromkeys([*self.spec.inputs, *needed])))
        return replace(self, spec=spec, champion_split=split)

    def eligible_rows(self, block: Block) -> np.ndarray:
        split, position = self.champion_split, block.position
        if split is None:
            return np.ones(block.n_rows, bool)
        if not self._same_split_column(split):
            coded = block.categories[self.spec.slots[LevelColumn(split.column)]]
            position = positions(pc.if_else(pc.equal(coded.levels, MISSING), None, coded.levels), split)[coded.codes]
        assert position is not None
        return ~within(position, split.train)

    def repacked_for(self, scorer: Scorer, block: Block) -> Block:
        """Select the columns of the block that one model uses, in that model's order."""
        packed, needed = self.spec, scorer.spec
        numbers = [packed.slots[feature] for feature in needed.numbers]
        offset = block.offset if needed.offset == packed.offset else None
        if needed.offset is not None and offset is None:
            offset = block.numbers[:, packed.slots[NumberColumn(needed.offset)]]
        return Block(
            block.n_rows,
            block.numbers[:, numbers],
            block.n_missing[numbers],
            [block.categories[packed.slots[feature]] for feature in needed.categories],
            [block.vectors[packed.slots[feature]] for feature in needed.vectors],
            offset,
        )

    def _same_split_column(self, split: Split) -> bool:
        own = self.spec.split
        return own is not None and (own.column, own.by) == (split.column, split.by)


@dataclass(frozen=True)
class PairedSums:
    """Weighted sums over rows that both models scored. In each pair, the challenger comes first."""

    weight: float
    variance: float  # Σw², so that weight² / variance is Kish's effective number of rows
    loss: np.ndarray
    squared_difference: float  # of the two losses
    observed: np.ndarray  # per class
    forecast: np.ndarray  # (2, classes)

    def __add__(self, other: "PairedSums") -> "PairedSums":
        return PairedSums(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def forecast_gap(self) -> float:
        """The distance between the two models' mean forecasts, in log-odds."""
        return float(np.ptp(self._log_ratio))

    @property
    def loss_from_forecast_gap(self) -> float:
        """The part of the difference in mean loss that this gap explains: -Σₖ shareₖ ln(forecastₖ ratio)."""
        return float(-self.observed @ self._log_ratio / self.weight)

    @property
    def _log_ratio(self) -> np.ndarray:
        return np.subtract(*np.log(self.forecast.clip(1e-300)))

    @property
    def z_score(self) -> float:
        """The paired z statistic Σwd / √Σw²(d - d̄)², where d is the challenger's loss minus the champion's."""
        with np.errstate(invalid="ignore"):
            difference = float(self.loss[0] - self.loss[1])
        variance = self.squared_difference - self.variance * (difference / self.weight) ** 2
        return difference / math.sqrt(variance) if variance > 0 else math.inf if difference else 0.0


@dataclass(frozen=True)
class Comparison:
    champion: MetricSums
    segments: dict[str, PairedSums]  # without a segment column, all the rows are in one

    def __add__(self, other: "Comparison") -> "Comparison":
        return Comparison(self.champion + other.champion, merged_by_segment(self.segments, other.segments))


def measure(blocks: Iterable[Block], test_set: EvaluationSet, scorer: Scorer) -> MetricSums:
    return tally(
        (_scored(block, eligible, test_set, scorer) for block, eligible in _holdout_blocks(blocks, test_set)),
        len(scorer.classes),
    )


def compare(blocks: Iterable[Block], test_set: EvaluationSet, challenger: Scorer, champion: Scorer) -> Comparison:
    segments: dict[str, PairedSums] = {}
    order = [champion.classes.texts.index(text) for text in challenger.classes.texts]

    def scored() -> Iterator[Scored]:
        nonlocal segments
        for block, eligible in _holdout_blocks(blocks, test_set):
            new, old = (_scored(block, eligible, test_set, scorer) for scorer in (challenger, champion))
            segments = merged_by_segment(segments, _paired(block, eligible, test_set, new, old.log_proba[order]))
            yield old

    sums = tally(scored(), len(champion.classes))
    return Comparison(sums, segments)


def _holdout_blocks(blocks: Iterable[Block], test_set: EvaluationSet) -> Iterator[tuple[Block, np.ndarray]]:
    return (
        (block, eligible) for block in blocks if block.held_out and (eligible := test_set.eligible_rows(block)).any()
    )


def _scored(block: Block, eligible: np.ndarray, test_set: EvaluationSet, scorer: Scorer) -> Scored:
    assert block.label is not None
    own = test_set.repacked_for(scorer, block)
    if own.offset is not None:
        own.flag(str(scorer.offset), "missing offsets", np.isnan(own.offset))
    RowCounts(faults=block.faults + own.faults).refuse_faults()
    label = scorer.classes.indices(block.label)
    class_weight = np.array([test_set.class_weight[text] for text in scorer.classes.texts])
    weight = class_weight[label] * (1 if block.sample_weight is None else block.sample_weight)
    log_proba = scorer.family.log_proba(scorer.margin(scorer.encoder.evaluator(own))[:, eligible])
    repeats = 0 if (first := block.first_outcomes) is None else int((eligible & ~first).sum())
    return Scored(label[eligible], log_proba, scorer.predict(log_proba), weight[eligible], repeats)


def _paired(
    block: Block, eligible: np.ndarray, test_set: EvaluationSet, new: Scored, old: np.ndarray
) -> dict[str, PairedSums]:
    weight, rows = new.sample_weight, np.arange(len(new.label))
    assert weight is not None
    cases = frequencies(block, test_set.sampling_weights)
    variance = weight**2 / (1 if cases is None else cases[eligible])
    levels = [""] if block.segment is None else block.segment.levels.to_pylist()
    codes = np.zeros(len(rows), int) if block.segment is None else block.segment.codes[eligible]
    members = csr_array((weight, (codes, rows)), (len(levels), len(rows)))
    losses = -np.array([new.log_proba[new.label, rows], old[new.label, rows]]).clip(-1e100, 0)
    sums = zip(
        np.bincount(codes, weight, len(levels)),
        np.bincount(codes, variance, len(levels)),
        members @ losses.T,
        np.bincount(codes, variance * (losses[0] - losses[1]) ** 2, len(levels)),
        members @ (new.label[:, None] == np.arange(len(old))),
        np.stack([members @ np.exp(log_proba).T for log_proba in (new.log_proba, old)], axis=1),
        strict=True,
    )
    return {level: PairedSums(*values) for level, values in zip(levels, sums, strict=True) if values[0]}
