import dataclasses
import json
import pickle
from functools import reduce
from operator import add

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy.special import log_softmax
from scipy.stats import ks_2samp
from sklearn import metrics as reference
from sklearn.calibration import calibration_curve

from sparklr.metrics.ranking import Ranking, weighted_auc
from sparklr.metrics.sketch import Sketch
from sparklr.metrics.summary import Metrics, summarise
from sparklr.metrics.sums import Scored, tally

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def scored(margin, label, weight=None):
    margin = np.asarray(margin, dtype=float)
    log_proba = log_softmax(np.stack([0 * margin, margin]) if margin.ndim == 1 else margin, axis=0)
    return Scored(np.asarray(label), log_proba, log_proba.argmax(axis=0), weight)


def piece(rows, index):
    weight = None if rows.sample_weight is None else rows.sample_weight[index]
    return Scored(rows.label[index], rows.log_proba[:, index], rows.predicted[index], weight)


def sums_of(rows, partitions=1):
    n_classes, n_rows = rows.log_proba.shape
    parts = (
        tally([piece(rows, batch) for batch in np.array_split(part, 3)], n_classes)
        for part in np.array_split(np.arange(n_rows), partitions)
    )
    return reduce(add, (pickle.loads(pickle.dumps(part)) for part in parts), tally([], n_classes))


def measure(rows, partitions=1):
    return summarise(sums_of(rows, partitions), list(range(len(rows.log_proba))))


def random_rows(seed, n_classes, n_rows, weighted=False, tied=False):
    rng = np.random.default_rng(seed)
    margin = rng.normal(size=(n_classes, n_rows))
    if tied:
        margin = margin[:, rng.integers(15, size=n_rows)]
    label = (margin + rng.gumbel(size=margin.shape)).argmax(axis=0)
    weight = rng.exponential(size=n_rows) * (rng.random(n_rows) > 0.1) if weighted else None
    return scored(margin, label, weight)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_metrics_match_scikit_learn(n_classes, weighted, tied):
    rows = random_rows(0, n_classes, 900, weighted, tied)
    found = measure(rows, partitions=7)
    label, proba, by = rows.label, np.exp(rows.log_proba).T, {"sample_weight": rows.sample_weight}
    one_hot = np.eye(n_classes)[label]
    auc = reference.roc_auc_score(one_hot, proba, average=None, **by)
    average_precision = reference.average_precision_score(one_hot, proba, average=None, **by)
    precision, recall, f1, _ = reference.precision_recall_fscore_support(
        label, rows.predicted, zero_division=np.nan, **by
    )
    shares = np.tile(np.average(one_hot, axis=0, weights=rows.sample_weight), (900, 1))
    expected = {
        "rows": 900,
        "log_loss": reference.log_loss(label, proba, **by),
        "base_log_loss": reference.log_loss(label, shares, **by),
        "brier": reference.brier_score_loss(label, proba, **by),
        "accuracy": reference.accuracy_score(label, rows.predicted, **by),
        "auc": auc.mean(),
        "average_precision": average_precision[1] if n_classes == 2 else average_precision.mean(),
    }
    assert {name: getattr(found, name) for name in expected} == pytest.approx(expected, rel=1e-12)
    np.testing.assert_allclose(found.confusion, reference.confusion_matrix(label, rows.predicted, **by))
    per_class = [
        [one.precision, one.recall, one.f1, one.auc, one.average_precision, one.mean_probability]
        for one in found.per_class
    ]
    mean_probability = np.average(proba, axis=0, weights=rows.sample_weight)
    np.testing.assert_allclose(
        np.array(per_class, dtype=float).T, [precision, recall, f1, auc, average_precision, mean_probability]
    )


def test_thresholds_match_scikit_learn_when_probabilities_sit_on_them():
    rng = np.random.default_rng(1)
    proba, weight = rng.integers(1, 100, 2000) / 100, rng.exponential(size=2000)
    label = (rng.random(2000) < proba).astype(int)
    for row in measure(scored(np.log(proba / (1 - proba)), label, weight)).thresholds:
        chosen = proba >= row.threshold
        expected = reference.precision_recall_fscore_support(label, chosen, average="binary", sample_weight=weight)
        assert (row.precision, row.recall, row.f1) == pytest.approx(expected[:3])
        assert row.selected == pytest.approx(np.average(chosen, weights=weight))
        assert row.false_positive_rate == pytest.approx(np.average(chosen, weights=weight * (1 - label)))


@pytest.mark.parametrize("n_classes", [2, 4])
def test_calibration_matches_scikit_learn(n_classes):
    rows = random_rows(2, n_classes, 1000)
    proba = np.exp(rows.log_proba)
    event = (rows.label, proba[1]) if n_classes == 2 else (rows.label == rows.predicted, proba.max(axis=0))
    observed, predicted = calibration_curve(*event, n_bins=10, strategy="quantile")
    found = measure(rows, 3)
    np.testing.assert_allclose([(one.observed, one.predicted) for one in found.calibration], np.c_[observed, predicted])
    assert found.calibration_error == pytest.approx(np.abs(observed - predicted).mean())


