"""What runs on the executors. Nothing here needs a JVM."""

import pickle
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from sparklr.data.block import Block
from sparklr.data.packing import pack
from sparklr.data.spec import ModelSpec
from sparklr.errors import InputError
from sparklr.spark.parquet.files import NotDirect
from sparklr.spark.passes.scratch import Scratch
from sparklr.spark.window import OUTSIDE


@dataclass
class Outcome:
    """What some partitions send back from a pass."""

    sums: Any = None
    rows: int = 0
    digest: int = 0
    # Bad data is returned rather than raised, since Spark would retry it and bury the message.
    problem: Exception | None = None
    missed: list[int] = field(default_factory=list)  # partitions whose blocks were not in scratch
    withheld: int = 0  # bytes of sums that were too large to send
    places: set[str] = field(default_factory=set)  # scratch folders that will need removing

    def __add__(self, other: "Outcome") -> "Outcome":
        merged = Outcome(
            None,
            self.rows + other.rows,
            (self.digest + other.digest) % 2**64,
            self.problem or other.problem,
            self.missed + other.missed,
            self.withheld + other.withheld,
            self.places | other.places,
        )
        try:
            both = self.sums is not None and other.sums is not None
            merged.sums = self.sums + other.sums if both else other.sums if self.sums is None else self.sums
        except InputError as error:
            merged.problem = merged.problem or error
        return merged


@dataclass(frozen=True)
class Transform:
    """A function of a partition's blocks, whose results are kept in scratch under ``key``."""

    key: str
    fetch: Callable[[], bytes] | None  # gives the pickled function; None if every partition should have its results

    def load(self) -> Callable[[Iterable[Block]], Iterable[Any]]:
        if self.fetch is None:
            raise TransformNeeded
        return pickle.loads(self.fetch())


class TransformNeeded(Exception):
    """A partition has to compute its transformed blocks again, and the task came without the function."""


@dataclass(frozen=True)
class _Fingerprint:
    """The row count and digest of the raw blocks, which follows the transformed blocks in scratch."""

    rows: int
    digest: int


@dataclass(frozen=True)
class Task:
    """One pass, as each partition sees it."""

    spec: ModelSpec
    scratch: Scratch
    kernel: Callable[..., Any]
    args: tuple[Any, ...]
    limit: int | None = None  # the most bytes to send back
    transform: Transform | None = None  # if given, the kernel reads its results instead of the raw blocks
    # The rows that were dropped without being read, by reason; None if those outside the window cannot be counted.
    unread: Counter[str] | None = field(default_factory=Counter)

    def over_parquet(
        self, index: int, pieces: Sequence[Any], decode: Callable[[Any], Iterable[pa.RecordBatch]]
    ) -> bytes:
        """Take each piece from scratch, or else read it from its files."""

        def blocks() -> Iterator[Block]:
            for number, piece in enumerate(pieces):
                key = f"{index}-{number}"
                yield from self.scratch.read(key) or self.scratch.keeping(key, pack(decode(piece), self.spec))

        return self._run(blocks(), str(index), self._kept(str(index)), first=index == 0)

    def over_batches(self, batches: Iterable[pa.RecordBatch], index: int, key: str | None) -> bytes:
        """Take rows from the JVM, and with a ``key`` try to keep them."""
        blocks = pack(batches, self.spec)
        if key is None:
            return self._run(blocks)
        return self._run(self.scratch.keeping(f"{key}-{index}", blocks), f"{key}-{index}")

    def after_packing(self, index: int, packed: bytes, key: str) -> bytes:
        """Take rows from scratch, where the pass whose outcome is ``packed`` tried to keep them."""
        packing, key = pickle.loads(packed), f"{key}-{index}"
        if (kept := self._kept(key)) is not None:
            return self._run((), key, kept)
        blocks = None if packing.problem else self.scratch.read(key)
        if blocks is None:
            return pickle.dumps(Outcome(problem=packing.problem, missed=[index], places=packing.places))
        return self._run(blocks, key)

    def _kept(self, key: str) -> Iterator[Any] | None:
        """Return the partition's transformed blocks, if scratch has them."""
        return None if self.transform is None else self.scratch.read(f"{self.transform.key}-{key}")

    def _run(
        self, blocks: Iterable[Block], key: str | None = None, kept: Iterator[Any] | None = None, first: bool = False
    ) -> bytes:
        outcome = Outcome(places={self.scratch.place} if self.scratch.prepare() else set())

        def counted() -> Iterator[Block]:
            for number, block in enumerate(blocks):
                if self.unread is None:
                    del block.dropped[OUTSIDE]
                elif first and number == 0:
                    block.dropped += self.unread
                outcome.rows += block.n_rows
                outcome.digest = (outcome.digest + block.digest) % 2**64
                yield block

        def computed(transform: Transform) -> Iterator[Any]:
            raw = counted()
            yield from transform.load()(raw)
            deque(raw, maxlen=0)
            yield _Fingerprint(outcome.rows, outcome.digest)

        def transformed(transform: Transform) -> Iterator[Any]:
            items = kept or computed(transform)
            if kept is None and key is not None:
                items = self.scratch.keeping(f"{transform.key}-{key}", items)
            for item in items:
                if isinstance(item, _Fingerprint):
                    outcome.rows, outcome.digest = item.rows, item.digest
                else:
                    yield item

        try:
            stream = counted() if self.transform is None else transformed(self.transform)
            outcome.sums = self.kernel(stream, *self.args)
            deque(stream, maxlen=0)
        except (InputError, NotDirect, TooLarge, TransformNeeded) as error:
            outcome.problem = error.with_traceback(None)
        payload = pickle.dumps(outcome, 5)
        if self.limit is not None and outcome.sums is not None and len(payload) > self.limit:
            outcome.sums, outcome.withheld = None, len(payload)
            return pickle.dumps(outcome, 5)
        return payload


class TooLarge(Exception):
    """The rows turned out too many to bring to the driver."""


def gather_small(blocks: Iterable[Block], limit: int) -> list[Block]:
    kept = []
    for block in blocks:
        kept.append(block)
        if (limit := limit - block.nbytes) < 0:
            raise TooLarge
    return kept
