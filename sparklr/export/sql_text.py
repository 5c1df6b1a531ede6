"""Values and names in Spark SQL, spelled so that nothing in them can be read as SQL."""

import math
import re
from collections.abc import Iterable, Sequence

from sparklr.data.classes import Classes
from sparklr.errors import InputError

NAN = "double('NaN')"


def string(text: str) -> str:
    """Hexadecimal where needed, since escapes depend on the session's settings and ``${...}`` has none."""
    if text.isprintable() and not re.search(r"['\\$;]", text):
        return f"'{text}'"
    return f"cast(x'{text.encode().hex()}' as string)"


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def column(name: str) -> str:
    ticked = quoted(name)
    # Spark substitutes variables before it parses, even between backticks.
    return f"identifier({string(ticked)})" if "${" in name else ticked


def double(value: float) -> str:
    return f"{float(value)!r}D" if math.isfinite(value) else f"double('{value}')"


def array(items: Iterable[str]) -> str:
    return f"array({', '.join(items)})"


def total(terms: Sequence[str]) -> str:
    """A balanced sum: Spark's analyser overflows its stack on a long chain."""
    half = len(terms) // 2
    return f"({total(terms[:half])} + {total(terms[half:])})" if half else terms[0]


def let(name: str, value: str, body: str) -> str:
    """``body``, with ``value`` computed once. A lambda is the only way for an expression to name a value."""
    return f"transform(array({value}), {name} -> {body})[0]"


def in_utc(instant: str) -> str:
    return (
        f"timestamp_ntz'1970-01-01 00:00:00' + unix_micros(cast({instant} as timestamp)) * interval '0.000001' second"
    )


def time_text(value: str) -> str:
    """An instant is spelled in UTC, whatever the session's zone."""
    return f"if(typeof({value}) = 'timestamp', string({in_utc(value)}), string({value}))"


def labels(classes: Classes) -> list[str]:
    """Each class, in the label's own type."""
    return [f"cast({string(text)} as {classes.sql_type})" for text in label_texts(classes)]


def label_texts(classes: Classes) -> list[str]:
    if not re.fullmatch(r"\w+( collate \w+|\(\d+(,\d+)?\))?", classes.sql_type):
        raise InputError(f"The model's labels are of type {classes.sql_type!r}, which SQL cannot give.")
    zone = "Z" if classes.sql_type == "timestamp" else ""
    return [text + zone for text in classes.texts]
