"""CSV and TSV. Spark reads the lines, and tasks parse them: once to check and type every cell, and again to use it."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from sparklr.errors import InputError, listing
from sparklr.export.sql_text import quoted, string
from sparklr.spark.formats.cells import Kind
from sparklr.spark.formats.dialect import Dialect, find_dialect, has_content
from sparklr.spark.formats.opened import Table, TextRows
from sparklr.spark.formats.options import Expected, ReadOptions
from sparklr.spark.formats.source import Source
from sparklr.spark.formats.splitting import CsvSplitter, TextStatistics
from sparklr.spark.formats.types import Conventions, TypeInference, all_nulls
from sparklr.spark.session import setting
from sparklr.tables.base import ROW_LABELS

logger = logging.getLogger(__name__)

_BATCH_ROWS = 2048


def read_csv(source: Source, options: ReadOptions, expected: Expected) -> Table:
    given_nulls = options.null_values
    if given_nulls is None:
        given_nulls = expected.remembered.get("null_values")
    nulls = all_nulls(given_nulls)
    head = _first_head(source)
    dialect = find_dialect(source.name, head, options, nulls, expected)
    text, statistics = _read_records(source, dialect, head, nulls)

    first, last = statistics.columns[0], statistics.columns[-1]
    names = _names(source, dialect, options, expected, last_is_empty=not last.kinds and last.gaps <= {""})
    _check_distinct(source, names)
    conventions = Conventions(statistics.columns, options, expected.remembered, dialect.delimiter)
    typing = TypeInference(source.name, conventions, expected, given_nulls)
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

    text = replace(text, conversions={column.name: column.conversion for column in columns})
    # pandas and R leave the header blank above their row labels, and nowhere before them.
    n_labels = next((n for n, name in enumerate(names) if name != f"_c{n}"), 0) if dialect.header else 0
    fields = [column.field({ROW_LABELS: True} if column.name in names[:n_labels] else None) for column in columns]
    frame = text.frame(fields)
    if first.counts[Kind.TOTAL] == 1 and not expected.scoring:
        _check_not_totals(source, frame, first.example([Kind.TOTAL]))
    return Table(frame, "csv", remembered, text)


def _check_not_totals(source: Source, frame: DataFrame, word: str) -> None:
    """Refuse a row that sums the others. It is no observation, even if the first column is unused or a category."""
    is_total = f"{quoted(frame.columns[0])} = {string(word)}"
    numbers = [f"double({quoted(name)})" for name, type_ in frame.dtypes if type_ in ("bigint", "double")]
    sums = [f"abs(try_divide(sum(if({is_total}, {n}, 0)), sum({n})) - 0.5) < 1e-4" for n in numbers]
    if sums and list(frame.selectExpr(*sums).collect()[0]).count(True) >= min(len(sums), 2):
        raise InputError(f"{source.name} has a row of totals, {word!r}. Remove that row.")


def _first_head(source: Source) -> str:
    """Return the head of the first file with rows under its first line. Spark writes parts that have none."""
    best = ""
    for file in source.files:
        head = source.head_text(file)
        if "\n" in head.strip():
            return head
        best = best if best.strip() else head
    return best


def _check_headers(source: Source, dialect: Dialect) -> int:
    """Check that every file starts with the same titles and header, and return the total number of such rows."""
    if len(source.files) == 1 or not dialect.preamble:
        return len(dialect.preamble)
    with ThreadPoolExecutor(8) as pool:
        heads = pool.map(source.head_text, source.files)
        tops = [tuple(islice(dialect.rows(head), len(dialect.preamble))) for head in heads]
    for file, top in zip(source.files, tops, strict=True):
        if top and top != dialect.preamble:
            ours, theirs = next(pair for pair in zip(dialect.preamble, (*top, ()), strict=False) if pair[0] != pair[1])
            raise InputError(
                f"The files of {source.name} have different headers: {file.name} has "
                f"{listing(theirs, 30)} where another has {listing(ours, 30)}. "
                "Make them alike, or pick some with a glob."
            )
    return sum(map(len, tops))


def _read_records(source: Source, dialect: Dialect, head: str, nulls: Sequence[str]) -> tuple[TextRows, TextStatistics]:
    """Return the records of all files, checked, and the counts of their cells."""
    n_preamble = _check_headers(source, dialect)
    lines = source.spark.read.schema("_sparklr_line string").text(source.pattern)
    splitter = CsvSplitter(dialect.width, source.name, dialect.delimiter, dialect.escape)
    records = list(splitter.records(head.split("\n")))
    ends = [0, *(end for end, record in enumerate(records, 1) if has_content(record))]
    preamble = tuple(records[: ends[len(dialect.preamble)]])
    # Usually each line is a record and the header is known by its text, so Spark may cut a file between any lines.
    if not dialect.multiline:
        text = TextRows(lines, replace(splitter, preamble=preamble))
        statistics = text.statistics(nulls)
        if statistics.error is None and statistics.n_preamble == n_preamble:
            return text, statistics
    # A header such as 0,1 may also be a row of data. One with words is a repeat, from joining files.
    repeats = tuple(record for record in preamble if any(map(str.isalpha, record)))
    text = TextRows(_records_in_order(lines, splitter, len(preamble)), replace(splitter, preamble=repeats))
    statistics = text.statistics(nulls)
    if statistics.error:
        raise statistics.error
    if statistics.n_preamble:
        raise InputError(f"{source.name} repeats its title or header among its rows. Remove the repeats.")
    return text, statistics


def _records_in_order(lines: DataFrame, splitter: CsvSplitter, n_skipped: int) -> DataFrame:
    """Send each file's lines to one task, which joins them into records and skips the first `n_skipped`."""
    names = [f"_{position}" for position in range(len(lines.columns))]
    place = ["_metadata.file_path", "_metadata.file_block_start", "monotonically_increasing_id()"]
    placed = lines.selectExpr("*", *place).toDF(*names, "file", "block", "line")
    ordered = placed.repartition("file").sortWithinPartitions("file", "block", "line")

    def join(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for _, group in groupby(_by_file(batches), lambda batch: batch["file"][0].as_py()):
            first = next(group)
            # Bytes that are not UTF-8 pass through, for the splitter to refuse.
            raw = (line for batch in chain([first], group) for line in batch[0].cast(pa.binary()).to_pylist())
            records = islice(splitter.records(line.decode(errors="surrogateescape") for line in raw), n_skipped, None)
            while chunk := [record.encode(errors="surrogateescape") for record in islice(records, _BATCH_ROWS)]:
                partition_values = [pa.repeat(first[name][0], len(chunk)) for name in names[1:]]
                yield pa.record_batch([pa.array(chunk, pa.binary()).view(pa.string()), *partition_values], names)

    return ordered.drop("block", "line").mapInArrow(join, placed.select(*names).schema).toDF(*lines.columns)


def _by_file(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Cut batches that are sorted by file, so that each holds the lines of one file."""
    for batch in batches:
        start = 0
        for count in batch["file"].value_counts().field("counts").to_pylist():
            yield batch.slice(start, count)
            start += count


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
            raise InputError(f"`columns` gives {len(options.columns)} names, but {source.name} has {width}.")
        return list(options.columns)
    if "columns" in remembered and (dialect.header is None or list(dialect.header) == remembered["header"]):
        if len(remembered["columns"]) not in (width, dialect.width):
            raise InputError(
                f"{source.name} has no header and {width} columns, but the training file had "
                f"{len(remembered['columns'])}: {listing(remembered['columns'], 30)}. "
                "Name this file's columns with `columns`."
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
            "Rename them with `columns`, or give `header=False` if the first row is data."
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
