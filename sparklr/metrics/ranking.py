"""ROC AUC and average precision, from sketches of the positive and the negative rows' scores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparklr.metrics.sketch import Sketch, tie_starts


@dataclass(frozen=True)
class ScoreCurve:
    """Distinct scores in falling order, with the positive and the negative weight at each."""

    score: np.ndarray
    positive: np.ndarray
    negative: np.ndarray

    @cached_property
    def true_positive(self) -> np.ndarray:
        """The positive weight at or above each score."""
        return self.positive.cumsum()

    @cached_property
    def false_positive(self) -> np.ndarray:
        """The negative weight at or above each score."""
        return self.negative.cumsum()

    @cached_property
    def precision(self) -> np.ndarray:
        return self.true_positive / (self.true_positive + self.false_positive)

    @cached_property
    def probability(self) -> np.ndarray:
        """The scores, read as log-odds."""
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-self.score))

    def auc(self) -> float | None:
        """Return the chance that a positive outranks a negative, with a tie as half; None without both classes."""
        if not (self.positive.any() and self.negative.any()):
            return None
        outranking = (self.true_positive - self.positive / 2) / self.true_positive[-1]
        return float((self.negative * outranking).sum() / self.negative.sum())

    def ks(self) -> float | None:
        """Return the largest gap between the two classes' distributions of scores; None without both classes."""
        if not (self.positive.any() and self.negative.any()):
            return None
        true, false = self.true_positive, self.false_positive
        return float(np.abs(true / true[-1] - false / false[-1]).max())

    def average_precision(self) -> float | None:
        """Return the mean, over the positives, of the precision at each one's score; None without positives."""
        if not self.positive.any():
            return None
        return float((self.positive * self.precision).sum() / self.positive.sum())


@dataclass(frozen=True)
class Ranking:
    """Sketches of the positive and the negative rows' scores, kept apart so that a rare class keeps its detail."""

    positive: Sketch
    negative: Sketch

    @classmethod
    def empty(cls, size: int) -> "Ranking":
        return cls(Sketch(size), Sketch(size))

    @classmethod
    def of(cls, score: np.ndarray, is_positive: np.ndarray, sample_weight: np.ndarray | None, size: int) -> "Ranking":
        def sketch(chosen: np.ndarray) -> Sketch:
            weight = None if sample_weight is None else sample_weight.compress(chosen)
            return Sketch.of(score.compress(chosen), weight, size)

        return cls(sketch(is_positive), sketch(~is_positive))

    def __add__(self, other: "Ranking") -> "Ranking":
        return Ranking(self.positive + other.positive, self.negative + other.negative)

    def curve(self) -> ScoreCurve:
        positive, negative = self.positive.whole(), self.negative.whole()
        score = np.concatenate([positive.score, negative.score])
        order = score.argsort(kind="stable")[::-1]
        score = score[order]
        weight = np.concatenate([positive.weight, negative.weight])[order]
        positive_weight = weight * (order < len(positive.score))
        starts = tie_starts(score)
        if starts.all():
            return ScoreCurve(score, positive_weight, weight - positive_weight)
        point = starts.cumsum()
        return ScoreCurve(
            score.compress(starts),
            np.bincount(point, positive_weight)[1:],
            np.bincount(point, weight - positive_weight)[1:],
        )


def weighted_auc(score: np.ndarray, is_positive: np.ndarray, sample_weight: np.ndarray | None = None) -> float | None:
    """Return the exact ROC AUC of scores in memory, which must not be NaN; None without both classes."""
    ranking = Ranking.of(score, np.asarray(is_positive, dtype=bool), sample_weight, size=len(score))
    return ranking.curve().auc()
