"""PyArrow's file systems, for schemes that nothing else here serves."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import pyarrow as pa
from pyarrow import fs

from sparklr.storage.backend import Data, Kind, temporary_beside
from sparklr.storage.claims import sole_creator
from sparklr.storage.uri import Address

# A file appears there only once its upload is complete, and a rename would be a copy.
_OBJECT_STORES = ("gcs", "s3")


@cache
def connect(address: Address) -> "ArrowBackend":
    login = address.login and address.login + "@"
    options = address.options and "?" + address.options
    try:
        return ArrowBackend(*fs.FileSystem.from_uri(f"{address.scheme}://{login}{address.authority}/{options}"))
    except (pa.ArrowException, OSError, ImportError, ValueError) as error:
        raise OSError(
            f"PyArrow cannot open this file system. Check the scheme, or use a Spark session that has a "
            f"connector for it. PyArrow says: {error}"
        ) from None


@contextmanager
def _arrow_errors() -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise OSError(str(error)) from None


class ArrowBackend:
    def __init__(self, filesystem: fs.FileSystem, root: str) -> None:
        self._fs, self._root = filesystem, root

    @_arrow_errors()
    def kind(self, path: str) -> Kind:
        type_ = self._fs.get_file_info(self._path(path)).type
        if type_ == fs.FileType.NotFound:
            return None
        return "folder" if type_ == fs.FileType.Directory else "file"

    @_arrow_errors()
    def names(self, path: str) -> list[str]:
        if self.kind(path) != "folder":
            return []
        children = fs.FileSelector(self._path(path), allow_not_found=True)
        return [child.base_name for child in self._fs.get_file_info(children)]

    @_arrow_errors()
    def read(self, path: str, limit: int | None) -> bytes:
        if self.kind(path) is None:
            raise FileNotFoundError(path)
        with self._fs.open_input_stream(self._path(path), compression=None) as stream:
            return stream.read(limit)

    @_arrow_errors()
    def write(self, path: str, data: Data, replace: bool, durable: bool) -> None:
        if not replace:
            with sole_creator(self, path):
                self.write(path, data, True, durable)
            return
        if self._fs.type_name in _OBJECT_STORES:
            self._send(path, data)
            return
        temporary = temporary_beside(path)
        self._fs.create_dir(self._path(path.rpartition("/")[0]))
        try:
            self._send(temporary, data)
            self._fs.move(self._path(temporary), self._path(path))
        finally:
            self.delete(temporary)

    @_arrow_errors()
    def delete(self, path: str) -> None:
        if self.kind(path):
            self._fs.delete_file(self._path(path))

    def remove_if_empty(self, path: str) -> None:
        # PyArrow only removes folders with their contents, which would take a file that arrives after
        # the check. Object stores need no removal, so only other file systems run that risk.
        if self._fs.type_name not in _OBJECT_STORES:
            with suppress(OSError), _arrow_errors():
                if self.kind(path) == "folder" and not self.names(path):
                    self._fs.delete_dir(self._path(path))

    def _send(self, path: str, data: Data) -> None:
        with self._fs.open_output_stream(self._path(path), compression=None) as stream:
            stream.write(data)

    def _path(self, path: str) -> str:
        """Return PyArrow's path, which starts with the bucket on object stores, and with a slash elsewhere."""
        joined = self._root.rstrip("/") + path
        return joined if self._root.startswith("/") else joined.strip("/")
