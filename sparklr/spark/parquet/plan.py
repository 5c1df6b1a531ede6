"""Dividing Parquet files among a few large tasks."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparklr.spark.parquet.files import Extent, NotDirect, open_file

# A piece is cached whole or not at all, so this is how finely a scratch budget can be filled.
_PIECE_BYTES = 128 << 20
Piece = list[Extent]


def plan(files: Sequence[Extent], tasks_for: Callable[[int], int]) -> list[list[Piece]]:
    """Return the pieces of each task, in file order. ``tasks_for`` turns a size in bytes into a number of tasks."""
    try:
        with pool_for(files) as pool:
            # Spark skips files of no bytes.
            files = [file for file in pool.map(_sized, sorted(files, key=lambda file: file.uri)) if file.size]
            total = sum(file.size for file in files)
            n_tasks = tasks_for(total)
            # Footers are only read here for files too large to be shared out evenly as they are.
            coarse = min(_PIECE_BYTES, total / (8 * n_tasks))
            parts = pool.map(lambda file: _row_groups(file) if file.size > coarse else [file], files)
            extents = [extent for part in parts for extent in part]
    except (OSError, pa.ArrowException) as error:
        raise NotDirect(type(error).__name__) from None
    if not extents:
        raise NotDirect("there are no rows to read")
    return [
        [_joined(piece) for piece in _even(split, -(-sum(extent.size for extent in split) // _PIECE_BYTES))]
        for split in _even(extents, n_tasks)
    ]


def pool_for(files: Sequence[Extent]) -> ThreadPoolExecutor:
    """Return a pool to read the files' metadata with, which has many threads if the files are remote."""
    return ThreadPoolExecutor(16 if files and not files[0].uri.startswith("file:") else 1)


def _sized(file: Extent) -> Extent:
    return file if file.size else replace(file, size=file.current_stamp()[0])


def _row_groups(file: Extent) -> list[Extent]:
    if file.row_groups is not None:
        return [file]
    with open_file(file) as opened:
        rows = [opened.metadata.row_group(index).num_rows for index in range(opened.num_row_groups)]
    total = sum(rows)
    shares = [
        replace(file, row_groups=(index,), size=file.size * count // total + 1)
        for index, count in enumerate(rows)
        if count
    ]
    return shares or [file]


def _even(extents: list[Extent], count: int) -> list[list[Extent]]:
    """Cut into at most ``count`` runs of about equal size."""
    sizes = np.array([extent.size + 1 for extent in extents], float)
    owners = ((np.cumsum(sizes) - sizes / 2) * max(count, 1) // sizes.sum()).astype(int)
    return [
        [extents[index] for index in run]
        for run in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(owners)) + 1)
    ]


def _joined(extents: list[Extent]) -> Piece:
    joined: Piece = []
    for extent in extents:
        if joined and joined[-1].uri == extent.uri:
            last = joined.pop()
            groups = (*(last.row_groups or ()), *(extent.row_groups or ()))
            extent = replace(
                extent, row_groups=groups, size=last.size + extent.size, subsets=last.subsets + extent.subsets
            )
        joined.append(extent)
    return joined
