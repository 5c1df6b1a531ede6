"""The kernel that scores labelled rows and tallies their metrics."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sparklr.data.block import Block
from sparklr.data.statistics import RowCounts
from sparklr.metrics.sums import MetricSums, Scored, tally
from sparklr.model.scorer import Scorer
from sparklr.terms.domains import failures


@dataclass
class Assessment:
    sums: MetricSums
    row_counts: RowCounts
    unseen: Counter[str]
    imputed: Counter[str]

    def __add__(self, other: "Assessment") -> "Assessment":
        counts = self.unseen + other.unseen, self.imputed + other.imputed
        return Assessment(self.sums + other.sums, self.row_counts + other.row_counts, *counts)


def assess(
    blocks: Iterable[Block],
    scorer: Scorer,
    held_out: bool,
    negative_rate: float = 1,
    watch: Callable[[Block, Scored], None] | None = None,
) -> Assessment:
    """Measure the holdout, or else the other rows. Negatives that were sampled down count for those left out.

    ``watch`` is shown each block with its scores.
    """
    row_counts, unseen, imputed = RowCounts(), Counter[str](), Counter[str]()

    def scored() -> Iterator[Scored]:
        nonlocal row_counts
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
    return Assessment(sums, row_counts, unseen, imputed)
