import datetime as dt
import gzip
import json
import logging

import numpy as np
import pandas as pd
import pytest

from sparklr.errors import InputError
from sparklr.spark.formats.table import ReadOptions, open_table

CLEAN = "n,x,city\n1,2.5,Zürich\n2,-0.25,Oslo\n3,,Oslo\n"
ROWS = [(1, 2.5, "Zürich"), (2, -0.25, "Oslo"), (3, None, "Oslo")]
LONG = "n,x,city\n" + "".join(f"{n},{n},c{n % 3}\n" for n in range(400))


@pytest.fixture
def read(spark, tmp_path):
    def read(content, name="data.csv", remembered=None, expecting=None, **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_table(spark, str(path), ReadOptions(**options), remembered, **(expecting or {}))

    return read


def rows(table):
    return [tuple(row) for row in table.frame.collect()]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Survey of 2020\n\nSource: a, b\n" + CLEAN,
        "Survey,,\n,,\n" + CLEAN + ",,\n",
        "\n" + CLEAN.replace("\n", "\n  \n"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("3,,", "3,n.a.,"),
        "Survey\n" + CLEAN.replace(",", "\xa0,"),
        "\xa0\n" + CLEAN,
        ",,\n" + CLEAN.replace(",", ";"),
        "Survey\n" + CLEAN.replace("Oslo", ' "Oslo"'),
    ],
)
def test_variants_read_as_the_clean_file(read, content):
    table = read(content)
    assert table.frame.dtypes == [("n", "bigint"), ("x", "double"), ("city", "string")]
    assert rows(table) == ROWS


@pytest.mark.parametrize("header", ["", "a;b;y\n"])
def test_decimal_commas_in_every_row_are_not_separators(read, header):
    assert rows(read(header + "1,5;2,25;0\n3,5;4,75;1\n")) == [(1.5, 2.25, 0), (3.5, 4.75, 1)]


@pytest.mark.parametrize("delimiter", ",;")
def test_excels_line_that_names_the_separator_is_skipped(read, delimiter):
    assert rows(read("sep=,\nx,y\n1,0\n2,1\n3,0\n4,1\n5,1\n".replace(",", delimiter)))[:2] == [(1, 0), (2, 1)]


def test_a_sparse_first_row_is_no_title(read):
    assert rows(read("abc,,\nd,1,2\ne,3,4\n")) == [("abc", None, None), ("d", 1, 2), ("e", 3, 4)]


def test_agrees_with_pandas_on_awkward_text(read):
    random = np.random.default_rng(0)
    words = ["a,b", 'say "hi"', "two\nlines", "back\\slash", "é", "#1", "it's"]
    frame = pd.DataFrame(
        {
            "a.b": random.normal(size=500),
            "c `d`": random.choice(words, 500),
            'e"': random.integers(9, size=500),
        }
    )
    table = read(gzip.compress(frame.to_csv(index=False).encode()), "a [1] {b}/d*.csv.gz")
    assert table.frame.columns == list(frame.columns)
    assert rows(table) == list(frame.itertuples(index=False, name=None))


def test_types_and_line_breaks_beyond_the_head(read):
    assert rows(read(LONG + '400,0.5,"a\nb,c,d"\n'))[-2:] == [(399, 399.0, "c0"), (400, 0.5, "a\nb,c,d")]


def test_times_are_utc_in_any_session_zone(spark, read):
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        times = ["1970-01-01 00:01", "1970-01-01T01:00:05+01:00", "1970-01-02", "1970-01-01 00:00:07.5"]
        frame = read("d,t,b,x\n" + "".join(f"2020-02-29,{time},TRUE,-inf\n" for time in times)).frame
        found = frame.selectExpr("d", "cast(t as double)", "b", "x").collect()
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)
    assert [tuple(row) for row in found] == [(dt.date(2020, 2, 29), t, True, -np.inf) for t in (60, 5, 86400, 7.5)]


