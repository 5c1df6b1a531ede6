"""Crediting features as if the numbers in products had been centred.

In `year * x`, the coefficient of `x` is its slope in the year 0, and the product all but cancels it. So a product
keeps only what its centred factors add, and hands the rest to the terms below it. No row's total changes.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from math import comb, prod

import numpy as np
from scipy.sparse import csr_array

from sparklr.linalg.column_blocks import Dense
from sparklr.linalg.design import Design
from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import Group, Impute, Indicators, Multiply, Scalar, Value

_MOST_LOWER_TERMS = 1 << 13  # more than a formula can have
_Powers = frozenset[tuple[Scalar, int]]
_Key = tuple[tuple[str, ...], _Powers]  # a group's categories, and the numbers that it multiplies


def transfers(encoder: Encoder, coef: np.ndarray) -> csr_array | None:
    """Return what each term gains of one output's ``coef``, as (terms, columns), unless nothing is handed on."""
    placed: dict[_Key, tuple[int, np.ndarray, Group]] = {}
    if not any(_is_product(group) for _, group in encoder.groups):
        return None
    for index, (term, span) in enumerate(zip(encoder.terms, encoder.spans, strict=True)):
        start = span.start
        for group in term.groups:
            if isinstance(group, Value | Indicators) and term.penalty != "random":
                placed.setdefault(_key(group), (index, np.arange(start, start + group.size), group))
            start += group.size
    held, entries = coef.copy(), []
    for key in sorted(placed, key=lambda key: -len(key[0]) - sum(power for _, power in key[1])):
        giver, columns, group = placed[key]
        for lower, amounts in _lower_terms(key, group, held[columns]):
            if lower not in placed or len(placed[lower][1]) != len(amounts):
                continue
            taker, places, levels = placed[lower]
            held[places] += amounts
            if isinstance(levels, Indicators):
                places = np.append(places, encoder.unseen_columns[levels])
                amounts = np.append(amounts, amounts @ levels.shares)
            if taker != giver:
                entries += [
                    (np.full(len(places), own), places, sign * amounts) for own, sign in ((taker, 1), (giver, -1))
                ]
    if not entries:
        return None
    terms, places, amounts = map(np.concatenate, zip(*entries, strict=True))
    return csr_array((amounts, (terms, places)), (len(encoder.terms), encoder.width))


def transferred(design: Design, gains: csr_array) -> np.ndarray:
    """Return what ``gains`` add to each term's part of the margins, as (terms, n_rows)."""
    total = np.zeros((gains.shape[0], design.n_rows))
    for part in design.parts:
        own = gains[:, np.minimum(part.columns, gains.shape[1] - 1)]  # the encoder's last column counts for nothing
        if isinstance(part, Dense):
            total += own @ part.matrix.T
        elif len(terms := np.flatnonzero(np.diff(own.indptr))):
            total[terms] += part.matvec(own[terms].toarray())
    return total


def _is_product(group: Group) -> bool:
    if isinstance(group, Indicators):
        return group.slope is not None
    return isinstance(group, Value) and isinstance(group.value, Multiply)


def _key(group: Value | Indicators) -> _Key:
    number, factors = (group, ()) if isinstance(group, Value) else (group.slope, group.factors)
    powers = Counter(() if number is None else _numbers(number.value))
    return tuple(factor.name for factor in factors), frozenset(powers.items())


def _numbers(value: Scalar) -> list[Scalar]:
    return [each for factor in value.factors for each in _numbers(factor)] if isinstance(value, Multiply) else [value]


def _lower_terms(key: _Key, group: Group, coef: np.ndarray) -> Iterator[tuple[_Key, np.ndarray]]:
    """Yield the coefficients that lower terms get when a group is written as a product of centred factors."""
    categories, powers = key[0], dict(key[1])
    if prod(power + 1 for power in powers.values()) > _MOST_LOWER_TERMS:
        return
    if isinstance(group, Indicators) and powers:
        average = np.array([coef @ group.shares])
        yield ((), key[1]), average
        coef = coef - average
    # A number's missing values are filled with its mean.
    means = [number.fill if isinstance(number, Impute) else 0.0 for number in powers]
    for kept in product(*(range(power + 1) for power in powers.values())):
        if kept != tuple(powers.values()):
            each = zip(powers.values(), kept, means, strict=True)
            factor = -prod(comb(power, left) * (-mean) ** (power - left) for power, left, mean in each)
            yield (categories, frozenset(pair for pair in zip(powers, kept, strict=True) if pair[1])), factor * coef
