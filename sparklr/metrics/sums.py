"""The kernel that reduces scored rows to sums that merge across partitions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields

import numpy as np

from sparklr.metrics.ranking import Ranking, ScoreCurve

# Points per sketch of a binary model: one slice is under 1e-5 of the weight. More classes share half as many.
_POINTS = 2**17
_FEWEST_POINTS = 2**11
# Scores are sketched in chunks of this many, or of eight times a sketch's size, so that merging costs little.
_CHUNK_SCORES = 2**22
# Above this, a log-probability has lost too many digits to rank on.
_SATURATED = -1e-9


@dataclass(frozen=True)
class Scored:
    """A batch of n rows. With two classes, class 1 is the positive."""

    label: np.ndarray  # (n,) class indices
    log_proba: np.ndarray  # (K, n)
    predicted: np.ndarray  # (n,) class indices, or -1 where the prediction is withheld
    sample_weight: np.ndarray | None = None
    repeats: int = 0  # how many are the second outcome of a table row with both successes and failures


@dataclass(frozen=True)
class Totals:
    """The sums that are exact. All but ``rows`` are weighted."""

    rows: np.ndarray  # (K,) by label
    confusion: np.ndarray  # (K, 1 + K): label by prediction, with the withheld first
    probability: np.ndarray  # (K,)
    log_loss: float
    squared_error: float  # over all K probabilities
    repeats: int = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))


@dataclass(frozen=True)
class MetricSums:
    """Everything that the metrics need from a set of rows."""

    totals: Totals
    # On log-odds: of the positive class or, with more classes, of the likeliest class being right.
    decision: Ranking
    # Each class against the rest; empty with two classes.
    by_class: tuple[Ranking, ...]

    def __add__(self, other: "MetricSums") -> "MetricSums":
        by_class = tuple(mine + theirs for mine, theirs in zip(self.by_class, other.by_class, strict=True))
        return MetricSums(self.totals + other.totals, self.decision + other.decision, by_class)

    def curve(self) -> ScoreCurve:
        """The finest curve kept. With two classes, its scores are the positive's log-odds."""
        return self.decision.curve()


@dataclass(frozen=True)
class _RankingInput:
    """The scores and outcomes of a batch, copied because a caller may reuse the batch's arrays."""

    log_odds: np.ndarray
    outcome: np.ndarray
    label: np.ndarray | None = None
    class_score: np.ndarray | None = None
    sample_weight: np.ndarray | None = None


def tally(batches: Iterable[Scored], n_classes: int) -> MetricSums:
    """Sum one partition's batches. Memory and the pickled result do not grow with its rows."""
    size = _POINTS if n_classes == 2 else max(_POINTS // (2 * n_classes), _FEWEST_POINTS)
    zeros = Totals(np.zeros(n_classes, np.int64), np.zeros((n_classes, 1 + n_classes)), np.zeros(n_classes), 0.0, 0.0)
    empty = Ranking.empty(size)
    sums = MetricSums(zeros, empty, () if n_classes == 2 else (empty,) * n_classes)
    for totals, chunk in _chunks(batches, zeros, max(_CHUNK_SCORES // max(n_classes, 4), 8 * size)):
        sums += _sketched(totals, chunk, size)
    return sums


def _chunks(batches: Iterable[Scored], zeros: Totals, n_rows: int) -> Iterator[tuple[Totals, list[_RankingInput]]]:
    totals, chunk = zeros, []
    for batch in batches:
        rows = np.bincount(batch.label, minlength=len(zeros.rows))
        batch = _without_weightless(batch)
        totals += _totals(batch, rows)
        chunk.append(_ranking_input(batch))
        if totals.rows.sum() >= n_rows:
            yield totals, chunk
            totals, chunk = zeros, []
    if chunk:
        yield totals, chunk


def _without_weightless(batch: Scored) -> Scored:
    """Drop rows of zero weight, which must add no point to a curve, nor ``0 * inf`` to the loss."""
    if batch.sample_weight is None or batch.sample_weight.all():
        return batch
    kept = batch.sample_weight > 0
    arrays = batch.label[kept], batch.log_proba[:, kept], batch.predicted[kept], batch.sample_weight[kept]
    return Scored(*arrays, batch.repeats)


def _totals(batch: Scored, rows: np.ndarray) -> Totals:
    n_classes, n_rows = batch.log_proba.shape
    label, weight = batch.label.astype(np.intp, copy=False), batch.sample_weight

    def total(values: np.ndarray) -> np.ndarray:
        return values.sum(axis=-1) if weight is None else values @ weight

    cell = label * (1 + n_classes) + batch.predicted + 1
    confusion = np.bincount(cell, weight, n_classes * (1 + n_classes)).reshape(n_classes, -1)
    own = label * n_rows + np.arange(n_rows)
    error = np.exp(batch.log_proba, order="C")
    probability = total(error)
    error.reshape(-1)[own] -= 1
    squared_error = total(np.square(error, out=error)).sum()
    log_loss = -float(total(batch.log_proba.take(own)))
    return Totals(rows, confusion, probability, log_loss, float(squared_error), batch.repeats)


def _ranking_input(batch: Scored) -> _RankingInput:
    log_proba, label = batch.log_proba, batch.label
    weight = None if batch.sample_weight is None else batch.sample_weight.astype(np.float64)
    if len(log_proba) == 2:
        return _RankingInput(log_proba[1] - log_proba[0], label == 1, sample_weight=weight)
    best = np.minimum(log_proba.max(axis=0), 0.0)
    with np.errstate(divide="ignore"):
        log_odds = best - np.log(-np.expm1(best))
    right = batch.predicted == label
    withheld = np.flatnonzero(batch.predicted < 0)
    right[withheld] = log_proba[:, withheld].argmax(axis=0) == label[withheld]
    return _RankingInput(log_odds, right, label.copy(), _class_scores(log_proba, best), weight)


def _class_scores(log_proba: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Return scores that rank rows as each class's log-odds would, without computing those for every row.

    Log-probabilities have that order until they round to 0. There the log-odds take over, computed from the
    other classes, and being positive they rank above every log-probability.
    """
    score = log_proba.copy()
    saturated = np.flatnonzero(best > _SATURATED)
    others = score[:, saturated]
    winner = others.argmax(axis=0)
    others[winner, np.arange(len(saturated))] = -np.inf
    score[winner, saturated] = -np.logaddexp.reduce(others, axis=0)
    return score


def _sketched(totals: Totals, chunk: list[_RankingInput], size: int) -> MetricSums:
    def column(name: str) -> np.ndarray:
        return np.concatenate([getattr(part, name) for part in chunk])

    weight = None
    if any(part.sample_weight is not None for part in chunk):
        weight = np.concatenate(
            [np.ones(len(part.outcome)) if part.sample_weight is None else part.sample_weight for part in chunk]
        )
    decision = Ranking.of(column("log_odds"), column("outcome"), weight, size)
    class_scores = [part.class_score for part in chunk if part.class_score is not None]
    if not class_scores:
        return MetricSums(totals, decision, ())
    label = column("label")
    by_class = tuple(
        Ranking.of(np.concatenate(pieces), label == index, weight, size)
        for index, pieces in enumerate(zip(*class_scores, strict=True))
    )
    return MetricSums(totals, decision, by_class)
