"""From whatever the user passed as data to a Spark table."""

import os
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from sparklr.errors import InputError, type_name
from sparklr.spark.formats.table import ReadOptions, open_table
from sparklr.spark.selection import Selection
from sparklr.spark.session import adopt, is_frame, session


def open_source(data: Any, options: dict[str, Any], **expected: Any) -> Selection:
    """``data`` is a path, a table's name, a DataFrame, or an RDD of LabeledPoint or (label, features).

    ``expected`` is for the readers of text files; see ``open_table``.
    """
    if isinstance(data, str | os.PathLike):
        return Selection.of(open_table(session(), os.fspath(data), ReadOptions(**options), **expected))
    frame = _from_rdd(data) if hasattr(type(data), "mapPartitions") else data
    if not is_frame(frame):
        raise InputError(
            f"The data should be a path, a Spark or pandas DataFrame, a pyarrow Table or an RDD, not {type_name(data)}."
        )
    if frame.isStreaming:
        raise InputError("A streaming DataFrame can be scored, but not trained on or evaluated.")
    adopt(frame.sparkSession)
    return Selection(frame)


def _from_rdd(rdd: Any) -> DataFrame:
    from pyspark.ml.linalg import Vectors, VectorUDT
    from pyspark.sql.types import StructField, StructType

    def as_row(item: Any) -> tuple[Any, Any]:
        label, features = (item.label, item.features) if hasattr(item, "label") else item
        if hasattr(features, "asML"):
            features = features.asML()
        elif hasattr(features, "tocoo"):
            entries = features.reshape(1, -1).tocoo()
            features = Vectors.sparse(entries.shape[1], zip(entries.col, entries.data, strict=True))
        elif not hasattr(features, "toArray"):
            features = Vectors.dense(features)
        # Python mixes 1 with 1.0 freely, but a column has one type.
        label = label.item() if hasattr(label, "item") else label
        return float(label) if type(label) is int and as_floats else label, features

    head, as_floats = rdd.take(100), False
    if not head:
        raise InputError("The RDD has 0 rows.")
    try:
        labels = [as_row(item)[0] for item in head]
    except (TypeError, ValueError):
        raise InputError(f"An RDD should hold LabeledPoints or (label, features) pairs, not {head[0]!r:.80}.") from None
    as_floats = any(isinstance(label, float) for label in labels)
    spark = SparkSession.getActiveSession() or SparkSession(rdd.context)
    example = 0.0 if as_floats else next((label for label in labels if label is not None), 0.0)
    label_type = spark.createDataFrame([(example,)]).schema[0].dataType
    schema = StructType([StructField("label", label_type), StructField("features", VectorUDT())])
    return spark.createDataFrame(rdd.map(as_row), schema)
