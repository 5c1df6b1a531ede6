"""What a family is: how a model's margins become probabilities, and the losses that fit them.

Margins are shaped (outputs, n_rows), with one output for each row of the coefficients.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from sparklr.families.softmax import Softmax

# Each item is one block of a Hessian: two rows of the coefficients, and the weight of each data row in Xᵀ diag(w) X.
Curvature = Iterator[tuple[int, int, np.ndarray]]


class Loss(Protocol):
    """A cross-entropy per row, which is stable at any margin."""

    @property
    def classes(self) -> list[int]:
        """The class that each output stands for."""

    def evaluate(self, margin: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's loss, and its derivative by each margin."""

    def curvature(self, margin: np.ndarray) -> Curvature:
        """Yield the second derivatives, for the upper triangle of the outputs."""

    def base_margin(self, shares: np.ndarray) -> np.ndarray:
        """Return the intercepts that reproduce the classes' shares."""

    def as_softmax(self, margin: np.ndarray, label: np.ndarray) -> tuple["Softmax", np.ndarray, np.ndarray]:
        """Return the same loss as a softmax, with a margin for each of its classes, and the labels among those."""


class Family(Protocol):
    """SQL and ONNX turn margins into probabilities by the three flags alone."""

    name: str  # in a model's file
    one_output: bool = False  # the margin is the second class's against the first; otherwise each class has its own
    sigmoid_first: bool = False  # each margin gives a probability of its own, and those are scaled to sum to 1
    shift_invariant: bool = False  # adding the same number to every output changes no probability

    def losses(self, n_classes: int, every_class: bool) -> list[Loss]:
        """Return the losses, which are minimised apart. Without ``every_class``, a redundant output is left out."""

    def n_outputs(self, n_classes: int) -> int:
        return 1 if self.one_output else n_classes

    def log_proba(self, margin: np.ndarray) -> np.ndarray:
        """Return an array shaped (classes, n_rows)."""
        if self.one_output:
            return log_sigmoid(np.concatenate([-margin, margin]))
        return log_softmax(log_sigmoid(margin) if self.sigmoid_first else margin)


def log_sigmoid(margin: np.ndarray) -> np.ndarray:
    return np.minimum(margin, 0) - np.log1p(np.exp(-np.abs(margin)))


@np.errstate(over="ignore")
def log_softmax(margin: np.ndarray) -> np.ndarray:
    lowered = margin - margin.max(axis=0)
    lowered -= np.log(np.exp(lowered).sum(axis=0))
    return lowered


def leads(loss: Loss, margin: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Return how far the margin of each row's own class is above that of each class, as (classes, n_rows)."""
    _, margin, label = loss.as_softmax(margin, label)
    return margin[label, np.arange(len(label))] - margin


def base_loss(loss: Loss, shares: np.ndarray, margin: np.ndarray) -> float:
    """Return the mean loss of giving every row the same margins."""
    per_class, _ = loss.evaluate(np.repeat(margin[:, None], len(shares), axis=1), np.arange(len(shares)))
    return float(shares @ per_class)
