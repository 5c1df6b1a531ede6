"""Both APIs and the command line, through a Connect server whose workers lack sparklr."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import roc_auc_score

import sparklr
from tests.connect import scenarios
from tests.ml.frames import arrays

slow = pytest.mark.slow


def reference(n_classes):
    """The labels, the coefficients against the first class, and the probabilities."""
    x, label, _ = arrays(n_classes)
    found = sm.MNLogit(label, sm.add_constant(x)).fit(disp=0)
    return label, found.params.T, found.predict()


def written(folder, extension):
    x, label, _ = arrays(2)
    table = pd.DataFrame(x, columns=list("abcd")).assign(label=label, id=range(len(x)))
    path = str(folder / f"rows.{extension}")
    getattr(table, f"to_{extension}")(path, index=False)
    return path


@slow
def test_the_workers_lack_sparklr(client):
    assert client(scenarios.workers_have_sparklr) is False


@pytest.mark.parametrize(
    ("extension", "distributed"),
    [
        ("parquet", False),
        pytest.param("parquet", True, marks=slow),
        pytest.param("csv", False, marks=slow),
        pytest.param(None, True, marks=slow, id="vectors"),
    ],
)
def test_sparklr_fits_saves_scores_and_evaluates(client, tmp_path, extension, distributed):
    label, coef, probability = reference(2)
    source = extension and written(tmp_path, extension)
    estimates, scored, auc = client(scenarios.native, source, str(tmp_path / "model"), distributed)
    assert estimates == pytest.approx(coef[0], abs=1e-6)
    assert scored == pytest.approx(probability, abs=1e-6)
    assert auc == pytest.approx(roc_auc_score(label, probability[:, 1]))


def test_fits_in_new_threads_use_the_session_and_start_no_jvm(client, tmp_path):
    fits, has_jvm = client(scenarios.in_threads, written(tmp_path, "parquet"))
    assert np.array(fits) == pytest.approx(np.tile(reference(2)[1][0], (2, 1)), abs=1e-6)
    assert not has_jvm


@pytest.mark.parametrize("n_classes", [2, pytest.param(3, marks=slow)])
def test_the_drop_in_fits_saves_scores_and_evaluates(client, tmp_path, n_classes):
    label, coef, probability = reference(n_classes)
    found, scored, fields, accuracy, area = client(scenarios.drop_in, n_classes, str(tmp_path / "model"))
    assert np.roll(found if n_classes == 2 else found[1:] - found[0], 1, axis=1) == pytest.approx(coef, abs=1e-6)
    assert scored[:, n_classes:-1] == pytest.approx(probability, abs=1e-6)
    assert (scored[:, -1] == probability.argmax(axis=1)).all()
    assert fields == [
        ("rawPrediction", "VectorUDT", {"ml_attr": {"num_attrs": n_classes}}),
        ("probability", "VectorUDT", {"ml_attr": {"num_attrs": n_classes}}),
        ("prediction", "DoubleType", {"ml_attr": {"type": "nominal", "num_vals": n_classes}}),
    ]
    assert accuracy == pytest.approx((probability.argmax(axis=1) == label).mean())
    if n_classes == 2:
        distinct = len(np.unique(probability[:, 1]))
        assert area == pytest.approx((roc_auc_score(label, probability[:, 1]), distinct + 2))


@slow
def test_a_tuned_pipeline_is_saved_and_loaded(client, tmp_path):
    is_validator, scored = client(scenarios.tuned_pipeline, str(tmp_path / "model"))
    assert is_validator
    assert scored[:, 2:4] == pytest.approx(reference(2)[2], abs=1e-6)


@slow
def test_one_vs_rest_is_saved_and_loaded(client, tmp_path):
    x, label, _ = arrays(3)
    expected = [sm.Logit(label == k, sm.add_constant(x, prepend=False)).fit(disp=0).params for k in range(3)]
    assert client(scenarios.one_vs_rest, str(tmp_path / "model")) == pytest.approx(np.array(expected), abs=1e-6)


@slow
def test_a_stream_is_scored(client, tmp_path):
    assert client(scenarios.stream, str(tmp_path / "rows"))[:, 2:4] == pytest.approx(reference(2)[2], abs=1e-6)


@slow
def test_a_million_coefficients_are_saved_and_scored(client, tmp_path):
    assert client(scenarios.wide, str(tmp_path / "model"))[:, 3] == pytest.approx([0.25] * 4 + [0.75] * 4)


@slow
def test_the_command_line_trains_through_connect(url, tmp_path):
    command = [sys.executable, "-m", "sparklr", "train", "--master", url, "--json", "--exclude", "id"]
    command += ["--data", written(tmp_path, "parquet"), "--model", tmp_path / "model"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["converged"]
    estimates = sparklr.load(tmp_path / "model").coefficients["estimate"].to_numpy()
    assert estimates == pytest.approx(reference(2)[1][0], abs=1e-6)


@pytest.mark.parametrize("extension", ["parquet", pytest.param("csv", marks=slow)])
def test_a_server_that_refuses_to_read_or_set_settings(client, tmp_path, extension):
    label, coef, probability = reference(2)
    estimates, auc, code, asked = client(scenarios.with_settings_refused, written(tmp_path, extension), str(tmp_path))
    assert estimates == pytest.approx(coef[0], abs=1e-6)
    assert auc == pytest.approx(roc_auc_score(label, probability[:, 1]))
    assert (code, asked) == (0, {"get"})
    scored = pd.read_parquet(tmp_path / "scored").sort_values("id")
    assert np.stack(scored["probability"]) == pytest.approx(probability, abs=1e-6)


def test_a_csv_with_line_breaks_in_its_cells(client, tmp_path):
    (path := tmp_path / "a.csv").write_text('n,note\n1,"a\nb"\n2,c\n')
    assert client(scenarios.rows_of, str(path)) == [(1, "a\nb"), (2, "c")]
