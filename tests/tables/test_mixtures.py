"""Tables whose files disagree on a column's type. The reference is Spark's reading of files that agree."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sparklr
from sparklr.backports import PYARROW
from tests.spark.tables import estimates, optimum, table
from tests.tables.rows import direct_rows, frame_rows, opened, put, types

MIXTURES = {
    "a gap makes doubles": ([1, -(2**53)], [1.5, None], pa.float64()),
    "floats and longs": (pa.array([0.1, 2], pa.float32()), [1, 2**40 + 1], pa.float64()),
    "downcast integers": (pa.array([1, 255], pa.uint8()), [1, 2**40], pa.int64()),
    "no text yet": ([None, None], ["a", None], pa.string()),
    "no list today": ([[1.0], []], [None, None], pa.list_(pa.float64())),
    "decimals": ([Decimal("111.5")], [Decimal("1.25")], pa.decimal128(5, 2)),
}


@pytest.mark.parametrize("case", MIXTURES)
def test_every_route_reads_the_type_that_holds_all_the_values(spark, tmp_path, case):
    *days, kind = MIXTURES[case]
    for folder, values in zip(("day=007/at=a b", "day=x[1]/at=%3D"), map(pa.array, days), strict=True):
        put(tmp_path / "as saved" / folder / "a.parquet", {"a.b": values})
        put(tmp_path / "clean" / folder / "a.parquet", {"a.b": values.cast(kind)})
    found, expected = opened(spark, tmp_path / "as saved"), spark.read.parquet(str(tmp_path / "clean"))
    assert types(found.frame) == types(expected)
    assert frame_rows(found.frame) == direct_rows(found) == frame_rows(expected)


@pytest.mark.skipif(PYARROW < 16, reason="PyArrow cannot write or cast these yet")
def test_every_half_precision_number_is_read_exactly(spark, tmp_path):
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    for name, values in (("half", halves), ("single", halves.astype(np.float32))):
        put(tmp_path / name, {"x": pa.array(values, mask=np.arange(1 << 16) == 7), "bits": np.arange(1 << 16)})
    found = opened(spark, tmp_path / "half")
    assert direct_rows(found) == frame_rows(spark.read.parquet(str(tmp_path / "single")))
    # Spark 3.5 cannot open the footer of such a file.
    assert spark.version < "4" or frame_rows(found.frame) == direct_rows(found)


def test_daily_files_from_pandas_are_fitted_and_an_unused_clash_is_no_matter(spark, tmp_path):
    rows = table(600).to_pandas().assign(x0=lambda frame: frame.x0.round().astype(int))
    gap = pd.DataFrame({"x0": [None], "label": [1]}, dtype=float)
    rows[:300].assign(note=1).to_parquet(tmp_path / "a.parquet", index=False)
    pd.concat([rows[300:], gap]).assign(note="a").to_parquet(tmp_path / "b.parquet", index=False)
    for where in (None, "label >= 0"):
        model = sparklr.fit(tmp_path, exclude=["note"], missing="drop", where=where)
        np.testing.assert_allclose(estimates(model), optimum(pa.table(rows)), atol=1e-6)
    with pytest.raises(sparklr.InputError, match=r"b\.parquet.*note"):
        sparklr.fit(tmp_path)


def test_integers_that_a_double_would_round_are_refused(spark, tmp_path):
    put(tmp_path / "a.parquet", {"user": [2**53 + 1, 2**53], "label": [0, 1]})
    put(tmp_path / "b.parquet", {"user": [1.0, None], "label": [0, 1]})
    with pytest.raises(sparklr.InputError, match="'user' holds doubles in some files"):
        sparklr.fit(tmp_path, categorical=["user"])
