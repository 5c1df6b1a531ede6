"""A day's incremental run against a refit of all the days: its time, and its model's log-loss.

python -m benchmarks.daily time                # 90 days of 200,000 rows, in Parquet, on Spark
python -m benchmarks.daily time --days 4 --rows 5000
python -m benchmarks.daily loss narrow         # 30 days, with no JVM; also `wide` and `drift`
"""

import argparse
import logging
import shutil
import tempfile
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

import sparklr
from benchmarks.timing import medians

START = datetime(2024, 1, 1, tzinfo=UTC)
NUMBERS = [f"x{index}" for index in range(10)]
NARROW: dict[str, Any] = {"label": "click", "features": [*NUMBERS, "site", "campaign"]}
WIDE = NARROW | {"features": [*NARROW["features"], "user"], "hash": ["user"], "hash_bits": 22}


def clicks(day: int, n_rows: int, wide: bool = False, drift: float = 0.0) -> pa.Table:
    """Two campaigns start each day, and last ten. In a wide table, two rows in five are from that day's new users."""
    rng, world = np.random.default_rng(day + 1), np.random.default_rng(0)
    slopes = world.normal(0, 0.2, len(NUMBERS)) + drift * day * world.normal(size=len(NUMBERS))
    matrix = rng.standard_normal((len(NUMBERS), n_rows)) + rng.standard_normal(n_rows) / 2
    ids = {"site": rng.zipf(1.5, n_rows) % 30, "campaign": 2 * day + rng.integers(20, size=n_rows)}
    if wide:
        joined = np.where(rng.random(n_rows) < 0.4, day + 1, rng.integers(day + 1, size=n_rows))
        ids["user"] = joined * n_rows + (n_rows * rng.random(n_rows) ** 2).astype(int)
    # The sine of a large multiple gives each id an effect of its own, without a table of them.
    margin = (
        slopes @ matrix - 2 + sum(0.7 * np.sin(values * 12.9898**size) for size, values in enumerate(ids.values(), 1))
    )
    columns = dict(zip(NUMBERS, matrix.astype(np.float32), strict=True))
    columns |= {name: pa.array(values).cast(pa.string()) for name, values in ids.items()}
    times = pa.repeat(pa.scalar(START + timedelta(day), pa.timestamp("us", "UTC")), n_rows)
    return pa.table(columns | {"day": times, "click": (rng.random(n_rows) < expit(margin)).astype(np.int8)})


def log_losses(
    table_of: Callable[[int], pa.Table], n_days: int, job: dict[str, Any], **ageing: str
) -> dict[str, float]:
    """Fit the days in turn, and all at once. Measure both on the day after."""
    tables, model = [table_of(day) for day in range(n_days + 1)], None
    for day in range(n_days):
        # The holdout is the empty hour that ends the day.
        timing = {"time": "day", "holdout": "1h", "as_of": START + timedelta(day + 1)} if ageing else {}
        model = sparklr.fit(tables[day], prior=model, **job, **timing, **ageing)
    models = {"incremental": model, "refit": sparklr.fit(pa.concat_tables(tables[:-1]), **job)}
    losses = {name: each.evaluate(tables[-1]).log_loss for name, each in models.items()}
    return losses | {"change": losses["incremental"] / losses["refit"] - 1, "coefficients": len(model.coefficients)}


def loss(case: str, n_days: int, n_rows: int) -> dict[str, float]:
    if case == "wide":
        return log_losses(partial(clicks, n_rows=n_rows, wide=True), n_days, WIDE)
    if case == "drift":
        return log_losses(partial(clicks, n_rows=n_rows, drift=0.01), n_days, NARROW, half_life="3d")
    return log_losses(partial(clicks, n_rows=n_rows), n_days, NARROW)


def timed(n_days: int, n_rows: int, folder: Path) -> dict[str, float]:
    """Both runs are a whole `retrain`, with its gate and report, from the same champion in a session that is warm."""
    (data := folder / "clicks").mkdir()
    for day in range(n_days + 1):
        pq.write_table(clicks(day, n_rows), data / f"{day:04}.parquet")
    job = NARROW | {"time": "day", "holdout": "1d"}

    def run(store: str, end: int, incremental: bool) -> None:
        as_of = START + timedelta(end)
        result = sparklr.retrain(
            data, store=folder / store, run_id=str(end), as_of=as_of, incremental=incremental, **job
        )
        assert result.promoted, result.reasons
        assert result.training.rows == n_rows * (end - 1 if result.prior is None else 1)

    run("daily", n_days, incremental=True)

    def from_champion(incremental: bool) -> None:
        shutil.rmtree(folder / "copy", ignore_errors=True)
        shutil.copytree(folder / "daily", folder / "copy")
        run("copy", n_days + 1, incremental)

    seconds = medians({"incremental": partial(from_champion, True), "refit": partial(from_champion, False)})
    return seconds | {"ratio": seconds["refit"] / seconds["incremental"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["time", "loss"])
    parser.add_argument("case", nargs="?", choices=["narrow", "wide", "drift"], default="narrow")
    parser.add_argument("--days", type=int)
    parser.add_argument("--rows", type=int, help="a day")
    given = parser.parse_args()
    logging.getLogger("sparklr").setLevel(logging.ERROR)
    if given.measure == "loss":
        figures = loss(given.case, given.days or 30, given.rows or (80_000 if given.case == "wide" else 10_000))
    else:
        with tempfile.TemporaryDirectory() as folder:
            figures = timed(given.days or 90, given.rows or 200_000, Path(folder))
    print("  ".join(f"{name} {value:.6g}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
