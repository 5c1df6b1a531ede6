"""The curves' own products, against a dense matrix that NumPy interpolates."""

import numpy as np
import pytest
from pytest import approx

from sparklr.linalg.column_blocks import Codes, Dense
from sparklr.linalg.design import Design
from sparklr.linalg.gram import Gram
from sparklr.linalg.hats import Hats, intervals


@pytest.mark.parametrize("seed", range(6))
def test_intervals_are_those_of_a_binary_search(seed):
    rng = np.random.default_rng(seed)
    values = [rng.normal(size=9000), rng.standard_cauchy(9000) ** 3, 1e15 + rng.integers(90, size=9000)][seed % 3]
    edges = np.unique(rng.choice(values, 50))
    values = np.r_[values, edges, np.nextafter(edges, -np.inf)]
    assert np.array_equal(intervals(edges, values), np.searchsorted(edges, values, side="right"))


@pytest.mark.parametrize("n_rows", [1, 50, 23_000])
def test_products_match_a_dense_matrix(n_rows):
    rng = np.random.default_rng(0)
    knots, values = [np.sort(rng.normal(size=size)) for size in (7, 2, 12)], rng.normal(size=(3, n_rows))
    curves = [
        np.interp(own, points, unit) for own, points in zip(values, knots, strict=True) for unit in np.eye(len(points))
    ]
    number, level = rng.normal(size=(n_rows, 1)), rng.integers(3, size=n_rows)
    matrix = np.column_stack([np.ones(n_rows), *curves, number, np.eye(3)[level]])
    hats = Hats.of(values, knots, np.arange(1, 22))
    design = Design(n_rows, (Dense(number, np.array([22])), hats, Codes(level, np.arange(23, 26))))
    coef, weights = rng.normal(size=(2, 26)), rng.normal(size=(2, n_rows))
    gradient, gram = np.zeros((2, 26)), np.zeros((1, 26, 1, 26))
    design.add_gradient(weights, gradient)
    Gram(design).add(iter([(0, 0, weights[0])]), gram)
    assert np.abs(hats.matrix.toarray() - matrix[:, 1:22]).max() < 1e-12
    assert design.margin(coef) == approx(coef @ matrix.T, abs=1e-12)
    assert gradient == approx(weights @ matrix, abs=1e-9)
    assert gram[0, :, 0] == approx(matrix.T * weights[0] @ matrix, abs=1e-9)
