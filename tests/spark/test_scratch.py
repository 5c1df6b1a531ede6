import errno
import os
import shutil
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

from sparklr.data.inputs import NumberColumn
from sparklr.data.packing import pack
from sparklr.data.spec import ModelSpec
from sparklr.spark.passes.scratch import Scratch
from tests.spark.tables import table

LAYOUT = ModelSpec(tuple(NumberColumn(f"x{index}") for index in range(4)), "label")
BLOCKS = [block for seed in range(5) for block in pack(table(3000, seed=seed).to_batches(), LAYOUT)]


@pytest.fixture(autouse=True)
def local_dirs(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", f"{tmp_path},/not/used")


def prepared(budget=None):
    scratch = Scratch("run", budget)
    scratch.prepare()
    return scratch


def assert_whole(blocks):
    for found, block in zip(blocks, BLOCKS, strict=True):
        assert np.array_equal(found.numbers, block.numbers)
        assert found.digest == block.digest


def used(scratch):
    return sum(file.stat().st_size for file in scratch.folder.glob("[!.]*"))


def test_blocks_come_back_from_a_private_folder(tmp_path):
    scratch = prepared()
    assert scratch.read("key") is None
    assert_whole(scratch.keeping("key", BLOCKS))
    assert_whole(scratch.read("key"))
    assert scratch.folder.stat().st_mode & 0o777 == 0o700
    scratch.remove()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("share", [0, 1e-5, 0.3, 0.9, 0.999999])
def test_a_truncated_file_is_a_miss(share):
    scratch = prepared()
    list(scratch.keeping("key", BLOCKS))
    os.truncate(scratch.folder / "key", int(share * used(scratch)))
    assert scratch.read("key") is None
    assert not list(scratch.folder.glob("[!.]*"))


@pytest.mark.parametrize(("budget", "n_kept"), [(1000, 0), (700_000, 1), (1_400_000, 2)])
def test_the_budget_holds_at_every_moment_and_loses_no_block(budget, n_kept):
    scratch = prepared(budget)
    for key in "abc":
        passed = []
        for block in scratch.keeping(key, BLOCKS):
            passed.append(block)
            assert used(scratch) <= budget
        assert_whole(passed)
    assert [scratch.read(key) is not None for key in "abc"] == [index < n_kept for index in range(3)]


def test_no_budget_touches_no_disk(tmp_path):
    assert_whole(prepared(0).keeping("key", BLOCKS))
    assert not list(tmp_path.iterdir())


def test_by_default_half_of_the_free_space_is_left(monkeypatch):
    scratch, usage = prepared(), namedtuple("usage", "free")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(2_000_000 - used(scratch)))
    for key in "abc":
        assert_whole(scratch.keeping(key, BLOCKS))
    assert 0 < used(scratch) <= 1_000_000


@pytest.mark.parametrize("writes", [0, 3, 14])
def test_a_disk_that_fills_up_keeps_nothing_and_loses_no_block(monkeypatch, writes):
    class Filling:
        def __init__(self, file):
            self.file, self.left = file, writes

        def __getattr__(self, name):
            return getattr(self.file, name)

        def write(self, data):
            if (left := self.left) == 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            self.left = left - 1
            return self.file.write(data)

    scratch, opened = prepared(), Path.open
    monkeypatch.setattr(Path, "open", lambda *args, **options: Filling(opened(*args, **options)))
    assert_whole(scratch.keeping("key", BLOCKS))
    assert scratch.read("key") is None
    assert used(scratch) == 0


def test_an_abandoned_pass_leaves_no_file():
    scratch = prepared()
    stream = scratch.keeping("key", BLOCKS)
    next(stream)
    stream.close()
    assert not list(scratch.folder.glob("[!.]*"))


def test_a_task_still_running_does_not_bring_back_a_removed_folder(tmp_path):
    scratch = prepared()
    stream = scratch.keeping("a", BLOCKS)
    first = next(stream)
    scratch.remove()
    assert_whole([first, *stream])
    assert_whole(scratch.keeping("b", BLOCKS))
    assert not list(tmp_path.iterdir())
