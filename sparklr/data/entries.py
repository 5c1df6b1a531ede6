"""Columns in which a row has any number of named entries: arrays of text, maps, and the words of a text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from sparklr.data.arrays import as_floats, as_text, decoded, is_missing
from sparklr.data.levels import as_levels, refuse_other_encodings
from sparklr.errors import InputError

# A word is a run of letters, their marks, and digits.
BETWEEN_WORDS = r"[^\p{L}\p{M}\p{N}]+"

# The distinct names, and a matrix (rows, names) of the entries' values, which for levels are 1.
Entries = tuple[pa.Array, csr_array]


def as_entries(array: pa.Array, name: str) -> Entries:
    """Read an array as a set of levels, a map to numbers as those numbers, and another map as levels key=value.

    Whatever is null is no entry. A struct, which is what Arrow makes of Python's dicts, is read as a map.
    """
    kind = array.type
    if pa.types.is_struct(kind):
        fields = [(field.name, values) for field, values in zip(kind, array.flatten(), strict=True)]
        pieces = [_pairs(np.arange(len(array)), pa.repeat(key, len(array)), values, name) for key, values in fields]
        return _joined(len(array), pieces, name)
    if pa.types.is_map(kind):
        array = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    if not isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        if not is_missing(array).all():
            raise InputError(f"Column {name!r} must hold arrays or maps, but is {kind}.")
        return _joined(len(array), [], name)
    rows = np.repeat(np.arange(len(array)), array.value_lengths().fill_null(0).to_numpy())
    if pa.types.is_map(kind):
        keys, values = array.flatten().flatten()
        return _joined(len(array), [_pairs(rows, keys, values, name)], name)
    present = ~is_missing(items := array.flatten())
    return _joined(len(array), [(rows[present], as_text(decoded(items.filter(pa.array(present)))), None)], name)


def as_words(array: pa.Array, name: str) -> Entries:
    """Read a text as the set of its words, in lower case."""
    texts = as_levels(array, name, exact=False)
    refuse_other_encodings(texts.levels, f"Column {name!r}")
    words = pc.split_pattern_regex(pc.utf8_lower(texts.levels), BETWEEN_WORDS)
    names, by_text = as_entries(words, name)
    real = np.flatnonzero(pc.binary_length(names).to_numpy())
    rows = csr_array(by_text[:, real][texts.codes].multiply(~is_missing(array)[:, None]))
    rows.eliminate_zeros()
    return names.take(real), rows


def crossed(first: Entries, second: Entries, separator: str) -> Entries:
    """Pair each entry of a row with each of its entries in the other column."""
    (first_names, left), (second_names, right) = first, second
    rows = np.repeat(np.arange(left.shape[0]), np.diff(left.indptr))
    paired = right[rows]
    own = np.repeat(np.arange(left.nnz), np.diff(paired.indptr))
    pairs, codes = np.unique(left.indices[own] * np.int64(len(second_names)) + paired.indices, return_inverse=True)
    ones, others = np.divmod(pairs, max(len(second_names), 1))
    names = pc.binary_join_element_wise(first_names.take(ones), second_names.take(others), separator)
    return names, csr_array((left.data[own] * paired.data, (rows[own], codes)), (left.shape[0], len(names)))


_Piece = tuple[np.ndarray, pa.Array, np.ndarray | None]  # each entry's row, its name, and its number if it has one


def _pairs(rows: np.ndarray, keys: pa.Array, values: pa.Array, name: str) -> _Piece:
    present = ~is_missing(values := decoded(values))
    keys, values = as_text(decoded(keys)).filter(pa.array(present)), values.filter(pa.array(present))
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        return rows[present], keys, as_floats(values, name)
    return rows[present], pc.binary_join_element_wise(keys, as_text(values), "="), None


def _joined(n_rows: int, pieces: list[_Piece], name: str) -> Entries:
    pieces = [piece for piece in pieces if len(piece[0])]
    if not pieces:
        return pa.array([], pa.string()), csr_array((n_rows, 0))
    coded = as_levels(pa.concat_arrays([names for _, names, _ in pieces]), name, exact=False)
    refuse_other_encodings(coded.levels, f"Column {name!r}")
    rows = np.concatenate([rows for rows, _, _ in pieces])
    values = np.concatenate([np.ones(len(own)) if numbers is None else numbers for own, _, numbers in pieces])
    matrix = csr_array((values, (rows, coded.codes)), (n_rows, len(coded.levels)))
    if all(numbers is None for _, _, numbers in pieces):
        matrix.data[:] = 1  # a level that a row repeats counts once
    return coded.levels, matrix
