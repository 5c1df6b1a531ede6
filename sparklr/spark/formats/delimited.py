"""CSV and TSV. A file is parsed once to check and type every cell, and once more to use it."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any

from pyspark.sql import DataFrame

from sparklr.errors import InputError, listing
from sparklr.export.sql_text import quoted, string
from sparklr.spark.formats.cells import Kind
from sparklr.spark.formats.dialect import Dialect, find_dialect, ragged
from sparklr.spark.formats.lines import BLANKS, DELIMITERS, FieldSplitter, LineSplitter, Survey
from sparklr.spark.formats.opened import Table
from sparklr.spark.formats.options import Expected, ReadOptions
from sparklr.spark.formats.plain import PlainCsv
from sparklr.spark.formats.source import Source, not_utf8
from sparklr.spark.formats.spelling import Spelling
from sparklr.spark.formats.types import Typing, all_nulls
from sparklr.spark.session import setting
from sparklr.tables.base import ROW_LABELS

logger = logging.getLogger(__name__)

_MALFORMED = "_sparklr_malformed"


def read_csv(source: Source, options: ReadOptions, expected: Expected) -> Table:
    given_nulls = options.null_values
    if given_nulls is None:
        given_nulls = expected.remembered.get("null_values")
    nulls = all_nulls(given_nulls)
    head = _first_head(source)
    dialect = find_dialect(source.name, head, options, nulls, expected)
    _check_other_files(source, dialect)
    text, found = _survey_lines(source, dialect, head, nulls) or _survey_fields(source, dialect, nulls)
    if "\ufffd" not in head and (undecoded := found.example(Kind.UNDECODED)):
        raise not_utf8(source.name, undecoded)

    last = found.tallies[-1]
    names = _names(source, dialect, options, expected, last_is_empty=not last.kinds and last.gaps <= {""})
    _check_distinct(source, names)
    spelling = Spelling(found.tallies, options, expected.remembered, dialect.delimiter)
    typing = Typing(source.name, spelling, expected, given_nulls)
    # As in Spark, a folder's value takes the place of a column of the same name.
    partitions = {name.lower() for name in text.lines.columns[1:]}
    columns = [typing.column(position, name) for position, name in enumerate(names) if name.lower() not in partitions]
    remembered = {
        "columns": names,
        "header": list(dialect.header) if dialect.header else None,
        "null_values": None if given_nulls is None else list(given_nulls),
        **typing.remembered(columns),
    }
    logger.info("%s is CSV: %s.", source.name, _describe(dialect, remembered))

    text = replace(text, readings={column.name: column.reading for column in columns})
    # pandas and R leave the header blank above their row labels, and nowhere before them.
    n_labels = next((n for n, name in enumerate(names) if name != f"_c{n}"), 0) if dialect.header else 0
    fields = [column.field({ROW_LABELS: True} if column.name in names[:n_labels] else None) for column in columns]
    frame = text.frame(fields)
    if found.tallies[0].counts[Kind.TOTAL] == 1 and not expected.scoring:
        _check_not_totals(source, frame, found.tallies[0].example([Kind.TOTAL]))
    return Table(frame, "csv", remembered, text)


def _check_not_totals(source: Source, frame: DataFrame, word: str) -> None:
    """The first column may be unused or a category, but a row that sums the others is still no observation."""
    is_total = f"{quoted(frame.columns[0])} = {string(word)}"
    numbers = [f"double({quoted(name)})" for name, type_ in frame.dtypes if type_ in ("bigint", "double")]
    sums = [f"abs(try_divide(sum(if({is_total}, {n}, 0)), sum({n})) - 0.5) < 1e-4" for n in numbers]
    if sums and list(frame.selectExpr(*sums).collect()[0]).count(True) >= min(len(sums), 2):
        raise InputError(f"{source.name} has a row of totals, {word!r}. Remove that row.")


def _first_head(source: Source) -> str:
    """The head of the first file with rows under its first line. Spark writes parts that have none."""
    best = ""
    for file in source.files:
        head = source.head_text(file)
        if "\n" in head.strip():
            return head
        best = best if best.strip() else head
    return best


def _check_other_files(source: Source, dialect: Dialect) -> None:
    if len(source.files) == 1 or not dialect.preamble:
        return
    with ThreadPoolExecutor(8) as pool:
        tops = pool.map(
            lambda file: tuple(islice(dialect.rows(source.head_text(file)), len(dialect.preamble))),
            source.files,
        )
        for file, top in zip(source.files, tops, strict=True):
            if top and top != dialect.preamble:
                ours, theirs = next(
                    pair for pair in zip(dialect.preamble, (*top, ()), strict=False) if pair[0] != pair[1]
                )
                raise InputError(
                    f"The files of {source.name} have different headers: {file.name} has "
                    f"{listing(theirs, 30)} where another has {listing(ours, 30)}. "
                    "Make them alike, or pick some with a glob."
                )


def _survey_lines(source: Source, dialect: Dialect, head: str, nulls: Sequence[str]) -> tuple[PlainCsv, Survey] | None:
    """Survey a plain file, whose lines the tasks split. Return None for any other."""
    if dialect.titles or dialect.multiline or dialect.escape != '"' or dialect.delimiter not in DELIMITERS:
        return None
    header = head.lstrip("\n").partition("\n")[0] if dialect.header else None
    if header is not None and list(dialect.rows(header)) != [dialect.header]:
        return None
    if "/value=" in source.first_file.path.lower():  # Spark gives the lines themselves that name
        return None
    text = PlainCsv(source.spark.read.text(source.pattern), LineSplitter(dialect.width, dialect.delimiter, header))
    found = text.survey(nulls)
    # Tasks know the header by its text, so it must occur once in each file and nowhere else.
    return (text, found) if found.plain and found.n_preamble == (len(source.files) if header else 0) else None


def _survey_fields(source: Source, dialect: Dialect, nulls: Sequence[str]) -> tuple[PlainCsv, Survey]:
    """Survey any file, as Spark's parser splits it."""
    fields = [*(f"_sparklr_{position}" for position in range(dialect.width)), _MALFORMED]
    frame = source.spark.read.csv(
        source.pattern,
        schema=", ".join(f"{name} string" for name in fields),
        sep=dialect.delimiter,
        escape=dialect.escape,
        header=bool(dialect.preamble),
        multiLine=dialect.multiline,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        mode="PERMISSIVE",
        columnNameOfCorruptRecord=_MALFORMED,
        maxColumns=max(20_480, 2 * dialect.width),
    )
    rows = frame.selectExpr(f"struct({', '.join(fields)}) as _sparklr_row", *map(quoted, frame.columns[len(fields) :]))
    # Spark's own `header` drops the first line. Those after it can only be known by their contents.
    above = ["".join(cell.strip(BLANKS) for cell in row[: dialect.width]) for row in dialect.preamble]
    preamble = above[1:]
    # Joining files repeats the first line too. A header such as 0,1 may also be a row of data.
    repeats = [line for line in above[:1] if any(map(str.isalpha, line))]
    text = PlainCsv(rows, FieldSplitter(dialect.width, (*repeats, *preamble)))
    found = text.survey(nulls, {Kind.SWALLOWED: _swallowed_rows(dialect)} if dialect.multiline else {})
    if not dialect.multiline and (found.ragged or found.example(Kind.QUOTE_END)):
        # Perhaps a quoted line break. Allowing those from the start would stop Spark splitting files.
        return _survey_fields(source, replace(dialect, multiline=True), nulls)
    if found.ragged:
        raise ragged(source.name, found.ragged, dialect.width)
    if found.n_preamble > len(source.files) * len(preamble):
        raise InputError(f"{source.name} repeats its title or header among its rows. Remove the repeats.")
    if swallowed := found.example(Kind.SWALLOWED):
        raise InputError(f"{source.name} has a quote that is never closed, before {swallowed!r}. Close or remove it.")
    return text, found


