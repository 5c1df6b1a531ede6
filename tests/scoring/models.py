"""Models with random coefficients over awkward columns, and what the NumPy scorer makes of them."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparklr.data.classes import Classes
from sparklr.data.inputs import HashedColumns, LevelColumn, NumberColumn, VectorColumn
from sparklr.families.registry import FAMILIES
from sparklr.model.fitted import FittedModel, ReadSpec
from sparklr.model.scorer import Scorer
from sparklr.terms.base import FittedTerm
from sparklr.terms.encoder import Encoder
from sparklr.terms.ops import Cross, Impute, Indicators, IsMissing, LookUp, Multiply, Positions, Value, inputs_of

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
_RANDOM = np.random.default_rng(2)


def number(name, flagged=False):
    column = NumberColumn(name)
    groups = Value(name, Impute(column, _RANDOM.normal())), Value(f"{name}=(missing)", IsMissing(column))
    return FittedTerm(name, groups[: 1 + flagged])


def look_up(name):
    levels = LevelColumn(name).read(pa.record_batch([POOLS[name][:-1]], [name])).levels
    return LookUp(LevelColumn(name), levels.sort())


def indicators(index, **options):
    group = Indicators(index, _RANDOM.dirichlet(np.ones(index.size)), **options)
    return FittedTerm(group.name, (group,))


def _terms():
    x, n = number("x", flagged=True), number("n.1")
    names = ("text", ODD, "rank", "small", "price", "flag", "day", "moment", "wall")
    levels, x_value = {name: look_up(name) for name in names}, x.groups[0].value
    sides = levels["text"], levels["rank"]
    # Every level is in some pair, and a third of the pairs are unseen.
    pairs = [a * (sides[1].size + 1) + b for a in range(sides[0].size) for b in range(sides[1].size) if (a + b) % 3]
    return (
        x,
        n,
        FittedTerm("x^2", (Value("x^2", Impute(Multiply((NumberColumn("x"),) * 2), 0.5)),)),
        FittedTerm("x:n.1", (Value("x:n.1", Multiply((x_value, n.groups[0].value))),)),
        *map(indicators, levels.values()),
        indicators(Cross(sides, np.array(pairs)), by_side=True),
        indicators(levels["flag"], slope=x.groups[0], slope_mean=x_value.fill),
    )


PLAIN = _terms()
LIST = FittedTerm("list", (Positions.seeing(VectorColumn("list"), 3, np.array([0, 2])),))
BUCKETS = FittedTerm("(hashed)", (Positions(HashedColumns(("day", "text"), 4), 16, 16),))
TWO, THREE = Classes(("no", "it's ${x}"), "string"), Classes((3, 5, 8), "smallint")


def rows(n_rows=300):
    random = np.random.default_rng(0)
    columns = {name: pool.take(random.integers(len(pool), size=n_rows)) for name, pool in POOLS.items()}
    return pa.table({"id": np.arange(n_rows), **columns})


def fitted_with(terms, classes, family, coef, kinds=KINDS, **options):
    encoder = Encoder(tuple(dict.fromkeys(inputs_of(tuple(terms)))), tuple(terms))
    full = np.zeros((len(coef), encoder.width))
    full[:, : encoder.n_fitted] = coef
    scorer = Scorer(encoder, classes, FAMILIES[family], encoder.with_unseen(full), **options)
    return FittedModel(scorer, ReadSpec("label", None, None, 1.0, kinds), None, None, None)


def random_model(terms, classes, family, **options):
    random = np.random.default_rng(1)
    coef = random.normal(size=(1 if family == "binary" else len(classes), 1 + sum(item.size for item in terms)))
    return fitted_with(terms, classes, family, coef / 2, **options)


def fixed_margins(margins, family):
    """Of one column, x, which has no effect."""
    classes = TWO if family == "binary" else THREE
    return fitted_with([number("x")], classes, family, [[m, 0.0] for m in margins])


MODELS = {
    "binary": random_model(PLAIN, TWO, "binary", threshold=0.8, offset="base"),
    "softmax": random_model(PLAIN, THREE, "softmax", threshold=0.7),
    "ovr": random_model(PLAIN[:6], THREE, "ovr"),
    "two-class softmax": random_model(PLAIN[:2], Classes((False, True), "boolean"), "softmax", threshold=0.3),
    "array": random_model((LIST, *PLAIN[3:6]), THREE, "softmax"),
}
HASHED = random_model((*PLAIN[:6], BUCKETS), TWO, "binary")
EXTREMES = [fixed_margins([1000, 999, 998], "softmax"), fixed_margins([-1000, -1001, -1002], "ovr")]
EXTREME_PROBABILITIES = [0.665241, 0.244728, 0.090031]


def truth(fitted, table):
    """Class indices and probabilities, with -1 and NaN for none."""
    scorer = fitted.scorer
    [batch] = table.select(scorer.spec.columns).combine_chunks().to_batches()
    log_proba = scorer.family.log_proba(scorer.margin(scorer.encoder.evaluator(scorer.pack(batch))))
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
