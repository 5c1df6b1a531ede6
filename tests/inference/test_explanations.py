from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

import sparklr
from sparklr.errors import InputError
from sparklr.model.explanation import Explainer, Reasons
from tests.local import by_term, column, fit
from tests.scoring.scorers import ROUTES, run_score, write

SETTINGS = {"features": "x,z,a,b,v,h", "interactions": "a:b,a:x,x:z", "hash": "h", "hash_bits": 6}


def shop(seed, n_classes=2, n_rows=1500):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.choice(list("pqr"), n_rows) for name in "abh"})
    frame["x"], frame["z"], frame["o"] = rng.normal(2, 1, (3, n_rows))
    frame["v"], frame["w"] = list(rng.normal(size=(n_rows, 1)) + rng.normal(size=(n_rows, 3))), rng.random(n_rows)
    latent = frame["x"] - frame["z"] * (frame["a"] == "p") + np.stack(frame["v"]).sum(axis=1) / 4
    frame["label"] = pd.qcut(latent + rng.logistic(size=n_rows), n_classes, labels=False)
    frame.loc[::9, "z"] = np.nan
    return frame[(frame["a"] != "q") | (frame["b"] != "r")]


def new_rows():
    """Some have new levels, or a pair of known levels that training lacks."""
    rows = shop(1, n_rows=200)
    return rows.assign(a=np.resize(["p", "q", "new"], len(rows)), h=np.resize(["p", "other"], len(rows)))


@pytest.mark.parametrize("settings", [{}, {"reg": 0.01}, {"offset": "o", "weight": "w"}, {"intercept": False}])
def test_contributions_sum_to_the_log_odds_and_average_0_over_the_training_rows(settings, tmp_path):
    data = shop(0)
    fit(data, 2, **SETTINGS | settings).save(tmp_path)
    model, rows = sparklr.load(tmp_path), new_rows()
    proba = model.predict_proba(rows)
    assert model.explain(rows).to_pandas().sum(axis=1).to_numpy() == approx(np.log(proba[:, 1] / proba[:, 0]))
    parts, weights = model.explain(data).to_pandas().drop(columns="(base)"), data["w"] ** ("weight" in settings)
    assert np.average(parts, 0, weights) == approx(0, abs=1e-9)
    importance = {one.name: one.importance for one in model.result.features}
    assert importance == approx({name: np.average(parts[name] ** 2, 0, weights) ** 0.5 for name in importance}, 0.05)
    assert list(parts) == [*importance, *["(offset)"] * ("offset" in settings)]
    coef, z_mean = by_term(model), np.average(data["z"].dropna(), 0, weights[data["z"].notna()])
    slopes = coef["x"] + coef["x:z"] * data["z"].fillna(z_mean) + [coef.get(f"a={level}:x", 0) for level in data["a"]]
    assert parts["x"].to_numpy() == approx(
        np.average(slopes, 0, weights) * (data["x"] - np.average(data["x"], 0, weights))
    )


@pytest.mark.parametrize("settings", [{}, {"reg": 0.01}, {"intercept": False}])
def test_each_feature_knows_its_rows_of_the_table(settings):
    model = fit(shop(0), **SETTINGS | settings)
    terms = model.coefficients["term"].to_pylist()
    rows = {one.name: terms[one.first_row :][: one.n_rows] for one in model.result.features}
    assert [term for each in rows.values() for term in each] == [term for term in terms if term != "(intercept)"]
    assert (rows["z"], rows["v"], rows["x:z"]) == (["z", "z=(missing)"], ["v[0]", "v[1]", "v[2]"], ["x:z"])


@pytest.mark.parametrize("settings", [{}, {"reg": 0.01}])
def test_a_softmax_explains_its_likeliest_class_against_the_next(settings):
    model, rows = fit(shop(0, 4), **SETTINGS | settings), new_rows()
    proba, parts = model.predict_proba(rows), model.explain(rows).to_pandas()
    assert (parts[["(against)", "(class)"]].to_numpy() == proba.argsort()[:, -2:]).all()
    assert parts.iloc[:, 2:].sum(axis=1).to_numpy() == approx(np.diff(np.log(np.sort(proba)))[:, -1])


def test_one_vs_rest_explains_its_likeliest_class_against_the_rest():
    data = shop(0, 3)
    parts = fit(data, features="x,a", multiclass="ovr").explain(data).to_pandas()
    alone = fit(data, label="label = 2", features="x,a").explain(data).to_pandas()
    chosen = parts.pop("(class)") == 2
    assert chosen.any() and parts[chosen].to_numpy() == approx(alone[chosen].to_numpy())


