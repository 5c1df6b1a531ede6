"""A table in memory gives what Spark gives for the same rows."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

import sparklr
from sparklr.spark.selection import Selection
from sparklr.tables.arrow import ArrowTable
from tests.local import by_term

TIMES = [datetime(2023, 12, 28, 22, 30, 5) + timedelta(hours=13 * step) for step in range(20)]
POOLS = {
    "x": pa.array([0.0, -0.5, 0.5, 1.5, 2.5, -2.7, 19.99, float("nan")]),
    "f": pa.array([0.1, 0.5, -3.0, float("nan")], pa.float32()),
    "k": pa.array([-7, -1, 0, 1, 2, 3, 12]),
    "tiny": pa.array([-128, 5, 127], pa.int8()),
    "unsigned": pa.array([0, 200], pa.uint8()),
    "price": pa.array([Decimal("0.30"), Decimal("-2.50"), Decimal("9.99")], pa.decimal128(5, 2)),
    "s": pa.array(["a", "A", "a_b", "axb", "it's", " pad\u00a0 ", "", "Zürich", "{0}"]),
    "code": pa.array(["1", "02", "1.5", "x"]),
    "b": pa.array([True, False]),
    "m": pa.array([1, 2, 12], pa.int32()),
    "d": pa.array([date(2023, 12, 28) + timedelta(step) for step in range(9)]),
    "t": pa.array(TIMES, pa.timestamp("us", "America/New_York")),
    "wall": pa.array(TIMES),
    "iso": pa.array([time.isoformat(" ") for time in TIMES]),
    "zoned": pa.array([f"{time.isoformat()}+02:00" for time in TIMES]),
    "uk": pa.array([f"{time:%d/%m/%Y %H:%M}" for time in TIMES]),
    "a.b `c`": pa.array([1, 5]),
}
EXPRESSIONS = r"""
x > 0.5; x is null; x is not null; isnan(x); isnull(x); X <= k; x != 0; k == 1; k <=> null; f > 0.1; f = 0.5; true
b and x > 0; b or x > 0; not (b and k > 0); !b; b is true; b is not false; not k = 1 or b and x < 0; (k > 1) = b
k in (1, 2); k not in (1, null); s in ('a', "it's"); s = 'it\'s'; s = '{0}'; s < 'a'; x between 0 and 2
k not between -1 and 1; s like 'a_b'; s like 'a\_b'; s not like 'a%'; s ilike 'A%'; s rlike '^[a-z]+$'
case when x > 1 then 'high' when x > 0 then 'low' end; case k when 1 then 10 else 0 end; if(b, x, k)
coalesce(x, k, 0); nvl(s, '?'); nullif(k, 0); greatest(x, k); least(x, k, 1)
k / 2; x / m; k div 2; k % 3; x % 2; pmod(k, 3); pmod(k, -3); -k * 2 + 1; 1 - (k - 2); tiny * 100; unsigned - 201
price * 2 > 0.6; abs(k); round(x); floor(x); ceil(x); log(x); exp(k); sqrt(abs(x)); pow(k, 2); 1e1 * k
cast(x as int); int(price); bigint(b); double(k); boolean(k); string(k); string(x); string(b); string(d); string(t)
string(price); try_cast(code as int); try_cast(code as double); cast(x as decimal(6, 1)); date(t); cast(iso as date)
concat(s, '-', k); s || code; upper(s); lower(s); trim(s); length(s); substr(s, 2); substring(s, 0, 2); substr(s, -2, 1)
left(s, 2); startswith(s, 'a'); endswith(s, 'b'); contains(s, '_'); `a.b ``c``` > 1
d >= '2024-01-01'; d < date'2024-01-02'; t > '2024-01-01 12:00:00'; wall >= '2024-01-01'; t < d; d + 1
t >= timestamp'2024-01-02 00:00:00'; year(d); quarter(d); month(t); day(t); dayofmonth(iso); dayofyear(d); weekofyear(d)
dayofweek(d); dayofweek(t); weekday(wall); hour(t); hour(wall); minute(iso); second(t); make_date(2024, m, 28)
make_timestamp(2024, m, 1, m, 30, 0); to_date(iso); to_date(uk, 'dd/MM/yyyy HH:mm'); to_timestamp(iso)
to_timestamp(zoned); to_timestamp(uk, 'dd/MM/yyyy HH:mm'); timestamp_seconds(k * 100000); timestamp_millis(k)
date_format(t, 'yyyy-MM'); date_format(d, 'EEE d MMM'); date_trunc('month', t); date_trunc('week', d)
datediff(d, '2024-01-01'); date_add(d, m); date_sub(t, 3); t - interval 36 hours
hour(zoned); quarter(zoned); date_format(zoned, 'HH'); date_trunc('day', zoned); to_date(zoned)
concat_ws('-', s, k, d)
"""


@pytest.fixture
def utc(spark):
    before = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    yield spark
    spark.conf.set("spark.sql.session.timeZone", before)


def rows(n_rows):
    rng = np.random.default_rng(0)
    picks = {
        name: pa.array(rng.integers(len(pool), size=n_rows), mask=rng.random(n_rows) < 0.1)
        for name, pool in POOLS.items()
    }
    return pa.table({name: pool.take(picks[name]) for name, pool in POOLS.items()})


def comparable(value):
    if isinstance(value, datetime):
        return value.astimezone(UTC)
    return round(float(value), 9) if isinstance(value, float | Decimal) else value


def test_expressions_have_the_values_that_spark_gives(utc, tmp_path):
    table, texts = rows(200), EXPRESSIONS.strip().replace("\n", "; ").split("; ")
    pq.write_table(table, tmp_path / "rows.parquet")
    local, remote = ArrowTable.of(table), Selection(utc.read.parquet(str(tmp_path / "rows.parquet")))
    assert local.schema() == remote.schema()
    cleaned = remote.frame.replace(float("nan"), None, ["x", "f"])
    expected = cleaned.selectExpr(*(f"{text} as e{index}" for index, text in enumerate(texts))).collect()
    wrong = []
    for text, values in zip(texts, zip(*expected, strict=True), strict=True):
        found = local.with_expression(text, "label").select([text])[text].to_pylist()
        wrong += [(text, a, b) for a, b in zip(found, values, strict=True) if comparable(a) != comparable(b)][:1]
    assert not wrong


def test_a_model_is_the_same_whichever_way_it_was_fitted_and_scores_either_kind_of_table(utc, tmp_path):
    rng, path = np.random.default_rng(1), tmp_path / "rows.parquet"
    table = rows(1500).append_column("v", [list(rng.normal(size=(1500, 2)))])
    table = table.append_column("score", [rng.normal(size=1500)])
    pq.write_table(table, path)
    frame = utc.read.parquet(str(path))
    settings = {"label": "score > 0.3", "features": "x,f,k,price,s,b,d,m,v", "categorical": "m,d", "where": "tiny > 0"}
    settings |= {"time": "t", "holdout": "2d", "interactions": "b:x"}
    local, remote = sparklr.fit(table, **settings), sparklr.fit(frame, **settings)
    assert local.fitted.read_spec == remote.fitted.read_spec and local.result.data == remote.result.data
    for name in ("estimate", "std_error"):
        assert by_term(local, name) == approx(by_term(remote, name), abs=1e-7)
    assert local.result.holdout_metrics.log_loss == approx(remote.result.holdout_metrics.log_loss)
    scored = [row.probability for row in local.transform(frame).select("probability").collect()]
    assert np.array(scored) == approx(remote.predict_proba(table.to_pandas()), abs=1e-7)
    here, there = remote.evaluate(table, segment="dayofweek(d)"), local.evaluate(frame, segment="dayofweek(d)")
    assert here.log_loss == approx(there.log_loss) and list(here.segments) == list(there.segments)
