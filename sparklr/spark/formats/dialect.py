"""Finding a CSV file's separator, titles and header. DuckDB proposes them, and checks here see that no row is lost."""

import csv
import io
import itertools
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sparklr.errors import InputError, listing
from sparklr.spark.formats.cells import BLANKS
from sparklr.spark.formats.options import Expected, ReadOptions
from sparklr.spark.formats.splitting import ragged
from sparklr.spark.sql import NUMBER

Row = tuple[str, ...]
_NUMBER = re.compile(rf"{NUMBER}|[+-]?\d+,\d+")
_DELIMITER_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    escape: str
    width: int
    titles: tuple[Row, ...] = ()
    header: Row | None = None
    multiline: bool = False

    @property
    def preamble(self) -> tuple[Row, ...]:
        """The rows above the data."""
        return (*self.titles, self.header) if self.header else self.titles

    def rows(self, text: str) -> Iterator[Row]:
        """Yield the trimmed cells of each row that has any. Unlike data, rows of a head may differ in width."""
        escape = None if self.escape == '"' else self.escape
        reader = csv.reader(io.StringIO(text), delimiter=self.delimiter, escapechar=escape, skipinitialspace=True)
        try:
            yield from filter(any, (tuple(cell.strip(" \t\n") for cell in row) for row in reader))
        except csv.Error as error:
            raise InputError(f"Cannot read the CSV: {error}. Look for a quote that is not closed.") from None


def find_dialect(name: str, head: str, options: ReadOptions, nulls: Sequence[str], expected: Expected) -> Dialect:
    sample = _whole_rows(head)
    delimiter, escape, n_skipped, has_header, width = _sniff(name, sample, _delimiter(options), nulls)
    if options.delimiter is None and delimiter == "," and (other := _among_decimal_commas(sample, n_skipped)):
        return find_dialect(name, head, replace(options, delimiter=other), nulls, expected)
    dialect = Dialect(delimiter, "\\" if escape == "\\" else '"', width)
    rows = list(dialect.rows(sample))
    if not rows:
        raise InputError(f"{name} is empty: it has no rows.")
    multiline = any("\n" in cell for row in rows for cell in row)
    if width == 1 and not (options.delimiter or rows[0][0] in expected.names):
        raise _one_column(name, sample)
    if options.header is not False and _has_row_names(sample, rows, width):
        return replace(dialect, header=rows[0], multiline=multiline)
    n_titles = _count_titles(rows, n_skipped, width)
    titles, (first, *body) = rows[:n_titles], rows[n_titles:]
    if options.header is not None:
        has_header = options.header
    else:
        has_header = _confirm_header(name, has_header, first, body, expected)
    if n_titles > n_skipped and not has_header:  # with no header below it, a sparse row is no title
        titles = titles[:n_skipped]
    for title in titles:
        if _is_data(title, first, has_header):
            raise ragged(name, delimiter.join(title), width)
    if has_header and _is_second_header(body, nulls):
        raise InputError(
            f"{name} seems to have two header rows, such as groups above the names or units below them: "
            f"{listing(first)}, and then {listing(body[0])}. Keep only the row of names."
        )
    return replace(dialect, titles=tuple(titles), header=first if has_header else None, multiline=multiline)


def has_content(line: str) -> bool:
    """Return whether a line holds more than blanks and the usual separators. Others are skipped above the header."""
    return bool(line.strip(BLANKS + ",;|"))


def _delimiter(options: ReadOptions) -> str | None:
    if options.delimiter is None:
        return None
    delimiter = _DELIMITER_NAMES.get(options.delimiter, options.delimiter)
    if len(delimiter) != 1 or delimiter in '"\\\r\n\0':
        raise InputError(f"`delimiter` must be one character, 'tab' or 'space', not {options.delimiter!r}.")
    return delimiter


def _whole_rows(head: str) -> str:
    """Return the head without blank lines, and without a quoted cell that it cuts in two."""
    lines = [line + "\n" for line in head.split("\n") if has_content(line)]
    quotes = itertools.accumulate(line.count('"') for line in lines)
    end = max((n for n, count in enumerate(quotes, 1) if count % 2 == 0 and n > 20), default=len(lines))
    return "".join(lines[:end])


def _sniff(name: str, sample: str, delimiter: str | None, nulls: Sequence[str]) -> tuple[str, str, int, bool, int]:
    import duckdb

    given = {"delim": delimiter} if delimiter else {}
    # DuckDB refuses a null value that holds a separator or an escape, even one that it is only trying.
    markers = ["", *(pad + text for text in nulls for pad in ("", " ") if not re.search(r"[,;|\\\"']", text))]
    markers = [text for text in markers if not delimiter or delimiter not in text]
    query = f"""
        select Delimiter, Escape, SkipRows, HasHeader, len(Columns)
        from sniff_csv($path, quote = '"', comment = '', nullstr = $nulls {", delim = $delim" * bool(given)})
    """
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as connection:
        path = Path(folder, "head.csv")
        path.write_bytes(sample.encode())
        try:
            return connection.execute(query, {"path": str(path), "nulls": markers, **given}).fetchall()[0]
        except duckdb.InvalidInputException:
            raise _one_column(name, sample, delimiter) from None


