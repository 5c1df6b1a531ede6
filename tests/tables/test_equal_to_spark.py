"""Whatever the folder holds, sparklr sees the rows and types that `spark.read` does."""

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.tables.layouts import TYPES, generate, random_columns
from tests.tables.rows import direct_rows, frame_rows, opened, put, settings, types, with_login


def seeds(quick, total):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, total))]


def by_spark(spark, path):
    # The option lets Spark merge schemas past a folder's marker, which has no footer.
    return spark.read.options(mergeSchema=True, ignoreCorruptFiles=True).parquet(str(path))


@pytest.fixture(autouse=True)
def zone_with_summer_time(spark):
    with settings(spark, session_timeZone="America/New_York"):
        yield


@pytest.mark.parametrize("seed", seeds(12, 200))
def test_tasks_read_what_spark_reads(spark, tmp_path, seed):
    root = generate(seed, tmp_path)
    partitioned = any("=" in child.name for child in root.iterdir())
    path = root / ("*=*" if partitioned else "part-[0-8]*") if seed % 5 == 4 else root
    if seed % 5 == 4 and any(file.is_dir() for file in root.glob("*=*/*=*")):
        path = root / "*=*" / "*=*"
    expected, table = by_spark(spark, path), opened(spark, path)
    assert types(table.frame) == types(expected)
    rows = frame_rows(expected)
    assert frame_rows(table.frame) == rows
    assert direct_rows(table, seed % 3 + 1) == rows


def from_spark(**chosen):
    def write(spark, source, folder, key):
        with settings(spark, **chosen):
            spark.read.parquet(str(source)).coalesce(1).write.partitionBy(key).parquet(str(folder))

    return write


def from_duckdb(spark, source, folder, key):
    with duckdb.connect() as connection:
        connection.read_parquet(str(source)).write_parquet(str(folder), partition_by=[key])


def from_pandas(spark, source, folder, key):
    # pandas 1 has no dates so early, and writes times in nanoseconds.
    rows = pq.read_table(source).drop(["date"]).to_pandas()
    rows.to_parquet(folder, partition_cols=[key], coerce_timestamps="us", index=False)


WRITERS = {
    "spark": from_spark(),
    "spark for hive": from_spark(parquet_writeLegacyFormat=True, parquet_outputTimestampType="TIMESTAMP_MILLIS"),
    "duckdb": from_duckdb,
    "pandas": from_pandas,
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("seed", seeds(1, 10))
def test_tasks_read_each_writers_tables_as_spark_does(spark, tmp_path, writer, seed):
    if writer == "duckdb" and spark.version < "4":
        pytest.skip("Spark 3.5 cannot decode DuckDB's small pages, so there is nothing to compare with")
    rng = np.random.default_rng(seed)
    source = put(tmp_path / "source.parquet", random_columns(rng, TYPES, 30))
    WRITERS[writer](spark, source, tmp_path / "t", str(rng.choice(["flag", "byte", "large"])))
    expected, table = spark.read.parquet(str(tmp_path / "t"), mergeSchema=True), opened(spark, tmp_path / "t")
    assert types(table.frame) == types(expected)
    assert frame_rows(table.frame) == direct_rows(table) == frame_rows(expected)


@pytest.mark.parametrize("seed", seeds(4, 80))
def test_s3_without_a_connector_gives_what_spark_reads_from_a_disk(spark, s3, tmp_path, seed):
    root = generate(1000 + seed, tmp_path)
    expected = by_spark(spark, root)
    table = opened(spark, with_login(s3, s3.upload(root, "my table")))
    assert types(table.frame) == types(expected)
    assert frame_rows(table.frame) == frame_rows(expected)
