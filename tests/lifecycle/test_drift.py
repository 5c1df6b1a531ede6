import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from scipy.stats import norm

from sparklr.data.packing import pack
from sparklr.data.spec import ModelSpec
from sparklr.lifecycle import records
from sparklr.lifecycle.drift import drift
from sparklr.lifecycle.profile import Profile, profile_of
from sparklr.lifecycle.sampling import ROW, Sample, sample_of
from tests import local
from tests.lifecycle.runs import day, events

ROWS = 20_000


def drifted(before, now, **settings):
    """From a model of one table to another table."""
    rng = np.random.default_rng(0)
    tables = [pa.table(columns) for columns in (before, now)]
    tables = [table.append_column("label", pa.array(rng.integers(2, size=len(table)))) for table in tables]
    fitted = local.fit(tables[0], reg=1.0, **settings).fitted
    spec = ModelSpec(fitted.scorer.encoder.inputs, "label", settings.get("weight"))
    old, new = (Sample.concatenate([whole(block, spec) for block in pack(t.to_batches(), spec)]) for t in tables)
    profile = records.decode(records.encode(profile_of(old, {})), Profile, None)
    found = drift(fitted, profile, fitted, profile, new, None)
    return {one.feature: one for one in found.features}, {alert.kind for alert in found.warnings}


def whole(block, spec):
    rows = np.ones(block.n_rows, ROW)
    rows["weight"] = rows["variance"] = 1 if block.sample_weight is None else block.sample_weight
    return sample_of(block, spec, np.arange(block.n_rows), rows)


def test_psi_of_a_shifted_normal_is_the_analytic_one():
    rng = np.random.default_rng(1)
    features, kinds = drifted({"x": rng.normal(size=ROWS)}, {"x": rng.normal(0.6, size=ROWS)})
    now = np.diff(norm.cdf(norm.ppf(np.linspace(0, 1, 11)) - 0.6))
    assert features["x"].psi == pytest.approx((now - 0.1) @ np.log(now / 0.1), rel=0.08)
    assert kinds == {"psi"}


def test_levels_are_counted_by_weight():
    before, now = {"c": list("ab") * 500, "w": [1.0] * 1000}, {"c": list("ab") * 500, "w": [3.0, 1.0] * 500}
    assert drifted(before, now, weight="w")[0]["c"].psi == pytest.approx(0.25 * np.log(1.5) - 0.25 * np.log(0.5))


@pytest.mark.parametrize("value", [0.0, 2.0])
def test_a_constant_that_moves_either_way_is_seen(value):
    assert drifted({"x": [1.0] * 500}, {"x": [value] * 500})[1] == {"psi"}


def test_missing_rates_and_new_levels():
    before = {"x": [1.0, 2, 3, 4] * 250, "c": list("abab") * 250, "empty": pa.nulls(1000, pa.float64())}
    now = before | {"x": [1.0, 2, None, np.nan] * 250, "c": ["a", "b", "new", None] * 250}
    features, kinds = drifted(before, now)
    assert (features["x"].missing_before, features["x"].missing_now, features["c"].missing_now) == (0, 0.5, 0.25)
    assert (features["c"].new_levels, features["c"].new_share, features["empty"].psi) == (["new"], 0.25, 0)
    assert kinds == {"psi", "missing", "new_levels"}


def mixed(seed, n_rows, moved=False):
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(n_rows, 3)) + np.array([0, 2 * moved, 0])
    used = 5000 + rng.integers(8, size=n_rows) + 4 * moved
    sparse = csr_array((np.ones(n_rows), used, np.arange(n_rows + 1)), (n_rows, 1 << 18))
    return {
        "dense": pa.array(dense.tolist()),
        "sparse": local.sparse_vectors(sparse),
        "user": [f"u{number}" for number in rng.integers(8, size=n_rows) + 4 * moved],
        "count": rng.poisson(1, n_rows),
    }


def test_vectors_and_hashed_columns():
    features, _ = drifted(mixed(0, 4000), mixed(1, 4000, moved=True), hash="user")
    assert {name for name, one in features.items() if one.psi > 0.2} == {
        "dense[1]",
        "dense (norm)",
        "sparse (positions)",
        "user (hashed to 20 bits)",
    }
    assert sorted(features["sparse (positions)"].new_levels) == ["5008", "5009", "5010", "5011"]
    assert features["user (hashed to 20 bits)"].new_share == pytest.approx(0.5, abs=0.03)
    assert len(features) == 50


@pytest.mark.parametrize("n_rows", [30, 100, 3000])
def test_two_samples_of_one_population_raise_no_warning(n_rows):
    assert drifted(mixed(0, 3000), mixed(n_rows, n_rows), hash="user")[1] == set()


def test_label_rate_calibration_and_schema_warn_and_do_not_block(site, plain_reports):
    table = site.holds(events())
    site.run("1", as_of=day(50))
    table.loc[(table.t >= day(50)) & (table.key % 6 == 0), "y"] = 1
    site.holds(table.drop(columns="w").assign(extra=1, key=table.key.astype(str)))
    outcome = site.run("2", as_of=day(60), max_regression=0.1)
    found, holdout = outcome.findings.drift, table[table.t >= day(50)]
    assert outcome.version.promoted, outcome.version.reasons
    assert [alert.kind for alert in found.warnings] == ["schema"] * 3 + ["label_rate", "calibration"]
    assert found.label_rate[0].before == pytest.approx(table[table.t < day(40)].y.mean())
    assert found.label_rate[0].now == found.calibration.classes[0].observed == pytest.approx(holdout.y.mean())
    assert found.schema_changes[2] == "Column 'key' was bigint, and is now string."
