"""Predictions and pass counts that no change of structure may move. Run this file as a script to record them anew."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from tests.local import columns_of, fit, simulate, sparse_vectors

RECORD = Path(__file__).parents[1] / "fixtures" / "pinned.json"


def dense(n_classes=2, n_rows=3000, width=6):
    matrix, label = simulate(1, n_rows, width, n_classes)
    return columns_of(matrix) | {"label": label}


def mixed(n_classes=2):
    rng, data = np.random.default_rng(2), dense(n_classes, width=2)
    data["x0"] = np.where(rng.random(3000) < 0.1, np.nan, data["x0"])
    data["a"] = pa.array(rng.choice(list("pqrs"), 3000), mask=rng.random(3000) < 0.05)
    return data | {"b": rng.choice(list("uvw"), 3000)}


def wide():
    matrix, label = simulate(3, 3000, 2500, density=0.004, strength=2)
    return {"v": sparse_vectors(sparse.csr_array(matrix)), "label": label}


CASES = {
    "plain": (dense, 1, {}),
    "pilot": (lambda: dense(n_rows=40_000, width=20), 3, {}),
    "softmax": (lambda: dense(4), 3, {}),
    "one against the rest": (lambda: dense(3), 1, {"multiclass": "ovr", "reg": 0.01}),
    "elastic net": (dense, 3, {"reg": 0.02, "l1_ratio": 0.7}),
    "tuned": (dense, 1, {"reg": "cv"}),
    "lbfgs": (dense, 1, {"solver": "lbfgs"}),
    "gd": (dense, 1, {"solver": "gd", "reg": 0.01}),
    "sgd": (dense, 2, {"solver": "sgd", "epochs": 5}),
    "bounded": (mixed, 1, {"bounds": {"x1": (0, 0.01), "a=q": (0.2, None)}}),
    "weighted": (lambda: mixed() | {"w": np.arange(3000) % 7 / 3}, 2, {"weight": "w", "class_weight": "balanced"}),
    "categories": (lambda: mixed(3), 2, {}),
    "interactions": (mixed, 1, {"degree": 2, "interactions": "a:b,a:x0"}),
    "penalised interactions": (mixed, 2, {"degree": 2, "interactions": "a:b,b:x0", "reg": 0.01}),
    "hashed": (mixed, 2, {"hash": "a,b", "hash_bits": 8, "reg": 0.001}),
    "wide": (wide, 2, {"reg": 0.01}),
    "wide by default": (wide, 1, {}),
}


def outcome(name):
    make, partitions, settings = CASES[name]
    data = make()
    model, rows = fit(data, partitions, **settings), pa.table(data).slice(0, 12)
    if "a" in data:
        rows = rows.drop_columns(["a"]).append_column("a", [["new", "newer", *rows["a"].to_pylist()[2:]]])
    return {"passes": model.result.passes, "probability": model.predict_proba(rows)[:, -1].round(9).tolist()}


@pytest.mark.parametrize("name", CASES)
def test_a_fit_gives_the_recorded_predictions_in_no_more_passes(name):
    recorded, now = json.loads(RECORD.read_text())[name], outcome(name)
    np.testing.assert_allclose(now["probability"], recorded["probability"], atol=2e-5 if "wide" in name else 1e-6)
    # Rounding differs between machines, which can cost a slow solver a few steps.
    assert now["passes"] <= 1.1 * recorded["passes"]


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(outcome(name))}" for name in CASES)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
