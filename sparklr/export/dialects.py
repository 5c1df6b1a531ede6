"""A model's SQL for an engine other than Spark. sqlglot writes it for all but DuckDB and PostgreSQL."""

import re
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from sparklr.data.classes import Classes
from sparklr.errors import InputError, suggestion
from sparklr.export import sql
from sparklr.export.engines import ENGINES, DuckDB, Engine, Postgres
from sparklr.export.portable import Lowering, check_length
from sparklr.export.sql_text import label_texts
from sparklr.model.fitted import FittedModel

TESTED = ("duckdb", "postgres", "sqlite")
_STANDARD = "postgres"


def text(fitted: FittedModel, dialect: str) -> str:
    """Return a struct of prediction and probability or, for an engine that has no structs, a select list."""
    engine = ENGINES.get(dialect) or _other_engine(dialect)
    sql.check_size(fitted.scorer)
    lowering = Lowering(fitted, engine, _labels(fitted.scorer.classes, engine))
    outputs, shares = {"prediction": lowering.prediction}, lowering.probabilities
    if engine.arrays:
        outputs["probability"] = engine.array(shares)
    else:
        outputs |= {f"probability_{index}": share for index, share in enumerate(shares)}
    outputs = {name: lowering.if_scorable(value) for name, value in outputs.items()}
    if engine.structs:
        items = lowering.wrapped(engine.struct(outputs))
    else:
        items = ",\n".join(f"{lowering.wrapped(value)} AS {name}" for name, value in outputs.items())
    return f"{sql.MARK}\n{items if isinstance(engine, DuckDB | Postgres) else _rewritten(items, engine)}\n"


def _other_engine(dialect: str) -> Engine:
    known = [each.value for each in sqlglot.Dialects if each.value]
    if dialect not in known:
        raise InputError(
            f"Unknown `dialect` {dialect!r}.{suggestion(dialect, known)} It may be spark, {', '.join(ENGINES)}, "
            "or another that sqlglot writes."
        )
    return Engine(dialect)


def _labels(classes: Classes, engine: Engine) -> list[str]:
    if classes.sql_type == "boolean":
        return [text.upper() for text in classes.texts]
    texts = list(map(engine.string, label_texts(classes)))
    if classes.sql_type.startswith(("string", "char", "varchar")):
        return texts
    zoned = {"timestamp": "TIMESTAMPTZ", "timestamp_ntz": "TIMESTAMP"}
    kind = zoned.get(classes.sql_type) or exp.DataType.build(classes.sql_type, dialect="spark").sql(_STANDARD)
    return [f"CAST({text} AS {kind})" for text in texts]


def _rewritten(items: str, engine: Engine) -> str:
    check_length(engine, items)
    dialect = sqlglot.Dialect.get_or_raise(engine.name)
    query = sqlglot.parse_one(f"SELECT {items}", read=_STANDARD)
    for name in query.find_all(exp.Identifier):
        # Snowflake keeps such a name in capitals, unless it was quoted when the table was made.
        if name.quoted and re.fullmatch("[a-z_][a-z0-9_]*", name.name):
            name.set("this", dialect.normalize_identifier(exp.to_identifier(name.name, quoted=False)).name)
    for division in query.find_all(exp.Div):
        division.set("typed", dialect.TYPED_DIVISION)  # of doubles, so it needs no casts
    if engine.name == "sqlite":
        # sqlglot 26 leaves GREATEST as it is, which SQLite lacks, and drops the second argument of LEAST.
        for call in reversed(list(query.find_all(exp.Greatest, exp.Least))):
            function = "MAX" if isinstance(call, exp.Greatest) else "MIN"
            call.replace(exp.Anonymous(this=function, expressions=[call.this, *call.expressions]))
    try:
        written = query.sql(dialect, unsupported_level=ErrorLevel.RAISE)
        is_faithful = written.startswith("SELECT ") and _texts(query) <= _texts(sqlglot.parse_one(written, dialect))
    except SqlglotError:
        is_faithful = False
    if not is_faithful:
        raise engine.refusal(
            "a name, a level or a function that sqlglot cannot write in that dialect",
            "Score with sparklr and load the scores, or export it for spark, duckdb or postgres.",
        )
    return written.removeprefix("SELECT ")


def _texts(query: Any) -> set[str]:
    """Return the quoted names and the texts, which must be read back as they were meant."""
    names = {name.name for name in query.find_all(exp.Identifier) if name.quoted}
    return names | {literal.name for literal in query.find_all(exp.Literal) if literal.is_string}
