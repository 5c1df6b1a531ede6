"""A number cut into intervals, which are the levels of a category. Each interval includes its lower edge."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import MISSING
from sparklr.data.inputs import NumberColumn
from sparklr.terms.arguments import Arguments
from sparklr.terms.base import FitContext, FittedTerm, Fitting, Term, indicator_stats
from sparklr.terms.ops import Bucket, Function, Indicators, spelled
from sparklr.terms.quantiles import Quantiles
from sparklr.terms.summaries import CellCounts

_MOST_BINS = 1_000


@dataclass(frozen=True)
class Bins(Term):
    value: NumberColumn | Function
    cuts: int | tuple[float, ...]  # how many bins of equal weight, or the edges between bins
    interacts = True

    @classmethod
    def of(cls, arguments: Arguments) -> "Bins":
        arguments.expect("bins(x, 10) or bins(x, [25, 35, 50])", counts=[2])
        if not isinstance(edges := arguments.positional[1], list):
            return cls(arguments.number(0), arguments.whole_number(1, 2, _MOST_BINS))
        if len(edges) >= _MOST_BINS or not np.isfinite(edges).all() or any(a >= b for a, b in pairwise(edges)):
            raise arguments.error(f"the edges of `bins` should rise, and be fewer than {_MOST_BINS:,}:")
        return cls(arguments.number(0), tuple(map(float, edges)))

    def fit(self, context: FitContext) -> Fitting:
        name, edges = f"bins({self.value.name})", np.array(self.cuts)
        if isinstance(self.cuts, int):
            distribution = yield Quantiles(self.value)
            edges = np.zeros(0)
            if len(distribution.values):
                edges = np.unique(distribution.of_rows(np.arange(1, self.cuts) / self.cuts))
        levels = interval_names(edges)
        counts = yield CellCounts((Bucket(name, self.value, edges, np.arange(len(levels)), levels),))
        # A bin with no training rows is scored as any level is that training never saw.
        order = np.argsort(counts.values.to_numpy())
        filled, shares = counts.values.to_numpy()[order], counts.weight[order] / counts.weight.sum()
        places = np.full(len(levels), len(filled))
        places[filled] = np.arange(len(filled))
        indicators = Indicators(Bucket(name, self.value, edges, places, levels.take(filled)), shares)
        return FittedTerm(name, (indicators,)), indicator_stats(shares)


def interval_names(edges: np.ndarray) -> pa.Array:
    ends = ["-inf", *map(spelled, edges), "inf"]
    return pa.array([*(f"[{low}, {high})" for low, high in pairwise(ends)), MISSING])
