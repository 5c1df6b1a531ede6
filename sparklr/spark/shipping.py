"""Getting this package to the executors, and checking that they have what it needs."""

import atexit
import hashlib
import json
import logging
import re
import shutil
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from pyspark.sql import SparkSession

import sparklr
from sparklr.errors import InputError
from sparklr.export.archive import package_archive
from sparklr.spark.failures import explained
from sparklr.spark.session import is_connect, is_local

log = logging.getLogger(__name__)

_NEEDED = {"numpy": "1.23.5", "scipy": "1.11.1", "pyarrow": "14.0.1", "threadpoolctl": "3.0"}
_FAULTY = {"pyarrow": "19.0.0"}  # cannot read the Parquet files that later versions write
_ready: WeakSet[Any] = WeakSet()


def ship(spark: SparkSession) -> None:
    """Make the executors ready to run this package's code. Only the first call for a cluster does anything."""
    cluster = spark if is_connect(spark) else spark.sparkContext
    if cluster in _ready:
        return
    reminder = threading.Timer(
        60, log.warning, ["Still waiting for an executor. Has the cluster free cores and memory?"]
    )
    reminder.start()
    try:
        with explained():
            executors = _inspect(spark)
    finally:
        reminder.cancel()
    for executor in executors:
        _check(executor)
    if is_connect(spark):
        spark.addArtifacts(package_zip(), pyfile=True)
    elif not (is_local(spark) and all(executor["sparklr"] == sparklr.__file__ for executor in executors)):
        spark.sparkContext.addPyFile(package_zip())
    _ready.add(cluster)


def _inspector() -> Callable[[Any], str]:
    # A nested function is pickled whole, so it runs where this package is not yet to be found.
    names = list(_NEEDED)

    def inspect(_: Any) -> str:
        import importlib.util
        import sys

        versions = {
            "python": sys.executable,
            "sparklr": getattr(importlib.util.find_spec("sparklr"), "origin", None),
        }
        for name in names:
            try:
                versions[name] = __import__(name).__version__
            except Exception:  # a build for another NumPy fails in many ways
                versions[name] = None
        return json.dumps(versions)

    return inspect


def _inspect(spark: SparkSession) -> list[dict[str, Any]]:
    if is_connect(spark):
        from pyspark.sql.functions import udf

        rows = spark.range(1).select(udf(_inspector(), "string", useArrow=False)("id")).collect()
        return [json.loads(row[0]) for row in rows]
    count = min(spark.sparkContext.defaultParallelism, 64)
    return [
        json.loads(text) for text in spark.sparkContext.parallelize(range(count), count).map(_inspector()).collect()
    ]


def _check(executor: dict[str, Any]) -> None:
    lacking = []
    for name, least in _NEEDED.items():
        wanted = f"{name}>={least}"
        if executor[name] is None:
            lacking.append(f"{wanted} (it is missing, or does not import)")
        elif _numbers(executor[name]) < _numbers(least):
            lacking.append(f"{wanted} (it has {executor[name]})")
        elif executor[name] == _FAULTY.get(name):
            lacking.append(f"another {name} than {executor[name]}")
    # Arrays are pickled both ways, and NumPy 1 cannot load those of NumPy 2.
    major = np.__version__.split(".")[0]
    if not lacking and executor["numpy"].split(".")[0] != major:
        lacking.append(f"numpy {major}.x, as on the driver (it has {executor['numpy']})")
    if lacking:
        raise InputError(
            f"The executors' Python, {executor['python']}, needs {', '.join(lacking)}. Install that there, "
            "or point spark.pyspark.python at a Python that has it."
        )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


@cache
def package_zip() -> str:
    """Zip this package. The file is named by its contents, so that Spark never confuses two versions."""
    content = package_archive()
    digest = hashlib.sha256(content).hexdigest()[:16]
    folder = tempfile.mkdtemp(prefix="sparklr-package-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder) / f"sparklr-{digest}.zip"
    path.write_bytes(content)
    return str(path)
