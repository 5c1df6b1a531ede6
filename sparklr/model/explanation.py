"""Why a row has its score: what each feature adds to its log-odds, against the average training row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from sparklr.errors import InputError
from sparklr.linalg.design import Design
from sparklr.model.centring import transferred, transfers
from sparklr.model.contributions import WholeDesign, contributions
from sparklr.model.fitted import FittedModel
from sparklr.model.margins import packed
from sparklr.model.scorer import Scorer
from sparklr.terms.evaluation import Evaluator

BASE, OFFSET, CLASS, AGAINST = "(base)", "(offset)", "(class)", "(against)"
REASONS = pa.list_(pa.struct([("feature", pa.string()), ("contribution", pa.float64())]))


@dataclass(frozen=True)
class Explanation:
    """The log-odds of some rows, in parts."""

    base: np.ndarray
    contributions: np.ndarray  # (features, n_rows)
    unscorable: np.ndarray
    outputs: np.ndarray  # the output that each row's log-odds are of, and for a softmax the one they are against


@dataclass(frozen=True)
class Explainer:
    scorer: Scorer
    whole: WholeDesign
    averages: np.ndarray  # (outputs, terms): what each term adds to the margin of the average training row
    mean_offset: float
    gains: list[csr_array | None]  # for each output, what products hand to the terms below them

    @classmethod
    def of(cls, fitted: FittedModel) -> "Explainer":
        if fitted.means is None:
            raise InputError(
                "The model's file is of a format that had no training means to explain by. Train it again."
            )
        scorer, encoder = fitted.scorer, fitted.scorer.encoder
        averages = np.zeros((len(scorer.coef), len(encoder.terms)))
        for index, span in enumerate(encoder.spans):
            averages[:, index] = scorer.coef[:, span] @ fitted.means[span]
        gains = [transfers(encoder, own) for own in scorer.coef]
        averages += [np.zeros(len(encoder.terms)) if each is None else each @ fitted.means for each in gains]
        return cls(scorer, WholeDesign.of(encoder, scorer.coef), averages, fitted.mean_offset, gains)

    @property
    def features(self) -> list[str]:
        return [term.name for term in self.scorer.encoder.terms] + [OFFSET] * (self.scorer.offset is not None)

    def table(self, batches: Sequence[pa.RecordBatch]) -> pa.Table:
        classes = [] if self.scorer.family.one_output else [CLASS, AGAINST][: 1 + self.scorer.family.shift_invariant]
        labels, parts = pa.array(self.scorer.classes.values), []
        for one in (self.explain(rows) for _, rows in packed(self.scorer, batches)):
            mask = one.unscorable if one.unscorable.any() else None
            named = [labels.take(pa.array(each, mask=mask)) for each in one.outputs[: len(classes)]]
            parts.append([*named, *(pa.array(values, mask=mask) for values in (one.base, *one.contributions))])
        types = [labels.type] * len(classes) + [pa.float64()] * (1 + len(self.features))
        columns = [pa.chunked_array([part[at] for part in parts], kind) for at, kind in enumerate(types)]
        return pa.Table.from_arrays(columns, [*classes, BASE, *self.features])

    @np.errstate(invalid="ignore", over="ignore")
    def explain(self, rows: Evaluator) -> Explanation:
        block, design, n_terms = rows.block, self.whole.design(rows), self.averages.shape[1]
        bases = self.scorer.coef[:, 0] + self.averages.sum(axis=1)
        if self.scorer.family.one_output:
            outputs = np.zeros((1, block.n_rows), np.intp)
            parts = self._parts(design, 0)
            base = np.full(block.n_rows, bases[0])
        else:
            ranked = np.argsort(-design.margin(self.whole.coef), axis=0, kind="stable")
            outputs, parts = ranked[: 1 + self.scorer.family.shift_invariant], np.zeros((n_terms, block.n_rows))
            signs = np.array([1, -1])[: len(outputs)]
            for sign, chosen in zip(signs, outputs, strict=True):
                for output in np.unique(chosen):
                    some = np.flatnonzero(chosen == output)
                    parts[:, some] += sign * self._parts(design.take(some), output)
            base = signs @ bases[outputs]
        if block.offset is not None:
            parts, base = np.vstack([parts, block.offset - self.mean_offset]), base + self.mean_offset
        unscorable = ~np.isfinite(parts.sum(axis=0))
        for check in self.scorer.checks:
            unscorable |= rows.scalar(check) > 0
        return Explanation(base, parts, unscorable if block.broken is None else unscorable | block.broken, outputs)

    def _parts(self, design: Design, output: int) -> np.ndarray:
        parts = contributions(design, self.whole.coef[output], self.whole.owners, self.averages.shape[1])
        if (gains := self.gains[output]) is not None:
            parts += transferred(design, gains)
        parts -= self.averages[output, :, None]
        return parts


@dataclass(frozen=True)
class Reasons:
    """Lists each row's ``count`` largest contributions, of either sign, with their features."""

    explainer: Explainer
    count: int

    def __call__(self, rows: Evaluator) -> pa.Array:
        one = self.explainer.explain(rows)
        scorable = np.flatnonzero(~one.unscorable)
        chosen = _largest(one.contributions, self.count)[scorable]
        fields = (
            pa.array(self.explainer.features).take(chosen.ravel()),
            one.contributions[chosen, scorable[:, None]].ravel(),
        )
        starts = np.append(0, np.cumsum(~one.unscorable) * chosen.shape[1]).astype(np.int32)
        values = pa.StructArray.from_arrays(fields, fields=list(REASONS.value_type))
        return pa.ListArray.from_arrays(starts, values, mask=pa.array(one.unscorable))


class FoundReasons:
    """Collects the reasons of the blocks that it is shown, as they are scored."""

    def __init__(self, reasons: Reasons) -> None:
        self._reasons, self._lists = reasons, [pa.array([], REASONS)]

    def __call__(self, rows: Evaluator) -> None:
        self._lists.append(self._reasons(rows))

    def joined(self) -> pa.Array:
        return pa.concat_arrays(self._lists)


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Return, as (columns, count), the rows of each column's largest values in size. The earlier row wins a tie.

    Sizes sort as their bits do. With the row's number in the last bits, a maximum says where it is too, which is
    several times faster than `argmax` down columns.
    """
    last = (1 << len(values).bit_length()) - 1
    keys = values.view(np.int64) & (np.iinfo(np.int64).max ^ last)
    keys |= last - np.arange(len(values))[:, None]
    chosen, columns = np.empty((min(count, len(values)), values.shape[1]), np.intp), np.arange(values.shape[1])
    for rows in chosen:
        rows[:] = last - (keys.max(axis=0) & last)
        keys[rows, columns] = -1
    return chosen.T
