"""Standard error: log lines, and a live progress line when it is a terminal."""

import io
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sparklr.cli.flags import with_flags
from sparklr.storage.location import redact

_PROGRESS = "sparklr.progress"


def say(text: str) -> None:
    _console.clear()
    sys.stderr.write(f"{text}\n")
    sys.stderr.flush()


class JvmStderr(io.TextIOBase):
    """spark-submit pours both of Python's streams into its standard output, but keeps its own apart."""

    def write(self, text: str) -> int:
        # Click tells a binary stream by whether it takes bytes.
        data = str.encode(text, errors="replace")
        with suppress(Exception):  # the JVM has gone, and with it whoever was listening
            from sparklr.spark.compat import write_to_jvm_stderr

            if not write_to_jvm_stderr(data):
                os.write(2, data)
        return len(text)


class _Console(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._status: Any = None
        self._lines, self._shown_at = 0, 0.0

    def emit(self, record: logging.LogRecord) -> None:
        text = ("Warning: " if record.levelno >= logging.WARNING else "") + with_flags(redact(record.getMessage()))
        if record.name != _PROGRESS:
            say(text)
        elif sys.stderr.isatty():
            self._live(text)
        elif self._lines < 20 or time.monotonic() - self._shown_at > 1:
            self._lines, self._shown_at = self._lines + 1, time.monotonic()
            say(text)

    def _live(self, text: str) -> None:
        from rich.console import Console
        from rich.status import Status

        if self._status is None:
            self._status = Status(text, console=Console(stderr=True))
            self._status.start()
        self._status.update(text)

    def restart(self) -> None:
        self._lines = 0

    def clear(self) -> None:
        if self._status is not None:
            self._status.stop()
            self._status = None


_console = _Console()
clear_progress = _console.clear


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    logger = logging.getLogger("sparklr")
    level, propagate = logger.level, logger.propagate
    _console.restart()
    logger.addHandler(_console)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        clear_progress()
        logger.removeHandler(_console)
        logger.setLevel(level)
        logger.propagate = propagate
