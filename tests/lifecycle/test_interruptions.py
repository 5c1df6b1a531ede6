import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count

import numpy as np
import pytest

from sparklr.errors import InputError
from sparklr.lifecycle.store import Store, is_store
from sparklr.storage.location import Location, locate
from sparklr.workflows.models import open_model
from tests.lifecycle.runs import Site, day, events

pytestmark = pytest.mark.usefixtures("plain_reports")


class Killed(BaseException):
    pass


def kill_after(patch, n_writes):
    """Count writes and deletions down, and stop just after the last."""
    left = count(n_writes - 1, -1)

    def counted(method):
        def call(*args, **named):
            method(*args, **named)
            if next(left) == 0:
                raise Killed

        return call

    for name in ("write", "delete"):
        patch.setattr(Location, name, counted(getattr(Location, name)))


def in_service(store):
    """The current version's number, after reading its model in full."""
    if not is_store(locate(store)) or Store(store).current() is None:
        return 0
    return open_model(store)[1].number


def assert_finished_once(store, number, coef):
    assert [event.current for event in Store(store).history()] == list(range(1, number + 1))
    np.testing.assert_allclose(open_model(store)[0].scorer.coef, coef, atol=1e-5)
    assert not list(store.glob("runs/*/checkpoints/*.parquet"))


@pytest.mark.parametrize("old", [pytest.param(0, marks=pytest.mark.slow), 1])
def test_a_stop_after_any_write_leaves_a_whole_model_and_the_retry_finishes(site, tmp_path, monkeypatch, old):
    site.holds(events())
    site.store.mkdir()
    if old:
        site.run("old", as_of=day(50))
    seen, resumed, coef = set(), set(), None
    for n_writes in count():
        store = shutil.copytree(site.store, tmp_path / f"attempt-{n_writes}")
        with monkeypatch.context() as patch, suppress(Killed):
            kill_after(patch, n_writes)
            site.run("new", store=store, as_of=day(60))
            if n_writes:
                break
        seen.add(in_service(store))
        outcome = site.run("new", store=store, as_of=day(60))
        resumed.add(outcome.findings.training.resumed_from)
        coef = open_model(store)[0].scorer.coef if coef is None else coef
        assert_finished_once(store, old + 1, coef)
    assert seen == {old, old + 1} and n_writes > 7 and len(resumed) > 1


def test_a_retry_keeps_the_first_attempts_as_of_though_the_table_has_grown(site, monkeypatch):
    table = events()
    first = site.holds(table[table.t < day(50)])
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after(patch, 4)
        site.run("1")
    site.holds(table)
    outcome = site.run("1")
    assert (outcome.version.as_of - first.t.max()).total_seconds() == 1e-6
    assert outcome.findings.training.resumed_from == 2
    assert outcome.findings.training.rows + outcome.findings.challenger_metrics.rows == len(first)


def test_a_finished_id_repeats_its_decision_without_the_data_even_after_a_rollback(site, spark, s3):
    site.holds(events())
    site.store, run_id = f"{s3.uri}/late", "../scheduled__2013-11-01T00:00:00+00:00"
    site.run("1", as_of=day(50))
    first = site.run(run_id)
    Store(site.store).rollback(1)
    site.data.unlink()
    again = site.run(run_id, fail_on_reject=True)
    assert (again.version, again.findings) == (first.version, first.findings)
    assert again.repeated and again.version.promoted and again.current.number == 1
    with pytest.raises(InputError, match="other settings: 'reg'"):
        site.run(run_id, reg=0.1)


@pytest.mark.slow
def test_sigkill_at_random_moments(tmp_path):
    site, rng = Site(tmp_path), random.Random(0)
    site.holds(events(days=80, per_day=500))

    def start(number):
        arguments = site.arguments(str(number), "--as-of", day(40 + 5 * number).isoformat(), "--json")
        command = [sys.executable, "-m", "sparklr", *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)

    def once_loaded(process):
        """Nothing is written while the JVM starts, so a kill there would prove little."""
        assert any(line.startswith(b"Read ") for line in process.stderr)
        return time.monotonic()

    first = start(1)
    dataset = once_loaded(first)
    first.communicate()
    rest, kills = time.monotonic() - dataset, 0
    for number in range(2, 5):
        process = start(number)
        once_loaded(process)
        time.sleep(rest * rng.random() ** 2)
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        kills += process.returncode == -signal.SIGKILL
        assert in_service(site.store) in (number - 1, number)
        result = json.loads(start(number).communicate()[0])
        assert (result["promoted"], result["version"], result["current"]) == (True, number, number)
    assert kills and len(Store(site.store).history()) == 4
    assert not list(site.store.glob("runs/*/checkpoints/*.parquet"))
