"""A column that changed type gets the right scores or a refusal, and the same from every scorer."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx

import sparklr
from sparklr import InputError
from tests import local
from tests.scoring.scorers import ALL, OWN, ROUTES, positive, quarters, write

ID = 2**60
DAYS = date(2024, 1, 1), date(2024, 1, 2)
MIDNIGHTS = datetime(2024, 1, 1), datetime(2024, 1, 2)
# The levels in training, and the column at scoring.
REFUSED = {
    "booleans as text": ((False, True), ["False", "True"]),
    "booleans as numbers": ((False, True), [0, 1]),
    "numbers as booleans": ((0, 1), [False, True]),
    "text as booleans": (("False", "True"), [False, True]),
    "text as its codes": (("a", "b"), [0, 1]),
    "text that lost its zeros": (("007", "12"), [7, 12]),
    "dates as timestamps": (DAYS, MIDNIGHTS),
    "timestamps as dates": (MIDNIGHTS, DAYS),
    "dates as text": (DAYS, ["01/01/2024", "02/01/2024"]),
    "ids as doubles": ((ID + 1, ID + 2), [float(ID + 1), None]),
    "ids as 32-bit floats": ((2**24 + 1, 2**24 + 3), np.array([2**24 + 1], np.float32)),
}


@pytest.mark.parametrize("hashed", [False, True])
@pytest.mark.parametrize("case", REFUSED)
def test_a_type_that_changes_the_levels_is_refused(case, hashed):
    levels, now = REFUSED[case]
    model = quarters(*levels, hashed)
    assert model.predict_proba(pa.table({"c": levels}))[:, 1] == approx([0.25, 0.75], abs=1e-5)
    with pytest.raises(InputError, match="Column 'c'"):
        model.predict_proba(pa.table({"c": now}))


@pytest.mark.parametrize("case", ["booleans as text", "dates as timestamps", "ids as doubles"])
def test_every_scorer_refuses_alike(case, spark, tmp_path):
    levels, now = REFUSED[case]
    model, message = quarters(*levels), "Column 'c' is .* here, .* in training"
    for scorer in OWN:
        with pytest.raises(InputError, match=message):
            positive(scorer, model, {"c": now}, spark, tmp_path)
    with pytest.raises(InputError, match=message):
        model.evaluate(write({"c": now, "label": [0, 1]}, tmp_path))
    with pytest.raises(Exception, match="Column c should be as in training"):
        positive("sql", model, {"c": now}, spark, tmp_path)


@pytest.mark.parametrize("now", [["0", "1"], [False, True], DAYS])
def test_a_number_stays_a_number(now):
    with pytest.raises(InputError, match="'x' is .* here, but was numeric in training"):
        local.fit(local.T).predict_proba(pa.table({"x": now}))


@pytest.mark.parametrize(
    ("levels", "now"),
    [
        ((1, 2), ["1.0", " 02"]),
        ((0.5, 1e-7), [".50", "0.0000001"]),
        ((1, 2), np.array([1, 2], np.float32)),
        ((ID + 1, ID + 2), [str(ID + 1), str(ID + 2)]),
        (("1", "2"), [1.0, 2.0]),
        (("false", "true"), [False, True]),
    ],
)
def test_a_type_that_keeps_the_levels_keeps_the_scores(levels, now):
    assert quarters(*levels).predict_proba(pa.table({"c": now}))[:, 1] == approx([0.25, 0.75])


@pytest.mark.parametrize("scorer", ["predict_proba", "transform", *ROUTES])
def test_the_type_of_a_column_with_no_values_does_not_matter(scorer, spark, tmp_path):
    data = local.T | {"a": list("pqpqpqpq"), "b": [True, False] * 4}
    model = local.fit({name: values * 2 for name, values in data.items()})
    as_trained = {"x": pa.nulls(2, pa.float64()), "a": pa.nulls(2, pa.string()), "b": pa.nulls(2, pa.bool_())}
    now = {"x": pa.nulls(2, pa.string()), "a": pa.nulls(2), "b": [np.nan, None]}
    found = positive(scorer, model, now, spark, tmp_path, force=True)
    assert found == approx(model.predict_proba(pa.table(as_trained))[:, 1])


def test_a_feed_with_no_values_is_blamed_for_that_and_not_for_its_type(spark, tmp_path):
    with pytest.raises(InputError, match="'c' is missing in 2 of 2 rows.*force=True"):
        positive("score in tasks", quarters("a", "b"), {"c": pa.nulls(2)}, spark, tmp_path)


@pytest.mark.parametrize(
    ("first", "type_"), [(2**63, pa.uint64()), (10**30, pa.decimal128(38, 0)), (10**25, pa.decimal128(38, 10))], ids=str
)
def test_ids_beyond_a_bigint_have_one_answer(first, type_, spark, tmp_path):
    ids = [first + step if type_ == pa.uint64() else Decimal(first + step) for step in (1, 2, 3)]
    model, rows = quarters(*ids[:2], type=type_), {"c": pa.array(ids, type_)}
    for scorer in ALL[:-1]:
        assert positive(scorer, model, rows, spark, tmp_path) == approx([0.25, 0.75, 0.5]), scorer
    assert model.predict_proba(pd.DataFrame({"c": [first + 2, None]}, dtype=object))[:, 1] == approx([0.75, 0.5])
    with pytest.raises(InputError, match="told apart"):
        model.export("onnx", tmp_path / "m.onnx")


def test_ids_that_one_none_made_floats():
    model = quarters(ID + 1, ID + 2)
    with pytest.raises(InputError, match="Int64"):
        model.predict_proba(pd.DataFrame({"c": [ID + 2, None]}))
    assert model.predict_proba(pd.DataFrame({"c": [ID + 2, None]}, dtype="Int64"))[:, 1] == approx([0.75, 0.5])


@pytest.mark.parametrize("hashed", [False, True])
@pytest.mark.parametrize(("limit", "type_"), [(2**53, pa.float64()), (2**24, pa.float32())], ids=str)
def test_a_fit_on_ids_that_lost_digits_is_refused(limit, type_, hashed):
    model = quarters(limit - 2.0, limit - 1.0, hashed, type=type_)
    assert model.predict_proba(pa.table({"c": pa.array([limit - 1.0], type_)}))[0, 1] == approx(0.75, abs=1e-5)
    with pytest.raises(InputError, match="too large for its .*-bit floats"):
        quarters(1.0, float(limit), hashed, type=type_)


def test_a_fit_through_spark_records_what_was_hashed(spark, tmp_path):
    data = write({"c": [DAYS[0]] * 4 + [DAYS[1]] * 4, "label": local.T["label"]}, tmp_path)
    sparklr.fit(data, features=["c"], hash=["c"], model=tmp_path / "m")
    with pytest.raises(InputError, match="is timestamp.* here, but was dates in training"):
        sparklr.load(tmp_path / "m").predict_proba(pd.DataFrame({"c": MIDNIGHTS}))


@pytest.mark.parametrize("scorer", ["transform", "sql", "onnx"])
def test_levels_that_were_32_bit_floats_are_found_as_doubles(scorer, spark, tmp_path):
    model, rows = quarters(0.1, 0.2, type=pa.float32()), {"c": [0.1, float(np.float32(0.2)), 0.3]}
    assert positive(scorer, model, rows, spark, tmp_path) == pytest.approx([0.25, 0.75, 0.5])
