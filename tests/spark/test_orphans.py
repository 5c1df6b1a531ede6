import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import psutil
import pytest

from sparklr.spark.passes.scratch import OWNER, Scratch, claim, sweep
from tests.spark.tables import table, write

CLAIM = "import pathlib, sys; from sparklr.spark.passes.scratch import claim; claim(pathlib.Path(sys.argv[1]))"


def folder_in(root, *prefixes):
    folder = root.joinpath(*(f"{prefix}-{uuid.uuid4()}" for prefix in prefixes), f"sparklr-{uuid.uuid4().hex}")
    folder.mkdir(parents=True)
    (folder / "0-0").write_bytes(b"rows")
    return folder


def claim_and_end(folder):
    subprocess.run(["sh", "-c", '"$@"; true', "-", sys.executable, "-c", CLAIM, folder], check=True)


def test_a_new_run_removes_only_the_folders_of_dead_ones(tmp_path, monkeypatch):
    dead, on_a_worker = folder_in(tmp_path, "blockmgr"), folder_in(tmp_path, "spark", "executor", "blockmgr")
    alive, unclaimed, elsewhere, idle = (folder_in(tmp_path, "blockmgr") for _ in range(4))
    claim(alive)
    claim_and_end(dead)
    (on_a_worker / OWNER).write_text((dead / OWNER).read_text())
    (elsewhere / OWNER).write_text("another-" + (dead / OWNER).read_text())
    not_scratch = tmp_path / "sparklr-notes"
    not_scratch.mkdir()
    for folder in (idle, not_scratch):
        os.utime(folder, (0, 0))
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(alive.parent))
    assert Scratch(uuid.uuid4().hex, None).prepare()
    assert not any(folder.exists() for folder in (dead, on_a_worker, idle))
    assert all(folder.exists() for folder in (alive, unclaimed, elsewhere, not_scratch))


def test_a_link_is_not_followed(tmp_path):
    kept = folder_in(tmp_path / "kept")
    claim_and_end(kept)
    (tmp_path / kept.name).symlink_to(kept)
    sweep([tmp_path])
    assert (kept / "0-0").exists()


@pytest.mark.slow
def test_a_small_fit_removes_what_a_killed_driver_and_jvm_left(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "sparklr", "train", "--data", write(table(5000), tmp_path / "rows")]
    env = os.environ | {"SPARK_LOCAL_DIRS": str(scratch)}
    in_tasks = env | {"PYSPARK_SUBMIT_ARGS": "--conf spark.sparklr.driver.bytes=0 pyspark-shell"}
    driver = psutil.Popen([*command, "--model", tmp_path / "a", "--solver", "gd"], env=in_tasks)
    while not list(scratch.glob("*/sparklr-*/0-0")):
        assert driver.poll() is None
        time.sleep(0.05)
    for process in [driver, *driver.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)
    driver.wait()
    assert list(scratch.glob("*/sparklr-*/0-0"))
    subprocess.run([*command, "--model", tmp_path / "b"], env=env, check=True)
    assert not list(scratch.glob("*/sparklr-*"))
