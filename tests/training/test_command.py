import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import sparklr
from sparklr.cli.main import run
from tests.local import T, column, columns_of, simulate


@pytest.fixture
def here(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(T).to_parquet("t.parquet")
    return tmp_path


def test_train_show_and_evaluate(here, capsys):
    (here / "job.toml").write_text('data = "t.parquet"\nmodel = "m"\nreg = 5.0\nstandardize = false\n')
    assert run(["train", "job.toml", "--reg", "0.1", "--json", "--result", "result.json"]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert result == json.loads((here / "result.json").read_text())
    assert {"converged": True, "reg": 0.1, "rows": 8, "classes": [0, 1], "resumed_from": None}.items() <= result.items()
    assert "the positive one is 1" in printed.err and "pass 1, loss" in printed.err
    assert sorted(os.listdir("m")) == ["coefficients.parquet", "report.html"]
    assert run(["show", "m"]) == 0 and "0.772" in capsys.readouterr().out
    assert run(["evaluate", "--model", "m", "--data", "t.parquet", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["log_loss"] == approx(result["train_metrics"]["log_loss"])


def test_a_failed_fit_is_saved_and_exits_3(here):
    assert run(["train", "--data", "t.parquet", "--model", "m", "--solver", "gd", "--learning-rate", "1e6"]) == 3
    model = sparklr.load("m")
    assert not model.result.converged and np.isfinite(column(model)).all()


def test_an_interrupt_is_not_hidden_by_the_error_that_follows_it(here, monkeypatch, capsys):
    def interrupted(*_):
        try:
            raise KeyboardInterrupt
        finally:
            raise ConnectionError("Answer from Java side is empty")

    monkeypatch.setattr("sparklr.workflows.train.train", interrupted)
    assert run(["train", "--data", "t.parquet", "--model", "m"]) == 130
    assert capsys.readouterr().err == "Stopped. Run the same command again to carry on.\n"


def test_written_dates_can_be_the_time(here):
    days = [f"{day}/01/2024" for day in (1, 2, 3, 4, 5, 6, 7, 8, 20)]
    pd.DataFrame({"x": [*T["x"], 0], "label": [*T["label"], 0], "day": days}).to_csv("t.csv", index=False)
    assert column(sparklr.fit("t.csv", time="to_timestamp(day, 'd/M/y')")) == approx([-1.098612, 2.197225])


def test_more_iterations_carry_on_from_the_last(here):
    assert run(["train", "--data", "t.parquet", "--model", "m", "--max-iter", "2"]) == 3
    assert run(["train", "--data", "t.parquet", "--model", "m", "--overwrite"]) == 0
    assert sparklr.load("m").result.resumed_from == 2 and not (here / "m" / "checkpoints").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data t.parquet", "--model is required"),
        ("--data nowhere.parquet --model m", "nowhere.parquet"),
        ("--data t.parquet --model m --l1ratio 1", "--l1-ratio"),
        ("--data t.parquet --model t.parquet/m", "not a folder"),
        ("--data t.parquet --model m --result t.parquet", "will not be replaced"),
        ("t.parquet --model m", "not valid TOML"),
    ],
)
def test_bad_input_exits_2_with_one_message(here, capsys, arguments, message):
    assert run(["train", *arguments.split()]) == 2
    printed = capsys.readouterr()
    assert message in printed.err and printed.err.count("\n") == 1 and not printed.out
    assert os.listdir() == ["t.parquet"]


def test_a_fit_killed_with_sigkill_resumes_to_the_same_optimum(here):
    matrix, label = simulate(0, 2000, 5)
    pd.DataFrame(columns_of(matrix) | {"label": label}).to_parquet("d.parquet")
    arguments = [
        "train",
        "--data",
        "d.parquet",
        "--model",
        "m",
        "--solver",
        "gd",
        "--learning-rate",
        "0.02",
        "--max-iter",
        "99999",
    ]
    child = subprocess.Popen(
        [sys.executable, "-m", "sparklr", *arguments], stderr=subprocess.DEVNULL, start_new_session=True
    )
    while child.poll() is None and len(list(here.glob("m/checkpoints/*.parquet"))) < 3:
        time.sleep(0.005)
    os.killpg(child.pid, signal.SIGKILL)
    assert child.wait() == -signal.SIGKILL and not (here / "m" / "coefficients.parquet").exists()
    assert run(arguments) == 0
    resumed = sparklr.load("m")
    assert resumed.result.resumed_from > 2
    assert column(resumed) == approx(column(sparklr.fit("d.parquet")), rel=1e-4)
