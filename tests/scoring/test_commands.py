import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparklr
from sparklr.cli.main import run
from sparklr.lifecycle.store import Store
from sparklr.model import file
from sparklr.model.io import MODEL_FILE
from tests import local
from tests.scoring import models

WITHOUT_SPARK = """
import sys
import pandas, sparklr
from sparklr.cli.main import run

print(sparklr.load("model").predict_proba(pandas.DataFrame({"x": [1.0]}))[0, 1].round(6))
for to in ("mllib", "onnx", "sql"):
    assert run(["export", "--model", "model", "--to", to, "--output", to]) == 0
assert not {"pyspark", "py4j"} & sys.modules.keys()
"""


@pytest.fixture(scope="module")
def strict():
    return local.fit(local.T, threshold=0.8)


@pytest.fixture
def folder(strict, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / MODEL_FILE).write_bytes(file.encode(strict.fitted))
    (tmp_path / "rows.csv").write_text("id,x\n1,0\n2,1\n3,inf\n")
    return tmp_path


def test_predicting_and_exporting_need_no_spark(folder):
    done = subprocess.run([sys.executable, "-c", WITHOUT_SPARK], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("0.75\n")
    assert all((folder / to).exists() for to in ("mllib", "onnx", "sql"))


def test_show_loads_none_of_the_slow_libraries(folder):
    code = (
        "import sys; from sparklr.cli.main import run; assert run(['show', 'model', '--terms', '1']) == 0;"
        "assert not {'pandas', 'scipy', 'pyspark', 'matplotlib'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and "Coefficients:" in done.stdout, done.stderr


@pytest.mark.parametrize("damage", [lambda table: table.slice(0, 0), lambda table: table.drop_columns("scale")])
def test_show_refuses_a_table_that_is_not_whole(folder, damage, capsys):
    pq.write_table(damage(pq.read_table(folder / "model" / MODEL_FILE)), folder / "model" / MODEL_FILE)
    assert run(["show", "model"]) == 2
    assert "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --lambda 1", "No such option '--lambda'. Did you mean '--reg'?"),
        ("show --lambda 1", "No such option '--lambda'."),
        ("export --model model --output out", "--to is required (mllib|mlflow|onnx|sql"),
    ],
)
def test_a_wrong_or_missing_flag_is_answered_with_the_right_one(arguments, message, capsys):
    assert run(arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_the_threshold_outlives_saving_and_exporting(spark, folder):
    from pyspark.ml.classification import LogisticRegressionModel
    from pyspark.ml.linalg import Vectors

    model, frame = sparklr.load("model"), spark.sql("select 1 as x")
    model.export("sql", "m.sql")
    model.export("mllib", "m")
    assert model.transform(frame).head().prediction == 0
    assert frame.selectExpr((folder / "m.sql").read_text()).head()[0].prediction == 0
    assert LogisticRegressionModel.load(str(folder / "m")).predict(Vectors.dense([1.0])) == 0


def test_scoring_from_a_store(spark, strict, folder, capsys):
    store = Store("store", create=True)
    for champion, model in ((None, strict), (1, local.fit(local.T))):
        files = {MODEL_FILE: file.encode(model.fitted)}
        store.claim(f"after {champion}", {}).finish(files, champion=champion, promote=True, reasons=[])
    command = ["score", "--model", "store", "--data", "rows.csv", "--output", "out", "--json"]

    def written():
        return pq.read_table("out").sort_by("id").select(["prediction", "model_version"]).to_pydict()

    assert run(command) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["rows"], record["unscorable"], record["unseen"], record["version"]) == (3, 1, {}, 2)
    assert run([*command, "--version", "1"]) == 2
    assert written() == {"prediction": [0, 1, None], "model_version": [2] * 3}
    assert run([*command, "--version", "1", "--overwrite"]) == 0
    assert written() == {"prediction": [0, 0, None], "model_version": [1] * 3}


@pytest.mark.parametrize("output", [".", "model", "rows.csv", "rows.csv/scores", "scores.csv"])
def test_outputs_that_would_lose_something_or_mislead_are_refused(output, spark, folder):
    before = sorted(folder.rglob("*"))
    assert run(["score", "--model", "model", "--data", "rows.csv", "--output", output, "--overwrite"]) == 2
    assert sorted(folder.rglob("*")) == before


def test_predict_proba_takes_arrow_and_pandas(strict):
    rows = {"other": ["a"] * 4, "X": [0.0, 1.0, None, np.inf]}
    expected = [[0.75, 0.25], [0.25, 0.75], [0.5, 0.5], [np.nan, np.nan]]
    for given in (pa.table(rows), pa.RecordBatch.from_pydict(rows), pd.DataFrame(rows)):
        np.testing.assert_allclose(strict.predict_proba(given), expected, atol=1e-6)
    assert strict.predict_proba(pd.DataFrame(rows)[:0]).shape == (0, 2)


def test_predict_proba_reads_pandas_as_it_reads_arrow():
    fitted, table = models.MODELS["binary"], models.rows(3000)
    found = sparklr.Model(fitted).predict_proba(table.to_pandas())
    np.testing.assert_allclose(found, models.truth(fitted, table)[1], rtol=0, atol=1e-12)


@pytest.mark.parametrize("fitted", models.EXTREMES)
def test_extreme_margins(fitted):
    found = sparklr.Model(fitted).predict_proba(pa.table({"x": [1.0]}))
    assert found[0] == pytest.approx(models.EXTREME_PROBABILITIES, abs=1e-6)
