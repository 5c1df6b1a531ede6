"""What a scoring job reads and writes, whichever route its rows take."""

from dataclasses import dataclass, replace
from itertools import takewhile
from urllib.parse import unquote

from sparklr.errors import InputError, listing
from sparklr.export.sql_text import string
from sparklr.model.fitted import FittedModel
from sparklr.spark.failures import explained
from sparklr.spark.selection import Selection
from sparklr.storage.location import Location

VERSION_COLUMN = "model_version"
_OUTPUTS = ("prediction", "probability")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class ScoringPlan:
    fitted: FittedModel
    selection: Selection
    version: int | None = None  # if given, it is written in a column of its own
    left_out: tuple[str, ...] = ()  # the data's columns that are not copied

    def __post_init__(self) -> None:
        added = _OUTPUTS if self.version is None else (*_OUTPUTS, VERSION_COLUMN)
        if taken := [name for name in self.selection.names if name.casefold() in added]:
            raise InputError(f"The data already has {listing(taken)}, which scoring adds. Rename or drop that first.")

    def into(self, folder: Location) -> "ScoringPlan":
        """Leave out the columns that a path such as ``t/dt=2024-06-20`` holds. Readers fail if files hold them too."""
        plan = self
        for part in takewhile(lambda part: "=" in part, reversed(folder.path.split("/"))):
            name, value = map(unquote, part.split("=", 1))
            if name.casefold() == VERSION_COLUMN and self.version is not None:
                if value != str(self.version):
                    raise InputError(
                        f"The output is the partition {name}={value}, but the model is version {self.version}."
                    )
                plan = replace(plan, version=None)
            elif name.casefold() in _OUTPUTS:
                raise InputError(f"The output cannot be a partition of {name!r}, which scoring adds.")
            elif self.selection.has(name):
                self._check_partition(name, value)
                plan = replace(plan, left_out=(*plan.left_out, self.selection.field(name).name))
        return plan

    def _check_partition(self, name: str, value: str) -> None:
        """Refuse rows whose own value would be lost, since readers would give them the folder's."""
        column, type_ = f"c{self.selection.position(name)}", self.selection.field(name).dataType.simpleString()
        differs = f"not coalesce({column} = try_cast({string(value)} as {type_}), false)"
        if value == _NULL_PARTITION:
            differs = f"{column} is not null"
        with explained():
            stray = self.selection.by_position().where(differs).selectExpr(f"string({column})").head()
        if stray is not None:
            raise InputError(
                f"The output is the partition {name}={value}, but the data has rows where {name!r} is "
                f"{'null' if stray[0] is None else repr(stray[0])}. Choose the partition's rows with --where, "
                "or give its folder another name than that column's."
            )
