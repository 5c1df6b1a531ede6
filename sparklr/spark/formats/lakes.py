"""Delta, Iceberg and Hudi tables. Their raw files include deleted and rewritten rows, so only their logs will do."""

import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from sparklr.errors import InputError
from sparklr.spark.formats.source import Source
from sparklr.spark.parquet.delta import read_delta
from sparklr.spark.parquet.frames import Scan
from sparklr.spark.parquet.listing import beyond_spark
from sparklr.storage.location import Location, locate

# v3, 00003-UUID or a bare UUID. Other programs' files end in .metadata.json too.
_ICEBERG_VERSION = re.compile(r"(^|/)(v\d+|\d{5,}-[^/]*|[\da-f-]{36})(\.gz)?\.metadata\.json(\.gz)?$")
_REMOTE_PARTITIONS = 64  # each look costs several requests, and a table may have thousands of partitions


@dataclass(frozen=True)
class Lake:
    kind: str
    root: Location

    @property
    def title(self) -> str:
        return self.kind.capitalize()


def lake_at(source: Source) -> Lake | None:
    """Return the table whose own folder this is. A path that leads into such a table is refused."""
    # A table may have no files, or none in its own folder.
    if source.location and (kind := _kind_of(source, source.location)):
        return Lake(kind, source.location)
    lake = _lake_above(source, [source.first_file])
    if lake and (source.location or not str(lake.root).endswith(source.name.rstrip("/"))):
        raise _inside(source, lake)
    return lake


def refuse_lake_files(source: Source, files: Iterable[Location]) -> None:
    """A glob, a subfolder or a link may bring in such files after the first."""
    if lake := _lake_above(source, files):
        raise _inside(source, lake)


def read_lake(source: Source, lake: Lake) -> Scan:
    if not beyond_spark(source.spark, lake.root):
        try:
            frame = source.spark.read.format(lake.kind).load(lake.root.uri)
            _ = frame.schema
            return Scan(frame, [], None)
        except Exception as error:
            if not re.search("DATA_SOURCE_NOT_FOUND|Failed to find (the )?data source", str(error)):
                raise
    if lake.kind == "delta" and source.on_driver:
        return read_delta(source.spark, lake.root)
    raise InputError(
        f"{source.name} is a {lake.title} table, and this Spark has no {lake.title} reader. "
        "Add it with spark-submit --packages, or export the table to Parquet."
    )


def _inside(source: Source, lake: Lake) -> InputError:
    return InputError(
        f"{source.name} reads files of the {lake.title} table {lake.root}, which may hold deleted rows. "
        "Give the table's own folder or name, and choose rows with `where`."
    )


def _lake_above(source: Source, files: Iterable[Location]) -> Lake | None:
    folders = [folder for folder in _folders_above(files) if folder not in source.plain_folders]
    remote = not (source.on_driver and all(folder.is_local for folder in folders))
    if remote:
        partitions = [folder for folder in folders if "=" in folder.name]
        folders = [folder for folder in folders if "=" not in folder.name]
        folders += partitions[:: len(partitions) // _REMOTE_PARTITIONS + 1]
    with ThreadPoolExecutor(16) as pool:
        kinds = list((pool.map if remote else map)(lambda folder: _kind_of(source, folder), folders))
    lake = next((Lake(kind, folder) for kind, folder in zip(kinds, folders, strict=True) if kind), None)
    if lake is None:
        source.plain_folders.update(folders)
    return lake


def _folders_above(files: Iterable[Location]) -> list[Location]:
    """List every folder that holds one of the files, up to the root, by the path given and by where its links lead."""
    folders: dict[Location, None] = {}

    def climb(folder: Location) -> None:
        while folder not in folders:
            folders[folder] = None
            if folder.is_local and os.path.islink(folder.path):
                climb(locate(os.path.realpath(folder.path)))
            folder = folder.parent

    for file in files:
        climb(file.parent)
        if file.is_local and os.path.islink(file.path):
            climb(locate(os.path.realpath(file.path)).parent)
    return list(folders)


def _kind_of(source: Source, folder: Location) -> str | None:
    if source.exists(folder / "_delta_log"):
        return "delta"
    if source.exists(folder / ".hoodie"):
        return "hudi"
    return "iceberg" if any(map(_ICEBERG_VERSION.search, source.names(folder / "metadata"))) else None
