import pytest
from py4j.protocol import Py4JNetworkError

from sparklr.spark.failures import explained
from sparklr.spark.passes.jobs import Handles


def test_an_interrupt_outranks_the_broken_connection_that_it_leaves():
    with pytest.raises(KeyboardInterrupt), explained():
        try:
            raise KeyboardInterrupt
        finally:
            raise Py4JNetworkError("Answer from Java side is empty")


def test_small_results_come_and_fail_as_others_do(spark):
    handles = Handles(spark, ["a", "b", "c"], cache=False)
    job = handles.map(lambda index, item: item.encode() * index)
    assert job.collect(small=True) == job.collect() == [(0, b""), (1, b"b"), (2, b"cc")]
    failures = []
    for small in (False, True):
        with pytest.raises(Exception, match="ZeroDivisionError") as caught:
            handles.map(lambda index, item: 1 / 0).collect(small)
        failures.append(caught.type)
    assert failures[0] is failures[1]
