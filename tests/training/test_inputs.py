"""What `sparklr.fit` takes, and which columns it makes of it."""

import datetime

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pyspark.ml.linalg import Vectors
from pyspark.mllib.regression import LabeledPoint
from pytest import approx
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.preprocessing import PolynomialFeatures

import sparklr
from sparklr import InputError
from tests.local import T, by_term, column

PAIRS = list(zip(T["label"], T["x"], strict=True))


@pytest.fixture(scope="module")
def trips():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a.b": rng.normal(size=900), "Mode `x`": rng.choice(["bus", "car"], 900), "rank": rng.choice([2, 10], 900)}
    )
    frame["delay"] = np.where(rng.random(900) < 0.1, np.nan, 10 * frame["a.b"] + 10 * rng.logistic(size=900))
    frame["at"] = pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(np.arange(900), "h")
    return frame


@pytest.fixture(scope="module")
def path(trips, tmp_path_factory):
    path = tmp_path_factory.mktemp("trips") / "trips.parquet"
    trips.assign(late=trips.delay > 5, trip_id=np.arange(900)).to_parquet(path, coerce_timestamps="us")
    return path


@pytest.mark.parametrize(
    "build",
    [
        lambda spark: spark.createDataFrame(PAIRS, "label int, x double").repartition(50),
        lambda spark: spark.createDataFrame([(y, [x]) for y, x in PAIRS], "label int, v array<float>"),
        lambda spark: spark.createDataFrame(
            [(y, Vectors.dense(x) if x else Vectors.sparse(1, {})) for y, x in PAIRS], ["label", "v"]
        ),
        lambda spark: spark.sparkContext.parallelize([LabeledPoint(y, [x]) for y, x in PAIRS]),
        lambda spark: spark.sparkContext.parallelize([("ny"[y], np.array([x])) for y, x in PAIRS]),
    ],
    ids=["columns", "array", "vectors", "labeled points", "pairs"],
)
def test_every_kind_of_input_gives_the_same_fit(spark, build):
    model = sparklr.fit(build(spark))
    assert column(model) == approx([-np.log(3), np.log(9)]) and model.result.train_metrics.auc == 0.75


def test_a_label_expression_skips_nan_and_keeps_its_columns_out(spark, trips):
    rows = [tuple(row) for row in trips.drop(columns="at").itertuples(index=False)]
    frame = spark.createDataFrame([(*row, datetime.date(2020, 1, 1)) for row in rows], [*trips.columns[:4], "day"])
    model = sparklr.fit(frame, label="DELAY > 5", categorical="rank", where="`a.b` < 1")
    kept = trips[trips.delay.notna() & (trips["a.b"] < 1)]
    design = np.column_stack([kept["a.b"], kept["Mode `x`"] == "car", kept["rank"] == 10])
    assert list(by_term(model)) == ["(intercept)", "a.b", "Mode `x`=car", "rank=10"]
    assert column(model) == approx(sm.Logit(kept.delay > 5, sm.add_constant(design)).fit(disp=0).params.to_numpy())
    assert "'day'" in model.result.notes[0] and model.classes == [False, True]
    shuffled = spark.createDataFrame([row[::-1] for row in rows], ["delay", "RANK", "mode `x`", "A.B"])
    assert model.evaluate(shuffled).rows == trips.delay.notna().sum()


def test_degree_is_the_polynomial_basis(spark, trips, path):
    model = sparklr.fit(
        path, label="late", features="a.b,rank", degree=3, interactions="rank:a.b", reg=0.01, standardize=False
    )
    basis = PolynomialFeatures(3, include_bias=False).fit_transform(trips[["a.b", "rank"]])
    reference = LogisticRegression(C=1 / 9, solver="newton-cholesky", tol=1e-12).fit(basis, trips.delay > 5)
    assert column(model)[1:] == approx(reference.coef_[0], abs=1e-6)
    assert list(by_term(model))[3:6] == ["a.b^2", "a.b:rank", "rank^2"] and model.result.plane.columns == (
        "a.b",
        "rank",
    )


def test_a_time_holdout_trains_only_on_the_past(spark, trips, path):
    settings = {
        "label": "late",
        "features": "a.b",
        "time": "at",
        "as_of": "2020-02-01",
        "holdout": "5d",
        "window": "25d",
    }
    model = sparklr.fit(path, **settings)
    train, holdout = (
        trips[trips["at"].between(*ends, inclusive="left")]
        for ends in [("2020-01-07", "2020-01-27"), ("2020-01-27", "2020-02-01")]
    )
    assert column(model) == approx(
        sm.Logit(train.delay > 5, sm.add_constant(train["a.b"])).fit(disp=0).params.to_numpy()
    )
    metrics, proba = model.result.holdout_metrics, model.predict_proba(holdout)[:, 1]
    assert (metrics.rows, metrics.log_loss, metrics.auc) == approx(
        (120, log_loss(holdout.delay > 5, proba), roc_auc_score(holdout.delay > 5, proba))
    )
    latest = sparklr.fit(path, label="late", features="a.b", time="at", reg=[1, 1e-3], folds=3).result
    assert (latest.rows, latest.holdout_metrics.rows, latest.tuning.folds, latest.reg) == (732, 168, 3, 1e-3)


def test_an_id_holdout_is_left_out_of_the_features(spark, path):
    result = sparklr.fit(path, label="late", id="trip_id", exclude="delay", reg="cv").result
    assert result.rows + result.holdout_metrics.rows == 900 and 140 < result.holdout_metrics.rows < 220


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label": "lat"}, "label column 'lat' is not in the data. Did you mean 'late'"),
        ({"label": "nope > 1"}, "neither a column nor valid SQL"),
        ({"label": "cast(`Mode ``x``` as int) > 1", "features": "rank"}, "'(bus|car)'|0 rows"),
        ({"label": "delay", "features": "rank"}, "looks continuous"),
        ({"label": "late"}, "'trip_id' looks like an id.*`exclude=.*trip_id"),
        ({"label": "late", "features": "rnak"}, "'rnak' is not in the data"),
        ({"label": "late", "features": "at"}, "'at' is a date or time"),
        ({"label": "late", "features": "late"}, "cannot also be a feature"),
        ({"label": "late", "features": "a.b", "hash": "rank"}, "not among the features"),
        ({"label": "late", "features": "a.b", "interactions": "a.b:rank"}, "should be two features"),
        ({"label": "late", "features": "a.b", "where": "rank > 99"}, "0 rows"),
        ({"label": "late", "features": "a.b", "where": "rank + 1"}, "should be a condition"),
        ({"label": "late", "features": "a.b", "time": "rank"}, "time column 'rank' is bigint"),
        ({"label": "late", "features": "a.b", "time": "at", "holdout": "99d"}, "900 in the holdout"),
    ],
)
def test_mistakes_are_named(spark, path, settings, message):
    with pytest.raises(InputError, match=message):
        sparklr.fit(path, **settings)


def test_evaluation_refuses_what_it_cannot_judge(spark, path):
    model = sparklr.fit(path, label="late", features="a.b")
    with pytest.raises(InputError, match="labels that the model never saw: '10', '2'"):
        model.evaluate(path, label="rank")
    with pytest.raises(InputError, match="lacks 'a.b'"):
        model.evaluate(spark.read.parquet(str(path)).select("late"))
