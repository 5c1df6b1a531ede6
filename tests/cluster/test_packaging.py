"""sparklr as it is installed, outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyspark
import pytest
from packaging.requirements import Requirement

import sparklr
from scripts.floors import PROJECT
from tests.spark.tables import estimates, optimum, table, write

slow = pytest.mark.slow
ROOT = Path(__file__).parents[2]
ROWS = table(2000)
(PLATFORM_RECIPE,) = re.findall(r"```sh\n(pip install .*?)```", (ROOT / "docs" / "clusters.md").read_text(), re.S)


@pytest.fixture(autouse=True)
def without_the_checkout(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    call("make", "dist", f"DIST={folder}", f"PY={sys.executable}", "READY=", cwd=ROOT)
    return folder


@pytest.fixture
def scripts(tmp_path):
    """The programs of a new environment that borrows our dependencies, but not sparklr itself."""
    venv.create(tmp_path / "env", symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"}))
    for source in Path(sysconfig.get_path("purelib")).iterdir():
        if "sparklr" not in source.name and source.name != "__pycache__":
            (site / source.name).symlink_to(source)
    return tmp_path / "env" / "bin"


def train(tmp_path, scripts, *command):
    write(ROWS, tmp_path / "data")
    env = os.environ | {"PYSPARK_PYTHON": str(scripts / "python"), "PYSPARK_DRIVER_PYTHON": str(scripts / "python")}
    done = call(*command, "--data", "data", "--model", "model", "--json", cwd=tmp_path, env=env)
    assert json.loads(done.stdout)["converged"]
    np.testing.assert_allclose(estimates(sparklr.load(tmp_path / "model")), optimum(ROWS), atol=1e-6)
    assert "<svg" in (tmp_path / "model" / "report.html").read_text()
    return done.stderr


def install(scripts, requirement):
    call(sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-deps", requirement)


@slow
def test_the_wheel_trains_without_a_word_from_spark(dist, scripts, tmp_path):
    install(scripts, *dist.glob("*.whl"))
    lines = train(tmp_path, scripts, scripts / "sparklr", "train").splitlines()
    assert {line.split()[0] for line in lines} <= {"Tasks", "Read", "Fitting:", "Checking:", "Saved"}


@slow
def test_a_git_url(scripts, tmp_path):
    repository = tmp_path / "repository"
    shutil.copytree(ROOT / "sparklr", repository / "sparklr")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add the package"]):
        call(*git, *command)
    install(scripts, f"git+{repository.as_uri()}")
    train(tmp_path, scripts, scripts / "sparklr", "train")


@slow
def test_the_zip_and_a_job_are_enough_for_spark_submit(dist, scripts, tmp_path):
    job = shutil.copy(ROOT / "jobs" / "train.py", tmp_path)
    submit = Path(pyspark.__file__).parent / "bin" / "spark-submit"
    train(tmp_path, scripts, submit, "--master", "local[2]", "--py-files", dist / "sparklr.zip", job)


def test_the_recipe_for_a_platform_lists_every_dependency_but_pyspark():
    listed = [word for word in shlex.split(PLATFORM_RECIPE) if ">=" in word]
    assert listed == [wanted for wanted in PROJECT["dependencies"] if not wanted.startswith("pyspark")]


@slow
def test_the_recipe_for_a_platform_leaves_it_its_own_pyspark(dist, tmp_path):
    """The environment starts empty. As on a platform, PySpark is only the zip file in Spark's own folder."""
    venv.create(tmp_path / "env", symlinks=True, with_pip=True)
    scripts, home = tmp_path / "env" / "bin", Path(pyspark.__file__).parent
    (tmp_path / "dist").symlink_to(dist)
    call("bash", "-ec", f". env/bin/activate\n{PLATFORM_RECIPE}", cwd=tmp_path)
    assert "pyspark" not in call(scripts / "pip", "list").stdout
    job = shutil.copy(ROOT / "jobs" / "train.py", tmp_path)
    train(tmp_path, scripts, "env", f"SPARK_HOME={home}", home / "bin" / "spark-submit", "--master", "local[2]", job)


def test_the_light_install_loads_a_model_and_scores_it(dist, tmp_path):
    """The environment has only what the manual lists, and what that requires."""
    [recipe] = re.findall(r"pip install --no-deps \.\npip install (.*)\n", (ROOT / "docs" / "scoring.md").read_text())
    venv.create(tmp_path / "env", symlinks=True)
    site, python = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "env"})), tmp_path / "env/bin/python"
    wanted = recipe.split()
    for name in wanted:
        requirements = map(Requirement, metadata.requires(name) or ())
        wanted += [each.name for each in requirements if not each.marker or each.marker.evaluate({"extra": ""})]
        for top in {file.parts[0] for file in metadata.files(name)} - {"..", "__pycache__", *os.listdir(site)}:
            (site / top).symlink_to(metadata.distribution(name).locate_file(top))
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", *dist.glob("*.whl"))
    rows = [{"x": index % 7 / 2, "c": "abc"[index % 3], "label": index % 2} for index in range(40)]
    model = sparklr.fit(pa.Table.from_pylist(rows))
    model.save(tmp_path / "model")
    program = f"""
import importlib.util, json, sparklr
assert not any(map(importlib.util.find_spec, ["pyspark", "pandas", "duckdb", "matplotlib"]))
model = sparklr.load("model")
print(json.dumps([*model.predict_proba({rows[0]}).tolist(), *model.predict_proba({rows[1:]}).tolist()]))
assert sparklr.load({str(ROOT / "tests/fixtures/model-v1")!r}).classes
"""
    found = json.loads(call(python, "-c", program, cwd=tmp_path).stdout)
    np.testing.assert_allclose(found, model.predict_proba(pa.Table.from_pylist(rows)), rtol=0, atol=1e-12)
