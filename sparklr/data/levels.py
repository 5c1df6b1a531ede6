"""A feature's column as levels. Each value gets one spelling, and only the distinct values are looked at."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.arrays import MISSING, Coded, as_coded, as_floats, as_text, decoded
from sparklr.data.spelling import canonical_levels
from sparklr.errors import InputError

WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,38}(\.0*)?")
NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)


def as_levels(array: pa.Array, name: str, exact: bool, numeric: bool = False) -> Coded:
    """Code a column. ``numeric`` says that it held numbers in training, and ``exact`` keeps format 1's spellings."""
    array = decoded(array)
    if pa.types.is_decimal(array.type) and array.type.scale and not exact:
        # Ids are often kept as decimal(38, 10), and would lose digits on their way through a double.
        array, numeric = array.cast(pa.string()), True
    coded = as_coded(array, name)
    if numeric and not (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        return _respelled(coded, number_levels(coded.levels.to_pylist()))
    return coded if exact else _respelled(coded, canonical_levels(coded.levels))


def _respelled(coded: Coded, levels: pa.Array) -> Coded:
    if levels is coded.levels:
        return coded
    merged = pc.dictionary_encode(levels)
    if len(merged.dictionary) == len(levels):
        return Coded(coded.codes, levels)
    return Coded(merged.indices.to_numpy()[coded.codes], merged.dictionary)


def number_levels(texts: list[str]) -> pa.Array:
    """Spell each text that is a number as that number's level, so that "2.0" and "02" become "2"."""
    levels, fractions = list(texts), {}
    for index, text in enumerate(map(str.strip, texts)):
        if WHOLE_NUMBER.fullmatch(text):
            levels[index] = str(int(text.partition(".")[0]))
        elif NUMBER.fullmatch(text):
            fractions[index] = float(text)
    spelled = as_text(pa.array(list(fractions.values()), pa.float64())).fill_null(MISSING)
    for index, level in zip(fractions, spelled.to_pylist(), strict=True):
        levels[index] = level
    return pa.array(levels, pa.string())


def refuse_other_encodings(levels: pa.Array, what: str) -> None:
    """Refuse text that is not UTF-8, which Spark's strings may hold but a model's levels and classes may not."""
    try:
        levels.validate(full=True)
    except pa.ArrowInvalid:
        raise InputError(
            f"{what} holds text that is not UTF-8. If it is Latin-1, convert it in Spark SQL with "
            "decode(binary(column), 'ISO-8859-1')."
        ) from None


def first_rounded(dtype: type[np.floating]) -> float:
    """Return the size from which two whole numbers can become the same float."""
    return 2.0 ** (np.finfo(dtype).nmant + 1)


def refuse_rounded_ids(array: pa.Array, name: str) -> None:
    """Refuse floats so large that neighbouring ids have become one level."""
    array = decoded(array)
    if not pa.types.is_floating(array.type):
        return
    sizes = np.abs(as_floats(array, name))
    rounded = (sizes >= first_rounded(np.dtype(f"float{array.type.bit_width}").type)) & np.isfinite(sizes)
    if rounded.any():
        raise InputError(
            f"Column {name!r} has levels such as {array[int(rounded.argmax())].as_py():.17g}, too large for its "
            f"{array.type.bit_width}-bit floats to hold every digit. Read it from its source as integers or text; "
            "in pandas, one missing value makes floats of integers unless their dtype is Int64."
        )
