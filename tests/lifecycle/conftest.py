import pytest

from tests.lifecycle.runs import Site


@pytest.fixture
def site(request, tmp_path):
    """Its runs go through Spark if the test uses Spark, and otherwise take a pandas table."""
    return Site(tmp_path, on_spark="spark" in request.fixturenames)


@pytest.fixture
def distributed(spark):
    spark.conf.set("spark.sparklr.driver.bytes", "0")
    yield
    spark.conf.unset("spark.sparklr.driver.bytes")


@pytest.fixture
def plain_reports(monkeypatch):
    """Drawing the charts would be most of a small run's time."""
    monkeypatch.setattr("sparklr.workflows.retrain.render_report", lambda fitted, sections: repr(sections).encode())
