import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from examples.replay_flights import describe, read_flights, replay
from sparklr.cli.main import run
from sparklr.lifecycle.store import Store

ROOT = Path(__file__).parents[2]
SCHEDULERS = ROOT / "conf" / "schedulers"
THIS_MONTH = pd.Timestamp.now().strftime("%Y-%m-01")


@pytest.fixture(scope="module")
def recent_flights():
    """A tenth of January to April, moved to end when this month began."""
    flights = read_flights().query("month <= 4")[::10]
    return flights.assign(time_hour=flights.time_hour + (pd.Timestamp(THIS_MONTH, tz="UTC") - flights.time_hour.max()))


@pytest.fixture
def home(tmp_path, recent_flights, monkeypatch):
    """What /srv/late is in the examples."""
    shutil.copytree(ROOT / "conf", tmp_path / "conf")
    recent_flights.to_parquet(tmp_path / "flights.parquet")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def installed(name, home):
    return (SCHEDULERS / name).read_text().replace("/srv/late", str(home))


def the_only_version(home):
    (event,) = Store(home / "late-store").history()
    assert event.version.promoted
    return event.version


@pytest.mark.slow
def test_the_cron_line(home):
    *_, path, line = installed("crontab", home).splitlines()
    command = line.split(maxsplit=5)[5]
    assert "%" not in command.replace("\\%", "")
    environment = os.environ | {"PATH": f"{path.removeprefix('PATH=')}:{os.environ['PATH']}"}
    for _ in range(2):
        assert subprocess.check_output(["sh", "-c", command.replace("\\%", "%")], env=environment) == b""
    assert the_only_version(home).run_id == THIS_MONTH
    assert "by an earlier attempt" in (home / "retrain.log").read_text()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("airflow"), reason="needs Airflow 3's command on the PATH")
def test_the_airflow_task(home):
    (home / "airflow" / "dags").mkdir(parents=True)
    (home / "airflow" / "dags" / "late.py").write_text(installed("airflow_dag.py", home))
    environment = os.environ | {"AIRFLOW_HOME": str(home / "airflow"), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    for arguments in (["db", "migrate"], ["dags", "test", "retrain_late", f"{THIS_MONTH}T00:00:00+00:00"]):
        subprocess.run(["airflow", *arguments], env=environment, check=True)
    version = the_only_version(home)
    assert version.run_id.startswith("manual__") and f"{version.as_of:%F}" == THIS_MONTH


def test_the_command_of_the_kubernetes_job(spark, home, plain_reports):
    job = yaml.safe_load(installed("cronjob.yaml", home))["spec"]["jobTemplate"]["spec"]
    (container,) = job["template"]["spec"]["containers"]
    program, *arguments = (word.replace(f"$({container['env'][0]['name']})", "job-1") for word in container["command"])
    assert program == "sparklr" and container["workingDir"] == str(home)
    # The JVM keeps the working folder that it started in.
    assert run([*arguments, "--data", str(home / "flights.parquet")]) == 0
    assert the_only_version(home).run_id == "job-1"


@pytest.mark.slow
def test_the_replay_of_2013_goes_as_documented(spark, tmp_path):
    outcomes = dict(replay(tmp_path))
    rejected = {
        run_id: outcome.findings.checks[0].name for run_id, outcome in outcomes.items() if not outcome.version.promoted
    }
    assert rejected == {"2013-06-01-shuffled": "base_rate", "2013-09-01-half-loaded": "holdout_rows"}
    assert "calibration" in {alert.kind for alert in outcomes["2014-01-01"].findings.drift.warnings}
    printed = [describe(*pair) for pair in outcomes.items()]
    assert sum(" promoted " in line for line in printed) == 11
