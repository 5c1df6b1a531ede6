"""Coefficients restated against reference levels and a reference class.

A penalised fit has a coefficient for every level and class, and only their differences mean anything.
"""

import numpy as np

from sparklr.model.fitted import References
from sparklr.model.scorer import Scorer
from sparklr.model.unseen_cells import Cells
from sparklr.terms.ops import Factor, Indicators


def log_odds_ratios(scorer: Scorer, references: References) -> np.ndarray:
    """Return the coefficients that give the same predictions with every reference at 0, as in treatment coding.

    From the highest order down, what a term adds at a factor's reference moves to the term without that factor.
    """
    coef, encoder = scorer.coef - (scorer.coef[0] if scorer.family.shift_invariant else 0), scorer.encoder
    groups = {frozenset(group.variables): (span, group) for span, group in encoder.placed(Indicators)}
    numbers = {frozenset([name]): slice(column, column + 1) for name, column in encoder.values.items()}
    # Without an intercept, the first category stands in for one.
    stand_in = next((span for span, _ in encoder.main_effects.values() if 0 in references.columns), slice(0, 1))
    for variables, (span, group) in sorted(groups.items(), key=lambda item: -len(item[0])):
        cells = Cells(group.index, group.shares, coef[:, span])
        for factor in (factor for factor in group.factors if factor.name in references.levels):
            rest, place = variables - {factor.name}, factor.levels.index(references.levels[factor.name]).as_py()
            if len(group.factors) == 1:
                if (target := numbers.get(rest) if rest else stand_in) is not None:
                    at_reference = cells.coef[:, [place]]
                    coef[:, span] -= at_reference
                    coef[:, target] += at_reference
            elif rest in groups and cells.coef[:, cells.places[factor] == place].any():
                target, lower = groups[rest]
                margin = Cells(lower.index, lower.shares, coef[:, target])
                at_reference = _at(cells, margin.places | {factor: np.full(lower.size, place)})
                coef[:, span] -= at_reference[:, margin.locate(cells.places)]
                coef[:, target] += at_reference
    return coef


def _at(cells: Cells, places: dict[Factor, np.ndarray]) -> np.ndarray:
    """Return the cells' coefficients at these combinations. One that has no cell takes the lower-order fit's value."""
    located = cells.locate(places)
    values = cells.coef[:, located]
    if (unseen := located < 0).any():
        parts = (np.hstack([part.coef, part.average])[:, part.locate(places)] for part in cells.lower_order())
        values[:, unseen] = sum(parts, np.zeros_like(values))[:, unseen]
    return values
