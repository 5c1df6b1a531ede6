"""DuckDB, PostgreSQL and SQLite run their exports, and are held to NumPy. The other dialects are only parsed."""

from dataclasses import replace

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import sqlglot
from sqlglot import exp

from sparklr import InputError
from sparklr.api import Model
from sparklr.export.dialects import text
from sparklr.export.engines import ENGINES
from tests import local
from tests.export import engines
from tests.scoring import models, scorers
from tests.scoring.every_term import FORMULAS, model_of, ugly_rows

POSTGRES = pytest.param("postgres", marks=pytest.mark.services)
RUN = ["duckdb", POSTGRES, "sqlite"]
LACKS = {"duckdb": [], "postgres": ["maps", "hashed maps", "fields", "words"]}
LACKS["sqlite"] = [*LACKS["postgres"], "times", "sets", "hashed"]


@pytest.fixture(scope="module")
def postgres():
    with engines.postgres_server() as run:
        yield run


@pytest.fixture
def check(request, dialect):
    run = request.getfixturevalue("postgres") if dialect == "postgres" else getattr(engines, f"in_{dialect}")

    def check(fitted, table):
        table = table.select(list({fitted.read_spec.fields.get(n, [n])[0] for n in fitted.scorer.spec.columns}))
        found, model = run(text(fitted, dialect), table), Model(fitted)
        expected = model.predict_proba(table)
        assert [shares is None for _, shares in found] == np.isnan(expected[:, 0]).tolist()
        filled = [shares or [np.nan] * expected.shape[1] for _, shares in found]
        np.testing.assert_allclose(filled, expected, rtol=0, atol=1e-9)
        with np.errstate(divide="ignore"):
            labels = [[*model.classes, None][index] for index in fitted.scorer.predict(np.log(expected.T))]
        assert [label for label, _ in found] == labels

    return check


@pytest.mark.parametrize("dialect", ["duckdb", POSTGRES])
@pytest.mark.parametrize("name", [*models.MODELS, "hashed"])
def test_awkward_columns(name, check):
    check(models.MODELS.get(name, models.HASHED), models.rows())


@pytest.mark.parametrize("dialect", RUN)
@pytest.mark.parametrize("name", FORMULAS)
def test_every_term(name, dialect, check):
    if name in LACKS[dialect]:
        with pytest.raises(InputError, match=f"SQL for {dialect} cannot express .*(Export it for|before training)"):
            text(model_of(name).fitted, dialect)
    else:
        check(model_of(name).fitted, ugly_rows())


@pytest.mark.parametrize("dialect", RUN)
def test_extreme_margins_and_missing_values(check):
    rows = pa.table({"x": [0.0, 1e308, -1.7976931348623157e308, 8e307, 5e-324, 700.0, -1e4, np.inf, None]})
    steep = [models.fitted_with([models.number("x")], models.TWO, "binary", [[0.0, c]]) for c in (2.0, 0.5, 1e-200)]
    three = [
        models.fitted_with([models.number("x")], models.THREE, f, [[0, 1], [0, -1], [1, 0]]) for f in ("softmax", "ovr")
    ]
    strict = replace(steep[0], scorer=replace(steep[0].scorer, imputes=False))
    for fitted in [*models.EXTREMES, *steep, *three, strict]:
        check(fitted, rows)


@pytest.mark.parametrize("dialect", ["duckdb", POSTGRES])
@pytest.mark.parametrize("levels", [(2**53, 2**53 + 1), (0.1, 2.5), (-3.0, 2.0**52 + 1), ("it's \\", "é$1")], ids=str)
@pytest.mark.parametrize("hashed", [False, True])
def test_levels_keep_every_digit_and_letter(levels, hashed, check):
    fitted = scorers.quarters(*levels, hashed=hashed, **{"hash_bits": 8} if hashed else {}).fitted
    check(fitted, pa.table({"c": levels}))


@pytest.mark.parametrize("dialect", ["duckdb", POSTGRES])
def test_many_levels_and_columns(check):
    rng = np.random.default_rng(0)
    columns = {f"v{j}": rng.normal(size=200) for j in range(350)} | {"c": [f"l{i % 40}" for i in range(200)]}
    check(local.fit(columns | {"label": rng.integers(2, size=200)}, reg=1).fitted, pa.table(columns).slice(0, 45))


@pytest.mark.parametrize("dialect", ["duckdb"])
def test_values_that_are_spelled_out_at_each_use(check, monkeypatch):
    monkeypatch.setitem(ENGINES, "duckdb", replace(ENGINES["duckdb"], subqueries=False))
    for name in ("three classes", "years"):
        check(model_of(name).fitted, ugly_rows())


def test_a_column_of_another_type_or_width_fails_the_query():
    for fitted, columns in [
        (scorers.quarters("007", "7").fitted, {"c": [7]}),
        (local.fit(local.T).fitted, {"x": ["1"]}),
        (local.fit({"x": [[x] for x in local.T["x"]], "label": local.T["label"]}).fitted, {"x": [[1.0, 2.0]]}),
    ]:
        with pytest.raises(duckdb.Error):
            engines.in_duckdb(text(fitted, "duckdb"), pa.table(columns))


@pytest.mark.parametrize("dialect", [*sorted(ENGINES.keys() - {"duckdb", "postgres"}), "oracle"])
def test_other_dialects_parse_and_keep_text_as_text(dialect):
    name, level = 'Odd "name" ]', "it's \\'); --"
    data = {
        name: [level, "b"] * 4,
        "x": local.T["x"],
        "label": ["n'o", "yes", "n'o", "n'o", "yes", "yes", "yes", "n'o"],
    }
    [query] = sqlglot.parse(f"SELECT {text(local.fit(data, reg=0.1).fitted, dialect)} FROM t", dialect)
    assert {level, "n'o"} <= {literal.name for literal in query.find_all(exp.Literal)}
    assert name in {column.name for column in query.find_all(exp.Column)}
    assert not [kind for kind in query.find_all(exp.DataType) if kind.is_type("decimal")]


def test_the_dialect_is_a_setting_of_sql(tmp_path):
    model = local.fit(local.T)
    model.export("sql", tmp_path / "m.sql", dialect="duckdb")
    assert engines.in_duckdb((tmp_path / "m.sql").read_text(), pa.table({"x": [1]})) == [
        (1, pytest.approx([0.25, 0.75]))
    ]
    with pytest.raises(InputError, match="Did you mean 'postgres'"):
        model.export("sql", tmp_path / "n.sql", dialect="postgresql")
    with pytest.raises(InputError, match="`dialect` has no effect"):
        model.export("onnx", tmp_path / "n.onnx", dialect="duckdb")


@pytest.mark.parametrize("dialect", RUN)
def test_levels_that_were_32_bit_floats_are_found_as_doubles(check):
    model = scorers.quarters(0.1, 0.2, type=pa.float32())
    check(model.fitted, pa.table({"id": [0, 1, 2], "c": [0.1, float(np.float32(0.2)), 0.3]}))
