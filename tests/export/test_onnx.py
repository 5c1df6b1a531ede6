import json

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pytest

from sparklr import InputError
from sparklr.api import Model
from sparklr.data.arrays import as_floats, as_microseconds, as_text
from sparklr.data.inputs import LevelColumn
from sparklr.terms.ops import LookUp
from tests.scoring import models


def run(fitted, table, folder):
    Model(fitted).export("onnx", folder / "m.onnx", overwrite=True)
    onnx.checker.check_model(str(folder / "m.onnx"), full_check=True)
    session = onnxruntime.InferenceSession(str(folder / "m.onnx"), providers=["CPUExecutionProvider"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(fitted.scorer.classes.values)
    feeds = {port.name: fed(table[port.name].combine_chunks(), port) for port in session.get_inputs()}
    return session.run(["prediction", "probability"], feeds)


def fed(column, port):
    if port.type == "tensor(string)" and len(port.shape) == 2:
        return np.array([[*filter(None, row or ()), *[""] * 9][:9] for row in column.to_pylist()], object)
    if port.type == "tensor(double)" and pa.types.is_timestamp(column.type):
        return as_microseconds(column, port.name) / 1e6
    if port.type == "tensor(string)":
        return as_text(column).fill_null("(missing)").to_numpy(zero_copy_only=False)
    if len(port.shape) == 2:
        return np.array([row or [np.nan] * port.shape[1] for row in column.to_pylist()])
    return as_floats(column, port.name)


@pytest.mark.parametrize("name", models.MODELS)
def test_agrees_with_numpy(name, tmp_path):
    fitted, table = models.MODELS[name], models.rows()
    prediction, probability = run(fitted, table, tmp_path)
    indices, expected = models.truth(fitted, table)
    np.testing.assert_allclose(probability, expected, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(prediction, indices)


@pytest.mark.parametrize("fitted", models.EXTREMES)
def test_extreme_margins(fitted, tmp_path):
    _, probability = run(fitted, pa.table({"x": [1.0]}), tmp_path)
    assert probability[0] == pytest.approx(models.EXTREME_PROBABILITIES, abs=1e-6)


def test_a_tie_is_positive(tmp_path):
    assert run(models.fixed_margins([0], "binary"), pa.table({"x": [1.0]}), tmp_path)[0] == [1]


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="hashes 'day', 'text'"):
        Model(models.HASHED).export("onnx", tmp_path / "m.onnx")
    keys = models.indicators(LookUp(LevelColumn("rank", True), pa.array([str(2**60), str(2**60 + 1)])))
    with pytest.raises(InputError, match="told apart"):
        Model(models.fitted_with([keys], models.TWO, "binary", [[0, 1, 2]])).export("onnx", tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["learned", "years"])
def test_curves_random_effects_and_centred_powers(name, tmp_path):
    from tests.scoring import every_term, scorers  # which import this module

    model, rows = every_term.model_of(name), every_term.ugly_rows()
    found = scorers.positive("onnx", model, rows, None, tmp_path)
    assert found == pytest.approx(model.predict_proba(rows)[:, 1], abs=1e-9, nan_ok=True)