def test_na_is_a_level_only_among_codes(read):
    content = "region,pet,n\nEU,cat,1\nNA,NA,NA\nAS,None,None\n"
    table = read(content)
    assert rows(table) == [("EU", "cat", 1), ("NA", None, None), ("AS", "None", None)]
    assert rows(read("region,pet,n\nNA,NA,1\n", remembered=table.remembered)) == [("NA", None, 1)]
    assert rows(read("pet,n\nNA,-9\ncat,1\n", null_values=("-9",))) == [("NA", None), ("cat", 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG + "1,2\n", "ragged rows: '1,2'"),
        (LONG + "1,2,a,b\n", "ragged rows: '1,2,a,b'"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "ragged rows: '4,5'"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "ragged rows: 'a,b'"),
        (LONG + '0,0,"a\nb"\n1,2,"open\n3,4,a\n5,6,b\n', "never closed"),
        (LONG + '1,"1,234",a\n', "'x'.*'1,234'.*thousands"),
        (LONG + "1,12%,a\n", "'x'.*'12%'.*`null_values`"),
        (LONG.encode() + "1,2,Zürich\n".encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.encode("utf-16-le"), "UTF-16"),
        ("a b\n1 2\n3 4\n", "one column"),
        ("a,b,a\n1,2,3\n", "duplicate.*'a'"),
        ("a,b,A\n1,2,3\n", "duplicate.*'a', 'A'"),
        ("p,x,s\ne,x,y\np,b,s\n", "`header=True` or `header=False`"),
        (",0,1\n0,1.5,2\n1,2.5,3\n", "`header=True` or `header=False`"),
        ("oops,2,yes\n2.5,3,no\n3.5,4,no\n", "`header=True` or `header=False`"),
        ("who,n\nann,1\nbob,2\nTotal,3\n", "row of totals"),
        ("n,x,city\ncount,kg,\n" + LONG.partition("\n")[2], "two header rows"),
        ("Sizes,,Place\n" + LONG, "two header rows"),
        ("\n\n", "empty"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_declared_category_may_mix_numbers_and_words(read):
    table = read("kids,y\n0,1\n1,0\n2,1\n3+,0\n", expecting={"may_be_text": {"kids"}.__contains__})
    assert [row[0] for row in rows(table)] == ["0", "1", "2", "3+"]


def test_totals_are_refused_even_when_the_first_column_is_unused(read):
    content, unused = "who,x,y\nann,1.5,1\nbob,2,0\ncy,3,1\nTotal,6.5,2\n", {"may_be_text": {"who"}.__contains__}
    with pytest.raises(InputError, match="row of totals"):
        read(content, expecting=unused)
    assert rows(read(content.replace("6.5,2", "4,0"), expecting=unused))[-1] == ("Total", 4, 0)


def test_scoring_reads_as_training_did(read, caplog):
    with caplog.at_level(logging.INFO):
        trained = read("1, 007, ?\n2, x, 5\n3, y, 6\n4, z, 7\n", columns=("n", "code", "y"))
    assert "no header" in caplog.text
    remembered = json.loads(json.dumps(trained.remembered))
    scored = read("|a title\n1.5;007;1\n2;008;0\n", remembered=remembered)
    assert scored.frame.columns == ["n", "code", "y"]
    assert rows(scored) == [(1.5, "007", 1), (2.0, "008", 0)]
    with pytest.raises(InputError, match="no header and 2 columns.*had 3"):
        read("1,007\n2,008\n", remembered=remembered)
    with pytest.raises(InputError, match="'n' held numbers.*'many'"):
        read("code,n\n007,many\n", remembered=remembered)


def test_scoring_for_a_model_trained_elsewhere(read):
    expecting = {"numeric": ["x"], "text": ["code"]}
    assert rows(read("code,x\n007,\n", remembered={}, expecting=expecting)) == [("007", None)]
    assert rows(read("x\n1\n2.5\n", remembered={}, expecting=expecting)) == [(1.0,), (2.5,)]


def test_several_files(spark, tmp_path):
    for part, content in enumerate(["a,b\n1,2\n", "a,b\n3,4.5\n", ""]):
        (tmp_path / f"k={part}").mkdir()
        (tmp_path / f"k={part}" / "p 1.csv").write_text(content)
    assert sorted(rows(open_table(spark, str(tmp_path), ReadOptions()))) == [(1, 2.0, 0), (3, 4.5, 1)]
    (tmp_path / "k=2" / "p 1.csv").write_text("b,a\n5,6\n")
    with pytest.raises(InputError, match="different headers"):
        open_table(spark, f"{tmp_path}/*/*.csv", ReadOptions())


def test_leading_zeros_are_kept_unless_the_column_is_used_as_a_number(read):
    table = read("hour,key\n07,007\n12,7\n09,07\n", expecting={"may_be_text": lambda name: name == "key"})
    assert rows(table) == [(7, "007"), (12, "7"), (9, "07")]
