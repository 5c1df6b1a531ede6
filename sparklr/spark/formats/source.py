"""The files behind a path, found on the driver or, where it cannot see them, through Spark."""

from __future__ import annotations

import bz2
import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from sparklr.errors import InputError
from sparklr.spark.compat import default_scheme
from sparklr.spark.formats.splitting import decode
from sparklr.spark.parquet.frames import GLOB, literal
from sparklr.spark.parquet.listing import beyond_spark, no_connector
from sparklr.spark.parquet.partitions import is_hidden, is_marker
from sparklr.spark.session import is_connect
from sparklr.storage.location import Location, StorageError, locate, redact

HEAD_BYTES = 1 << 20
HEAD_LINES = 300
DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
_SCHEME = re.compile(r"[A-Za-z][\w+.-]+:/")


@dataclass(frozen=True)
class Source:
    spark: SparkSession
    name: str  # for messages
    pattern: str  # for Spark, which reads every path as a glob
    location: Location | None  # set when the driver sees this very file or folder
    plain_folders: set[Location] = field(default_factory=set, compare=False)  # known not to be a lake table's

    @cached_property
    def files(self) -> list[Location]:
        if self.location and (not self.location.is_dir() or beyond_spark(self.spark, self.location)):
            return list(_walk(self.location))
        uris = _lines(self.spark, self.pattern).inputFiles()
        return [locate(unquote(uri)) for uri in sorted(uris)]

    @cached_property
    def first_file(self) -> Location:
        """One file, without listing a whole partitioned table for it."""
        files = _walk(self.location) if self.location else iter(self.files)
        if (first := next(files, None)) is None:
            raise InputError(f"{self.name} holds no data files. Names that start with _ or . are skipped.")
        return first

    @cached_property
    def on_driver(self) -> bool:
        return self.location is not None or _is_visible(self.first_file)

    def head(self, file: Location) -> bytes:
        """Return the first whole lines of a file, decompressed."""
        if not self.on_driver:
            rows = _lines(self.spark, escape(file)).selectExpr("cast(value as binary)").take(HEAD_LINES)
            return b"".join(bytes(row[0]) + b"\n" for row in rows)
        data = file.read_bytes(HEAD_BYTES)
        extension = os.path.splitext(file.name)[1]
        # A name such as t.parquet.gz speaks of the pages inside the file.
        if (decompress := DECOMPRESSORS.get(extension)) and not data.startswith(b"PAR1"):
            try:
                data = decompress(io.BytesIO(data)).read(HEAD_BYTES // 2)
            except (OSError, EOFError, zlib.error) as error:
                advice = f"Copy it again or, if it is not compressed, drop {extension} from its name."
                raise InputError(f"Cannot decompress {file}: {error}. {advice}") from None
        lines = data.splitlines(keepends=True)
        if len(data) >= HEAD_BYTES // 2 and len(lines) > 1:
            lines.pop()
        return b"".join(lines[:HEAD_LINES])

    def head_text(self, file: Location) -> str:
        return re.sub(r"\r\n?", "\n", decode(str(file), self.head(file)))

    @property
    def depth(self) -> int | None:
        """The number of names in the pattern's absolute path, or None if they vary or only Spark knows them."""
        if self.location is None and re.search(r"\{[^}]*/", self.pattern):
            return None
        known = self.location or _SCHEME.match(self.pattern) or self.pattern.startswith("/")
        return len(list(filter(None, (self.location or locate(self.pattern)).path.split("/")))) if known else None

    def exists(self, place: Location) -> bool:
        return _is_visible(place) if self.on_driver else _spark_finds(self.spark, escape(place))

    def names(self, folder: Location) -> list[str]:
        if not self.exists(folder):
            return []
        return folder.list() if self.on_driver else _lines(self.spark, escape(folder)).inputFiles()


def find_on_driver(spark: SparkSession, data: str) -> Source | None:
    location = locate(data)
    # A classic session's driver has Spark's own connectors and credentials, so what refuses it would refuse Spark.
    if not (_is_visible(location) if location.is_local or is_connect(spark) else location.exists()):
        return None
    if location.name.startswith(("_", ".")) and not location.is_dir():
        raise InputError(f"Spark skips files whose names start with _ or a dot. Rename {location}.")
    _refuse_two_places(spark, data, literal(data))
    location = location.qualified()
    return Source(spark, str(location), escape(location), location)


def find_through_spark(spark: SparkSession, data: str) -> Source:
    """Find a glob, or a path that only the cluster sees: on its default file system, or on a Connect server."""
    location = locate(data)
    patterns = [location.uri, data] if location.is_local else [location.uri]
    if beyond_spark(spark, location):
        if GLOB.search(location.path):
            raise no_connector(location)
        # The driver was the only one who could look, so whatever refused it is the reason.
        location.exists()
        patterns = []
    for pattern in patterns:
        if _spark_finds(spark, pattern):
            if pattern != data:
                _refuse_two_places(spark, data, data)
            return Source(spark, redact(data), pattern, None)
    raise InputError(f"There is no file, folder or table {redact(data)!r}. Check `data`.")


def _refuse_two_places(spark: SparkSession, data: str, pattern: str) -> None:
    """Refuse a plain path that exists both on the driver's disk and where `spark.read` would look for it."""
    if _SCHEME.match(data) or not locate(data).is_local or (scheme := default_scheme(spark)) == "file":
        return
    if _spark_finds(spark, pattern):
        example = next((f" (with {redact(unquote(uri))})" for uri in _lines(spark, pattern).inputFiles()), "")
        raise InputError(
            f"{data!r} is both on the driver's disk, as {locate(data).uri}, and on Spark's default file system"
            f"{example}. Say which, with a path that starts with file:// or {scheme}://."
        )


def escape(location: Location) -> str:
    return location.uri.removesuffix(location.path) + literal(location.path)


def _lines(spark: SparkSession, pattern: str) -> DataFrame:
    return spark.read.option("recursiveFileLookup", "true").text(pattern)


def _spark_finds(spark: SparkSession, pattern: str) -> bool:
    try:
        return bool(_lines(spark, pattern).columns)
    except AnalysisException as error:
        if "PATH_NOT_FOUND" in str(error):
            return False
        raise


def _is_visible(location: Location) -> bool:
    try:
        return location.exists()
    except StorageError:  # Spark may hold credentials that the driver lacks
        return False


def _walk(location: Location) -> Iterator[Location]:
    """Yield the files under a location, with those that Spark is surest to read first: partitions, then files."""
    if not location.is_dir():
        yield location
        return
    names = [name for name in location.list() if not (is_hidden(name) or is_marker(name))]
    for name in names:
        if "=" in name:
            yield from _walk(location / name)
    folders = []
    for child in (location / name for name in names if "=" not in name):
        if child.is_dir():
            folders.append(child)
        else:
            yield child
    for folder in folders:
        yield from _walk(folder)
