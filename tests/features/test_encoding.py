from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import logit

from sparklr import InputError
from sparklr.data.arrays import as_coded, as_microseconds
from sparklr.data.hashing import hash_text
from sparklr.data.inputs import NumberColumn, VectorColumn
from sparklr.data.packing import pack
from sparklr.data.spec import ModelSpec, Span, Split
from tests.local import T, by_term, column, fit, vectors

seeded = settings(max_examples=50, deadline=None, derandomize=True)


def spelled(array):
    coded = as_coded(array, "c")
    return coded.levels.take(coded.codes).to_pylist()


@pytest.mark.parametrize(
    "array",
    [
        pa.array([2, None, 0]),
        pa.array([2.0, np.nan, -0.0]),
        pa.array([2, None, 0], pa.float32()),
        pa.array(["2", None, "0"], pa.large_string()),
        pa.array(["2", None, "0"]).dictionary_encode(),
        pa.array([Decimal("2.00"), None, Decimal("0.00")]),
    ],
)
def test_a_level_has_one_spelling_whatever_its_type(array):
    assert spelled(array) == ["2", "(missing)", "0"]


@seeded
@given(st.lists(st.text(max_size=20), min_size=1, max_size=8), st.text(max_size=3))
def test_the_text_hash_follows_its_published_formula(texts, salt):
    from zlib import crc32

    def mix(word):
        word = (word + 0x9E3779B97F4A7C15) % 2**64
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    expected = [
        mix(crc32(salt.encode()) + sum((byte + 1) * (mix(at) | 1) for at, byte in enumerate(text.encode())))
        for text in texts
    ]
    assert hash_text(pa.array(["sliced off", *texts])[1:], salt).tolist() == expected


def test_similar_texts_fill_buckets_evenly():
    counts = np.bincount((hash_text(pa.array([f"user{i}" for i in range(100_000)])) % 1024).astype(int))
    assert counts.var() == approx(counts.mean(), rel=0.15)


@seeded
@given(st.permutations(range(8)), st.integers(1, 8))
def test_the_digest_ignores_order_and_storage_but_not_values(order, size):
    spec = ModelSpec((NumberColumn("x"), VectorColumn("v")), "label")

    def digest(table, size=8):
        return sum(block.digest for batch in table.to_batches(size) for block in pack([batch], spec)) % 2**64

    table = pa.table(T | {"v": vectors([[1.0, -1.0]] * 4 + [(2, [1], [3.0])] * 4)})
    assert digest(table.take(order), size) == digest(table)
    assert digest(table.set_column(2, "v", vectors([[-1.0, 1.0]] * 4 + [[0.0, 3.0]] * 4))) != digest(table)
    assert digest(table.set_column(0, "x", pa.array(T["x"][::-1]))) != digest(table)


def test_times_are_utc_in_every_spelling():
    moment = datetime(2013, 11, 1, tzinfo=UTC)
    texts = ["2013-11-01", "2013-11-01 00:00:00", "2013-11-01T00:00:00Z", "2013-10-31T19:00:00-05:00"]
    for array in (pa.array(texts), pa.array([date(2013, 11, 1)]), pa.array([moment], pa.timestamp("ms", "Asia/Tokyo"))):
        assert set(as_microseconds(array, "t")) == {moment.timestamp() * 1e6}
    with pytest.raises(InputError, match="'t' does not hold ISO 8601 times"):
        as_microseconds(pa.array(["01/02/2013"]), "t")


def test_a_split_by_id_is_the_same_in_any_order():
    spec = ModelSpec((NumberColumn("id"),), "label", split=Split("id", "id", Span(0.2), Span(None, 0.2)))

    def sides(seed):
        ids = np.random.default_rng(seed).permutation(1000)
        blocks = list(pack(pa.table({"id": ids, "label": ids % 2}).to_batches(), spec))
        return [{int(i) for block in blocks if block.held_out == side for i in block.numbers[:, 0]} for side in (0, 1)]

    train, holdout = sides(0)
    assert [train, holdout] == sides(1) and train | holdout == set(range(1000)) and not train & holdout
    assert 150 < len(holdout) < 250


