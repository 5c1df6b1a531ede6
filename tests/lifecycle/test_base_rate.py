import numpy as np
import pyarrow as pa
import pytest

from sparklr.data.packing import pack
from sparklr.data.spec import ModelSpec
from sparklr.lifecycle.model_checks import BaseRateTest
from sparklr.metrics.summary import summarise
from sparklr.model.assessment import assess
from tests import local


def beats(seed, width, shuffled, n_classes=2, **settings):
    """Train on 1,500 rows and judge on 1,500 more. The first ``shuffled`` labels are shuffled."""
    matrix, label = local.simulate(seed, 3000, width, n_classes, strength=2)
    label[:shuffled] = np.random.default_rng(seed).permutation(label[:shuffled])
    table = pa.table(local.columns_of(matrix) | {"label": label})
    fitted = local.fit(table[:1500], **settings).fitted
    blocks = pack(table[1500:].to_batches(), ModelSpec(fitted.scorer.encoder.inputs, "label"))
    holdout, ones = summarise(assess(blocks, fitted.scorer, False).sums, range(n_classes)), np.ones(n_classes)
    base = BaseRateTest(fitted.result, holdout, np.bincount(label[:1500]), ones, ones, width * (n_classes - 1))
    gain = base.base_loss() - holdout.log_loss
    return base.test(gain)[0], gain > 0


@pytest.mark.parametrize("shuffled", [1500, 3000])
@pytest.mark.parametrize(("width", "settings"), [(2, {}), (20, {"reg": 1.0}), (4, {"n_classes": 3})])
def test_shuffled_labels_never_pass_though_they_often_gain(shuffled, width, settings):
    passed, gained = zip(*(beats(seed, width, shuffled, **settings) for seed in range(20)), strict=True)
    assert not any(passed) and any(gained)


@pytest.mark.parametrize(("width", "settings"), [(4, {}), (200, {"reg": 1.0}), (4, {"n_classes": 3})])
def test_real_signals_pass(width, settings):
    assert all(beats(seed, width, 0, **settings)[0] for seed in range(5))
