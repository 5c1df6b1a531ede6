"""The one seam between the maths and wherever the rows are kept."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Protocol, TypeVar

Sums = TypeVar("Sums")


class Aggregator(Protocol):
    def aggregate(self, kernel: Callable[..., Sums], *args: Any, nbytes: int = 0) -> Sums:
        """Call ``kernel(blocks, *args)`` on each partition, and merge the results in order with ``+``.

        ``nbytes`` is a hint of the size of one partition's result.
        """


class Blocks(Aggregator, Protocol):
    """A table's packed rows."""

    def cached(self, transform: Callable[[Iterable[Any]], Iterable[Any]]) -> Aggregator:
        """Return an aggregator whose kernels read ``transform(blocks)``, which is computed once if there is room."""


@dataclass(frozen=True)
class InMemory:
    """A single partition, held by this process."""

    blocks: Sequence[Any]

    def aggregate(self, kernel: Callable[..., Sums], *args: Any, nbytes: int = 0) -> Sums:
        return kernel(iter(self.blocks), *args)

    def cached(self, transform: Callable[[Iterable[Any]], Iterable[Any]]) -> "InMemory":
        return InMemory(list(transform(self.blocks)))


@dataclass(frozen=True)
class InThreads(InMemory):
    """Each block is a partition of its own, so the sums do not depend on how many threads there are."""

    def aggregate(self, kernel: Callable[..., Sums], *args: Any, nbytes: int = 0) -> Sums:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            return reduce(add, pool.map(lambda block: kernel(iter([block]), *args), self.blocks))


@dataclass(frozen=True)
class MappedKernel:
    """A kernel that changes each block before it reads it."""

    kernel: Callable[..., Any]
    change: Callable[[Any], Any]

    def __call__(self, blocks: Iterable[Any], *args: Any) -> Any:
        return self.kernel((rows for rows in map(self.change, blocks) if rows.design.n_rows), *args)


@dataclass(frozen=True)
class Mapped:
    """The rows of ``data``, changed block by block on their way into each kernel."""

    data: Aggregator
    change: Callable[[Any], Any]

    def aggregate(self, kernel: Callable[..., Sums], *args: Any, nbytes: int = 0) -> Sums:
        return self.data.aggregate(MappedKernel(kernel, self.change), *args, nbytes=nbytes)


def gather(blocks: Iterable[Any]) -> list[Any]:
    """The kernel that brings the blocks themselves to the driver."""
    return list(blocks)
