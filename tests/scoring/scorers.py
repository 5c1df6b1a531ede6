"""Every way to score rows, behind one signature, so that a test can hold each to the same known answer."""

import uuid

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparklr.export.sql import expression
from sparklr.settings.applying import ScoreSettings
from sparklr.spark.scoring import frames
from sparklr.storage.location import locate
from sparklr.workflows.score import score
from tests import local
from tests.export.test_onnx import fed
from tests.spark.tables import THROUGH_SPARK

ROUTES = {"score in tasks": {}, "score through Spark": {"where": THROUGH_SPARK}}
OWN = ["predict_proba", "transform", "transform in NumPy", *ROUTES]
ALL = [*OWN, "sql", "onnx"]


def quarters(low, high, hashed=False, **settings):
    """A model of one column, c. The probability is 1/4 at ``low``, 3/4 at ``high``, and 1/2 at a new level."""
    values = pa.array([low, high], settings.pop("type", None)).take([0] * 4 + [1] * 4)
    if hashed:
        settings |= {"hash": "c", "reg": 1e-9}
    else:
        settings["categorical"] = "c"
    return local.fit({"c": values, "label": local.T["label"]}, **settings)


def write(table, folder):
    path = folder / f"{uuid.uuid4().hex}.parquet"
    pq.write_table(pa.table(table), path)
    return str(path)


def run_score(model, data, output, version=None, **settings):
    settings = ScoreSettings.of({"data": data, "output": output, "overwrite": True} | settings)
    return score(model.fitted, version, locate("/nowhere/model"), settings)


def positive(scorer, model, columns, spark, folder, **score_settings):
    """The probability of the positive class for each row, or NaN."""
    table = pa.table(columns)
    if scorer == "predict_proba":
        return model.predict_proba(table)[:, 1]
    if scorer == "onnx":
        model.export("onnx", folder / "m.onnx", overwrite=True)
        session = onnxruntime.InferenceSession(str(folder / "m.onnx"))
        feeds = {port.name: fed(table[port.name].combine_chunks(), port) for port in session.get_inputs()}
        return session.run(["probability"], feeds)[0][:, 1]
    data = write(table.append_column("row", pa.array(range(len(table)))), folder)
    if scorer in ROUTES:
        run_score(model, data, folder / "out", **ROUTES[scorer], **score_settings)
        rows = pq.read_table(folder / "out").to_pylist()
    elif scorer == "sql":
        scored = spark.read.parquet(data).selectExpr("row", f"{expression(model.fitted)} as score")
        rows = scored.select("row", "score.probability").collect()
    else:
        with pytest.MonkeyPatch.context() as patch:
            if scorer == "transform in NumPy":
                patch.setattr(frames, "_SQL_PRODUCTS", 0)
            rows = model.transform(spark.read.parquet(data)).select("row", "probability").collect()
    return np.array([(row["probability"] or [0, np.nan])[1] for row in sorted(rows, key=lambda row: row["row"])])
