import math
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from scripts import settings_reference
from sparklr import InputError
from sparklr.settings.base import read_job
from sparklr.settings.training import TrainSettings


def test_text_and_python_spellings_agree():
    typed = {
        "features": 'a, "b,c"',
        "reg": "0.1,1",
        "bounds": "r=2=0:,x=-1:1",
        "time": "t",
        "as_of": "2013-11-01T01:00+01:00",
    }
    python = {"features": ["a", "b,c"], "reg": [1, 0.1], "time": "t", "as_of": datetime(2013, 11, 1, tzinfo=UTC)}
    bounds = {"r=2": (0, None), "x": [-1, 1]}
    settings = TrainSettings.of(typed | {"holdout": "36h"})
    assert settings == TrainSettings.of(python | {"bounds": bounds, "holdout": timedelta(hours=36)})
    assert settings.bounds["r=2"] == (0, math.inf) and settings.tuned


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"l1ratio": 1}, "Unknown setting 'l1ratio'. Did you mean 'l1_ratio'"),
        ({"regParam": 1}, "Unknown setting 'regParam'. Did you mean 'reg'"),
        ({"reg": -1}, "Bad value for `reg`, -1"),
        ({"reg": "nan"}, "Bad value for `reg`"),
        ({"threshold": 2}, "`threshold`, 2: it should be less than or equal to 1"),
        ({"solver": "adam"}, "'auto', 'newton', 'gd', 'sgd' or 'lbfgs'"),
        ({"l1_ratio": 0.5}, "`l1_ratio` has no effect without a `reg`"),
        ({"learning_rate": 0.1}, "`learning_rate` has no effect unless"),
        ({"epochs": 3, "solver": "gd"}, "`epochs` has no effect"),
        ({"max_iter": 3, "solver": "sgd"}, "`max_iter` has no effect"),
        ({"hash_bits": 10}, "`hash_bits` has no effect"),
        ({"folds": 3, "reg": 1}, "`folds` has no effect"),
        ({"holdout": 0.3}, "`holdout` has no effect"),
        ({"holdout": 0.3, "time": "t"}, "a length such as 7d with `time`"),
        ({"window": "3d", "time": "t"}, "longer than `holdout`"),
        ({"as_of": "yesterday", "time": "t"}, "Bad value for `as_of`"),
        ({"bounds": "x=2:1"}, "lower bound should not be above"),
        ({"class_weight": "a=0"}, "above 0"),
    ],
)
def test_bad_settings_are_named(values, message):
    with pytest.raises(InputError, match=message):
        TrainSettings.of(values)


@pytest.mark.parametrize("job", ["flights", "clicks"])
def test_example_jobs_are_valid(job):
    settings = TrainSettings.of(read_job(Path(__file__).parents[2] / "conf" / f"{job}.toml"))
    assert settings.features or settings.formula


def test_the_reference_page_is_current():
    assert settings_reference.PAGE.read_text() == settings_reference.page(), "run `make docs`"
