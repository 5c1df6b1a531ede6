import os
import subprocess
import sys
from contextlib import nullcontext

import pytest

from sparklr import InputError
from sparklr.storage.location import locate
from sparklr.workflows import score_folder
from sparklr.workflows.score_folder import check_apart, check_output, publishing

OLD, NEW = "part-00000-0123abcd.snappy.parquet", "part-00000-4567abcd.snappy.parquet"


@pytest.fixture(params=["renaming", "in place"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "in place":
        monkeypatch.setattr(score_folder, "_can_rename", lambda _: False)
    with publishing(locate(tmp_path / "out"), False) as staged:
        (staged / OLD).write(b"old", replace=False)
    return locate(tmp_path / "out")


def test_old_scores_go_only_once_the_new_are_whole(folder):
    with publishing(folder, True) as staged:
        (staged / NEW).write(b"new", replace=False)
        assert OLD in folder.list() and not {NEW, "_SUCCESS"} <= set(folder.list())
    assert folder.list() == ["_SUCCESS", "_sparklr_scores", NEW]
    assert os.listdir(folder.parent.path) == ["out"]


def test_a_failure_leaves_the_old_scores(folder):
    with pytest.raises(KeyboardInterrupt), publishing(folder, True) as staged:
        (staged / NEW).write(b"new", replace=False)
        raise KeyboardInterrupt
    assert folder.list() == ["_SUCCESS", "_sparklr_scores", OLD]
    assert os.listdir(folder.parent.path) == ["out"]


KILLED = """
import os, sys
from sparklr.storage.location import locate
from sparklr.workflows.score_folder import publishing
with publishing(locate(sys.argv[1]), True):
    os._exit(9)
"""


def test_a_later_run_removes_what_a_killed_one_left_but_not_what_a_live_one_has(tmp_path):
    with publishing(locate(tmp_path / "live"), False) as staged:
        (staged / NEW).write(b"new", replace=False)
        assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "out"]).returncode == 9
        assert len(os.listdir(tmp_path)) == 2
        with publishing(locate(tmp_path / "out"), False):
            pass
    assert sorted(os.listdir(tmp_path)) == ["live", "out"] and (tmp_path / "live" / NEW).exists()


def test_only_earlier_scores_may_be_replaced(folder):
    check_output(folder, True)
    with pytest.raises(InputError, match="overwrite=True"):
        check_output(folder, False)
    (folder / "notes.txt").write(b"", replace=False)
    with pytest.raises(InputError, match="notes.txt"):
        check_output(folder, True)
    (folder / "notes.txt").delete()
    (folder / "_sparklr_scores").delete()
    with pytest.raises(InputError, match="not written by sparklr"):
        check_output(folder, True)


def test_a_file_that_arrives_during_the_run_is_kept(tmp_path):
    with pytest.raises(InputError, match="notes.txt"), publishing(locate(tmp_path / "out"), True):
        locate(tmp_path / "out" / "notes.txt").write(b"mine", replace=False)
    assert (tmp_path / "out" / "notes.txt").read_bytes() == b"mine"


@pytest.mark.parametrize("output", ["", "data", "data/scores", "models", "models/m"])
def test_the_output_is_apart_from_what_is_read(output, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "data")
    data, model = [locate(tmp_path / "link")], locate(tmp_path / "models/m")
    check_apart(locate(tmp_path / "data2"), data, model)
    with pytest.raises(InputError, match="Choose another"):
        check_apart(locate(tmp_path / output), data, model)


def test_every_scheme_for_s3_names_the_same_bucket(tmp_path):
    with pytest.raises(InputError, match="inside the data"):
        check_apart(locate("s3a://bucket/t/scores"), [locate("s3://bucket/t")], locate(tmp_path))


@pytest.mark.parametrize(("glob", "taken"), [("*", True), ("*/*.parquet", True), ("*.parquet", False), ("d=*", False)])
def test_an_output_that_the_glob_would_read_next_time(glob, taken, tmp_path):
    with pytest.raises(InputError, match="inside the data") if taken else nullcontext():
        check_apart(locate(tmp_path / "scores"), [locate(tmp_path / glob)], locate("/nowhere/model"))


KILLED_BETWEEN_PARTITIONS = f"""
import os, sys
from sparklr.storage.location import locate
from sparklr.workflows import score_folder
swap = score_folder._swap
score_folder._swap = lambda *paths: (swap(*paths), os._exit(9))
with score_folder.publishing_partitions(locate(sys.argv[1]), ["d=1", "d=2"], True) as staged:
    for name in ("d=1", "d=2"):
        (staged / name / "{NEW}").write(b"new", replace=False)
"""


def test_a_kill_leaves_each_partition_whole(tmp_path):
    table, names = locate(tmp_path), ["d=1", "d=2", "d=3"]
    with score_folder.publishing_partitions(table, names, False) as staged:
        for name in names:
            (staged / name / OLD).write(b"old", replace=False)
    assert subprocess.run([sys.executable, "-c", KILLED_BETWEEN_PARTITIONS, tmp_path]).returncode == 9
    assert [(table / name).list() for name in names] == [["_SUCCESS", "_sparklr_scores", x] for x in (NEW, OLD, OLD)]
    with publishing(table / "d=4", False):
        pass
    assert sorted(os.listdir(tmp_path)) == [*names, "d=4"]
