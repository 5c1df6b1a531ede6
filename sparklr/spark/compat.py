"""The calls that reach past PySpark's public API. tests/spark/test_compat.py has a canary for each.

Each has a public fallback, or returns None so that its caller takes one. That serves Spark Connect, and any Spark
that moves what is private. Only `storage.jvm` has others, since storage lies below this package.
"""

import io
import json
import logging
import re
import socket
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from traceback import walk_stack
from typing import Any, ParamSpec, TypeVar

import pyspark
from pyspark.errors import AnalysisException, PythonException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import StructType

log = logging.getLogger(__name__)

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")
_UNKNOWN_SIZE = 1 << 48  # Spark's way to say that it does not know is an absurd number
# These operators keep the rows that pass them in their files' order, and repeat none.
_ROW_BY_ROW = {"Project", "Filter", "Sample", "BatchEvalPython", "ArrowEvalPython"}
_ASSEMBLER = "org.apache.spark.ml.feature.VectorAssembler$$Lambda"
_PARQUET = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"


def _private(function: Callable[_Args, _Result]) -> Callable[_Args, _Result | None]:
    """Return None where the attribute or Java method is missing. Errors from within the JVM are real, and pass."""

    @wraps(function)
    def attempt(*args: _Args.args, **options: _Args.kwargs) -> _Result | None:
        try:
            return function(*args, **options)
        except Exception as error:
            if not (
                isinstance(error, AttributeError | ImportError | NotImplementedError)
                or type(error).__name__ == "Py4JError"
            ):
                raise
            log.debug("This Spark does not offer %s: %s", function.__name__, error)
            return None

    return attempt


@_private
def active_context() -> Any:
    """Return the running SparkContext, without starting one."""
    return pyspark.SparkContext._active_spark_context


@_private
def start_jvm(master: str | None, stderr: int) -> None:
    """Start a JVM that logs to the descriptor ``stderr``, unless there is one. Else the session's builder will."""
    from pyspark.java_gateway import launch_gateway

    if pyspark.SparkContext._gateway is None:
        conf = pyspark.SparkConf(loadDefaults=False)
        # Standard output is for the result alone.
        streams = {"stderr": stderr, "stdout": subprocess.DEVNULL}
        gateway = launch_gateway(conf.setMaster(master) if master else conf, streams)
        pyspark.SparkContext._ensure_initialized(gateway=gateway)


def _jvm() -> Any:
    pyspark.SparkContext._ensure_initialized()
    return pyspark.SparkContext._jvm


@_private
def has_log_settings() -> bool:
    """Return whether the JVM was given a Log4j configuration."""
    java = _jvm().java.lang
    named = (java.System.getProperty(f"{name}.configurationFile") for name in ("log4j", "log4j2"))
    resources = (java.ClassLoader.getSystemResource(f"log4j2.{kind}") for kind in ("properties", "xml"))
    return any(setting is not None for setting in (*named, *resources))


@_private
def write_to_jvm_stderr(data: bytes) -> bool:
    _jvm().java.lang.System.err.write(data, 0, len(data))
    return True


def cancel_all_jobs() -> None:
    if context := active_context():
        context.cancelAllJobs()


def worker_socket() -> socket.socket | None:
    """Return the socket to the JVM, in a task whose worker was forked by PySpark's daemon."""
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code.co_filename.endswith("pyspark/daemon.py"):
            return to_jvm if isinstance(to_jvm := frame.f_locals.get("sock"), socket.socket) else None
    return None


def _hadoop_conf(spark: Any) -> Any:
    """Return the settings that `spark.read` uses: the cluster's, and over them the session's."""
    return spark._jsparkSession.sessionState().newHadoopConf()


@_private
def hadoop_settings(spark: SparkSession, prefix: str) -> dict[str, str]:
    """Return the settings that start with ``prefix`` and are not Hadoop's defaults, less that prefix."""
    conf = _hadoop_conf(spark)
    settings = conf.getPropsWithPrefix(prefix)
    return {
        name: value.strip()
        for name in settings
        if list(conf.getPropertySources(prefix + name) or ()) != ["core-default.xml"] and (value := settings[name])
    }


def default_scheme(spark: SparkSession) -> str:
    """Return the scheme of the file system on which Spark looks for a path that has none."""
    uri = _default_file_system(spark)
    if uri is None:
        # The complaint about a missing file gives its whole URI.
        try:
            _ = spark.read.text(f"/sparklr-{uuid.uuid4().hex}").columns
        except AnalysisException as error:
            uri = str(error)
    match = re.search(r"([\w+.-]+):/", uri or "")
    return match[1] if match else "file"


@_private
def _default_file_system(spark: SparkSession) -> str:
    return _hadoop_conf(spark).get("fs.defaultFS")


@_private
def estimated_size(frame: DataFrame) -> int | None:
    """Estimate a table's size in bytes.

    Spark's own estimate for a join is the product of its sides, so this is at most the sum of what the query reads.
    """
    plan = frame._jdf.queryExecution().optimizedPlan()
    leaves = plan.collectLeaves()
    size = _size(plan)
    if leaves.size() > 1:
        size = min(size, sum(_size(leaves.apply(index)) for index in range(leaves.size())))
    return size if size < _UNKNOWN_SIZE else None


