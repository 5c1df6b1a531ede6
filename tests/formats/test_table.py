import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from sparklr.errors import InputError
from sparklr.spark.formats import source
from sparklr.spark.formats.table import ReadOptions, open_table

DATA = pa.table({"x": [1.5, 2.5], "k": ["a", "b"]})


@pytest.fixture
def read(spark):
    return lambda path, remembered=None, **options: open_table(spark, str(path), ReadOptions(**options), remembered)


def rows(table):
    return sorted(tuple(row) for row in table.frame.collect())


def dense(table):
    return [(row.label, list(row.features.toArray())) for row in table.frame.collect()]


@pytest.mark.parametrize("on_driver", [True, False])
@pytest.mark.parametrize("form", ["parquet", "orc", "json", "csv"])
def test_format_by_contents(read, tmp_path, monkeypatch, form, on_driver):
    path = tmp_path / ("data [1]" if on_driver else "data")
    if form in ("parquet", "orc"):
        (pq if form == "parquet" else pyarrow.orc).write_table(DATA, str(path))
    elif form == "json":
        DATA.to_pandas().to_json(path, orient="records", lines=True)
    else:
        DATA.to_pandas().to_csv(path, index=False)
    if not on_driver:
        monkeypatch.setattr(source, "_is_visible", lambda location: False)
    table = read(path)
    assert table.format == form
    assert [row.asDict() for row in table.frame.collect()] == DATA.to_pylist()


def test_partitioned_parquet_and_catalog_table(spark, read, tmp_path):
    pq.write_to_dataset(DATA, tmp_path, partition_cols=["k"])
    table = read(tmp_path)
    assert rows(table) == [(1.5, "a"), (2.5, "b")]
    table.frame.createOrReplaceTempView("formats_view")
    assert rows(read("formats_view")) == rows(table)
    with pytest.raises(InputError, match="Only CSV takes `delimiter`"):
        read(tmp_path, delimiter=";")


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/x", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_lake_tables_are_never_read_as_files(read, tmp_path, marker, kind):
    pq.write_to_dataset(DATA, tmp_path, partition_cols=["k"])
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).write_text("{}")
    for path in (tmp_path, tmp_path / "k=a", tmp_path / "k=*" / "*.parquet"):
        with pytest.raises(InputError, match=f"{kind} table"):
            read(path, format="parquet")


def test_unreadable_paths(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as archive:
        archive.writestr("a.csv", "a,b\n1,2\n")
    (tmp_path / "none").mkdir()
    (tmp_path / "torn.parquet").write_bytes(b"PAR1\x15 and no more")
    (tmp_path / "torn.jsonl").write_text('{"a": 1}\n{"a": \n')
    pq.write_table(pa.table({"a": [1], "A": [2]}), tmp_path / "case.parquet")
    for name, message in {
        "book.xlsx": "zip archive",
        "none": "no data files",
        "absent.csv": "no file, folder or table",
        "torn.parquet": "as parquet",
        "torn.jsonl": "as json: the line '{\"a\": '",
        "case.parquet": "`a` already exists",
    }.items():
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)
    with pytest.raises(InputError, match="no file, folder or table"):
        read("absent.csv")


def test_json_keeps_quoted_digits_and_refuses_stray_words(read, tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"code": "007", "x": 1.5}\n{"code": "008", "x": "NA"}\n')
    assert rows(read(path)) == [("007", 1.5), ("008", None)]
    path.write_text('{"x": 1}\n{"x": 2}\n{"x": "lots"}\n')
    with pytest.raises(InputError, match="'x'.*'lots'"):
        read(path)


@pytest.mark.parametrize("extras", [{"zero_based": False}, {"comment": "note", "query_id": np.arange(40)}])
def test_libsvm_agrees_with_scikit_learn(read, tmp_path, extras):
    path = str(tmp_path / "train [1]")
    dump_svmlight_file(sparse.random(40, 9, 0.2, random_state=0), np.arange(40) % 2, path, **extras)
    features, labels = load_svmlight_file(path)
    assert dense(read(path)) == list(zip(labels, features.toarray().tolist(), strict=True))


