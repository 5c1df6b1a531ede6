"""CSV and TSV. A file is parsed once to check and type every cell, and once more to use it."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

from sparklr.errors import InputError, listing
from sparklr.export.sql_text import quoted, string
from sparklr.spark.formats.cells import Cells, Kind, Tally
from sparklr.spark.formats.dialect import Dialect, find_dialect, ragged
from sparklr.spark.formats.opened import Table
from sparklr.spark.formats.options import Expected, ReadOptions
from sparklr.spark.formats.plain import survey_plain
from sparklr.spark.formats.source import Source, not_utf8
from sparklr.spark.formats.types import Typing, all_nulls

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
    cells, plain = _parse(source, dialect, nulls), None
    if found := survey_plain(source, dialect, head, cells):
        plain, tallies = found
    else:
        cells, tallies = _survey(source, dialect, cells)
    if "\ufffd" not in head and (position := _column_with(tallies, Kind.UNDECODED)) is not None:
        raise not_utf8(source.name, cells.example(position, [Kind.UNDECODED]))

    names = _names(source, dialect, options, expected, last_is_empty=set(tallies[-1].counts) <= {Kind.EMPTY})
    partitions = cells.frame.columns[dialect.width + 1 :]
    _check_distinct(source, [*names, *partitions])
    typing = Typing(source.name, cells, tallies, expected, given_nulls is None, dialect.delimiter == ",")
    columns = [typing.column(position, name) for position, name in enumerate(names)]
    logger.info("%s is CSV: %s.", source.name, _describe(dialect, names, typing.decimal_comma, given_nulls))

    frame = cells.frame.selectExpr(*(column.sql for column in columns), *map(quoted, partitions))
    remembered = {
        "columns": names,
        "header": list(dialect.header) if dialect.header else None,
        "null_values": None if given_nulls is None else list(given_nulls),
        **typing.remembered(columns),
    }
    readings = {column.name: column.reading for column in columns if column.type not in ("date", "timestamp")}
    return Table(frame.toDF(*names, *partitions), "csv", remembered, plain and replace(plain, readings=readings))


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


def _survey(source: Source, dialect: Dialect, cells: Cells) -> tuple[Cells, list[Tally]]:
    """Check every row, and return the rows of data with their tallies."""
    verdict = _verdict(dialect)
    tallies, verdicts = cells.survey(verdict)
    if not dialect.multiline and (verdicts["ragged"] or _column_with(tallies, Kind.QUOTE_END) is not None):
        # Perhaps a quoted line break. Allowing those from the start would stop Spark splitting files.
        dialect = replace(dialect, multiline=True)
        return _survey(source, dialect, _parse(source, dialect, cells.nulls))
    rows = cells.frame.selectExpr("*", f"array({', '.join(cells.values)}) as cells")
    if verdicts["ragged"]:
        row = rows.where(f"{verdict} = 'ragged'").take(1)[0]
        raise ragged(source.name, row[_MALFORMED].strip(), dialect.width)
    if verdicts["preamble"] > len(source.files) * len(dialect.preamble[1:]):
        raise InputError(f"{source.name} repeats its title or header among its rows. Remove the repeats.")
    if verdicts:
        kept = rows.where(f"coalesce({verdict}, 'ragged') = 'ragged'").drop("cells")
        cells = replace(cells, frame=kept)
    if (position := _column_with(tallies, Kind.SWALLOWED)) is not None:
        raise InputError(
            f"{source.name} has a quote that is never closed, before "
            f"{cells.example(position, [Kind.SWALLOWED])!r}. Close or remove it."
        )
    return cells, tallies


def _parse(source: Source, dialect: Dialect, nulls: Sequence[str]) -> Cells:
    fields = [f"_sparklr_{position}" for position in range(dialect.width)]
    frame = source.spark.read.csv(
        source.pattern,
        schema=", ".join(f"{name} string" for name in [*fields, _MALFORMED]),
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
    if not dialect.multiline:
        return Cells(frame, [f"trim({field})" for field in fields], nulls)
    # Spark leaves a byte-order mark in place when it parses whole files.
    fields[0] = f"replace({fields[0]}, {string(chr(0xFEFF))}, '')"
    return Cells(frame, [f"trim({field})" for field in fields], nulls, _swallowed_rows(dialect))


def _swallowed_rows(dialect: Dialect) -> str:
    """A pattern for a cell whose lines after the first all look like rows."""
    separator = rf"\x{{{ord(dialect.delimiter):x}}}"
    row = rf"[\r\n]++(?:[^\r\n{separator}]*+{separator}){{{dialect.width - 1}}}[^\r\n]*+"
    # In a narrow table a line of prose has as many commas as a row, so ask for more lines.
    n_lines = 1 if dialect.width > 4 else 2 if dialect.width > 2 else 5
    return rf"[^\r\n]*+(?:(?:{row}){{{n_lines},}}+\s*+|(?:{row})++[\r\n]++)"


def _verdict(dialect: Dialect) -> str:
    """SQL that says why a row is not data, from its array `cells`; null for data."""
    joined = "array_join(cells, '')"
    cases = [f"when coalesce(cells[0], '') = '' and {joined} = '' then 'blank'"]
    # Spark's own `header` drops the first line. Those after it can only be known by their contents.
    for row in dialect.preamble[1:]:
        text = string("".join(row[: dialect.width]))
        cases.append(f"when {joined} = {text} then 'preamble'")
    return f"case {' '.join(cases)} when {_MALFORMED} is not null then 'ragged' end"


def _column_with(tallies: Sequence[Tally], kind: Kind) -> int | None:
    return next((position for position, tally in enumerate(tallies) if tally.counts[kind]), None)


def _names(
    source: Source, dialect: Dialect, options: ReadOptions, expected: Expected, last_is_empty: bool
) -> list[str]:
    header = dialect.header or ("",) * dialect.width
    # A separator at the end of every line is not a column.
    width = dialect.width - (last_is_empty and not header[-1] and dialect.width > 1)
    remembered = expected.remembered
    if options.columns is not None:
        if len(options.columns) not in (width, dialect.width):
            raise InputError(f"--columns gives {len(options.columns)} names, but {source.name} has {width}.")
        return list(options.columns)
    if "columns" in remembered and (dialect.header is None or list(header) == remembered["header"]):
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
    exact = (source.spark.conf.get("spark.sql.caseSensitive") or "").lower() == "true"
    keys = names if exact else [name.lower() for name in names]
    counts = Counter(keys)
    if repeated := [name for name, key in zip(names, keys, strict=True) if counts[key] > 1]:
        note = "" if exact else ", and Spark ignores case"
        raise InputError(
            f"{source.name} has duplicate column names{note}: {listing(repeated)}. "
            "Rename them with --columns, or give --no-header if the first row is data."
        )


def _describe(dialect: Dialect, names: list[str], decimal_comma: bool, nulls: Sequence[str] | None) -> str:
    parts = [
        f"{len(names)} columns separated by {dialect.delimiter!r}",
        "a header" if dialect.header else f"no header (columns {names[0]} to {names[-1]})",
        f"{len(dialect.titles)} title line(s) skipped" if dialect.titles else "",
        "decimal commas" if decimal_comma else "",
        "default null values" if nulls is None else f"null values {listing(['', *nulls])}",
    ]
    return ", ".join(filter(None, parts))
