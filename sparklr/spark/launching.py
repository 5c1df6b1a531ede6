"""Starting Spark when the caller has no session, with defaults that yield to any setting of the user's."""

import logging
import os
import re
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import pyspark
from pyspark.sql import SparkSession

from sparklr.errors import InputError
from sparklr.spark.compat import active_context, has_log_settings, start_jvm
from sparklr.storage.location import redact

# The JVM prints these before any log level applies, and the first of them cannot be turned off at all.
_GREETINGS = re.compile(
    r"WARNING: (Using incubator modules|package sun\.\S+ not in)|Using Spark's default log4j profile"
    r"|Setting (default|Spark) log level|To adjust logging level|NativeCodeLoader: Unable to load"
    r"|Utils: (Your hostname|Set SPARK_LOCAL_IP)"
)
_MASTERS = re.compile(r"local(\[(\*|[1-9]\d*)(\s*,\s*\d+)?\])?|local-cluster\[.+\]|yarn|(spark|k8s|mesos)://.+")


def start(master: str | None) -> SparkSession:
    if (master or os.environ.get("SPARK_REMOTE") or "").startswith("sc://"):
        return SparkSession.builder.remote(master or os.environ["SPARK_REMOTE"]).getOrCreate()
    if active_context() or (not master and "SPARK_REMOTE" in os.environ):
        return SparkSession.builder.getOrCreate()
    if master and not _MASTERS.fullmatch(master):
        raise InputError(
            f"{redact(master)!r} is not a master. Use local[*], spark://host:7077, yarn, k8s://... or sc://host."
        )
    # PySpark would send the session there whatever the master.
    os.environ.pop("SPARK_REMOTE", None)
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    _launch(master, submitted)
    conf = pyspark.SparkConf()
    python = _set_defaults(conf, master or conf.get("spark.master") or "local[*]")
    if not has_log_settings():
        conf.setIfMissing("spark.log.level", "WARN" if submitted else "OFF")
        # PySpark logs each failed query as JSON before raising it, and we word those errors ourselves.
        for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            logging.getLogger(name).disabled = True
    with _environment("PYSPARK_PYTHON", python):
        return _create(conf)


@contextmanager
def _environment(name: str, value: str | None) -> Iterator[None]:
    """Set a variable for as long as PySpark needs it, so that the user's later child processes do not inherit it."""
    before = {name: os.environ[name]} if name in os.environ else {}
    os.environ.update({} if value is None else {name: value})
    try:
        yield
    finally:
        os.environ.pop(name, None)
        os.environ.update(before)


def _launch(master: str | None, submitted: bool) -> None:
    if not (submitted or os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise InputError(
            "Spark needs Java 17 or newer, and none was found. Install it (apt install openjdk-17-jre-headless, "
            "or brew install openjdk@17), or set JAVA_HOME."
        )
    source, sink = os.pipe()
    relay = threading.Thread(target=_relay, args=(os.fdopen(source, errors="replace"),), daemon=True)
    relay.start()
    try:
        # Spark's 1 GB cannot pass the widest models' gradients along. `spark.driver.memory` outranks this.
        with _environment("SPARK_DRIVER_MEMORY", os.environ.get("SPARK_DRIVER_MEMORY", "2g")):
            start_jvm(master, sink)
    except Exception:
        relay.join(0.5)
        raise InputError("Spark did not start, for the reason above. It needs Java 17 or newer.") from None
    finally:
        os.close(sink)


def _relay(lines: IO[str]) -> None:
    for line in lines:
        if not _GREETINGS.search(line):
            # Not through sys.stderr, whose lock a daemon thread must not hold when Python exits.
            with suppress(OSError):
                os.write(2, redact(line).encode())


def _set_defaults(conf: Any, master: str) -> str | None:
    """Return the workers' Python. It has to go in the environment, as only spark-submit acts on the property."""
    python = conf.get("spark.pyspark.python") or os.environ.get("PYSPARK_PYTHON")
    if master.startswith("local"):
        python = python or sys.executable
        for name in ("spark.driver.host", "spark.driver.bindAddress"):
            conf.setIfMissing(name, "127.0.0.1")
        conf.setIfMissing("spark.ui.enabled", "false")
    if threads := re.fullmatch(r"local(?:\[([^,]*)\])?", master):
        # Local mode tries a task only once unless told otherwise, and would not outlive a lost worker.
        master = f"local[{threads[1] or 1},4]"
    conf.setIfMissing("spark.sql.session.timeZone", "UTC")
    conf.set("spark.ui.showConsoleProgress", "false").setMaster(master)
    if conf.get("spark.app.name", "pyspark-shell") == "pyspark-shell":
        conf.setAppName("sparklr")
    return python


def _create(conf: Any) -> SparkSession:
    handler = signal.getsignal(signal.SIGINT)
    try:
        return SparkSession.builder.config(conf=conf).getOrCreate()
    except Exception as error:
        master = conf.get("spark.master")
        if master.startswith("spark://") and re.search("stopped SparkContext|running MetricsSystem", str(error)):
            raise InputError(f"No Spark master answered at {redact(master)}. Check --master.") from None
        raise
    finally:
        # PySpark takes over Ctrl-C, even from a program that has its own plans for it.
        if handler not in (signal.default_int_handler, signal.getsignal(signal.SIGINT), None):
            signal.signal(signal.SIGINT, handler)
