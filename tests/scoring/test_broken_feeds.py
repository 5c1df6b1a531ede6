"""Good scores are never replaced with none, or with those of a broken feed, unless that is forced."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

import sparklr
from sparklr import InputError
from sparklr.cli.main import run
from sparklr.model.feed import BROKEN, Counts, faults
from sparklr.storage.location import locate
from sparklr.workflows import score_folder
from tests import local
from tests.scoring.scorers import ALL, ROUTES, positive, quarters, run_score, write

TRAINING = {"x": local.T["x"] * 2, "c": ["a"] * 8 + ["b"] * 8, "label": local.T["label"] * 2}
GOOD = {"x": [0.0, 1.0] * 20, "c": ["a", "b"] * 20}
FEEDS = {
    "no rows": pa.table(GOOD).slice(0, 0),
    "'x' is missing in 40 of 40": GOOD | {"x": [None, np.nan] * 20},
    "'c' is missing in 39 of 40": GOOD | {"c": [None] * 39 + ["a"]},
    "'c' that the model never saw: 40 of 40": GOOD | {"c": ["A", "B"] * 20},
    "no score for 40 of 40": GOOD | {"x": [np.inf] * 40},
}


@pytest.fixture(scope="module")
def model():
    return local.fit(TRAINING)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("route", ROUTES)
def test_a_broken_feed_leaves_the_earlier_scores(route, model, spark, tmp_path, monkeypatch):
    output = tmp_path / "table" / "out"
    run_score(model, write(GOOD, tmp_path), output)
    before = contents(output.parent)
    for index, (fault, feed) in enumerate(FEEDS.items()):
        monkeypatch.setattr(score_folder, "_can_rename", lambda _, renames=index % 2: renames)
        with pytest.raises(InputError, match=f"{fault}.*force=True"):
            run_score(model, write(feed, tmp_path), output, **ROUTES[route])
        assert contents(output.parent) == before


@pytest.mark.slow
@pytest.mark.parametrize("service", ["s3a", "hdfs"])
def test_so_it_does_in_a_partition_of_a_remote_table(service, model, spark, tmp_path, request):
    table = request.getfixturevalue(service).uri + "/t"
    output, day = table + "/dt=2024-06-20", {"dt": ["2024-06-20"] * 40}
    run_score(model, write(GOOD | day, tmp_path), output)
    before = locate(output).list()
    for feed in (pa.table(GOOD | day).slice(0, 0), GOOD | day | {"x": [np.nan] * 40}):
        with pytest.raises(InputError, match="force=True"):
            run_score(model, write(feed, tmp_path), output)
        assert locate(output).list() == before
    assert spark.read.parquet(table).where("dt = '2024-06-20'").count() == 40
    assert "dt" not in spark.read.parquet(output).columns


def test_force_scores_it_anyway(model, spark, tmp_path, capsys):
    model.save(tmp_path / "m")
    data = write(GOOD | {"x": pa.nulls(40, pa.float64())}, tmp_path)
    command = ["score", "--model", str(tmp_path / "m"), "--data", data, "--output", str(tmp_path / "out"), "--json"]
    assert run(command) == 2 and not (tmp_path / "out").exists()
    capsys.readouterr()
    assert run([*command, "--force"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["imputed"] == {"x": 40} and "Warning: Column 'x' is missing" in printed.err
    assert np.array(pq.read_table(tmp_path / "out")["probability"].to_pylist()) == approx(0.5)


@pytest.mark.parametrize("route", ROUTES)
def test_imputed_values_are_counted(route, spark, tmp_path):
    model = local.fit(TRAINING | {"h": ["u", "v"] * 8}, hash="h")
    rows = {"x": [None, np.nan, None, 1.0], "c": ["a", None, "b", None], "h": [None, "u", "v", "u"]}
    assert run_score(model, write(rows, tmp_path), tmp_path / "out", **ROUTES[route]).imputed == {
        "x": 3,
        "c": 2,
        "h": 1,
    }


@pytest.mark.parametrize(
    ("in_training", "missing", "n_rows", "broken"),
    [
        (0, 1, 1, True),
        (0, 90, 100, False),
        (2, 1, 1, False),
        (2, 100, 100, True),
        (15, 960, 1000, False),
        (15, 1000, 1000, True),
    ],
)
def test_gaps_are_held_against_those_of_training(in_training, missing, n_rows, broken, model):
    result = replace(model.result, data=replace(model.result.data, imputed={"x": in_training}))
    found = faults(
        replace(model.fitted, result=result), Counts(n_rows, imputed={"x": missing}, unseen={"c": 0}), BROKEN
    )
    assert bool(found) == broken


@pytest.mark.parametrize("fault", list(FEEDS)[1:])
def test_predict_proba_warns(fault, model, caplog):
    model.predict_proba(pa.table(GOOD))
    assert not caplog.text
    model.predict_proba(pa.table(FEEDS[fault]))
    assert fault in caplog.text


def test_evaluate_warns(model, spark, tmp_path, caplog):
    model.evaluate(write(GOOD | {"x": [np.nan] * 40, "c": ["A"] * 40, "label": [0, 1] * 20}, tmp_path))
    assert "'x' is missing in 40 of 40" in caplog.text and "never saw: 40 of 40" in caplog.text


@pytest.mark.parametrize("scorer", ALL)
def test_a_model_that_may_not_impute_leaves_gaps_unscored(scorer, spark, tmp_path):
    local.fit(TRAINING, missing="error").save(tmp_path / "m")
    rows = {"x": [0.0, 1.0, None, np.nan, 1.0, 1.0], "c": ["a", "b", "a", "a", None, "new"]}
    found = positive(scorer, sparklr.load(tmp_path / "m"), rows, spark, tmp_path)
    assert found == approx([0.25, 0.75, np.nan, np.nan, np.nan, 0.75], nan_ok=True)


def test_gaps_that_may_not_be_imputed_are_unscorable_in_results(spark, tmp_path):
    model = quarters("a", "b", hashed=True, missing="error")
    data = write({"c": ["a", None, "b"], "label": [0, 1, 1]}, tmp_path)
    counts = run_score(model, data, tmp_path / "out")
    assert (counts.unscorable, counts.imputed) == (1, {})
    with pytest.raises(InputError, match="'c' has missing values.* in 1 row"):
        model.evaluate(data)


def test_a_boolean_with_only_empty_cells_is_missing(spark, tmp_path):
    (tmp_path / "rows.csv").write_text("id,c\n1,\n2,\n")
    counts = run_score(quarters(False, True), tmp_path / "rows.csv", tmp_path / "out", force=True)
    assert counts.imputed == {"c": 2}
