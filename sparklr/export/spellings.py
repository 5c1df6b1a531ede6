"""The other ways to spell a level, listed for engines that cannot put text in Unicode's composed form."""

import math
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import permutations, product

from sparklr.data.spelling import NO_BREAK_SPACES, canonical

# These are the only characters beyond ASCII that are equivalent to ones within it.
ASCII_TWINS = {"\u212a": "K", "\u037e": ";", "\u1fef": "`"}
# Beyond this many levels, only the composed and the decomposed spelling of each is listed.
FULLY_SPELLED = 1_000
_MOST_SPELLINGS = 32
_MOST_REORDERED = 4
_LAST_DECOMPOSABLE = 0x2FA1D


def all_spellings(level: str) -> list[str] | None:
    """Return ``level``, and then every canonically equivalent text. Return None if those are too many."""
    if level.isascii():
        return [level]
    clusters = _clusters(level)
    if max(map(len, map(_decomposed, clusters))) > 1 + _MOST_REORDERED:
        return None
    choices = list(map(_cluster_spellings, clusters))
    return list(map("".join, product(*choices))) if math.prod(map(len, choices)) <= _MOST_SPELLINGS else None


def usual_spellings(level: str) -> list[str]:
    """Return ``level``, and then its fully decomposed form if that differs."""
    return list(dict.fromkeys([level, _decomposed(level)]))


def spellings(level: str) -> list[str]:
    return all_spellings(level) or usual_spellings(level)


def listed_spellings(levels: list[str]) -> list[tuple[int, str]]:
    """Return each level with its place, and then their other spellings, which few rows will be compared with."""
    spell = spellings if len(levels) <= FULLY_SPELLED else usual_spellings
    return [*enumerate(levels), *((place, other) for place, level in enumerate(levels) for other in spell(level)[1:])]


@cache
def compositions() -> tuple[dict[str, str], dict[str, str]]:
    """Return the pairs of characters that compose into one, and the single ones that become another, but for Hangul."""
    pairs, singles = {}, {}
    for letter in map(chr, range(0xC0, _LAST_DECOMPOSABLE + 1)):
        if (parts := unicodedata.decomposition(letter)) and not parts.startswith("<"):
            composed = unicodedata.normalize("NFC", letter)
            if composed == letter:
                pairs["".join(chr(int(part, 16)) for part in parts.split())] = letter
            elif len(composed) == 1:
                singles[letter] = composed
    return pairs, singles


def with_no_break_spaces(level: str) -> list[str]:
    """Return the likely places of a no-break space: for every space, for any one of them, or at an end."""
    found, space = [], NO_BREAK_SPACES[0]
    for text in usual_spellings(level):
        found += [text + space, space + text, *(text.replace(" ", other) for other in NO_BREAK_SPACES)]
        places = [index for index, letter in enumerate(text) if letter == " "][:_MOST_SPELLINGS]
        found += [text[:index] + space + text[index + 1 :] for index in places]
    return [text for text in dict.fromkeys(found) if canonical(text) == level]


def _decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)


def _clusters(text: str) -> list[str]:
    """Split text before each letter, so that marks stay with the letter that they are on."""
    clusters: list[str] = []
    for letter in text:
        if clusters and unicodedata.category(letter).startswith("M"):
            clusters[-1] += letter
        else:
            clusters.append(letter)
    return clusters


@lru_cache(maxsize=1 << 14)
def _cluster_spellings(cluster: str) -> tuple[str, ...]:
    if cluster.isascii():
        return (cluster,)
    parts = _decomposed(cluster)
    # Marks on different sides of a letter may come in any order.
    orders = {parts[0] + "".join(marks) for marks in permutations(parts[1:])}
    found = {text for order in orders for text in _compositions(order) if _decomposed(text) == parts}
    return (cluster, *sorted(found - {cluster}))


def _compositions(parts: str) -> Iterator[str]:
    """Yield each way to write runs of ``parts`` as single characters."""
    if not parts:
        yield ""
    for length in range(1, len(parts) + 1):
        for head in [parts[0]] * (length == 1) + _precomposed().get(_decomposed(parts[:length]), []):
            yield from (head + tail for tail in _compositions(parts[length:]))


@cache
def _precomposed() -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for letter in map(chr, range(0xC0, _LAST_DECOMPOSABLE + 1)):
        if (parts := _decomposed(letter)) != letter and letter not in ASCII_TWINS:
            table.setdefault(parts, []).append(letter)
    return table
