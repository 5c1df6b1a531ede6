"""Scores written into ``t/dt=...`` make a table that PyArrow and Spark both read."""

from datetime import date

import pyarrow.parquet as pq
import pytest

from sparklr import InputError
from sparklr.spark.scoring import partitions
from tests import local
from tests.scoring.every_term import model_of, ugly_rows
from tests.scoring.scorers import ROUTES, run_score, write


@pytest.fixture(scope="module")
def model():
    return local.fit(local.T)


def test_each_day_is_a_partition(model, spark, tmp_path):
    table = tmp_path / "t"
    for day, route in enumerate(ROUTES.values(), 1):
        data = write({"DT": [date(2024, 6, day)] * 2, "x": [0.0, 1.0], "region": ["a:b"] * 2}, tmp_path)
        run_score(model, data, table / f"dt=2024-06-0{day}/region=a%3Ab/model_version=7", 7, **route)
    expected = [(f"2024-06-0{day}", "a:b", 7, x, x) for day in (1, 2) for x in (0, 1)]
    names = ["dt", "region", "model_version", "x", "prediction"]
    by_spark = [row.asDict() for row in spark.read.parquet(str(table)).collect()]
    for rows in (pq.read_table(table).to_pylist(), by_spark):
        assert sorted((str(row["dt"]), *(row[name] for name in names[1:])) for row in rows) == expected
    assert {tuple(pq.read_schema(file).names) for file in table.rglob("part-*")} == {("x", "prediction", "probability")}


def test_a_feature_can_be_the_partition(model, spark, tmp_path):
    run_score(model, write({"x": [1]}, tmp_path), tmp_path / "t" / "x=01")
    [row] = pq.read_table(tmp_path / "t").to_pylist()
    assert row == {"x": 1, "prediction": 1, "probability": pytest.approx([0.25, 0.75])}


@pytest.mark.parametrize(("other", "shown"), [("b", "'b'"), (None, "null")])
def test_rows_of_another_partition_are_refused(other, shown, model, spark, tmp_path):
    with pytest.raises(InputError, match=f"partition dt=a, but the data has rows where 'dt' is {shown}"):
        run_score(model, write({"dt": ["a", other], "x": [0.0, 1.0]}, tmp_path), tmp_path / "t" / "dt=a")
    assert not (tmp_path / "t").exists()


def days(tmp_path, x, *values):
    return write({"x": [x] * len(values), "dt": values, "id": range(len(values)), "other": values}, tmp_path)


def contents(table):
    return {path: path.read_bytes() for path in table.rglob("*") if path.is_file()}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_keep_copies_only_those_columns_in_that_order(route, model, spark, tmp_path):
    data = write({"x": [1.0], "prediction": ["old"], "a.b": ["k"], "id": [7]}, tmp_path)
    run_score(model, data, tmp_path / "out", keep="ID,a.b", **route)
    [row] = pq.read_table(tmp_path / "out").to_pylist()
    assert list(row.items()) == [
        ("id", 7),
        ("a.b", "k"),
        ("prediction", 1),
        ("probability", pytest.approx([0.25, 0.75])),
    ]
    with pytest.raises(InputError, match="`keep` column 'idd'"):
        run_score(model, data, tmp_path / "out", keep="idd", **route)


def test_keep_with_a_model_of_a_structs_fields_and_reasons(spark, tmp_path):
    model, rows = model_of("fields"), ugly_rows().select(["a", "user", "price"]).slice(0, 9)
    run_score(model, write(rows, tmp_path), tmp_path / "out", keep="price", partition_by="a", explain=1)
    written = pq.read_table(tmp_path / "out")
    assert written.column_names == ["price", "prediction", "probability", "reasons", "a"]
    found = sorted(shares[1] for shares in written["probability"].to_pylist())
    assert found == pytest.approx(sorted(model.predict_proba(rows)[:, 1]))


