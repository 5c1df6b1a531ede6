"""Models too wide for a Hessian: L-BFGS reaches scikit-learn's optimum, and its preconditioner saves passes."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest
from pytest import approx
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from sparklr.glm import plan, wide
from sparklr.linalg.column_blocks import Codes, Dense, Sparse
from sparklr.linalg.design import Design
from tests.local import by_term, column, columns_of, fit, simulate, sparse_vectors

N_ROWS, REG = 30_000, 1e-4


@cache
def clicks(kind="hashed", n_classes=2):
    """Twelve Zipf fields of 3 to 2,000 levels: hashed with collisions, or one-hot without each one's last level."""
    rng, sizes = np.random.default_rng(0), np.geomspace(3, 2000, 12).astype(int)
    shares = [np.cumsum(1 / np.arange(1, size + 1) ** 1.1) for size in sizes]
    levels = np.column_stack([each.searchsorted(rng.random(N_ROWS) * each[-1]) for each in shares])
    levels += sizes.cumsum() - sizes
    margin = rng.normal(size=(sizes.sum(), n_classes))[levels].sum(axis=1) / 3
    label = (margin - margin.mean(axis=0) + rng.gumbel(size=margin.shape)).argmax(axis=1)
    columns = rng.integers(4096, size=sizes.sum())[levels] if kind == "hashed" else levels
    matrix = sparse.csr_array((np.ones(levels.size), (np.arange(N_ROWS).repeat(12), columns.ravel())))
    if kind == "one-hot":
        matrix = matrix[:, np.setdiff1d(np.arange(matrix.shape[1]), sizes.cumsum() - 1)]
    return sparse.csr_matrix(matrix), label


def fitted(matrix, label, **settings):
    return fit({"v": sparse_vectors(matrix), "label": label}, 2, **{"reg": REG, "standardize": False} | settings)


def by_diagonal_alone(*arguments, **settings):
    with patch("sparklr.glm.engine.coarse_space", lambda *_: None):
        return fitted(*arguments, **settings)


def reference_objective(matrix, label):
    model = LogisticRegression(C=1 / (REG * len(label)), solver="newton-cg", tol=1e-9).fit(matrix, label)
    return log_loss(label, model.predict_proba(matrix)) + REG * np.sum(model.coef_**2) / 2


@pytest.mark.parametrize(("kind", "n_classes"), [("hashed", 2), ("one-hot", 2), ("hashed", 4)])
def test_sparse_fields_reach_the_optimum_in_few_passes(kind, n_classes):
    result = fitted(*clicks(kind, n_classes)).result
    assert result.solver == "lbfgs" and result.converged and result.passes <= 24
    assert result.objective == approx(reference_objective(*clicks(kind, n_classes)), rel=1e-8)


@pytest.mark.parametrize(
    ("n_classes", "settings"),
    [(3, {"multiclass": "ovr"}), (2, {"l1_ratio": 0.5}), (2, {"reg": [1e-3, 1e-4], "folds": 3}), (2, {"reg": None})],
)
def test_the_coarse_space_serves_every_kind_of_fit(n_classes, settings):
    aided, unaided = (run(*clicks("hashed", n_classes), **settings).result for run in (fitted, by_diagonal_alone))
    assert aided.objective == approx(unaided.objective, rel=1e-7)
    assert aided.passes < 0.8 * unaided.passes


def test_only_a_default_tolerance_is_loosened_for_a_slow_fit():
    default, given = (fitted(*clicks(), standardize=True, reg=1e-3, tol=tol).result for tol in (None, 1e-11))
    assert default.passes <= given.passes - 4
    assert given.objective < default.objective < given.objective * (1 + 3e-8)


@pytest.mark.parametrize("settings", [{"reg": None}, {"reg": 1e-3, "standardize": True}])
def test_an_outlier_that_the_sample_misses_costs_no_passes(settings):
    matrix, label = clicks()
    amount = np.random.default_rng(1).lognormal(size=N_ROWS) * (1 + label)
    amount[7] = 1e7
    matrix = sparse.hstack([matrix, amount[:, None]], format="csr")
    aided, unaided = (run(matrix, label, tol=1e-11, **settings).result for run in (fitted, by_diagonal_alone))
    assert aided.converged and aided.objective == approx(unaided.objective, rel=1e-7)
    assert aided.passes < unaided.passes


@pytest.mark.parametrize(("n_rows", "width", "n_classes"), [(6000, 40, 60), (3000, 210, 10)])
def test_many_classes_on_correlated_columns_take_few_passes(n_rows, width, n_classes):
    matrix, label = simulate(8, n_rows, width, n_classes)
    result = fit({"v": list(matrix), "label": label}, 2, reg=REG, standardize=False).result
    assert result.objective == approx(reference_objective(matrix, label), rel=1e-7)
    assert result.passes <= 35


