import json
import subprocess
import sys
from pathlib import Path

import pytest

from sparklr.cli.main import run
from sparklr.lifecycle.store import Store
from tests.lifecycle.runs import Site, day, events


@pytest.fixture(scope="module")
def site(spark, tmp_path_factory):
    """Two promotions, the second with drift, and then a rejection."""
    site, table = Site(tmp_path_factory.mktemp("site")), events()
    table.loc[(table.t >= day(50)) & (table.key % 4 == 0), "city"] = "<script>s3://me:secret@bucket"
    site.holds(table)
    site.run("1", as_of=day(50))
    site.run("2")
    site.run("3\x1b[2J", features=["x"])
    return site


def as_json(capsys, *arguments, code=0):
    assert run([*map(str, arguments), "--json"]) == code
    return json.loads(capsys.readouterr().out)


def test_the_result_and_the_report_give_the_decision_and_the_drift(site, capsys):
    result = as_json(capsys, *site.arguments("2"))
    assert (result["promoted"], result["version"], result["current"], result["repeated"]) == (True, 2, 2, True)
    assert 0 < result["current_age_days"] < 1
    assert result["challenger_metrics"]["rows"] == result["champion_metrics"]["rows"] == 500
    assert {alert["kind"] for alert in result["drift"]["warnings"]} == {"psi", "new_levels"}
    assert "secret" not in json.dumps(result)
    page = (Path(as_json(capsys, "history", site.store)["events"][1]["folder"]) / "report.html").read_text()
    assert "Promoted against version 1" in page and "new levels in 25.0%" in page and "<script" not in page
    assert run(site.arguments("2")) == 0
    assert "Version 2 is in service. It was trained just now" in capsys.readouterr().out


def test_a_rejection_is_an_error_only_when_asked_for(site, capsys):
    arguments = site.arguments("3\x1b[2J", "--features", "x")
    assert "beyond the 0.5%" in as_json(capsys, *arguments)["reasons"][0]
    assert not as_json(capsys, *arguments, "--fail-on-reject", code=4)["promoted"]


@pytest.mark.parametrize(
    ("given", "named"),
    [(["--time", "t"], "--features"), (["--features", "x"], "--time"), (["--id", "k"], "--features")],
)
def test_features_and_a_holdout_are_required(tmp_path, capsys, given, named):
    assert run(["retrain", "--data", "x.csv", "--store", str(tmp_path / "s"), "--run-id", "1", *given]) == 2
    assert named in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_history_and_rollback(site, capsys):
    assert run(["rollback", "--store", str(site.store), "--to", "3"]) == 2
    assert "--force" in capsys.readouterr().err
    moved = as_json(capsys, "rollback", "--store", site.store, "--to", 1)
    assert (moved["previous"], moved["current"], moved["changed"]) == (2, 1, True)
    history = as_json(capsys, "history", "--store", site.store)
    listed = [(event["event"], event["version"]) for event in history["events"]]
    assert listed == [("promoted", 1), ("promoted", 2), ("rejected", 3), ("rollback", 1)] and history["current"] == 1
    assert run(["history", "--store", str(site.store), "--last", "2"]) == 0
    text = capsys.readouterr().out
    assert "Version 3: Its log-loss" in text and "promoted" not in text and "\x1b" not in text
    Store(site.store).rollback(2)


def test_history_of_an_empty_store(tmp_path, capsys):
    Store(tmp_path, create=True)
    assert run(["history", str(tmp_path)]) == 0
    assert capsys.readouterr().out == "No version is in service.\n"


def test_history_and_rollback_do_not_import_spark(site):
    code = (
        "import sys; from sparklr.cli.main import run;"
        "assert run(['history', sys.argv[1]]) == run(['rollback', sys.argv[1], '--to', '2']) == 0;"
        "assert 'pyspark' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, str(site.store)], check=True)


def test_the_kernels_need_only_what_executors_have():
    code = (
        "import sys, sparklr.lifecycle.comparison, sparklr.lifecycle.scan;"
        "assert not {'pydantic', 'pandas', 'pyspark'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
