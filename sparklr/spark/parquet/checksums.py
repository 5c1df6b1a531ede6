"""Checking a local file against the hidden `.crc` file that Hadoop, and so Spark, writes beside it.

That file holds a CRC-32 of each chunk of 512 bytes. Computing them one by one would take as long as decoding the
file. But a CRC is affine: the XOR of an odd number of chunks has the XOR of their CRCs. So chunks are folded into a
few hundred lanes, at the speed of memory, and only the lanes are checked. Damage goes unseen only if it recurs,
bit for bit, in the same lane.
"""

import os
import zlib
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

_MAGIC, _HEADER = b"crc\0", 8
_LANES = 509  # a prime, so that damage which recurs at a power of two falls in different lanes


def checksum_file(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.crc")


def verify(path: str, spans: Iterable[tuple[int, int]]) -> bool | None:
    """Return whether the bytes in these (start, end) spans are as they were written, or None without checksums."""
    try:
        with open(checksum_file(path), "rb") as file:
            stored = file.read()
    except FileNotFoundError:
        return None
    chunk = int.from_bytes(stored[4:_HEADER])
    if not stored.startswith(_MAGIC) or not 0 < chunk <= 1 << 16:
        return None
    sums = np.frombuffer(stored, ">u4", (len(stored) - _HEADER) // 4, _HEADER)
    with open(path, "rb") as file:
        n_whole, rest = divmod(os.fstat(file.fileno()).st_size, chunk)
        if len(sums) != n_whole + bool(rest):
            return False
        if rest and zlib.crc32(os.pread(file.fileno(), rest, n_whole * chunk)) != sums[-1]:
            return False
        return _folds_agree(file, chunk, sums, _chunk_runs(spans, chunk, n_whole))


def _chunk_runs(spans: Iterable[tuple[int, int]], chunk: int, n_chunks: int) -> Iterator[range]:
    """Yield the chunks that the spans touch, each once."""
    first = last = 0
    for start, end in sorted(spans):
        if start // chunk > last:
            yield range(first, last)
            first = start // chunk
        last = max(last, min(-(-end // chunk), n_chunks))
    yield range(first, last)


def _folds_agree(file: BinaryIO, chunk: int, sums: np.ndarray, runs: Iterable[range]) -> bool:
    lanes, buffer = np.zeros((_LANES, chunk), np.uint8), np.empty((_LANES, chunk), np.uint8)
    # With the CRC of zeros taken out of each CRC, what is left is linear, for even counts too.
    zero, expected, used = np.uint32(zlib.crc32(bytes(chunk))), np.zeros(_LANES, np.uint32), 0
    for run in runs:
        file.seek(run.start * chunk)
        for first in run[::_LANES]:
            count = min(_LANES, run.stop - first)
            file.readinto(buffer[:count])  # type: ignore[attr-defined]
            lanes[:count] ^= buffer[:count]
            expected[:count] ^= sums[first : first + count] ^ zero
            used = max(used, count)
    return list(map(zlib.crc32, lanes[:used])) == (expected[:used] ^ zero).tolist()
