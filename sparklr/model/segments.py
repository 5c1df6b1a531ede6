"""The kernel that tallies a model's metrics for each value of a column, beside those of all the rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from sparklr.data.block import Block
from sparklr.errors import InputError
from sparklr.metrics.sums import MetricSums, Scored, tally
from sparklr.model.assessment import Assessment, assess
from sparklr.model.scorer import Scorer

MAX_SEGMENTS = 1_000
_WAITING_SCORES = 1 << 21

Sums = TypeVar("Sums", bound=Any)


def merged_by_segment(first: dict[str, Sums], second: dict[str, Sums]) -> dict[str, Sums]:
    merged = first | {level: first[level] + sums if level in first else sums for level, sums in second.items()}
    refuse_many_segments(len(merged))
    return merged


def refuse_many_segments(count: int) -> None:
    if count > MAX_SEGMENTS:
        raise InputError(
            f"`segment` has more than {MAX_SEGMENTS:,} distinct values. Give a coarser column, or an expression "
            "that groups them."
        )


@dataclass(frozen=True)
class SegmentedAssessment:
    whole: Assessment
    segments: dict[str, MetricSums]

    def __add__(self, other: "SegmentedAssessment") -> "SegmentedAssessment":
        return SegmentedAssessment(self.whole + other.whole, merged_by_segment(self.segments, other.segments))


def assess_segments(blocks: Iterable[Block], scorer: Scorer) -> SegmentedAssessment:
    segments: dict[str, MetricSums] = {}
    waiting: dict[str, list[Scored]] = defaultdict(list)

    n_waiting = 0

    def tally_waiting() -> None:
        nonlocal segments, n_waiting
        segments = merged_by_segment(segments, {key: tally(rows, len(scorer.classes)) for key, rows in waiting.items()})
        waiting.clear()
        n_waiting = 0

    def add(block: Block, scores: Scored) -> None:
        # A tally of one block's few rows per segment would spend its time on merging.
        nonlocal n_waiting
        for level, own in _by_segment(block, scores):
            waiting[level].append(own)
        refuse_many_segments(len(waiting))
        if (n_waiting := n_waiting + scores.log_proba.size) > _WAITING_SCORES:
            tally_waiting()

    whole = assess(blocks, scorer, False, watch=add)
    tally_waiting()
    return SegmentedAssessment(whole, segments)


def _by_segment(block: Block, scores: Scored) -> Iterator[tuple[str, Scored]]:
    if block.segment is None:
        return
    codes, weight, first = block.segment.codes, scores.sample_weight, block.first_outcomes
    ends = np.cumsum(np.bincount(codes, minlength=len(block.segment.levels)))
    for level, rows in zip(block.segment.levels.to_pylist(), np.split(np.argsort(codes), ends[:-1]), strict=True):
        if len(rows):
            own_weight = None if weight is None else weight[rows]
            repeats = 0 if first is None else int(np.count_nonzero(~first[rows]))
            yield (
                level,
                Scored(scores.label[rows], scores.log_proba[:, rows], scores.predicted[rows], own_weight, repeats),
            )
