"""Tasks split the lines of CSV themselves, and convert every cell. Spark's own reader is the oracle."""

import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pytest

import sparklr
from sparklr.errors import InputError
from sparklr.spark.formats.splitting import CsvSplitter
from sparklr.spark.formats.table import ReadOptions, open_table
from tests.spark.tables import estimates, optimum, properties, table

POOLS = {
    "whole bigint": ["0", "-12", "+5", " 7 ", '"3"', "007", "", "NA", "123456789012345678"],
    "decimal double": ["1.5", "-0.25", "1.234", "3", ".5", "+2.", "1e-3", "1e999", "NA", "0.1234567890123456789"],
    "flag boolean": ["true", "FALSE", " True", "NA"],
    "word string": ["Oslo", "é", '"a,b;c|d"', '"say ""hi"""', '""', "None", "NA", "#1", "it's", "a\\b", " x\x0b"],
    "day date": ["2024-01-31", "1066-10-14", ""],
    "at timestamp": ["2024-01-31T08:00:00Z", "1969-12-31 23:59:59.25+05:30", ""],
    "key string": ["12345678901234567890", "7"],
}


def is_shuffled(opened):
    return "Exchange" in opened.frame._jdf.queryExecution().executedPlan().toString()


@pytest.mark.parametrize(("seed", "delimiter", "title"), [(0, ",", ""), (1, "\t", ""), (2, ";", "# Survey\r\n")])
def test_types_and_values_are_sparks(spark, tmp_path, seed, delimiter, title):
    rng = np.random.default_rng(seed)
    for name, compress in (("a.csv", bytes), ("b.csv.gz", gzip.compress)):
        columns = [rng.choice(pool, 150) for pool in POOLS.values()]
        rows = [[key.split()[0] for key in POOLS], *zip(*columns, strict=True), ()]
        text = title + "\r\n".join(map(delimiter.join, rows))
        (tmp_path / name).write_bytes(compress(text.encode("utf-8-sig") + b"\n"))
    ours = open_table(spark, str(tmp_path), ReadOptions())
    trimming = {"ignoreLeadingWhiteSpace": True, "ignoreTrailingWhiteSpace": True}
    reader = spark.read.schema(", ".join(POOLS)).options(header=True, comment="#", escape='"', **trimming)
    theirs = reader.csv(str(tmp_path), sep=delimiter, nullValue="NA", mode="FAILFAST").replace("", None)
    assert not is_shuffled(ours)
    assert ours.frame.dtypes == theirs.dtypes
    assert sorted(map(repr, ours.frame.collect())) == sorted(map(repr, theirs.collect()))


@pytest.mark.parametrize(
    ("delimiter", "escape", "cells"),
    [
        (",", '"', ['"a"b', ' "a, b" ', '"two\n\nlines"', '5" disk', '"say "hi" now"', "a\\b", '"a\\"']),
        (",", "\\", ['"say \\"hi\\", b"', '"a\\b"', '"a\\\\,"', "\\\\host\\share", '"two\\"\nlines"']),
        ("§", '"', ['"a§b"', "é", '"c ""d"""']),
    ],
)
def test_unusual_quotes_are_read_as_spark_reads_them(spark, tmp_path, delimiter, escape, cells):
    lines = [f"{n}{delimiter}{cell}{delimiter}x" for n, cell in enumerate(cells)]
    (path := tmp_path / "data.csv").write_text("\n".join(lines))
    splitter = CsvSplitter(3, "data.csv", delimiter, escape)
    columns, _ = splitter.inspect(pa.array(splitter.records("\n".join(lines).split("\n"))))
    trimming = {"ignoreLeadingWhiteSpace": True, "ignoreTrailingWhiteSpace": True}
    theirs = spark.read.csv(str(path), sep=delimiter, escape=escape, multiLine=True, **trimming).collect()
    assert columns[1].to_pylist() == [row[1] for row in theirs]


@pytest.mark.parametrize("delimiter", ",;\t |^]-")
def test_any_cells_that_python_writes_are_read_back(delimiter):
    rng = np.random.default_rng(0)
    rows = [["<" + "".join(rng.choice(list(' ,;\t"\\é\na'), 4)) + ">" for _ in range(2)] for _ in range(500)]
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(rows)
    splitter = CsvSplitter(2, "data.csv", delimiter)
    columns, _ = splitter.inspect(pa.array(splitter.records(text.getvalue().split("\n"))))
    assert [list(row) for row in zip(*(column.to_pylist() for column in columns), strict=True)] == rows


@pytest.mark.parametrize("text", ['1,"open\n2,b', '1,"open\n2,"b"', '1,"open\n' + "2,b\n" * 5 + '3,c"'])
def test_a_stray_quote_swallows_no_rows(text):
    splitter = CsvSplitter(2, "data.csv", ",")
    with pytest.raises(InputError, match="never closed"):
        splitter.inspect(pa.array(splitter.records(text.split("\n"))))


def test_line_breaks_in_cells_outlast_sparks_splits_and_batches(spark, tmp_path):
    for day in (1, 2):
        (tmp_path / f"value={day}").mkdir()
        body = "".join(f'{n},"a\r\n\r\nb {n}"\r\n' for n in range(300))
        (tmp_path / f"value={day}/a.csv").write_text('n,"the\nword"\n' + body)
    small = {"spark.sql.files.maxPartitionBytes": "1000", "spark.sql.execution.arrow.maxRecordsPerBatch": "70"}
    for name, value in small.items():
        spark.conf.set(name, value)
    try:
        rows = open_table(spark, str(tmp_path), ReadOptions()).frame.collect()
    finally:
        for name in small:
            spark.conf.unset(name)
    assert sorted(map(tuple, rows)) == [(n, f"a\n\nb {n}", day) for n in range(300) for day in (1, 2)]


def test_a_row_that_equals_a_header_of_numbers_is_kept(spark, tmp_path):
    (path := tmp_path / "data.csv").write_text("0,1\n1,1\n0,1\n1,0\n")
    frame = open_table(spark, str(path), ReadOptions(header=True)).frame
    assert list(map(tuple, frame.collect())) == [(1, 1), (0, 1), (1, 0)]


@pytest.mark.parametrize("where", [None, "label >= 0"], ids=["converted for the fit", "through the DataFrame"])
def test_a_fit_finds_the_optimum(spark, tmp_path, where):
    rows = table(3000)
    rows.to_pandas().to_csv(tmp_path / "data.csv", index=False)
    with properties(spark):
        model = sparklr.fit(tmp_path, label="label > 0", where=where)
    np.testing.assert_allclose(estimates(model), optimum(rows), atol=1e-6)
