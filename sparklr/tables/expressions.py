"""Spark SQL over Arrow columns: sqlglot parses an expression, and DuckDB evaluates it.

The two dialects differ in ways that raise no error, such as whether a cast rounds and which day starts the week.
So only the operations listed here are translated, and any other is refused. Times are in UTC.
"""

import re

import duckdb
import pyarrow as pa
import sqlglot
from sqlglot import exp

from sparklr.data.names import Names
from sparklr.errors import InputError

_OPERATORS = {
    "and": "and", "or": "or", "eq": "=", "neq": "<>", "lt": "<", "lte": "<=", "gt": ">", "gte": ">=", "add": "+",
    "sub": "-", "mul": "*", "nullsafeeq": "is not distinct from", "is": "is not distinct from",
}  # fmt: skip
_DATE_PARTS = ("year", "quarter", "month", "day", "dayofmonth", "dayofyear", "weekofyear")
# DuckDB's SQL for each operation, by sqlglot's name for it. It must use every argument; {rest} is all but the first.
_TEMPLATES = {
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _OPERATORS.items()},
    **{name: f"{name}({{0}})" for name in ("abs", "exp", "lower", "upper", "round")},
    **{name: f"{name}({{0}}, {{rest}})" for name in ("coalesce", "greatest", "least", "nullif", "pow", "contains")},
    **{name: f"{name}({{0}}::date)::int" for name in _DATE_PARTS},
    **{name: f"{name}({{0}}::timestamptz)::int" for name in ("hour", "minute", "second")},
    **dict.fromkeys(("timestampfromparts", "make_timestamp"), "make_timestamp({0},{1},{2},{3},{4},{5})::timestamptz"),
    "paren": "{0}",
    "not": "not {0}",
    "neg": "-{0}",
    "isnull": "{0} is null",
    "isnotnull": "{0} is not null",
    "isnan": "coalesce(isnan({0}), false)",
    "in": "{0} in ({rest})",
    "between": "{0} between {1} and {2}",
    "like": r"{0} like {1} escape '\'",
    "ilike": r"{0} ilike {1} escape '\'",
    "regexplike": "regexp_matches({0}, {1})",
    "startswith": "starts_with({0}, {1})",
    "endswith": "ends_with({0}, {1})",
    "length": "length({0})::int",
    "trim": "trim({0}, ' ')",
    "left": "left({0}, greatest({1}, 0))",
    "substring": "substring({0}, if({1} = 0, 1, {1}), greatest({2}, 0))",
    "div": "{0} / nullif({1}, 0)",
    "intdiv": "trunc({0} // nullif({1}, 0))::bigint",
    "mod": "{0} % nullif({1}, 0)",
    "pmod": "if({0} % nullif({1}, 0) < 0, ({0} % {1} + {1}) % {1}, {0} % nullif({1}, 0))",
    "floor": "floor({0})::bigint",
    "ceil": "ceil({0})::bigint",
    "sqrt": "sqrt(if({0} < 0, 'nan'::double, {0}))",
    "ln": "ln(if({0} > 0, {0}, null))",
    "dayofweek": "dayofweek({0}::date)::int + 1",
    "weekday": "isodow({0}::date)::int - 1",
    "make_date": "make_date({0}, {1}, {2})",
    "timestamp_seconds": "to_timestamp({0})",
    "timestamp_millis": "epoch_ms({0})::timestamptz",
    "tsordstodate": "{0}::date",
    "timestrtotime": "{0}::timestamptz",
    "strtotime": "strptime({0}, {1})::timestamptz",
    "timetostr": "strftime({0}, {1})",
    "timestamptrunc": "date_trunc({1}, {0}::timestamptz)",
    "datediff": "({0}::date - {1}::date)::int",
    "tsordsadd": "({0}::date + ({1} || ' ' || {2})::interval)::date",
    "interval": "({0} || ' ' || {1})::interval",
}
_WHOLE = ("TINYINT", "SMALLINT", "INT", "BIGINT")
_CASTS = {name: name for name in (*_WHOLE, "FLOAT", "DOUBLE", "BOOLEAN", "DATE", "TEXT", "TIMESTAMPTZ")}
_CASTS |= {"TIMESTAMP": "TIMESTAMPTZ", "TIMESTAMPNTZ": "TIMESTAMP"}
_SPELLED_ALIKE = re.compile(r"VARCHAR|BOOLEAN|DATE|DOUBLE|TIMESTAMP[\w ]*|\w*INT(EGER)?|DECIMAL\(.*\)|\W?NULL\W?")
_TIME_FORMAT = re.compile(r"(%-?[YmdHMSbBaAg]|'T'|[-/:., ])*")


def evaluate(text: str, role: str, table: pa.Table, names: list[str]) -> pa.ChunkedArray:
    """``table`` has the columns that ``text`` mentions, and ``names`` are all that it could have mentioned."""
    columns = pa.table(table.columns, [f"c{index}" for index in range(table.num_columns)])
    try:
        with duckdb.connect(config={"enable_external_access": False}) as connection:
            connection.execute("set TimeZone = 'UTC'")
            rows = connection.from_arrow(columns)
            rows = rows.project(", ".join(map(_as_spark_reads, rows.columns, map(str, rows.types))))
            translator = _Translator(rows, Names(names), [names.index(name) for name in table.column_names])
            tree, *others = sqlglot.parse(text, read="spark")
            if others or not isinstance(tree, exp.Expression):
                raise ValueError("it should be one expression")
            return pa.table(rows.project(translator.sql(tree))).column(0)
    except (sqlglot.errors.SqlglotError, duckdb.Error, ValueError) as error:
        cause = re.split(r"\n|\. Line \d", str(error))[0].rstrip(".")
        raise InputError(
            f"The {role} {text!r} is not a column, and cannot be evaluated as SQL without Spark: {cause}. "
            "Correct it, compute it as a column, or pass a Spark DataFrame."
        ) from None


