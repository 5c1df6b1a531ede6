"""K classes: p_k = exp(margin_k) / Σ exp(margin_j)."""

from dataclasses import dataclass

import numpy as np

from sparklr.families.base import Curvature, Family, Loss


class Multinomial(Family):
    name, shift_invariant = "softmax", True

    def losses(self, n_classes: int, every_class: bool) -> list[Loss]:
        return [Softmax(n_classes, reference=not every_class)]


@dataclass(frozen=True)
class Softmax:
    """The loss of K classes. With ``reference``, the first class's margin is 0 and has no row in ``coef``.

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
        return self, self._for_every_class(margin), label

    def base_margin(self, shares: np.ndarray) -> np.ndarray:
        return np.log(shares / shares[0])[int(self.reference) :]

    def _for_every_class(self, margin: np.ndarray) -> np.ndarray:
        return margin if len(margin) == self.n_classes else np.concatenate([np.zeros((1, margin.shape[1])), margin])

    def _lowered(self, margin: np.ndarray) -> np.ndarray:
        margin = self._for_every_class(margin)
        return margin - margin.max(axis=0)
