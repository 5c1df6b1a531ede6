"""Coefficients restated against reference levels and a reference class.

A penalised fit has a coefficient for every level and class, and only their differences mean anything.
"""

import numpy as np

from sparklr.model.fitted import References
from sparklr.model.scorer import Scorer
from sparklr.model.unseen_pairs import UnseenPairs, unseen_pairs
from sparklr.terms.ops import Indicators


def log_odds_ratios(scorer: Scorer, references: References) -> np.ndarray:
    """Return the coefficients that give the same predictions with every reference at 0, as in treatment coding."""
    coef, encoder = scorer.coef - (scorer.coef[0] if scorer.family.shift_invariant else 0), scorer.encoder
    spans, places = {name: span for name, (span, _) in encoder.main_effects.items()}, {}
    for name in references.levels.keys() & spans:
        place = encoder.main_effects[name][1].factors[0].levels.index(references.levels[name]).as_py()
        if spans[name].start + place not in references.columns:
            places[name] = place
    pairs = unseen_pairs(encoder, coef) if places else {}
    for span, group in encoder.placed(Indicators):
        if group in pairs and places.keys() & group.variables and spans.keys() >= set(group.variables):
            _move_to_main_effects(coef, span, pairs[group], spans, places)
    # Without an intercept, the first category stands in for one.
    constant = next(iter(spans.values())) if 0 in references.columns and spans else slice(0, 1)
    for span, group in encoder.placed(Indicators):
        name, slope = group.factors[0].name, group.slope
        if len(group.factors) == 1 and name in places and (slope is None or slope.name in encoder.values):
            reference = coef[:, [span.start + places[name]]]
            coef[:, span] -= reference
            coef[:, constant if slope is None else [encoder.values[slope.name]]] += reference
    return coef


def _move_to_main_effects(
    coef: np.ndarray, span: slice, pairs: UnseenPairs, spans: dict[str, slice], references: dict[str, int]
) -> None:
    """What a crossed level adds beside one category's reference belongs to the other category's own effect."""
    crossed, cells = pairs.crossed, coef[:, span]
    names, places, beside_reference = crossed.variables, crossed.places(), []
    for own, other in ((0, 1), (1, 0)):
        effects = np.zeros_like(pairs.additive[own])
        if (reference := references.get(names[other])) is not None:
            effects += cells @ crossed.shares[:, None] + pairs.additive[own] + pairs.additive[other][:, [reference]]
            seen = places[other] == reference
            effects[:, places[own][seen]] = cells[:, seen]
        beside_reference.append(effects)
    if (reference := references.get(names[1])) is not None:
        # The pair of the two references is counted once.
        beside_reference[1] -= beside_reference[1][:, [reference]]
    for name, effects, place in zip(names, beside_reference, places, strict=True):
        cells -= effects[:, place]
        coef[:, spans[name]] += effects
