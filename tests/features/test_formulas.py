"""Formulas, held to statsmodels on columns that pandas derives, and to every scorer on ugly rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy.special import expit, logit

import sparklr
from sparklr import InputError
from sparklr.model.file import decode, encode
from tests.local import by_term, column, fit
from tests.scoring import scorers

TAGS = np.array(["red", "it's", "café", "big"])


def shop(seed=0, n_rows=4000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=n_rows),
            "price": rng.lognormal(size=n_rows),
            "odd name": rng.integers(4, size=n_rows),
            "a": rng.choice(list("pqr"), n_rows),
            "b": rng.choice(["own", "free", "rent"], n_rows),
            "c": rng.random(n_rows) < 0.4,
            "t": pd.to_datetime(rng.integers(-2e9, 4e9, n_rows), unit="s", utc=True).astype("datetime64[us, UTC]"),
        }
    )
    margin = frame.x * (frame.a == "q") + np.log(frame.price) / 2 + (frame.b == "own") - 0.3
    return frame.assign(y=(rng.random(n_rows) < expit(margin)).astype(int))


def nested(seed=0, n_rows=4000):
    rng, table = np.random.default_rng(seed), pa.Table.from_pandas(shop(seed, n_rows), preserve_index=False)
    tags = [rng.choice(TAGS, size).tolist() if size < 4 else None for size in rng.integers(5, size=n_rows)]
    amounts = [row and {tag: rng.normal() for tag in row} for row in tags]
    sizes = [row and {tag: rng.choice(["S", "L"]) for tag in row} for row in tags]
    columns = {
        "year": pa.array(rng.integers(2000, 2020, n_rows)),
        "tags": pa.array(tags),
        "amounts": pa.array(amounts, pa.map_(pa.string(), pa.float64())),
        "sizes": pa.array(sizes, pa.map_(pa.string(), pa.string())),
        "text": pa.array([None if row is None else ", ".join(row).upper() for row in tags]),
        "user": pa.array([{"age": row["x"], "home": {"city": row["a"]}} for row in table.to_pylist()]),
    }
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


PEERS = {
    "y ~ x + a * b": "y ~ x + a * b",
    "y ~ a * b * c": "y ~ a * b * c",
    "y ~ (x + price + a)^2": "y ~ (x + price + a)**2",
    "y ~ a:x": "y ~ a:x",
    "y ~ x + a:x": "y ~ x + a:x",
    "y ~ a / x": "y ~ a / x",
    "y ~ a + a:b": "y ~ a + a:b",
    "y ~ a * b * x": "y ~ a * b * x",
    "y ~ a * x + b - 1": "y ~ 0 + a * x + b",
    "y ~ 0 + x": "y ~ 0 + x",
    "y ~ . - t - price - `odd name`": "y ~ x + a + b + c",
    "y ~ log(price) + sqrt(clip(x, 0, 1.5)) + log1p(`odd name`)": (
        "y ~ np.log(price) + np.sqrt(x.clip(0, 1.5)) + np.log1p(Q('odd name'))"
    ),
    "y ~ poly(log(price), 3) * c": "y ~ (np.log(price) + I(np.log(price)**2) + I(np.log(price)**3)) * c",
    "y ~ hour(t) + weekday(t) + month(t)": "y ~ C(t.dt.hour) + C(t.dt.day_of_week) + C(t.dt.month)",
    "y ~ C(`odd name`, reference=2) + C(b, reference='own') + b:x + x": (
        "y ~ C(Q('odd name'), Treatment(2)) + C(b, Treatment('own')) * x"
    ),
    "y ~ bins(price, 8) + bins(x, [-1, 0, 1]) * c": "y ~ pd.qcut(price, 8) + pd.cut(x, [-9, -1, 0, 1, 9]) * c",
    "price > 1 ~ x": "I((price > 1) * 1) ~ x",
}


@pytest.mark.parametrize("formula", PEERS)
def test_an_unpenalised_formula_matches_statsmodels(formula):
    frame = shop()
    model, peer = fit(frame, 2, formula=formula), smf.logit(PEERS[formula], frame).fit(disp=0, tol=1e-12)
    assert model.predict_proba(frame)[:, 1] == approx(peer.predict(), abs=1e-7) and not model.result.aliased
    assert np.sort(column(model)) == approx(np.sort(peer.params), abs=1e-6)
    assert np.sort(column(model, "std_error")) == approx(np.sort(peer.bse), rel=1e-5)


def test_a_formula_and_the_older_settings_make_the_same_model():
    frame = shop().assign(x=lambda rows: rows.x.where(rows.price < 3))
    listed = {"features": "x,a,odd name,b", "categorical": "odd name", "hash": "b", "degree": 2, "interactions": "a:x"}
    formula = "y ~ poly(x, 2) + a + C(`odd name`) + hash(b) + a:x"
    first, second = fit(frame, label="y", reg=0.01, **listed), fit(frame, formula=formula, reg=0.01)
    assert first.predict_proba(frame) == approx(second.predict_proba(frame), abs=1e-8)
    assert sum(name.startswith("hash(b)[") for name in by_term(second)) == 3


def test_terms_are_named_as_they_are_written():
    names = by_term(fit(shop(), formula="y ~ log(price) + C(b, reference='own') + bins(x, [0]) + weekday(t)"))
    assert list(names)[:6] == ["(intercept)", "log(price)", "b=free", "b=rent", "bins(x)=[0, inf)", "weekday(t)=2"]


def test_sets_maps_words_and_fields_match_columns_made_by_hand():
    table = nested()
    rows, outcome = table.to_pylist(), table["y"].to_numpy()
    present = [[tag in (row["tags"] or ()) for tag in sorted(TAGS)] for row in rows]
    by_hand = {
        "tags": present,
        "hash(tags)": present,
        "amounts": [[dict(row["amounts"] or ()).get(tag, 0) for tag in sorted(TAGS)] for row in rows],
        "sizes": [[(tag, size) in (row["sizes"] or ()) for tag in sorted(TAGS) for size in "LS"] for row in rows],
        "hash(tags:c)": [
            [has and row["c"] == c for has in own for c in (0, 1)] for row, own in zip(rows, present, strict=True)
        ],
        "user.age + user.home.city": [[row["x"], row["a"] == "q", row["a"] == "r"] for row in rows],
        "words(text)": present,
    }
    for terms, matrix in by_hand.items():
        peer = sm.Logit(outcome, sm.add_constant(np.array(matrix, float))).fit(disp=0)
        assert fit(table, 3, formula=f"y ~ {terms}").predict_proba(table)[:, 1] == approx(peer.predict(), abs=1e-7), (
            terms
        )
    listed = fit(table, label="y", features="tags,amounts,user.age,sizes", hash="sizes", reg=0.01)
    written = fit(table, formula="y ~ tags + amounts + user.age + hash(sizes)", reg=0.01)
    assert by_term(listed) == approx(by_term(written)) and "tags=café" in by_term(listed)
    assert listed.predict_proba(table.to_pandas()) == approx(listed.predict_proba(table))


EVERYTHING = (
    "y ~ poly(log(price), 2) * c + sqrt(clip(x, 0, 2)) + log1p(`odd name`) + bins(x, 5) * a + a:b:x"
    " + poly(year, 2) + hour(t) + weekday(t) + month(t) + tags"
)


@pytest.mark.parametrize("scorer", scorers.ALL[1:])
def test_every_scorer_agrees_on_every_term(scorer, spark, tmp_path):
    formula = EVERYTHING + {"onnx": "", "sql": " + amounts + sizes + user.age"}.get(
        scorer, " + hash(a:b) + words(text) + amounts + user.home.city"
    )
    formula = EVERYTHING.removesuffix(" + tags") + " + user.age" if scorer == "transform" else formula
    sparklr.fit(nested(), formula=formula, reg=0.001).save(tmp_path / "model")
    model, rows = sparklr.load(tmp_path / "model"), nested(1, 300).to_pydict()
    rows["price"][:4], rows["x"][4:8] = [0.0, -1.0, None, np.inf], [None, np.nan, np.inf, -np.inf]
    rows["t"][8], rows["a"][9], rows["tags"][10] = None, "new", ["new", "cafe\u0301", "café", None]
    table = pa.table(rows, nested(1, 9).schema)
    expected = model.predict_proba(table)[:, 1]
    assert np.flatnonzero(np.isnan(expected)).tolist() == [0, 1, 3, 6, 7]
    assert scorers.positive(scorer, model, table, spark, tmp_path) == approx(expected, abs=1e-9, nan_ok=True)


def test_a_fit_through_spark_is_the_local_fit(spark, tmp_path):
    formula = EVERYTHING + " + amounts + sizes + user.home.city + words(text)"
    local, remote = (
        sparklr.fit(data, formula=formula, reg=0.01) for data in (nested(), scorers.write(nested(), tmp_path))
    )
    assert by_term(remote) == approx(by_term(local), abs=1e-7) and remote.fitted.read_spec.fields


@pytest.mark.parametrize("seed", range(4))
def test_bins_hold_equal_weight_however_the_rows_are_ordered_or_split(seed):
    rng = np.random.default_rng(seed)
    x = [rng.standard_cauchy(60_000), 1.7e9 + rng.random(60_000), rng.normal(size=60_000), np.arange(60_000.0)][seed]
    data = pd.DataFrame({"x": x, "w": rng.integers(1, 4, len(x)), "y": rng.integers(2, size=len(x))})
    models = [
        fit(rows, count, formula="y ~ bins(x, 10)", weight="w")
        for rows, count in ((data, 1), (data.sort_values("x"), 7))
    ]
    assert list(by_term(models[0])) == list(by_term(models[1]))
    assert data.w.groupby(models[0].predict_proba(data)[:, 1]).sum().to_numpy() / data.w.sum() == approx(0.1, abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "message", "marked"),
    [
        ("y ~ x + pirce", "Did you mean 'price'", "pirce"),
        ("y ~ lg(x)", "Did you mean 'log'", "lg(x)"),
        ("y ~ log(a)", "'a' is string", "log(a)"),
        ("y ~ log(x + 1)", "Arithmetic", "+"),
        ("y ~ x price", "operator is missing", None),
        ("y ~ x + * a", "out of place", None),
        ("y ~ (x + a", "incomplete", None),
        ("y ~ x + (1 | a)", r"random\(id\)", "|"),
        ("y ~ __import__('os')", "not a function", "__import__('os')"),
        ("y ~ {x}", "no column", "{"),
        ("y ~ bins(x, [2, 1])", "should rise", "bins(x, [2, 1])"),
        ("y ~ poly(x)", r"poly\(x, 3\)", "poly(x)"),
        ("y ~ x:hash(a)", "only numbers and categories", "hash(a)"),
        ("y ~ 2:x", "a number cannot", None),
        ("y ~ x - x - 1", "no term is left", None),
        ("y ~ " + " * ".join(f"log(x{index})" for index in range(40)), "too many", None),
        ("y ~ log(x)", "'x' has values at or below 0, which log cannot take, in [0-9,]+ rows", None),
        ("y ~ C(b, reference='owner')", "not a level", None),
        ("y ~ y + x", "cannot also be a feature", None),
        ("x + a", "then ~", None),
    ],
)
def test_a_mistake_is_pointed_at(formula, message, marked):
    with pytest.raises(InputError, match=message) as caught:
        fit(shop(n_rows=200), formula=formula)
    if marked:
        *_, shown, carets = str(caught.value).split("\n")
        assert shown[carets.index("^") : len(carets)] == marked


def test_a_formula_takes_the_place_of_the_other_settings():
    with pytest.raises(InputError, match="takes the place of `features`"):
        fit(shop(), formula="y ~ x", features="a")
    assert fit(shop(), formula="~ x", label="y").classes == [0, 1]


def test_odds_ratios_under_a_vanishing_penalty_are_those_of_treatment_coding():
    frame, formula = shop(), "y ~ a * b * c * x"
    plain, penalised = (by_term(fit(frame, formula=formula, reg=reg), "odds_ratio") for reg in (0, 1e-10))
    assert {name: penalised[name] for name in plain} == approx(plain, rel=1e-4)


@pytest.mark.parametrize("terms", ["a*b*c", "a*b*x", "a*b*c*d + x*a", "a*b*poly(x, 2) + a*c", "a*b*x*price", "a*b*c*x"])
def test_no_prediction_for_new_levels_depends_on_names_units_or_order(terms):
    rng = np.random.default_rng(0)
    frame, rows = (shop(seed, size).assign(d=rng.choice(["m", "n"], size)) for seed, size in ((0, 6000), (1, 300)))
    frame = frame[(frame.a != "r") | (frame.b != "rent")].assign(x=lambda own: own.x.where(own.price < 4))
    for name in "abd":
        rows.loc[rng.random(300) < 0.25, name] = "new"
    renamed = dict(zip(["p", "q", "r", "own", "free", "rent", "m", "n"], "ZAKCXBYD", strict=True))

    def rewritten(table):
        return table.replace(renamed).assign(x=table.x * 30 - 100, price=table.price / 7 + 2, c=~table.c)

    backwards = " + ".join("*".join(product.split("*")[::-1]) for product in terms.split(" + ")[::-1])
    first, other = fit(frame, formula=f"y ~ {terms}"), fit(rewritten(frame)[::-1], 3, formula=f"y ~ {backwards}")
    assert other.predict_proba(rewritten(rows)) == approx(first.predict_proba(rows), abs=1e-6)


def test_a_new_city_scores_as_its_country_and_a_lone_gap_as_half_of_two_whatever_the_order():
    frame = shop().assign(city=lambda rows: rows.b + rows.a)
    frame.loc[frame.c & (frame.y == 1) | (frame.index % 9 == 0), ["x", "price"]] = np.nan
    margin = pd.Series(logit(frame.groupby("city").y.transform("mean")), frame.index)
    rows = pd.DataFrame({"b": ["own"], "city": ["new"], "x": [np.nan], "price": [1.0]})
    for terms in ("b + city", "city + b"):
        model = fit(frame, formula=f"y ~ {terms}")
        assert model.predict_proba(rows)[0, 1] == approx(expit(margin[frame.b == "own"].mean()))
        assert model.predict_proba(frame)[:, 1] == approx(expit(margin))
        assert {by_term(model)[name] for name in model.result.aliased} == {0}
        assert sparklr.Model(decode(encode(model.fitted), "it")).predict_proba(rows) == approx(
            model.predict_proba(rows)
        )
    one, other = (fit(frame, formula=f"y ~ {terms}").predict_proba(rows) for terms in ("x + price", "price + x"))
    assert one == approx(other)


def test_a_polynomial_far_from_zero_keeps_every_power():
    frame = shop().assign(year=lambda rows: 2010 + (3 * rows.x).round())
    far, near = (
        fit(rows, formula="y ~ year + poly(year, 5)") for rows in (frame, frame.assign(year=frame.year - 2010))
    )
    assert far.result.objective == approx(near.result.objective, rel=1e-10) and not far.result.aliased
    assert by_term(far)["(year - 2010)^5"] == approx(by_term(near)["year^5"], rel=1e-6)


@pytest.mark.parametrize("terms", ["C(`odd name`) + `odd name`", "C(c, reference=True)", "a * x + poly(x, 2)"])
def test_a_formula_that_r_takes_is_fitted(terms):
    model = fit(frame := shop(), formula=f"y ~ {terms}")
    assert model.predict_proba(frame)[:, 1].mean() == approx(frame.y.mean()) and model.summary()
