"""Scores written into ``t/dt=...`` make a table that PyArrow and Spark both read."""

from datetime import date

import pyarrow.parquet as pq
import pytest

from sparklr import InputError
from tests import local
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