def test_writing_some_partitions_leaves_the_others_alone(model, spark, tmp_path):
    table, settings = tmp_path / "t", {"partition_by": "DT", "keep": "id", "overwrite": False}
    run_score(model, days(tmp_path, 0.0, "a", "b", "c"), table, **settings)
    run_score(model, days(tmp_path, 0.0, "d"), table, **settings)
    before = contents(table)
    with pytest.raises(InputError, match="dt=b already holds scores"):
        run_score(model, days(tmp_path, 1.0, "b", "e"), table, **settings)
    with pytest.raises(InputError, match="looks broken"):
        run_score(model, days(tmp_path, float("inf"), "b", "e"), table, partition_by="dt")
    with pytest.raises(InputError, match="not a table of scores that is partitioned by 'id'"):
        run_score(model, days(tmp_path, 1.0, "b"), table, partition_by="id")
    with pytest.raises(InputError, match="partitioned by 'dt', and will not be replaced"):
        run_score(model, days(tmp_path, 1.0, "b"), table)
    assert contents(table) == before
    run_score(model, days(tmp_path, 1.0, "b", "d", "e"), table, **settings | {"overwrite": True})
    assert {
        path: content for path, content in before.items() if path.parent.name in ("dt=a", "dt=c")
    }.items() <= contents(table).items()
    read = pq.read_table(table)
    assert read.column_names == ["id", "prediction", "probability", "dt"]
    assert [(row["dt"], row["prediction"]) for row in read.to_pylist()] == list(
        zip("abcde", [0, 1, 0, 1, 1], strict=True)
    )
    assert sorted(path.name for path in table.iterdir()) == [f"dt={day}" for day in "abcde"]


def test_a_partition_is_not_written_again_in_another_spelling(model, spark, tmp_path):
    run_score(model, days(tmp_path, 0.0, 3), tmp_path / "t" / "dt=03")
    for output, settings in [("t", {"partition_by": "dt"}), ("t/dt=3", {})]:
        with pytest.raises(InputError, match="partition dt=3, spelled dt=03"):
            run_score(model, days(tmp_path, 0.0, 3), tmp_path / output, **settings)
    run_score(model, days(tmp_path, 0.0, 30), tmp_path / "t", partition_by="dt")


def test_one_partition_is_named_as_spark_names_it_among_many(model, spark, tmp_path):
    values = ["../up", "50% a=b:c", "[x]{y}^#?*'\"\\", None]
    table, settings = tmp_path / "t", {"partition_by": "a.b,model_version", "version": 3}
    run_score(model, write({"x": [0.0] * 4, "a.b": values}, tmp_path), table, **settings)
    run_score(model, write({"x": [1.0], "a.b": values[:1]}, tmp_path), table, **settings)
    rows = spark.read.parquet(str(table)).collect()
    assert len(rows) == 4
    assert {row["a.b"]: (row.model_version, row.prediction) for row in rows} == {
        value: (3, int(value == "../up")) for value in values
    }


@pytest.mark.parametrize(
    ("columns", "message"),
    [("x", "'x' is double"), ("dt,DT", "twice"), ("prediction", "scoring adds"), ("day", "'day'"), ("id", "over 2 f")],
)
def test_columns_that_cannot_be_partitions(columns, message, model, spark, tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "MOST_PARTITIONS", 2)
    with pytest.raises(InputError, match=message):
        run_score(model, days(tmp_path, 0.0, "a", "a", "a"), tmp_path / "t", partition_by=columns)
    assert not (tmp_path / "t").exists()


def test_partitions_on_hdfs(model, spark, hdfs, tmp_path):
    for x, values in [(0.0, "abc"), (1.0, "bd"), (1.0, "c")]:
        run_score(model, days(tmp_path, x, *values), f"{hdfs.uri}/t", partition_by="dt")
    rows = spark.read.parquet(f"{hdfs.uri}/t").select("dt", "prediction").collect()
    assert sorted(map(tuple, rows)) == [("a", 0), ("b", 1), ("c", 1), ("d", 1)]
