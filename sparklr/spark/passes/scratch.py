"""Packed blocks on an executor's disk. They are only a cache: any of it may vanish, or never fit.

A run that is killed together with its JVM leaves its folder behind, so each new run sweeps away such orphans.
"""

import mmap
import os
import pickle
import re
import shutil
import socket
import struct
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

OWNER = ".owner"
_SCRATCH = re.compile(r"sparklr-[0-9a-f]{32}(\.[0-9a-f]{32})?")
_SPARKS_OWN = re.compile(r"(blockmgr|executor|spark)-[0-9a-f-]{36}")
_PLACES = ("sparklr-*", "blockmgr-*/sparklr-*", "spark-*/executor-*/blockmgr-*/sparklr-*")
_IDLE_SECONDS = 24 * 3600  # every pass touches its folder
# A file ends with where its index starts and with its own length, which shows up any truncation.
_TRAILER = struct.Struct("<QQ")
_ALIGNMENT = 64
_CHECK_EVERY = 64 << 20
# Per block: its pickle, less the arrays; where they start and end in the file; each one's start and length.
_Entry = tuple[bytes, int, int, list[tuple[int, int]]]


@dataclass(frozen=True)
class Scratch:
    """One run's private folder on whichever executor this is."""

    run: str
    budget: int | None  # bytes per executor; None is up to half of the free space

    @property
    def folder(self) -> Path:
        # Spark removes these directories when the application ends, even if we never get the chance.
        root = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or tempfile.gettempdir()
        return Path(root) / f"sparklr-{self.run}"

    @property
    def place(self) -> str:
        return f"{socket.gethostname()}:{self.folder}"

    def prepare(self) -> bool:
        """Make the folder. That happens only as a task starts, so a running task cannot undo ``remove``."""
        if self.budget == 0:
            return False
        try:
            self.folder.mkdir(mode=0o700)
        except FileExistsError:
            with suppress(OSError):
                os.utime(self.folder)
        except OSError:
            return False
        else:
            with suppress(OSError):
                claim(self.folder)
            sweep([self.folder.parent])
        return True

    def read(self, key: str) -> Iterator[Any] | None:
        """Return the blocks kept under ``key``, or None if they are not all there."""
        try:
            file = (self.folder / key).open("rb", buffering=0)
        except OSError:
            return None
        if (index := _index(file)) is not None:
            return _mapped(file, index)
        file.close()
        (self.folder / key).unlink(missing_ok=True)
        return None

    def keeping(self, key: str, blocks: Iterable[Any]) -> Iterator[Any]:
        """Pass the blocks on, and keep them under ``key`` if there is room for them all."""
        remaining, full = iter(blocks), self.folder / "full"
        if self.budget != 0 and not full.exists():
            writer = _Writer(self)
            try:
                for block in remaining:
                    if not writer.add(block):
                        remaining = chain([block], remaining)
                        # Later passes should not write, and then abandon, the same blocks again.
                        with suppress(OSError):
                            full.touch()
                        break
                    yield block
                else:
                    writer.publish(key)
            finally:
                writer.discard()
        yield from remaining

    def room(self) -> int:
        used = 0
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                used += entry.stat().st_size
        free = shutil.disk_usage(self.folder).free
        return (free - used) // 2 if self.budget is None else min(self.budget - used, free)

    def remove(self) -> str:
        # Renamed first, or a running task could add a file to the folder as it is being emptied.
        doomed = self.folder.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            self.folder.rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)
        return self.place


