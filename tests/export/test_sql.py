import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from sparklr import InputError
from sparklr.api import Model
from sparklr.data.classes import Classes
from sparklr.data.inputs import HashedColumns
from sparklr.export.sql import expression
from sparklr.terms.base import FittedTerm
from sparklr.terms.ops import Positions
from tests.scoring import models, scorers
from tests.scoring.every_term import model_of, ugly_rows


@pytest.fixture(scope="module")
def frame(spark, tmp_path_factory):
    zone = spark.conf.get("spark.sql.session.timeZone")
    # The rows have times that this zone skips and repeats.
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    yield models.frame_of(spark, models.rows(), tmp_path_factory.mktemp("rows"))
    spark.conf.set("spark.sql.session.timeZone", zone)


@pytest.mark.parametrize("name", [*models.MODELS, "hashed"])
def test_agrees_with_numpy(name, frame, tmp_path):
    fitted = models.MODELS.get(name, models.HASHED)
    Model(fitted).export("sql", tmp_path / "m.sql")
    scored = frame.select("id", F.expr((tmp_path / "m.sql").read_text()).alias("s")).select("id", "s.*")
    models.assert_agrees(scored, fitted, models.rows())


@pytest.mark.parametrize("name", ["hashed", "hashed maps", "words", "learned"])
def test_hashes_and_learned_terms_agree_with_numpy(name, spark, tmp_path):
    model, rows = model_of(name), ugly_rows()
    found = scorers.positive("sql", model, rows, spark, tmp_path)
    assert found == pytest.approx(model.predict_proba(rows)[:, 1], abs=1e-9, nan_ok=True)


def test_extreme_margins_and_ties_in_a_query(spark):
    fits = [*models.EXTREMES, models.fixed_margins([0], "binary"), models.fixed_margins([-1000], "binary")]
    [row] = spark.sql(f"select {', '.join(map(expression, fits))} from values (1) as t(x)").collect()
    assert [outcome.prediction for outcome in row] == [3, 3, models.TWO.values[1], "no"]
    for outcome in row[:2]:
        assert outcome.probability == pytest.approx(models.EXTREME_PROBABILITIES, abs=1e-6)
    assert row[3].probability == [1, 0]


def test_an_array_of_another_length_is_an_error(spark, tmp_path):
    table = models.rows(3).drop_columns("list").append_column("list", pa.array([[1.0]] * 3))
    with pytest.raises(Exception, match="arrays of 3 values"):
        models.frame_of(spark, table, tmp_path).selectExpr(expression(models.MODELS["array"])).collect()


def test_refusals():
    with pytest.raises(InputError, match="fewer `hash_bits`"):
        wide = FittedTerm("(hashed)", (Positions.seeing(HashedColumns(("text",), 24), 1 << 24, [0]),))
        expression(models.random_model([wide], models.TWO, "binary"))
    with pytest.raises(InputError, match="labels are of type"):
        expression(models.random_model(models.PLAIN[:1], Classes((0, 1), "int) + (1"), "binary"))
