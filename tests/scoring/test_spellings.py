"""Text that differs only in how it is composed, or by a no-break space, is one level."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import sparklr
from sparklr.data.packing import positions
from sparklr.data.spec import Span, Split
from sparklr.data.spelling import canonical, canonical_levels
from sparklr.export.spellings import all_spellings
from tests import local
from tests.scoring.scorers import ALL, positive, quarters, write

RELEASED = Path(__file__).parents[1] / "fixtures" / "model-v1-spellings"
ZURICH, VIETNAM = "Z\u00fcrich", "Vi\u1ec7t Nam"
SPELLED = {
    ZURICH: 0.25,
    "Zu\u0308rich": 0.25,
    "Z\u00fcrich\u00a0": 0.25,
    VIETNAM: 0.75,
    "Vi\u1ec7t\u00a0Nam": 0.75,
    "Vie\u0323\u0302t\u202fNam": 0.75,
    "Vi\u00ea\u0323t Nam": 0.75,
    "Zurich": 0.5,
}
seeded = settings(max_examples=300, deadline=None, derandomize=True)
LETTERS = "ae \u00a0\u00e9\u00ea\u1ec7\u0301\u0302\u0323\u212b\u00c5\u1112\u1161\u11ab\ud558\u0958\u09c7\u09be\u4e2d"


@pytest.mark.parametrize("scorer", ALL)
def test_every_scorer_finds_the_level(scorer, spark, tmp_path):
    found = positive(scorer, quarters(ZURICH, VIETNAM), {"c": list(SPELLED)}, spark, tmp_path)
    assert found == approx(list(SPELLED.values()))


def test_so_do_buckets():
    found = quarters(ZURICH, VIETNAM, hashed=True).predict_proba(pa.table({"c": list(SPELLED)}))
    assert found[:, 1] == approx(list(SPELLED.values()), abs=1e-5)


@pytest.mark.parametrize("scorer", ["predict_proba", "sql", "onnx"])
def test_so_do_crossed_levels(scorer, spark, tmp_path):
    data = {"a": [ZURICH] * 4 + [VIETNAM] * 4, "b": ["\u00e9"] * 8, "label": local.T["label"]}
    model = local.fit(data, interactions="a:b")
    found = positive(scorer, model, {"a": list(SPELLED), "b": ["e\u0301"] * 8}, spark, tmp_path)
    assert found == approx(list(SPELLED.values()))


def test_transform_finds_a_level_with_too_many_spellings_to_list(spark, tmp_path):
    model = quarters("\u00e9" * 8, "b")
    assert positive("transform", model, {"c": ["e\u0301\u00e9" * 4]}, spark, tmp_path) == approx([0.25])


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_one_odd_cell_changes_no_fit(form, spark, tmp_path):
    rows = {"c": [*list(SPELLED)[:3], ZURICH, *list(SPELLED)[3:7]]}
    rows["label"] = ["tr\u00e8s bon" if label else "mauvais" for label in local.T["label"]]
    rows["label"][4:6] = "tre\u0300s bon", "tr\u00e8s\u00a0bon"
    data, frame = tmp_path / f"rows.{form}", pa.table(rows).to_pandas()
    if form == "json":
        frame.to_json(data, orient="records", lines=True)
    else:
        getattr(frame, f"to_{form}")(data, index=False)
    model = sparklr.fit(data)
    assert model.classes == ["mauvais", "tr\u00e8s bon"]
    assert local.by_term(model) == approx({"(intercept)": np.log(3), f"c={ZURICH}": -np.log(9)})
    assert model.evaluate(data).accuracy == 0.75


def test_a_class_keeps_the_spelling_of_most_rows():
    labels = ["b\u00a0c" if label else "a" for label in local.T["label"]]
    labels[0] = "b c"
    model = local.fit(local.T | {"label": labels}, positive="b c", class_weight={"a": 1, "b c": 2})
    assert model.classes == ["a", "b\u00a0c"]
    assert local.column(model) == approx([np.log(2 / 3), np.log(9)])


def test_a_rare_spelling_is_named_in_the_notes(spark, tmp_path):
    cities = [ZURICH] * 30 + ["z\u00fcrich", "Zurich "] + ["Bern"] * 8
    model = sparklr.fit(write({"city": cities, "code": list("aaAA") * 10, "label": [0, 1] * 20}, tmp_path), reg=0.1)
    [note] = [note for note in model.result.notes if "beside" in note]
    assert f"'z\u00fcrich' in 1 row beside '{ZURICH}' in 30" in note and "'Zurich ' in 1 row" in note


@pytest.mark.parametrize("scorer", ["predict_proba", "transform"])
def test_a_released_model_gives_the_predictions_that_it_gave(scorer, spark, tmp_path):
    """It has both spellings of a level, hashes them apart, and imputes although `missing` was 'error'."""
    expected = json.loads((RELEASED / "expected.json").read_text())
    sparklr.load(RELEASED).save(tmp_path / "again")
    for folder in (RELEASED, tmp_path / "again"):
        found = positive(scorer, sparklr.load(folder), expected["rows"], spark, tmp_path)
        assert found == approx(np.array(expected["probabilities"])[:, 1], abs=1e-12)


def test_holdout_keys_stay_where_they_were():
    expected = json.loads((RELEASED / "expected.json").read_text())["holdout_positions"]
    assert positions(pa.array(list(expected)), Split("id", "id", Span(), Span())).tolist() == list(expected.values())


@seeded
@given(st.lists(st.text(LETTERS, max_size=4), max_size=5))
def test_a_column_is_respelled_as_each_of_its_levels_would_be(texts):
    found = canonical_levels(pa.array(["sliced off", *texts])[1:]).to_pylist()
    assert found == list(map(canonical, texts)) == list(map(canonical, found))


@pytest.mark.parametrize(("column", "named"), [("c", "Column 'c'"), ("label", "The label")])
def test_a_fit_on_latin_1_names_the_column(column, named):
    latin = pa.array(["Z\u00fcrich".encode("latin-1"), b"Bern"] * 4).view(pa.string())
    with pytest.raises(sparklr.InputError, match=f"{named} holds text that is not UTF-8"):
        local.fit(local.T | {column: latin})


def test_bytes_that_are_not_text_are_kept():
    levels = pa.array([b"\xff\xc2\xa0a"]).view(pa.string())
    assert canonical_levels(levels).view(pa.binary()).to_pylist() == [b"\xff a"]


@seeded
@given(st.text(LETTERS, max_size=4))
def test_a_full_list_of_spellings_has_every_equivalent_text(text):
    level = unicodedata.normalize("NFC", text := "a" + text)
    if (listed := all_spellings(level)) is not None:
        assert listed[0] == level and text in listed
        assert {unicodedata.normalize("NFC", other) for other in listed} == {level}
