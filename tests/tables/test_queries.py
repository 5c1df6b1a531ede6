"""Whatever the query, and whichever route its rows take, they are the rows that Spark gives."""

import logging
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions as F

import sparklr
import sparklr.ml
from sparklr.cli.main import run
from sparklr.data.aggregator import gather
from sparklr.data.inputs import NumberColumn
from sparklr.data.packing import pack
from sparklr.data.spec import ModelSpec
from sparklr.spark import compat
from sparklr.spark.parquet import subsets
from sparklr.spark.parquet.files import NotDirect
from sparklr.spark.parquet.plan import plan
from sparklr.spark.parquet.subsets import IndexQuery
from sparklr.spark.passes.crossing import Bundles, coalesced
from sparklr.spark.selection import Selection
from sparklr.spark.session import Limits
from tests.spark.tables import estimates, optimum, properties, table, write
from tests.tables.layouts import generate
from tests.tables.rows import arrow_schema, frame_rows, put, settings, spelled
from tests.tables.test_equal_to_spark import by_spark, seeds

ROWS = table(3000, width=9)
NAMES = [f"x{index}" for index in range(9)]
SPEC = ModelSpec(tuple(NumberColumn(name) for name in NAMES), "label")
CHOSEN, CROSSED = "Spark chooses the rows", "Spark reads the rows"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Two partitions of two files, whose row groups have several pages."""
    root = tmp_path_factory.mktemp("a b%20+é")
    for part in (0, 1):
        rows = ROWS[1500 * part : 1500 * part + 1500]
        write(
            rows,
            root / f"part={part}",
            2,
            row_group_size=200,
            data_page_size=256,
            write_batch_size=32,
            write_page_index=True,
        )
    return str(root)


@pytest.fixture(autouse=True)
def small_splits(spark, caplog):
    caplog.set_level(logging.INFO, "sparklr")
    with settings(spark, files_maxPartitionBytes=30_000, files_openCostInBytes=1000):
        yield


def indexed_rows(frame, n_tasks=2):
    query = IndexQuery.of(Selection(frame), frame.columns)
    extents = query.collect(Limits.of(frame.sparkSession))
    pieces = [piece for split in plan(extents, lambda _: n_tasks) for piece in split] if extents else []
    return spelled((batch for piece in pieces for batch in query.reader(piece)), arrow_schema(frame))


def assert_blocks_are_sparks(frame):
    expected = list(pack(frame.select(*SPEC.columns)._collect_as_arrow(), SPEC))
    with Selection(frame).blocks(SPEC) as blocks:
        blocks.aggregate(gather)
    # The digest covers every value of every row.
    assert blocks.fingerprint == (sum(one.n_rows for one in expected), sum(one.digest for one in expected) % 2**64)


def through_view(frame, query):
    frame.createOrReplaceTempView("queried")
    result = frame.sparkSession.sql(query)
    frame.sparkSession.catalog.dropTempView("queried")
    return result


INDEXED = {
    "bare": lambda rows: rows,
    "filter": lambda rows: rows.where("x0 > 2 or (part = 1 and abs(x1) < 0.5)"),
    "skipped pages": lambda rows: rows.where("x0 > 2.5"),
    "random": lambda rows: rows.where("x0 > 0").where("rand(3) < 0.5").withColumn("x1", F.randn(4)),
    "sample": lambda rows: rows.sample(0.3, seed=1).where("x2 > 0"),
    "swapped": lambda rows: rows.selectExpr("x1 x0", "x0 x1", "x0 x2", *NAMES[3:], "label").where("x0 > 0"),
    "shadowed": lambda rows: rows.withColumn("x0", F.expr("-x0")).where("x0 > 0").withColumn("label", F.expr("part")),
    "a column named _metadata": lambda rows: rows.withColumn("_metadata", F.expr("struct(1L row_index)")).where(
        "x0 > 0"
    ),
    "view": lambda rows: through_view(rows.where("x0 < 1"), "select * from (select * from queried) t where t.x1 > 0"),
    "python": lambda rows: rows.where(F.udf(lambda x: x > 0, "boolean")("x3")),
}
NOT_INDEXED = {
    "limit": lambda rows: rows.orderBy("x0").limit(100),
    "replacement": lambda rows: rows.sample(True, 0.9, 1),
    "union": lambda rows: rows.union(rows.where("x0 > 0")),
    "join": lambda rows: rows.join(rows.selectExpr("x0", "x1 y").where("y > 0"), "x0"),
    "subquery": lambda rows: through_view(rows, "select * from queried where x0 in (select max(x0) from queried)"),
    "explode": lambda rows: rows.select("*", F.expr("explode(array(1, 2))")),
    "computed": lambda rows: rows.selectExpr(*(f"float({name}) {name}" for name in NAMES), "label"),
}


@pytest.mark.parametrize("name", [*INDEXED, *NOT_INDEXED])
def test_each_kind_of_query_gives_sparks_rows(spark, path, caplog, name):
    assert_blocks_are_sparks((INDEXED | NOT_INDEXED)[name](spark.read.parquet(path)))
    assert (CHOSEN in caplog.text, CROSSED in caplog.text) == (name in INDEXED, name not in INDEXED)


@pytest.mark.parametrize("name", ["random", "shadowed"])
@pytest.mark.parametrize("collected", [1 << 20, 0])
def test_tasks_find_the_rows_whether_or_not_the_driver_holds_the_subsets(
    spark, path, caplog, monkeypatch, name, collected
):
    monkeypatch.setattr(subsets, "_MOST_COLLECTED_BYTES", collected)
    with properties(spark):
        assert_blocks_are_sparks(INDEXED[name](spark.read.parquet(path)))
    assert CHOSEN in caplog.text and CROSSED not in caplog.text


@pytest.mark.parametrize("seed", seeds(8, 150))
def test_random_queries_over_random_tables_give_sparks_rows(spark, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(subsets, "_cost", lambda types: 3 * isinstance(types, type({}.values())))
    rng, root = np.random.default_rng(seed), generate(seed, tmp_path)
    for marker in root.glob("*$folder$"):
        marker.unlink()
    frame = spark.read.schema(by_spark(spark, root).schema).parquet(str(root))
    for step in rng.integers(5, size=rng.integers(1, 5)):
        one, other = (frame.columns[index] for index in rng.integers(len(frame.columns), size=2))
        frame = [
            lambda rows, one, other: rows.where(f"pmod(hash(`{one}`), 3) > 0"),
            lambda rows, one, other: rows.where(f"rand({seed}) < 0.7"),
            lambda rows, one, other: rows.withColumn(one, F.col(f"`{other}`")),
            lambda rows, one, other: rows.withColumn(one, F.expr(f"string(`{other}`) > '1'")),
            lambda rows, one, other: rows.toDF(*rng.permutation(rows.columns).tolist()),
        ][step](frame, one, other)
    assert indexed_rows(frame, seed % 3 + 1) == frame_rows(frame)


def test_a_cached_frame_is_read_from_its_cache(spark, tmp_path, caplog):
    frame = spark.read.parquet(write(ROWS, tmp_path)).where("x0 > -1").cache()
    try:
        frame.count()
        write(table(3000, width=9, seed=1), tmp_path)
        assert_blocks_are_sparks(frame.where("x1 > 0"))
    finally:
        frame.unpersist()
    assert "the rows are cached" in caplog.text


def test_only_the_files_that_spark_listed_are_read(spark, tmp_path, caplog):
    frame = spark.read.parquet(write(ROWS, tmp_path))
    put(tmp_path / "later.parquet", ROWS)
    assert_blocks_are_sparks(frame)
    assert CHOSEN in caplog.text


def test_a_file_that_is_named_twice_is_read_twice(spark, tmp_path):
    file = str(put(tmp_path / "rows.parquet", ROWS, row_group_size=500))
    assert_blocks_are_sparks(spark.read.parquet(file, file).where("x0 > 0"))


def test_a_file_that_changes_after_its_rows_were_chosen_is_not_read(spark, tmp_path):
    query = IndexQuery.of(Selection(spark.read.parquet(write(ROWS, tmp_path)).where("x0 > 0")), NAMES)
    extents = query.collect(Limits.of(spark))
    write(table(3000, width=9, seed=1), tmp_path, compression="none")
    with pytest.raises(NotDirect, match="changed"):
        list(query.reader(extents))


def test_what_may_change_a_value_is_left_to_spark(spark, path, caplog, monkeypatch):
    assert_blocks_are_sparks(spark.read.option("datetimeRebaseMode", "LEGACY").parquet(path))
    assert "option datetimerebasemode" in caplog.text
    monkeypatch.setattr(compat, "_attributes", lambda node: node.noSuchMethod())
    assert_blocks_are_sparks(spark.read.parquet(path))
    assert CHOSEN not in caplog.text


def test_a_catalog_table_with_a_condition_and_a_label_expression(spark, path, tmp_path, caplog):
    spark.read.parquet(path).write.partitionBy("part").saveAsTable("queried_table")
    try:
        chosen = {"label": "label + 0 * part > 0", "where": "x0 between -1 and 2"}
        model = sparklr.fit("queried_table", features=NAMES, **chosen)
        kept = ROWS.filter(pa.array(np.abs(ROWS["x0"].to_numpy() - 0.5) <= 1.5))
        assert model.evaluate("queried_table", where=chosen["where"]).rows == len(kept)
    finally:
        spark.sql("drop table queried_table")
    np.testing.assert_allclose(estimates(model), optimum(kept), atol=1e-6)
    assert caplog.text.count(CHOSEN) == 2 and CROSSED not in caplog.text


@pytest.mark.parametrize("invalid", ["none", "skip", "error"])
def test_tasks_assemble_vectors_as_spark_does(spark, tmp_path, caplog, invalid):
    rng = np.random.default_rng(0)
    gaps = pa.array(rng.integers(5, size=3000), mask=(rng.random(3000) < 0.01) & (invalid != "none"))
    rows = ROWS.append_column("count", gaps).append_column("flag", pa.array(rng.random(3000) < 0.5))
    assembler = VectorAssembler(inputCols=["x1", "count", "y", "flag"], outputCol="features")
    assembler.setHandleInvalid("skip" if invalid == "skip" else "error")
    frame = assembler.transform(spark.read.parquet(write(rows, tmp_path)).withColumnRenamed("x0", "y").where("x2 > 0"))
    if invalid == "error":
        with pytest.raises(sparklr.InputError, match="null while assembling a row with handleInvalid"):
            sparklr.fit(frame, features=["features"])
        return
    model = sparklr.ml.LogisticRegression(tol=1e-10).fit(frame)
    assert CHOSEN in caplog.text and CROSSED not in caplog.text
    vectors, labels = zip(*frame.select("features", "label").collect(), strict=True)
    columns = np.array([vector.toArray() for vector in vectors]).T
    expected = optimum(pa.table([*columns, labels], [*"abcd", "label"]))
    np.testing.assert_allclose([model.intercept, *model.coefficients], expected, atol=1e-6)


def test_scoring_chosen_rows_needs_no_crossing(spark, path, tmp_path, caplog):
    model = sparklr.fit(path, features=NAMES, model=tmp_path / "model")
    arguments = ["--model", tmp_path / "model", "--data", path, "--output", tmp_path / "scores", "--where", "x0 > part"]
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("sparklr.spark.scoring.output._write_through_spark")
        assert run(["score", *map(str, arguments)]) == 0
    scores = spark.read.parquet(str(tmp_path / "scores"))
    expected = model.transform(spark.read.parquet(path).where("x0 > part"))
    rounded = "round(probability[1], 10) p", "prediction", "part", *NAMES
    assert frame_rows(scores.selectExpr(*rounded)) == frame_rows(expected.selectExpr(*rounded))


def test_bundled_columns_keep_their_values_and_nulls(spark):
    kinds = ["double", "float", "bigint", "int"]
    columns = [f"cast(if(id % {n + 2} = 0 and {n % 4 > 0}, null, id * {n}) as {kinds[n % 4]}) n{n}" for n in range(32)]
    frame = spark.range(600).selectExpr(*columns, "string(id) text", "9007199254740993L big", "double('nan') nan")
    bundles = Bundles.of(Selection(frame), frame.columns)
    assert bundles.single == ["text"]
    assert spelled(
        bundles.unbundled(bundles.frame(Selection(frame))._collect_as_arrow()), arrow_schema(frame)
    ) == frame_rows(frame)


@pytest.mark.parametrize("kind", ["scan", "cache", "join"])
def test_empty_splits_leave_no_task_idle(spark, tmp_path, kind):
    write(ROWS[:2400], tmp_path, 4)
    size = max(file.stat().st_size for file in tmp_path.iterdir())
    with settings(spark, files_maxPartitionBytes=int(0.52 * size)):
        frame = spark.read.parquet(str(tmp_path))
        frame = frame.cache() if kind == "cache" else frame
        frame = frame.join(F.broadcast(spark.range(2).toDF("label")), "label") if kind == "join" else frame
        sizes = Counter(row[0] for row in coalesced(frame, 2).select(F.spark_partition_id()).collect())
        frame.unpersist()
    assert list(sizes.values()) == [1200, 1200]