def test_libsvm_scoring_keeps_the_training_width(read, tmp_path, caplog):
    path = tmp_path / "a"
    path.write_text("+1 3:1 1:-2e0 # unsorted\n\n-1\t2:inf \n")
    trained = read(path)
    assert dense(trained) == [(1, [-2, 0, 1]), (-1, [0, np.inf, 0])]
    path.write_text("+1 2:5 \n")
    assert dense(read(path, trained.remembered)) == [(1, [0, 5, 0])]
    path.write_text("2:5 4:1 7:1\n")
    assert dense(read(path, trained.remembered)) == [(None, [0, 5, 0])]
    assert "dropped 2 values" in caplog.text
    for line, message in {"1 0:1": "index 0", "1 2:1 2:3": "twice", "1 1:1 2:x": "'1 1:1 2:x'"}.items():
        path.write_text(line)
        with pytest.raises(InputError, match=message):
            read(path, trained.remembered)


@pytest.mark.parametrize("files", [['[{"x":1}]\n[{"x":2},{"x":3}]\n'], ['[{"x":1}]', '{"x":2}\n{"x":3}\n']])
def test_rows_after_the_first_json_array_are_read(files, read, tmp_path):
    for number, text in enumerate(files):
        (tmp_path / f"{number}.json").write_text(text)
    assert rows(read(tmp_path)) == [(1,), (2,), (3,)]


def test_json_that_is_not_utf8_beyond_its_head_is_refused(read, tmp_path):
    (path := tmp_path / "a.json").write_bytes(b'{"k": "Oslo"}\n' * 400 + '{"k": "Zürich"}\n'.encode("latin-1"))
    with pytest.raises(InputError, match="UTF-8"):
        read(path)


def test_json_arrays_of_many_lines(read, tmp_path):
    text = '[\n{"x": "a\\"][b}{"},\n{"x": "c"}\n]\n'
    (path := tmp_path / "a.json").write_text(text)
    assert rows(read(path)) == [('a"][b}{',), ("c",)]
    path.write_text(text * 2)
    with pytest.raises(InputError, match="a second array"):
        read(path)


def test_files_in_plain_subfolders_need_a_glob(read, tmp_path):
    (tmp_path / "2024/01").mkdir(parents=True)
    pq.write_table(DATA, tmp_path / "2024/01/a.parquet")
    with pytest.raises(InputError, match=r"only in subfolders.*/\*/\*'"):
        read(tmp_path)
    assert rows(read(tmp_path / "*/*")) == [(1.5, "a"), (2.5, "b")]


def test_a_folder_of_other_metadata_is_no_iceberg_table(read, tmp_path):
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata/sales.metadata.json").write_text("{}")
    pq.write_table(DATA, tmp_path / "sales.parquet")
    assert rows(read(tmp_path / "sales.parquet")) == [(1.5, "a"), (2.5, "b")]


def test_a_csv_column_that_its_folder_repeats(spark, read, tmp_path):
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=1/a.csv").write_text("day,x,k\n1,1.5,a\n1,2.5,b\n")
    assert rows(read(tmp_path)) == [(1.5, "a", 1), (2.5, "b", 1)]


def test_a_header_among_the_rows_is_no_row(read, tmp_path):
    (path := tmp_path / "joined.csv").write_text(("colour,label\n" + "red,yes\nblue,no\n" * 200) * 2)
    with pytest.raises(InputError, match="repeats its title or header"):
        read(path)


@pytest.mark.parametrize("line", ['{"x":2}{"x":3}', '{"x":2}, {"x":3}', '[{"x":2}][{"x":3}]'])
def test_json_rows_that_share_a_line_are_not_lost(line, read, tmp_path):
    (path := tmp_path / "a.json").write_text('{"x":1,"parts":[{"k":"}{"},{"k":"b"}]}\n')
    assert read(path, {}).frame.count() == 1
    path.write_text(path.read_text() + line)
    with pytest.raises(InputError, match="several objects or arrays on one line"):
        read(path)


def test_orc_files_of_different_types_keep_their_values(read, tmp_path):
    for day, columns in enumerate([{"x": [1], "k": [7]}, {"x": [1.5], "k": ["a"]}, {"x": [2], "k": [8]}]):
        (tmp_path / f"day={day}").mkdir()
        pa.orc.write_table(pa.table(columns), tmp_path / f"day={day}/a.orc")
    assert rows(read(tmp_path)) == [(1.0, "7", 0), (1.5, "a", 1), (2.0, "8", 2)]