def _among_decimal_commas(sample: str, n_skipped: int) -> str | None:
    """Return the separator of rows such as 1,5;2,5. Commas split them evenly too, and DuckDB prefers commas."""
    lines = sample.splitlines()[n_skipped:]
    if any(re.search(r"(?<!\d),|,(?!\d)", line) for line in lines):
        return None
    return next((other for other in ";\t|" if lines and all(other in line for line in lines)), None)


def _one_column(name: str, sample: str, delimiter: str | None = None) -> InputError:
    """Explain why no separator splits all rows alike, naming the ragged row if there is one."""
    delimiter = delimiter or max(",;\t|", key=sample.count)
    rows = list(Dialect(delimiter, '"', 0).rows(sample))
    widths = [len(row) for row in rows]
    width = max(widths, key=widths.count, default=1)
    if width > 1 and (odd := next((row for row in rows if len(row) != width), None)):
        return ragged(name, delimiter.join(odd), width)
    first_line = sample.partition("\n")[0][:100]
    return InputError(
        f"{name} reads as one column, starting {first_line!r}. "
        "Give its separator with `delimiter`, or its format with `format`, and check its quotes."
    )


def _has_row_names(sample: str, rows: list[Row], width: int) -> bool:
    """Whether R's write.table wrote these rows: it quotes row names, which are distinct, and puts no name above."""
    header, *body = rows
    quoted = sample.startswith('"') and all(f'\n"{row[0]}"' in sample for row in body)
    return quoted and len(header) == width - 1 > 1 and len({row[0] for row in body}) == len(body) > 0


def _count_titles(rows: list[Row], n_skipped: int, width: int) -> int:
    """Count the title lines, including those that a spreadsheet padded to full width, which DuckDB takes for rows."""
    names_separator = rows[0] == ("sep=", "")  # for Excel
    count = min(max(n_skipped, names_separator), len(rows) - 1)
    while count < len(rows) - 1 and width > 2 and rows[count][0] and not any(rows[count][1:]):
        if _NUMBER.fullmatch(rows[count][0]):
            break
        count += 1
    return count


def _is_data(title: Row, first: Row, has_header: bool) -> bool:
    """Whether a line that DuckDB would skip may be a short row, or a short header."""
    cells = [cell for cell in title if cell]
    if has_header and not any(map(_NUMBER.fullmatch, first)):
        return len(cells) > 2 and len(cells) >= len(first) - 1
    return not title[0].startswith("#") and (len(cells) > 1 or bool(_NUMBER.fullmatch(cells[0])))


def _confirm_header(name: str, sniffed: bool, first: Row, body: list[Row], expected: Expected) -> bool:
    """Return whether the first row is a header. In doubt, ask, since a wrong guess loses a row or invents one."""
    known = expected.names | set(expected.remembered.get("header") or ())
    if any(cell in known and not _NUMBER.fullmatch(cell) for cell in first):
        return True
    if list(first) == expected.remembered.get("header"):
        return True
    numbers = [cell for cell in first if _NUMBER.fullmatch(cell)]
    counts_up = len(numbers) > 1 and numbers == [str(n) for n in range(len(numbers))]
    if sniffed and counts_up:  # as pandas names the columns of an array
        return True
    doubtful = _looks_like_data(first, body) if sniffed else counts_up and _is_numbering(first)
    if "header" in expected.remembered and expected.remembered["header"] is None and (doubtful or not body):
        return False
    if doubtful:
        raise InputError(
            f"Cannot tell whether the first row of {name} is a header: {listing(first)}. "
            "Say so with `header=True` or `header=False`."
        )
    return sniffed


def _is_second_header(body: list[Row], nulls: Sequence[str]) -> bool:
    """Whether the first row has no numbers, but has words above several columns that hold nothing else."""
    if len(body) < 4 or any(map(_NUMBER.fullmatch, body[0])):
        return False
    gaps = {"", *nulls}
    columns = [(top, set(below) - gaps) for top, *below in zip(*body, strict=False) if top not in gaps]
    return sum(bool(below) and all(map(_NUMBER.fullmatch, below)) for _, below in columns) > 1


def _is_numbering(first: Row) -> bool:
    """Whether a row is 0,1,2,... or ,0,1,... and nothing else."""
    return len(first) > 2 and all(map(str.isdigit, first[1:])) and first[0] in ("", "0")


def _looks_like_data(first: Row, body: list[Row]) -> bool:
    """Whether half of the cells recur below, or half of those above numbers are numbers."""
    others = [row for row in body if row != first]
    columns = list(zip(first, zip(*others, strict=False), strict=False))
    n_recurring = sum(cell in below for cell, below in columns if cell)
    above_numbers = [cell for cell, below in columns if any(map(_NUMBER.fullmatch, below))]
    n_numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in above_numbers)
    return 2 * n_recurring >= len(first) or 2 * n_numbers >= max(len(above_numbers), 1)
