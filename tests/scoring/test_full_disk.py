"""A disk that fills gives one message, and leaves what was there."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import sparklr
from sparklr import InputError
from sparklr.storage.location import Location, StorageError
from tests import local
from tests.scoring.scorers import write

# Runs where "disk" is a small file system of its own. Each attempt is made with just so many bytes free.
PRELUDE = """
import json, os, shutil, sys
from pathlib import Path
import sparklr

def contents():
    return {str(p): p.read_bytes() for p in Path("disk/out").rglob("*") if p.is_file()}, sorted(os.listdir("disk"))

def leave_free(size):
    Path("disk/filler").write_bytes(b"")
    Path("disk/filler").write_bytes(bytes(shutil.disk_usage("disk").free - size))
"""
SAVING = """
old, new = sparklr.load("old"), sparklr.load("new")
new.save("whole")
whole, outcomes = {f"disk/out/{p.name}": p.read_bytes() for p in Path("whole").iterdir()}, []
model, report = map(len, (whole["disk/out/coefficients.parquet"], whole["disk/out/report.html"]))
old.save("disk/out")
for free in (0, model + 8192, report + 4096, model + report + 16384):
    leave_free(free)
    before = contents()
    try:
        new.save("disk/out", overwrite=True)
        outcomes.append("new" if contents()[0] == whole else "mixed")
    except sparklr.InputError as error:
        outcomes.append("old" if contents() == before and "No space left" in str(error) else str(error))
print(json.dumps(outcomes))
"""
SCORING = """
from sparklr.cli.main import run

command = ["score", "--model", "old", "--output", "disk/out", "--overwrite", "--master", "local[1]", "--data"]
assert run([*command, sys.argv[1]]) == 0
leave_free(65536)
before = contents()
print("--- full", file=sys.stderr, flush=True)
codes = [run([*command, sys.argv[2], *where]) for where in ([], ["--where", "0 in (select id from range(2))"])]
print(json.dumps([codes, contents() == before]))
"""


def on_a_small_disk(script, folder, *arguments):
    (folder / "disk").mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m none disk && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], cwd=folder, capture_output=True).returncode:
        pytest.skip("this user cannot mount a file system")
    command = [*mounted, sys.executable, "-c", PRELUDE + script, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), done.stderr


def test_a_model_and_its_report_stay_a_pair(tmp_path):
    local.fit(local.T).save(tmp_path / "old")
    local.fit(local.M).save(tmp_path / "new")
    assert on_a_small_disk(SAVING, tmp_path)[0] == ["old", "old", "old", "new"]


def test_the_earlier_model_comes_back_if_the_report_fails_late(tmp_path, monkeypatch):
    local.fit(local.T).save(tmp_path)
    report, write_file = (tmp_path / "report.html").read_bytes(), Location.write

    def failing(self, data, replace):
        if self.name == "report.html":
            raise StorageError("The connection was lost.")
        write_file(self, data, replace)

    monkeypatch.setattr(Location, "write", failing)
    with pytest.raises(InputError, match="connection"):
        local.fit(local.M).save(tmp_path, overwrite=True)
    assert sparklr.load(tmp_path).classes == [0, 1] and (tmp_path / "report.html").read_bytes() == report


def test_scoring_says_so_once_on_either_route(tmp_path):
    local.fit(local.T).save(tmp_path / "old")
    small, large = (write({"x": np.random.default_rng(0).normal(size=size)}, tmp_path) for size in (10, 50_000))
    outcome, log = on_a_small_disk(SCORING, tmp_path, small, large)
    assert outcome == [[2, 2], True]
    said = log.partition("--- full\n")[2].splitlines()
    said = [line for line in said if not line.startswith("Spark reads and writes the rows")]
    assert said == ["Error: Cannot write the scores: No space left on device. Any earlier scores are as they were."] * 2
