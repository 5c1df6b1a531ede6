"""Coefficients restated against reference levels and a reference class.

A penalised fit has a coefficient for every level and class, and only their differences mean anything.
"""

import numpy as np

from sparklr.model.fitted import Listing
from sparklr.model.scorer import Scorer
from sparklr.model.unseen_pairs import UnseenPairs, unseen_pairs
from sparklr.terms.base import CategoryTerms, NumberTerms


def log_odds_ratios(scorer: Scorer, listing: Listing) -> np.ndarray:
    """The coefficients that give the same predictions with every reference at 0, as in treatment coding."""
    coef, encoder = scorer.coef - (scorer.coef[0] if scorer.family == "softmax" else 0), scorer.encoder
    categories = encoder.placed(CategoryTerms)
    plain = {terms.feature.name: (start, terms) for start, terms in categories if len(terms.feature.columns) == 1}
    numbers = {terms.feature.name: start for start, terms in encoder.placed(NumberTerms)}
    levels = {
        name: level
        for name, level in listing.reference_levels.items()
        if plain[name][0] + plain[name][1].levels.index(level) not in listing.reference_columns
    }
    pairs = unseen_pairs(encoder, coef) if levels else {}
    for index, (start, terms) in enumerate(categories):
        if len(terms.feature.keys) == 2 and not levels.keys().isdisjoint(terms.feature.keys):
            sides = [plain[key] for key in terms.feature.keys]
            _move_to_main_effects(coef, start, terms, sides, levels, pairs[index])
    # Without an intercept, the first category stands in for one.
    constant = slice(0, 1)
    if 0 in listing.reference_columns and plain:
        first, terms = next(iter(plain.values()))
        constant = slice(first, first + terms.size)
    for start, terms in categories:
        (name, *others), times = terms.feature.keys, terms.feature.times
        if not others and name in levels:
            reference = coef[:, [start + terms.levels.index(levels[name])]]
            coef[:, start : start + terms.size] -= reference
            coef[:, constant if times is None else [numbers[times]]] += reference
    return coef


def _move_to_main_effects(
    coef: np.ndarray,
    start: int,
    crossed: CategoryTerms,
    sides: list[tuple[int, CategoryTerms]],
    levels: dict[str, str],
    unseen: UnseenPairs,
) -> None:
    """What a crossed level adds beside one category's reference belongs to the other category's own effect."""
    cells, places = coef[:, start : start + crossed.size], crossed.places(*(terms for _, terms in sides))
    beside_reference = []
    for own, other in ((0, 1), (1, 0)):
        (_, terms), (_, others) = sides[own], sides[other]
        effects = np.zeros((len(coef), terms.size))
        if (level := levels.get(others.feature.name)) is not None:
            reference = others.levels.index(level)
            pair = {own: np.arange(terms.size), other: np.full(terms.size, reference)}
            effects += cells @ np.array(crossed.shares)[:, None] + unseen.at(pair[0], pair[1])
            seen = places[other] == reference
            effects[:, places[own][seen]] = cells[:, seen]
        beside_reference.append(effects)
    if (level := levels.get(crossed.feature.keys[1])) is not None:
        # The pair of the two references is counted once.
        beside_reference[1] -= beside_reference[1][:, [sides[1][1].levels.index(level)]]
    for (first, terms), effects, place in zip(sides, beside_reference, places, strict=True):
        cells -= effects[:, place]
        coef[:, first : first + terms.size] += effects
