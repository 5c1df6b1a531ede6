"""Incremental runs: every row counts once, and the gate stays sound on a day's rows."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import sparklr
from benchmarks import daily
from sparklr.errors import InputError
from sparklr.workflows import retrain as workflow
from tests.lifecycle.clicks import BREAKS, FEATURES, HEALTHY, World, broken
from tests.lifecycle.runs import day, events
from tests.local import column, fit

pytestmark = pytest.mark.usefixtures("plain_reports")
ROOT = Path(__file__).parents[2]
JOB = {"features": ["x", "z", "city"], "label": "y", "time": "t", "holdout": "1d"}
TABLE = events(days=16, per_day=400)


def run(store, end, table=TABLE, run_id=None, **more):
    job = JOB | {"incremental": True, "as_of": day(end)} | more
    return sparklr.retrain(table, store=store, run_id=run_id or str(end), **job)


def failed(result):
    return {check.name for check in result.checks if not check.passed}


def assert_has_seen(store, n_days):
    served, full = sparklr.load(store), fit(TABLE[TABLE.t < day(n_days)], features=JOB["features"], label="y")
    assert served.fitted.posterior.rows == 400 * n_days
    assert column(served) == pytest.approx(column(full), abs=0.005)
    assert column(served, "std_error") == pytest.approx(column(full, "std_error"), rel=0.03)


@pytest.mark.parametrize("refit", [False, True])
def test_each_row_counts_once_through_repeats_rejections_and_rollbacks(tmp_path, refit):
    job = {"refit": refit, "window": "9d"}
    assert run(tmp_path, 8, **job).prior is None
    second = run(tmp_path, 9, **job)
    assert (second.promoted, second.prior, second.training.rows, second.training.approximate) == (True, 1, 400, True)
    assert run(tmp_path, 9, **job).repeated
    again = run(tmp_path, 9, run_id="again", **job)
    assert (again.promoted, again.prior) == (True, 1)
    assert_has_seen(tmp_path, 8 + refit)
    assert failed(run(tmp_path, 10, TABLE.assign(x=TABLE.x * np.where(TABLE.t < day(9), 1, 100)), **job))
    assert run(tmp_path, 11, **job).training.rows == 800
    assert_has_seen(tmp_path, 10 + refit)
    assert "as_of" in failed(run(tmp_path, 10, run_id="backfill", **job))
    workflow.Store(tmp_path).rollback(1)
    assert run(tmp_path, 16, **job).training.rows == 8 * 400
    assert_has_seen(tmp_path, 15 + refit)


def test_a_run_that_was_cut_short_counts_its_rows_once(tmp_path, monkeypatch):
    run(tmp_path, 8)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(workflow, "_decide", lambda *_: 1 / 0)
        run(tmp_path, 9, TABLE[TABLE.t < day(9)], as_of=None)
    assert run(tmp_path, 9, as_of=None).training.rows == 400
    assert sparklr.load(tmp_path).fitted.posterior.rows == 8 * 400


def test_a_prior_that_is_rolled_back_during_a_run_is_not_built_on(tmp_path, monkeypatch):
    run(tmp_path, 8), run(tmp_path, 9)
    decide = workflow._decide
    monkeypatch.setattr(workflow, "_decide", lambda store, *rest: store.rollback(1) and decide(store, *rest))
    result = run(tmp_path, 10)
    assert (result.promoted, result.prior, result.champion) == (True, 1, 1)
    assert_has_seen(tmp_path, 9)


def test_only_the_new_rows_are_needed_and_their_absence_is_noticed(tmp_path):
    run(tmp_path, 8, incremental=False)
    assert "volume" in failed(run(tmp_path, 10, TABLE[TABLE.t >= day(8)], run_id="short"))
    assert run(tmp_path, 10, TABLE[TABLE.t >= day(7)]).promoted
    assert_has_seen(tmp_path, 9)
    assert "training_rows" in failed(run(tmp_path, 10, TABLE[TABLE.t >= day(8)], run_id="again"))


def test_a_day_with_one_class_is_rejected_and_not_refused(tmp_path):
    run(tmp_path, 8), run(tmp_path, 9)
    assert "label_rate" in failed(run(tmp_path, 10, TABLE.assign(y=TABLE.y * (TABLE.t < day(8)))))


def test_a_changed_job_fits_its_window_again(tmp_path):
    run(tmp_path, 14), run(tmp_path, 15)
    result = run(tmp_path, 16, degree=2, window="6d", max_regression=0.05)
    assert failed(result) == set()
    assert (result.promoted, result.prior, result.training.rows) == (True, None, 5 * 400)
    assert "The whole window was fitted" in result.warnings[0] and "`degree`" in result.warnings[0]


def test_a_store_is_a_prior_and_incremental_needs_time(tmp_path):
    run(tmp_path / "a", 8, refit=True)
    assert fit(TABLE, prior=tmp_path / "a").result.rows == 8 * 400
    assert run(tmp_path / "b", 10, prior=sparklr.load(tmp_path / "a")).training.rows == 400
    with pytest.raises(InputError, match="`incremental` has no effect without `time`"):
        run(tmp_path, 8, time=None, as_of=None, id="key", holdout=0.2)


def test_rows_that_arrive_late_are_warned_of(tmp_path):
    run(tmp_path, 8, TABLE.drop(range(2000, 2030)))
    assert "30 rows arrived after version 1" in run(tmp_path, 9).warnings[0]
    assert not any("arrived" in warning for warning in run(tmp_path, 10).warnings)


def test_a_break_leaves_the_window(tmp_path):
    table = TABLE.assign(x=TABLE.x * np.where(TABLE.t.dt.day == 9, 1000, 1))
    results = [run(tmp_path, end, table, window="6d") for end in (8, 10, 16)]
    assert [result.promoted for result in results] == [True, False, True]
    assert "before the window starts" in results[2].warnings[0]


def test_labels_that_are_missing_are_warned_of(tmp_path):
    assert "`label_delay`" in run(tmp_path, 8, TABLE.assign(y=TABLE.y.where(TABLE.key % 50 > 0))).warnings[0]


def clicks(store, world, end, change=None, periods=(), **more):
    job = {"label": "click", "features": FEATURES, "time": "dt", "holdout": "1d", "incremental": True} | more
    table = broken(world.table(0, end), change, periods)
    return sparklr.retrain(table, store=store, run_id=f"{end} {periods}", as_of=world.time(end), **job)


@pytest.fixture(scope="module")
def seasoned(tmp_path_factory):
    """A store whose champion is the last of several incremental runs."""
    store = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workflow, "render_report", lambda *_: b"")
        assert all(clicks(store, World(), end).promoted for end in range(7, 11))
    return store


QUICK = ["leak", "price in cents", "positives lost", "loaded twice", "missing", "negated", "codes rotated"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in BREAKS]
)
def test_a_break_is_rejected_in_the_holdout_and_in_the_new_training_rows(tmp_path, seasoned, name):
    check, change = BREAKS[name]
    shutil.copytree(seasoned, tmp_path, dirs_exist_ok=True)
    for end in (11, 12):
        assert check in failed(clicks(tmp_path, World(), end, change, [10]))
    assert clicks(tmp_path, World(), 12).promoted


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in HEALTHY if name not in ("by id", "vector")])
def test_healthy_tables_are_promoted(tmp_path, name):
    world, job, first = HEALTHY[name]
    results = [clicks(tmp_path, World(1, **world), end, **job) for end in range(first, first + 16)]
    # An hourly table's first day has no precedent, and a new campaign's first estimate can be far off.
    rejected = [result.reasons for result in results if not result.promoted]
    assert len(rejected) <= {"hourly": 2, "campaigns": 1}.get(name, 0), rejected


def test_the_daily_job(tmp_path):
    job = tomllib.loads((ROOT / "conf/daily.toml").read_text()) | {"store": tmp_path}
    del job["data"]
    world = World(rows=3000, drift=0.02, stamped=True)
    for end in range(10, 15):
        table = world.table(0, end)
        table["click"] *= table.period < end - 1
        result = sparklr.retrain(table, **job, run_id=str(end), as_of=world.time(end))
        assert result.promoted, result.reasons
    assert (result.training.rows, result.challenger_metrics.rows) == (len(world.period(11)), len(world.period(12)))
    served = sparklr.load(tmp_path)
    assert served.result.approximate and served.fitted.posterior.rows == len(world.table(0, 13))
    same = {name: job[name] for name in ("formula", "reg", "time", "holdout", "half_life")}
    full, later = fit(world.table(0, 14), **same, as_of=world.time(14)), world.table(14, 17)
    assert served.evaluate(later).log_loss == pytest.approx(full.evaluate(later).log_loss, rel=1e-3)


@pytest.mark.parametrize(("case", "most"), [("narrow", 0.001), ("wide", 0.005), ("drift", -0.002)])
def test_log_loss_against_a_full_refit(case, most):
    assert daily.loss(case, n_days=12, n_rows=4000)["change"] < most


@pytest.mark.parametrize("as_of", [day(10), None])
def test_on_spark_the_old_files_are_not_read(spark, distributed, tmp_path, as_of):
    (data := tmp_path / "events").mkdir()

    def write(number):
        rows = TABLE[(TABLE.t >= day(number)) & (TABLE.t < day(number + 1))]
        rows.to_parquet(data / f"{number}.parquet", index=False, coerce_timestamps="us")

    for number in range(10):
        write(number)
    run(tmp_path / "store", 9, TABLE[5:])
    for number in range(8):
        # The footer stays whole, and any reader of the rows would fail.
        content = (data / f"{number}.parquet").read_bytes()
        (data / f"{number}.parquet").write_bytes(content[:4] + bytes(8000) + content[8004:])
    result = run(tmp_path / "store", 10, data, as_of=as_of, refit=True)
    assert result.promoted and result.refit.rows == 800
    assert "5 rows arrived" in result.warnings[0]
