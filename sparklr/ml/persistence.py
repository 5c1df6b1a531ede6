"""Saving and loading through Spark, so that a path means what it does to the Pipeline around it.

``metadata/`` is one line of JSON, in the layout that pyspark.ml reads to find a stage's class. A model also
has ``data/``, a Parquet table that holds its sparklr model file in numbered pieces.
"""

import json
import os
import time
from typing import Any

import numpy as np
from pyspark.errors import AnalysisException
from pyspark.ml.linalg import DenseMatrix, DenseVector, Matrix, Vector
from pyspark.ml.param import Param, Params
from pyspark.ml.util import MLReader, MLWriter
from pyspark.sql import SparkSession

from sparklr.errors import InputError
from sparklr.ml.coefficients import MLlibFit
from sparklr.model.file import decode, encode
from sparklr.spark.failures import first_sentences
from sparklr.storage.location import redact

FORMAT = 1
_PIECE = 1 << 20
_PIECES = "piece int, content binary"


class Writer(MLWriter):
    def __init__(self, instance: Params, class_name: str, mllib_fit: MLlibFit | None = None) -> None:
        super().__init__()
        self._instance, self._class_name, self._mllib_fit = instance, class_name, mllib_fit

    def save(self, path: str | os.PathLike[str]) -> None:
        spark, folder = _session(self), os.fspath(path)
        # Everything is serialised before anything is deleted.
        metadata = json.dumps(self._metadata(spark))
        content = b"" if self._mllib_fit is None else encode(self._mllib_fit.with_table())
        _create_folder(spark, folder, self.shouldOverwrite)
        if content:
            pieces = [bytearray(content[start : start + _PIECE]) for start in range(0, len(content), _PIECE)]
            spark.createDataFrame(list(enumerate(pieces)), _PIECES).coalesce(1).write.parquet(f"{folder}/data")
        # Last, so that a save that was cut short cannot be loaded.
        spark.createDataFrame([(metadata,)], "value string").coalesce(1).write.text(f"{folder}/metadata")

    def _metadata(self, spark: SparkSession) -> dict[str, Any]:
        instance = self._instance
        return {
            "class": f"sparklr.ml.{self._class_name}",
            "format": FORMAT,
            "timestamp": round(time.time() * 1000),
            "sparkVersion": spark.version,
            "uid": instance.uid,
            "paramMap": _to_json(instance._paramMap),
            "defaultParamMap": _to_json(instance._defaultParamMap),
        } | ({} if self._mllib_fit is None else {"numClasses": self._mllib_fit.n_classes})


class Reader(MLReader):
    def __init__(self, kind: type, class_name: str) -> None:
        super().__init__()
        self._kind, self._class_name = kind, class_name

    def load(self, path: str | os.PathLike[str]) -> Any:
        spark, folder = _session(self), os.fspath(path)
        try:
            metadata = self._metadata(spark, folder)
            parts = [_read_fit(spark, folder, metadata["numClasses"])] if "numClasses" in metadata else []
        except AnalysisException as error:
            raise InputError(f"Cannot load {redact(folder)}: {first_sentences(str(error))}") from None
        instance = self._kind(*parts)._resetUid(metadata["uid"])
        return instance._set(**{name: _from_json(value) for name, value in metadata["paramMap"].items()})

    def _metadata(self, spark: SparkSession, folder: str) -> dict[str, Any]:
        try:
            metadata = json.loads("".join(row[0] for row in spark.read.text(f"{folder}/metadata").collect()))
        except ValueError:
            raise InputError(f"The metadata in {redact(folder)} is damaged.") from None
        if (saved := metadata.get("class")) != (wanted := f"sparklr.ml.{self._class_name}"):
            raise InputError(f"{redact(folder)} holds a {saved}, not a {wanted}. Load it with its own class.")
        if metadata["format"] > FORMAT:
            raise InputError(
                f"{redact(folder)} has format {metadata['format']}, from a newer sparklr. Upgrade sparklr to read it."
            )
        return metadata


def _session(user: MLReader | MLWriter) -> SparkSession:
    # PySpark 3.5's own default is to start a classic session, even where Connect is in use.
    return user._sparkSession or SparkSession.active()


def _create_folder(spark: SparkSession, folder: str, overwrite: bool) -> None:
    """Make an empty folder. Connect cannot reach the file system, but a partitioned write of no rows does this."""
    writer = spark.range(0).selectExpr("id", "'' as value").write.partitionBy("id")
    try:
        writer.option("partitionOverwriteMode", "static").mode("overwrite" if overwrite else "error").text(folder)
    except AnalysisException as error:
        if "PATH_ALREADY_EXISTS" not in str(error):
            raise
        raise InputError(f"{redact(folder)} already exists. Use write().overwrite().save(path).") from None


def _read_fit(spark: SparkSession, folder: str, n_classes: int) -> MLlibFit:
    pieces = sorted(spark.read.schema(_PIECES).parquet(f"{folder}/data").collect())
    return MLlibFit(decode(b"".join(content for _, content in pieces), redact(folder)), n_classes)


def _to_json(values: dict[Param, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, Matrix | Vector):
            return {"array": value.toArray().tolist()}
        # A folder's URI may hold a login.
        return redact(value) if isinstance(value, str) and "://" in value else value

    return {param.name: plain(value) for param, value in values.items()}


def _from_json(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    array = np.array(value["array"], float)
    return DenseVector(array) if array.ndim == 1 else DenseMatrix(len(array), array.shape[1], array.ravel(), True)