def _size(plan: Any) -> int:
    return int(str(plan.stats().sizeInBytes()))


@dataclass(frozen=True)
class ParquetScan:
    """What the plan tells of a query that only filters and projects Parquet files."""

    frame: DataFrame  # the same query without its views, which would hide `metadata`
    metadata: Column  # Spark's `_metadata`, even if the table has a column of that name
    # For each of the query's columns: the stored column that it copies, those that it assembles, or else None.
    sources: list[str | list[str] | None]
    schema: StructType  # of the files
    options: list[str]  # the names of the read options, in lower case
    size: int | None  # of the files, in bytes


@_private
def parquet_scan(frame: DataFrame) -> ParquetScan | str:
    """Describe the query, or else say why it is no such scan."""
    execution = frame._jdf.queryExecution()
    node = execution.optimizedPlan()
    # Each output column is followed down the plan by its id, since names may be reused at every step.
    outputs = _attributes(node)
    ids: list[int | tuple[Any, ...]] = [number for number, _ in outputs]
    while (operator := node.nodeName()) != "LogicalRelation":
        if operator not in _ROW_BY_ROW or (operator == "Sample" and node.withReplacement()):
            return "the rows are cached" if operator == "InMemoryRelation" else f"the query's plan has {operator}"
        inputs = _attributes(child := node.child())
        if operator == "Project":
            items, inherited = node.projectList(), dict(inputs)
            wanted = {number for one in ids for number in (one if isinstance(one, tuple) else [one])} - inherited.keys()
            origins = {key: _origin(items.apply(at).child()) for at, (key, _) in enumerate(outputs) if key in wanted}
            ids = [_followed(one, origins) for one in ids]
        node, outputs = child, inputs
    if not _is_parquet(node):
        return "the table is not plain Parquet"
    relation = node.relation()
    if execution.analyzed().collectLeaves().size() > 1:
        return "the query names several tables"
    schema = StructType.fromJson(json.loads(relation.dataSchema().json()))
    partitions = {name.lower() for name in relation.partitionSchema().fieldNames()}
    stored = {name for name in schema.names if name.lower() not in partitions}
    names = {number: name for number, name in outputs if name in stored}
    options = relation.options().keys().mkString("\n").lower().splitlines()
    bare, size = _without_views(frame), relation.sizeInBytes()
    metadata = Column(bare._jdf.metadataColumn("_metadata"))
    sources = [_named(one, names) for one in ids]
    return ParquetScan(bare, metadata, sources, schema, options, size if size < _UNKNOWN_SIZE else None)


def _origin(expression: Any) -> Any:
    """Return the id of the column that an expression copies, a tuple of those that it assembles, or else None."""
    if (kind := expression.nodeName()) == "AttributeReference":
        return expression.exprId().id()
    if kind != "ScalaUDF" or not _class(expression.function()).startswith(_ASSEMBLER):
        return None
    if (struct := expression.children().head()).nodeName() != "CreateNamedStruct":
        return None
    values = struct.valExprs()
    # VectorAssembler casts each number to a double.
    return tuple(
        _origin(value.child() if value.nodeName() == "Cast" and value.dataType().typeName() == "double" else value)
        for value in map(values.apply, range(values.size()))
    )


def _followed(column: Any, origins: dict[int, Any]) -> Any:
    return tuple(origins.get(one, one) for one in column) if isinstance(column, tuple) else origins.get(column, column)


def _named(column: Any, names: dict[int, str]) -> str | list[str] | None:
    if not isinstance(column, tuple):
        return names.get(column)
    return [names[one] for one in column] if names.keys() >= set(column) else None


def _attributes(node: Any) -> list[tuple[int, str]]:
    """Return the id and name of each of an operator's columns. One string costs far less than a call for each."""
    separator = uuid.uuid4().hex
    texts = (text.rpartition("#") for text in node.output().mkString(separator).split(separator) if text)
    return [(int(re.split(r"\D", suffix)[0]), name) for name, _, suffix in texts]


def _class(java_object: Any) -> str:
    return java_object.getClass().getName()


def _is_parquet(leaf: Any) -> bool:
    """Formats that build on Parquet, such as Delta's, have classes of their own."""
    files = leaf.nodeName() == "LogicalRelation" and _class(leaf.relation()).endswith(".HadoopFsRelation")
    return files and _class(leaf.relation().fileFormat()) == _PARQUET


def _frame_of(plan: Any, like: DataFrame, spark: SparkSession | None = None) -> DataFrame:
    spark = spark or like.sparkSession
    return DataFrame(getattr(_jvm(), _class(like._jdf)).ofRows(spark._jsparkSession, plan), spark)


@_private
def session_with(spark: SparkSession, name: str, value: int) -> SparkSession:
    """Return a copy of the session that has one more setting."""
    copy = SparkSession(spark.sparkContext, spark._jsparkSession.cloneSession())
    copy.conf.set(name, value)
    return copy


