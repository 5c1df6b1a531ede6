"""Taking the fixed costs out of a task in PySpark's Python worker. With few, short passes they are much of a fit.

The worker goes on to run the user's own tasks, so what is changed here is put back when each task ends.
"""

import gc
import itertools
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from zipimport import zipimporter

from threadpoolctl import ThreadpoolController

from sparklr.spark.compat import worker_socket
from sparklr.spark.parquet.files import forget_clients

_FULL_COLLECTION_EVERY = 32  # tasks
_task_numbers = itertools.count(1)


@contextmanager
def lean_task() -> Iterator[None]:
    """Speed up the enclosed task. Enter this before reading the task's input."""
    to_jvm, undo = worker_socket(), ExitStack()
    if to_jvm is not None:
        _hurry_socket(to_jvm, undo)
    # Older Sparks have every importer refresh itself before each task, and a zip's then reads its whole
    # directory, once for each package in it. Forgotten ones are made again if an import needs them.
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]
    # PySpark's daemon collects garbage after every task, which takes longer than a small pass if it has to walk
    # through all that the libraries import. Frozen objects are skipped, so a few tasks leave them unfrozen.
    if to_jvm is not None and next(_task_numbers) % _FULL_COLLECTION_EVERY and not gc.get_freeze_count():
        gc.freeze()
        undo.callback(gc.unfreeze)
    try:
        # Spark sets this to the task's cores; BLAS would otherwise start a thread for each of the machine's.
        with _libraries(len(sys.modules)).limit(limits=int(os.environ.get("OMP_NUM_THREADS") or 1)):
            yield
    finally:
        forget_clients()
        if to_jvm is not None:
            _after_next_collection(undo)


def _after_next_collection(undo: ExitStack) -> None:
    """Run ``undo`` after the daemon's garbage collection, by when the task's results have been sent."""

    def watch(phase: str, collection: dict[str, int]) -> None:
        if phase == "stop" and collection["generation"] == 2:
            gc.callbacks.remove(watch)
            undo.close()

    gc.callbacks.append(watch)


@lru_cache(1)
def _libraries(n_modules: int) -> ThreadpoolController:
    """Find the thread pools, and again whenever more modules have been imported."""
    return ThreadpoolController()


def _hurry_socket(to_jvm: socket.socket, undo: ExitStack) -> None:
    """The JVM holds back a task's input until the task itself is acknowledged, which Linux delays by 40 ms."""
    with suppress(OSError, AttributeError):  # a Unix socket, or not Linux
        undo.callback(_set_no_delay, to_jvm, to_jvm.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY))
        _set_no_delay(to_jvm, 1)
        # The kernel drops this one by itself.
        to_jvm.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def _set_no_delay(to_jvm: socket.socket, value: int) -> None:
    with suppress(OSError):  # the daemon may have closed it
        to_jvm.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, value)
