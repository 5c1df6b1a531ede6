"""Gradients and Hessians against finite differences, for every loss over every kind of column."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

from sparklr.data.aggregator import InMemory
from sparklr.data.rows import Rows
from sparklr.families.binary import Sigmoid
from sparklr.families.softmax import Softmax
from sparklr.linalg.column_blocks import Codes, Dense, Sparse
from sparklr.linalg.design import Design
from sparklr.linalg.gram import Gram
from sparklr.linalg.moments import Moments, moments
from sparklr.objective.coordinates import Coordinates
from sparklr.objective.function import Objective
from sparklr.objective.kernel import Derivatives
from sparklr.objective.penalty import Penalty
from sparklr.objective.quadratic import newton_target

seeded = settings(max_examples=25, deadline=None, derandomize=True)
seeds = st.integers(0, 10**6)
WIDTH = 24


def mixed_design(rng, n_rows=60):
    """A design with every kind of part in shuffled columns, and the same as a plain matrix."""
    columns = 1 + rng.permutation(WIDTH - 1)
    parts = (
        Dense(rng.normal(size=(n_rows, 3)), columns[:3]),
        Sparse(sparse.csr_array(rng.normal(size=(n_rows, 12)) * (rng.random((n_rows, 12)) < 0.08)), columns[3:15]),
        Codes(rng.integers(0, 4, n_rows), columns[15:19]),
        Codes(rng.integers(0, 4, n_rows), columns[19:], rng.normal(size=n_rows)),
    )
    plain = np.ones((n_rows, WIDTH))
    for part in parts:
        plain[:, part.columns] = part.matrix if isinstance(part, Dense) else part.matrix.toarray()
    return Design(n_rows, parts), plain


@seeded
@given(seeds)
def test_a_designs_products_are_those_of_its_matrix(seed):
    rng = np.random.default_rng(seed)
    (first, top), (second, bottom) = mixed_design(rng), mixed_design(rng)
    shift = np.r_[0, rng.normal(size=WIDTH - 1) * (rng.random(WIDTH - 1) < 0.2)]
    joined = Design.concatenate([first, second])
    for design, plain in [(first, top), (first.shifted(shift), top - shift), (joined, np.vstack([top, bottom]))]:
        coef, residual = rng.normal(size=(2, WIDTH)), rng.normal(size=(2, len(plain)))
        np.testing.assert_allclose(design.margin(coef), coef @ plain.T, atol=1e-12)
        gradient = np.zeros((2, WIDTH))
        design.add_gradient(residual, gradient)
        np.testing.assert_allclose(gradient, residual @ plain, atol=1e-11)
        weights = [residual[0], residual[0] ** 2, -(residual[0] ** 2)]
        # Enough outputs for a dense design to take the product for many classes.
        filled = Design(len(plain), (Dense(plain[:, 1:], np.arange(1, WIDTH)),))
        for which, n_outputs in ((design, 3), (filled, 3), (filled, WIDTH)):
            gram = np.zeros((n_outputs, WIDTH) * 2)
            Gram(which).add(((0, m, weight) for m, weight in enumerate(weights)), gram)
            for m, weight in enumerate(weights):
                np.testing.assert_allclose(gram[0, :, m], plain.T * weight @ plain, atol=1e-10)


@seeded
@given(seeds, st.sampled_from([Sigmoid(), Sigmoid(2), Softmax(3, True), Softmax(3, False)]))
def test_derivatives_match_finite_differences(seed, loss):
    rng = np.random.default_rng(seed)
    blocks = [Rows(mixed_design(rng)[0], rng.integers(0, 3, 60), rng.random(60), rng.normal(size=60)) for _ in "ab"]
    free = rng.random((len(loss.classes), WIDTH)) < 0.8
    center = np.r_[0, rng.normal(size=WIDTH - 1)]
    shift = center * (rng.random(WIDTH) < 0.2)
    coordinates = Coordinates(free, center, np.r_[1, rng.uniform(0.5, 2, WIDTH - 1)], shift)
    ridge = rng.random(coordinates.size)
    objective, data = Objective(loss, coordinates, Penalty(ridge)), InMemory(blocks)
    point, move = rng.normal(size=(2, coordinates.size)) * [[0.3], [1e-5]]
    current = objective.evaluate(data, point, Derivatives.HESSIAN)
    ahead, behind = objective.evaluate(data, point + move), objective.evaluate(data, point - move)
    assert (ahead.value - behind.value) / 2 == pytest.approx(current.gradient @ move, abs=1e-11)
    np.testing.assert_allclose(
        (ahead.gradient - behind.gradient) / 2, current.hessian @ move + ridge * move, atol=1e-11
    )


def test_losses_keep_their_digits_at_extreme_margins():
    margin = np.array([[-1e4, -50.0, 0.0, 50.0, 1e4]])
    label = np.ones(5, int)
    for loss in (Sigmoid(), Softmax(2, reference=True)):
        value, residual = loss.evaluate(margin, label)
        np.testing.assert_allclose(value, -special.log_expit(margin[0]), rtol=1e-14)
        np.testing.assert_allclose(residual, -special.expit(-margin), rtol=1e-13)


@seeded
@given(seeds, st.sampled_from([0, 1e9]))
def test_merged_moments_do_not_cancel(seed, mean):
    rng = np.random.default_rng(seed)
    values, weight = mean + rng.normal(size=(90, 3)), rng.random(90)
    total = Moments.zeros(3)
    for rows in np.array_split(np.arange(90), 4):
        total += moments(Dense(values[rows], np.arange(3)), weight[rows])
    expected = np.diag(np.cov((values - mean).T, aweights=weight, ddof=0))
    np.testing.assert_allclose(total.squares / total.weight, expected, rtol=1e-6)


@seeded
@given(seeds)
def test_a_constrained_newton_step_meets_the_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(40, 25)) + 5 * rng.normal(size=(40, 1))
    hessian, gradient, l1 = factor.T @ factor / 40, rng.normal(size=25), rng.random(25) * (rng.random(25) < 0.8)
    lower, upper = np.where(rng.random((2, 25)) < 0.3, [[-0.2], [0.1]], [[-np.inf], [np.inf]])
    start = np.clip(rng.normal(size=25), lower, upper)
    target, _ = newton_target(start, gradient, hessian, Penalty(0.0, l1, lower, upper))
    moved = target - (gradient + hessian @ (target - start))
    np.testing.assert_allclose(
        target, np.clip(np.sign(moved) * np.maximum(abs(moved) - l1, 0), lower, upper), atol=1e-6
    )