def test_many_categories_fit_as_their_indicators_do():
    rng = np.random.default_rng(4)
    levels = np.minimum(rng.zipf(1.3, (9, 20_000)), 400) - 1
    label = rng.logistic(size=20_000) < rng.normal(size=400)[levels].sum(axis=0) / 3
    model = fit(
        {f"c{j}": np.char.add("L", field.astype(str)) for j, field in enumerate(levels)} | {"label": label}, 2, reg=REG
    )
    columns = levels.T + 400 * np.arange(9)
    matrix = sparse.csr_matrix((np.ones(levels.size), (np.arange(20_000).repeat(9), columns.ravel())))
    assert model.result.objective == approx(reference_objective(matrix, label), rel=1e-9)
    assert model.result.passes <= 20 and len(column(model)) == len(np.unique(columns)) + 1
    # At the optimum, the ridge leaves each field's levels summing to zero.
    assert sum(value for term, value in by_term(model).items() if term.startswith("c0=")) == approx(0, abs=1e-3)


def test_stacked_designs_keep_their_margins_whatever_blocks_each_has():
    rng = np.random.default_rng(0)
    dense, flags = Dense(rng.normal(size=(5, 2)), np.array([1, 2])), Dense(np.eye(5, 1), np.array([3]))
    codes = [Codes(rng.integers(2, size=5), np.array(columns)) for columns in ([5, 4], [6, 7])]
    scattered = Sparse(sparse.csr_array(np.eye(5, 2) * 3), np.array([8, 4]))
    designs = [Design(5, parts) for parts in [(dense,), (dense, *codes, flags), (dense, scattered)]]
    coef = rng.normal(size=(2, 9))
    assert Design.concatenate(designs).margin(coef) == approx(np.hstack([each.margin(coef) for each in designs]))
    assert designs[1].with_indicators_joined().margin(coef) == approx(designs[1].margin(coef))


@pytest.mark.parametrize("sentinels", [[999999999], [-9999], [1e8, 1e8, -1e6]])
@pytest.mark.parametrize("settings", [{}, {"reg": 1e-3, "standardize": False}, {"multiclass": "ovr"}])
def test_rows_of_sentinels_in_a_wide_model_give_the_narrow_fit(sentinels, settings, monkeypatch):
    matrix, label = simulate(0, 2000, 30, 6)
    matrix[: len(sentinels)], label[:3] = np.array(sentinels)[:, None], [2, 2, 4]
    data = columns_of(matrix) | {"label": label}
    exact = fit(data, **settings)
    for module in (plan, wide):
        monkeypatch.setattr(module, "NARROW", 20)
    monkeypatch.setattr(wide, "_GROUP_COST", 400)
    model = fit(data, 2, **settings)
    assert model.result.solver == "lbfgs" and model.result.converged and model.result.passes < 60
    assert model.result.objective == approx(exact.result.objective, rel=1e-8)
    assert column(model) == approx(column(exact), abs=2e-3)


def test_a_row_of_sentinels_costs_a_softmax_of_2200_coefficients_few_passes():
    matrix, label = simulate(0, 3000, 55, 40)
    clean = fit(columns_of(matrix[1:]) | {"label": label[1:]}).result
    matrix[0] = 999999999
    result = fit(columns_of(matrix) | {"label": label}).result
    assert result.converged and result.passes < 2 * clean.passes + 10
    # That row only constrains the sums of the classes' coefficients.
    assert 1 < result.objective * 3000 / (clean.objective * 2999) < 1.01


def test_newton_hands_over_early_when_a_row_of_sentinels_blocks_its_steps(monkeypatch):
    matrix, label = simulate(0, 6000, 40, 20)
    matrix[5] = 99999999
    data = columns_of(matrix) | {"label": label}
    result = fit(data).result
    assert result.converged and result.passes < 150
    for module in (plan, wide):
        monkeypatch.setattr(module, "NARROW", 700)
    assert result.objective == approx(fit(data).result.objective, rel=1e-9)


def test_the_default_ridge_on_rare_numbers_does_not_depend_on_the_order_of_the_rows():
    matrix, label = simulate(3, 3000, 2500, density=0.004, strength=2)
    rows = pa.table({"v": sparse_vectors(sparse.csr_array(matrix)), "label": label})
    orders = [np.arange(3000), np.random.default_rng(0).permutation(3000)]
    models = (fit({name: rows[name].take(order).combine_chunks() for name in rows.column_names}) for order in orders)
    np.testing.assert_allclose(*(model.predict_proba(rows) for model in models), atol=1e-4)
