"""Interactions with missing and unseen values: known answers, and invariance to how the data is written down."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy.special import expit, logit

from sparklr import InputError
from tests.local import T, by_term, column, fit
from tests.scoring import scorers

PRODUCT = {"features": "age,y", "interactions": "age:y"}


def people(seed=0, n_rows=20_000, n_classes=2):
    """The levels of b depend on those of a, the pair (s, w) never occurs, and a tenth of the ages are missing."""
    rng = np.random.default_rng(seed)
    age, y, a = rng.normal(50, 10, n_rows), rng.normal(size=n_rows), rng.choice(4, n_rows, p=[0.4, 0.3, 0.2, 0.1])
    b, c = (
        np.where(rng.random(n_rows) < 0.3, a, rng.integers(3, size=n_rows)) % (3 - (a == 3)),
        rng.integers(2, size=n_rows),
    )
    margin = rng.normal(size=(4, 3, n_classes))[a, b] / 2 + rng.normal(size=(4, 2, n_classes))[a, c] / 2
    margin[:, 1] += 0.1 * (age - 50) * y + 0.4 * y
    names = {"a": np.array(list("pqrs"))[a], "b": np.array(list("uvw"))[b], "c": np.array(list("mn"))[c]}
    label = (margin + rng.gumbel(size=margin.shape)).argmax(axis=1)
    return pd.DataFrame({"age": np.where(rng.random(n_rows) < 0.1, np.nan, age), "y": y, **names, "label": label})


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_factor_is_imputed_and_then_multiplied(partitions):
    frame = people()
    model = fit(frame, partitions, **PRODUCT)
    filled = frame.assign(gap=frame.age.isna() * 1, age=frame.age.fillna(frame.age.mean()))
    expected = smf.logit("label ~ age + gap + y + age:y", filled).fit(disp=0)
    assert column(model) == approx(expected.params, rel=1e-6) and by_term(model)["age:y"] == approx(0.09, abs=0.015)
    assert by_term(model, "scale")["age:y"] == approx((filled.age * filled.y).std(ddof=0))


def test_a_penalised_product_is_standardised_as_it_is_imputed():
    frame = people(n_rows=2000)
    product = frame.assign(product=frame.age.fillna(frame.age.mean()) * frame.y)
    model = fit(frame, 1, reg=0.01, **PRODUCT)
    assert column(model) == approx(column(fit(product, 1, features="age,y,product", reg=0.01)))


def test_the_scale_of_a_slope_per_level_is_its_own():
    frame = people(n_rows=2000).assign(y=lambda frame: frame.y * np.where(frame.a == "q", 1, 100))
    scales = by_term(fit(frame, 2, features="a,y", interactions="a:y"), "scale")
    assert [scales[f"a={level}:y"] for level in "qr"] == approx([(frame.y * (frame.a == a)).std(ddof=0) for a in "qr"])


@pytest.mark.parametrize("scorer", scorers.ALL)
def test_every_scorer_imputes_factors_and_averages_over_a_new_level(scorer, spark, tmp_path):
    frame = people().dropna()
    product = fit(frame, **PRODUCT)
    at_the_mean = product.predict_proba(pd.DataFrame({"age": [frame.age.mean()], "y": [1.0]}))[0, 1]
    rows = {"age": [None, frame.age.mean()], "y": [1.0, 1.0]}
    assert scorers.positive(scorer, product, rows, spark, tmp_path) == approx([at_the_mean] * 2)
    # A saturated model's margins are the cells' own log-odds.
    margin = pd.Series(logit(frame.groupby(["a", "b"]).label.transform("mean")), frame.index)
    additive = smf.ols("margin ~ a + b", frame.assign(margin=margin)).fit()
    rows = {"a": ["new", "q", "new", "s", "q"], "b": ["v", "new", "new", "w", "v"]}
    expected = [
        margin[frame.b == "v"].mean(),
        margin[frame.a == "q"].mean(),
        margin.mean(),
        additive.predict(pd.DataFrame({"a": ["s"], "b": ["w"]}))[0],
        margin[(frame.a == "q") & (frame.b == "v")].mean(),
    ]
    crossed = fit(frame, features="a,b", interactions="a:b")
    assert scorers.positive(scorer, crossed, rows, spark, tmp_path) == approx(expit(expected))


@pytest.mark.parametrize("seed", range(8))
def test_no_prediction_depends_on_units_names_or_order(seed):
    rng = np.random.default_rng(seed)
    pairs = [pair for pair in ("age:y", "age:age", "a:b", "a:c", "a:age") if rng.random() < 0.7]
    frame, rows = people(seed, 4000, 2 + seed % 2), people(seed + 100, 300)
    rows.loc[:9, ["a", "b"]] = "s", "w"
    for name, gap in (("y", np.nan), ("a", "new"), ("b", "new"), ("c", "new")):
        rows.loc[rng.random(300) < 0.25, name] = gap
    renamed = dict(zip("pqrsuvwmn", rng.permutation(list("ABCDEFGHI")).tolist(), strict=True))
    shift, scale = rng.normal(size=2) * 100, 10 ** rng.uniform(-3, 3, 2)

    def rewritten(table):
        return table.replace(renamed).assign(age=(table.age + shift[0]) * scale[0], y=(table.y + shift[1]) * scale[1])

    reordered = {"features": rng.permutation(["age", "y", "a", "b", "c"]).tolist(), "interactions": pairs[::-1]}
    other = fit(rewritten(frame).sample(frac=1, random_state=seed), 3, **reordered)
    assert other.predict_proba(rewritten(rows)) == approx(fit(frame, interactions=pairs).predict_proba(rows), abs=1e-6)


@pytest.mark.parametrize("name", ["(intercept)", "c=b"])
def test_two_terms_cannot_share_a_name(name):
    with pytest.raises(InputError, match="Two terms would be named"):
        fit({name: T["x"], "c": list("abababab"), "label": T["label"]})