class _Writer:
    """Space is claimed by growing the file first, so that tasks on one executor see each other's claims."""

    def __init__(self, scratch: Scratch) -> None:
        self.scratch = scratch
        self.path = scratch.folder / f"writing-{uuid.uuid4().hex}"
        self.file: BinaryIO | None = None
        self.index: list[_Entry] = []
        self.end = self.claimed = 0

    def add(self, block: Any) -> bool:
        buffers: list[pickle.PickleBuffer] = []
        skeleton = pickle.dumps(block, 5, buffer_callback=buffers.append)
        views, spans, length = [buffer.raw() for buffer in buffers], [], 0
        for view in views:
            spans.append((length, len(view)))
            length += _rounded(len(view), _ALIGNMENT)
        start = _rounded(self.end, mmap.ALLOCATIONGRANULARITY)
        try:
            file = self._opened()
            if not self._claim(file, start + length + _ALIGNMENT):
                return False
            for view, (offset, _) in zip(views, spans, strict=True):
                file.seek(start + offset)
                file.write(view)
        except OSError:
            return False
        self.end = start + length + _ALIGNMENT
        self.index.append((skeleton, start, self.end, spans))
        return True

    def publish(self, key: str) -> None:
        index = pickle.dumps(self.index)
        with suppress(OSError):
            file = self._opened()
            file.truncate(self.end)
            file.seek(self.end)
            file.write(index + _TRAILER.pack(self.end, self.end + len(index) + _TRAILER.size))
            file.close()
            self.path.rename(self.path.with_name(key))

    def discard(self) -> None:
        with suppress(OSError):
            self.path.unlink()
        with suppress(OSError):
            if self.file is not None:
                self.file.close()

    def _opened(self) -> BinaryIO:
        if self.file is None:
            self.file = self.path.open("wb")
        return self.file

    def _claim(self, file: BinaryIO, end: int) -> bool:
        if end > self.claimed:
            self.claimed = max(end, self.claimed + min(_CHECK_EVERY, self.scratch.room() // 16))
            file.truncate(self.claimed)
            return self.scratch.room() >= 0
        return True


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _index(file: BinaryIO) -> list[_Entry] | None:
    size = os.fstat(file.fileno()).st_size
    if size < _TRAILER.size:
        return None
    start, length = _TRAILER.unpack(os.pread(file.fileno(), _TRAILER.size, size - _TRAILER.size))
    return pickle.loads(os.pread(file.fileno(), size - start, start)) if length == size else None


def _mapped(file: BinaryIO, index: list[_Entry]) -> Iterator[Any]:
    # One block is mapped at a time, since a limit on a worker's memory is a limit on its address space.
    flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
    with file:
        for skeleton, start, end, spans in index:
            window = memoryview(mmap.mmap(file.fileno(), end - start, flags, mmap.PROT_READ, offset=start))
            yield pickle.loads(skeleton, buffers=[window[offset : offset + size] for offset, size in spans])


def claim(folder: Path) -> None:
    """Record this worker's parent, PySpark's daemon, which ends when its executor does."""
    parent = os.getppid()
    (folder / OWNER).write_text(f"{_machine()}\n{parent}\n{_start_time(parent)}\n")


def sweep(roots: Iterable[Path]) -> None:
    """Remove orphans under ``roots``, which are Spark's local directories, or folders that Spark has made in them."""
    for root in set(map(_top, roots)):
        with suppress(OSError):
            for folder in [folder for place in _PLACES for folder in root.glob(place)]:
                if _SCRATCH.fullmatch(folder.name) and _is_orphan(folder):
                    shutil.rmtree(folder, ignore_errors=True)


def _top(folder: Path) -> Path:
    while _SPARKS_OWN.fullmatch(folder.name):
        folder = folder.parent
    return folder


def _is_orphan(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        status = folder.lstat()
        if status.st_uid != os.getuid():
            return False
        if time.time() - status.st_mtime > _IDLE_SECONDS:
            return True
        machine, pid, started, _ = (folder / OWNER).read_text().split("\n")
        return machine == _machine() and _start_time(int(pid)) != started
    return False


def _machine() -> str:
    """Containers may share a disk and a host name, yet number their processes apart."""
    try:
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _start_time(pid: int) -> str | None:
    """Return the start time, which tells a process from a later one with its number, or None if it has ended."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return None
    except PermissionError:
        pass
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:  # not Linux
        return ""
    return None if state == "Z" else fields[18]
