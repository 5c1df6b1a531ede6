"""Tables and runs for the retraining tests."""

import numpy as np
import pandas as pd
from scipy.special import expit

from sparklr.settings.retraining import RetrainSettings
from sparklr.workflows.retrain import retrain

JOB = {"features": ["x", "z", "city"], "label": "y", "time": "t", "holdout": "10d"}
BY_ID = {"time": None, "id": "key", "holdout": 0.2}


def day(number):
    return pd.Timestamp("2024-01-01", tz="UTC") + pd.Timedelta(days=number)


def events(days=60, per_day=50, seed=0):
    rng, n_rows = np.random.default_rng(seed), days * per_day
    x, z, city = rng.normal(size=n_rows), rng.normal(size=n_rows), rng.choice(list("abc"), n_rows)
    y = rng.random(n_rows) < expit(1.5 * x - z + (city == "b") - 0.5)
    t = day(0) + pd.to_timedelta(np.arange(n_rows) * 86400 // per_day, "s")
    table = {"key": np.arange(n_rows), "t": t, "x": x, "z": z, "city": city, "y": y.astype(int)}
    return pd.DataFrame(table | {"w": rng.integers(1, 4, n_rows).astype(float), "shift": rng.normal(0, 0.3, n_rows)})


class Site:
    """A table that changes between runs, and its store."""

    def __init__(self, folder, on_spark=True):
        self.data, self.store = folder / "events.parquet", folder / "store"
        self.on_spark = on_spark

    def holds(self, table):
        table.to_parquet(self.data, index=False, coerce_timestamps="us", row_group_size=max(len(table) // 4, 1))
        return table

    def run(self, run_id, **values):
        values = JOB | {"data": self.data, "store": self.store, "run_id": run_id} | values
        data = str(self.data) if self.on_spark else pd.read_parquet(self.data)
        return retrain(data, RetrainSettings.of(values))

    def arguments(self, run_id, *more):
        job = ["--features", "x,z,city", "--label", "y", "--time", "t", "--holdout", "10d"]
        return ["retrain", "--data", str(self.data), "--store", str(self.store), "--run-id", run_id, *job, *more]


def failed(outcome):
    return {check.name for check in outcome.findings.checks if not check.passed}
