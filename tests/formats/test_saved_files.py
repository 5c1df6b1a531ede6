"""Files as pandas, R and spreadsheets save them give the clean file's model, or a refusal with the real cause."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import sparklr
from sparklr import InputError
from sparklr.spark.formats.table import ReadOptions, open_table
from tests.local import by_term


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    amount = rng.uniform(0, 5000, 500).round(1)
    frame = pd.DataFrame({"amount": amount, "y": (amount / 1000 - 2 + rng.logistic(size=500) > 0).astype(int)})
    return frame.sample(frac=0.8, random_state=0)


def assert_fits_amount_alone(model, rows):
    expected = sm.Logit(rows.y, sm.add_constant(rows.amount)).fit(disp=0).params
    assert by_term(model) == pytest.approx({"(intercept)": expected.const, "amount": expected.amount}, rel=1e-5)


def as_r_writes(rows, path, corner):
    lines = [f'"{name}",{amount},{y}' for name, amount, y in rows.itertuples()]
    path.write_text("\n".join([corner + '"amount","y"', *lines]))


WITH_INDEX = {
    "csv": lambda rows, path: rows.to_csv(path),
    "parquet": lambda rows, path: rows.to_parquet(path),
    "saved twice": lambda rows, path: (rows.to_csv(path), pd.read_csv(path).to_csv(path)),
    "two levels": lambda rows, path: pd.concat({"a": rows[:9], "b": rows[9:]}).to_csv(path),
    "write.csv": lambda rows, path: as_r_writes(rows, path, '"",'),
    "write.table": lambda rows, path: as_r_writes(rows, path, ""),
}


@pytest.mark.parametrize("how", WITH_INDEX)
def test_row_labels_are_not_features(spark, tmp_path, rows, how):
    WITH_INDEX[how](rows, tmp_path / "data")
    assert_fits_amount_alone(sparklr.fit(tmp_path / "data", label="y"), rows)


def test_only_a_blank_header_makes_row_labels(spark, tmp_path, rows):
    rows.to_csv(path := tmp_path / "data.csv")
    assert_fits_amount_alone(sparklr.fit(spark.read.csv(str(path), header=True, inferSchema=True), label="y"), rows)
    rows.to_csv(path, header=False, index=False)
    assert list(by_term(sparklr.fit(path, label="_c1"))) == ["(intercept)", "_c0"]
    rows.reset_index().to_parquet(path := tmp_path / "reset.parquet")
    with pytest.raises(InputError, match="'index' looks like an id.*exclude=..index"):
        sparklr.fit(path, label="y")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("the.customer", lambda rows, path: rows.rename_axis("the.customer").to_parquet(path)),
        ("index", lambda rows, path: rows.set_axis(np.arange(len(rows)) % 100).reset_index().to_csv(path, index=False)),
        ("userid", lambda rows, path: rows.assign(userid=rows.index).to_csv(path, index=False)),
    ],
)
def test_an_index_with_a_name_is_taken_for_an_id(spark, tmp_path, rows, name, save):
    save(rows, path := tmp_path / "data")
    with pytest.raises(InputError, match=f"looks like an id.*exclude=..{name}"):
        sparklr.fit(path, label="y", where="amount > 1")
    assert_fits_amount_alone(sparklr.fit(path, label="y", exclude=name), rows)


def test_an_index_whose_values_recur_is_a_feature(spark, tmp_path, rows):
    rows.assign(dose=rows.index % 4).set_index("dose").to_parquet(path := tmp_path / "data.parquet")
    assert "dose" in by_term(sparklr.fit(path, label="y"))


def test_json_that_quotes_every_number_is_read_as_numbers(spark, tmp_path, rows):
    rows.astype(str).assign(code="007").to_json(path := tmp_path / "a.json", orient="records", lines=True)
    assert dict(open_table(spark, str(path), ReadOptions()).frame.dtypes)["code"] == "string"
    assert_fits_amount_alone(sparklr.fit(path, label="y", exclude="code"), rows)


@pytest.mark.parametrize("features", [None, "amount"])
def test_measurements_held_as_text_are_named(spark, tmp_path, rows, features):
    rows.astype({"amount": str}).to_parquet(path := tmp_path / "data.parquet")
    with pytest.raises(InputError, match="'amount' holds numbers as text.*Cast it.*categorical=..amount"):
        sparklr.fit(path, label="y", features=features)


@pytest.mark.parametrize(("text", "place"), [('[{"a": 1},\n{"a": 2},\n]', "near .* in line [23]"), ('[{"a": 1},', "")])
def test_a_broken_json_array_is_named(spark, tmp_path, text, place):
    (path := tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=f"not one valid JSON array.*{place}"):
        open_table(spark, str(path), ReadOptions())


def test_the_advice_on_whole_ids_leads_to_a_category(spark, tmp_path, rows):
    rows.assign(user_id=rows.index % 4 * 1000 + 17).to_parquet(path := tmp_path / "data.parquet", index=False)
    with pytest.raises(InputError, match="exclude=..user_id.*categorical=..user_id.*hash=..user_id"):
        sparklr.fit(path, label="y")
    assert "user_id=1017" in by_term(sparklr.fit(path, label="y", categorical="user_id"))


def test_a_european_export_trains_and_scores_as_the_clean_file(spark, tmp_path, rows):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(rows)) // 4, "D")
    amounts = [f"{amount:,}".translate(str.maketrans(",.", ".,")) for amount in rows.amount]
    rows.assign(amount=amounts, day=days.strftime("%d/%m/%Y")).to_csv(path := tmp_path / "a.csv", sep=";", index=False)
    model = sparklr.fit(path, label="y", time="day", holdout="10d")
    assert_fits_amount_alone(model, rows[:-40])
    model.save(tmp_path / "model")
    path.write_text("amount;y;day\n4.418;1;01/02/2024\n950;0;01/02/2024\n")
    clean = spark.createDataFrame([(4418.0, 1), (950.0, 0)], ["amount", "y"])
    assert sparklr.load(tmp_path / "model").evaluate(path).log_loss == pytest.approx(model.evaluate(clean).log_loss)


def test_a_doubtful_number_is_refused_in_an_expression_too(spark, tmp_path):
    (path := tmp_path / "a.csv").write_text("x;amount\n1;950\n2;4.418\n")
    with pytest.raises(InputError, match="'amount'.*'4.418'.*ambiguous"):
        sparklr.fit(path, label="amount > 1000", features="x")


def test_json_converts_written_dates_and_keeps_its_other_columns(spark, tmp_path):
    (path := tmp_path / "a.json").write_text('{"a.b": "20 Jun 2024", "k": " x", "n": "1,234.5", "v": [1.5]}\n')
    [row] = open_table(spark, str(path), ReadOptions(), {}).frame.collect()
    assert row.asDict() == {"a.b": pd.Timestamp("2024-06-20").date(), "k": " x", "n": 1234.5, "v": [1.5]}


def to_json(orient, copies=1, **options):
    return lambda rows, path: pd.concat([rows] * copies, ignore_index=True).to_json(path, orient=orient, **options)


@pytest.mark.parametrize(
    ("name", "save", "message"),
    [
        ("T.CSV.GZ", lambda rows, path: path.write_bytes(gzip.compress(b"a,b\n1,2\n")), "gzip.*lower case"),
        ("t.dta", lambda rows, path: rows.to_stata(path), "Stata.*read_stata"),
        ("t.dta.gz", lambda rows, path: rows.to_stata(path, version=118), "Stata.*read_stata"),
        ("t.feather", lambda rows, path: rows.reset_index().to_feather(path), "Feather"),
        ("t.pkl", lambda rows, path: rows.to_pickle(path), "pickle"),
        ("t.bin", lambda rows, path: path.write_bytes(gzip.compress(pickle.dumps(rows))), "pickle"),
        ("t.sav", lambda rows, path: path.write_bytes(b"$FL2@(#) IBM SPSS STATISTICS"), "SPSS"),
        ("t.xpt", lambda rows, path: path.write_bytes(b"HEADER RECORD*******LIBRARY HEADER RECORD"), "SAS"),
        ("t.arff", lambda rows, path: path.write_text("% Iris\n\n@RELATION iris\n@data\n1,a\n"), "ARFF"),
        ("t.txt", lambda rows, path: path.write_text("| a | b |\n|--:|---|\n| 1 | 2 |\n"), "Markdown table"),
        ("t.csv.gz", lambda rows, path: path.write_text("a,b\n1,2\n"), "drop .gz from its name"),
        ("t.rds", lambda rows, path: path.write_bytes(gzip.compress(b"X\n\0\0\0\3\0\4")), "R data"),
        *(("t.json", to_json(orient), "orient='records'") for orient in (None, "index", "split", "table", "values")),
        ("large.json", to_json(None, copies=200), "pandas.*orient='records'"),
        ("indented.json", to_json(None, indent=2), "pandas.*orient='records'"),
    ],
)
def test_other_programs_files_are_named(spark, tmp_path, rows, name, save, message):
    save(rows, tmp_path / name)
    with pytest.raises(InputError, match=message):
        open_table(spark, str(tmp_path / name), ReadOptions())
