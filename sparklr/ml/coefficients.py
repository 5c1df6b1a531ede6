"""A fit, and its coefficients as MLlib lays them out: by class index and by position in the vector."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparklr.families.base import log_softmax
from sparklr.model.fitted import FittedModel
from sparklr.model.table import coefficient_table
from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import Positions

# How far the margin of a class with no rows lies below the others' mean. Its probability is lost in rounding.
_ABSENT = 40.0


def vector_terms(encoder: Encoder) -> Positions:
    return encoder.placed(Positions)[0][1]


@dataclass(frozen=True)
class MLlibFit:
    fitted: FittedModel
    n_classes: int
    deviation: np.ndarray | None = None  # when given, the fit's table was dropped, and this rebuilds it

    @classmethod
    def without_table(cls, fitted: FittedModel, n_classes: int, deviation: np.ndarray) -> "MLlibFit":
        """Drop the coefficient table, which is most of a wide model's size, as a grid keeps all its models at once."""
        if fitted.result.std_errors != "none":
            return cls(fitted, n_classes)
        return cls(replace(fitted, coefficients=fitted.coefficients.schema.empty_table()), n_classes, deviation)

    def with_table(self) -> FittedModel:
        fitted = self.fitted
        if self.deviation is None:
            return fitted
        return replace(fitted, coefficients=coefficient_table(fitted.scorer, fitted.references, None, self.deviation))

    @property
    def multinomial(self) -> bool:
        return self.fitted.scorer.family.shift_invariant

    @property
    def n_features(self) -> int:
        return vector_terms(self.fitted.scorer.encoder).width

    @cached_property
    def intercepts(self) -> np.ndarray:
        return self._by_class[:, 0].copy()

    @cached_property
    def matrix(self) -> np.ndarray:
        terms = vector_terms(self.fitted.scorer.encoder)
        matrix = np.zeros((len(self.intercepts), terms.width))
        matrix[:, terms.positions()] = self._by_class[:, 1 : 1 + terms.size]
        return matrix

    @cached_property
    def _by_class(self) -> np.ndarray:
        scorer = self.fitted.scorer
        # A softmax that was fitted against its first class is the one that MLlib centres.
        coef = scorer.coef - scorer.coef.mean(axis=0) if self.fitted.references.first_class else scorer.coef
        if len(scorer.classes) == self.n_classes:
            return coef
        every = np.tile(coef.mean(axis=0), (self.n_classes, 1))
        every[:, 0] -= _ABSENT
        every[np.array(scorer.classes.values, int)] = coef
        every[:, 0] -= every[:, 0].mean()
        return every

    def raw(self, positions: np.ndarray | slice, values: np.ndarray) -> np.ndarray:
        """Return one row's margin for each class. A binomial model's are (-margin, margin)."""
        margin = self.matrix[:, positions] @ values + self.intercepts
        return margin if self.multinomial else np.concatenate([-margin, margin])

    def probability(self, raw: np.ndarray) -> np.ndarray:
        return np.exp(log_softmax(raw[:, None] if self.multinomial else raw[:, None] / 2))[:, 0]
