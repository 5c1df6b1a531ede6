"""The kernel that scores labelled rows and tallies their metrics."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sparklr.data.block import Block
from sparklr.data.statistics import RowCounts
from sparklr.metrics.sums import MetricSums, Scored, tally
from sparklr.model.label_sums import label_sums
from sparklr.model.scorer import Scorer
from sparklr.terms.domains import failures


@dataclass
class Assessment:
    sums: MetricSums
    row_counts: RowCounts
    unseen: Counter[str]
    imputed: Counter[str]
    label_sums: np.ndarray | float = 0.0

    def __add__(self, other: "Assessment") -> "Assessment":
        counts = self.unseen + other.unseen, self.imputed + other.imputed
        return Assessment(
            self.sums + other.sums, self.row_counts + other.row_counts, *counts, self.label_sums + other.label_sums
        )


def assess(
    blocks: Iterable[Block],
    scorer: Scorer,
    held_out: bool,
    negative_rate: float = 1,
    watch: Callable[[Block, Scored], None] | None = None,
    with_label_sums: bool = False,
) -> Assessment:
    """Measure the holdout, or else the other rows. Negatives that were sampled down count for those left out.

    ``watch`` is shown each block with its scores.
    """
    row_counts, unseen, imputed = RowCounts(), Counter[str](), Counter[str]()
    tied: np.ndarray | float = 0.0

    def scored() -> Iterator[Scored]:
        nonlocal row_counts, tied
        for block in blocks:
            assert block.label is not None
            row_counts += RowCounts.of(block)
            if block.held_out != held_out or not block.n_rows or block.faults:
                continue
            rows = scorer.encoder.evaluator(block)
            if invalid := failures(rows, scorer.checks):
                row_counts.faults += invalid
                continue
            unseen.update(scorer.encoder.unseen_counts(rows))
            imputed.update(
                {scorer.spec.numbers[i].name: int(block.n_missing[i]) for i in np.flatnonzero(block.n_missing)}
            )
            label, weight = scorer.classes.indices(block.label), block.sample_weight
            if with_label_sums:
                tied += label_sums(block, scorer, label)
            if negative_rate != 1:
                weight = np.where(label == 0, 1 / negative_rate, 1) * (1 if weight is None else weight)
            margin = scorer.margin(rows)
            if overflowed := int(np.isnan(margin[0]).sum()):
                row_counts.faults["(all features)", "values too large to score"] += overflowed
                continue
            log_proba = scorer.family.log_proba(margin)
            scores = Scored(label, log_proba, scorer.predict(log_proba), weight, block.repeats)
            if watch is not None:
                watch(block, scores)
            yield scores

    sums = tally(scored(), len(scorer.classes))
    return Assessment(sums, row_counts, unseen, imputed, tied)
