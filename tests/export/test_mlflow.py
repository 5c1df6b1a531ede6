import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from sparklr import InputError
from tests import local
from tests.scoring.every_term import model_of, ugly_rows


def test_mlflow_serves_the_export(mlflow, tmp_path):
    model, rows = model_of("three classes"), ugly_rows().to_pandas().iloc[::-1]
    model.export("mlflow", tmp_path / "m")
    with mlflow.start_run() as run:
        mlflow.log_artifacts(tmp_path / "m", "model")
    version = mlflow.register_model(f"runs:/{run.info.run_id}/model", "shop").version
    scores, expected = mlflow.pyfunc.load_model(f"models:/shop/{version}").predict(rows), model.predict_proba(rows)
    assert scores.index.equals(rows.index)
    np.testing.assert_array_equal([shares or [np.nan] * 3 for shares in scores.probability], expected)
    labels = [None if np.isnan(shares[0]) else model.classes[shares.argmax()] for shares in expected]
    assert [None if pd.isna(label) else label for label in scores.prediction] == labels


def test_each_form_of_request(mlflow, tmp_path):
    from mlflow.pyfunc.scoring_server import invocations

    local.fit(local.T).export("mlflow", tmp_path / "m")
    served, rows = mlflow.pyfunc.load_model(str(tmp_path / "m")), [{"x": 1}, {"x": None}]
    for body in ({"dataframe_records": rows}, {"inputs": rows}, {"inputs": {"x": [1, None]}}, {"instances": rows}):
        reply = json.loads(invocations(json.dumps(body), "application/json", served, None).response)
        assert [row["probability"][1] for row in reply["predictions"]] == pytest.approx([0.75, 0.5])


def test_the_folder_needs_no_installed_sparklr_and_holds_no_pickle(tmp_path):
    local.fit(local.T).export("mlflow", tmp_path / "m")
    assert {path.suffix for path in (tmp_path / "m").rglob("*")} == {"", ".parquet", ".py", ".txt", ".yaml", ".zip"}
    # Without site, Python does not read the file through which the checkout is installed.
    program = f"""
import os, sys
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
sys.path += {[path for path in sys.path if path.endswith("site-packages")]}
import mlflow.pyfunc
scores = mlflow.pyfunc.load_model("m").predict({{"x": 1}})
assert "sparklr.zip" in sys.modules["sparklr"].__file__
print(scores.to_json(orient="records"))
"""
    done = subprocess.run([sys.executable, "-IS", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [{"prediction": 1, "probability": pytest.approx([0.25, 0.75])}]


def test_only_an_earlier_export_is_replaced(tmp_path):
    model = local.fit(local.T)
    model.export("mlflow", tmp_path / "m")
    with pytest.raises(InputError, match="already holds"):
        model.export("mlflow", tmp_path / "m")
    model.export("mlflow", tmp_path / "m", overwrite=True)
    model.save(tmp_path / "saved")
    with pytest.raises(InputError, match="will not be replaced"):
        model.export("mlflow", tmp_path / "saved", overwrite=True)
