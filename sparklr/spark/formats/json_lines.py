"""JSON Lines. Spark turns a column of mixed values into text, so its text columns get a second look."""

import json
import re
from dataclasses import replace

from pyspark.sql import functions as F

from sparklr.errors import InputError
from sparklr.export.sql_text import quoted
from sparklr.spark.formats.cells import Kind
from sparklr.spark.formats.opened import Table, TextRows
from sparklr.spark.formats.options import Expected, ReadOptions
from sparklr.spark.formats.source import Source
from sparklr.spark.formats.splitting import Splitter
from sparklr.spark.formats.types import Conventions, TypeInference, all_nulls

# The starts of pandas' orients: split, table, and columns or index.
_PANDAS_START = re.compile(r'\{\s*"(columns"\s*:\s*\[|(?:[^"\\]|\\.)*"\s*:\s*\{)')
# Outside a string, a bracket that closes and then one that opens, with no comma between them.
_SECOND_VALUE = r'\A(?:[^"\]}]++|"(?:[^"\\]++|\\.)*+"|[\]}](?!\s*+[\[{]))*+[\]}]'


def read_json(source: Source, expected: Expected, options: ReadOptions) -> Table:
    head = source.head_text(source.first_file).strip()
    if layout := _other_layout(head, may_be_one_row=expected.scoring or len(source.files) > 1):
        raise InputError(
            f"{source.name} is {layout}, but each row should be an object, on a line of its own or in one array. "
            "In pandas, save it with to_json(path, orient='records', lines=True)."
        )
    whole_files = head.startswith("[") and _with_several_values(source, whole_files=True) is None
    if not whole_files and (line := _with_several_values(source, whole_files=False)):
        raise InputError(
            f"{source.name} has several objects or arrays on one line, which starts {line!r}. "
            "Put each on a line of its own."
        )
    try:
        frame = source.spark.read.json(source.pattern, mode="FAILFAST", multiLine=whole_files)
        names, types = frame.columns, dict(frame.dtypes)
    except Exception as error:
        if "MALFORMED" not in str(error).upper():
            raise
        if cause := re.search("Invalid UTF-8.*", str(error)):
            raise InputError(f"Cannot read {source.name} as json: {cause[0]}. Save it as UTF-8.") from None
        if head.startswith("["):
            raise _bad_array(source) from None
        _name_bad_line(source)
        raise
    if not names:
        raise InputError(f"{source.name} is empty: it has no rows.")
    values = {name: f"_{position}" for position, name in enumerate(names)}
    frame = frame.toDF(*values.values())
    for name in names:
        if expected.type_of(name) == "string" and types[name] in ("bigint", "double", "boolean"):
            values[name] = f"cast({values[name]} as string)"
    as_read = frame.selectExpr(*values.values()).toDF(*names)
    if not (texts := [name for name in names if types[name] == "string"]):
        return Table(as_read, "json")

    rows = f"struct({', '.join(values[name] for name in texts)}) as cells"
    text = TextRows(frame.selectExpr(rows), Splitter(len(texts)))
    counts = text.statistics(all_nulls(None)).columns
    typing = TypeInference(source.name, Conventions(counts, options, expected.remembered, None), expected)
    columns = [typing.column(position, name) for position, name in enumerate(texts)]
    # A program that quotes every number, decimals too, means nothing by its quotes.
    all_quoted = not {"bigint", "double"} & set(types.values()) and any(column.type == "double" for column in columns)
    for position, (column, cells) in enumerate(zip(columns, counts, strict=True)):
        # Otherwise quotes around "12" are meant, and numbers are text by accident only beside a word such as "NA".
        has_gaps = cells.gaps - {""} or (cells.gaps and Kind.POINT in cells.kinds)
        converts = column.type in ("date", "timestamp") or has_gaps or column.thousands
        converts = converts or (all_quoted and Kind.ZERO_LED not in cells.kinds)
        if column.type and not (converts or expected.type_of(column.name)):
            columns[position] = replace(column, type="string")
    remembered = {**typing.remembered(columns), "na_is_level": []}
    if not (changed := {column.name: column for column in columns if column.type not in ("string", None)}):
        return Table(as_read, "json", remembered)
    others = [name for name in names if name not in changed]
    lines = frame.selectExpr(rows, *(values[name] for name in others)).toDF("cells", *others)
    text = TextRows(lines, text.splitter, {name: column.conversion for name, column in changed.items()})
    frame = text.frame([column.field() for column in changed.values()])
    return Table(frame.selectExpr(*map(quoted, names)), "json", remembered)


def _with_several_values(source: Source, whole_files: bool) -> str | None:
    """Return the start of a line or file that goes on after its first value, which is all that Spark would read."""
    texts = source.spark.read.schema("_sparklr_text string").text(source.pattern, wholetext=whole_files)
    text = F.col("_sparklr_text")
    listed = F.expr("json_array_length('[' || _sparklr_text || ']') > 1")
    # The first test is quick, and clears any row with no list of objects in it.
    several = text.rlike(r"[\]}][\s,]*+[\[{]") & (text.rlike(_SECOND_VALUE) | listed)
    return next((start for (start,) in texts.where(several).select(text.substr(1, 100)).take(1)), None)


def _bad_array(source: Source) -> InputError:
    """Name the place of the fault, if it is near the start of the first file."""
    head, place = source.head_text(source.first_file).rstrip(), ""
    try:
        json.loads(head)
    except json.JSONDecodeError as error:
        if error.pos < len(head) and not error.msg.startswith("Unterminated"):
            place = f", near {head[max(error.pos - 40, 0) : error.pos + 20]!r} in line {error.lineno}"
    return InputError(
        f"{source.name} is not one valid JSON array of objects{place}. "
        "Look for a stray or missing comma, an end that was cut off, or a second array after the first."
    )


def _name_bad_line(source: Source) -> None:
    """Raise an error that quotes a malformed line, as Spark does not say which it is."""
    lines = source.spark.read.text(source.pattern).where("trim(value) != '' and json_object_keys(value) is null")
    for (line,) in lines.take(1):
        raise InputError(
            f"Cannot read {source.name} as json: the line {line[:200]!r} is not one whole, valid object. "
            "Mend or remove it."
        ) from None


def _other_layout(head: str, may_be_one_row: bool) -> str | None:
    """Describe JSON that does not hold an object for each row. `head` may end in the middle of a large one."""
    if re.match(r"\[\s*[^\s{\]]", head):
        return "a JSON array of values with no column names"
    if not head.startswith("{"):
        return None
    try:
        first, end = json.JSONDecoder().raw_decode(head)
    except ValueError:
        first, end = {}, len(head)
    nested = [isinstance(value, dict | list) for value in first.values()]
    from_pandas = _PANDAS_START.match(head) and all(nested)
    if end == len(head) and (from_pandas or (any(nested) and not may_be_one_row)):
        return "one JSON object that holds the whole table, as pandas' to_json writes by default"
    return None
