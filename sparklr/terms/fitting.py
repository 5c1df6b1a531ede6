"""Fitting all the terms together, which gives the encoder and the statistics of its design columns."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from sparklr.data.aggregator import Aggregator, Each
from sparklr.data.block import Block, training_blocks
from sparklr.data.inputs import Input
from sparklr.data.spec import ModelSpec
from sparklr.data.statistics import Statistics, training_weight
from sparklr.errors import InputError, listing
from sparklr.linalg.moments import ColumnStats
from sparklr.terms.base import FitContext, FittedTerm, Summary, Term, joined_stats
from sparklr.terms.domains import checks_for, count_failures
from sparklr.terms.encoder import Encoder
from sparklr.terms.evaluation import Evaluator
from sparklr.terms.ops import Indicators, LookUp, Value, inputs_of


def inputs_for(terms: Iterable[Term]) -> tuple[Input, ...]:
    return tuple(dict.fromkeys(inputs_of(tuple(terms))))


@np.errstate(over="ignore", invalid="ignore")
def fit_encoder(
    terms: Sequence[Term],
    blocks: Aggregator,
    spec: ModelSpec,
    statistics: Statistics,
    correction: float,
    class_weight: Mapping[str, float] | None,
) -> tuple[Encoder, ColumnStats]:
    """``statistics`` are those of the first pass. Terms that need no more than them cost no further pass."""
    labels, first_pass = statistics.labels, statistics.by_input(spec)
    context = FitContext(float(labels.weight.sum()), correction, terms, max(len(labels.values) - 1, 1))
    refuse_invalid(tuple(terms), blocks, spec)
    for wave in _waves(terms):
        fittings = {term: term.fit(context) for term in wave}
        answers: dict[Term, Any] = dict.fromkeys(fittings)
        while answers:
            requests: dict[Term, Summary] = {}
            for term, answer in answers.items():
                try:
                    while isinstance(request := fittings[term].send(answer), Input):
                        answer = first_pass[request]
                    requests[term] = request
                except StopIteration as finished:
                    context.fitted[term] = fitted, stats = finished.value
                    if not np.isfinite(list(vars(stats).values())).all():
                        raise InputError(
                            f"The values of {fitted.name!r} are too large to square. Rescale the column."
                        ) from None
            totals = blocks.aggregate(summarise, spec, list(requests.values()), class_weight) if requests else []
            answers = dict(zip(requests, totals, strict=True))
    encoder = Encoder(spec.inputs, _named_apart([context.fitted[term][0] for term in terms]))
    refuse_shared_names(encoder)
    intercept = ColumnStats(*np.array([[1.0], [0], [0], [1], [1]]))
    unseen = ColumnStats(*np.zeros((5, encoder.width - encoder.n_fitted)))
    return encoder, joined_stats([intercept, *(context.fitted[term][1] for term in terms), unseen])


def _named_apart(terms: list[FittedTerm]) -> tuple[FittedTerm, ...]:
    """Where a column as a category and as a number would give two terms one name, the category is written C(x)."""
    uses = Counter(term.name for term in terms)

    def renamed(term: FittedTerm) -> FittedTerm:
        if uses[term.name] == 1 or not isinstance(group := term.groups[0], Indicators):
            return term
        plain = ":".join(each.name for each in group.factors)
        marked = ":".join(f"{'C' if isinstance(each, LookUp) else 'bins'}({each.name})" for each in group.factors)
        return replace(term, name=term.name.replace(plain, marked, 1))

    return tuple(map(renamed, terms))


def refuse_invalid(terms: tuple[object, ...], blocks: Aggregator, spec: ModelSpec) -> None:
    # Infinite values are already refused, so only the transforms' bounds are left to check.
    if checks := {check: fault for check, fault in checks_for(terms).items() if check.bound is not None}:
        blocks.aggregate(count_failures, spec, checks).refuse_faults()


def _waves(terms: Sequence[Term]) -> list[list[Term]]:
    """Return the terms and their factors, grouped so that each comes after all its own factors."""
    depths: dict[Term, int] = {}

    def depth(term: Term) -> int:
        if term not in depths:
            depths[term] = 1 + max(map(depth, term.factors), default=-1)
        return depths[term]

    return [[term for term in depths if depths[term] == wave] for wave in range(max(map(depth, terms)) + 1)]


def summarise(
    blocks: Iterable[Block], spec: ModelSpec, summaries: list[Summary], class_weight: Mapping[str, float] | None
) -> Each:
    totals = Each([None] * len(summaries))
    for block in training_blocks(blocks):
        rows, weight = Evaluator(block, spec.slots), training_weight(block, class_weight)
        totals = Each(summary.update(total, rows, weight) for summary, total in zip(summaries, totals, strict=True))
    return totals


def refuse_shared_names(encoder: Encoder) -> None:
    """Bounds, warm starts and readers of the table all find a coefficient by its name."""
    punctuated = any(set(name) & set("=:^[(") for each in encoder.inputs for name in each.columns)
    repeated = len(encoder.values) < len(encoder.placed(Value))
    if punctuated or repeated or not all(group.is_main_effect for _, group in encoder.placed(Indicators)):
        counts = pc.value_counts(encoder.column_names()[0])
        if shared := counts.field("values").filter(pc.greater(counts.field("counts"), 1)).to_pylist():
            raise InputError(f"Two terms would be named {listing(shared)}. Rename a column or level, or drop a repeat.")
