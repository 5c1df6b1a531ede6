"""The product as its users run it: spark-submit and `sparklr train`, on a standalone cluster."""

import importlib.util
import json
import signal
import sys
import sysconfig
import time
import venv
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparklr
from scripts.cluster import Cluster
from scripts.services import KEY, SECRET
from tests.spark.tables import PREVIOUS_MODEL, THROUGH_SPARK, estimates, optimum, table, write

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
ROWS = table(20_000)
NEEDED = ("numpy", "scipy", "pyarrow", "threadpoolctl")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


def python_with(folder, packages):
    """A Python that has these packages and no others, and the folder that they are in."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for name in packages:
        installed = Path(sysconfig.get_path("purelib"))
        assert importlib.util.find_spec(name)
        for source in filter(Path.exists, (installed / (name + end) for end in ("", ".py", ".libs"))):
            (site / source.name).symlink_to(source)
    return folder / "bin" / "python", site


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    return python_with(tmp_path_factory.mktemp("python"), NEEDED)[0]


@pytest.fixture
def launch(cluster, bare_python, tmp_path):
    """Starts a command in `tmp_path`, by spark-submit or else as `sparklr`."""
    started = []

    def start(job, *arguments, submit=True, python=bare_python, conf=None):
        conf = {"spark.sparklr.driver.bytes": 0, "spark.pyspark.python": python, **(conf or {})}
        (tmp_path / "spark-defaults.conf").write_text("".join(f"{name} {value}\n" for name, value in conf.items()))
        own = [sys.executable, "-m", "sparklr", job, "--master", cluster.url, *map(str, arguments)]
        # What spark-submit was told comes before the environment.
        variables = {"SPARK_CONF_DIR": str(tmp_path), "MASTER": "local[1]"}
        with (tmp_path / "out").open("w") as out, (tmp_path / "err").open("w") as err:
            command = cluster.submit(ROOT / "jobs" / f"{job}.py", *arguments) if submit else own
            env = cluster.environment | variables
            started.append(psutil.Popen(command, env=env, cwd=tmp_path, stdout=out, stderr=err))
        return started[-1]

    yield start
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def run(launch, tmp_path):
    def finished(*arguments, code=0, **options):
        status = launch(*arguments, **options).wait(1200)
        out, err = (tmp_path / "out").read_text(), (tmp_path / "err").read_text()
        assert status == code, out + err
        return out, err

    return finished


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def scratch_folders(cluster):
    with suppress(FileNotFoundError):
        return [folder for root in cluster.scratch for folder in root.glob("*/*/blockmgr-*/sparklr-*")]
    return scratch_folders(cluster)


def assert_optimum(tmp_path, rows=ROWS, atol=1e-6):
    np.testing.assert_allclose(estimates(sparklr.load(tmp_path / "model")), optimum(rows), atol=atol)


TRAIN = ("train", "--data", "data", "--model", "model")


def test_jobs_run_on_executors_that_lack_sparklr(run, tmp_path):
    write(ROWS, tmp_path / "data")
    secret = {"spark.hadoop.fs.s3a.secret.key": "dummy-secret"}
    out, err = run(*TRAIN, "--json", conf=secret)
    assert json.loads(out)["converged"]
    assert "Saved the model" in err
    assert "dummy-secret" not in err + (tmp_path / "model" / "report.html").read_text()
    assert_optimum(tmp_path)
    # SQL sends the rows through the JVM.
    out, _ = run("evaluate", *TRAIN[1:], "--where", "x0 > 0", "--json")
    assert json.loads(out)["rows"] == (ROWS["x0"].to_numpy() > 0).sum()
    run("score", *TRAIN[1:], "--output", "scored")
    assert len(pq.read_table(tmp_path / "scored")["probability"]) == len(ROWS)


def test_the_exit_code_of_a_fit_that_did_not_converge_survives(run, tmp_path):
    write(ROWS, tmp_path / "data")
    out, _ = run(*TRAIN, "--json", "--solver", "gd", "--max-iter", "1", code=3)
    assert not json.loads(out)["converged"]


def test_missing_and_old_dependencies_are_named_before_training(run, tmp_path):
    write(ROWS, tmp_path / "data")
    python, site = python_with(tmp_path / "python", ("numpy", "pyarrow"))
    (site / "threadpoolctl.py").write_text("__version__ = '2.2.0'")
    out, err = run(*TRAIN, python=python, code=2)
    assert "scipy>=1.11.1 (it is missing" in err
    assert "threadpoolctl>=3.0 (it has 2.2.0)" in err
    assert (out, "Traceback" in err) == ("", False)


def test_a_python_that_the_executors_lack(run, tmp_path):
    write(ROWS, tmp_path / "data")
    _, err = run(*TRAIN, python=tmp_path / "absent", submit=False, code=2)
    assert "spark.pyspark.python" in err


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that each process resolves differently")
def test_a_path_that_only_the_driver_sees(run, tmp_path):
    write(ROWS, tmp_path / "data")
    _, err = run("train", "--data", "/proc/self/cwd/data", "--model", "model", submit=False, code=2)
    *routes, line = err.splitlines()
    assert "the driver's own disk" in line and [route.split()[0] for route in routes] == ["Tasks", "Spark"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_stopped_driver_keeps_the_previous_model_and_resumes(cluster, launch, run, tmp_path, number):
    write(ROWS, tmp_path / "data")
    previous = tmp_path / "model" / "coefficients.parquet"
    previous.parent.mkdir()
    previous.write_bytes(PREVIOUS_MODEL)
    command = (*TRAIN, "--overwrite", "--solver", "gd", "--learning-rate", "1", "--json")
    driver = launch(*command, submit=False)
    wait_for(lambda: len(list(tmp_path.glob("model/checkpoints/*.parquet"))) >= 2)
    assert scratch_folders(cluster)
    children = driver.children(recursive=True)
    driver.send_signal(number)
    status = driver.wait(120)
    if number != signal.SIGKILL:
        err = (tmp_path / "err").read_text()
        assert (status, scratch_folders(cluster)) == (128 + number, []), err
        assert err.endswith("Stopped. Run the same command again to carry on.\n")
        assert "Traceback" not in err
    wait_for(lambda: not scratch_folders(cluster))
    wait_for(lambda: not any(map(alive, children)))
    assert previous.read_bytes() == PREVIOUS_MODEL
    out, _ = run(*command, submit=False)
    assert json.loads(out)["resumed_from"] >= 2
    assert_optimum(tmp_path, atol=1e-4)


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_two_thousand_small_files(run, tmp_path):
    write(ROWS, tmp_path / "data", 2000)
    run(*TRAIN)
    assert_optimum(tmp_path)


@pytest.mark.parametrize(
    "route", [(), ("--where", "label >= 0"), ("--where", THROUGH_SPARK)], ids=["parquet", "query", "frame"]
)
def test_sorted_rows_nearly_all_in_one_file(run, tmp_path, route):
    rows = table(200_000).sort_by("label")
    write(rows[:100], tmp_path / "data", 50)
    pq.write_table(rows[100:], tmp_path / "data" / "whale.parquet")
    run(*TRAIN, *route)
    assert_optimum(tmp_path, rows)


def test_one_huge_file_streams_through_a_small_scratch_and_small_workers(cluster, launch, tmp_path):
    """1.6 GB, in two row groups. Copies of the same rows have those rows' optimum."""
    rows = table(50_000, 100)
    with pq.ParquetWriter(tmp_path / "data", rows.schema, compression="none", use_dictionary=False) as writer:
        for _ in range(2):
            writer.write_table(pa.concat_tables([rows] * 20))
    driver, peak, kept = launch(*TRAIN, conf={"spark.sparklr.scratch.bytes": "200m"}), 0, 0
    while driver.poll() is None:
        with suppress(psutil.Error, FileNotFoundError):
            family = [child for process in cluster.processes() for child in process.children(recursive=True)]
            for memory in [
                child.memory_info() for child in filter(alive, family) if "pyspark.daemon" in child.cmdline()
            ]:
                peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            for folder in scratch_folders(cluster):
                kept = max(kept, sum(file.stat().st_blocks * 512 for file in folder.iterdir()))
        time.sleep(0.1)
    (tmp_path / "data").unlink()
    assert driver.returncode == 0, (tmp_path / "err").read_text()
    assert 0 < peak < 500 << 20
    assert kept <= 200 << 20
    assert_optimum(tmp_path, rows)


