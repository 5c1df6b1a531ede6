"""A fit with a prior, against a fit to all the rows and against the objective that it stands for."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import optimize
from scipy.special import expit

import sparklr
from sparklr.errors import InputError
from sparklr.glm import plan, posterior
from sparklr.model import file
from tests.lifecycle.runs import day
from tests.local import by_term, column, fit

PLAIN = {"features": ["x", "z", "city"], "label": "y"}


@cache
def rows(number, n=4000):
    """From the second day on, there are new levels, entries and ids, and `z` has gaps and larger values."""
    rng, later = np.random.default_rng(number), number > 0
    x, z = rng.normal(50, 2, n), rng.uniform(0, 3 + later, n)
    city, plan = rng.choice(list("bcda")[: 3 + later], n), rng.choice(["free", "paid"], n)
    user, tags = rng.integers(20 + 10 * later, size=n), [["p", "q", "new"][:k] for k in rng.integers(3 + later, size=n)]
    margin = 0.4 * (x - 50) + np.sin(z) + 0.8 * (city == "a") * (plan == "paid") + np.cos(user) / 2 - 1
    margin += 0.3 * np.array(list(map(len, tags)))
    y = (rng.random(n) < expit(margin)).astype(int)
    table = {"x": x, "z": z, "gappy": np.where(rng.random(n) < 0.1 * later, np.nan, z), "city": city, "plan": plan}
    table |= {
        "user": user.astype(str),
        "tags": tags,
        "y": y,
        "kind": np.where(y, 1, 2 * (rng.random(n) < expit(z - 2))),
    }
    times = day(number) + pd.to_timedelta(np.arange(n) * 86400 // n, "s")
    return pd.DataFrame(table | {"t": times, "w": rng.integers(1, 4, n), "shift": rng.normal(0, 0.3, n)})


def days(first, end):
    return pd.concat(map(rows, range(first, end)), ignore_index=True)


def reloaded(model, folder):
    (folder / "coefficients.parquet").write_bytes(file.encode(model.fitted))
    return folder


def distance(model, other):
    """The mean Kullback-Leibler divergence of one model's forecasts from the other's."""
    first, second = (each.predict_proba(rows(9)) for each in (model, other))
    return np.mean(np.sum(second * np.log(second / first), axis=1))


def test_the_fit_minimises_the_new_loss_plus_the_prior():
    job = {"features": ["x", "z"], "label": "y"}
    first, new = fit(rows(0), **job), rows(1)
    design = np.c_[np.ones(len(new)), new.x, new.z]
    center, precision = column(first), np.linalg.inv(first.covariance)

    def gradient(coef):
        return design.T @ (expit(design @ coef) - new.y) + precision @ (coef - center)

    model, full = fit(new, prior=first), fit(days(0, 2), **job)
    assert column(model) == pytest.approx(optimize.root(gradient, center, tol=1e-12).x, abs=1e-6)
    assert column(model, "std_error") == pytest.approx(column(full, "std_error"), rel=0.03)
    assert column(model, "scale") == pytest.approx(column(full, "scale"))
    assert model.result.approximate and "approximate" in model.summary() and not full.result.approximate
    assert (model.result.rows, model.result.prior.rows) == (4000, 4000)


JOBS = {
    "plain": PLAIN,
    "ridge": PLAIN | {"reg": 0.02},
    "lasso": PLAIN | {"features": ["x", "user"], "reg": 0.004, "l1_ratio": 1.0},
    "no intercept": PLAIN | {"intercept": False},
    "weights": PLAIN | {"weight": "w", "offset": "shift", "class_weight": {1: 2}, "negative_rate": 0.5},
    "bounds": PLAIN | {"bounds": {"x": (None, 0.3)}},
    "softmax": PLAIN | {"label": "kind"},
    "penalised softmax": PLAIN | {"label": "kind", "reg": 0.01, "l1_ratio": 0.3},
    "one-vs-rest": PLAIN | {"label": "kind", "multiclass": "ovr"},
    "lbfgs": PLAIN | {"solver": "lbfgs"},
    "crosses": {"formula": "y ~ x * city + city * plan + poly(z, 2)"},
    "gaps": {"formula": "y ~ x + sqrt(gappy)"},
    "bins": {"formula": "y ~ x + bins(gappy, [1, 2, 3]) * plan"},
    "a curve and random effects": {"formula": "y ~ x + s(z) + random(user)"},
    "entries and buckets": {"formula": "y ~ x + tags + hash(user) + hash(city:plan)", "reg": 1e-3},
}


@pytest.mark.parametrize("job", JOBS)
def test_three_days_in_turn_are_as_good_as_three_at_once(tmp_path, job):
    job = JOBS[job]
    model = first = fit(rows(0), **job)
    for number in (1, 2):
        model = fit(rows(number), number, prior=reloaded(model, tmp_path), **job)
    full = fit(days(0, 3), **job)
    assert model.result.converged
    assert len(model.coefficients) == len(full.coefficients)
    # A curve keeps the first day's knots, which end short of the later days' values.
    assert distance(model, full) < (3e-3 if model.result.penalties else min(5e-5, distance(first, full) / 20))


@pytest.mark.parametrize(
    "job", ["plain", "ridge", "softmax", "penalised softmax", "one-vs-rest", "entries and buckets"]
)
def test_a_model_too_wide_for_a_hessian(monkeypatch, job):
    monkeypatch.setattr(plan, "NARROW", 2)
    monkeypatch.setattr(posterior, "NARROW", 6)
    model = fit(rows(0), **JOBS[job])
    for number in (1, 2):
        model = fit(rows(number), 2, prior=model, **JOBS[job])
    assert model.result.converged and model.result.solver == "lbfgs"
    assert distance(model, fit(days(0, 3), **JOBS[job])) < 3e-4


def test_terms_keep_their_means_edges_and_references():
    first = fit(rows(1), formula="y ~ bins(x, 4) + gappy + city")
    new = rows(2).assign(x=rows(2).x + 1, gappy=rows(2).gappy + 5, city=rows(2).city.replace({"a": "0", "b": "c"}))
    model = fit(new, prior=first)
    assert set(by_term(model)) - set(by_term(first)) == {"city=0"} and model.result.prior.new_terms == 1
    assert model.result.reference_levels == first.result.reference_levels
    fills = [each.fitted.scorer.encoder.terms[1].groups[0].value.fill for each in (first, model)]
    assert fills[0] == fills[1]


def test_a_monotone_curve_stays_monotone():
    first = fit(rows(0), formula='y ~ s(x, monotone="up") + random(user)')
    model = fit(days(1, 3).assign(y=lambda rows: np.where(rows.x > 51, 1 - rows.y, rows.y)), prior=first)
    curve = [value for term, value in by_term(model).items() if term.startswith("s(x)")]
    assert (np.diff(curve) >= 0).all() and curve[-1] > curve[0]
    assert model.result.random_effects == first.result.random_effects


def test_reg_applies_only_to_new_terms():
    first, known = fit(rows(0), **PLAIN), rows(1)[rows(1).city != "a"]
    assert column(fit(known, prior=first, reg=100)) == pytest.approx(column(fit(known, prior=first)), abs=1e-6)
    assert (
        abs(by_term(fit(rows(1), prior=first, reg=100))["city=a"]) < 1e-3 < by_term(fit(rows(1), prior=first))["city=a"]
    )


def test_columns_that_are_constant_or_separated_on_some_days():
    quiet = rows(0).assign(z=0.0, city=np.where((rows(0).y == 0) & (rows(0).index < 10), "rare", rows(0).city))
    table, model = [quiet, rows(1).assign(city="b"), rows(2).assign(x=50.0)], None
    for each in table:
        model = fit(each, prior=model, **PLAIN)
    assert model.result.converged and distance(model, fit(pd.concat(table), **PLAIN)) < 1e-4


def test_a_separated_level_is_remembered_and_robust_errors_are_withheld():
    def with_rare(number, n_hits):
        table = rows(number)
        rare = [*table.index[table.y == 0][:20], *table.index[table.y == 1][:n_hits]]
        return table.assign(city=table.city.mask(table.index.isin(rare), "rare"))

    tables = with_rare(1, 0), with_rare(2, 3)
    model = fit(tables[1], prior=fit(tables[0], **PLAIN), std_errors="robust")
    assert by_term(model)["city=rare"] == pytest.approx(by_term(fit(pd.concat(tables), **PLAIN))["city=rare"], abs=0.3)
    assert "need every row" in model.result.std_errors_withheld


def test_a_category_within_another():
    def nested(number):
        return rows(number).assign(country=rows(number).city.map({"a": "y", "b": "y", "c": "x", "d": "x"}))

    job = PLAIN | {"features": ["x", "city", "country"]}
    model = fit(nested(1), prior=fit(nested(0), **job))
    assert model.result.converged
    assert model.predict_proba(nested(2)) == pytest.approx(
        fit(pd.concat([nested(0), nested(1)]), **job).predict_proba(nested(2)), abs=0.003
    )


def test_the_half_life_ages_the_prior_as_it_would_its_rows():
    table = days(0, 5).assign(y=lambda rows: np.where(rows.t < day(1), 1 - rows.y, rows.y))
    job = PLAIN | {"time": "t", "holdout": "1d", "half_life": "12h"}
    model = fit(table, **job, as_of=day(3))
    for end in (4, 5):
        model = fit(table, **job, as_of=day(end), prior=model)
    full = fit(table, **job, as_of=day(5))
    assert (model.result.rows, model.result.prior.rows) == (4000, 12000)
    assert model.fitted.posterior.weight == pytest.approx(full.fitted.posterior.weight)
    assert distance(model, full) < 2e-5


def test_rows_that_the_prior_has_seen_are_left_out_or_refused():
    timed = fit(days(0, 2), **PLAIN, time="t", holdout="1d", as_of=day(2))
    model = fit(days(0, 3), prior=timed)
    assert model.result.rows == 8000 and model.result.holdout_metrics is None
    with pytest.raises(InputError, match="none is new"):
        fit(days(0, 3), prior=model)
    with pytest.raises(InputError, match="would count twice"):
        fit(rows(0)[::-1], 2, prior=fit(rows(0), **PLAIN))
    assert any("held out 4,000 rows" in note for note in fit(rows(2), prior=timed).result.notes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": ["x"]}, "features are 'x', 'z'"),
        ({"label": "kind"}, "`label` is 'y', and this job's is 'kind'"),
        ({"degree": 2}, "`degree` is 1"),
        ({"weight": "w"}, "`weight` is unset"),
        ({"positive": 0}, "in the order"),
        ({"where": "y = 1"}, "No new training row has the label 0"),
        ({"where": "y = 2"}, "0 rows"),
        ({"prior": 3}, "should be a model"),
        ({"time": "t", "window": "9d"}, "`window` has no effect with `prior`"),
    ],
)
def test_a_job_that_the_prior_does_not_suit(change, message):
    with pytest.raises(InputError, match=message):
        fit(rows(1), **{"prior": fit(rows(0), **PLAIN)} | change)


def test_a_model_of_format_1_is_no_prior():
    old = next((Path(__file__).parents[1] / "fixtures/model-v1").rglob("coefficients.parquet"))
    with pytest.raises(InputError, match="has no precision"):
        sparklr.fit(pa.table({"x": [1.0]}), prior=old)


@pytest.mark.parametrize("first_day", [1, 2])
@pytest.mark.parametrize("job", [{}, {"positive": 0}, {"label": "kind"}, {"label": "kind", "multiclass": "ovr"}])
def test_a_level_is_separated_until_its_missing_class_turns_up(job, first_day):
    job, model, tables = PLAIN | job, None, []
    for number, n_misses, n_hits in [(1, 14 * (first_day == 1), 0), (2, 8, 0), (3, 0, 0), (4, 6, 0), (5, 6, 3)]:
        table = rows(number)
        rare = [*table.index[table.y == 0][:n_misses], *table.index[table.y == 1][:n_hits]]
        tables.append(table.assign(city=table.city.mask(table.index.isin(rare), "rare")))
        model, every = fit(tables[-1], prior=model, **job), pd.concat(tables)
        full = fit(every, **job)
        assert model.result.separated == full.result.separated
        assert np.isnan(column(model, "std_error"))[np.isnan(column(full, "std_error"))].all()
        assert np.abs(model.predict_proba(every) - full.predict_proba(every)).max() < 0.06


@pytest.mark.parametrize("second", [1, 2])
def test_a_level_that_lacked_two_classes_is_separated_while_it_lacks_one(second):
    def with_rare(number, kind):
        table = rows(number)
        return table.assign(city=table.city.mask(table.index.isin(table.index[table.kind == kind][:5]), "rare"))

    job = PLAIN | {"label": "kind"}
    model = fit(with_rare(2, second), prior=fit(with_rare(1, 0), **job), **job)
    assert model.result.separated == ["city=rare"]
    assert not fit(with_rare(3, 3 - second), prior=model, **job).result.separated
