"""Two classes: p = 1 / (1 + exp(-margin))."""

from dataclasses import dataclass

import numpy as np

from sparklr.families.base import Curvature, Family, Loss
from sparklr.families.softmax import Softmax


class Binary(Family):
    name, one_output = "binary", True

    def losses(self, n_classes: int, every_class: bool) -> list[Loss]:
        return [Sigmoid()]


@dataclass(frozen=True)
class Sigmoid:
    """The loss of one class against all the others."""

    positive: int = 1

    @property
    def classes(self) -> list[int]:
        return [self.positive]

    def evaluate(self, margin: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sign = 1.0 - 2.0 * (label == self.positive)
        wrongness = sign * margin[0]
        loss = np.maximum(wrongness, 0) + np.log1p(np.exp(-np.abs(wrongness)))
        # Not p - y, which rounds to zero for a row that is fitted very well.
        return loss, (sign * np.exp(wrongness - loss))[None]

    def curvature(self, margin: np.ndarray) -> Curvature:
        small = np.exp(-np.abs(margin[0]))
        yield 0, 0, small / (1 + small) ** 2

    def as_softmax(self, margin: np.ndarray, label: np.ndarray) -> tuple[Softmax, np.ndarray, np.ndarray]:
        return Softmax(2, reference=True).as_softmax(margin, (label == self.positive).astype(np.intp))

    def base_margin(self, shares: np.ndarray) -> np.ndarray:
        return np.log(shares[[self.positive]] / np.delete(shares, self.positive).sum())
