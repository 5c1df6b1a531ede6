"""Models with random coefficients over awkward columns, and what the NumPy scorer makes of them."""

from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparklr.data.block import pack_features
from sparklr.data.classes import Classes
from sparklr.data.spec import Category, Hashed, ModelSpec, Number, Vector
from sparklr.model.fitted import FittedModel, ReadSpec
from sparklr.model.scorer import Scorer
from sparklr.terms.base import CategoryTerms, NumberTerms, VectorTerms
from sparklr.terms.encoder import Encoder

ODD = 'it\'s a `b`.c \\ "d" ${env:HOME}'
NAN, INF = float("nan"), float("inf")
MOMENT = datetime(2013, 11, 3, 6, 30, tzinfo=UTC)
# The last value of each category is new to the model.
POOLS = {
    "x": pa.array([0.5, -1.25, 2.0, 0.0, 3.5, 0.1, None, NAN, 1.0, -0.3, 0.7, 1.5, INF, 800.0]),
    "n.1": pa.array([1, 2, -3, None], pa.int32()),
    "text": pa.array(["a", "it's", "\\", "${env:HOME}", "é\n", "", "A", "'); --", None, "new"]),
    ODD: pa.array(["p", "q", None, "new"]),
    "rank": pa.array([1.0, 2.5, 1e-7, 1e21, 0.0, -0.0, 1e15, NAN, None, 7.0]),
    "small": pa.array([0.1, 2.0, None, 0.3], pa.float32()),
    "price": pa.array([Decimal("0.30"), Decimal("2.00"), None, Decimal("9.99")], pa.decimal128(5, 2)),
    "flag": pa.array([True, False, None]),
    "day": pa.array([date(2013, 1, 1), date(2020, 10, 30), None, date(1999, 1, 1)]),
    "moment": pa.array([MOMENT, MOMENT.replace(hour=5), MOMENT.replace(microsecond=500), None, MOMENT.replace(day=9)]),
    "wall": pa.array([datetime(2013, 3, 10, 2, 30), datetime(2013, 1, 1), None, datetime(2001, 1, 1)]),
    "base": pa.array([0.0, 0.5, -2.0, 1.0, 0.25, 3.0, -1.0, None]),
    "list": pa.array([[1.0, 0.0, 2.0], [0.5, -1.0, 0.0], [0.0, 0.0, 0.0], [3.0, 1.0, 1.0], [NAN, 1.0, 1.0], None]),
}
KINDS = dict.fromkeys(POOLS, "numeric") | {"text": "text", ODD: "text", "flag": "boolean", "list": "a vector"}
KINDS |= dict.fromkeys(("day", "moment", "wall"), "a date or time")
PLAIN = (
    Number(("x",)),
    Number(("n.1",)),
    Number(("x", "x")),
    Number(("x", "n.1")),
    *(Category((name,), (False,)) for name in ("text", ODD, "rank", "small", "price", "flag", "day", "moment", "wall")),
    Category(("text", "rank"), (False, True)),
    Category(("flag",), (False,), "x"),
)
TWO, THREE = Classes(("no", "it's ${x}"), "string"), Classes((3, 5, 8), "smallint")


def rows(n_rows=300):
    random = np.random.default_rng(0)
    columns = {name: pool.take(random.integers(len(pool), size=n_rows)) for name, pool in POOLS.items()}
    return pa.table({"id": np.arange(n_rows), **columns})


def fitted_with(terms, classes, family, coef, kinds=KINDS, **options):
    encoder = Encoder(tuple(terms))
    full = np.zeros((len(coef), encoder.width))
    full[:, : encoder.starts[-1]] = coef
    scorer = Scorer(encoder, classes, family, encoder.with_unseen(full), **options)
    return FittedModel(scorer, ReadSpec("label", None, None, 1.0, kinds), None, None, None)


def random_model(features, classes, family, **options):
    random = np.random.default_rng(1)
    terms = [_terms(feature, random) for feature in features]
    coef = random.normal(size=(1 if family == "binary" else len(classes), 1 + sum(item.size for item in terms)))
    return fitted_with(terms, classes, family, coef / 2, **options)


def _terms(feature, random):
    if isinstance(feature, Number):
        return NumberTerms(feature, random.normal(), "x" in feature.columns)
    if isinstance(feature, Vector):
        return VectorTerms.seeing(feature, 3, np.array([0, 2]))
    if isinstance(feature, Hashed):
        return VectorTerms(feature, 1 << feature.bits, 1 << feature.bits)
    known = {name: POOLS[name][:-1].take(random.integers(len(POOLS[name]) - 1, size=80)) for name in feature.keys}
    [coded] = pack_features(pa.RecordBatch.from_pydict(known), ModelSpec((replace(feature, times=None),))).categories
    levels = tuple(sorted(coded.levels.to_pylist()))
    return CategoryTerms(feature, levels, tuple(random.dirichlet(np.ones(len(levels)))), 0.75)


def fixed_margins(margins, family):
    """Of one column, x, which has no effect."""
    classes = TWO if family == "binary" else THREE
    return fitted_with([NumberTerms(Number(("x",)), 0.0, False)], classes, family, [[m, 0.0] for m in margins])


MODELS = {
    "binary": random_model(PLAIN, TWO, "binary", threshold=0.8, offset="base"),
    "softmax": random_model(PLAIN, THREE, "softmax", threshold=0.7),
    "ovr": random_model(PLAIN[:6], THREE, "ovr"),
    "two-class softmax": random_model(PLAIN[:2], Classes((False, True), "boolean"), "softmax", threshold=0.3),
    "array": random_model((Vector("list"), *PLAIN[3:6]), THREE, "softmax"),
}
HASHED = random_model((*PLAIN[:6], Hashed(("day", "text"), 4)), TWO, "binary")
EXTREMES = [fixed_margins([1000, 999, 998], "softmax"), fixed_margins([-1000, -1001, -1002], "ovr")]
EXTREME_PROBABILITIES = [0.665241, 0.244728, 0.090031]


def truth(fitted, table):
    """Class indices and probabilities, with -1 and NaN for none."""
    scorer = fitted.scorer
    [batch] = table.select(scorer.spec.columns).combine_chunks().to_batches()
    log_proba = scorer.log_proba(scorer.margin(scorer.pack(batch)))
    return scorer.predict(log_proba), np.exp(log_proba).T


def frame_of(spark, table, folder):
    pq.write_table(table, folder / "rows.parquet")
    return spark.read.parquet(str(folder / "rows.parquet"))


def assert_agrees(frame, fitted, table):
    found = sorted(frame.select("id", "prediction", "probability").collect(), key=lambda row: row[0])
    indices, probabilities = truth(fitted, table)
    labels = [*fitted.scorer.classes.values, None]
    assert [row[2] is None for row in found] == np.isnan(probabilities[:, 0]).tolist()
    filled = [row[2] or [NAN] * probabilities.shape[1] for row in found]
    np.testing.assert_allclose(filled, probabilities, rtol=0, atol=1e-9)
    assert [row[1] for row in found] == [labels[index] for index in indices]
