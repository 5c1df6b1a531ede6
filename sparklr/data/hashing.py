"""Vectorised 64-bit hashes. Saved models and holdouts depend on ``hash_text``: it must never change."""

import zlib
from functools import cache
from operator import mul

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from sparklr.linalg.column_blocks import Dense, Sparse, with_values

WORD = 1 << 64
# SplitMix64 adds INCREMENT, then twice folds the word by a shift and multiplies it, and folds it once more.
INCREMENT, ROUNDS, LAST_SHIFT = 0x9E3779B97F4A7C15, ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)), 31


def mix(words: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: every bit of the result depends on every bit of the word."""
    mixed = words.astype(np.uint64) + np.uint64(INCREMENT)
    for shift, factor in ROUNDS:
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(LAST_SHIFT)
    return mixed


def hash_text(texts: pa.Array, salt: str = "") -> np.ndarray:
    """``mix(crc32(salt) + Σ (byte + 1) · (mix(position) | 1))`` over each string's UTF-8 bytes."""
    if not len(texts):
        return np.zeros(0, np.uint64)
    _, offset_buffer, byte_buffer = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    content = np.frombuffer(byte_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    starts, lengths = offsets - offsets[0], np.diff(offsets)
    position = np.arange(len(content), dtype=np.int32) - np.repeat(starts[:-1], lengths)
    table = csr_array((content + np.uint64(1), position, starts), shape=(len(texts), lengths.max() + 1))
    return mix(table @ _factors(np.arange(table.shape[1])) + np.uint64(zlib.crc32(salt.encode())))


def hash_one(text: str, salt_crc: int) -> int:
    """`hash_text` of a single text, without the cost of making arrays."""
    content = text.encode()
    factors = byte_factors(1 << len(content).bit_length())
    word = (salt_crc + sum(map(mul, content, factors)) + sum(factors[: len(content)]) + INCREMENT) % WORD
    for shift, factor in ROUNDS:
        word = (word ^ word >> shift) * factor % WORD
    return word ^ word >> LAST_SHIFT


@cache
def byte_factors(count: int) -> list[int]:
    """Return what `hash_text` multiplies a text's first bytes by."""
    return _factors(np.arange(count)).tolist()


def hash_rows(part: Dense | Sparse, names: pa.Array | None = None) -> np.ndarray:
    """A hash of each row's values, the same whether the row is stored dense or sparse."""
    factors = _factors(part.columns if names is None else hash_text(names))
    if isinstance(part, Sparse):
        return with_values(part.matrix, _folded(part.matrix.data)) @ factors
    return np.einsum("ij,j->i", _folded(part.matrix), factors)


def _factors(positions: np.ndarray) -> np.ndarray:
    return mix(positions) | np.uint64(1)


def _folded(values: np.ndarray) -> np.ndarray:
    # Round numbers differ only in their top bits, which a product would push out of the word.
    words = values.view(np.uint64)
    folded = words >> np.uint64(32)
    folded ^= words
    return folded
