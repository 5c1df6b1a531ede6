"""A text feed gets the scores of the same rows in Parquet, and keeps its keys."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

from tests import local
from tests.scoring.scorers import quarters, run_score

ID = 2**62


def scores(model, text, folder):
    (folder / "feed.csv").write_text(text)
    run_score(model, str(folder / "feed.csv"), folder / "out")
    return pq.read_table(folder / "out").to_pydict()


@pytest.mark.parametrize(
    ("levels", "hashed"),
    [
        (("NA", "APAC"), False),
        ((" ?", "A  "), False),
        ((ID + 1, ID + 2), False),
        ((ID + 1, ID + 2), True),
    ],
)
def test_levels_from_another_format_are_found(levels, hashed, spark, tmp_path):
    found = scores(quarters(*levels, hashed), "c,row\n{},1\n{},2\n".format(*levels), tmp_path)
    assert np.array(found["probability"])[:, 1] == approx([0.25, 0.75], abs=1e-5)


def test_na_among_codes_is_missing_if_the_model_has_no_such_level(spark, tmp_path):
    found = scores(quarters(None, "EU"), "c,row\nNA,1\nEU,2\n", tmp_path)
    assert np.array(found["probability"])[:, 1] == approx([0.25, 0.75], abs=1e-5)


def test_a_class_that_spells_a_gap_is_evaluated(spark, tmp_path):
    rows = pa.table({"x": [0.0, 0, 0, 1, 1, 1, 1], "label": ["1", "2", "N/A", "1", "2", "N/A", "N/A"]})
    (path := tmp_path / "rows.csv").write_text("x,label\n0,1\n1,2\n1,N/A\n")
    found = local.fit(rows).evaluate(str(path))
    assert found.log_loss == approx(-np.log([1 / 3, 1 / 4, 1 / 2]).mean(), abs=1e-5)


def test_keys_that_outgrew_their_training_type_are_copied_whole(spark, tmp_path):
    model = quarters("a", "b")
    model.fitted.read_spec.reading["types"] = {"c": "string", "id": "long", "zip": "long", "n": "long"}
    found = scores(model, f"c,id,zip,n\na,{ID + 1},02134,1\nb,{ID + 2},90210,2\n", tmp_path)
    assert (found["id"], found["zip"], found["n"]) == ([str(ID + 1), str(ID + 2)], ["02134", "90210"], [1, 2])
