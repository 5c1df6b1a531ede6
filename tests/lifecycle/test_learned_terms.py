"""Curves and random effects through the gate."""

import pytest

from tests.lifecycle.runs import day, events, failed

pytestmark = pytest.mark.usefixtures("plain_reports")
FORMULA = "y ~ s(x) + s(z, monotone='down') + random(city) + random(user)"


@pytest.mark.parametrize("job", [{"formula": FORMULA}, {"smooth": True, "label": "y", "features": ["x", "z", "city"]}])
def test_a_healthy_day_is_promoted_and_a_rescaled_number_is_not(site, job, monkeypatch):
    monkeypatch.setattr("tests.lifecycle.runs.JOB", {"time": "t", "holdout": "10d"})
    table = site.holds(events(per_day=100).assign(user=lambda rows: rows.key * 7919 % 2500))
    assert site.run("1", as_of=day(40), **job).version.promoted
    second = site.run("2", as_of=day(50), **job)
    assert second.version.promoted and not failed(second)
    site.holds(table.assign(x=table.x.where(table.t < day(50), 100 * table.x)))
    assert not site.run("3", as_of=day(60), **job).version.promoted