def test_a_thousand_partitions_with_a_thousand_coefficients(run, tmp_path):
    """Their Hessians are 4 GB a pass, against the default `maxResultSize` of 1 GB."""
    rows = table(20_000, 999)
    x = np.column_stack(rows.drop_columns("label").columns)
    write(pa.table({"x": list(x), "label": rows["label"]}), tmp_path / "data", 1000, compression="none")
    run(*TRAIN, conf={"spark.default.parallelism": 1000})
    assert_optimum(tmp_path, rows)
    assert np.isfinite(sparklr.load(tmp_path / "model").coefficients["std_error"].to_numpy()).all()


def test_s3_with_credentials_in_the_environment(s3, run, tmp_path):
    for file in Path(write(ROWS, tmp_path / "data")).iterdir():
        s3.client.upload_file(str(file), s3.name, f"data/{file.name}")
    keys = {"spark.executorEnv.AWS_ACCESS_KEY_ID": KEY, "spark.executorEnv.AWS_SECRET_ACCESS_KEY": SECRET}
    out, err = run("train", "--data", f"{s3.uri}/data", "--model", f"{s3.uri}/model", conf=keys)
    assert "dummy" not in out + err
    np.testing.assert_allclose(estimates(sparklr.load(f"{s3.uri}/model")), optimum(ROWS), atol=1e-6)
