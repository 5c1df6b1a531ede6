"""What a scoring job reads and writes, whichever route its rows take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import types as T

from sparklr.data.names import Names
from sparklr.errors import InputError, listing
from sparklr.export.sql_text import string
from sparklr.model.explanation import Reasons
from sparklr.model.fitted import FittedModel
from sparklr.spark.failures import explained
from sparklr.spark.scoring.partitions import NULL_PARTITION, in_path, partitions_of
from sparklr.spark.selection import Selection
from sparklr.storage.location import Location

VERSION_COLUMN = "model_version"
REASONS_COLUMN = "reasons"
REASONS_TYPE = T.ArrayType(T.StructType().add("feature", T.StringType()).add("contribution", T.DoubleType()))
_OUTPUTS = ("prediction", "probability")


@dataclass(frozen=True)
class ScoringPlan:
    fitted: FittedModel
    selection: Selection
    version: int | None = None  # if given, it is written in a column of its own
    left_out: tuple[str, ...] = ()  # the data's columns that are not copied
    partition_by: tuple[str, ...] = ()  # the columns that Spark makes folders of
    reasons: Reasons | None = None

    def __post_init__(self) -> None:
        added: tuple[str, ...] = _OUTPUTS if self.version is None else (*_OUTPUTS, VERSION_COLUMN)
        added += (REASONS_COLUMN,) * (self.reasons is not None)
        if taken := [name for name in self.selection.names if name.casefold() in added]:
            raise InputError(f"The data already has {listing(taken)}, which scoring adds. Rename or drop that first.")

    @classmethod
    def keeping(
        cls, fitted: FittedModel, selection: Selection, version: int | None, keep: Sequence[str], keys: Sequence[str]
    ) -> "ScoringPlan":
        """Copy just ``keep``, and those of ``keys`` that the data has, in that order. Read only what is needed."""
        own, added = Names(selection.names), (*_OUTPUTS, VERSION_COLUMN, REASONS_COLUMN)
        asked = [name for name in keep if name in own or name.casefold() not in added]
        copied = [own.position(name, "`keep` column") for name in (*asked, *(key for key in keys if key in own))]
        # The columns that were appended for a struct's fields stay last.
        positions = list(dict.fromkeys([*copied, *sorted(map(selection.position, fitted.scorer.spec.columns))]))
        frame = selection.by_position().selectExpr(*(f"c{position}" for position in positions))
        narrow = replace(selection, frame=frame.toDF(*(selection.all_names[position] for position in positions)))
        return cls(fitted, narrow, version, tuple(narrow.names[len(set(copied)) :]))

    def partitioned(self, columns: Sequence[str]) -> tuple["ScoringPlan", list[str]]:
        """Return the plan that writes a folder for each value of ``columns``, and the paths of those folders."""
        constants = {} if self.version is None else {VERSION_COLUMN: self.version}
        if added := [name for name in columns if name.casefold() in _OUTPUTS]:
            raise InputError(f"`partition_by` cannot take {added[0]!r}, which scoring adds.")
        names = [n if n in constants else self.selection.spelling(n, "`partition_by` column") for n in columns]
        if repeated := [name for name in names if names.count(name) > 1 or name in self.left_out]:
            raise InputError(f"`partition_by` and `output` name {repeated[0]!r} twice.")
        return replace(self, partition_by=tuple(names)), partitions_of(self.selection, names, constants)

    def within_partition(self) -> "ScoringPlan":
        """Return the plan that writes straight into a partition's folder, when all the rows belong there."""
        version = None if VERSION_COLUMN in self.partition_by else self.version
        return replace(self, version=version, left_out=(*self.left_out, *self.partition_by), partition_by=())

    def into(self, folder: Location) -> "ScoringPlan":
        """Leave out the columns that a path such as ``t/dt=2024-06-20`` holds. Readers fail if files hold them too."""
        plan = self
        for name, value in in_path(folder):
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
        if value == NULL_PARTITION:
            differs = f"{column} is not null"
        with explained():
            stray = self.selection.by_position().where(differs).selectExpr(f"string({column})").head()
        if stray is not None:
            raise InputError(
                f"The output is the partition {name}={value}, but the data has rows where {name!r} is "
                f"{'null' if stray[0] is None else repr(stray[0])}. Choose the partition's rows with `where`, "
                "or give its folder another name than that column's."
            )
