"""A table in this process's memory: a pandas DataFrame, or anything that Arrow can read."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from operator import add
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from sparklr.data.aggregator import Sums, gather
from sparklr.data.arrays import is_missing
from sparklr.data.names import Names
from sparklr.data.packing import pack
from sparklr.data.spec import ModelSpec
from sparklr.errors import InputError, type_name
from sparklr.tables.base import CATEGORICAL, NAMED_INDEX, ROW_LABELS, Table
from sparklr.tables.conversion import Values, from_pandas, plain, sql_type

_PARTITION_BYTES = 16 << 20
_MOST_PARTITIONS = 32  # each returns its own gradient and Hessian


def is_local(data: Any) -> bool:
    """Spark's DataFrames can pass for local ones, but only by collecting every row."""
    if isinstance(data, ArrowTable | pa.Table | pa.RecordBatch):
        return True
    if any(base.__module__.startswith("pyspark") for base in type(data).__mro__):
        return False
    return hasattr(data, "columns" if hasattr(type(data), "iloc") else "__arrow_c_stream__")


@dataclass(frozen=True)
class LocalBlocks:
    """Threads share out the partitions. Sums are merged in order, so they do not depend on the number of threads."""

    partitions: Sequence[Iterable[Any]]
    fingerprint: tuple[int, int] | None = None
    cores: int = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    result_bytes: int = 1 << 28
    bulk_bytes: int = 1 << 29

    @property
    def on_driver(self) -> Self | None:
        return self if len(self.partitions) == 1 else None

    def aggregate(self, kernel: Callable[..., Sums], *args: Any, nbytes: int = 0) -> Sums:
        if len(self.partitions) == 1:
            return kernel(iter(self.partitions[0]), *args)
        with ThreadPoolExecutor(self.cores) as pool:
            return reduce(add, pool.map(lambda blocks: kernel(iter(blocks), *args), self.partitions))

    def cached(self, transform: Callable[[Iterable[Any]], Iterable[Any]]) -> Self:
        return replace(self, partitions=self.aggregate(lambda blocks: [list(transform(blocks))]))

    def gather_if_small(self, size: int) -> None:
        """Do nothing, as a small table has one partition from the start."""


@dataclass(frozen=True)
class ArrowTable(Table):
    """A column is converted to Arrow, and filtered, only when it is first asked for."""

    headers: list[str]
    read: Callable[[int], Values]  # the column at a position
    marked: Callable[[int], Collection[str]]
    derived: Mapping[str, tuple[str, list[str]]] = field(default_factory=dict)
    remembered: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Any) -> "ArrowTable":
        if isinstance(data, ArrowTable):
            return data
        if not is_local(data):
            raise InputError(f"The rows should be a pyarrow Table or a pandas DataFrame, not {type_name(data)}.")
        if hasattr(type(data), "iloc"):
            return cls._of_pandas(data)
        try:
            table = data if isinstance(data, pa.Table) else pa.table(data)
        except pa.ArrowInvalid as error:
            raise InputError(f"The rows should be a table, which {type_name(data)} is not: {error}.") from None
        names, index = table.schema.names, cache(lambda: (table.schema.pandas_metadata or {}).get("index_columns"))

        def marked(at: int) -> list[str]:
            return [NAMED_INDEX] * (index() == [names[at]]) + [CATEGORICAL] * pa.types.is_dictionary(table[at].type)

        return cls(names, cache(lambda at: plain(table.column(at))), marked)

    @classmethod
    def _of_pandas(cls, frame: Any) -> "ArrowTable":
        """Append the named levels of the index, so that `time` or `id` can name one."""
        labels = frame.columns.tolist()
        levels = [name for name in frame.index.names if name is not None and name not in labels]
        names = list(map(str, labels + levels))

        def series(at: int) -> Any:
            return frame[labels[at]] if at < len(labels) else frame.index.get_level_values(levels[at - len(labels)])

        def marked(at: int) -> list[str]:
            return [ROW_LABELS] if at >= len(labels) else [CATEGORICAL] * hasattr(series(at), "cat")

        return cls(names, cache(lambda at: from_pandas(series(at), names[at])), marked)

    @property
    def all_names(self) -> list[str]:
        return self.headers

    def select(self, names: Sequence[str], role: str = "column") -> pa.Table:
        return pa.Table.from_arrays([self.read(self.position(name, role)) for name in names], list(names))

    def sql_type(self, name: str, role: str = "column") -> str:
        return sql_type(self.read(self.position(name, role)).type)

    def marks(self, position: int) -> Collection[str]:
        return self.marked(position)

    def is_all_missing(self, name: str) -> bool:
        return all(is_missing(chunk).all() for chunk in self.select([name])[name].chunks)

    def blocks(self, spec: ModelSpec, once: bool = False) -> nullcontext[LocalBlocks]:
        table = self.select(spec.columns)
        count = self._n_partitions(table)
        size = -(-len(table) // count)
        blocks = self._blocks([pack(table.slice(index * size, size).to_batches(), spec) for index in range(count)])
        if once:
            return nullcontext(blocks)
        blocks = blocks.cached(gather)
        packed = [block for partition in blocks.partitions for block in partition]
        fingerprint = sum(block.n_rows for block in packed), sum(block.digest for block in packed) % 2**64
        return nullcontext(replace(blocks, fingerprint=fingerprint))

    _blocks = LocalBlocks

    def _n_partitions(self, table: pa.Table) -> int:
        return min(max(table.nbytes // _PARTITION_BYTES, 1), _MOST_PARTITIONS)

    def _appended(self, text: str, role: str, alias: str, used: list[str]) -> Self:
        from sparklr.tables.expressions import evaluate

        return self._with_column(
            text, evaluate(text, role, self.select(used or self.names[:1]), self.names), alias, used
        )

    def _with_field(self, name: str, path: list[str]) -> Self:
        values = self.read(self.position(path[0]))
        for part in path[1:]:
            fields = [field.name for field in values.type] if pa.types.is_struct(values.type) else []
            values = pc.struct_field(values, [Names(fields).position(part, f"field of {path[0]!r}")])
        return self._with_column(name, plain(values), f"_sparklr_{len(self.headers)}", path[:1])

    def _with_column(self, text: str, values: pa.ChunkedArray, alias: str, used: list[str]) -> Self:
        last = len(self.headers)
        return replace(
            self,
            headers=[*self.headers, alias],
            read=lambda position: values if position == last else self.read(position),
            marked=lambda position: () if position == last else self.marked(position),
            derived={**self.derived, text: (alias, used)},
        )

    def _filtered(self, with_flag: Self, flag: str) -> Self:
        kept = with_flag.read(with_flag.position(flag)).cast(pa.bool_()).combine_chunks()
        return replace(self, read=cache(lambda position: self.read(position).filter(kept)))
