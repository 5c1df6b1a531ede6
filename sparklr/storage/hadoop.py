"""File systems reached through Spark's JVM, with Spark's credentials."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any

from sparklr.storage.backend import Data, Kind, temporary_name
from sparklr.storage.claims import sole_creator
from sparklr.storage.jvm import hadoop_for
from sparklr.storage.local import LocalBackend
from sparklr.storage.uri import Address

# Their rename is a copy, but a file appears only when its stream is closed, and then whole.
_OBJECT_STORES = frozenset({"s3", "s3a", "s3n", "gs", "oss", "cos", "cosn", "obs"})
_LOCAL_DISKS = frozenset({"file"})
_CONDITIONAL_CREATE = "fs.option.create.conditional.overwrite"
_CHUNK = 16 << 20
_REREADS = 20


class _FileChanged(OSError):
    """S3A fails a read when the file is replaced after it was opened."""


def backend_for(address: Address) -> "HadoopBackend | None":
    """Return Spark's file system for `address`, or None without a living JVM that has one.

    Nothing is kept between calls, as the session's settings may change. Hadoop keeps the connections.
    """
    hadoop = hadoop_for(address.scheme)
    return HadoopBackend(*hadoop, address) if hadoop and _knows(*hadoop, address.scheme) else None


def _knows(jvm: Any, conf: Any, scheme: str) -> bool:
    with suppress(OSError), _java_errors():
        jvm.org.apache.hadoop.fs.FileSystem.getFileSystemClass(scheme, conf)
        return True
    return False


@contextmanager
def _java_errors() -> Iterator[None]:
    """Raise Java exceptions as `OSError`s, without their stack."""
    try:
        yield
    except Exception as error:
        # PySpark wraps some Java exceptions in classes of its own.
        java = getattr(error, "java_exception", None) or getattr(error, "_origin", None)
        if java is None:
            raise
        name = java.getClass().getSimpleName()
        message = (java.getMessage() or "").partition("\n")[0]
        kinds = {"FileNotFoundException": FileNotFoundError, "RemoteFileChangedException": _FileChanged}
        raise kinds.get(name, OSError)(f"{message} ({name})") from None


class HadoopBackend:
    def __init__(self, jvm: Any, conf: Any, address: Address) -> None:
        self._jvm, self._conf, self._address = jvm, conf, address
        self._hadoop = jvm.org.apache.hadoop.fs
        self._path_class = self._hadoop.Path

    @cached_property
    def _fs(self) -> Any:
        return self._path_class(self._address.scheme, self._address.authority or None, "/").getFileSystem(self._conf)

    @_java_errors()
    def authority(self) -> str:
        """Return the host that an address without one stands for, as in hdfs:///models."""
        return self._fs.getUri().getAuthority() or ""

    @_java_errors()
    def kind(self, path: str) -> Kind:
        if not self._fs.exists(self._path(path)):
            return None
        return "folder" if self._fs.isDirectory(self._path(path)) else "file"

    @_java_errors()
    def names(self, path: str) -> list[str]:
        if not self._fs.isDirectory(self._path(path)):
            return []
        try:
            with _java_errors():
                statuses = self._fs.listStatus(self._path(path))
        except FileNotFoundError:
            return []
        children = self._hadoop.FileUtil.stat2Paths(self._array_of("org.apache.hadoop.fs.FileStatus", statuses))
        # Joined in the JVM, since each call across Py4J is a round trip.
        objects = self._jvm.java.util.Arrays.asList(self._array_of("java.lang.Object", children))
        joined = self._jvm.org.apache.hadoop.util.StringUtils.join("\0", objects)
        return [child.rpartition("/")[2] for child in joined.split("\0") if child]

    def read(self, path: str, limit: int | None) -> bytes:
        for _ in range(_REREADS):
            with suppress(_FileChanged):
                return self._read(path, limit)
        return self._read(path, limit)

    @_java_errors()
    def _read(self, path: str, limit: int | None) -> bytes:
        io = self._jvm.org.apache.commons.io
        stream = self._fs.open(self._path(path))
        try:
            bounded = io.input.BoundedInputStream(stream, -1 if limit is None else limit)
            return bytes(io.IOUtils.toByteArray(bounded))
        finally:
            stream.close()

    def write(self, path: str, data: Data, replace: bool, durable: bool) -> None:
        with _java_errors():
            target = self._behind_mounts(path)
            scheme = target.toUri().getScheme()
        if scheme in _LOCAL_DISKS:
            # Hadoop's own local files come with .crc files, and its rename deletes the old file first.
            LocalBackend().write(target.toUri().getPath(), data, replace, durable)
            return
        with nullcontext() if replace or self._creates_atomically(target) else sole_creator(self, path):
            try:
                if scheme in _OBJECT_STORES:
                    self._put(target, data, replace)
                else:
                    self._write_and_rename(target, data, replace, durable)
            except OSError:
                # Each connector has its own exception for a name that is taken.
                if not replace and self.kind(path):
                    raise FileExistsError(path) from None
                raise

    @_java_errors()
    def delete(self, path: str) -> None:
        if self._fs.isDirectory(self._path(path)):
            raise IsADirectoryError("it is a folder")
        self._fs.delete(self._path(path), False)

    def remove_if_empty(self, path: str) -> None:
        with suppress(OSError), _java_errors():
            if self._fs.isDirectory(self._path(path)):
                self._fs.delete(self._path(path), False)

    def _path(self, path: str) -> Any:
        return self._path_class(self._address.scheme, self._address.authority or self.authority() or None, path)

    def _array_of(self, class_name: str, items: Any) -> Any:
        """Copy items to a Java array of exactly this class. S3A lists a subclass, which Py4J matches to no method."""
        java = self._jvm.java.lang
        array = java.reflect.Array.newInstance(self._conf.getClassByName(class_name), len(items))
        java.System.arraycopy(items, 0, array, 0, len(items))
        return array

    def _behind_mounts(self, path: str) -> Any:
        """Return the path on the file system that really holds it, which decides how to write safely."""
        if not self._fs.getClass().getName().startswith("org.apache.hadoop.fs.viewfs."):
            return self._path(path)
        folder, _, name = path.rpartition("/")
        if self.kind(folder or "/") is None:
            self._fs.mkdirs(self._path(folder))
        return self._fs.resolvePath(self._path(folder or "/")).suffix("/" + name)

    @_java_errors()
    def _creates_atomically(self, target: Any) -> bool:
        """Whether the file system itself refuses all but one of several creators."""
        scheme = target.toUri().getScheme()
        if scheme in _OBJECT_STORES:
            return target.getFileSystem(self._conf).hasPathCapability(target, _CONDITIONAL_CREATE)
        return scheme == "hdfs"

    @_java_errors()
    def _put(self, target: Any, data: Data, replace: bool) -> None:
        fs = target.getFileSystem(self._conf)
        if not replace and self._creates_atomically(target):
            builder = fs.createFile(target).recursive().overwrite(False)
            stream = builder.must(_CONDITIONAL_CREATE, "true").build()
        else:
            stream = fs.create(target, replace)
        # Not closed after a failure, because closing would publish the part written so far.
        _send(data, stream)
        stream.close()

    @_java_errors()
    def _write_and_rename(self, target: Any, data: Data, replace: bool, durable: bool) -> None:
        fs = target.getFileSystem(self._conf)
        temporary = target.getParent().suffix("/" + temporary_name())
        try:
            stream = fs.create(temporary, False)
            try:
                _send(data, stream)
                if durable:
                    stream.hsync()
            finally:
                stream.close()
            self._rename(temporary, target, replace)
        except BaseException:
            with suppress(OSError), _java_errors():
                fs.delete(temporary, False)
            raise

    def _rename(self, source: Any, target: Any, replace: bool) -> None:
        """Rename through FileContext, which on HDFS takes one step whether it overwrites or refuses to."""
        if not self._conf.get(f"fs.AbstractFileSystem.{target.toUri().getScheme()}.impl"):
            self._rename_without_context(source, target, replace)
            return
        rename = getattr(self._hadoop, "Options$Rename")
        options = self._jvm.java.lang.reflect.Array.newInstance(rename.NONE.getDeclaringClass(), 1)
        options[0] = rename.OVERWRITE if replace else rename.NONE
        self._hadoop.FileContext.getFileContext(target.toUri(), self._conf).rename(source, target, options)

    def _rename_without_context(self, source: Any, target: Any, replace: bool) -> None:
        fs = target.getFileSystem(self._conf)
        if fs.isDirectory(target) or (not replace and fs.exists(target)):
            raise OSError("the name is taken")
        if not fs.rename(source, target):
            raise OSError("this file system cannot rename onto that name; choose a path that is not in use")


def _send(data: Data, stream: Any) -> None:
    view = memoryview(data)
    for start in range(0, len(view), _CHUNK):
        stream.write(view[start : start + _CHUNK].tobytes())