def _swallowed_rows(dialect: Dialect) -> str:
    """Return a pattern for a cell whose lines after the first all look like rows."""
    separator = rf"\x{{{ord(dialect.delimiter):x}}}"
    row = rf"[\r\n]+(?:[^\r\n{separator}]*{separator}){{{min(dialect.width - 1, 100)}}}[^\r\n]*"
    # In a narrow table a line of prose has as many commas as a row, so ask for more lines.
    n_lines = 1 if dialect.width > 4 else 2 if dialect.width > 2 else 5
    return rf"[^\r\n]*(?:(?:{row}){{{n_lines},}}\s*|(?:{row})+[\r\n]+)"


def _names(
    source: Source, dialect: Dialect, options: ReadOptions, expected: Expected, last_is_empty: bool
) -> list[str]:
    header = dialect.header or ("",) * dialect.width
    header = ("",) * (dialect.width - len(header)) + header  # R writes nothing above its row names
    # A separator at the end of every line is not a column.
    width = dialect.width - (last_is_empty and not header[-1] and dialect.width > 1)
    remembered = expected.remembered
    if options.columns is not None:
        if len(options.columns) not in (width, dialect.width):
            raise InputError(f"--columns gives {len(options.columns)} names, but {source.name} has {width}.")
        return list(options.columns)
    if "columns" in remembered and (dialect.header is None or list(dialect.header) == remembered["header"]):
        if len(remembered["columns"]) not in (width, dialect.width):
            raise InputError(
                f"{source.name} has no header and {width} columns, but the training file had "
                f"{len(remembered['columns'])}: {listing(remembered['columns'], 30)}. "
                "Name this file's columns with --columns."
            )
        return list(remembered["columns"])
    tidy = [re.sub(r"\s", " ", unicodedata.normalize("NFC", name)).strip() for name in header[:width]]
    return [name or f"_c{position}" for position, name in enumerate(tidy)]


def _check_distinct(source: Source, names: list[str]) -> None:
    exact = (setting(source.spark, "spark.sql.caseSensitive") or "").lower() == "true"
    keys = names if exact else [name.lower() for name in names]
    counts = Counter(keys)
    if repeated := [name for name, key in zip(names, keys, strict=True) if counts[key] > 1]:
        note = "" if exact else ", and Spark ignores case"
        raise InputError(
            f"{source.name} has duplicate column names{note}: {listing(repeated)}. "
            "Rename them with --columns, or give --no-header if the first row is data."
        )


def _describe(dialect: Dialect, remembered: dict[str, Any]) -> str:
    names, nulls = remembered["columns"], remembered["null_values"]
    parts = [
        f"{len(names)} columns separated by {dialect.delimiter!r}",
        "a header" if dialect.header else f"no header (columns {names[0]} to {names[-1]})",
        f"{len(dialect.titles)} title line(s) skipped" if dialect.titles else "",
        "decimal commas" if "," in remembered["decimal"].values() else "",
        "thousands separators" if remembered["thousands"] else "",
        *(f"the {'day' if day else 'month'} first in {name!r}" for name, day in remembered["day_first"].items()),
        "default null values" if nulls is None else f"null values {listing(['', *nulls])}",
    ]
    return ", ".join(filter(None, parts))
