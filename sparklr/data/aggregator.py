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


class Each(list[Any]):
    """Several results of one kernel, which add entry by entry. None stands for no rows."""

    def __add__(self, other: list[Any]) -> "Each":
        return Each(b if a is None else a if b is None else a + b for a, b in zip(self, other, strict=True))

    __iadd__ = __add__  # type: ignore[assignment]


class Blocks(Aggregator, Protocol):
    """A table's packed rows, and the resources that a pass over them has."""

    @property
    def fingerprint(self) -> tuple[int, int] | None:
        """The rows' count and digest, which are known after the first pass."""

    @property
    def on_driver(self) -> Aggregator | None:
        """The rows, if they are few enough to be one partition in this process."""

    @property
    def cores(self) -> int: ...

    @property
    def result_bytes(self) -> int:
        """The most that one pass may return."""

    @property
    def bulk_bytes(self) -> int:
        """The size of a result that every partition can safely return at once. Larger ones should be split."""

    def gather_if_small(self, size: int) -> None:
        """Bring the rows to this process if ``size``, their packed size in bytes, is small."""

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


@dataclass(frozen=True)
class Transformed:
    """Kernels read ``transform(blocks)``, which is computed anew in every pass."""

    data: Aggregator
    transform: Callable[[Iterable[Any]], Iterable[Any]]

    def aggregate(self, kernel: Callable[..., Sums], *args: Any, nbytes: int = 0) -> Sums:
        return self.data.aggregate(_transformed, self.transform, kernel, args, nbytes=nbytes)


def _transformed(
    blocks: Iterable[Any], transform: Callable[..., Any], kernel: Callable[..., Sums], args: tuple
) -> Sums:
    return kernel(transform(blocks), *args)


def gather(blocks: Iterable[Any]) -> list[Any]:
    """The kernel that brings the blocks themselves to the driver."""
    return list(blocks)
