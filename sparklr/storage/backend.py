"""What a file system must offer, and what all of them share."""

import os
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias

from sparklr.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

Data: TypeAlias = "bytes | pa.Buffer"
Kind: TypeAlias = Literal["file", "folder"] | None

# Spark and PyArrow both skip names that start with a dot.
TEMPORARY_PREFIX = ".sparklr-tmp-"


class StorageError(InputError, OSError):
    """A file system refused: no permission, no bucket, no space, no connection."""


class Backend(Protocol):
    """One file system. Paths are absolute within it, and failures are `OSError`s."""

    def kind(self, path: str) -> Kind: ...

    def names(self, path: str) -> list[str]:
        """List the children of a folder in any order, or none if `path` is missing or a file."""

    def read(self, path: str, limit: int | None) -> bytes: ...

    def write(self, path: str, data: Data, replace: bool, durable: bool) -> None:
        """Write a whole file at once. Raise `FileExistsError` only for `path` itself, and only without `replace`."""

    def delete(self, path: str) -> None: ...

    def remove_if_empty(self, path: str) -> None: ...


def temporary_name() -> str:
    return TEMPORARY_PREFIX + os.urandom(8).hex()


def temporary_beside(path: str) -> str:
    return f"{path.rpartition('/')[0]}/{temporary_name()}"
