"""Splitting rows of text into trimmed cells, and converting those. This runs in tasks, and PyArrow is the parser."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sparklr.backports import true_count
from sparklr.errors import InputError
from sparklr.spark.formats.cells import BLANKS, CellCounts, Conversion, matches

_MAX_LINES = 100_000  # in one record; a longer one is cut there, and so is refused for its open quote


def decode(name: str, data: bytes | pa.Buffer) -> str:
    try:
        return str(data, "utf-8-sig")
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 12, 0) : error.end + 12]
        advice = "If it is UTF-16 or Latin-1, save it as UTF-8, for example with iconv."
        raise InputError(f"{name} is not UTF-8 text, near {near!r}. {advice}") from None


def ragged(name: str, row: str, width: int) -> InputError:
    return InputError(
        f"{name} has ragged rows: {row[:200]!r} does not have the {width} fields that other rows have. "
        "Mend or remove that row, and quote cells that hold the separator."
    )


@dataclass
class TextStatistics:
    columns: list[CellCounts]
    n_preamble: int = 0  # rows that were skipped as titles or headers
    error: InputError | None = None  # returned, because Spark would retry a task that raised it

    def merge(self, other: "TextStatistics") -> "TextStatistics":
        for mine, theirs in zip(self.columns, other.columns, strict=True):
            mine.merge(theirs)
        return TextStatistics(self.columns, self.n_preamble + other.n_preamble, self.error or other.error)


@dataclass(frozen=True)
class Splitter:
    """A splitter of rows that are already structs of text fields. The rows are the first column of each batch."""

    width: int

    def split(self, rows: pa.Array, positions: Sequence[int]) -> tuple[list[pa.Array], pa.Array]:
        """Return the cells of the data at these positions, and a flag for each row that is data."""
        fields = (rows.field(position).cast(pa.string()).fill_null("") for position in positions)
        return [pc.utf8_trim(cells, BLANKS) for cells in fields], rows.is_valid()

    def inspect(self, rows: pa.Array) -> tuple[list[pa.Array], int]:
        """Check the rows. Return all their cells, and the number of titles and headers among them."""
        return self.split(rows, range(self.width))[0], 0

    def statistics(self, nulls: Sequence[str], batches: Iterable[pa.RecordBatch]) -> TextStatistics:
        statistics = TextStatistics([CellCounts() for _ in range(self.width)])
        try:
            for batch in batches:
                columns, n_preamble = self.inspect(batch.column(0))
                statistics.n_preamble += n_preamble
                for counts, cells in zip(statistics.columns, columns, strict=True):
                    counts.add(cells, nulls)
        except InputError as error:
            statistics.error = error
        return statistics

    def typed(self, rows: pa.Array, schema: pa.Schema, conversions: Mapping[str, Conversion]) -> pa.RecordBatch:
        values, _ = self.convert(rows, [conversions[name] for name in schema.names], schema.types)
        return pa.record_batch(values, schema=schema)

    def convert(
        self, rows: pa.Array, conversions: Sequence[Conversion], types: Sequence[pa.DataType]
    ) -> tuple[list[pa.Array], pa.Array]:
        """Return what `split` does, with values in place of cells."""
        columns, is_data = self.split(rows, [conversion.position for conversion in conversions])
        return list(map(Conversion.apply, conversions, columns, types)), is_data


@dataclass(frozen=True)
class CsvSplitter(Splitter):
    """A splitter of CSV records. A record is one line, or several if a quoted cell holds line breaks."""

    name: str  # of the file, for messages
    delimiter: str
    escape: str = '"'
    preamble: tuple[str, ...] = ()  # the records to skip, which are titles and the header

    def split(self, rows: pa.Array, positions: Sequence[int]) -> tuple[list[pa.Array], pa.Array]:
        is_data = pc.invert(pc.or_(matches(rows, self._blank), self._is_preamble(rows)))
        if not (n_records := true_count(is_data)):
            return [pa.array([], pa.string()) for _ in positions], is_data
        records = rows if n_records == len(rows) else rows.filter(is_data)
        text = _as_text(records)
        if (np.frombuffer(text, np.uint8) == ord('"')).any():
            is_odd = pc.invert(matches(records, self._standard_record))
            if odd := [self._standardised(record) for record in records.filter(is_odd).to_pylist()]:
                text = _as_text(pc.replace_with_mask(records, is_odd, pa.array(odd, records.type)))
        columns = self._parse(text, positions)
        # As signed bytes, those beyond ASCII are below a space too.
        is_padded = np.count_nonzero(np.frombuffer(text, np.int8) <= ord(" ")) > n_records
        return [pc.utf8_trim(column, BLANKS) for column in columns] if is_padded else columns, is_data

    def inspect(self, rows: pa.Array) -> tuple[list[pa.Array], int]:
        has_line_breaks = "\n" in decode(self.name, _content(rows))
        columns, _ = self.split(rows, range(self.width))
        for cells in columns if has_line_breaks else ():
            if swallowed := cells.filter(matches(cells, self._swallowed_rows)):
                raise self._unclosed(swallowed[0].as_py())
        return columns, true_count(self._is_preamble(rows))

    def records(self, lines: Iterable[str]) -> Iterator[str]:
        """Join the lines of one file into its records, and leave out those that are blank."""
        is_closed, is_blank = re.compile(self._record).fullmatch, re.compile(self._blank).fullmatch
        open_record: list[str] = []
        for line in lines:
            if not open_record and ('"' not in line or is_closed(line)):
                yield from () if is_blank(line) else [line]
                continue
            open_record.append(line)
            if len(open_record) > 1 and (is_closed('"' + line) or len(open_record) == _MAX_LINES):
                yield "\n".join(open_record)
                open_record = []
        if open_record:
            yield "\n".join(open_record)

    def _is_preamble(self, rows: pa.Array) -> pa.Array:
        return pc.is_in(rows, pa.array(self.preamble, rows.type))

    def _parse(self, text: pa.Buffer, positions: Sequence[int]) -> list[pa.Array]:
        if not self.delimiter.isascii():  # PyArrow splits only at single bytes
            unit = "\x1f"
            text = text.to_pybytes().replace(self.delimiter.encode(), unit.encode())
            columns = CsvSplitter(self.width, self.name, unit)._parse(text, positions)
            return [pc.replace_substring(column, unit, self.delimiter) for column in columns]
        names, invalid = [str(position) for position in range(self.width)], []

        def skip(row: csv.InvalidRow) -> str:
            invalid.append(row.text)
            return "skip"

        table = csv.read_csv(
            pa.BufferReader(text),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=skip),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[position] for position in positions],
            ),
        )
        if invalid:
            raise ragged(self.name, invalid[0], self.width)
        return [column.combine_chunks() for column in table.columns][: len(positions)]

    def _standardised(self, record: str) -> str:
        """Quote a record as RFC 4180 says, since PyArrow keeps no lone backslash and sees no quote after a space."""

        def requote(cell: re.Match[str]) -> str:
            before, body, tail = cell.groups()
            if tail.strip(BLANKS) and "\n" in body:
                raise self._unclosed(body)
            escaped = r'\\(["\\])|"(")' if self.escape == "\\" else '"(")()'
            # As in Spark, a cell that goes on after its closing quote is taken as written.
            value = f'"{body}"{tail}' if tail.strip(BLANKS) else re.sub(escaped, r"\1\2", body)
            return before + '"' + value.replace('"', '""') + '"'

        if not re.fullmatch(self._record, record):
            raise self._unclosed(record)
        return re.sub(f'(^|{self._sep})[{self._pad}]*"({self._body})"(?!")([^{self._sep}]*)', requote, record)

    def _unclosed(self, text: str) -> InputError:
        return InputError(f"{self.name} has a quote that is never closed, near {text[:100]!r}. Close or remove it.")

    # The patterns below mean the same to Python and to PyArrow's RE2.

    @cached_property
    def _sep(self) -> str:
        return re.escape(self.delimiter)

    @cached_property
    def _pad(self) -> str:
        return " \t".replace(self.delimiter, "")

    @cached_property
    def _blank(self) -> str:
        return f'[{re.escape(BLANKS)}"{self._sep}]*'

    @cached_property
    def _body(self) -> str:
        """The text between a cell's quotes."""
        return r'[^"\\]*(?:(?:""|\\[\s\S])[^"\\]*)*' if self.escape == "\\" else '[^"]*(?:""[^"]*)*'

    @cached_property
    def _record(self) -> str:
        """A record in which every quoted cell is closed."""
        sep, pad = self._sep, self._pad
        cell = f'[{pad}]*(?:"{self._body}"(?:[^"{sep}][^{sep}]*)?|[^"{pad}{sep}][^{sep}]*)?'
        return f"{cell}(?:{sep}{cell})*"

    @cached_property
    def _standard_record(self) -> str:
        cell = f'(?:"(?:[^"{re.escape(self.escape)}]|"")*"|[^"{self._sep}]*)'
        return f"{cell}(?:{self._sep}{cell})*"

    @cached_property
    def _swallowed_rows(self) -> str:
        """A cell whose lines after the first all look like rows, as when two stray quotes pair up."""
        row = rf"\n+(?:[^\n{self._sep}]*{self._sep}){{{min(self.width - 1, 100)}}}[^\n]*"
        # In a narrow table a line of prose has as many commas as a row, so ask for more lines.
        n_lines = 1 if self.width > 4 else 2 if self.width > 2 else 5
        return rf"[^\n]*(?:(?:{row}){{{n_lines},}}\s*|(?:{row})+\n+)"


def _as_text(lines: pa.Array) -> pa.Buffer:
    """Return the bytes of the lines, each with a line end."""
    return _content(pc.binary_join_element_wise(lines.cast(pa.string()), "", "\n"))


def _content(texts: pa.Array) -> pa.Buffer:
    """Return the bytes of all the texts, run together."""
    _, offsets, content = texts.cast(pa.string()).buffers()
    starts = np.frombuffer(offsets, np.int32)[texts.offset :]
    return content[starts[0] : starts[len(texts)]]
