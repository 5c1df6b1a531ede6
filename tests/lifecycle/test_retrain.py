import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F
from sklearn.metrics import log_loss

import sparklr
from sparklr.data.packing import positions
from sparklr.data.spec import Span, Split
from sparklr.errors import InputError
from sparklr.lifecycle.store import Store
from sparklr.workflows import retrain as workflow
from sparklr.workflows import validation
from sparklr.workflows.models import open_model
from tests.lifecycle.runs import BY_ID, day, events, failed

pytestmark = pytest.mark.usefixtures("plain_reports")


def spread(column):
    return positions(pa.array(column), Split("key", "id", Span(), Span()))


def assert_judged_on(site, outcome, rows, label="y", weight=None):
    """Both recorded losses are scikit-learn's, for the stored models on exactly these rows."""
    findings, version = outcome.findings, outcome.version
    for number, scores in (
        (version.number, findings.challenger_metrics),
        (version.champion, findings.champion_metrics),
    ):
        model = sparklr.load(site.store, version=number)
        truth = [model.classes.index(value) for value in rows[label]]
        assert scores.rows == len(rows) > 0
        assert scores.log_loss == pytest.approx(log_loss(truth, model.predict_proba(rows), sample_weight=weight))


def test_a_growing_table_promotes_and_a_rerun_on_the_same_rows_does_too(site, spark):
    table = site.holds(events())
    assert site.run("1", as_of=day(40)).version.promoted
    second = site.run("2", as_of=day(60))
    assert second.version.promoted and second.findings.drift.warnings == []
    assert_judged_on(site, second, table[table.t >= day(50)])
    third = site.run("3", as_of=day(60), max_regression=0)
    assert third.current.number == 3 and len(third.version.reasons) == 11


SPLITS = {
    "longer holdout": ({"as_of": day(55)}, {"as_of": day(60), "holdout": "25d"}, lambda t: t.t >= day(45)),
    "larger share": (BY_ID, BY_ID | {"holdout": 0.4}, lambda t: spread(t.key) < 0.2),
    "other key": (BY_ID | {"id": "twin"}, BY_ID, lambda t: (spread(t.key) < 0.2) & ~(spread(t.twin) >= 0.2)),
    "time to id": ({"as_of": day(40)}, BY_ID, lambda t: (spread(t.key) < 0.2) & (t.t >= day(30))),
    "id to time": (BY_ID, {"as_of": day(60)}, lambda t: (spread(t.key) < 0.2) & (t.t >= day(50))),
    "other time": (
        {"time": "t - interval 5 days", "as_of": day(55), "holdout": "8d"},
        {"as_of": day(60)},
        lambda t: t.t >= day(52),
    ),
}


@pytest.mark.parametrize("case", SPLITS)
def test_models_are_compared_only_on_rows_that_neither_trained_on(site, request, case):
    if case in ("other key", "other time"):
        request.getfixturevalue("spark")
        site.on_spark = True
    first, second, fair = SPLITS[case]
    table = events()
    table = site.holds(table.assign(twin=("k" + table.key.astype(str)).where(table.key % 7 > 0)))
    assert site.run("1", **first).version.promoted
    outcome = site.run("2", **second)
    assert_judged_on(site, outcome, table[fair(table)])
    assert (outcome.version.as_of is None) == ("id" in second)


def test_both_models_get_the_new_label_and_weights_whatever_else_they_differ_in(site, distributed):
    table = events()
    table = site.holds(table.assign(y2=np.where(table.key % 9 == 0, 1, table.y), tags=table.city + "!"))
    site.run("1", as_of=day(50), features=["z", "x", "tags"], hash=["tags"], hash_bits=6, offset="shift", degree=2)
    outcome = site.run("2", as_of=day(60), label="y2", weight="w", positive=0, class_weight={1: 2})
    rows = table[table.t >= day(50)]
    assert_judged_on(site, outcome, rows, "y2", rows.w * (1 + rows.y2))
    changes = " ".join(outcome.findings.drift.schema_changes)
    assert all(
        words in changes for words in ("label was 'y'", "positive class was 1", "features 'tags'", "features: 'city'")
    )