def test_curves_are_short_and_keep_their_area_across_a_large_tie():
    rng = np.random.default_rng(3)
    margin = rng.normal(size=20_000) * (rng.random(20_000) < 0.6)
    found = measure(scored(margin, (margin + rng.logistic(size=20_000) > 0).astype(int)))
    assert len(found.roc.true_positive_rate) <= 200 and len(found.precision_recall.recall) <= 200
    area = reference.auc(found.roc.false_positive_rate, found.roc.true_positive_rate)
    assert area == pytest.approx(found.auc, abs=2e-4)
    steps = np.diff(found.precision_recall.recall, prepend=0) @ found.precision_recall.precision
    assert steps == pytest.approx(found.average_precision, abs=5e-3)


def test_the_finest_curve_has_every_score_of_a_small_input():
    curve = sums_of(scored([0, 2, 2, -1], [0, 1, 0, 1], np.array([1.0, 2, 3, 4]))).curve()
    np.testing.assert_allclose([curve.score, curve.positive, curve.negative], [[2, 0, -1], [2, 0, 4], [3, 1, 0]])


def bunched(kind, rng, label):
    noise = rng.normal(size=len(label))
    return {
        "narrow": 3 + 1e-9 * (noise + label),
        "saturated": 60 + noise + label,
        "negatives tied": label * (noise + 0.3),
        "positives bunched": np.where(label, 1 + 1e-9 * noise, noise),
        "half tied": (noise + label) * (rng.random(len(label)) < 0.5),
    }[kind]


@pytest.mark.parametrize(
    ("kind", "order", "weighted"),
    [
        ("narrow", "score", False),
        ("saturated", "label", True),
        ("negatives tied", "none", False),
        ("positives bunched", "none", True),
        ("half tied", "score", False),
    ],
)
def test_auc_is_within_1e_5_however_scores_bunch(kind, order, weighted):
    rng = np.random.default_rng(4)
    label = rng.integers(2, size=700_000)
    margin = bunched(kind, rng, label)
    weight = rng.exponential(size=len(label)) if weighted else None
    index = {"score": margin.argsort(), "label": label.argsort(), "none": slice(None)}[order]
    sums = sums_of(piece(scored(margin, label, weight), index), partitions=2)
    found = summarise(sums, [0, 1])
    assert found.auc == pytest.approx(reference.roc_auc_score(label, margin, sample_weight=weight), abs=1e-5)
    exact = reference.average_precision_score(label, margin, sample_weight=weight)
    assert found.average_precision == pytest.approx(exact, abs=1e-5)
    assert len(pickle.dumps(sums)) < 4.3e6


@pytest.mark.parametrize("ordered", [False, True])
def test_the_error_does_not_grow_with_the_number_of_partitions(ordered):
    size, score = 256, np.random.default_rng(5).normal(size=500_000)
    parts = np.split(np.sort(score) if ordered else score, 1000)
    ranking = reduce(add, (Ranking.of(part, np.ones(len(part), bool), None, size) for part in parts))
    curve = ranking.curve()
    exact = len(score) - np.sort(score).searchsorted(curve.score)
    assert np.abs(curve.true_positive - exact).max() / len(score) < 1.3 / size
    assert len(ranking.positive.levels) <= 10


def test_many_classes_stay_close_in_bounded_space():
    rows = random_rows(6, 40, 40_000)
    sums = sums_of(rows, 2)
    found, one_hot = summarise(sums, list(range(40))), np.eye(40)[rows.label]
    assert found.auc == pytest.approx(reference.roc_auc_score(one_hot, rows.log_proba.T), abs=1e-5)
    exact = reference.average_precision_score(one_hot, rows.log_proba.T)
    assert found.average_precision == pytest.approx(exact, abs=1e-4)
    assert len(pickle.dumps(sums)) < 4.3e6


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["smooth", "outlier", "half tied", "two clumps", "infinite"])
def test_a_sketch_of_many_scores_has_their_ranks_to_within_two_slices(kind, weighted):
    rng, size = np.random.default_rng(7), 1000
    score, half = rng.normal(size=100_000), rng.random(100_000) < 0.5
    score = {
        "smooth": score,
        "outlier": np.append(score[1:], -40),
        "half tied": np.where(half, 0.25, score),
        "two clumps": np.where(half, score, 1 + 1e-9 * score),
        "infinite": np.append(score[1:], -np.inf),
    }[kind]
    weight = rng.exponential(size=len(score)) if weighted else np.ones(len(score))
    run = Sketch.of(score.copy(), weight if weighted else None, size).whole()
    order = score.argsort()
    exact = weight[order].cumsum()[score[order].searchsorted(run.score, side="right") - 1]
    assert len(run.score) <= size and np.isin(run.score, score).all() and run.n_rows == len(score)
    assert np.abs(run.weight.cumsum() - exact).max() / weight.sum() < 2 / size


