"""A folder of scores: whether it may be written, and putting new scores in the place of old ones."""

import ctypes
import json
import os
import re
import shutil
import socket
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from urllib.parse import unquote

from sparklr.errors import InputError
from sparklr.storage.backend import TEMPORARY_PREFIX, temporary_beside, temporary_name
from sparklr.storage.location import Location, StorageError
from sparklr.workflows.replacing import check_replaceable

MARK_FILE = "_sparklr_scores"
SUCCESS_FILE = "_SUCCESS"
_MARK = json.dumps({"format": 1}).encode()
_AT_FDCWD, _EXCHANGE = -100, 2  # of Linux's renameat2
_PART = re.compile(r"\.?part-\d+-[0-9a-f]{8}.*\.parquet(\.crc)?")
_S3_SCHEME = re.compile(r"^s3[an]:")
_OTHER_FORMAT = re.compile(r"(?i)\.(csv|tsv|txt|jsonl?|orc|xlsx?)(\.gz)?$")
_BOOKKEEPING = re.compile(r"\.?(_sparklr_scores|_SUCCESS|_temporary|_started_\d+|_committed_\w+)(\.crc)?|\.DS_Store")


def resolved(place: Location) -> Location:
    return Location(place.address, os.path.realpath(place.path)) if place.is_local else place.qualified()


def check_apart(folder: Location, data: Sequence[Location], model: Location) -> None:
    """Refuse an output that would replace what is being read, or be read as part of it next time."""
    for role, place in [("model", model), *(("data", place) for place in data)]:
        place = resolved(place)
        if _within(place, folder):
            raise InputError(f"The output {folder} would replace the {role}, {place}. Choose another `output`.")
        if role == "data" and (_within(folder, place) or _glob_takes(place, folder)):
            raise InputError(f"The output {folder} is inside the data, {place}. Choose another `output`.")


def _within(inner: Location, outer: Location) -> bool:
    inside, outside = (_S3_SCHEME.sub("s3:", place.uri).rstrip("/") + "/" for place in (inner, outer))
    return inside.startswith(outside)


def _glob_takes(pattern: Location, folder: Location) -> bool:
    """Whether a glob would match the scores' files, or a folder above them."""
    wanted, names = (place.path.rstrip("/").split("/") for place in (pattern, folder / "part-00000.snappy.parquet"))
    same_store = _within(Location(folder.address, "/"), Location(pattern.address, "/"))
    return same_store and len(wanted) <= len(names) and all(map(fnmatchcase, names, wanted))


def check_folder(folder: Location) -> None:
    if _OTHER_FORMAT.search(folder.name):
        raise InputError(f"Scores are a folder of Parquet files, but the name {folder.name!r} says otherwise.")
    folder.check_writable()


def check_output(folder: Location, overwrite: bool) -> None:
    check_folder(folder)
    _check_contents(folder, overwrite)


def check_partitions(table: Location, partitions: Sequence[str], overwrite: bool) -> None:
    """Refuse to replace what may not be, or to add partitions to a folder that is laid out in another way."""
    levels = set()
    for parts in (partition.split("/") for partition in partitions):
        levels |= {("/".join(parts[:depth]), part.partition("=")[0]) for depth, part in enumerate(parts)}
    for above, column in sorted(levels):
        for name in (table / above).list():
            if not (name.startswith((f"{column}=", ".")) or _BOOKKEEPING.fullmatch(name)):
                raise InputError(
                    f"{table / above} holds {name!r}, so it is not a table of scores that is partitioned by "
                    f"{column!r}. Choose another `output`."
                )
    for partition in partitions:
        _check_contents(table / partition, overwrite)


def _check_contents(folder: Location, overwrite: bool) -> None:
    names = folder.list()
    if inner := next((name for name in names if "=" in name and (folder / name).is_dir()), None):
        raise InputError(
            f"{folder} is partitioned by {unquote(inner.partition('=')[0])!r}, and will not be replaced as a whole. "
            "Add that column to `partition_by`, or write elsewhere."
        )
    is_marked = MARK_FILE in names
    for name in names:
        is_ours = is_marked and bool(_PART.fullmatch(name) or _BOOKKEEPING.fullmatch(name))
        check_replaceable(folder / name, "scores", is_ours=is_ours, overwrite=True)
    if any(map(_PART.fullmatch, names)):
        check_replaceable(folder, "scores", is_ours=True, overwrite=overwrite)


def publishing(folder: Location, overwrite: bool) -> AbstractContextManager[Location]:
    """Give a folder to add files to. They become the contents of ``folder`` unless there is an error."""
    return _by_renaming(folder, overwrite) if _can_rename(folder) else _in_place(folder)


