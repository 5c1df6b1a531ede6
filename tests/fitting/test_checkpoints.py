import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from pytest import approx

from sparklr.backports import PAGE_CHECKS
from sparklr.checkpoints.folder import Checkpoints
from sparklr.solvers.run import Controls, SolverRun
from sparklr.storage.location import locate
from tests.local import EXACT_SOLVERS, T, column, columns_of, fit, simulate

MATRIX, LABEL = simulate(0, 400, 4, 3)
DATA = columns_of(MATRIX) | {"label": LABEL}


class Killed(BaseException):
    pass


@pytest.fixture
def interrupt(monkeypatch, tmp_path):
    """Run a fit until it has saved its second checkpoint."""

    def run(data, **settings):
        save = Checkpoints.save

        def save_then_die(self, *args, **kwargs):
            save(self, *args, **kwargs)
            if len(self.folder.list()) == 2:
                raise Killed

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(Checkpoints, "save", save_then_die)
            fit(data, checkpoint_dir=tmp_path, **settings)
        return sorted(tmp_path.iterdir())

    return run


@pytest.mark.parametrize(
    "settings",
    [{"solver": name} for name in [*EXACT_SOLVERS, "sgd"]]
    + [{"multiclass": "ovr"}, {"reg": [0.1, 0.01], "l1_ratio": 1}],
)
def test_a_rerun_resumes_to_the_same_optimum(interrupt, tmp_path, settings):
    files = interrupt(DATA, **settings)
    assert pq.read_table(files[-1]).column_names == ["weight"]
    resumed, whole = fit(DATA, checkpoint_dir=tmp_path, **settings), fit(DATA, **settings)
    assert resumed.result.resumed_from == 2 and whole.result.resumed_from is None
    assert column(resumed) == approx(column(whole), abs=2e-5)
    assert resumed.result.passes < whole.result.passes or settings.get("solver") in ("gd", "lbfgs")


def test_repartitioned_rows_are_the_same_rows(interrupt, tmp_path):
    interrupt(DATA)
    backwards = {name: values[::-1] for name, values in DATA.items()}
    assert fit(backwards, 3, checkpoint_dir=tmp_path).result.resumed_from == 2


@pytest.mark.parametrize(
    ("data", "settings", "slope"),
    [(T | {"label": [1 - label for label in T["label"]]}, {}, -2.197225), (T, {"reg": 0.1}, 1.410794)],
)
def test_other_data_or_settings_never_resume(interrupt, tmp_path, data, settings, slope):
    interrupt(T)
    model = fit(data, checkpoint_dir=tmp_path, **settings)
    assert model.result.resumed_from is None and column(model)[1] == approx(slope, abs=1e-6)


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[: len(whole) // 2],
        lambda whole: b"",
        pytest.param(
            lambda whole: whole[:90] + b"oops" + whole[94:],
            marks=pytest.mark.skipif(not PAGE_CHECKS, reason="this PyArrow has no page checksums"),
        ),
    ],
)
def test_a_torn_checkpoint_gives_way_to_the_one_before(interrupt, tmp_path, damage):
    newest = interrupt(DATA)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    assert fit(DATA, checkpoint_dir=tmp_path).result.resumed_from == 1


def test_clearing_touches_only_checkpoints(interrupt, tmp_path):
    interrupt(DATA)
    (tmp_path / "notes.parquet").write_text("mine")
    Checkpoints(locate(tmp_path), "0" * 64).clear()
    assert len(list(tmp_path.iterdir())) == 3
    Checkpoints(locate(tmp_path), "0" * 64).clear(others_too=True)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.parquet"]


def test_the_first_format_still_opens(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "checkpoint-v1", tmp_path / "copy")
    run = SolverRun(None, Controls(1, 0), np.zeros(2), 0.0, np.zeros(2))
    assert Checkpoints(locate(folder), "a" * 64).restore("fit", [run]) == 7
    assert (run.point.tolist(), run.iteration, run.step) == ([0.5, -1.25], 7, 0.125)


EVERY_TERM = {"features": "x,z,a,k,h,v", "categorical": "k", "hash": "h", "hash_bits": 4, "interactions": "a:k,a:x"}


@pytest.mark.parametrize(
    "settings", [{"features": "x,z,a"}, EVERY_TERM | {"degree": 2, "reg": 0.01, "weight": "w", "time": "day"}]
)
def test_a_fit_that_the_first_release_left_unfinished_resumes(tmp_path, settings):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures" / "killed-v1", tmp_path / "copy")
    rows = pq.read_table(folder / "rows.parquet")
    resumed = fit(rows, checkpoint_dir=folder / "checkpoints", **settings)
    assert resumed.result.resumed_from == 1 and column(resumed) == approx(column(fit(rows, **settings)), abs=1e-6)
    assert len(list((folder / "checkpoints").iterdir())) == 1