def test_few_distinct_scores_stay_exact_however_many_rows_have_them():
    rng = np.random.default_rng(8)
    score = rng.choice(rng.normal(size=900), 100_000)
    run, (values, counts) = Sketch.of(score.copy(), None, 1000).whole(), np.unique(score, return_counts=True)
    assert np.array_equal(run.score, values) and np.array_equal(run.weight, counts)


def test_each_class_of_a_large_table_is_ranked_closely():
    rows = random_rows(9, 10, 150_000)
    found = summarise(sums_of(rows, 1), list(range(10)))
    for index, one in enumerate(found.per_class[:3]):
        truth, score = rows.label == index, rows.log_proba[index]
        assert one.auc == pytest.approx(reference.roc_auc_score(truth, score), abs=1e-5)
        assert one.average_precision == pytest.approx(reference.average_precision_score(truth, score), abs=1e-4)


def test_classes_are_ranked_where_probabilities_round_to_one():
    found = measure(scored([[900, 800, 50, 1], [0, 0, 0, 0], [0, 0, 0, 0]], [0, 0, 1, 2]))
    assert found.per_class[0].auc == 1


def test_withheld_predictions_count_against_accuracy_and_recall_only():
    rows = scored(3 * np.eye(3)[:, [0, 0, 1, 2]], [0, 0, 1, 2])
    found = measure(dataclasses.replace(rows, predicted=np.array([0, -1, 1, -1])))
    assert (found.withheld, found.accuracy) == (2, 0.5)
    assert [(one.precision, one.recall) for one in found.per_class] == [(1, 0.5), (1, 1), (None, 0)]
    assert found.calibration[0].observed == 1


@pytest.mark.parametrize(
    ("batches", "undefined"),
    [
        ([], {"log_loss", "base_log_loss", "brier", "accuracy", "auc", "average_precision", "roc"}),
        ([scored([1, 2], [0, 1], np.zeros(2))], {"log_loss", "accuracy", "auc", "calibration_error"}),
        ([scored([1, 2], [0, 0])], {"auc", "average_precision", "roc", "precision_recall"}),
        ([Scored(np.array([0, 1]), np.array([[-np.inf] * 2, [0, 0]]), np.array([1, 1]))], {"log_loss"}),
    ],
)
def test_undefined_metrics_are_null_and_survive_json(batches, undefined):
    found = summarise(tally(batches, 2), [False, True])
    assert all(getattr(found, name) is None for name in undefined)
    assert TypeAdapter(Metrics).validate_json(json.dumps(dataclasses.asdict(found), allow_nan=False)) == found


def test_an_absent_class_is_left_out_of_the_macro_average():
    found = measure(scored(np.eye(3)[:, [0, 1]], [0, 1]))
    assert (found.auc, found.per_class[2].auc, found.per_class[2].f1) == (1, None, None)


def test_weighted_auc_matches_scikit_learn_and_leaves_its_input_alone():
    rng = np.random.default_rng(7)
    score, label, weight = rng.integers(9, size=300), rng.integers(2, size=300), rng.integers(3, size=300)
    for sample_weight in (None, weight):
        found = weighted_auc(score, label, sample_weight)
        assert found == pytest.approx(reference.roc_auc_score(label, score, sample_weight=sample_weight))
    assert weighted_auc(score, np.ones(300)) is None


@pytest.mark.parametrize("tied", [False, True])
def test_ks_and_gini_match_scipy_and_scikit_learn(tied):
    rows = random_rows(3, 2, 3000, tied=tied)
    score, metrics = rows.log_proba[1] - rows.log_proba[0], measure(rows, 3)
    assert metrics.ks == pytest.approx(ks_2samp(score[rows.label == 1], score[rows.label == 0]).statistic)
    assert metrics.gini == pytest.approx(2 * reference.roc_auc_score(rows.label, score) - 1)


def test_lift_is_that_of_the_sorted_rows_written_out():
    rng = np.random.default_rng(0)
    score, count = rng.normal(size=1000), np.tile([1, 3], 500)
    label = (score + rng.logistic(size=1000) > 1).astype(int)
    rates = np.repeat(label, count)[np.argsort(-np.repeat(score, count))].reshape(10, -1).mean(axis=1)
    lift = measure(scored(score, label, count.astype(float)), 2).lift
    assert [one.rate for one in lift] == pytest.approx(rates)
    assert [one.lift for one in lift] == pytest.approx(rates / rates.mean())
    assert [one.captured for one in lift] == pytest.approx(rates.cumsum() / rates.sum())
    assert lift[1].cumulative_lift == pytest.approx(rates[:2].mean() / rates.mean())


def test_equal_scores_have_no_lift_and_one_class_has_no_ks():
    metrics = measure(scored(np.zeros(40), np.repeat([1, 0], [10, 30])))
    assert ([one.lift for one in metrics.lift], metrics.ks, metrics.gini) == (pytest.approx([1] * 10), 0, 0)
    metrics = measure(scored(np.arange(40), np.zeros(40, int)))
    assert (metrics.lift, metrics.ks, metrics.gini) == ([], None, None)
