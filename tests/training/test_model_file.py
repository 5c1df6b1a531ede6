import json
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

import sparklr
from sparklr import InputError
from sparklr.model import io
from sparklr.model.file import decode, encode
from sparklr.storage.location import Location
from tests.local import M, T, fit

FIXTURE = Path(__file__).parents[1] / "fixtures" / "model-v1"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"reg": 0.1},
        {"intercept": False},
        {"multiclass": "ovr", "reg": [1, 0.1], "folds": 2},
        {"hash": "g"},
        {"degree": 2, "interactions": "g:x", "time": "day"},
    ],
)
def test_a_model_comes_back_whole(tmp_path, settings):
    rng = np.random.default_rng(0)
    data = pa.table(
        {
            "x": M["x"] * 20,
            "g": rng.choice(["é", "b'", None], 160),
            "v": list(rng.random((160, 2))),
            "day": np.arange(160).astype("M8[D]"),
            "label": M["label"] * 20,
        }
    )
    model = fit(data, threshold=0.4, **settings)
    model.save(tmp_path)
    loaded = sparklr.load(tmp_path)
    assert loaded.result == model.result and loaded.coefficients.equals(model.coefficients)
    assert loaded.fitted.read_spec == model.fitted.read_spec and loaded.fitted.scorer.threshold == 0.4
    assert (loaded.predict_proba(data) == model.predict_proba(data)).all()
    columns = pq.read_table(tmp_path / "coefficients.parquet").column_names
    assert columns[:6] == ["class", "term", "estimate", "std_error", "z", "p_value"]


def test_a_model_is_replaced_only_on_request_and_never_deleted_first(tmp_path, monkeypatch):
    (tmp_path / "mine.txt").write_text("keep")
    fit(T).save(tmp_path)
    with pytest.raises(InputError, match="already holds a model"):
        fit(M).save(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Location, "write", lambda *args, **kwargs: (_ for _ in ()).throw(KeyboardInterrupt))
        fit(M).save(tmp_path, overwrite=True)
    assert sparklr.load(tmp_path).classes == [0, 1]
    fit(M).save(tmp_path, overwrite=True)
    assert sparklr.load(tmp_path).classes == ["a", "b", "c"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["coefficients.parquet", "mine.txt", "report.html"]


@pytest.mark.parametrize("name", ["coefficients.parquet", "report.html"])
def test_someone_elses_file_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="not written by sparklr"):
        fit(T).save(tmp_path, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_missing_damaged_or_newer_model_is_named(tmp_path):
    with pytest.raises(InputError, match="no model at"):
        sparklr.load(tmp_path)
    file, whole = tmp_path / "coefficients.parquet", (FIXTURE / "coefficients.parquet").read_bytes()
    file.write_bytes(whole[:-100])
    with pytest.raises(InputError, match="damaged"):
        sparklr.load(tmp_path)
    file.write_bytes(whole.replace(b'{"format":1', b'{"format":9'))
    with pytest.raises(InputError, match="newer sparklr"):
        sparklr.load(tmp_path)


def test_the_first_format_still_opens():
    """The fixture has every kind of term, and the probabilities that it gave when it was written."""
    expected = json.loads((FIXTURE / "expected.json").read_text())
    model = sparklr.load(FIXTURE)
    assert model.predict_proba(pa.table(expected["rows"])) == approx(np.array(expected["probabilities"]), abs=1e-12)
    assert model.result.converged and "x^2" in model.summary(None)


def test_any_flipped_bit_is_refused():
    whole, rng = encode(fit({"g": list("abababab"), **T}).fitted), np.random.default_rng(0)
    for place in [*rng.choice(len(whole), 600, replace=False), 0, -1, -5]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        with pytest.raises(InputError):
            decode(bytes(damaged), "it")


def test_levels_and_the_covariance_stay_out_of_the_footer_and_out_of_other_readers_way(spark, tmp_path):
    rng = np.random.default_rng(0)
    data = {"g": rng.integers(2**60, size=5000).astype(str).repeat(2), "label": rng.integers(2, size=10_000)}
    model, covariance = fit(data, features="g", categorical="g", reg=0.1), np.cov(rng.random((300, 400)))
    (file := tmp_path / io.MODEL_FILE).write_bytes(encode(replace(model.fitted, covariance=covariance)))
    assert pq.read_metadata(file).serialized_size < 100_000
    assert (sparklr.load(tmp_path).fitted.covariance == covariance).all()
    terms = model.coefficients["term"].to_pylist()
    assert spark.read.parquet(str(file)).toPandas()["term"].tolist() == terms
    assert duckdb.read_parquet(str(file)).df()["term"].tolist() == terms


def test_a_format_1_model_saved_again_gives_the_same_predictions(tmp_path):
    rows = pa.table(json.loads((FIXTURE / "expected.json").read_text())["rows"])
    sparklr.load(FIXTURE).save(tmp_path)
    assert (sparklr.load(tmp_path).predict_proba(rows) == sparklr.load(FIXTURE).predict_proba(rows)).all()


def test_the_second_format_still_opens():
    """The fixture does not impute, and its rows spell levels otherwise than training did."""
    folder = FIXTURE.with_name("model-v2")
    expected, model = json.loads((folder / "expected.json").read_text()), sparklr.load(folder)
    known = np.array([row or [np.nan, np.nan] for row in expected["probabilities"]])
    assert model.predict_proba(pa.table(expected["rows"])) == approx(known, abs=1e-12, nan_ok=True)
    assert model.result.weight_kind == "sampling" and "x^2" in model.summary(None)
    assert io.FORMAT == 2, "a new format needs a fixture of its own"


def daily_rows(day):
    """These are made without a random generator, whose streams may change between versions of NumPy."""
    index = np.arange(600) + 600 * day
    x, shop = np.sin(index), index % 17
    label = np.sin(index * 12.9898) + 2 * x**2 + np.cos(shop) / 2 > 1
    return pa.table({"y": label, "x": x, "shop": shop, "tag": (index % 7).astype(str), "z": 2 + np.cos(3 * index)})


def test_the_second_format_keeps_curves_a_covariance_and_a_prior():
    """The fixture was fitted on day 0, and then updated with day 1."""
    folder = FIXTURE.with_name("model-v2-updated")
    expected, model = json.loads((folder / "expected.json").read_text()), sparklr.load(folder)
    rows = daily_rows(3).slice(0, 10)
    assert model.predict_proba(rows)[:, 1] == approx(expected["probabilities"], abs=1e-12)
    assert model.margins(rows, features=["z"])["std_error"].to_pylist() == approx(expected["error"], rel=1e-9)
    updated = sparklr.fit(daily_rows(2), prior=model)
    assert updated.result.prior.rows == 1200
    assert updated.predict_proba(rows)[:, 1] == approx(expected["updated"], abs=1e-4)
