"""Fitting, evaluating and retraining on pandas and Arrow tables, with no JVM."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from pyspark.ml.linalg import Vectors
from pytest import approx
from sklearn.metrics import log_loss

import sparklr
from sparklr import InputError
from sparklr.tables import arrow
from tests.local import by_term, column


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x, k, c = rng.normal(size=900), rng.integers(4, size=900), rng.choice(list("pqr"), 900)
    return pd.DataFrame({"x": x, "k": k, "c": c, "label": (rng.logistic(size=900) < x + (c == "q") - k / 2) * 1})


class Stream:
    """A table of another library, which offers only Arrow's C interface."""

    def __init__(self, frame):
        self.__arrow_c_stream__ = pa.table(frame).__arrow_c_stream__


FORMS = {
    "pandas": lambda frame: frame,
    "table": pa.table,
    "batch": pa.RecordBatch.from_pandas,
    "stream": Stream,
    "chunks": lambda frame: pa.Table.from_batches(pa.table(frame).to_batches(7)),
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow dtypes": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "narrow": lambda frame: frame.astype({"k": "float16", "label": "uint8"}),
    "sparse": lambda frame: frame.astype({"k": pd.SparseDtype(int)}),
    "categories": lambda frame: frame.astype({"c": pd.CategoricalDtype(list("rzqp")), "label": "category"}),
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "stored index": lambda frame: pa.Table.from_pandas(frame.sample(frac=1, random_state=0)),
    "named index": lambda frame: frame.set_index([frame.x.rename("leak") + frame.label, frame.c]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_fit_of_statsmodels(frame, form):
    data = FORMS[form](frame)
    model, expected = (
        sparklr.fit(data, where="c <> 'z' and k < 3"),
        smf.logit("label ~ x + k + c", frame[frame.k < 3]).fit(disp=0),
    )
    assert list(by_term(model)) == ["(intercept)", "x", "k", "c=q", "c=r"]
    assert column(model) == approx(expected.params.to_numpy()[[0, 3, 4, 1, 2]], rel=1e-6)
    assert model.evaluate(data).log_loss == approx(log_loss(frame.label, expected.predict(frame)))
    assert np.sort(model.predict_proba(data)[:, 1]) == approx(np.sort(expected.predict(frame)), abs=1e-6)


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT])
def test_every_spelling_of_a_gap_is_missing(frame, gap):
    gaps = {name: frame.index % step == 0 for name, step in (("x", 5), ("c", 7), ("label", 11))}
    clean = pa.table({name: pa.array(frame[name].to_numpy(), mask=gaps.get(name)) for name in frame})
    ugly = frame.astype(object)
    for name, rows in gaps.items():
        ugly.loc[rows, name] = gap
    assert by_term(sparklr.fit(ugly)) == by_term(sparklr.fit(clean))


def test_the_category_dtype_makes_levels_of_numbers_and_bins(frame):
    assert by_term(sparklr.fit(frame.astype({"k": "category"}))) == by_term(sparklr.fit(frame, categorical="k"))
    binned = frame.assign(x=pd.cut(frame.x, [-9, 0, 9]))
    assert by_term(sparklr.fit(binned)) == by_term(sparklr.fit(binned.astype({"x": str})))


def test_column_labels_need_not_be_text(frame):
    model = sparklr.fit(frame.set_axis([0, 1.5, ("a", "b"), "label"], axis=1))
    assert list(by_term(model))[1:3] == ["0", "1.5"] and column(model) == approx(column(sparklr.fit(frame)))


@pytest.mark.parametrize("make", [list, np.array, Vectors.dense, lambda row: Vectors.sparse(2, [0, 1], row)])
def test_a_column_of_lists_or_vectors_is_several_features(frame, make):
    packed = frame[["label"]].assign(v=pd.Series([make(row) for row in frame[["x", "k"]].to_numpy()], dtype=object))
    assert column(sparklr.fit(packed)) == approx(column(sparklr.fit(frame, exclude="c")))


@pytest.mark.parametrize(
    "written",
    [
        lambda days: days,
        lambda days: days.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        lambda days: days.to_period("D"),
        lambda days: pd.Index(days.date),
        lambda days: days.strftime("%Y-%m-%d"),
    ],
)
@pytest.mark.parametrize("time", ["day", "to_date(day)"])
def test_a_time_may_be_the_index_and_of_any_type(frame, written, time):
    days = written(pd.to_datetime(np.arange(900) // 100, unit="D")).rename("day")
    model = sparklr.fit(frame.set_index(days), time=time, holdout="2d")
    assert column(model) == approx(column(sparklr.fit(frame[:700])))


def test_a_column_that_cannot_be_read_matters_only_if_it_is_used(frame, tmp_path):
    ugly = pd.concat([frame.assign(note=["a", 1] * 450, key=np.arange(900)), frame.k], axis=1)
    for features, message in (("note", "'note' mixes values"), ("k", "2 columns named 'k'")):
        with pytest.raises(InputError, match=message):
            sparklr.fit(ugly, features=features)
    result = sparklr.retrain(ugly, store=tmp_path, run_id="1", features="x,c", id="key")
    assert result.promoted and sparklr.load(tmp_path).evaluate(ugly).rows == 900


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"where": "hash(c) > 0"}, r"without Spark: HASH\(c\) is not supported"),
        ({"where": "round(x, 1) > 0"}, "is not supported"),
        ({"where": "ltrim(c) = 'p'"}, "is not supported"),
        ({"where": "k in (select 1)"}, "is not supported"),
        ({"where": "k > 0; k < 2"}, "one expression"),
        ({"where": "k >"}, "cannot be evaluated as SQL"),
        ({"where": ""}, "one expression"),
        ({"where": "kk > 0"}, "'kk' is not in the data"),
        ({"where": "k + 1"}, "should be a condition"),
        ({"where": "k > 9"}, "0 rows"),
        ({"label": "int(c)"}, "Could not convert"),
        ({"label": "string(x / 1e9)"}, "small numbers"),
        ({"time": "to_date(c, 'yy-MM-dd')"}, "time format"),
        ({"delimiter": ";"}, "no effect unless the data is a path"),
    ],
)
def test_bad_settings_get_one_clear_message(frame, settings, message):
    with pytest.raises(InputError, match=message) as raised:
        sparklr.fit(frame, **settings)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "settings", [{}, {"solver": "sgd", "epochs": 2}, {"reg": "0.1,0.01", "hash": "c", "hash_bits": 4}]
)
def test_no_bit_depends_on_the_number_of_threads(frame, monkeypatch, settings):
    monkeypatch.setattr(arrow, "_PARTITION_BYTES", 4000)
    estimates = []
    for cores in (1, 5):
        monkeypatch.setattr(arrow.ArrowTable, "_blocks", staticmethod(partial(arrow.LocalBlocks, cores=cores)))
        model = sparklr.fit(frame, **settings)
        estimates.append(by_term(model))
        assert model.evaluate(frame).log_loss == approx(log_loss(frame.label, model.predict_proba(frame)))
    assert estimates[0] == estimates[1]


def test_spark_is_never_imported(tmp_path):
    code = """
import sys, pandas, sparklr
sys.modules["pyspark"] = None
rows = pandas.DataFrame({"x": [0, 0, 0, 1, 1, 1] * 50, "y": [0, 0, 1, 0, 1, 1] * 50, "key": range(300)})
sparklr.retrain(rows, label="y", features="x", id="key", store="store", run_id="1")
assert "duckdb" not in sys.modules
print(sparklr.fit(rows, label="y > 0", features="x", model="model").evaluate(rows).rows)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "300\n", done.stderr
