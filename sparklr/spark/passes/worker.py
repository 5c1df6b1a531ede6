"""Taking the fixed costs out of a task in PySpark's Python worker. With few, short passes they are much of a fit."""

import gc
import os
import socket
import sys
from contextlib import suppress
from functools import cache
from types import FrameType
from zipimport import zipimporter

from threadpoolctl import threadpool_limits


def begin_task() -> None:
    """Call before reading the task's input."""
    _hurry_socket()
    _settle(len(sys.modules))
    # Older Sparks have every importer refresh itself before each task, and a zip's then reads its whole
    # directory, once for each package in it. Forgotten ones are made again if an import needs them.
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]


@cache
def _settle(n_modules: int) -> None:
    """Runs again whenever more has been imported, as pandas is when Arrow first looks at a Python list."""
    # Spark sets this to the task's cores; BLAS would otherwise start a thread for each of the machine's.
    threadpool_limits(int(os.environ.get("OMP_NUM_THREADS") or 1))
    # PySpark collects garbage after every task, which takes longer than a small pass if it has to walk
    # through all that the libraries import.
    gc.freeze()


def _hurry_socket() -> None:
    """The JVM holds back a task's input until the task itself is acknowledged, which Linux delays by 40 ms."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and not frame.f_code.co_filename.endswith("pyspark/daemon.py"):
        frame = frame.f_back
    if frame is not None and isinstance(to_jvm := frame.f_locals.get("sock"), socket.socket):
        with suppress(OSError, AttributeError):  # a Unix socket, or not Linux
            to_jvm.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            to_jvm.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