def test_a_backfill_is_stored_but_not_promoted(site):
    site.holds(events())
    site.run("1", as_of=day(60))
    seen, unseen = site.run("2", as_of=day(45)), site.run("3", as_of=day(58), max_regression=1)
    assert failed(seen) == {"as_of", "holdout_rows"} and seen.findings.champion_metrics.rows == 0
    assert failed(unseen) == {"as_of"} and unseen.current.number == 1
    assert open_model(site.store, 3)[0].result.converged


def test_bad_loads_and_bad_fits_are_rejected(site):
    table = site.holds(events())
    site.run("1", as_of=day(50))
    assert failed(site.run("unconverged", solver="gd", max_iter=1)) >= {"converged"}
    assert failed(site.run("diverged", solver="gd", learning_rate=1e6)) >= {"converged"}
    assert failed(site.run("weaker", features=["x"])) == {"regression"}
    assert failed(site.run("few", min_class_rows=400, max_regression=1)) == {"holdout_rows"}
    site.holds(table[table.t < day(40)])
    assert failed(site.run("cut short", as_of=day(60))) == {"holdout_rows", "volume"}
    site.holds(table[table.key % 3 == 0])
    assert failed(site.run("thinned", as_of=day(60), max_regression=1)) >= {"training_rows"}
    site.holds(table.assign(y=np.random.default_rng(0).permutation(table.y)))
    assert "base_rate" in failed(site.run("shuffled"))
    assert Store(site.store).current().number == 1


@pytest.mark.parametrize("settings", [{"class_weight": "balanced"}, {"negative_rate": 0.1}])
def test_probabilities_that_are_bent_on_purpose_still_beat_the_base_rate(site, settings):
    table = events(per_day=200)
    site.holds(table[(table.y == 0) | (table.key % 8 == 0)] if "class_weight" in settings else table)
    assert site.run("1", **settings).version.promoted


CHANGES = {
    "lacks 'z'": (lambda t: t.drop(columns="z"), {"features": ["x", "city"]}),
    "was numeric in training": (lambda t: t.assign(z=np.where(t.z > 0, "up", "down")), {}),
    "classes are 0, 1, and": (lambda t: t.assign(y=np.where(t.z > 1, 2, t.y)), {}),
    "infinite": (lambda t: t.assign(z=np.inf), {"features": ["x", "city"]}),
    "champion's time column 't'": (lambda t: t.rename(columns={"t": "when"}), {"time": "when"}),
}


@pytest.mark.parametrize("cause", CHANGES)
def test_a_champion_that_cannot_be_measured_stays_until_it_is_replaced_by_hand(site, cause):
    change, settings = CHANGES[cause]
    table = site.holds(events())
    site.run("1", as_of=day(50))
    site.holds(change(table))
    outcome = site.run("2", **settings)
    assert "comparable" in failed(outcome) and outcome.current.number == 1
    assert cause in outcome.version.reasons[0] and "sparklr promote" in outcome.version.reasons[0]
    Store(site.store).promote(2)
    assert site.run("3", **settings).current.number == 3


def test_a_change_of_units_that_is_allowed_does_not_freeze_the_store(site):
    table = site.holds(events())
    site.run("1", as_of=day(50))
    site.holds(table.assign(x=table.x * 1e9))
    assert failed(site.run("2")) == {"features"}
    outcome = site.run("3", allow="features")
    assert outcome.version.promoted and outcome.findings.drift.features[0].feature == "x"
    assert site.run("4").version.promoted


