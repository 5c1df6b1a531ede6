"""Probabilities and predictions in NumPy. Every other way of scoring is tested against this one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import is_missing
from sparklr.data.block import Block, pack_features
from sparklr.data.classes import Classes
from sparklr.data.spec import ModelSpec, Vector
from sparklr.families.losses import log_sigmoid, log_softmax
from sparklr.model.column_types import Types, level_types
from sparklr.model.unseen_pairs import UnseenPairs, unseen_pairs
from sparklr.terms.base import CategoryTerms
from sparklr.terms.encoder import Encoder

Family = Literal["binary", "softmax", "ovr"]


@dataclass(frozen=True)
class Scorer:
    encoder: Encoder
    classes: Classes
    family: Family
    coef: np.ndarray  # one row if binary, else one per class; the encoder's spare columns are filled in
    threshold: float | None = None
    offset: str | None = None
    imputes: bool = True  # otherwise a row with a missing value has no score

    @cached_property
    def spec(self) -> ModelSpec:
        return ModelSpec(self.encoder.features, offset=self.offset, missing="impute" if self.imputes else "error")

    @cached_property
    def scalar_columns(self) -> list[str]:
        """The feature columns that are not vectors, and so can have a value imputed."""
        vectors = {feature.name for feature in self.spec.vectors if isinstance(feature, Vector)}
        return [name for name in self.spec.feature_columns if name not in vectors]

    @cached_property
    def level_types(self) -> dict[str, Types]:
        return level_types(self.encoder)

    @cached_property
    def unseen_pairs(self) -> dict[int, UnseenPairs]:
        return unseen_pairs(self.encoder, self.coef)

    @property
    def cutoff(self) -> float:
        """The probability that the positive class of two, or the likeliest of more, must reach to be predicted."""
        if self.threshold is not None:
            return float(self.threshold)
        return 0.5 if len(self.classes) == 2 else 0.0

    def margin(self, block: Block) -> np.ndarray:
        """NaN for a row that cannot be scored, which includes one whose margin overflows."""
        with np.errstate(invalid="ignore", over="ignore"):
            margin = self.encoder.design(block).margin(self.coef)
            self._add_unseen_pairs(block, margin)
            if block.offset is not None:
                margin += block.offset
        if not (finite := np.isfinite(margin)).all():
            margin[:, ~finite.all(axis=0)] = np.nan
        if block.broken is not None:
            margin[:, block.broken] = np.nan
        return margin

    def _add_unseen_pairs(self, block: Block, margin: np.ndarray) -> None:
        for index, (_, terms) in enumerate(self.encoder.placed(CategoryTerms)):
            if terms.by_side and (unseen := self.encoder.places(block, index) == terms.size).any():
                pairs = self.unseen_pairs[index]
                margin[:, unseen] += pairs.at(*(self.encoder.places(block, side)[unseen] for side in pairs.sides))

    def log_proba(self, margin: np.ndarray) -> np.ndarray:
        """Shaped (classes, n_rows). One-vs-rest probabilities are scaled to sum to 1."""
        if self.family == "binary":
            return log_sigmoid(np.concatenate([-margin, margin]))
        return log_softmax(log_sigmoid(margin) if self.family == "ovr" else margin)

    def predict(self, log_proba: np.ndarray) -> np.ndarray:
        """Class indices, with -1 where there is no prediction."""
        if len(log_proba) == 2:
            predicted = (np.exp(log_proba[1]) >= self.cutoff).astype(np.intp)
            return np.where(np.isnan(log_proba[1]), -1, predicted)
        best = log_proba.max(axis=0)
        # `argmax` across rows would go through them one at a time.
        lead = (log_proba == best) * np.arange(len(log_proba), 0, -1, dtype=np.int16)[:, None]
        first = len(log_proba) - lead.max(axis=0).astype(np.intp)
        return np.where(np.exp(best) >= self.cutoff, first, -1)

    def pack(self, batch: pa.RecordBatch) -> Block:
        """``batch`` must have each of ``spec.columns``, spelled as there."""
        block = pack_features(batch, self.spec)
        for name in () if self.imputes else self.scalar_columns:
            block.flag(name, "missing values", is_missing(batch[name]))
        return block
