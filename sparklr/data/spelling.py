"""The one spelling of text that looks the same however it was typed: composed Unicode, with ordinary spaces."""

import unicodedata

import numpy as np
import pyarrow as pa

NO_BREAK_SPACES = "\u00a0\u202f\u2007"
_TO_SPACES = str.maketrans(NO_BREAK_SPACES, " " * len(NO_BREAK_SPACES))


def canonical(text: str) -> str:
    """Return ``text`` in NFC. A no-break space becomes a space, or is dropped if it only pads an end."""
    return unicodedata.normalize("NFC", text.strip(NO_BREAK_SPACES).translate(_TO_SPACES))


def canonical_levels(levels: pa.Array) -> pa.Array:
    """Return each of ``levels``, which has no nulls, in its canonical spelling. If none changes, it is ``levels``."""
    content = levels.buffers()[2]
    if not content or np.frombuffer(content, np.uint8).max() < 0x80:
        return levels
    # Every piece of a text in NFC is in NFC, so one test covers all the levels.
    joined = content.to_pybytes().decode(errors="replace")
    if unicodedata.is_normalized("NFC", joined) and not any(space in joined for space in NO_BREAK_SPACES):
        return levels
    # Spark's strings may hold bytes that are not UTF-8, and those are kept.
    texts = (level.decode(errors="surrogateescape") for level in levels.view(pa.binary()).to_pylist())
    return pa.array([canonical(text).encode(errors="surrogateescape") for text in texts], pa.binary()).view(pa.string())