def _as_spark_reads(name: str, kind: str) -> str:
    """Make NaN null, and widen the numbers that Spark widens to meet a constant."""
    if kind in ("FLOAT", "DOUBLE"):
        return f"if(isnan({name}), null, {name}::double) as {name}"
    wider = {"UINTEGER": "bigint", "UBIGINT": "decimal(20, 0)", "TIMESTAMP_NS": "timestamp"}.get(kind)
    wider = "int" if kind.endswith(("TINYINT", "SMALLINT")) else wider
    return f"{name}::{wider} as {name}" if wider else name


class _Translator:
    def __init__(self, rows: duckdb.DuckDBPyRelation, names: Names, positions: list[int]) -> None:
        self._rows, self._names, self._positions = rows, names, positions

    def sql(self, node: exp.Expression) -> str:
        if isinstance(node, exp.Literal | exp.Boolean | exp.Null):
            return self._time_format(node) if node.arg_key == "format" else node.sql("duckdb")
        if isinstance(node, exp.Var):  # a unit of time
            return exp.Literal.string(node.name).sql("duckdb")
        if isinstance(node, exp.Column) and not node.table:
            return f"c{self._positions.index(self._names.position(node.name))}"
        return f"({'not ' * bool(node.args.get('negate'))}({self._operation(node)}))"

    def _operation(self, node: exp.Expression) -> str:
        if isinstance(node, exp.Cast):
            return self._cast(node.this, node.to, "try_cast" if node.args.get("safe") else "cast")
        if isinstance(node, exp.Case | exp.If):
            branches, default = node.args.get("ifs", [node]), node.args.get("default") or node.args.get("false")
            subject = self.sql(node.this) if isinstance(node, exp.Case) and node.this else ""
            whens = " ".join(f"when {self.sql(case.this)} then {self.sql(case.args['true'])}" for case in branches)
            return f"case {subject} {whens} else {self.sql(default or exp.Null())} end"
        children = sorted(node.iter_expressions(), key=lambda child: list(node.arg_types).index(child.arg_key or ""))
        if node.key in ("concat", "dpipe", "concatws"):
            texts = [self._cast(child, exp.DataType.build("text")) for child in children]
            return f"concat_ws({', '.join(texts)})" if node.key == "concatws" else " || ".join(texts)
        name = node.name.lower() if isinstance(node, exp.Anonymous) else node.key
        if name.upper() in _WHOLE and len(children) == 1:
            return self._cast(children[0], exp.DataType.build(name))
        # sqlglot parses some operations as variants of others, such as ltrim as a trim.
        template = "" if node.args.get("position") or node.args.get("symmetric") else _TEMPLATES.get(name, "")
        if name == "tsordstodate" and len(children) == 2:
            template = "strptime({0}, {1})::date"
        if name == "substring" and len(children) == 2:
            children.append(exp.Literal.number(2**31 - 1))
        if not template or ("{rest}" not in template and len(set(re.findall(r"{\d}", template))) != len(children)):
            raise ValueError(f"{node.sql('spark')} is not supported")
        arguments = list(map(self.sql, children))
        return template.format(*arguments, rest=", ".join(arguments[1:]))

    def _cast(self, node: exp.Expression, to: exp.DataType, cast: str = "cast") -> str:
        value, target = self.sql(node), _CASTS.get(to.this.name)
        source = str(self._rows.project(value).types[0])
        if to.is_type("decimal") and to.expressions:
            target = to.sql("duckdb")
        if target is None or (target == "TEXT" and not _SPELLED_ALIKE.fullmatch(source)):
            raise ValueError(f"a cast to {to.sql('spark')} is not supported")
        if target in _WHOLE and source.startswith(("FLOAT", "DOUBLE", "DECIMAL")):
            value = f"trunc({value})"
        elif target in _WHOLE and source == "VARCHAR":
            value = f"regexp_replace({value}, '[.eE_]', '?')"  # so that 1.5 is invalid, as in Spark, and not 2
        elif target == "TEXT" and source.startswith("TIMESTAMP"):
            value = f"{value}::timestamp"
        elif target == "TEXT" and source == "DOUBLE":
            in_exponent_form = f"{value} <> 0 and not (abs({value}) >= 1e-3 and abs({value}) < 1e7)"
            value = f"if({in_exponent_form}, error('Spark writes very large and small numbers differently'), {value})"
        return f"{cast}({value} as {target})"

    def _time_format(self, node: exp.Expression) -> str:
        """sqlglot has already put the format in strftime's terms, with some marks of its own."""
        pattern = re.sub("%f(_three)?", "%g", node.name.replace("strict", ""))
        if not _TIME_FORMAT.fullmatch(pattern):
            raise ValueError("that time format is not supported")
        return "'" + pattern.replace("'", "") + "'"