@pytest.fixture
def gappy():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(3, 1, 600), "g": rng.choice(["a", "b", None], 600)})
    frame["label"] = (rng.logistic(size=600) < frame.x - 3).astype(float)
    frame.loc[rng.random(600) < 0.2, "x"] = np.nan
    frame.loc[:9, "label"] = np.nan
    return frame


@pytest.mark.parametrize("partitions", [1, 7])
def test_imputing_is_the_mean_with_an_indicator_and_a_level(gappy, partitions):
    model, kept = fit(gappy, partitions), gappy.dropna(subset="label")
    design = np.column_stack([kept.x.fillna(kept.x.mean()), kept.x.isna(), kept.g == "b", kept.g.isna()]).astype(float)
    reference = sm.Logit(kept.label, sm.add_constant(design)).fit(disp=0)
    assert list(by_term(model)) == ["(intercept)", "x", "x=(missing)", "g=b", "g=(missing)"]
    assert column(model) == approx(reference.params.to_numpy())
    assert model.predict_proba(kept)[:, 1] == approx(reference.predict())
    assert model.result.data.dropped == {"no label": 10}
    assert model.result.data.imputed == {"x": kept.x.isna().sum(), "g": kept.g.isna().sum()}


def test_dropping_applies_to_training_only(gappy):
    model = fit(gappy, missing="drop")
    assert by_term(model) == approx(by_term(fit(gappy.dropna().reset_index(drop=True))))
    assert model.result.rows + sum(model.result.data.dropped.values()) == 600
    assert np.isfinite(model.predict_proba(gappy)).all()


@pytest.mark.parametrize("reg", [None, 0.01])
def test_an_unseen_level_scores_as_the_average_level(reg):
    levels = ["a"] * 12 + ["b"] * 4
    model = fit({"g": levels, "label": [1, 0, 0] * 4 + [1, 1, 1, 0]}, reg=reg)
    margins = logit(model.predict_proba(pa.table({"g": ["a", "b", "new", None]}))[:, 1])
    assert margins[2:] == approx([0.75 * margins[0] + 0.25 * margins[1]] * 2)


def test_renaming_a_level_changes_no_penalised_prediction():
    levels, label = list("aaabbbcc") * 3, T["label"] * 3
    renamed = [level.replace("a", "z") for level in levels]
    first, second = (
        fit({"g": g, "label": label}, reg=0.1).predict_proba(pa.table({"g": g})) for g in (levels, renamed)
    )
    assert first == approx(second)


def test_hashing_without_collisions_is_one_hot():
    rng = np.random.default_rng(1)
    data = pa.table(
        {"g": rng.choice(list("abcdef"), 300), "h": rng.choice(list("abc"), 300), "label": rng.random(300) < 0.4}
    )
    hashed = fit(data, 3, hash="g,h", reg=0.01)
    assert len(hashed.coefficients) == 10
    assert hashed.predict_proba(data) == approx(fit(data, reg=0.01).predict_proba(data), abs=1e-6)


def test_too_many_levels_shows_the_fix():
    with pytest.raises(InputError, match="more than 100,000 levels. Add `hash=.*user id"):
        fit({"user id": np.arange(120_000).astype(str), "label": np.arange(120_000) % 2}, 2)


def test_a_leak_tops_the_single_features():
    rng = np.random.default_rng(2)
    label = rng.random(3000) < 0.3
    noise = {"n": rng.normal(size=3000), "many": rng.integers(0, 300, 3000).astype(str)}
    leak = (rng.integers(0, 10, 3000) * 2 + label).astype(str)
    found = fit(noise | {"leak": leak, "label": label}, reg=0.01).result.single_features
    assert (found[0].feature, found[0].auc) == ("leak", 1) and all(other.auc < 0.56 for other in found[1:])


def test_local_rows_in_another_spelling_are_not_scored_silently(caplog):
    model = fit({"flag": [x == 1 for x in T["x"]] * 3, "g": list("abc") * 8, "label": T["label"] * 3})
    with pytest.raises(InputError, match="'flag' is int64 here"):
        model.predict_proba(pa.table({"flag": [1], "g": ["a"]}))
    model.predict_proba(pa.table({"flag": [True] * 30, "g": [" a"] * 30}))
    assert "Most rows have a level of 'g'" in caplog.text
