"""The kernel that measures two models on the same held-out rows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc
from scipy.sparse import csr_array

from sparklr.data.arrays import MISSING
from sparklr.data.block import Block
from sparklr.data.packing import positions, within
from sparklr.data.spec import Category, Feature, ModelSpec, Number, Split
from sparklr.data.statistics import RowCounts
from sparklr.lifecycle.sampling import cases_of
from sparklr.metrics.sums import MetricSums, Scored, tally
from sparklr.model.scorer import Scorer
from sparklr.model.segments import merged_by_segment


@dataclass(frozen=True)
class Trial:
    """The rows and weights on which models are judged: the layout's holdout, less what the champion trained on."""

    spec: ModelSpec  # the challenger's, with whatever more the champion needs
    class_weight: dict[str, float]
    sampling_weights: bool = False  # otherwise a row's weight is a frequency
    champion_split: Split | None = None

    def against(self, champion: Scorer, split: Split) -> "Trial":
        """The champion's offset and split column ride along as features, where they differ from the challenger's."""
        needed: list[Feature] = list(champion.encoder.features)
        if champion.offset not in (None, self.spec.offset):
            needed.append(Number((str(champion.offset),)))
        if not self._placed_alike(split):
            needed.append(_carrier(split))
        spec = replace(self.spec, features=tuple(dict.fromkeys([*self.spec.features, *needed])))
        return replace(self, spec=spec, champion_split=split)

    def fair_rows(self, block: Block) -> np.ndarray:
        split, position = self.champion_split, block.position
        if split is None:
            return np.ones(block.n_rows, bool)
        if not self._placed_alike(split):
            coded = block.categories[self.spec.categories.index(_carrier(split))]
            position = positions(pc.if_else(pc.equal(coded.levels, MISSING), None, coded.levels), split)[coded.codes]
        assert position is not None
        return ~within(position, split.train)

    def as_seen_by(self, scorer: Scorer, block: Block) -> Block:
        """The block as it would have been packed for that model alone."""
        packed, wanted = self.spec, scorer.spec
        place = {feature: index for index, feature in enumerate(packed.numbers)}
        numbers = [place[feature] for feature in wanted.numbers]
        offset = block.offset if wanted.offset == packed.offset else None
        if wanted.offset is not None and offset is None:
            offset = block.numbers[:, place[Number((wanted.offset,))]]
        return Block(
            block.n_rows,
            block.numbers[:, numbers],
            block.n_missing[numbers],
            [block.categories[packed.categories.index(feature)] for feature in wanted.categories],
            [block.vectors[packed.vectors.index(feature)] for feature in wanted.vectors],
            offset,
        )

    def _placed_alike(self, split: Split) -> bool:
        own = self.spec.split
        return own is not None and (own.column, own.by) == (split.column, split.by)


def _carrier(split: Split) -> Category:
    return Category((split.column,), (False,))


@dataclass(frozen=True)
class Paired:
    """Weighted sums over rows that two models have scored. Each pair is the challenger's, then the champion's."""

    weight: float
    variance: float  # of the weights: weight² / variance is the effective number of rows
    loss: np.ndarray
    squared_difference: float  # of the two losses
    observed: np.ndarray  # per class
    forecast: np.ndarray  # (2, classes)

    def __add__(self, other: "Paired") -> "Paired":
        return Paired(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def level_gap(self) -> float:
        """How far apart the two models' mean forecasts are, in log-odds."""
        return float(np.ptp(self._log_ratio))

    @property
    def loss_by_level(self) -> float:
        """How much of the difference in mean loss comes from that gap."""
        return float(-self.observed @ self._log_ratio / self.weight)

    @property
    def _log_ratio(self) -> np.ndarray:
        return np.subtract(*np.log(self.forecast.clip(1e-300)))

    @property
    def deviations(self) -> float:
        """By how many standard errors the challenger's loss is the higher."""
        with np.errstate(invalid="ignore"):
            difference = float(self.loss[0] - self.loss[1])
        variance = self.squared_difference - self.variance * (difference / self.weight) ** 2
        return difference / math.sqrt(variance) if variance > 0 else math.inf if difference else 0.0


@dataclass(frozen=True)
class Comparison:
    champion: MetricSums
    segments: dict[str, Paired]  # without a segment column, all the rows are in one

    def __add__(self, other: "Comparison") -> "Comparison":
        return Comparison(self.champion + other.champion, merged_by_segment(self.segments, other.segments))


def measure(blocks: Iterable[Block], trial: Trial, scorer: Scorer) -> MetricSums:
    return tally((_scored(block, fair, trial, scorer) for block, fair in _judged(blocks, trial)), len(scorer.classes))


def compare(blocks: Iterable[Block], trial: Trial, challenger: Scorer, champion: Scorer) -> Comparison:
    segments: dict[str, Paired] = {}
    order = [champion.classes.texts.index(text) for text in challenger.classes.texts]

    def scored() -> Iterator[Scored]:
        nonlocal segments
        for block, fair in _judged(blocks, trial):
            new, old = (_scored(block, fair, trial, scorer) for scorer in (challenger, champion))
            segments = merged_by_segment(segments, _paired(block, fair, trial, new, old.log_proba[order]))
            yield old

    sums = tally(scored(), len(champion.classes))
    return Comparison(sums, segments)


def _judged(blocks: Iterable[Block], trial: Trial) -> Iterator[tuple[Block, np.ndarray]]:
    return ((block, fair) for block in blocks if block.held_out and (fair := trial.fair_rows(block)).any())


def _scored(block: Block, fair: np.ndarray, trial: Trial, scorer: Scorer) -> Scored:
    assert block.label is not None
    own = trial.as_seen_by(scorer, block)
    if own.offset is not None:
        own.flag(str(scorer.offset), "missing offsets", np.isnan(own.offset))
    RowCounts(faults=block.faults + own.faults).refuse_faults()
    label = scorer.classes.indices(block.label)
    class_weight = np.array([trial.class_weight[text] for text in scorer.classes.texts])
    weight = class_weight[label] * (1 if block.sample_weight is None else block.sample_weight)
    log_proba = scorer.log_proba(scorer.margin(own)[:, fair])
    return Scored(label[fair], log_proba, scorer.predict(log_proba), weight[fair])


def _paired(block: Block, fair: np.ndarray, trial: Trial, new: Scored, old: np.ndarray) -> dict[str, Paired]:
    weight, rows = new.sample_weight, np.arange(len(new.label))
    assert weight is not None
    cases = cases_of(block, trial.sampling_weights)
    variance = weight**2 / (1 if cases is None else cases[fair])
    levels = [""] if block.segment is None else block.segment.levels.to_pylist()
    codes = np.zeros(len(rows), int) if block.segment is None else block.segment.codes[fair]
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
    return {level: Paired(*found) for level, found in zip(levels, sums, strict=True) if found[0]}
