"""The settings of commands that use a trained model."""

from typing import Literal, Self

from pydantic import model_validator

from sparklr.settings.base import Names, Path, Settings, setting
from sparklr.settings.reading import DataSettings


class EvaluateSettings(DataSettings):
    label: str | None = setting(None, "A column or a SQL expression.", "COL", "the label of training")
    weight: str | None = setting(None, "A column of row weights.", "COL", "the weight of training")
    trials: str | None = setting(None, "A column of trials.", "COL", "that of training, unless `label` is given")
    segment: str | None = setting(None, "A column; metrics are also given for each of its values.", "COL")


class ScoreSettings(DataSettings):
    output: Path = setting(..., "The folder to write Parquet files in.", "PATH")
    keep: Names | None = setting(None, "The data's columns to copy beside the scores.", shown="all")
    partition_by: Names = setting((), "Write a folder for each value of these columns, and leave other folders alone.")
    explain: int | None = setting(None, "Add each row's N strongest `reasons`.", "N", ge=1, le=100)
    overwrite: bool = setting(False, "Replace earlier scores in that folder, or in the partitions that are written.")
    force: bool = setting(False, "Score an empty or broken feed anyway.")


class ExportSettings(Settings):
    to: Literal["mllib", "mlflow", "onnx", "sql"] = setting(..., "The format.")
    dialect: str = setting("spark", "For sql: spark, duckdb, postgres, or another that sqlglot writes.", "NAME")
    output: Path = setting(..., "The file to write; for mllib and mlflow, the folder.", "PATH")
    overwrite: bool = setting(False, "Replace an earlier export there.")

    @model_validator(mode="after")
    def _dialect_takes_effect(self) -> Self:
        self.needs("dialect", self.to == "sql", "unless `to` is 'sql'")
        return self
