"""`half_life`, `label_delay` and `refit`."""

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm

import sparklr
from sparklr.errors import InputError
from tests.lifecycle.runs import BY_ID, JOB, day, events
from tests.local import column, fit

pytestmark = pytest.mark.usefixtures("plain_reports")
TERMS = {"features": JOB["features"], "label": "y"}


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
@pytest.mark.parametrize("partitions", [1, 3])
def test_a_half_life_weights_rows_by_age_and_gets_sandwich_errors(partitions):
    table = events()
    model = fit(table, partitions, **JOB | {"features": ["x", "z"]}, as_of=day(60), half_life="7d")
    rows = table[table.t < day(50)]
    weight = 0.5 ** ((day(50) - rows.t).dt.total_seconds() / (7 * 86400))
    expected = sm.GLM(rows.y, sm.add_constant(rows[["x", "z"]]), sm.families.Binomial(), var_weights=weight)
    expected = expected.fit(cov_type="HC0", tol=1e-12)
    assert column(model) == pytest.approx(expected.params.to_numpy(), abs=1e-6)
    assert column(model, "std_error") == pytest.approx(expected.bse.to_numpy(), rel=1e-3)
    assert model.result.holdout_metrics.weight == 500


def test_a_half_life_multiplies_other_weights():
    table, job = events(), JOB | {"as_of": day(60), "reg": 0.01, "class_weight": {1: 3}}
    aged = table.assign(w=table.w * 0.5 ** ((day(50) - table.t).dt.total_seconds() / (7 * 86400)))
    model, by_hand = fit(table, **job, weight="w", half_life="7d"), fit(aged, **job, weight="w")
    assert model.result.weight_kind == "frequency"
    assert column(model) == pytest.approx(column(by_hand), abs=1e-3)


def test_a_level_that_is_thousands_of_half_lives_old_does_no_harm():
    table = events(per_day=400)
    table.loc[table.t < day(2), "city"] = "old"
    model = fit(table, **JOB, as_of=day(60), half_life="12h")
    recent = fit(table, **JOB, as_of=day(60), half_life="12h", window="30d")
    assert model.result.converged
    assert model.predict_proba(table[-50:]) == pytest.approx(recent.predict_proba(table[-50:]), abs=1e-5)


def test_rows_whose_labels_may_be_late_are_not_used(site):
    table = events()
    site.holds(table.assign(y=table.y * (table.t < day(57))))
    outcome = site.run("a", as_of=day(60), label_delay="3d", half_life="20d")
    assert outcome.version.promoted and outcome.version.as_of == day(60)
    assert (outcome.findings.training.rows, outcome.findings.challenger_metrics.rows) == (47 * 50, 500)
    assert column(sparklr.load(site.store)) == pytest.approx(column(fit(table, **JOB, as_of=day(57), half_life="20d")))
    assert site.run("b", label_delay="3d").findings.challenger_metrics.rows == 500


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"half_life": "3d", "time": None, "holdout": None}, "`half_life` has no effect without `time`"),
        ({"label_delay": "5d", "window": "15d"}, "longer than `holdout` . `label_delay`"),
    ],
)
def test_settings_that_cannot_work(settings, message):
    with pytest.raises(InputError, match=message):
        fit(events(), **JOB | settings)


@pytest.mark.parametrize("split", [{}, BY_ID])
def test_a_refit_serves_a_model_of_every_row(tmp_path, split):
    table = events()
    stream = pa.Table.from_pandas(table).to_reader()
    result = sparklr.retrain(stream, **JOB | split, store=tmp_path, run_id="a", refit=True)
    assert result.promoted and result.training.rows < result.refit.rows == len(table)
    served = sparklr.load(tmp_path)
    assert column(served) == pytest.approx(column(fit(table, **TERMS)), abs=1e-7)
    assert not served.result.notes


def test_the_run_after_a_refit_is_judged_as_if_there_had_been_none(tmp_path):
    table, results = events(), {}
    for refit in (False, True):
        for number, end in enumerate([58, 59, 59]):
            job = {"store": tmp_path / str(refit), "run_id": str(number), "as_of": day(end), "refit": refit}
            results.setdefault(refit, []).append(sparklr.retrain(table, **JOB, **job))
    for plain, refitted in zip(results[False][1:], results[True][1:], strict=True):
        assert refitted.promoted and refitted.champion_metrics.rows == 500
        assert refitted.champion_metrics.log_loss == pytest.approx(plain.champion_metrics.log_loss)


def test_a_rejected_challenger_is_not_fitted_again(site):
    site.holds(events().assign(y=lambda table: np.random.default_rng(0).permutation(table.y)))
    outcome = site.run("a", refit=True, half_life="2d")
    assert not outcome.version.promoted and outcome.findings.refit is None