@contextmanager
def publishing_partitions(table: Location, partitions: Sequence[str], overwrite: bool) -> Iterator[Location]:
    """Give a folder to write these partitions in. Each then takes its own place, as it would by `publishing`."""
    if not table.is_local:
        with ExitStack() as stack:
            for partition in partitions:
                stack.enter_context(_in_place(table / partition))
            _remove(table / "_temporary")
            yield table
        return
    with _hidden_in(table) as staged:
        yield staged
        written = {os.path.relpath(path, staged.path) for path, _, names in os.walk(staged.path) if names} - {"."}
        if written != set(partitions):
            raise InputError(
                f"Spark's folders differ from the data's partitions, at {min(written ^ set(partitions))!r}. Either "
                "the rows change from one reading to the next, or the JVM needs a UTF-8 locale. Nothing is replaced."
            )
        check_partitions(table, partitions, overwrite)  # again, for whatever was put there in the meantime
        for partition in partitions:
            (staged / partition / MARK_FILE).write(_MARK, replace=True)
            (staged / partition / SUCCESS_FILE).write(b"", replace=True)
        for partition in partitions:
            _swap((staged / partition).path, (table / partition).path)


def _can_rename(folder: Location) -> bool:
    if not folder.is_local or os.path.ismount(folder.path) or folder.path == os.getcwd():
        return False
    return not folder.exists() or os.access(folder.parent.path, os.W_OK)


@contextmanager
def _by_renaming(folder: Location, overwrite: bool) -> Iterator[Location]:
    """Write in a hidden folder beside ``folder``, which then takes its place."""
    with _hidden_in(folder.parent) as staged:
        yield staged
        (staged / SUCCESS_FILE).write(b"", replace=True)
        check_output(folder, overwrite)  # again, for whatever was put there in the meantime
        _swap(staged.path, folder.path)


@contextmanager
def _hidden_in(parent: Location) -> Iterator[Location]:
    """Lend a folder that readers skip.

    It is locked while this process lives, so that later runs can remove those of killed ones. Locks on a shared disk
    may not reach other machines, so its name says which machine can tell.
    """
    suffix = f"-scores-{zlib.crc32(socket.gethostname().encode()):08x}"
    _remove_abandoned(parent, suffix)
    staged = parent / temporary_name()
    with ExitStack() as held:
        try:
            (staged / MARK_FILE).write(_MARK, replace=True)
            # It takes the suffix only once it is locked. Where there are no locks, no other run will remove it.
            with suppress(OSError):
                held.enter_context(_locked(staged.path))
                os.rename(staged.path, staged.path + suffix)
                staged = Location(parent.address, staged.path + suffix)
            yield staged
        finally:
            shutil.rmtree(staged.path, ignore_errors=True)


def _remove_abandoned(parent: Location, suffix: str) -> None:
    with suppress(OSError):
        for name in os.listdir(parent.path):
            if name.startswith(TEMPORARY_PREFIX) and name.endswith(suffix):
                with suppress(OSError), _locked(path := (parent / name).path):
                    shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _locked(path: str) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        import fcntl  # Windows has none, and has already refused to open a folder

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _swap(staged: str, target: str) -> None:
    earlier = temporary_beside(target)
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.copymode(target, staged)
            if _exchanged(staged, target):
                return
            os.rename(target, earlier)
        os.rename(staged, target)
    except OSError as error:
        raise StorageError(f"Cannot replace {target}: {error.strerror}.") from None
    finally:
        if os.path.exists(earlier) and not os.path.exists(target):
            os.rename(earlier, target)
    shutil.rmtree(earlier, ignore_errors=True)


def _exchanged(one: str, other: str) -> bool:
    """Swap two folders in one step, which no kill can divide. Return False where the file system cannot."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return rename is not None and rename(_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _EXCHANGE) == 0


@contextmanager
def _in_place(folder: Location) -> Iterator[Location]:
    """Write new files beside the old ones, where there is no rename. Meanwhile the folder is not marked complete."""
    earlier, success = _parts(folder), folder / SUCCESS_FILE
    was_complete = success.exists()
    (folder / MARK_FILE).write(_MARK, replace=True)
    success.delete()
    # Spark would commit the tasks that a killed job left here as if they were its own.
    _remove(folder / "_temporary")
    try:
        yield folder
    except BaseException:
        for name in _parts(folder) - earlier:
            (folder / name).delete()
        if was_complete:
            success.write(b"", replace=True)
        raise
    for name in earlier:
        (folder / name).delete()
    success.write(b"", replace=True)


def _remove(place: Location) -> None:
    if place.is_local:
        # Links are not followed.
        shutil.rmtree(place.path, ignore_errors=True)
    elif place.is_dir():
        for name in place.list():
            _remove(place / name)
        place.remove_if_empty()
    else:
        place.delete()


def _parts(folder: Location) -> set[str]:
    return set(filter(_PART.fullmatch, folder.list()))
