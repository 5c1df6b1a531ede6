"""The one kind of SQL that tasks work out for themselves: a column compared with a constant.

Labels such as ``arr_delay > 15`` are so common that they should not cost the direct Parquet route.
"""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

_OPERATORS = {
    ">=": "greater_equal",
    "<=": "less_equal",
    "<>": "not_equal",
    "!=": "not_equal",
    "==": "equal",
    "=": "equal",
    ">": "greater",
    "<": "less",
}
# Constants are short enough for Spark's decimals and Arrow's doubles to agree on, and texts have no escapes.
_PATTERN = re.compile(
    rf"\s*(?:[A-Za-z_]\w*|`[^`]+`)\s*({'|'.join(_OPERATORS)})\s*(?:(-?\d{{1,9}}(?:\.\d{{1,6}})?)|'([^'\\$]*)')\s*",
    re.ASCII,
)
_NUMBERS = ("tinyint", "smallint", "int", "bigint", "double")


@dataclass(frozen=True)
class Comparison:
    name: str
    column: str
    function: str
    constant: float | str

    @classmethod
    def parse(cls, text: str, column: str, sql_type: str) -> "Comparison | None":
        """Parse ``text``, which mentions only ``column``. Return None for anything that Spark should work out."""
        if not (match := _PATTERN.fullmatch(text)):
            return None
        operator, number, words = match.groups()
        if number is not None and sql_type in _NUMBERS:
            return cls(text, column, _OPERATORS[operator], float(number))
        return cls(text, column, _OPERATORS[operator], words) if words is not None and sql_type == "string" else None

    def append_to(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if isinstance(self.constant, str):
            values = batch[self.column].cast(pa.string())
        else:
            values = batch[self.column].cast(pa.float64(), safe=False)
            values = pc.if_else(pc.is_nan(values), None, values)
        holds = pc.call_function(self.function, [values, pa.scalar(self.constant)])
        return pa.record_batch([*batch.columns, holds], [*batch.schema.names, self.name])
