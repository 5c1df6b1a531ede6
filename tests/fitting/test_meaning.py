"""What a fit prints means what a reader would take it to mean."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse
from scipy.special import expit

from sparklr import InputError
from sparklr.settings.training import FitSettings
from tests.local import M, T, by_term, fit, sparse_vectors


def table(n_classes, n_rows=3000):
    rng = np.random.default_rng(n_classes)
    a, b, x = rng.integers(3, size=n_rows), rng.integers(2, size=n_rows), rng.normal(size=n_rows)
    margin = rng.normal(size=(3, 2, n_classes))[a, b] + x[:, None] * rng.normal(size=(3, n_classes))[a]
    label = (margin + rng.gumbel(size=margin.shape)).argmax(axis=1)
    return {"a": np.array(list("pqr"))[a], "b": np.array(list("uv"))[b], "x": x, "label": label}


def ratios(model):
    return {(row["class"], row["term"]): row["odds_ratio"] for row in model.coefficients.to_pylist()}


def test_a_penalised_odds_ratio_is_against_a_named_level():
    model = fit({"c": list("aaaabbbb"), "label": T["label"]}, reg=1e-6)
    assert by_term(model, "odds_ratio") == approx({"(intercept)": 1 / 3, "c=a": 1, "c=b": 9}, rel=1e-3)
    assert model.result.reference_levels == {"c": "a"} and "Reference: c=a" in model.summary()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("extra", [[], ["a:b"], ["a:x"]])
def test_a_vanishing_penalty_gives_the_unpenalised_odds_ratios(extra, intercept, n_classes):
    data, settings = table(n_classes), {"interactions": extra, "intercept": intercept}
    plain, penalised = fit(data, **settings), fit(data, reg=1e-9, **settings)
    expected, found = ratios(plain), ratios(penalised)
    expected = {key: ratio for key, ratio in expected.items() if key[1] not in plain.result.aliased}
    if not plain.result.aliased:
        assert found == approx(dict.fromkeys(found, 1) | expected, rel=1e-3)
    # Whatever the coding, a row's odds are the product of the ratios of its terms.
    terms = {"(intercept)": 1, "a=r": 1, "b=v": 1, "x": 2, "a=r:b=v": 1, "a=r:x": 2}
    odds = np.prod([found.get((str(n_classes - 1), term), 1) ** power for term, power in terms.items()])
    proba = penalised.predict_proba(pd.DataFrame({"a": ["r"], "b": ["v"], "x": [2.0]}))[0]
    assert odds == approx(proba[-1] / proba[0])


@pytest.mark.parametrize("reg", [None, 1e-4, "cv"])
@pytest.mark.parametrize("level", ["a", "b"])
def test_a_bound_on_a_level_holds_against_the_reference(level, reg):
    other = "ab".replace(level, "")
    data = {"c": ([other] * 4 + [level] * 4) * 20, "label": T["label"] * 20}
    model = fit(data, reg=reg, bounds={f"c={level}": (None, 0)})
    bounded, reference = model.predict_proba(pd.DataFrame({"c": [level, other]}))[:, 1]
    assert model.result.reference_levels == {"c": other} and bounded == approx(reference)


def test_negative_rate_asks_which_class_is_positive():
    data = {"x": T["x"], "label": ["fraud" if label else "legit" for label in T["label"]]}
    with pytest.raises(InputError, match="Set `positive`"):
        fit(data, negative_rate=0.1)
    named = fit(data, negative_rate=0.1, positive="fraud")
    for labels in (T["label"], [bool(label) for label in T["label"]], [["No", "Yes"][label] for label in T["label"]]):
        assert by_term(fit(T | {"label": labels}, negative_rate=0.1)) == approx(by_term(named))
    assert by_term(named)["(intercept)"] == approx(np.log(1 / 30))


@pytest.mark.parametrize("width", [600, 20_000])
def test_cross_validation_keeps_rare_words_penalised(width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12_000, 3))
    words = (rng.zipf(1.2, (12_000, 6)) * 7919) % width
    counts = sparse.csr_matrix((np.ones(words.size), (np.repeat(np.arange(12_000), 6), words.ravel())), (12_000, width))
    margin = x @ [2, -1, 1] + counts @ np.where(np.arange(width) == 7919 % width, 0.5, 0)
    data = {"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "label": (rng.random(12_000) < expit(margin)).astype(int)}
    without, both = fit(data, reg="cv"), fit(data | {"words": sparse_vectors(counts)}, reg="cv")
    assert min(both.result.tuning.log_loss) <= min(without.result.tuning.log_loss) + 1e-3


def test_cross_validation_is_not_ruled_by_one_outlier():
    x = np.random.default_rng(0).normal(size=3000)
    label = (np.random.default_rng(1).random(3000) < expit(2 * x)).astype(int)
    x[0], label[0] = 1e6, 1
    assert by_term(fit({"x": x, "label": label}, reg="cv"))["x"] == approx(2, abs=0.2)


@pytest.mark.parametrize("name", ["holdout", "window"])
def test_m_may_mean_minutes_or_months(name):
    with pytest.raises(InputError, match="minutes or months. Write 6min, or days such as 180d"):
        FitSettings.of({"time": "t", name: "6m"})
    assert FitSettings.of({"time": "t", "holdout": "6min"}).holdout.total_seconds() == 360


@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ({}, "maximum likelihood"),
        ({"multiclass": "ovr"}, "one-vs-rest"),
        ({"class_weight": {"a": 3}}, "class weights"),
        ({"reg": 0.1}, "reg 0.1, l1_ratio 0"),
        ({"max_iter": 1}, "no penalty"),
    ],
)
def test_only_a_maximum_likelihood_fit_is_called_one(settings, method):
    model = fit(M, **settings)
    assert model.result.method == method and model.summary().splitlines()[0].endswith(method)
    assert ("AIC" in model.summary()) == ("maximum likelihood" in model.summary()) == (not settings)
