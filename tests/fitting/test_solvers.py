import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from sparklr.errors import InputError
from sparklr.glm.folds import choose_folds
from sparklr.settings.training import FitSettings
from sparklr.workflows.data.loading import load
from tests.local import EXACT_SOLVERS, T, by_term, column, columns_of, fit, simulate, table_of


def test_gd_with_a_learning_rate_is_the_textbook_update():
    matrix, label = simulate(0, 50, 3)
    design, coef = sm.add_constant(matrix), np.zeros(4)
    for _ in range(7):
        coef -= 0.05 * (design.T @ (expit(design @ coef) - label) / 50 + 0.1 * np.r_[0, coef[1:]])
    model = fit(
        columns_of(matrix) | {"label": label}, solver="gd", learning_rate=0.05, standardize=False, max_iter=7, reg=0.1
    )
    assert column(model) == approx(coef, rel=1e-12)
    assert (model.result.converged, model.result.stop_reason) == (False, "max_iter")


def test_sgd_on_single_rows_is_the_textbook_update():
    matrix, label = simulate(0, 50, 3)
    design, coef = sm.add_constant(matrix), np.zeros(4)
    for row, target in [*zip(design, label, strict=True)] * 3:
        coef -= 0.01 * (expit(row @ coef) - target) * row
    model = fit(
        columns_of(matrix) | {"label": label},
        solver="sgd",
        learning_rate=0.01,
        standardize=False,
        batch_size=1,
        epochs=3,
    )
    assert column(model) == approx(coef, rel=1e-12)
    assert (model.result.converged, model.result.stop_reason, model.result.iterations) == (False, "epochs", 3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_sgd_is_reproducible_and_copes_with_sorted_labels(n_classes):
    matrix, label = simulate(1, 6000, 8, n_classes)
    data = pa.table(columns_of(matrix) | {"label": label}).sort_by("label")
    first, again, other = (fit(data, 4, solver="sgd", reg=1e-3, epochs=10, seed=seed) for seed in (1, 1, 2))
    assert (column(first) == column(again)).all() and (column(first) != column(other)).any()
    assert first.result.objective == approx(fit(data, reg=1e-3).result.objective, rel=1e-3)


def rare_levels(n_rows=120_000):
    rng = np.random.default_rng(2)
    level = np.minimum(rng.zipf(1.8, n_rows), 60)
    x = rng.normal(size=n_rows)
    label = rng.logistic(size=n_rows) < x + rng.normal(size=61)[level] - 3
    level[:1], label[:1] = 0, False
    return {"level": [f"L{value:02}" for value in level], "x": x, "label": label}


def test_one_rare_level_costs_neither_passes_nor_the_other_errors():
    model = fit(rare_levels(), 2, std_errors="model")
    assert "level=L00" in model.result.separated and model.result.ridged == model.result.separated
    assert "level=L01" not in by_term(model) and model.result.passes <= 15
    errors = by_term(model, "std_error")
    assert {term for term, error in errors.items() if error is None} == set(model.result.separated)
    assert -10 < by_term(model)["level=L00"] < 0


@pytest.mark.parametrize("solver", EXACT_SOLVERS)
@pytest.mark.parametrize(("n_rows", "partitions"), [(300, 1), (50_000, 2)])
def test_terms_beside_a_separated_one_take_their_limits(solver, n_rows, partitions):
    matrix, label = simulate(3, n_rows, 2)
    flag = np.arange(n_rows) < 3
    data = columns_of(matrix) | {"flag": flag * 1.0, "label": label | flag}
    model = fit(data, partitions, reg=0, solver=solver, max_iter=300)
    assert model.result.separated == ["flag"]
    reference = sm.Logit(label[~flag], sm.add_constant(matrix[~flag])).fit(disp=0)
    assert column(model)[:3] == approx(reference.params, rel=1e-4)
    if solver in ("auto", "newton"):
        assert column(model, "std_error") == approx([*reference.bse, np.nan], rel=1e-6, nan_ok=True)
        assert fit(data, partitions, solver=solver, std_errors="none").result.ridged == ["flag"]


def test_a_steep_fit_is_not_mistaken_for_separation():
    rng = np.random.default_rng(4)
    x = rng.normal(size=20_000)
    model = fit({"x": x, "label": rng.logistic(size=20_000) < 300 * x}, 2)
    assert not model.result.separated and by_term(model)["x"] == approx(300, abs=3 * by_term(model, "std_error")["x"])


@pytest.mark.parametrize(("solver", "partitions"), [("auto", 1), ("auto", 3), ("lbfgs", 3)])
def test_the_tuning_curve_is_each_folds_own_fit(solver, partitions):
    matrix, label = simulate(5, 600, 30, strength=0.5)
    data, values = {"v": list(matrix), "label": label}, {"reg": "1e-3,0.1,10", "folds": 3, "standardize": False}
    model = fit(data, partitions, solver=solver, **values)
    with load(table_of(data), FitSettings.of(values)) as loaded:
        rows, _ = choose_folds(loaded, 3)
        fold = np.concatenate(rows.aggregate(lambda blocks: [block.fold for block in blocks]))
    expected = []
    for reg in (10, 0.1, 1e-3):
        held_out = np.empty(600)
        for k in range(3):
            reference = LogisticRegression(C=1 / (reg * (fold != k).sum()), solver="newton-cholesky", tol=1e-10)
            held_out[fold == k] = reference.fit(matrix[fold != k], label[fold != k]).predict_proba(matrix[fold == k])[
                :, 1
            ]
        expected.append(log_loss(label, held_out))
    tuning = model.result.tuning
    assert tuning.reg == [10, 0.1, 1e-3] and tuning.log_loss == approx(expected, rel=1e-4)
    assert model.result.reg == tuning.chosen == tuning.reg[np.argmin(expected)]
    assert column(model) == approx(column(fit(data, reg=tuning.chosen, standardize=False)), abs=1e-5)
    assert (solver, partitions) != ("auto", 3) or model.result.passes < 20


def test_an_automatic_path_runs_from_nothing_to_overfitting():
    matrix, label = simulate(6, 300, 3)
    noise = np.random.default_rng(6).normal(size=(300, 60))
    tuning = fit({"v": list(np.c_[matrix, noise]), "label": label}, reg="cv", l1_ratio=1).result.tuning
    assert tuning.log_loss[0] == approx(log_loss(label, np.full(300, label.mean())), rel=0.03)
    assert tuning.reg[0] > tuning.chosen > tuning.reg[-1]


def test_repeated_rows_are_spread_over_the_folds():
    tuning = fit({name: values * 50 for name, values in T.items()}, reg=[1e-4, 1]).result.tuning
    assert tuning.log_loss[1] == approx(0.562335, abs=0.02)


@pytest.mark.parametrize("settings", [{}, {"reg": 1e-3}, {"multiclass": "ovr"}])
def test_a_warm_start_at_the_optimum_has_nothing_to_do(settings):
    matrix, label = simulate(7, 900, 3, 3)
    data = columns_of(matrix) | {"g": np.random.default_rng(7).choice(list("uvw"), 900), "label": label}
    cold = fit(data, **settings)
    warm = fit(dict(reversed(data.items())), warm_start=cold, **settings)
    assert warm.result.iterations == 0 < cold.result.iterations
    assert sorted(column(warm)) == approx(sorted(column(cold)), abs=1e-6)


def test_a_terrible_warm_start_is_given_up():
    old = fit({"x": [1e-6 * x for x in T["x"]], "label": T["label"][::-1]})
    assert column(fit(T, warm_start=old)) == approx(column(fit(T)))


def test_scaling_the_weights_down_does_not_strengthen_the_weak_ridge():
    data = {"x": [-2.0, -1, 1, 2], "label": [0, 0, 1, 1]}
    assert column(fit(data | {"w": [1e-3] * 4}, weight="w")) == approx(column(fit(data)), abs=1e-6)


def test_sgd_says_when_it_was_still_improving():
    assert "Raise `epochs`" in fit(T, solver="sgd", epochs=1).result.notes[-1] and not fit(T, solver="sgd").result.notes


def test_a_dense_flag_seen_with_one_label_costs_no_chase():
    matrix, label = simulate(3, 60_000, 5)
    flag = np.zeros(len(label))
    flag[np.flatnonzero(label == 1)[:7]] = 1
    result = fit(columns_of(matrix) | {"flag": flag, "label": label}, 2).result
    assert (result.separated, result.converged) == (["flag"], True)
    assert result.passes <= 15


@pytest.mark.parametrize("shift", [{"offset": "x"}, {"negative_rate": 0.1}])
def test_a_two_class_softmax_refuses_a_shift_that_would_cancel_out(shift):
    with pytest.raises(InputError, match="no effect on a 'multinomial'"):
        fit(T, multiclass="multinomial", **shift)


def test_a_reference_class_does_not_slow_lbfgs():
    matrix, label = simulate(5, 20_000, 4, n_classes=40)
    data = columns_of(matrix) | {"label": label}
    against_one, symmetric = (fit(data, solver="lbfgs", reg=reg, std_errors="none").result for reg in (0, 1e-12))
    assert against_one.objective == approx(symmetric.objective, rel=1e-9)
    assert against_one.iterations <= 1.25 * symmetric.iterations
