"""A model as the files that pyspark.ml's LogisticRegressionModel loads, written without Spark."""

import json
import math
import time
from typing import Any

import numpy as np
import pyarrow as pa

from sparklr.backports import parquet_writer
from sparklr.data.inputs import NumberColumn, VectorColumn
from sparklr.errors import InputError
from sparklr.model.scorer import Scorer
from sparklr.terms.ops import (
    Bucket,
    Group,
    Impute,
    Indicators,
    Interpolate,
    IsMissing,
    Multiply,
    Positions,
    Value,
    inputs_of,
)

DATA_FILE = "data/part-00000-sparklr.parquet"
METADATA_FILE = "metadata/part-00000"
MARK = b'{"sparklr":'
# The key in a Parquet footer under which Spark keeps its own description of the columns.
SPARK_SCHEMA = "org.apache.spark.sql.parquet.row.metadata"

_INTEGERS, _DOUBLES = (pa.list_(pa.field("element", kind, False)) for kind in (pa.int32(), pa.float64()))
_TYPE = pa.field("type", pa.int8(), False)
_VECTOR = pa.struct([_TYPE, ("size", pa.int32()), ("indices", _INTEGERS), ("values", _DOUBLES)])
_MATRIX = pa.struct(
    [
        _TYPE,
        pa.field("numRows", pa.int32(), False),
        pa.field("numCols", pa.int32(), False),
        ("colPtrs", _INTEGERS),
        ("rowIndices", _INTEGERS),
        ("values", _DOUBLES),
        pa.field("isTransposed", pa.bool_(), False),
    ]
)
_SPARK_NAMES = {pa.int8(): "byte", pa.int32(): "integer", pa.float64(): "double", pa.bool_(): "boolean"}
_DENSE = 1


def files(scorer: Scorer) -> dict[str, bytes]:
    """Return the files in the order to write them: nothing loads until the metadata is there."""
    if obstacle := _obstacle(scorer):
        raise InputError(f"MLlib cannot express this model: {obstacle}. Export it to sql or mlflow instead.")
    # Two classes are always saved as binary, for which alone MLlib has a threshold.
    coef = scorer.coef[1:] - scorer.coef[:1] if len(scorer.coef) == 2 else scorer.coef
    slopes = [
        group.by_position(coef[:, span]) if isinstance(group, Positions) else coef[:, span]
        for span, group in scorer.encoder.groups
    ]
    return {DATA_FILE: _data(np.hstack(slopes), coef[:, 0]), METADATA_FILE: _metadata(scorer)}


def _obstacle(scorer: Scorer) -> str | None:
    if scorer.family.sigmoid_first:
        return "its LogisticRegressionModel has no one-vs-rest probabilities"
    if scorer.offset is not None:
        return "it has no offset"
    if len(scorer.classes) > 2 and scorer.cutoff:
        return "it cannot withhold a prediction below a threshold"
    return next(filter(None, (_group_obstacle(group) for _, group in scorer.encoder.groups)), None)


def _group_obstacle(group: Group) -> str | None:
    match group:
        case Value(_, Impute(NumberColumn())) | Positions(VectorColumn()):
            return None
        case Value(_, IsMissing(NumberColumn(name))):
            return f"it cannot impute, and {name!r} had missing values in training"
        case Value(name, Multiply() | Impute(Multiply())):
            return f"it does not multiply columns, as {name!r} needs"
        case Value(name) | Interpolate(name) | Indicators(Bucket(name)):
            return f"it does not transform columns, as {name!r} needs"
    return f"it takes only numbers, and {next(inputs_of(group)).columns[0]!r} is a category"


def _data(slopes: np.ndarray, intercepts: np.ndarray) -> bytes:
    n_outputs, width = slopes.shape
    matrix = {"type": _DENSE, "numRows": n_outputs, "numCols": width, "values": slopes.ravel(), "isTransposed": True}
    table = pa.table(
        {
            "numClasses": pa.array([max(n_outputs, 2)], pa.int32()),
            "numFeatures": pa.array([width], pa.int32()),
            "interceptVector": pa.array([{"type": _DENSE, "values": intercepts.tolist()}], _VECTOR),
            "coefficientMatrix": pa.array([matrix], _MATRIX),
            "isMultinomial": [n_outputs > 1],
        }
    )
    sink = pa.BufferOutputStream()
    footer = {SPARK_SCHEMA: json.dumps(_spark_struct(table.schema))}
    with parquet_writer(sink, table.schema, footer, use_dictionary=False) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _spark_struct(fields: Any) -> dict[str, Any]:
    described = [{"name": f.name, "type": _spark_type(f.type), "nullable": f.nullable, "metadata": {}} for f in fields]
    return {"type": "struct", "fields": described}


def _spark_type(kind: pa.DataType) -> object:
    if pa.types.is_list(kind):
        return {"type": "array", "elementType": _spark_type(kind.value_type), "containsNull": False}
    if not pa.types.is_struct(kind):
        return _SPARK_NAMES[kind]
    name = "ml.linalg.VectorUDT" if kind == _VECTOR else "ml.linalg.MatrixUDT"
    classes = {"class": f"org.apache.spark.{name}", "pyClass": f"pyspark.{name}"}
    return {"type": "udt", **classes, "sqlType": _spark_struct(kind)}


def _metadata(scorer: Scorer) -> bytes:
    params: dict[str, Any] = {"family": "multinomial"}
    if len(scorer.classes) == 2:
        # MLlib predicts the positive class above its threshold, and sparklr at it too.
        params = {"family": "binomial", "threshold": math.nextafter(scorer.cutoff, 0)}
    record = {
        "sparklr": {"format": 1, "columns": scorer.spec.columns, "classes": scorer.classes.values},
        "class": "org.apache.spark.ml.classification.LogisticRegressionModel",
        "timestamp": int(time.time() * 1000),
        "sparkVersion": "3.5.0",
        "uid": "LogisticRegression_sparklr",
        "paramMap": params,
        "defaultParamMap": {},
    }
    return f"{json.dumps(record)}\n".encode()