def test_a_run_that_is_overtaken_is_judged_against_the_new_champion(site, monkeypatch):
    table = site.holds(events())
    fit = workflow._fit

    def overtaken(*args):
        monkeypatch.setattr(workflow, "_fit", fit)
        site.run("fast", as_of=day(60))
        return fit(*args)

    monkeypatch.setattr(workflow, "_fit", overtaken)
    outcome = site.run("slow", as_of=day(60), features=["x"])
    assert (outcome.version.number, outcome.version.champion, failed(outcome)) == (2, 1, {"regression"})
    assert_judged_on(site, outcome, table[table.t >= day(50)])


def test_a_mistake_uses_up_neither_the_id_nor_the_folder(site):
    site.holds(events())
    for mistake in ({"features": ["x", "nope"]}, {"bounds": "nope=0:1"}, {"as_of": day(3)}):
        with pytest.raises(InputError):
            site.run("1", **mistake)
        assert not site.store.exists()
    assert site.run("1").version.promoted


def test_rows_that_arrive_in_a_new_order_each_time_are_split_alike(site, spark):
    table = events(days=20)
    frame = spark.createDataFrame(table.drop(columns="t")).repartition(3)
    shuffling = frame.orderBy(F.expr("reflect('java.lang.Math', 'random')"))
    values = {"features": ["x", "z"], "label": "y", "id": "key", "store": site.store}
    for run_id in "12":
        outcome = workflow.retrain(shuffling, workflow.RetrainSettings.of(values | {"run_id": run_id}))
    held = spread(table.key) < 0.2
    assert_judged_on(site, outcome, table[held])
    model = sparklr.load(site.store)
    assert model.result.rows == (~held).sum() == 1000 - outcome.findings.challenger_metrics.rows
    rest = table[~held]
    assert model.result.train_metrics.log_loss == pytest.approx(log_loss(rest.y, model.predict_proba(rest)))


@pytest.mark.parametrize(("path", "per_day"), [("driver", 100), ("driver", 2000), ("distributed", 2000)])
def test_a_warm_start_takes_fewer_passes_to_the_same_optimum(site, request, path, per_day):
    if path == "distributed":
        request.getfixturevalue("distributed")
        site.on_spark = True
    table = events(days=115, per_day=per_day)
    site.holds(table.assign(shop=(table.key * 7919 % 40).astype(str)))
    job = {"features": ["x", "z", "city", "shop"], "reg": 1e-4}
    site.run("1", as_of=day(110), **job)
    warm = site.run("2", as_of=day(115), **job).findings.training
    cold = site.run("2", as_of=day(115), store=site.store.with_name("cold"), **job).findings.training
    assert warm.rows == cold.rows == 105 * per_day
    assert warm.passes < cold.passes
    assert warm.objective == pytest.approx(cold.objective, rel=1e-11)
    coef = [open_model(site.store, 2)[0].scorer.coef, open_model(site.store.with_name("cold"))[0].scorer.coef]
    np.testing.assert_allclose(*coef, atol=1e-4)


def test_rows_of_trials_are_counted_as_the_table_has_them_and_scored_once(site, monkeypatch):
    table = events()
    table = site.holds(table.assign(n=5, y=np.random.default_rng(0).binomial(5, 0.2 + 0.6 * table.y)))
    site.run("1", as_of=day(50), trials="n")
    monkeypatch.setattr(validation, "measure", lambda *_: pytest.fail("The holdout was scored a second time."))
    findings = site.run("2", as_of=day(60), trials="n").findings
    assert findings.champion_metrics.rows == findings.challenger_metrics.rows == (table.t >= day(50)).sum()


def test_a_pandas_table_is_retrained_without_spark(site):
    site.holds(events())
    code = (
        "import sys, pandas, sparklr; table = pandas.read_parquet(sys.argv[1]);"
        "job = dict(label='y', time='t', holdout='10d', store=sys.argv[2]);"
        "sparklr.retrain(table, run_id='1', features=['x', 'z', 'w'], **job);"
        "assert sparklr.retrain(table, run_id='2', features=['x', 'z', 'city'], **job).current == 2;"
        "assert 'pyspark' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, site.data, site.store], check=True)
