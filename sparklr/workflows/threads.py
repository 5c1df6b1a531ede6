"""Keeping the driver's BLAS out of the way."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_limiting = threading.Lock()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """After each call, BLAS's threads spin for a while, on cores that tasks in local mode are waiting for.

    The limit is the whole process's, but threadpoolctl lets only the thread that set it lift it. So of fits that
    overlap, the first sets it and lifts it, and the others leave it alone.
    """
    if not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        _limiting.release()
