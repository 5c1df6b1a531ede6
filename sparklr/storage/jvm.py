"""Finding Spark's JVM and its Hadoop settings, so that storage is reached as `spark.read` would reach it.

This module imports PySpark only when it has to start a JVM or join one, so local files never wait for it.
Where one of PySpark's private attributes is missing, it finds no JVM, and storage uses boto3 or PyArrow.
"""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

# No Python library reaches these without a JVM, so one is started for them if there is none.
_JAVA_ONLY = frozenset({"hdfs", "viewfs"})


class Hadoop(NamedTuple):
    """Py4J's view of a JVM, and a Hadoop `Configuration` in it."""

    jvm: Any
    conf: Any


_thread = threading.local()
_last: Hadoop | None = None


def use_session(spark: Any) -> None:
    """Use this classic session's settings in this thread, until another session is made active."""
    _thread.chosen = spark, _active_session()
    _from_session()


def hadoop_for(scheme: str) -> Hadoop | None:
    """Return the session's settings as they are now, or else those that a session would start with."""
    if hadoop := _from_session():
        return hadoop
    if _submitted():
        with suppress(AttributeError):
            return _configured(_spark_submits_jvm())
    if scheme in _JAVA_ONLY and connect_session() is None and "SPARK_REMOTE" not in os.environ:
        return _own_jvm()
    return None


def in_cluster_mode() -> bool:
    """Whether this driver runs in a container or on a node that the cluster chose."""
    context = _loaded("pyspark", "SparkContext", "_active_spark_context")
    if context is None and not _submitted():
        return False
    from py4j.protocol import Py4JError

    with suppress(Py4JError, OSError, AttributeError):
        conf = _spark_submits_jvm().SparkConf() if context is None else context._jsc.sc().conf()
        # Kubernetes submits the job again inside the driver's pod, and does so in client mode.
        in_pod = conf.get("spark.kubernetes.submitInDriver", "false") == "true"
        return in_pod or conf.get("spark.submit.deployMode", "client") == "cluster"
    return False


def connect_session() -> Any:
    """Return this thread's Spark Connect session, or else the process's, if there is one."""
    sessions = _loaded("pyspark.sql.connect.session", "SparkSession")
    spark = sessions and (sessions.getActiveSession() or getattr(sessions, "_default_session", None))
    return None if spark is None or spark.is_stopped else spark


def _from_session() -> Hadoop | None:
    """Return the session's settings. After it has stopped, its last ones serve for as long as its JVM lives."""
    global _last
    context = _loaded("pyspark", "SparkContext", "_active_spark_context")
    if context is None and _last is None:
        return None
    from py4j.protocol import Py4JError

    try:
        if context is not None:
            _last = Hadoop(context._jvm, _hadoop_conf(context))
        elif _last is not None:
            _last.conf.size()
    except (Py4JError, OSError, AttributeError):
        _last = None
    return _last


def _hadoop_conf(context: Any) -> Any:
    spark, active_then = getattr(_thread, "chosen", (None, None))
    if spark is None or active_then is not _active_session():
        spark = _active_session()
    if spark is None or spark.sparkContext is not context:
        return context._jsc.hadoopConfiguration()
    # This adds what `spark.conf.set` was given to the context's settings, as each of Spark's own reads does.
    return spark._jsparkSession.sessionState().newHadoopConf()


def _active_session() -> Any:
    return _loaded("pyspark.sql.session", "SparkSession", "_activeSession")


def _loaded(module: str, *names: str) -> Any:
    """Return an attribute of a module, or None if nobody has imported that module."""
    value = sys.modules.get(module)
    for name in names:
        value = getattr(value, name, None)
    return value


def _submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def _spark_submits_jvm() -> Any:
    from pyspark import SparkContext

    SparkContext._ensure_initialized()
    return SparkContext._jvm


@cache
def _own_jvm() -> Hadoop | None:
    """Start a JVM. PySpark is not told of it, so a session that starts later still gets its own memory and jars."""
    try:
        from pyspark import SparkConf
        from pyspark.java_gateway import launch_gateway

        here = SparkConf(loadDefaults=False).setMaster("local").set("spark.submit.deployMode", "client")
        gateway = launch_gateway(here, {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL})
    except Exception:  # there is no Java, or PySpark is only a Connect client
        return None
    return _configured(gateway.jvm)


def _configured(jvm: Any) -> Hadoop:
    return Hadoop(jvm, jvm.org.apache.spark.deploy.SparkHadoopUtil.get().newConfiguration(jvm.SparkConf()))
