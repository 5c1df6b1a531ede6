"""The optimum and its standard errors, against statsmodels, scikit-learn, glum and SciPy."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import optimize, sparse, special
from sklearn.linear_model import LogisticRegression

from sparklr import InputError
from tests.local import by_term, column, columns_of, fit, simulate, sparse_vectors

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def objective(matrix, label, weight, intercept, coef, reg, l1_ratio, unit=1.0):
    margin = matrix @ coef.T + intercept
    log_proba = special.log_softmax(np.c_[0 * margin, margin] if len(coef) == 1 else margin, axis=1)
    loss = -np.average(log_proba[np.arange(len(label)), label], weights=weight)
    return loss + reg * (l1_ratio * np.abs(coef * unit).sum() + (1 - l1_ratio) / 2 * ((coef * unit) ** 2).sum())


@pytest.mark.parametrize("solver", ["auto", "newton"])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(("n_rows", "partitions"), [(500, 1), (60_000, 3)])
def test_maximum_likelihood_matches_statsmodels(solver, n_classes, n_rows, partitions):
    matrix, label = simulate(n_rows, n_rows, 5, n_classes)
    derivatives = np.argsort(label)
    model = fit(columns_of(matrix[derivatives]) | {"label": label[derivatives]}, partitions, solver=solver)
    reference = sm.MNLogit(label, sm.add_constant(matrix)).fit(disp=0, tol=1e-13)
    for ours, theirs in [("estimate", reference.params), ("std_error", reference.bse), ("z", reference.tvalues)]:
        assert column(model, ours) == approx(theirs.T.ravel(), rel=1e-6)
    assert column(model, "ci_low") == approx(reference.conf_int()[..., 0].ravel(), rel=1e-6)
    likelihood = model.result.likelihood
    assert (likelihood.deviance, likelihood.aic, likelihood.bic) == approx(
        (-2 * reference.llf, reference.aic, reference.bic)
    )
    assert likelihood.pseudo_r2 == approx(reference.prsquared, rel=1e-5)
    assert model.result.passes <= 10


@pytest.mark.parametrize("n_classes", [2, 3])
def test_robust_errors_match_statsmodels(n_classes):
    matrix, label = simulate(1, 400, 3, n_classes)
    reference = sm.MNLogit(label, sm.add_constant(matrix)).fit(disp=0, tol=1e-13, cov_type="HC0")
    model = fit(columns_of(matrix) | {"label": label}, 2, std_errors="robust")
    assert column(model, "std_error") == approx(reference.bse.T.ravel(), rel=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
def test_offsets_and_weights_match_statsmodels(intercept):
    matrix, label = simulate(2, 600, 3)
    rng = np.random.default_rng(2)
    offset, weight = rng.normal(size=600), rng.integers(0, 4, 600)
    model = fit(
        columns_of(matrix) | {"label": label, "o": offset, "w": weight}, offset="o", weight="w", intercept=intercept
    )

    def glm(design):
        return sm.GLM(label, design, sm.families.Binomial(), offset=offset, freq_weights=weight).fit(tol=1e-13)

    reference = glm(sm.add_constant(matrix) if intercept else matrix)
    assert column(model) == approx(reference.params, rel=1e-6)
    assert column(model, "std_error") == approx(reference.bse, rel=1e-6)
    if intercept:
        assert model.result.likelihood.null_deviance == approx(glm(np.ones((600, 1))).deviance)


def test_categories_and_interactions_match_a_formula():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(
        {"a": rng.choice(list("pqr"), 2000), "b": rng.choice([2, 10], 2000), "x": rng.normal(size=2000)}
    )
    frame["label"] = (rng.logistic(size=2000) < frame.x * (frame.a == "q") + (frame.b == 2)).astype(int)
    model = fit(frame, 3, categorical="b", interactions="a:b,a:x,x:x")
    reference = smf.logit("label ~ a * C(b) + x + a:x + I(x**2)", frame).fit(disp=0)
    names = ["(intercept)", "a=q", "a=r", "b=10", "x", "a=q:b=10", "a=r:b=10", "a=q:x", "a=r:x", "x^2"]
    assert list(by_term(model)) == names
    order = [0, 1, 2, 3, 6, 4, 5, 7, 8, 9]  # the formula has x after the crossed categories
    assert column(model) == approx(reference.params.to_numpy()[order], rel=1e-6)
    assert column(model, "std_error") == approx(reference.bse.to_numpy()[order], rel=1e-6)


GRID = list(itertools.product([0, 0.5, 1], [2, 3], [1.0, 0.2], [False, True]))


@pytest.mark.parametrize(("l1_ratio", "n_classes", "density", "weighted"), GRID)
def test_penalised_objectives_match_scikit_learn(l1_ratio, n_classes, density, weighted):
    seed = GRID.index((l1_ratio, n_classes, density, weighted))
    matrix, label = simulate(seed, 400, 12, n_classes, density)
    weight = np.random.default_rng(seed).uniform(0.2, 3, 400) if weighted else np.ones(400)
    reg, unit = [0.02, 0.005][seed % 3 == 0], np.sqrt(np.cov(matrix.T, aweights=weight).diagonal())
    scaled = (matrix - matrix.mean(axis=0)) / unit
    reference = LogisticRegression(
        C=1 / (reg * weight.sum()), l1_ratio=l1_ratio, solver="saga", tol=1e-12, max_iter=5000, random_state=0
    )
    reference.fit(scaled, label, weight)
    best = objective(scaled, label, weight, reference.intercept_, reference.coef_, reg, l1_ratio)
    data = {"v": sparse_vectors(sparse.csr_array(matrix)) if density < 1 else list(matrix), "label": label, "w": weight}
    for solver, partitions in [("auto", 1), ("auto", 3), ("lbfgs", 1), ("gd", 1)]:
        model = fit(data, partitions, solver=solver, reg=reg, l1_ratio=l1_ratio, weight="w")
        ours = column(model).reshape(-1, 13)
        assert model.result.converged
        assert objective(matrix, label, weight, ours[:, 0], ours[:, 1:], reg, l1_ratio, unit) == approx(best, rel=1e-7)
        assert model.result.objective == approx(best, rel=1e-7)
        assert ((ours[:, 1:] == 0) == (reference.coef_ == 0)).all()


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "gd"])
@pytest.mark.parametrize("l1_ratio", [0, 0.7])
def test_bounds_match_glum(solver, l1_ratio):
    from glum import GeneralizedLinearRegressor

    matrix, label = simulate(5, 500, 6)
    lower, upper = np.array([0, 0, 0, -0.05, -np.inf, 0.3]), np.array([np.inf, np.inf, np.inf, 0.05, 0, 0.4])
    reference = GeneralizedLinearRegressor(
        family="binomial", alpha=0.01, l1_ratio=l1_ratio, lower_bounds=lower, upper_bounds=upper, gradient_tol=1e-10
    ).fit(matrix, label)
    bounds = {f"x{j}": pair for j, pair in enumerate(zip(lower, upper, strict=True))}
    model = fit(
        columns_of(matrix) | {"label": label},
        solver=solver,
        reg=0.01,
        l1_ratio=l1_ratio,
        bounds=bounds,
        standardize=False,
    )
    assert column(model) == approx(np.r_[reference.intercept_, reference.coef_], abs=2e-5)
    assert ((lower <= column(model)[1:]) & (column(model)[1:] <= upper)).all()


def test_a_bounded_intercept_matches_scipy():
    matrix, label = simulate(6, 300, 2)
    reference = optimize.minimize(
        lambda b: objective(matrix, label, None, b[0], b[None, 1:], 0, 0),
        [3, 0, 0],
        bounds=[(3, None), (None, None), (None, None)],
        tol=1e-14,
    )
    model = fit(columns_of(matrix) | {"label": label}, bounds="(intercept)=3:")
    assert column(model) == approx(reference.x, abs=1e-5) and "bounds" in model.result.std_errors_withheld


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_one_vs_rest_is_each_binary_fit_in_shared_passes(solver):
    matrix, label = simulate(7, 900, 4, 5)
    model = fit(columns_of(matrix) | {"label": label}, multiclass="ovr", solver=solver)
    fits = [sm.Logit(label == k, sm.add_constant(matrix)).fit(disp=0) for k in range(5)]
    assert column(model) == approx(np.concatenate([one.params for one in fits]), abs=1e-5)
    assert column(model, "std_error") == approx(np.concatenate([one.bse for one in fits]), rel=1e-5)
    raw = np.column_stack([one.predict() for one in fits])
    assert model.predict_proba(pa.table(columns_of(matrix))) == approx(raw / raw.sum(axis=1, keepdims=True), abs=1e-5)
    alone = fit(columns_of(matrix) | {"label": label == 0}, solver=solver)
    assert model.result.passes < 2 * alone.result.passes


@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 2: 5}])
def test_class_weights_match_scikit_learn(class_weight):
    matrix, label = simulate(8, 500, 4, 3)
    weighted = class_weight if class_weight == "balanced" else {1: 1} | class_weight
    reference = LogisticRegression(C=np.inf, class_weight=weighted, solver="newton-cholesky", tol=1e-12).fit(
        matrix, label
    )
    model = fit(columns_of(matrix) | {"label": label}, class_weight=class_weight)
    assert model.predict_proba(pa.table(columns_of(matrix))) == approx(reference.predict_proba(matrix), abs=1e-7)
    assert "not frequencies" in model.result.std_errors_withheld


def test_a_wide_model_takes_lbfgs_and_refuses_newton():
    rng = np.random.default_rng(9)
    matrix = sparse.random_array((3000, 2**18), density=20 / 2**18, rng=rng, format="csr")
    label = (matrix @ rng.normal(size=2**18) + rng.logistic(size=3000) > 0).astype(int)
    data = {"v": sparse_vectors(matrix), "label": label}
    model = fit(data, 2, reg=1e-3, standardize=False)
    reference = LogisticRegression(C=1 / 3, tol=1e-10, max_iter=1000).fit(matrix, label)
    best = objective(matrix, label, None, reference.intercept_, reference.coef_, 1e-3, 0)
    assert model.result.solver == "lbfgs" and model.result.objective == approx(best, rel=1e-7)
    assert fit(data).result.ridge == approx(1 / 3000)
    with pytest.raises(InputError, match=r"Hessian, which is \d+\.\d GB"):
        fit(data, solver="newton")
