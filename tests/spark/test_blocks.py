import gc
import os
import pickle
import random
import time
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml.linalg import Vectors
from scipy import sparse

import sparklr
from sparklr.data.aggregator import gather
from sparklr.data.inputs import LevelColumn, NumberColumn, VectorColumn
from sparklr.data.spec import ModelSpec, Span, Split
from sparklr.spark.passes.blocks import SparkBlocks
from sparklr.spark.passes.merging import RESULT_SCHEMA, merged_by_tree
from sparklr.spark.passes.routes import DirectRoute
from sparklr.spark.passes.tasks import Outcome
from sparklr.spark.selection import Selection
from tests.spark.tables import cached, column_sums, estimates, optimum, properties, table, write
from tests.tables.rows import opened

ROWS = table(6000)
LAYOUT = ModelSpec(tuple(NumberColumn(f"x{index}") for index in range(4)), "label")
SUMS = [np.sum(ROWS[f"x{index}"].to_numpy()) for index in range(4)]
routes = pytest.mark.parametrize("direct", [True, False], ids=["parquet", "frame"])
all_routes = pytest.mark.parametrize("direct", [True, False, "query"], ids=["parquet", "frame", "query"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(ROWS, tmp_path_factory.mktemp("rows"), 16)


@pytest.fixture(scope="module")
def scratch(spark):
    """Lists the scratch folders."""
    root = spark.sparkContext.parallelize([0], 1).map(lambda _: os.environ["SPARK_LOCAL_DIRS"]).first()
    return lambda: list(Path(root).glob("sparklr-*"))


@pytest.fixture(autouse=True)
def nothing_is_left(spark, scratch):
    before = cached(spark)
    with properties(spark):
        yield
    assert scratch() == []
    assert cached(spark) <= before
    assert not spark.sparkContext.getJobTags()


def blocks_of(spark, path, direct, spec=LAYOUT):
    if direct == "query":
        return SparkBlocks(Selection(spark.read.parquet(path).where("x0 < 99")), spec)
    # A plan with `coalesce` is no mere scan, so its rows cross from the JVM.
    selection = Selection.of(opened(spark, path)) if direct else Selection(spark.read.parquet(path).coalesce(1000))
    return SparkBlocks(selection, spec)


@routes
def test_large_arguments_are_broadcast_only_while_their_pass_runs(spark, path, direct):
    files = Path(spark.sparkContext._temp_dir)
    with blocks_of(spark, path, direct) as blocks:
        before = set(files.iterdir())
        for factor in (2.0, 3.0):
            wide = np.full(1 << 21, factor)
            found = blocks.aggregate(lambda rows, wide: column_sums(rows) * wide[-1], wide, nbytes=wide.nbytes)
            np.testing.assert_allclose(found, np.multiply(SUMS, factor))
        assert set(files.iterdir()) <= before


@all_routes
def test_the_cache_gives_the_bits_of_the_stateless_route(spark, path, scratch, direct):
    with properties(spark, scratch=0), blocks_of(spark, path, direct) as stateless:
        expected = stateless.aggregate(column_sums)
        assert scratch() == []
    np.testing.assert_allclose(expected, SUMS)
    with blocks_of(spark, path, direct) as blocks:
        for damage in (Path.stat, Path.stat, Path.unlink, lambda file: os.truncate(file, 100)):
            assert np.array_equal(blocks.aggregate(column_sums), expected)
            files = sorted(scratch()[0].glob("[!.]*"))
            assert len(files) == 2
            damage(files[0])
        assert np.array_equal(blocks.aggregate(column_sums), expected)
        assert blocks.fingerprint == stateless.fingerprint


def doubling(log):
    """A transform that makes one sparse matrix of a partition, and notes in `log` each time that it is unpickled."""

    def load():
        with log.open("a") as file:
            file.write(".")
        return lambda blocks: [sparse.csr_array(2 * np.concatenate([block.numbers for block in blocks]))]

    class Doubling:
        def __reduce__(self):
            return load, ()

        def __call__(self, blocks):
            return load()(blocks)

    log.touch()
    return Doubling()


def matrix_sums():
    return lambda matrices: sum(matrix.sum(axis=0) for matrix in matrices)


@all_routes
@pytest.mark.parametrize("broadcast", [True, False])
def test_a_transform_runs_once_and_again_where_its_result_is_lost(spark, path, scratch, tmp_path, direct, broadcast):
    log, files = tmp_path / "log", Path(spark.sparkContext._temp_dir)
    before = set(files.iterdir())
    with blocks_of(spark, path, direct) as blocks, pytest.MonkeyPatch.context() as patch:
        patch.setattr("sparklr.spark.passes.blocks.is_connect", lambda _: not broadcast)
        blocks.aggregate(column_sums)
        raw = set(scratch()[0].glob("[!.]*"))
        doubled = blocks.cached(doubling(log))
        expected = doubled.aggregate(matrix_sums())
        np.testing.assert_allclose(expected, np.multiply(SUMS, 2))
        assert not any(doubled.aggregate(lambda matrices: [matrix.data.flags.writeable for matrix in matrices]))
        assert log.read_text() == ".."
        kept = set(scratch()[0].glob("[!.]*")) - raw
        for lost, loads in (([min(kept)], 3), (raw, 3), (kept, 5)):
            for file in lost:
                file.unlink()
            assert np.array_equal(doubled.aggregate(matrix_sums()), expected)
            assert len(log.read_text()) == loads
    assert set(files.iterdir()) <= before


@routes
@pytest.mark.parametrize(("limits", "loads"), [({"scratch": 0}, 4), ({"scratch": 1000}, 4), ({"driver": 1 << 30}, 1)])
def test_a_transform_works_without_room_and_on_the_driver(spark, path, tmp_path, direct, limits, loads):
    with properties(spark, **limits), blocks_of(spark, path, direct) as blocks:
        doubled = blocks.cached(doubling(tmp_path / "log"))
        for _ in range(2):
            np.testing.assert_allclose(doubled.aggregate(matrix_sums()), np.multiply(SUMS, 2))
    assert len((tmp_path / "log").read_text()) == loads


@all_routes
def test_later_passes_do_not_read_the_source(spark, tmp_path, direct):
    with blocks_of(spark, write(ROWS, tmp_path), direct) as blocks:
        blocks.aggregate(column_sums)
        for file in tmp_path.iterdir():
            file.unlink()
        np.testing.assert_allclose(blocks.aggregate(column_sums), SUMS)


@all_routes
def test_a_failed_pass_cleans_up(spark, path, direct):
    def failing(blocks):
        list(blocks)
        raise ZeroDivisionError

    with pytest.raises(Exception, match="ZeroDivisionError"), blocks_of(spark, path, direct) as blocks:
        blocks.aggregate(failing)


@routes
def test_reruns_give_the_same_bits_whichever_task_ends_first(spark, path, direct):
    def delayed(blocks):
        time.sleep(random.SystemRandom().random() / 20)
        return sum(float(np.exp(9 * block.numbers).sum()) for block in blocks), os.getpid()

    def total():
        with properties(spark, task=40_000), blocks_of(spark, path, direct) as blocks:
            return blocks.aggregate(delayed)[::2]

    assert total() == total()


def test_both_routes_pack_every_column_type_alike(spark, tmp_path):
    def column(values, kind=None):
        return pa.array([*values, None], kind)

    start = datetime(2020, 1, 1, tzinfo=UTC)
    numbers = {str(kind): column([1, 2, 100], kind) for kind in (pa.int8(), pa.int16(), pa.int32(), pa.int64())}
    numbers |= {"float": column([0.1, np.nan, 3], pa.float32()), "double": column([-0.0, 1e300, np.nan])}
    numbers |= {"a.b c": column([True, False, True]), "decimal": column(map(Decimal, ["1.25", "-3.50", "0.01"]))}
    texts = {
        "string": column(["é", "", "a"]),
        "large": column("xyx", pa.large_string()),
        "dictionary": column("pqp").dictionary_encode(),
        "date": column([date(2020, 1, day) for day in (1, 2, 3)]),
    }
    lists = [[1, 2], [0, 0], [3, 4], [5, 6]]
    kinds = (pa.list_(pa.float64()), pa.large_list(pa.int32()), pa.list_(pa.float32(), 2))
    vectors = {f"v{index}": pa.array(lists, kind) for index, kind in enumerate(kinds)}
    times = {
        name: pa.array([start + timedelta(hours=hours) for hours in range(4)], kind)
        for name, kind in {"zoned": pa.timestamp("ms", "Asia/Tokyo"), "naive": pa.timestamp("us")}.items()
    }
    rows = pa.table(numbers | texts | vectors | times | {"label": ["n", "y", "n", "y"]})
    for folder in ("k=007/city=S%C3%A3o %2F", "k=8/city=é#?", "k=__HIVE_DEFAULT_PARTITION__/city=a+b"):
        write(rows, tmp_path / folder, 1)
    features = (
        *(NumberColumn(name) for name in [*numbers, "k"]),
        *(LevelColumn(name) for name in [*texts, "city", "k", "a.b c", "float"]),
        *map(VectorColumn, vectors),
    )
    for name in times:
        assert_routes_agree(spark, str(tmp_path), ModelSpec(features, "label", split=by_time(name)), 12)


def test_both_routes_pack_what_spark_wrote_alike(spark, tmp_path):
    vectors = [Vectors.dense(1, 0, 2), Vectors.sparse(3, {1: 5}), Vectors.sparse(3, {})]
    rows = [(vector, datetime(2020, 1, day), "a:b/é", day % 2) for day, vector in enumerate(vectors, 1)]
    spark.createDataFrame(rows, ["v", "t", "p", "label"]).write.partitionBy("p").parquet(str(tmp_path / "t"))
    spec = ModelSpec((VectorColumn("v"), LevelColumn("p")), "label", split=by_time("t"))
    assert_routes_agree(spark, str(tmp_path / "t"), spec, 3)


def by_time(name):
    return Split(name, "time", Span(), Span(0, 0))


def assert_routes_agree(spark, path, spec, n_rows):
    with blocks_of(spark, path, True, spec) as direct, blocks_of(spark, path, False, spec) as through_jvm:
        found = [blocks.aggregate(gather) for blocks in (direct, through_jvm)]
        assert isinstance(direct._route, DirectRoute)
    levels = [
        {(index, level) for block in blocks for index, c in enumerate(block.categories) for level in c.levels.tolist()}
        for blocks in found
    ]
    assert levels[0] == levels[1]
    # The digest covers every value of every row.
    assert direct.fingerprint == through_jvm.fingerprint
    assert direct.fingerprint[0] == n_rows


def test_files_whose_footers_differ_are_read_by_spark(spark, tmp_path):
    write(ROWS[:3000], tmp_path, 1)
    pq.write_table(ROWS[3000:].rename_columns({"x0": "X0"}), tmp_path / "part-1.parquet")
    with blocks_of(spark, str(tmp_path), True) as blocks:
        np.testing.assert_allclose(blocks.aggregate(column_sums), SUMS)
        assert not isinstance(blocks._route, DirectRoute)


@pytest.mark.parametrize(("nbytes", "limit"), [(1000, 1 << 20), (30 << 20, 64 << 20), (10, 3000)])
def test_the_tree_merges_in_order_whatever_the_sizes(spark, nbytes, limit):
    n_tasks = 7 if nbytes > 1 << 20 else 40
    results = [(index, pickle.dumps(Outcome([index] * 50, rows=1))) for index in reversed(range(n_tasks))]
    outcome = merged_by_tree(spark.createDataFrame(results, RESULT_SCHEMA), n_tasks, nbytes, limit)
    assert outcome.sums == [index for index in range(n_tasks) for _ in range(50)]
    assert outcome.rows == n_tasks


@routes
def test_results_larger_than_expected_take_the_tree(spark, path, scratch, direct):
    with blocks_of(spark, path, direct) as blocks:
        blocks.limits = replace(blocks.limits, result_bytes=150_000)
        blocks.aggregate(column_sums)
        next(scratch()[0].glob("[!.]*")).unlink()
        numbers = np.concatenate([block.numbers for block in blocks.aggregate(gather)])
    assert sorted(numbers[:, 0]) == sorted(ROWS["x0"].to_pylist())


def test_a_fit_finds_the_optimum_and_leaves_the_session_as_it_was(spark, path):
    def state():
        level = spark._jvm.org.apache.logging.log4j.LogManager.getRootLogger().getLevel().toString()
        return level, sorted(spark.sql("set").collect()), sorted(spark.sparkContext.getConf().getAll())

    before = state()
    np.testing.assert_allclose(estimates(sparklr.fit(path)), optimum(ROWS), atol=1e-6)
    assert state() == before


def test_bad_data_cleans_up(spark, tmp_path):
    rows = ROWS.set_column(0, "x0", pa.array(np.r_[np.inf, np.zeros(len(ROWS) - 1)]))
    with pytest.raises(sparklr.InputError, match="x0"):
        sparklr.fit(write(rows, tmp_path))


def test_a_size_that_is_no_size_is_refused(spark, path):
    with properties(spark, scratch="plenty"), pytest.raises(sparklr.InputError, match="spark.sparklr.scratch.bytes"):
        sparklr.fit(path)


@pytest.mark.slow
def test_fifty_fits_do_not_grow(spark, path):
    def footprint(fits):
        for number in range(fits):
            sparklr.fit(path if number % 2 else spark.read.parquet(path))
        gc.collect()
        spark._jvm.System.gc()
        runtime, driver = spark._jvm.Runtime.getRuntime(), psutil.Process()
        # An idle worker may exit at any moment, which `process_iter` allows for.
        ours = {child.pid for child in driver.children(recursive=True)}
        children = [one.info for one in psutil.process_iter(["cmdline", "memory_full_info"]) if one.pid in ours]
        workers = [child for child in children if "pyspark.daemon" in (child["cmdline"] or ())]
        largest = max(worker["memory_full_info"].uss for worker in workers)
        heap = runtime.totalMemory() - runtime.freeMemory()
        return np.array([driver.memory_full_info().uss >> 20, largest >> 20, heap >> 20, driver.num_fds()])

    early = footprint(6)
    assert (footprint(44) - early < [30, 30, 100, 5]).all()
