"""The data checks and the ways to overrule them, through Spark, the command line and a real store."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sparklr
from sparklr.cli.main import run
from sparklr.lifecycle.store import Store
from tests.lifecycle.clicks import BREAKS, FEATURES, World, broken, segment_loses_positives
from tests.lifecycle.runs import day, events, failed

pytestmark = pytest.mark.usefixtures("plain_reports")
JOB = {"label": "click", "features": FEATURES, "time": "dt", "window": "7d", "holdout": "1d"}


def test_a_rejection_prints_the_command_that_accepts_it(spark, distributed, tmp_path, capsys):
    store, data = tmp_path / "the shop's $HOME; store", tmp_path / "clicks.parquet"

    def retrain(end, *more, code=0):
        table = broken(World(70, 8000).table(0, end), BREAKS["price in cents"][1], range(9, 99))
        table.assign(dt=table.dt.dt.date).to_parquet(data, row_group_size=20_000)
        job = ["--label=click", f"--features={','.join(FEATURES)}", "--time=dt", "--window=7d", "--holdout=1d"]
        assert run(["retrain", f"--data={data}", f"--store={store}", f"--run-id={end}", *job, *more]) == code
        return capsys.readouterr().out

    assert json.loads(retrain(9, "--json"))["accept"] is None
    rejected = json.loads(retrain(10, "--json", "--fail-on-reject", code=4))
    assert (rejected["promoted"], rejected["current"]) == (False, 1)
    assert any("'price' is about" in reason and "on 2024-01-10" in reason for reason in rejected["reasons"])
    assert rejected["accept"] in retrain(10)
    code = "import sys; from sparklr.cli.main import run; sys.exit(run(sys.argv[2:]) or 'pyspark' in sys.modules)"
    subprocess.run(f"{shlex.join([sys.executable, '-c', code])} {rejected['accept']}", shell=True, check=True)
    assert sparklr.load(store).version == 2

    assert "Version 3 was held. To put it in service:" in retrain(11, "--no-promote", "--fail-on-reject")
    assert run(["rollback", str(store), "--to", "3"]) == run(["promote", str(store), "--version", "4"]) == 2
    assert run(["promote", "--store", str(store), "--version", "3"]) == 0
    assert [event.kind for event in Store(store).history()] == ["promoted", "rejected", "approved", "held", "approved"]


def test_retraining_on_a_dataframe_with_segments(spark, tmp_path):
    def retrain(run_id, end, change=None, **more):
        table = broken(World(71, 20_000).table(4, end), change, [9] * bool(change))
        table.assign(nothing=0.0).to_parquet(tmp_path / f"{run_id}.parquet", coerce_timestamps="us")
        frame = spark.read.parquet(str(tmp_path / f"{run_id}.parquet")).where("price > 0")
        job = JOB | {"features": ["score", "price", "nothing"], "segment": "upper(country)"} | more
        return sparklr.retrain(frame, store=tmp_path / "store", run_id=run_id, **job)

    first = retrain("first", 9)
    assert first.promoted and any("'nothing'" in warning for warning in first.warnings)
    rejected = retrain("rejected", 10, segment_loses_positives)
    assert (
        not rejected.promoted
        and "In segment 'NZ'" in rejected.reasons[0]
        and 'allow=["segment"]' in rejected.reasons[0]
    )
    assert np.argmin([one.observed for one in rejected.segments]) == 5
    allowed = retrain("allowed", 10, segment_loses_positives, allow=["segment"])
    assert allowed.promoted and any("In segment 'NZ'" in warning for warning in allowed.warnings)
    with pytest.raises(sparklr.InputError, match="'segments', which is not a check"):
        retrain("misspelt", 10, allow="segments")


def test_a_store_with_a_model_and_a_profile_of_format_1_keeps_working(site, spark):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "retrained-v1", site.store)
    table = site.holds(events())
    repeated = site.run("1", as_of=day(50), data=None)
    assert repeated.repeated and repeated.result(str(site.store)).promoted
    assert "meaning" in failed(site.run("weighted", class_weight="balanced"))
    site.holds(table.assign(x=table.x * 100))
    assert "features" in failed(site.run("another unit"))
    site.holds(table)
    outcome = site.run("2")
    skipped = {check.name for check in outcome.findings.checks if check.skipped and "skipped" in check.reason}
    assert outcome.version.promoted and skipped == {"leak", "features", "label_rate", "volume"}
    assert not any(check.skipped for check in site.run("3").findings.checks)
