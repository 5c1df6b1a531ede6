"""The guard against overwriting, and putting a model, an export or scores in the place of earlier ones."""

from collections.abc import Mapping
from contextlib import suppress

from sparklr.errors import InputError
from sparklr.storage.backend import Data, temporary_name
from sparklr.storage.location import Location, StorageError


def check_replaceable(target: Location, what: str, *, is_ours: bool, overwrite: bool) -> None:
    """Refuse to replace an existing ``target``, unless sparklr wrote it as ``what`` and the user allows that."""
    if not is_ours:
        raise InputError(
            f"{target} was not written by sparklr as {what}, or is damaged, and will not be replaced. "
            "Move it, or write elsewhere."
        )
    if not overwrite:
        raise _taken(target, what)


def _taken(target: Location, what: str) -> InputError:
    return InputError(f"{target} already holds {what}. Pass `overwrite=True` to replace that.")


def write_together(folder: Location, files: Mapping[str, Data], what: str, replace: bool) -> None:
    """Write files that only make sense together, in order. If one cannot be written, the earlier set stays.

    Without ``replace``, refuse if another process has written the first of them since it was checked.
    """
    (first, content), *others = files.items()
    earlier = None
    with suppress(FileNotFoundError):
        earlier = (folder / first).read_bytes() if replace and others else None
    # File systems have no step that swaps several files. Spare copies hold the room that the others need, so
    # that a full disk is met before anything is replaced.
    spares = [folder / temporary_name() for _ in others]
    try:
        for spare, (name, other) in zip(spares, others, strict=True):
            try:
                spare.write(other, replace=True)
            except StorageError as error:
                raise StorageError(str(error).replace(spare.name, name)) from None
        (folder / first).write(content, replace=replace)
    except FileExistsError:
        raise _taken(folder / first, what) from None
    finally:
        for spare in spares:
            spare.delete()
    try:
        for name, other in others:
            (folder / name).write(other, replace=True)
    except BaseException:
        _undo(folder, first, earlier, [name for name, _ in others])
        raise


def _undo(folder: Location, first: str, earlier: bytes | None, others: list[str]) -> None:
    """Put the first file back or, failing that, remove the others, which no longer describe it."""
    if earlier is not None:
        with suppress(OSError):
            (folder / first).write(earlier, replace=True)
            return
    for name in others:
        (folder / name).delete()
