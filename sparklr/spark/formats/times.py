"""Dates and times in their common spellings. This runs in tasks."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

UTC = pa.timestamp("us", "UTC")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    "|(?:nov|dec)(?:ember)?"
)
_DAY, _MONTH, _YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>[12]\d{3})"
_NAMED, _NTH = rf"(?P<month>{_NAME})\.?", rf"{_DAY}(?:st|nd|rd|th|\.)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = (
    r"(?:(?:[t:]|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?:[ \x{202f}]?(?P<half>[ap])m)?"
    r" ?(?:z|utc|gmt|(?P<sign>[+-])(?P<zone_hours>\d\d)(?::?(?P<zone_minutes>\d\d))?)?)?"
)
_CLEAR = (
    rf"(?P<year>\d{{4}})-{_MONTH}-{_DAY}",
    rf"{_YEAR}[/.]{_MONTH}[/.]{_DAY}",
    rf"{_YEAR}[-/ ]{_NAMED}[-/ ]{_DAY}",
    rf"{_WEEKDAY}{_NTH}[-/ ]?{_NAMED},?[-/ ]?{_YEAR}",
    rf"{_WEEKDAY}{_NAMED}[-/ ]{_NTH},?[-/ ]{_YEAR}",
)
_ORDERED = {True: rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}", False: rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}"}

# These patterns match a spelling, whether or not the calendar has that day.
YEAR_LAST = rf"(?i:{_ORDERED[True]}{_CLOCK})"
ANY_DATE = rf"(?i:(?:{'|'.join([*_CLEAR, _ORDERED[True]])}){_CLOCK})"
SHORT_YEAR = rf"(?i:(?:\d\d?/\d\d?/|[0-3]\d[-.][0-3]\d[-.]|\d\d?[- ]?(?:{_NAME})[- ]?)\d\d{_CLOCK})"


def parse_times(cells: pa.Array, day_first: bool) -> pa.Array:
    """Return the time that each cell spells, in UTC unless it has an offset, or null if there is no such time."""
    for iso in (pa.timestamp("us"), UTC):
        # A cast that fails is slow, so a few cells try it first.
        with suppress(pa.ArrowInvalid):
            cells[:8].cast(iso)
            return cells.cast(iso).cast(UTC)
    coded = cells.dictionary_encode()
    times = pa.nulls(len(coded.dictionary), UTC)
    for layout in (*_CLEAR, _ORDERED[day_first]):
        if times.null_count:
            times = pc.coalesce(times, _assemble(pc.extract_regex(coded.dictionary, f"(?i)^{layout}{_CLOCK}$")))
    return times.take(coded.indices)


def _assemble(parts: pa.StructArray) -> pa.Array:
    """Build times from their parts. Arrow's `strptime` would put 31 February in March, and reads no fractions."""
    text = {field.name: pc.utf8_lower(pc.struct_field(parts, field.name).fill_null("")) for field in parts.type}
    named = pc.index_in(pc.utf8_slice_codeunits(text["month"], 0, 3), pa.array(_MONTHS))
    text["month"] = pc.coalesce(pc.add(named, 1).cast(pa.string()), text["month"])
    text["fraction"] = pc.utf8_slice_codeunits(pc.utf8_rpad(text["fraction"], 6, "0"), 0, 6)
    half, sign = (text.pop(name).to_numpy(zero_copy_only=False) for name in ("half", "sign"))
    n = {name: pc.utf8_lpad(digits, 1, "0").cast(pa.int64()).to_numpy() for name, digits in text.items()}

    month = ((n["year"] - 1970) * 12 + n["month"] - 1).astype("datetime64[M]")
    day = month.astype("datetime64[D]") + (n["day"] - 1)
    valid = (n["month"] >= 1) & (n["month"] <= 12) & (day.astype("datetime64[M]") == month)
    valid &= (n["hour"] <= np.where(half == "", 23, 12)) & (n["minute"] < 60) & (n["second"] < 60)
    hour = np.where(half == "", n["hour"], n["hour"] % 12 + 12 * (half == "p"))
    offset = np.where(sign == "-", -1, 1) * (60 * n["zone_hours"] + n["zone_minutes"])
    seconds = ((day.astype(np.int64) * 24 + hour) * 60 + n["minute"] - offset) * 60 + n["second"]
    return pa.array(seconds * 10**6 + n["fraction"], UTC, mask=~valid)
