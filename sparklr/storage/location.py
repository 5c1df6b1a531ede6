"""A file or folder on any file system."""

from __future__ import annotations

import builtins
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from urllib.parse import unquote

from sparklr.errors import InputError
from sparklr.storage import hadoop
from sparklr.storage.backend import TEMPORARY_PREFIX, Backend, Data, Kind, StorageError, temporary_name
from sparklr.storage.jvm import in_cluster_mode
from sparklr.storage.local import LocalBackend
from sparklr.storage.uri import LOCAL, Address, parse, redact

__all__ = ["Location", "StorageError", "locate", "redact"]


def locate(uri: str | os.PathLike[str] | Location) -> Location:
    """Return the location of a path on the driver's disk, or of a URI. Nothing is opened yet."""
    return uri if isinstance(uri, Location) else Location(*parse(os.fspath(uri)))


@dataclass(frozen=True, repr=False)
class Location:
    """A path within a file system. Whatever that file system refuses is raised as a `StorageError`."""

    address: Address
    path: str

    def __truediv__(self, name: str) -> Location:
        return Location(self.address, posixpath.normpath(posixpath.join(self.path, name.lstrip("/"))))

    def __str__(self) -> str:
        return self.path if self.is_local else self.uri

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        return Location(self.address, posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return self.address == LOCAL

    @property
    def uri(self) -> str:
        """The URI for Spark. It always has a scheme, and never credentials, which Spark would log."""
        return f"{self.address.scheme}://{self.address.authority}{self.path}"

    def qualified(self) -> Location:
        """Return this location as Spark names it: hdfs:///x gains the host of the default file system."""
        if self.is_local or self.address.authority:
            return self
        with self._attempt("reach") as backend:
            authority = backend.authority() if isinstance(backend, hadoop.HadoopBackend) else ""
        return Location(replace(self.address, authority=authority), self.path)

    def exists(self) -> bool:
        return self._kind() is not None

    def is_dir(self) -> bool:
        return self._kind() == "folder"

    def list(self) -> builtins.list[str]:
        """Return the sorted names in this folder, or none when it is missing."""
        with self._attempt("list") as backend:
            return sorted(name for name in backend.names(self.path) if not name.startswith(TEMPORARY_PREFIX))

    def read_bytes(self, limit: int | None = None) -> bytes:
        """Return the file's contents, or its first `limit` bytes. Raises `FileNotFoundError` when it is missing."""
        with self._attempt("read", FileNotFoundError) as backend:
            return backend.read(self.path, limit)

    def write(self, data: Data, replace: bool, durable: bool = True) -> None:
        """Publish a whole file at once, making its folders.

        Without `replace`, one of any number of writers succeeds and the rest get `FileExistsError`.
        Without `durable`, a power cut may lose or truncate the file; a killed process may not.
        """
        if durable:
            self._check_outlives_job()
        with self._attempt("write", None if replace else FileExistsError) as backend:
            backend.write(self.path, data, replace, durable)

    def delete(self) -> None:
        """Remove this file, if it is there."""
        with self._attempt("delete") as backend:
            backend.delete(self.path)

    def remove_if_empty(self) -> None:
        with self._attempt("remove") as backend:
            backend.remove_if_empty(self.path)

    def check_writable(self) -> None:
        """Fail now, rather than after training, if files cannot be written in this folder, or would not last."""
        self._check_outlives_job()
        with self._attempt("write to") as backend:
            folder, kind, new_folders = self, backend.kind(self.path), []
            # A role that is confined to one prefix may not look at what lies above it.
            with suppress(OSError):
                while kind is None and folder != folder.parent:
                    new_folders.append(folder)
                    folder = folder.parent
                    kind = backend.kind(folder.path)
            if kind == "file":
                raise NotADirectoryError(f"{folder} is a file, not a folder")
            probe = self / temporary_name()
            try:
                backend.write(probe.path, b"", True, False)
                backend.delete(probe.path)
            finally:
                for folder in new_folders:
                    backend.remove_if_empty(folder.path)

    def _check_outlives_job(self) -> None:
        if self.address.implied and in_cluster_mode():
            raise InputError(
                f"{self} is on the driver's own disk, which in cluster mode is lost when the job ends. Give a path "
                "with a scheme: hdfs://... or s3a://..., or file://... for a disk that every node mounts."
            )

    def _kind(self) -> Kind:
        with self._attempt("reach") as backend:
            return backend.kind(self.path)

    @contextmanager
    def _attempt(self, verb: str, expected: type[OSError] | None = None) -> Iterator[Backend]:
        """Lend the back end, and reword its errors. They are not chained, as they may quote credentials."""
        try:
            yield _backend(self.address)
        except OSError as error:
            if expected and isinstance(error, expected):
                raise expected(str(self)) from None
            raise StorageError(f"Cannot {verb} {self}: {self._cause(error)}.") from None

    def _cause(self, error: OSError) -> str:
        cause = redact(error.strerror or str(error)).rstrip(". \n")
        for secret in filter(None, self.address.login.split(":", 1)):
            for spelling in (secret, unquote(secret)):
                cause = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "***", cause)
        return cause


def _backend(address: Address) -> Backend:
    if address == LOCAL:
        return LocalBackend()
    # Hadoop has no use for a login or options in a URI, so whoever gives them means another client.
    if not (address.login or address.options) and (backend := hadoop.backend_for(address)):
        return backend
    from sparklr.storage import arrow, s3

    return s3.connect(address) if address.scheme in s3.SCHEMES else arrow.connect(address)
