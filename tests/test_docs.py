"""Runs every ```python block, and every `$ ` command of a ```console block, page by page."""

import io
import re
import shlex
import subprocess
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from examples.flights import flights_csv
from scripts import python_reference
from sparklr.cli.main import run

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture(scope="module")
def flights():
    return pyarrow.csv.read_csv(io.BytesIO(flights_csv())).take(list(range(0, 320_000, 16)))


@pytest.fixture
def inside(spark, tmp_path, monkeypatch):
    """The JVM has a working directory of its own."""
    hadoop = spark._jvm.org.apache.hadoop.fs
    disk = hadoop.FileSystem.getLocal(spark._jsc.hadoopConfiguration())
    before = disk.getWorkingDirectory()
    disk.setWorkingDirectory(hadoop.Path(str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    yield
    disk.setWorkingDirectory(before)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, spark, flights, tmp_path, inside):
    pq.write_table(flights, "flights.parquet")
    (tmp_path / "out").mkdir()
    pyarrow.csv.write_csv(flights, "out/flights.csv")
    (tmp_path / "conf").symlink_to(ROOT / "conf")
    names = {"spark": spark}
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, str(page), "exec"), names)
            continue
        for command in re.findall(r"^\$ (.*)", text.replace("\\\n", " "), re.M):
            words = shlex.split(command, comments=True)
            code = run(words[1:]) if words[0] == "sparklr" else subprocess.call(command, shell=True)
            assert code == 0, command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_python_reference_is_current():
    assert python_reference.PAGE.read_text() == python_reference.page(), "run `make docs`"