def test_a_softmax_of_two_classes_has_the_binary_importances():
    binary, softmax = (fit(shop(0), features="x,a,v", multiclass=kind) for kind in ("softmax", "multinomial"))
    assert softmax.anova()["importance"].to_pylist() == approx(binary.anova()["importance"].to_pylist())


@pytest.mark.parametrize("count", [1, 4, 50])
def test_reasons_are_the_largest_contributions_and_unscorable_rows_have_none(count):
    model, rows = fit(shop(0), offset="o", **SETTINGS), new_rows()
    rows.iloc[1, rows.columns.get_loc("x")] = np.inf
    [batch], scorer = pa.Table.from_pandas(rows).to_batches(), model.fitted.scorer
    reasons = Reasons(Explainer.of(model.fitted), count)(scorer.encoder.evaluator(scorer.pack(batch))).to_pylist()
    parts = model.explain(rows).to_pylist()
    assert reasons.pop(1) is None and set(parts.pop(1).values()) == {None}
    for found, row in zip(reasons, parts, strict=True):
        expected = sorted(list(row.items())[1:], key=lambda item: -abs(item[1]))[:count]
        assert [(one["feature"], one["contribution"]) for one in found] == expected
    assert model.explain(rows[:0]).shape == (0, len(parts[0]))


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_score_writes_the_reasons(route, spark, tmp_path):
    model = fit(shop(0), formula="label ~ log(w) + a * b + z")
    rows = new_rows()[["w", "a", "b", "z"]].reset_index(drop=True).reset_index()
    rows.loc[0, "w"] = -1
    run_score(model, write(rows, tmp_path), tmp_path / "out", 3, explain=2, keep="index", **route)
    scores = pq.read_table(tmp_path / "out").sort_by("index")
    assert scores.column_names == ["index", "prediction", "probability", "reasons", "model_version"]
    assert spark.read.parquet(str(tmp_path / "out")).where("size(reasons.feature) = 2").count() == len(rows) - 1
    (unscorable, *reasons), parts = scores["reasons"].to_pylist(), model.explain(rows[1:]).drop(["(base)"]).to_pylist()
    assert unscorable is None
    for found, row in zip(reasons, parts, strict=True):
        strongest = sorted(row, key=lambda name: -abs(row[name]))[:2]
        assert found == [{"feature": name, "contribution": approx(row[name])} for name in strongest]
    with pytest.raises(InputError, match="already has 'reasons'"):
        run_score(model, write(rows.assign(reasons=1), tmp_path), tmp_path / "out", explain=2, **route)


def test_a_model_of_format_1_opens_and_says_what_it_lacks():
    model = sparklr.load(Path(__file__).parent.parent / "fixtures" / "model-v1")
    assert (model.covariance, model.result.features, model.result.train_metrics.ks) == (None, [], None)
    for call in (lambda: model.explain(shop(0)), lambda: model.lr_test(model)):
        with pytest.raises(InputError, match="Train it again"):
            call()


@pytest.mark.parametrize("terms", ["year * x", "poly(year, 2) * x", "a * year", "a * b * year", "a * year * x"])
@pytest.mark.parametrize("label", ["y", "kind"])
def test_importances_and_reasons_do_not_depend_on_where_a_number_has_its_zero(terms, label):
    rng, n_rows = np.random.default_rng(0), 2000
    numbers = {"year": rng.integers(2000, 2020, n_rows), "x": rng.normal(5, 1, n_rows)}
    rows = pd.DataFrame(numbers | {"a": rng.choice(list("pqr"), n_rows), "b": rng.choice(list("uv"), n_rows)})
    rows["y"] = rng.logistic(size=n_rows) < 0.05 * (rows.year - 2010) * (rows.x - 4) + (rows.a == "q")
    rows["kind"] = rows.y * rng.integers(1, 3, n_rows)
    centred = rows.assign(year=rows.year - rows.year.mean(), x=rows.x - rows.x.mean())
    models = [fit(each, formula=f"{label} ~ {terms}") for each in (rows, centred)]
    importances = [[feature.importance for feature in model.result.features] for model in models]
    assert importances[0] == approx(importances[1], abs=1e-3) and max(importances[0]) < 1
    reasons = [
        model.explain(each.assign(a=["new", *each.a[1:]])).to_pandas().to_numpy(float)
        for model, each in zip(models, (rows, centred), strict=True)
    ]
    assert reasons[0][1:] == approx(reasons[1][1:], abs=5e-3)
    assert "b" in terms or reasons[0][0] == approx(reasons[1][0], abs=5e-3)
    if (terms, label) == ("year * x", "y"):
        columns = np.c_[centred.year, centred.x, centred.year * centred.x]
        assert importances[0] == approx(np.abs(column(models[1])[1:]) * columns.std(axis=0), 1e-4)
