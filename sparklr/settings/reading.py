"""Settings that say where rows and models are read from."""

from typing import Literal

from sparklr.settings.base import Group, Names, Path, Settings, setting
from sparklr.settings.values import Moment


class DataSettings(Settings):
    group = Group.READING

    data: Path | None = setting(None, "A file, folder, glob or catalog table.", "PATH", group=Group.MAIN)
    format: Literal["parquet", "csv", "tsv", "libsvm", "json", "jsonl", "orc", "table"] | None = setting(
        None, "How the data is stored.", shown="by extension or contents"
    )
    header: bool | None = setting(None, "Whether a CSV file starts with column names.", shown="detected")
    columns: Names | None = setting(None, "Names for a CSV file's columns.", shown="the header, or _c0, _c1, ...")
    delimiter: str | None = setting(None, "What separates a CSV file's cells.", "CHAR", "detected")
    null_values: Names | None = setting(None, "CSV cells that mean missing.", shown="empty, NA, ? and the like")
    decimal: Literal[".", ","] | None = setting(None, "The decimal mark of a CSV file's numbers.", shown="detected")
    day_first: bool | None = setting(None, "Whether 01/02/2024 in a CSV file is in February.", shown="detected")
    where: str | None = setting(None, "A SQL condition that rows must meet. It is not saved in the model.", "SQL")


class ModelChoice(Settings):
    model: Path = setting(..., "A model's folder, or a store.", "DIR")
    version: int | None = setting(None, "The version to take from a store.", "N", "the current one", ge=1)
    as_of: Moment | None = setting(None, "Take the version that a store had in service then.", "TIME")
