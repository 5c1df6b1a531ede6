import os
import sys

import pytest

from scripts.services import spark_properties
from tests.services import SERVERS, hdfs, hdfs_server, s3, s3_server, s3a  # noqa: F401

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def fixtures_of(test):
    """The fixtures that a test asks for, and those that its parameters name for `getfixturevalue`."""
    parameters = test.callspec.params.values() if hasattr(test, "callspec") else ()
    return {*test.fixturenames, *(value for value in parameters if isinstance(value, str) and value in SERVERS)}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for test in items:
        if fixtures_of(test) & SERVERS:
            test.add_marker("services")


@pytest.fixture(scope="session")
def spark(request, tmp_path_factory):
    """The one session. It has the S3A connector, pointed at MinIO, only if a selected test uses `s3a`."""
    from pyspark.sql import SparkSession

    needs_s3a = any("s3a" in fixtures_of(test) for test in request.session.items)
    connector = spark_properties(request.getfixturevalue("s3_server")) if needs_s3a else {}
    session = (
        SparkSession.builder.master("local[2]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.driver.memory", "2g")
        # MLlib's bounded solver calls the system's LAPACK, and OpenBLAS's LU overflows the JVM's 1 MB stacks.
        .config("spark.driver.extraJavaOptions", "-Xss16m")
        .config("spark.sql.shuffle.partitions", "2")
        .config("spark.sql.warehouse.dir", str(tmp_path_factory.mktemp("warehouse")))
        .config(map=connector)
        .getOrCreate()
    )
    session.sparkContext.setLogLevel("ERROR")
    yield session
    session.stop()


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    """MLflow, with a store in a local folder, and no telemetry."""
    environment = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri(),
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_DFS_TMP": str(tmp_path / "staging"),
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    import mlflow

    return mlflow
