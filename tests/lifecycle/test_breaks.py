"""Day-by-day replays of broken and of healthy tables, with no JVM."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from sparklr.lifecycle import records
from sparklr.lifecycle.profile import Profile
from tests.lifecycle import shapes
from tests.lifecycle.clicks import (
    BREAKS,
    FEATURES,
    HEALTHY,
    IDS,
    Service,
    World,
    broken,
    failures,
    healthy_runs,
    segment_loses_positives,
)

TODAY = 9  # the first period that the champion has not seen
ALWAYS = range(99)
FROM_TODAY = range(TODAY, 99)
COMMONEST = list(BREAKS)[:8]
EMPTYING = ("missing", "no positives")  # a whole window of these cannot be fitted at all


@cache
def _in_service(world, job):
    service = Service(world, **json.loads(job))
    assert service.run(TODAY - 1).passed and service.run(TODAY).passed
    return service


def in_service(rows=4000, **job):
    return _in_service(World(50, rows, season=0.2, drift=0.003), json.dumps(job)).copy()


def assert_mostly_promoted(runs):
    rejected = [failures(findings) for findings in runs if not findings.passed]
    print(f"{len(runs) - len(rejected)} of {len(runs)} were promoted.", *rejected, sep="\n")
    assert len(rejected) <= 0.03 * len(runs)


def rejections(name, periods, days):
    check, change = BREAKS[name]
    service = in_service()
    return [check in failures(service.run(TODAY + day, change, periods)) for day in days]


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_is_rejected_on_its_first_day_and_once_it_is_in_the_training_rows(name):
    assert all(rejections(name, FROM_TODAY, [1, 4]))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in COMMONEST)) for name in BREAKS]
)
def test_a_break_is_rejected_when_backfilled_and_until_it_has_left_the_window(name):
    assert name in EMPTYING or all(rejections(name, ALWAYS, [1, 12]) + rejections(name, FROM_TODAY, [12]))
    assert all(rejections(name, [TODAY - 3], [1]) + rejections(name, [TODAY], [2, 7]))
    assert in_service().run(TODAY + 8, BREAKS[name][1], [TODAY]).passed


def test_a_rejection_says_what_changed_when_by_how_much_and_how_to_accept_it():
    service, change = in_service(), BREAKS["price in cents"][1]
    reason = failures(service.run(TODAY + 3, change, FROM_TODAY))["features"]
    assert "'price' is about" in reason and "from 2024-01-10 to 2024-01-12" in reason
    assert 85 < float(reason.split()[3]) < 115 and "sparklr promote" in reason and "`allow=" in reason
    assert service.run(TODAY + 3).passed  # the days were reloaded


ACCEPTED = [
    "price in cents",
    "all null",
    "capitals",
    "positives lost",
    "loaded twice",
    "weak leak",
    "negatives sampled",
]


@pytest.mark.parametrize("periods", [FROM_TODAY, [TODAY], ALWAYS], ids=["for good", "one day", "backfilled"])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (at > 3)) for at, name in enumerate(ACCEPTED)]
)
def test_a_change_that_was_accepted_is_not_asked_about_again(name, periods):
    service, change = in_service(), BREAKS[name][1]
    assert not service.run(TODAY + 1, change, periods).passed
    service.promote()
    # While the training rows are a mixture, the model may really be no better than a constant.
    later = [failures(service.run(TODAY + day, change, periods, allow="base_rate")) for day in range(2, 10)]
    assert later == [{}] * 8


def test_accepting_one_break_does_not_accept_the_next_and_a_rollback_takes_it_back():
    service, (_, cents), (_, missing) = in_service(), BREAKS["price in cents"], BREAKS["missing"]
    before = service.champion
    allowed = service.run(TODAY + 2, missing, [TODAY], allow="volume")
    assert allowed.passed and [check.name for check in allowed.checks if check.allowed] == ["volume"]
    assert any("no rows" in warning for warning in allowed.warnings)
    assert service.run(TODAY + 3, missing, [TODAY]).passed
    assert "2024-01-13" in failures(service.run(TODAY + 5, missing, [TODAY, TODAY + 3]))["volume"]
    assert "features" in failures(service.run(TODAY + 4, cents, [TODAY + 3], allow="volume"))
    service.champion = before
    assert "volume" in failures(service.run(TODAY + 3, missing, [TODAY]))


@pytest.mark.parametrize(
    ("name", "periods"),
    [
        ("leak by a flag", ALWAYS),
        ("leak by a level", ALWAYS),
        ("leak", [8]),
        ("loaded twice", [4]),
        ("missing", [3, 4]),
        ("2% loaded", [8]),
        ("all null", [8]),
        ("positives lost", [4]),
    ],
)
def test_a_first_run_sees_what_needs_no_champion(name, periods):
    check, change = BREAKS[name]
    assert check in failures(Service(World(51)).run(TODAY, change, periods))


@pytest.mark.parametrize(
    ("before", "now", "words"),
    [
        ({}, {"positive": 0}, "positive class was 1, and is now 0"),
        ({"negative_rate": 0.2}, {"negative_rate": None}, "multiplies the odds by 5"),
        ({}, {"class_weight": "balanced"}, "`class_weight` was unset"),
        ({"class_weight": {"1": 3}}, {"class_weight": {"1": 2}}, "{'1': 3.0}, and is now {'1': 2.0}"),
        ({}, {"label": "sale"}, "label was 'click'"),
    ],
)
def test_another_meaning_is_rejected_until_it_is_accepted(before, now, words):
    service = in_service(**before)
    table = service.world.table(3, 12).assign(sale=lambda t: t.click * (t.key % 3 == 0))
    assert all(words in failures(service.run(TODAY + day, table=table, **now))["meaning"] for day in (1, 2))
    service.promote()
    assert service.run(TODAY + 3, table=table, **now).passed


@pytest.mark.parametrize("features", [FEATURES, FEATURES[:-1]], ids=["a feature", "not a feature"])
def test_a_small_segment_that_loses_its_positives(features):
    job = {"features": features, "rows": 20_000}
    service = in_service(segment="country", **job)
    for periods, day in [(FROM_TODAY, 1), (FROM_TODAY, 3), (ALWAYS, 1), (ALWAYS, 9)]:
        found = failures(service.run(TODAY + day, segment_loses_positives, periods))
        assert list(found) == ["segment"] and "'nz'" in found["segment"]
    findings = service.run(TODAY + 1)
    rows = service.world.period(TODAY).query("country == 'nz'")
    assert findings.passed and (findings.segments[-1].segment, findings.segments[-1].weight) == ("nz", len(rows))
    assert findings.segments[-1].observed == pytest.approx(rows.click.mean())


@pytest.mark.parametrize(
    ("job", "change"),
    [
        (IDS, lambda t: t.assign(user=None)),
        (IDS, lambda t: t.assign(user=t.user + 10**9)),
        (IDS, lambda t: t.assign(user=7)),
        ({"features": ["embedding", "device"]}, lambda t: t.assign(price=t.price * 100)),
        ({"features": ["embedding", "device"]}, lambda t: t.assign(score=0.0, price=0.0, visits=0.0)),
    ],
)
def test_hashed_columns_and_vectors_are_followed_too(job, change):
    service = in_service(**job)
    table = service.world.table(TODAY - 6, TODAY + 1).astype({"user": "Int64"})
    assert "features" in failures(
        service.run(TODAY + 1, table=broken(table, change, FROM_TODAY).astype({"user": "Int64"}))
    )


@pytest.mark.parametrize("name", ["hourly", "weekly", "monthly", "by id", "softmax", "weights"])
def test_breaks_in_other_kinds_of_table(name):
    world, job, end = HEALTHY[name]
    service = Service(World(52, **world), **job)
    assert service.run(end).passed
    for kind in ["leak", "all null", "price in cents", "positives lost", "loaded twice"]:
        check, change = BREAKS[kind]
        assert check in failures(service.run(end + 1, change, ALWAYS if name == "by id" else [end])), kind
    assert name == "by id" or "volume" in failures(service.run(end + 2, BREAKS["missing"][1], [end]))


def test_a_champion_of_format_1_is_used_as_far_as_it_goes():
    service = in_service()
    service.forget()
    for name in ["leak", "all null", "price in cents", "capitals", "zeroed", "positives lost"]:
        check, change = BREAKS[name]
        assert all(check in failures(service.run(TODAY + 2, change, periods)) for periods in (ALWAYS, FROM_TODAY)), name
    findings = service.run(TODAY + 1)
    skipped = [check for check in findings.checks if check.skipped]
    assert findings.passed and len(skipped) == 5 and all("skipped" in check.reason for check in skipped)
    assert not any(check.skipped for check in service.run(TODAY + 2).checks)


def test_a_profile_of_format_2_still_works():
    service, saved = in_service(), Path(__file__).parents[1] / "fixtures" / "profile-v2.json"
    service.champion = replace(service.champion, profile=records.decode(saved.read_bytes(), Profile, saved))
    for name in ["leak", "price in cents", "capitals", "positives lost", "doubled by a join"]:
        check, change = BREAKS[name]
        assert check in failures(service.run(TODAY + 1, change, ALWAYS)), name
    findings = service.run(TODAY + 1)
    assert findings.passed and not any(check.skipped for check in findings.checks)


def test_one_broken_day_is_not_lost_in_a_long_window():
    service = Service(World(54, rows=1500), window="200d")
    assert service.run(200).passed
    for name in ["leak", "price in cents", "all null"]:
        check, change = BREAKS[name]
        assert "2024-07-19" in failures(service.run(240, change, [200]))[check], name


def test_a_break_that_began_too_small_to_see_does_not_become_the_standard():
    service = in_service(segment="country")
    rejected = [
        "segment" in failures(service.run(TODAY + day, segment_loses_positives, FROM_TODAY)) for day in range(1, 13)
    ]
    assert not rejected[0] and all(rejected[6:])


def test_an_offset_is_followed_as_a_feature_is():
    service = Service(World(55), features=FEATURES[1:], offset="score")
    service.run(TODAY)
    service.promote()
    assert "'score' has one value" in failures(service.run(TODAY + 1, BREAKS["zeroed"][1], FROM_TODAY))["features"]


def test_a_table_that_is_sorted_by_a_feature_hides_nothing():
    service = Service(World(55))
    assert service.run(TODAY, table=service.world.table(2, TODAY).sort_values(["dt", "promo"])).passed
    assert "'promo' has one value" in failures(service.run(TODAY + 1, BREAKS["flag stuck"][1], FROM_TODAY))["features"]


def test_a_number_with_one_value_a_day_may_move_but_not_change_its_unit():
    service = Service(World(56), features=[*FEATURES, "rate"])
    table = service.world.table(0, TODAY + 1).assign(rate=lambda t: 1.1 + np.sin(t.period) / 20)
    assert service.run(TODAY, table=table).passed
    in_cents = broken(table, lambda t: t.assign(rate=t.rate * 100), FROM_TODAY)
    assert "'rate' is about" in failures(service.run(TODAY + 1, table=in_cents))["features"]
    assert service.run(TODAY + 1, table=table).passed


def test_a_growing_table_that_is_retrained_once_a_month_is_promoted():
    service = Service(World(57, rows=1500, growth=0.03))
    assert [failures(service.run(end)) for end in (7, 37, 67)] == [{}] * 3


@pytest.mark.parametrize("role", ["weight", "trials"])
def test_counts_are_judged_as_their_rows_are(role):
    world, job = World(53), {"features": ["promo", "device", "country"], "min_class_rows": 100}
    rows, counts = Service(world, **job), Service(world, **{role: "n"}, **job)
    for end, name in [(9, None), (10, "positives lost"), (10, "2% loaded"), (10, "leak by a flag"), (10, None)]:
        table = broken(world.table(2, end), name and BREAKS[name][1], [9] if name else [])
        by = table.groupby(["dt", *job["features"], *["click"] * (role == "weight")]).click
        grouped = (by.agg(n="size") if role == "weight" else by.agg(n="size", click="sum")).reset_index()
        expected, found = failures(rows.run(end, table=table)), failures(counts.run(end, table=grouped))
        # The figures of features come from a sample.
        assert found | {"leak": "leak" in found} == expected | {"leak": "leak" in expected}
        assert bool(found) == bool(name)


def test_new_ids_warn_only_when_there_are_more_than_usual():
    service = in_service(**IDS)
    assert [service.run(TODAY + day).drift.warnings for day in (1, 2)] == [[], []]
    flood = service.run(TODAY + 3, lambda t: t.assign(user=t.user.where(t.key % 6 == 0, t.key)), [TODAY + 2])
    assert any(alert.kind == "new_levels" and "user" in alert.message for alert in flood.drift.warnings)


def test_the_profile_does_not_grow_with_the_rows_nor_name_hashed_ids():
    small, large = (records.encode(in_service(rows, **IDS).champion.profile) for rows in (2000, 8000))
    assert len(large) < 1.2 * len(small)
    ids = World(50).period(TODAY - 1).user
    assert not any(f'"{user}"'.encode() in large for user in ids[ids > 10**6])


@pytest.mark.parametrize(("seeds", "days"), [([60], 4), pytest.param(range(100, 104), 8, marks=pytest.mark.slow)])
def test_healthy_tables_are_promoted(seeds, days):
    runs = [findings for name in HEALTHY for seed in seeds for findings in healthy_runs(name, seed, days)]
    World.period.cache_clear()
    assert_mostly_promoted(runs)


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(1000, 1060), marks=pytest.mark.slow)])
def test_healthy_tables_of_random_shapes_are_promoted(seeds):
    runs = []
    for world in map(shapes.RandomWorld, seeds):
        service = Service(world, **world.job)
        runs += [service.run(end) for end in world.ends(6)]
        shapes.RandomWorld.period.cache_clear()
    assert_mostly_promoted(runs)


@pytest.mark.parametrize("seed", [2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1000, 1010))])
def test_breaks_in_tables_of_random_shapes_are_rejected(seed):
    world = shapes.RandomWorld(seed)
    service, (end,), window = Service(world, **world.job), world.ends(1), world.shape["window"]
    service.run(end)
    service.promote()
    cases = [([end], 1), ([end], window - 1), (range(end, 99), window + 2), (ALWAYS, 1)]
    for name, change in shapes.BREAKS.items():
        for periods, day in cases[: 2 if name == "missing" else None]:
            found = failures(service.run(end + day, change, periods))
            assert found.keys() - {"regression", "base_rate"}, (name, periods, day)
    shapes.RandomWorld.period.cache_clear()


@pytest.mark.parametrize("change", [{"reg": 10.0}, {"reg": 0.3, "l1_ratio": 0.5}])
def test_luck_does_not_excuse_a_job_that_was_changed_for_the_worse(change):
    for seed in range(4):
        service = Service(World(seed, rows=600))
        assert service.run(TODAY).passed
        findings = service.run(TODAY + 1, **change)
        worse = findings.challenger_metrics.log_loss > 1.01 * findings.champion_metrics.log_loss
        assert ("regression" in failures(findings)) >= worse


def test_a_model_that_its_penalty_has_emptied_does_not_beat_the_base_rate():
    assert all("base_rate" in failures(Service(World(seed, rows=1000)).run(TODAY, reg=100.0)) for seed in range(4))


def test_a_feature_joined_to_the_wrong_rows_is_caught_once_a_few_days_show_it():
    service = in_service(rows=2000)

    def shuffled(rows):
        return rows.assign(score=np.roll(rows.score, 1))

    found = [failures(service.run(TODAY + day, shuffled, FROM_TODAY, allow="base_rate")) for day in range(1, 9)]
    assert all("'score' has lost its bearing" in one["features"] for one in found[3:])


def test_gaps_that_were_filled_in_are_rejected_and_gaps_that_were_mended_are_not():
    service = in_service()
    table = service.world.table(0, TODAY + 2)
    gappy = table.assign(price=table.price.where(table.key % 8 > 0))
    assert service.run(TODAY, table=gappy).passed
    for periods in (ALWAYS, FROM_TODAY):
        filled = broken(gappy, lambda t: t.assign(price=t.price.fillna(0)), periods)
        assert "filled in" in failures(service.run(TODAY + 2, table=filled))["features"]
    assert service.run(TODAY + 2, table=table).passed


@pytest.mark.parametrize("hours", [range(8), range(14), range(12, 24)])
def test_a_day_that_was_cut_short_is_rejected_and_a_holiday_is_not(hours):
    service = Service(World(58, stamped=True))
    assert service.run(TODAY).passed and service.copy().run(TODAY + 1, lambda t: t[::3], [TODAY]).passed

    def cut(rows):
        return rows[rows.dt.dt.hour.isin(hours)]

    assert all("none at times" in failures(service.run(TODAY + day, cut, [TODAY]))["volume"] for day in (1, 4))
    service.promote()
    assert service.run(TODAY + 5, cut, [TODAY]).passed


def test_a_segment_that_was_accepted_with_no_positives_is_not_asked_about_again():
    service = in_service(segment="country")

    def emptied(rows):
        return rows.assign(click=rows.click * (rows.country != "nz"))

    assert "segment" in failures(service.run(TODAY + 1, emptied, FROM_TODAY))
    service.promote()
    assert [failures(service.run(TODAY + day, emptied, FROM_TODAY)) for day in range(2, 14)] == [{}] * 12


def test_luck_excuses_a_regression_only_while_its_limit_is_left_unset():
    service, excused = Service(World(59, rows=400)), 0
    for end in range(TODAY, TODAY + 12):
        strict = failures(service.copy().run(end, max_regression=0.005))
        beyond = any("but within luck" in check.reason for check in service.run(end).checks)
        assert not beyond or "regression" in strict
        excused += beyond
    assert excused
