"""The error that users can act on, and the wording its messages share."""

import difflib
import json
from collections.abc import Iterable


class InputError(ValueError):
    """Bad settings or data. The message names the cause; the command line exits with code 2."""


def interrupt_behind(error: BaseException | None) -> KeyboardInterrupt | None:
    """An interrupted call to the JVM can break the next one, whose error then hides the interrupt."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names, so that a message stays short however many there are."""
    items = list(names)
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def keyword(name: str, value: object) -> str:
    """A setting with a value, as Python takes it. The command line restates what is in backticks as its flag."""
    return f"`{name}={value if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)}`"


def type_name(value: object) -> str:
    """With its library, since pandas and Spark both have a DataFrame."""
    library = type(value).__module__.partition(".")[0]
    return type(value).__name__ if library == "builtins" else f"a {library} {type(value).__name__}"
