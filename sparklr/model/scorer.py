"""Probabilities and predictions in NumPy. Every other way of scoring is tested against this one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import is_missing
from sparklr.data.block import Block, pack_features
from sparklr.data.classes import Classes
from sparklr.data.inputs import VectorColumn
from sparklr.data.spec import ModelSpec
from sparklr.families.base import Family
from sparklr.model.column_types import Types, level_types
from sparklr.model.unseen_cells import corrections
from sparklr.terms.domains import Checks, checks_for
from sparklr.terms.encoder import Encoder
from sparklr.terms.evaluation import Evaluator
from sparklr.terms.ops import Group, Indicators


@dataclass(frozen=True)
class Scorer:
    encoder: Encoder
    classes: Classes
    family: Family
    coef: np.ndarray  # a row for each of the family's outputs; the columns for unseen levels are filled in
    threshold: float | None = None
    offset: str | None = None
    imputes: bool = True  # otherwise a row with a missing value has no score
    float32_levels: tuple[str, ...] = ()  # the columns whose levels were 32-bit floats in training

    @cached_property
    def spec(self) -> ModelSpec:
        return replace(self.encoder.spec, offset=self.offset, missing="impute" if self.imputes else "error")

    @cached_property
    def scalar_columns(self) -> list[str]:
        """The feature columns that are not vectors, and so can have a value imputed."""
        vectors = {each.name for each in self.spec.vectors if isinstance(each, VectorColumn)}
        return [name for name in self.spec.feature_columns if name not in vectors]

    @cached_property
    def level_types(self) -> dict[str, Types]:
        return level_types(self.encoder)

    @cached_property
    def checks(self) -> Checks:
        """A row that fails any of these has no score."""
        return checks_for(self.encoder.terms)

    @cached_property
    def _corrections(self) -> list[tuple[Indicators, np.ndarray]]:
        return [(group, coef) for _, group, coef in corrections(self.encoder, self.coef)]

    def addends(self) -> list[tuple[Group, np.ndarray]]:
        """Return the margin, less its intercept and offset, as groups of columns with their coefficients.

        Indicators have one coefficient more than columns, which is for an unseen level.
        """
        addends = []
        for span, group in self.encoder.groups:
            unseen = [self.encoder.unseen_columns[group]] if isinstance(group, Indicators) else []
            addends.append((group, np.hstack([self.coef[:, span], self.coef[:, unseen]])))
        return [*addends, *self._corrections]

    @property
    def cutoff(self) -> float:
        """The probability that the positive class of two, or the likeliest of more, must reach to be predicted."""
        if self.threshold is not None:
            return float(self.threshold)
        return 0.5 if len(self.classes) == 2 else 0.0

    def pack(self, batch: pa.RecordBatch) -> Block:
        """``batch`` must have each of ``spec.columns``, spelled as there."""
        if widened := [name for name in self.float32_levels if batch[name].type == pa.float64()]:
            # As a double, the level 0.1 is 0.10000000149011612.
            names = batch.schema.names
            columns = [batch[name].cast(pa.float32(), safe=False) if name in widened else batch[name] for name in names]
            batch = pa.RecordBatch.from_arrays(columns, names)
        block = pack_features(batch, self.spec)
        for name in () if self.imputes else self.scalar_columns:
            block.flag(name, "missing values", is_missing(batch[name]))
        return block

    @np.errstate(invalid="ignore", over="ignore")
    def margin(self, rows: Evaluator) -> np.ndarray:
        """Return the margins, with NaN for a row that cannot be scored or whose margin overflows."""
        block, margin = rows.block, self.encoder.design(rows).margin(self.coef)
        if any(
            group.by_side and (rows.coded(group.index)[1] == group.size).any() for group in self.encoder.unseen_columns
        ):
            for group, coef in self._corrections:
                columns = rows.indicators(group, 0, group.size)
                margin += columns.matvec(coef[:, columns.columns])
        if block.offset is not None:
            margin += block.offset
        if not (finite := np.isfinite(margin)).all():
            margin[:, ~finite.all(axis=0)] = np.nan
        for check in self.checks:
            margin[:, rows.scalar(check) > 0] = np.nan
        if block.broken is not None:
            margin[:, block.broken] = np.nan
        return margin

    def predict(self, log_proba: np.ndarray) -> np.ndarray:
        """Return class indices, with -1 where there is no prediction."""
        if len(log_proba) == 2:
            predicted = (np.exp(log_proba[1]) >= self.cutoff).astype(np.intp)
            return np.where(np.isnan(log_proba[1]), -1, predicted)
        best = log_proba.max(axis=0)
        # `argmax` across rows would go through them one at a time.
        lead = (log_proba == best) * np.arange(len(log_proba), 0, -1, dtype=np.int16)[:, None]
        first = len(log_proba) - lead.max(axis=0).astype(np.intp)
        return np.where(np.exp(best) >= self.cutoff, first, -1)
