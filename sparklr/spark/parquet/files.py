"""How a task opens a Parquet file. It opens a remote one only at the endpoint, and as the user, that Spark would."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.sql import SparkSession
from pyspark.sql.types import StructType

from sparklr.backports import PAGE_CHECKS
from sparklr.spark.compat import hadoop_settings
from sparklr.spark.session import is_on, setting

FIELD_IDS = "spark.sql.parquet.fieldId.read.enabled"
_MAPPED_BYTES = 256 << 20
_KEYS = {"access.key": "access_key", "secret.key": "secret_key", "session.token": "session_token"}
_STOCK = {
    "impl": r"org\.apache\.hadoop\.fs\.s3a\.S3AFileSystem",
    "aws.credentials.provider": r"org\.apache\.hadoop\.fs\.s3a\.(Simple|Temporary)AWSCredentialsProvider",
}
# Settings that are carried over, or that have no bearing on where a read goes or on who makes it.
_UNDERSTOOD = re.compile(
    r"access\.key|secret\.key|session\.token|endpoint(\.region)?|path\.style\.access|connection\..*|threads\..*"
    r"|(committer|vectored|multipart|fast|retry|attempts|readahead|block|buffer|downgrade|experimental)\..*"
)


class NotDirect(Exception):
    """PyArrow cannot be trusted to read these files as Spark would."""


@dataclass(frozen=True)
class Access:
    """What it takes to open a file, besides its URI."""

    s3: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # the arguments of PyArrow's S3 client

    @classmethod
    def to_s3(cls, endpoint: str, region: str | None, keys: Mapping[str, str]) -> "Access":
        scheme, _, host = endpoint.partition("://")
        options = {"scheme": scheme, "endpoint_override": host, "region": region or "us-east-1", **keys}
        return cls(tuple(options.items()))

    def open(self, uri: str) -> tuple[fs.FileSystem, str]:
        parts = urlsplit(uri)
        if parts.scheme == "file":
            return fs.LocalFileSystem(), unquote(parts.path)
        if self.s3:
            return _s3_client(self), parts.netloc + unquote(parts.path)
        system, root = _client(f"{parts.scheme.replace('s3a', 's3')}://{parts.netloc}/")
        return system, root.rstrip("/") + unquote(parts.path)

    def redact(self, text: str) -> str:
        """Remove keys from an error's text, as S3 can quote the one that was used."""
        for name, value in self.s3:
            text = text.replace(value, "***") if name.endswith(("key", "token")) else text
        return text


@cache
def _s3_client(access: Access) -> fs.FileSystem:
    return fs.S3FileSystem(**dict(access.s3))


_client = cache(fs.FileSystem.from_uri)


def forget_clients() -> None:
    """Drop the file systems' clients, so that no key or connection stays in the user's workers."""
    _s3_client.cache_clear()
    _client.cache_clear()


@dataclass(frozen=True)
class TimeRules:
    """The session's settings that change the dates and times in files that Spark did not write."""

    proleptic: bool = False  # ancient dates are taken as written, and neither rebased nor refused
    shifts_int96: bool = False


@dataclass(frozen=True)
class RowSubset:
    """The rows of one row group that a query keeps, and the columns that it computes for them."""

    n_rows: int  # in the whole group
    bits: np.ndarray | None  # one for each of those; None if all are kept
    columns: list[pa.Array]  # a column that is constant has only one value

    @classmethod
    def of(cls, n_rows: int, indices: np.ndarray, columns: list[pa.Array]) -> "RowSubset":
        mask = np.zeros(n_rows, bool)
        mask[indices] = True
        columns = [pa.concat_arrays([values[:1]]) if values[1:].equals(values[:-1]) else values for values in columns]
        return cls(n_rows, None if len(indices) == n_rows else np.packbits(mask), columns)

    @staticmethod
    def column(index: int) -> str:
        """Return a name for a computed column that no stored column has."""
        return f"\0{index}"

    @property
    def nbytes(self) -> int:
        """Estimate the size of this subset and its extent, when pickled."""
        return 500 + (0 if self.bits is None else self.bits.nbytes) + sum(values.nbytes for values in self.columns)

    def expanded(self) -> tuple[np.ndarray, list[pa.Array]]:
        """Return the mask of the kept rows, and the computed columns at their full length."""
        mask = (
            np.ones(self.n_rows, bool) if self.bits is None else np.unpackbits(self.bits, count=self.n_rows).view(bool)
        )
        first = np.zeros(np.count_nonzero(mask), np.int8)
        return mask, [values.take(first) if len(values) == 1 else values for values in self.columns]


