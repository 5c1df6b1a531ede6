"""Telling Spark's complaints about the user's data and SQL from real failures."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pyspark.errors import AnalysisException

from sparklr.errors import InputError, interrupt_behind, listing
from sparklr.storage.location import redact

_DATA_FAULTS = re.compile(
    r"\[(?:CAST_INVALID_INPUT|CAST_OVERFLOW|DIVIDE_BY_ZERO|REMAINDER_BY_ZERO|ARITHMETIC_OVERFLOW|CANNOT_PARSE_\w+"
    r"|DATETIME_\w+|INVALID_ARRAY_INDEX\w*|MALFORMED_\w+|USER_RAISED_EXCEPTION|FAILED_READ_FILE"
    r"|CANNOT_READ_FILE_FOOTER|INCONSISTENT_BEHAVIOR_CROSS_VERSION)[\w.]*\] ([^\n]*)"
)
_BAD_FILES = re.compile(
    "MALFORMED_|Malformed|CANNOT_READ_FILE_FOOTER|[Cc]ould not read footer|not a Parquet file|EOFException"
    "|Unexpected end of input|ZipException|TextParsingException|No FileSystem for scheme|Illegal file pattern"
    "|InvalidProtocolBuffer|INVALID_JSON"
)
_CONFLICT = re.compile("Conflicting (directory structures|partition column names)")
_BLANK_PARTITION = re.compile(r"[Ee]mpty partition column value in (?:the path segment )?'([^']*)'")
_DAMAGED = re.compile(r"Checksum error: (.+?) at \d+|could not verify (?:dictionary )?page integrity")
_FILE = re.compile(r"(?:while reading file|in block -?\d+ in file) (\S+?)\.?(?:\s|$)")
_UNREADABLE = re.compile(r"(?:Encountered error while reading|Parquet column cannot be converted in) file [^\n]*")
_UNASSEMBLED = re.compile(r"Encountered (?:null|NaN) while assembling a row with handleInvalid = \S+")
_GONE = re.compile(r"FileNotFoundException: File (.+?) does not exist")
_NO_CODEC = re.compile(r"Class [\w.]+\.(\w+)Codec was not found")
_WRONG_PYTHON = re.compile(r'Python in worker has different version[^\n]*?(?=, PySpark)|Cannot run program "[^"]*"')


@contextmanager
def explained(context: str = "Spark could not read the data") -> Iterator[None]:
    """Turn a failed job into an ``InputError`` when its cause lies in the data."""

    def reword(error: Exception) -> str | None:
        causes = _DATA_FAULTS.findall(text := str(error)) or _UNREADABLE.findall(text) or _UNASSEMBLED.findall(text)
        return f"{context}: {first_sentences(causes[-1])}" if causes else None

    with _reworded(reword):
        yield


@contextmanager
def opening(name: str, form: str) -> Iterator[None]:
    """Turn a failure to open a table into an ``InputError``. No SQL is involved, so the files are to blame."""

    def reword(error: Exception) -> str | None:
        if blank := _BLANK_PARTITION.search(str(error)):
            return blank_partition(name, blank[1])
        if _CONFLICT.search(str(error)):
            folders = list(map(redact, re.findall(r"^\t([\w+.-]+:/.*)", str(error), re.MULTILINE)))
            return (
                f"The files of {name} do not all lie in the same kind of partition folders, so Spark refuses it: see "
                f"{listing(folders, 3)}. Move away what is not part of the table, or start its folder's name with _."
            )
        lines = str(error).splitlines() or [""]
        cause = next(filter(_BAD_FILES.search, lines), lines[0] if isinstance(error, AnalysisException) else None)
        if cause is None:
            return None
        cause = re.sub(r".*?(?=\[[A-Z_.]{8,}\])| ?SQLSTATE.*", "", redact(cause))[:400].rstrip(". ")
        return f"Cannot read {name} as {form}: {cause}. Check the files, or set `format`."

    with _reworded(reword):
        yield


def blank_partition(table: str, folder: str) -> str:
    """Explain a folder such as `key=`, which PyArrow and DuckDB write for an empty text."""
    return (
        f"{table} has a partition folder {folder!r} with no value, which Spark refuses. To read its rows with a "
        f"missing value, rename it to {folder}__HIVE_DEFAULT_PARTITION__."
    )


@contextmanager
def _reworded(reword: Callable[[Exception], str | None]) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if type(error).__name__ == "Py4JNetworkError" and (interrupt := interrupt_behind(error)):
            raise interrupt from None
        if message := _cluster_fault(str(error)) or _damage(str(error)) or reword(error):
            raise InputError(message) from None
        raise


def _cluster_fault(text: str) -> str | None:
    if gone := _GONE.search(text):
        return (
            f"The executors cannot find {redact(gone[1])}. Either it was removed during the run, or the "
            "path is on the driver's own disk; data must be on storage that every executor can read."
        )
    if codec := _NO_CODEC.search(text):
        return f"The files are compressed with {codec[1]}, which this Spark lacks. Write them with snappy or zstd."
    if python := _WRONG_PYTHON.search(text):
        return (
            f"The executors' Python will not do: {python[0]}. Point spark.pyspark.python at one that has "
            "the driver's minor version, on every executor."
        )
    return None


def _damage(text: str) -> str | None:
    if not (damaged := _DAMAGED.search(text)):
        return None
    file = damaged[1] or next(iter(_FILE.findall(text)), "A file")
    return f"{redact(file)} is damaged: it fails its checksum. Restore the file."


def first_sentences(message: str) -> str:
    """Return a Spark message without its error class, its SQL state and its query plan."""
    line = re.sub(r"^\[[\w.]+\] ", "", message.strip().split("\n")[0])
    return redact(re.split(r" SQLSTATE:|; line \d+ pos", line)[0].rstrip("; "))
