"""A row's margins as a sum over the model's features."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from sparklr.linalg.column_blocks import Dense
from sparklr.linalg.design import Design
from sparklr.model.unseen_cells import corrections
from sparklr.terms.encoder import Encoder
from sparklr.terms.evaluation import Evaluator
from sparklr.terms.ops import Indicators


@dataclass(frozen=True)
class WholeDesign:
    """The encoder's columns, then those that score unseen pairs of levels. Any row's margins are linear in these."""

    encoder: Encoder
    pair_columns: Sequence[tuple[Indicators, Indicators]]  # a crossing, and one group of columns that it adds
    coef: np.ndarray

    @classmethod
    def of(cls, encoder: Encoder, coef: np.ndarray) -> "WholeDesign":
        added = corrections(encoder, coef)
        whole = np.hstack([encoder.with_unseen(coef), *(table for *_, table in added)])
        return cls(encoder, [(crossed, group) for crossed, group, _ in added], whole)

    @cached_property
    def owners(self) -> np.ndarray:
        """The term that each column belongs to, or -1."""
        encoder = self.encoder
        owners = np.full(encoder.width, -1, np.int32)
        for index, span in enumerate(encoder.spans):
            owners[span] = index
        of_group = {group: owners[span.start] for span, group in encoder.placed(Indicators)}
        owners[list(encoder.unseen_columns.values())] = list(of_group.values())
        added = (np.full(group.size + 1, of_group[crossed]) for crossed, group in self.pair_columns)
        return np.concatenate([owners, *added])

    def design(self, rows: Evaluator) -> Design:
        parts, start = list(self.encoder.design(rows).parts), self.encoder.width
        for crossed, group in self.pair_columns:
            if (rows.coded(crossed.index)[1] == crossed.size).any():
                parts.append(rows.indicators(group, start, start + group.size))
            start += group.size + 1
        return Design(rows.block.n_rows, tuple(parts))


def contributions(design: Design, coef: np.ndarray, owners: np.ndarray, n_terms: int) -> np.ndarray:
    """Split the margin of one output's ``coef`` by the columns' ``owners``, as (n_terms, n_rows). -1 is left out."""
    split = np.zeros((n_terms + 1, design.n_rows))
    for part in design.parts:
        own, slopes = owners[part.columns], coef[part.columns]
        if not (owned := own >= 0).any():
            continue
        if (own[owned] == own.max()).all():
            split[own.max()] += part.matvec((slopes * owned)[None])[0]
        elif isinstance(part, Dense):
            for owner, slope, values in zip(own, slopes, part.matrix.T, strict=True):
                split[owner] += slope * values
        else:
            choice = csr_array((slopes, own % len(split), np.arange(len(own) + 1)), (len(own), len(split)))
            split += (part.matrix @ choice).toarray().T
    return split[:-1]
