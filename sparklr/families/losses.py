"""Cross-entropy on a sigmoid and on a softmax, per row, stable at any margin."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

# The weights of X in one block of a Hessian: (row of coef, row of coef, weight per data row).
Curvature = Iterator[tuple[int, int, np.ndarray]]


def log_sigmoid(margin: np.ndarray) -> np.ndarray:
    return np.minimum(margin, 0) - np.log1p(np.exp(-np.abs(margin)))


def log_softmax(margin: np.ndarray) -> np.ndarray:
    lowered = margin - margin.max(axis=0)
    lowered -= np.log(np.exp(lowered).sum(axis=0))
    return lowered


@dataclass(frozen=True)
class Sigmoid:
    """One class against all the others."""

    positive: int = 1

    @property
    def classes(self) -> list[int]:
        """The class that each row of ``coef`` stands for."""
        return [self.positive]

    def evaluate(self, margin: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's loss, and its derivative by the margin."""
        sign = 1.0 - 2.0 * (label == self.positive)
        wrongness = sign * margin[0]
        loss = np.maximum(wrongness, 0) + np.log1p(np.exp(-np.abs(wrongness)))
        # Not p - y, which rounds to zero for a row that is fitted very well.
        return loss, (sign * np.exp(wrongness - loss))[None]

    def curvature(self, margin: np.ndarray) -> Curvature:
        small = np.exp(-np.abs(margin[0]))
        yield 0, 0, small / (1 + small) ** 2

    def as_softmax(self, margin: np.ndarray, label: np.ndarray) -> tuple["Softmax", np.ndarray, np.ndarray]:
        """The same loss as a softmax of the rest and the positive class, with its margins and labels."""
        return Softmax(2, reference=True).as_softmax(margin, (label == self.positive).astype(np.intp))

    def base_margin(self, shares: np.ndarray) -> np.ndarray:
        """The intercepts that reproduce the classes' shares."""
        return np.log(shares[[self.positive]] / np.delete(shares, self.positive).sum())


@dataclass(frozen=True)
class Softmax:
    """K classes. With ``reference``, the first class's margin is 0 and has no row in ``coef``.

    Margins may be given for the rows of ``coef``, or for all K classes.
    """

    n_classes: int
    reference: bool

    @property
    def classes(self) -> list[int]:
        return list(range(int(self.reference), self.n_classes))

    def evaluate(self, margin: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lowered = self._lowered(margin)
        own = label * np.intp(len(label)) + np.arange(len(label))
        own_margin = lowered.take(own)
        proba = np.exp(lowered, out=lowered)
        own_proba = proba.take(own)
        # Summing the other classes keeps 1 - p exact for a row that is fitted very well.
        proba.put(own, 0)
        others = proba.sum(axis=0)
        proba.put(own, -others)
        proba *= 1 / (others + own_proba)
        return np.log1p(others + (own_proba - 1)) - own_margin, proba[int(self.reference) :]

    def curvature(self, margin: np.ndarray) -> Curvature:
        odds = np.exp(self._lowered(margin))
        likeliest = odds == 1
        # The likeliest class's 1 - p is a sum of the others, as a difference would round to zero.
        others = np.where(likeliest, 0, odds).sum(axis=0) + (likeliest.sum(axis=0) - 1)
        total = 1 + others
        complement = (np.where(likeliest, others, total - odds) / total)[int(self.reference) :]
        proba = (odds / total)[int(self.reference) :]
        for k, first in enumerate(proba):
            yield k, k, first * complement[k]
            for m in range(k + 1, len(proba)):
                yield k, m, -first * proba[m]

    def as_softmax(self, margin: np.ndarray, label: np.ndarray) -> tuple["Softmax", np.ndarray, np.ndarray]:
        """This loss, a margin for each of the K classes, and the labels."""
        return self, self._for_every_class(margin), label

    def base_margin(self, shares: np.ndarray) -> np.ndarray:
        return np.log(shares / shares[0])[int(self.reference) :]

    def _for_every_class(self, margin: np.ndarray) -> np.ndarray:
        return margin if len(margin) == self.n_classes else np.concatenate([np.zeros((1, margin.shape[1])), margin])

    def _lowered(self, margin: np.ndarray) -> np.ndarray:
        margin = self._for_every_class(margin)
        return margin - margin.max(axis=0)


Loss = Sigmoid | Softmax


def leads(loss: Loss, margin: np.ndarray, label: np.ndarray) -> np.ndarray:
    """How far the margin of each row's own class is above that of each class, shaped (classes, n_rows)."""
    _, margin, label = loss.as_softmax(margin, label)
    return margin[label, np.arange(len(label))] - margin


def base_loss(loss: Loss, shares: np.ndarray, margin: np.ndarray) -> float:
    """The mean loss of giving every row the same margins."""
    per_class, _ = loss.evaluate(np.repeat(margin[:, None], len(shares), axis=1), np.arange(len(shares)))
    return float(shares @ per_class)