@_private
def in_session(frame: DataFrame, spark: SparkSession) -> DataFrame:
    """Return the same query, over the files that it has listed already, in another session."""
    return _frame_of(frame._jdf.queryExecution().analyzed(), frame, spark)


def _without_views(frame: DataFrame) -> DataFrame:
    rules, plan = _jvm().org.apache.spark.sql.catalyst.analysis, frame._jdf.queryExecution().analyzed()
    return _frame_of(rules.EliminateSubqueryAliases.apply(rules.EliminateView.apply(plan)), frame)


@_private
def cheap_to_count(frame: DataFrame) -> DataFrame | None:
    """Return the query if it only filters a cache or Parquet, or else its largest input, if that is one of those."""
    node = plan = frame._jdf.queryExecution().optimizedPlan()
    while node.nodeName() in ("Project", "Filter", "Sample"):
        node = node.child()
    leaves = plan.collectLeaves()
    largest = max(map(leaves.apply, range(leaves.size())), key=_size)
    if not (largest.nodeName() == "InMemoryRelation" or _is_parquet(largest)):
        return None
    return frame if node.children().isEmpty() else _frame_of(largest, frame)


@_private
def coalesce_apart(frame: DataFrame, n_tasks: int, chosen: list[int], n_partitions: int) -> DataFrame | None:
    """Coalesce the ``chosen`` partitions into ``n_tasks`` and the others into one, if there are ``n_partitions``."""
    spark, rows, package = frame.sparkSession, frame._jdf.queryExecution().toRdd(), _jvm().org.apache.spark

    def only(indices: Iterable[int]) -> Any:
        is_kept = package.api.python.PythonUtils.toSeq(list(indices)).toSet()  # a Scala set is also a predicate
        return package.rdd.PartitionPruningRDD.create(rows, is_kept).toJavaRDD()

    # Asking has run the query's shuffles, so even without a match the frame goes on from this RDD.
    if rows.getNumPartitions() == n_partitions:
        even = only(chosen).coalesce(n_tasks).union(only(set(range(n_partitions)) - set(chosen)).coalesce(1))
    else:
        even = rows.toJavaRDD().coalesce(n_tasks)
    return DataFrame(spark._jsparkSession.internalCreateDataFrame(even.rdd(), frame._jdf.schema(), False), spark)


@_private
def collect_arrow(frame: Any) -> list[Any]:
    """Return a query's rows as Arrow batches, in order. Spark 3.5 has no `toArrow`."""
    return frame._collect_as_arrow()


@_private
def count_executors(spark: Any) -> int:
    """Count the cluster's living executors."""
    # The driver is listed too.
    return spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() - 1


def collect_small(rdd: Any) -> Iterable[Any]:
    """Collect a few short results through Py4J itself, where ``rdd.collect()`` would use a socket.

    A third of an empty job is the JVM inspecting the closures of its own ``collect``, and opening a socket.
    """
    if (started := _start_collecting(rdd)) is None:
        return rdd.collect()
    from py4j.protocol import Py4JJavaError

    future, deserializer = started
    try:
        batches = future.get()
    except Py4JJavaError as error:
        from pyspark.errors.exceptions.captured import convert_exception

        # A future wraps the job's failure, which hides a worker's traceback from PySpark.
        cause = error.java_exception.getCause()
        if cause is not None and isinstance(failure := convert_exception(cause), PythonException):
            raise failure from None
        raise
    framed = (len(batch).to_bytes(4) + batch for batch in map(batches.get, range(batches.size())))
    return deserializer.load_stream(io.BytesIO(b"".join(framed)))


@_private
def _start_collecting(rdd: Any) -> tuple[Any, Any]:
    in_jvm, deserializer = rdd._jrdd, rdd._jrdd_deserializer
    return in_jvm.collectAsync(), deserializer


@_private
def jvm_model(spark: Any, coefficients: Any, intercepts: Any, multinomial: bool) -> Any:
    """Build MLlib's own model, which scores Vectors without leaving the JVM, from NumPy arrays.

    ``coefficients`` has a row per class if ``multinomial``, and otherwise one row.
    """
    from pyspark.ml.classification import LogisticRegressionModel

    context, (n_rows, width) = spark.sparkContext, coefficients.shape
    ml = context._jvm.org.apache.spark.ml

    def doubles(values: Any) -> Any:
        # They go as one run of bytes, since Py4J would make a call for each item of a list.
        array = context._gateway.new_array(context._jvm.double, int(values.size))
        context._jvm.java.nio.ByteBuffer.wrap(values.astype(">f8").tobytes()).asDoubleBuffer().get(array)
        return array

    matrix, vector = ml.linalg.DenseMatrix(n_rows, width, doubles(coefficients), True), ml.linalg.DenseVector
    uid, n_classes = f"LogisticRegression_{uuid.uuid4().hex[:12]}", n_rows if multinomial else 2
    build = ml.classification.LogisticRegressionModel
    return LogisticRegressionModel(build(uid, matrix, vector(doubles(intercepts)), n_classes, bool(multinomial)))
