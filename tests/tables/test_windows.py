"""A window of time gives the fit of those rows alone, and reads no others."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparklr
from sparklr.spark.selection import Selection
from sparklr.spark.window import Window
from tests.spark.tables import estimates, properties, table
from tests.tables.rows import put, settings

DAYS, PER_DAY, START = 24, 100, datetime(2024, 1, 1, tzinfo=UTC)
FEATURES = [f"x{index}" for index in range(6)]
OPTIONS = {"features": FEATURES, "time": "at", "window": "6d", "holdout": "1d"}
AS_OF = {"as_of": START + timedelta(15)}


def history(kind, unlabelled=0):
    rows, day = table(DAYS * PER_DAY, width=6), np.repeat(np.arange(DAYS), PER_DAY)
    times = pa.array([START + timedelta(int(number)) for number in day], pa.timestamp("us", "UTC"))
    times = times.cast(pa.date32()).cast(pa.string()) if kind == pa.string() else times.cast(kind)
    label = pa.array(rows["label"].to_numpy(), mask=day >= DAYS - unlabelled)
    return rows.drop(["label"]).append_column("label", label).append_column("at", times)


def write_damaged(rows, root, partitioned, readable):
    """Write a row group for each day, and overwrite every page of the days that are not `readable`."""
    if partitioned:
        days = [rows.slice(day * PER_DAY, PER_DAY) for day in range(DAYS)]
        groups = [(put(root / f"at={day['at'][0]}" / "p.parquet", day.drop(["at"])), 0) for day in days]
    else:
        file = put(root / "p.parquet", rows, row_group_size=PER_DAY)
        groups = [(file, day) for day in range(DAYS)]
    for day, (file, index) in enumerate(groups):
        group = pq.read_metadata(file).row_group(index)
        with file.open("r+b") as opened:
            for chunk in map(group.column, range(0 if day in readable else group.num_columns)):
                opened.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
                opened.write(b"\xff" * chunk.total_compressed_size)
    return str(root)


@pytest.mark.parametrize("as_of", [AS_OF, {}], ids=["as of", "latest"])
@pytest.mark.parametrize("source", ["path", "where", "frame"])
@pytest.mark.parametrize("layout", ["timestamp", "date", "partition"])
def test_no_page_outside_the_window_is_read(spark, tmp_path, layout, source, as_of):
    rows = history(pa.timestamp("ms", "UTC") if layout == "timestamp" else pa.date32(), unlabelled=2)
    path = write_damaged(rows, tmp_path, layout == "partition", range(9, 15) if as_of else range(16, DAYS))
    options = OPTIONS | as_of | ({"where": "x0 > -1"} if source == "where" else {})
    with settings(spark, session_timeZone="Asia/Tokyo"):
        model = sparklr.fit(spark.read.parquet(path) if source == "frame" else path, **options)
    expected = sparklr.fit(rows, **options)
    np.testing.assert_allclose(estimates(model), estimates(expected), atol=1e-7)
    assert model.result.holdout_metrics.rows == expected.result.holdout_metrics.rows
    # A count is whole, or else it is not given.
    assert model.result.data.dropped == (expected.result.data.dropped if source == "path" else {})


@pytest.mark.parametrize("kind", [pa.timestamp("us"), pa.string()])
def test_rows_with_no_time_or_no_label_are_counted_in_tasks_too(spark, tmp_path, kind):
    rows = history(kind, unlabelled=8)
    missing = np.isin(np.arange(len(rows)), [3, *range(200, 300), 1250])
    rows = rows.set_column(7, "at", pa.compute.if_else(missing, None, rows["at"]))
    path = str(put(tmp_path / "p.parquet", rows, row_group_size=PER_DAY))
    expected = sparklr.fit(rows, **OPTIONS)
    with properties(spark):
        direct, filtered = (sparklr.fit(data, **OPTIONS) for data in (path, spark.read.parquet(path)))
    assert direct.result.data.dropped == expected.result.data.dropped
    assert filtered.result.data.dropped == {"no time": 102}
    for model in (direct, filtered):
        np.testing.assert_allclose(estimates(model), estimates(expected), atol=1e-7)


@pytest.mark.parametrize("where", [None, "true"])
def test_an_empty_window_is_refused_with_the_count_of_rows_outside_it(spark, tmp_path, where):
    path = str(put(tmp_path / "p.parquet", history(pa.date32())))
    with pytest.raises(sparklr.InputError, match="2,400 outside the window"):
        sparklr.fit(path, **OPTIONS, as_of=START + timedelta(99), where=where)


def test_the_filter_on_text_keeps_whatever_may_be_in_the_window(spark):
    kept = ["2024-01-02", "2024-01-01T23:00:00-05:00", "2024-01-03 10:00:00+14:00", "2 Jan", None]
    frame = spark.createDataFrame(
        [(text,) for text in [*kept, "2024-01-01", "2024-01-03", "2023-06-01 12:00"]], "t string"
    )
    start = (START + timedelta(1)).timestamp() * 1e6
    assert [row.t for row in Selection(frame).within(Window("t", start, start + 86_400e6)).frame.collect()] == kept


@pytest.mark.parametrize("kind", ["date", "timestamp"])
@pytest.mark.parametrize("unlabelled", ["null", "double('nan')"])
def test_a_query_ends_at_its_last_labelled_row_as_a_local_table_does(spark, kind, unlabelled):
    frame = spark.range(400).selectExpr(
        f"{kind}(timestamp_seconds(id * 20000 - 4000000)) t",
        "sin(id) x",
        f"if(id > 350, {unlabelled}, double(pmod(hash(id), 2))) y",
    )
    job = {"label": "y", "time": "t", "holdout": "9d"}
    times = frame.selectExpr("unix_micros(t)" if kind == "timestamp" else "unix_date(t)").collect()
    arrow_type = pa.timestamp("us", "UTC") if kind == "timestamp" else pa.date32()
    local = pa.Table.from_pylist([row.asDict() for row in frame.select("x", "y").collect()])
    local = local.append_column("t", pa.array([t for (t,) in times], arrow_type))
    on_spark, in_memory = (sparklr.fit(rows, **job).result for rows in (frame, local))
    assert on_spark.rows == in_memory.rows and on_spark.holdout_metrics.rows == in_memory.holdout_metrics.rows > 30
