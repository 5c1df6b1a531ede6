"""LIBSVM text. Spark's reader takes the plain form; SQL takes the forms that it rejects."""

import logging

from pyspark.sql import DataFrame, Row
from pyspark.sql.functions import expr, from_json
from pyspark.sql.types import StructField, StructType

from sparklr.errors import InputError
from sparklr.export.sql_text import string
from sparklr.spark.formats.opened import Table
from sparklr.spark.formats.options import Expected
from sparklr.spark.formats.source import Source
from sparklr.spark.sql import NUMBER, matches

logger = logging.getLogger(__name__)

_LINE = rf"(?:{NUMBER}(?:\s++|\z))?+(?:qid:\S++\s*+)?+(?:\d{{1,9}}+:{NUMBER}(?:\s++|\z))*+"
_PLAIN = r"[-+.\deE]++(?: [-+.\deE: ]*+)?+"


def read_libsvm(source: Source, expected: Expected) -> Table:
    source.head_text(source.first_file)  # refuses other encodings by name
    lines = _lines(source)
    summary = _summarise(source.name, lines)
    base = expected.remembered.get("index_base", 0 if summary.lowest == 0 else 1)
    if summary.lowest == 0 and base == 1:
        raise InputError(f"{source.name} has index 0, but the training file's indices began at 1. Number both alike.")
    needed = 0 if summary.highest is None else summary.highest - base + 1
    width = expected.remembered.get("width", needed)
    if width == 0:
        raise InputError(f"{source.name} has labels but no index:value pairs. Check `format`.")
    if needed > width:
        extra = f"sum(size(filter(indices, index -> index >= {width + base})))"
        logger.warning(
            "%s: dropped %s values at indices above %s, which training never saw.",
            source.name,
            f"{lines.selectExpr(extra).collect()[0][0]:,}",
            width + base - 1,
        )
    logger.info("%s is LIBSVM: %s features, with indices from %s.", source.name, f"{width:,}", base)
    if summary.plain and base == 1 and needed <= width:
        frame = source.spark.read.format("libsvm").load(source.pattern, numFeatures=width)
    else:
        frame = _vectors(lines, base, width)
    return Table(frame.select("label", "features"), "libsvm", {"width": width, "index_base": base})


def _lines(source: Source) -> DataFrame:
    bare = _call("regexp_replace", r"\A\s++|#.*", "value", "''")
    indices = _call("regexp_extract_all", r"(?<!\S)(\d{1,9}+):", "line", "1")
    return (
        source.spark.read.text(source.pattern)
        .selectExpr("value", f"{bare} as line")
        .where("line != ''")
        .selectExpr("value", "line", f"cast({indices} as array<int>) as indices")
    )


def _call(function: str, pattern: str, text: str, last: str) -> str:
    return f"{function}({text}, {string(pattern)}, {last})"


def _summarise(name: str, lines: DataFrame) -> Row:
    valid = matches("line", _LINE)
    distinct = "size(array_distinct(indices)) = size(indices)"
    summary = lines.selectExpr(
        "count(*) as n_rows",
        f"bool_and({valid}) as valid",
        f"bool_and({distinct}) as is_distinct",
        f"bool_and({matches('value', _PLAIN)} and sort_array(indices) = indices) as plain",
        "min(array_min(indices)) as lowest",
        "max(array_max(indices)) as highest",
    ).collect()[0]
    if not summary.n_rows:
        raise InputError(f"{name} is empty: it has no rows.")
    for passed, test, fault in [
        (summary.valid, valid, "is not one numeric label followed by index:value pairs"),
        (summary.is_distinct, distinct, "gives an index twice"),
    ]:
        if not passed:
            line = lines.where(f"not ({test})").take(1)[0].value
            raise InputError(f"The LIBSVM line {line[:200]!r} of {name} {fault}. Mend or remove it.")
    return summary


def _vectors(lines: DataFrame, base: int, width: int) -> DataFrame:
    from pyspark.ml.linalg import VectorUDT

    label = _call("regexp_extract", r"\A([^\s:]++)(?!:)", "line", "1")
    values = _call("regexp_extract_all", r"(?<!\S)\d++:(\S++)", "line", "1")
    pairs = f"sort_array(arrays_zip(indices, cast({values} as array<double>)))"
    entries = lines.selectExpr(
        f"try_cast({label} as double) as label",
        f"filter(cast({pairs} as array<struct<i: int, v: double>>), p -> p.i < {width + base}) as pairs",
    )
    vector = (
        f"named_struct('type', 0, 'size', {width}, 'indices', transform(pairs, p -> p.i - {base}), 'values', pairs.v)"
    )
    # SQL has no constructor for a Vector, but the JSON parser builds one from its fields.
    schema = StructType([StructField("features", VectorUDT())])
    features = from_json(expr(f"to_json(named_struct('features', {vector}))"), schema)["features"]
    return entries.select("label", features.alias("features"))
