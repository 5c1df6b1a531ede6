"""A dict is scored by other code than a table is, and must get the same answer, or the same refusal."""

import pickle
import sys
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparklr
from sparklr import InputError
from sparklr.api import Model
from tests.scoring import models, scorers
from tests.scoring.every_term import FORMULAS, model_of, ugly_rows


def assert_agrees(model, table):
    rows, expected = table.to_pylist(), model.predict_proba(table)
    for name in (field.name for field in table.schema if pa.types.is_map(field.type)):
        rows = [row | {name: None if row[name] is None else dict(row[name])} for row in rows]
    for found in (np.vstack([model.predict_proba(row) for row in rows]), model.predict_proba(rows)):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", [*models.MODELS, "hashed"])
def test_awkward_columns(name):
    # Python has no 32-bit floats, and its decimals are left to Arrow.
    rows = models.rows().drop_columns(["small", "price"])
    pool = np.random.default_rng(0).choice([0.1, 2.0, np.nan, 0.3], len(rows))
    rows = rows.append_column("small", pa.array(pool)).append_column("price", pa.array(pool))
    assert_agrees(Model(models.MODELS.get(name, models.HASHED)), rows)


@pytest.mark.parametrize("name", FORMULAS)
def test_every_term(name):
    assert_agrees(model_of(name), ugly_rows())


REPEATED = datetime(2013, 11, 3, 1, 30, tzinfo=ZoneInfo("America/New_York"))
VALUES = [
    *(2, 2.0, "2", " 02.0", 2.5, "2.50", -0.0, 2**53 + 1, 2.0**53, Decimal("2.50"), np.float32(2.5), np.int64(2)),
    *(True, "true", "café", "cafe\u0301\u00a0", "", b"2", None, np.nan, np.float64("nan"), np.inf, [2.0], {"a": 2}),
    *(date(2013, 1, 1), "2013-01-01", REPEATED, REPEATED.replace(fold=1), pd.Timestamp(REPEATED)),
]
LEVELS = [(2, 2.5), (2, 2**53 + 1), ("2", "café"), (False, True), (date(2013, 1, 1), None), (REPEATED, None)]


@pytest.mark.parametrize("hashed", [False, True])
@pytest.mark.parametrize("levels", LEVELS, ids=str)
def test_a_value_of_any_type_is_read_as_in_a_table(levels, hashed):
    model = scorers.quarters(*levels, hashed=hashed)
    for value in VALUES:
        try:
            expected = model.predict_proba(pa.table({"c": [value]}))
        except InputError:
            with pytest.raises(InputError, match="'c'"):
                model.predict_proba({"c": value})
        else:
            assert model.predict_proba({"c": value}) == pytest.approx(expected, abs=1e-12), value


@pytest.mark.parametrize("hashed", [False, True])
def test_levels_that_were_32_bit_floats_are_found_as_doubles(hashed, tmp_path):
    scorers.quarters(0.1, 0.2, hashed=hashed, type=pa.float32()).save(tmp_path / "m")
    model, values = sparklr.load(tmp_path / "m"), [0.1, float(np.float32(0.1)), float(np.float32(0.2))]
    for rows in (pa.table({"c": values}), [{"c": value} for value in values]):
        assert model.predict_proba(rows)[:, 1] == pytest.approx([0.25, 0.25, 0.75], abs=1e-6)


@pytest.mark.parametrize("repeats", [1, 20])
def test_each_row_of_a_list_is_read_as_if_alone(repeats):
    model = scorers.quarters(2, 2**53 + 1)
    rows = [{"c": 2}, {"C": str(2**53 + 1), "other": object()}, {"c": np.nan}] * repeats
    assert model.predict_proba(rows)[:, 1] == pytest.approx([0.25, 0.75, 0.5] * repeats)
    for row, message in [
        ({"cc": 2}, "'c' is not in the data"),
        ({"c": True}, "is bool here"),
        ([2], "a dict for each"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict_proba([{"c": 2}] * repeats + [row])
    assert model.predict_proba([]).shape == (0, 2)


def test_an_ordinary_row_takes_few_calls_and_none_to_arrow():
    rng = np.random.default_rng(0)
    columns = {f"x{j}": rng.normal(size=500) if j % 2 else rng.choice(list("abc"), 500) for j in range(20)}
    table = pa.table(columns | {"label": rng.integers(2, size=500)})
    model, row, calls = sparklr.fit(table), table.slice(0, 1).to_pylist()[0], []
    expected = model.predict_proba(row)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_filename))
    try:
        model.predict_proba(row)
    finally:
        sys.setprofile(None)
    assert len(calls) < 120 and not [name for name in calls if "arrow" in name]
    assert pickle.loads(pickle.dumps(model)).predict_proba(row).tolist() == expected.tolist()