@dataclass(frozen=True)
class Extent:
    """A file, or some of its row groups."""

    uri: str  # escaped, as Spark lists it
    row_groups: tuple[int, ...] | None = None  # None for the whole file
    size: int = 0  # in bytes; 0 until it is known
    access: Access = Access()
    partition: Mapping[str, Any] = field(default_factory=dict)  # the columns that are constant, and not in the file
    times: TimeRules = TimeRules()
    subsets: tuple[RowSubset, ...] = ()  # one for each row group, if Spark chose the rows
    stamp: tuple[int, int] | None = None  # the file's size and time of change when it did

    @property
    def name(self) -> str:
        return unquote(self.uri)

    def current_stamp(self) -> tuple[int, int]:
        system, path = self.access.open(self.uri)
        if (info := system.get_file_info(path)).size is None:
            raise NotDirect("a file is not visible")
        return info.size, info.mtime_ns


def open_file(extent: Extent, width: int = 1, verify_pages: bool = False) -> pq.ParquetFile:
    system, path = extent.access.open(extent.uri)
    local = system.type_name == "local"
    options = {"pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
    if verify_pages:
        options |= PAGE_CHECKS
    # Mapping saves a buffer for every column, but counts against any limit on a worker's address space.
    if local and os.path.getsize(path) <= _MAPPED_BYTES:
        return pq.ParquetFile(path, filesystem=fs.LocalFileSystem(use_mmap=True), **options)
    # With `pre_buffer`, or with no buffer at all, the reader would hold a whole row group of every column at once.
    buffer_size = max(min((32 << 20) // width, 1 << 16 if local else 4 << 20), 4096)
    return pq.ParquetFile(path, filesystem=system, buffer_size=buffer_size, **options)


def refuse_settings(spark: SparkSession, schema: StructType) -> None:
    """Raise `NotDirect` if Spark would find other values in files of this schema than PyArrow does."""
    for name in (FIELD_IDS, "spark.sql.files.ignoreCorruptFiles"):
        if is_on(spark, name):
            raise NotDirect(f"{name} is on")
    if any("EXISTS_DEFAULT" in column.metadata for column in schema):
        raise NotDirect("a column has a default value")


def time_rules(spark: SparkSession) -> TimeRules:
    modes = {setting(spark, f"spark.sql.parquet.{kind}RebaseModeInRead") for kind in ("datetime", "int96")}
    return TimeRules(modes == {"CORRECTED"}, is_on(spark, "spark.sql.parquet.int96TimestampConversion"))


def access_for(spark: SparkSession, uris: Sequence[str]) -> Access | None:
    """Return how tasks should open the files that Spark has listed, or None if only Spark may."""
    roots = {urlsplit(uri)[:2] for uri in uris}
    if len(roots) != 1:
        return None
    ((scheme, bucket),) = roots
    if scheme == "file":
        return Access()
    vouched = scheme in re.findall(r"[\w+.-]+", setting(spark, "spark.sparklr.direct.schemes") or "")
    if scheme == "s3a" and (settings := hadoop_settings(spark, "fs.s3a.")) is not None:
        return s3a_access(settings, bucket, vouched)
    return Access() if vouched else None


def s3a_access(settings: Mapping[str, str], bucket: str, vouched: bool) -> Access | None:
    """Translate the ``fs.s3a.`` settings that differ from Hadoop's defaults, which are given without that prefix.

    Without keys among them, Hadoop and PyArrow each search for an identity in their own way. Only the user
    can vouch that both find the same one.
    """
    own = f"bucket.{bucket}."
    chosen = {name: value for name, value in settings.items() if not name.startswith("bucket.")}
    chosen |= {name.removeprefix(own): value for name, value in settings.items() if name.startswith(own)}
    plain = all(
        re.fullmatch(_STOCK[name], value) if name in _STOCK else _UNDERSTOOD.fullmatch(name)
        for name, value in chosen.items()
    )
    if not (vouched or (plain and "access.key" in chosen and "secret.key" in chosen)):
        return None
    options = {option: chosen[name] for name, option in _KEYS.items() if name in chosen}
    region = chosen.get("endpoint.region")
    # Always named, or PyArrow would take one from the executor's environment.
    endpoint = chosen.get("endpoint") or (f"s3.{region}.amazonaws.com" if region else "s3.amazonaws.com")
    if "://" not in endpoint:
        endpoint = ("http://" if chosen.get("connection.ssl.enabled") == "false" else "https://") + endpoint
    return Access.to_s3(endpoint, region, options)
