from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparklr.spark.parquet.files import Extent, NotDirect
from sparklr.spark.parquet.plan import plan
from sparklr.spark.parquet.reading import read

IDS = pa.schema([("id", pa.int64())])


def file(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path.as_uri()


def rows(uri, schema):
    return [row for batch in read([Extent(uri, None, 0)], schema) for row in batch.to_pylist()]


def ids(splits):
    return [[i for piece in split for batch in read(piece, IDS) for i in batch["id"].to_pylist()] for split in splits]


@pytest.mark.parametrize("seed", range(12))
def test_a_plan_reads_every_row_once_and_in_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    ends = np.cumsum([0, *rng.choice([0, 1, 50, 5000], rng.integers(1, 12))])
    uris = [
        file(tmp_path / f"{n:02d}", {"id": np.arange(ends[n], ends[n + 1])}, row_group_size=rng.integers(50, 3000))
        for n in range(len(ends) - 1)
    ]
    n_tasks = int(rng.integers(1, 9))
    splits = ids(plan(list(map(Extent, uris[::-1])), lambda _: n_tasks))
    assert len(splits) <= n_tasks
    assert [i for split in splits for i in split] == list(range(ends[-1]))


def test_one_huge_file_among_small_ones_is_shared_out_evenly(tmp_path):
    uris = [file(tmp_path / "a", {"id": np.arange(200_000)}, row_group_size=2000)]
    uris += [file(tmp_path / f"b{n}", {"id": [n]}) for n in range(20)]
    sizes = [len(split) for split in ids(plan(list(map(Extent, uris)), lambda _: 4))]
    assert len(sizes) == 4
    assert max(sizes) < 1.15 * min(sizes)


def test_a_partition_value_outranks_the_file_and_a_missing_column_is_null(tmp_path):
    uri = file(tmp_path / "x=1 #?.parquet", {"id": [5], "year": [1]})
    schema = pa.schema({"id": pa.int64(), "year": pa.int32(), "day": pa.date32(), "later": pa.float64()})
    extent = Extent(uri, partition={"year": 7, "day": date(2013, 1, 2)})
    assert next(read([extent], schema)).to_pylist() == [{"id": 5, "year": 7, "day": date(2013, 1, 2), "later": None}]
    assert next(read([extent], pa.schema({"year": pa.int32()}))).to_pylist() == [{"year": 7}]


def test_odd_names_are_taken_literally(tmp_path):
    columns = {name: [float(n)] for n, name in enumerate(["a", "a.b", "a b", "`é`", "A*"])}
    uri = file(tmp_path / "odd", columns)
    for name, values in columns.items():
        assert rows(uri, pa.schema({name: pa.float64()})) == [{name: values[0]}]


@pytest.mark.parametrize(
    "columns",
    [
        {"id": [1.0]},
        {"id": pa.array([2**63], pa.uint64())},
        {"id": ["1"]},
        {"ID": [1]},
        {"id": [1], "ID": [2]},
    ],
)
def test_a_footer_that_differs_is_left_to_spark(tmp_path, columns):
    with pytest.raises(NotDirect):
        rows(file(tmp_path / "part", columns), IDS)


def test_files_that_are_gone_torn_or_shorter_are_left_to_spark(tmp_path):
    path = Path(tmp_path / "part")
    uri = file(path, {"id": [1]})
    with pytest.raises(NotDirect):
        list(read([Extent(uri, (3,), 0)], IDS))
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(NotDirect):
        rows(uri, IDS)
    path.unlink()
    with pytest.raises(NotDirect):
        plan([Extent(uri)], lambda _: 1)


def test_large_row_groups_are_read_in_strips_to_the_same_rows(tmp_path):
    rng, n_rows = np.random.default_rng(0), 250_000
    columns = {f"x{j}": pa.array(rng.normal(size=n_rows), mask=rng.random(n_rows) < 0.1) for j in range(4)}
    table = pa.table(columns | {"flag": rng.random(n_rows) < 0.5, "unused": np.zeros(n_rows), "id": np.arange(n_rows)})
    uri = file(tmp_path / "k=7" / "part", table, row_group_size=110_000)
    wanted = table.select(["id", "x3", "flag", "x0", "x1"]).append_column("k", pa.repeat(7, n_rows))
    for groups, expected in ((None, wanted), ((1, 2), wanted.slice(110_000))):
        found = pa.Table.from_batches(read([Extent(uri, groups, partition={"k": 7})], wanted.schema))
        assert found.select(wanted.column_names).equals(expected)
