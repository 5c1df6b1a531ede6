"""Time each row's sides in one warm SparkSession, and print the medians.

python -m benchmarks.run [ROW ...] [--only SIDE]
"""

import argparse
import json
import logging
import shutil
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from benchmarks import workloads
from benchmarks.floor import floor
from benchmarks.objective import Answer, objective
from benchmarks.rows import OUTPUT, ROWS, Row, Sides, against_all, from_frame, from_path
from benchmarks.sessions import started

RESULTS = workloads.FOLDER / "results.json"
# A side is run until it has this many timings or has used this many seconds.
REPEATS, PATIENCE = 5, 10.0
TURNS = 12


def timed(side: Callable[[], Answer]) -> tuple[list[float], Answer]:
    seconds: list[float] = []
    while len(seconds) < REPEATS and sum(seconds) < PATIENCE:
        start = time.perf_counter()
        loss_gradient_hessian = side()
        seconds.append(time.perf_counter() - start)
    return seconds, loss_gradient_hessian


def timed_in_turns(sides: Sides) -> dict[str, tuple[list[float], Answer]]:
    """For sides that run the same JVM code, which whoever went first would pay to compile."""
    timings: dict[str, tuple[list[float], Answer]] = {name: ([], Answer()) for name in sides}
    for turn in range(TURNS):
        for name in sorted(sides, reverse=turn % 2 == 0):
            start = time.perf_counter()
            loss_gradient_hessian = sides[name]()
            timings[name] = [*timings[name][0], time.perf_counter() - start], loss_gradient_hessian
    return timings


def measure(spark: SparkSession, row: Row, only: str | None) -> dict[str, Any]:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    path, measured = row.path, {}
    for file in Path(path).iterdir():
        file.read_bytes()  # or the first side would pay for bringing it from the disk
    with row.sides(spark, row) as sides:
        chosen = {name: side for name, side in sides.items() if only in (None, name)}
        timings = timed_in_turns(chosen) if row.in_turns else {name: timed(side) for name, side in chosen.items()}
    for name, (seconds, loss_gradient_hessian) in timings.items():
        figure = (
            loss_gradient_hessian.figure
            if loss_gradient_hessian.coef is None
            else objective(path, loss_gradient_hessian.coef, row.reg, row.l1_ratio, row.one_vs_rest)
        )
        measured[name] = {
            "seconds": statistics.median(seconds),
            "runs": len(seconds),
            "passes": loss_gradient_hessian.passes,
            "objective": figure,
        }
    if row.sides is against_all and only is None:
        passes = measured["sparklr"]["passes"]
        measured["floor"] = {"seconds": floor(path, passes), "runs": 3, "passes": passes, "objective": None}
    return measured


def show(row: Row, measured: dict[str, Any]) -> None:
    print(f"{row.name}: {row.title}")
    base = next(iter(measured.values()))["seconds"]
    for name, side in measured.items():
        figure = "" if side["objective"] is None else f"{side['objective']:.12f}"
        ratio, passes = side["seconds"] / base, side["passes"] or ""
        print(
            f"  {name:32}{side['seconds']:8.2f} s{ratio:7.2f}x  {side['runs']} runs {passes:>5} passes  {figure}",
            flush=True,
        )


def warm_up(spark: SparkSession, only: str | None) -> None:
    small = [(from_path, workloads.WARM_UP), (from_frame, workloads.WARM_UP), (from_path, workloads.WARM_UP_CSV)]
    for kind, workload in small:
        with kind(spark, Row("", "", workload, kind)) as sides:
            for name, side in sides.items():
                if only in (None, name):
                    side()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(row.name for row in ROWS))
    parser.add_argument("--only", metavar="SIDE", help="time one side, and record nothing")
    options = parser.parse_args()
    if unknown := set(options.rows) - {row.name for row in ROWS}:
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    rows = [row for row in ROWS if row.name in options.rows or not options.rows]
    if len(kinds := list(dict.fromkeys(row.session for row in rows))) > 1:
        # A process can only ever have one kind of session.
        for kind in kinds:
            names = [row.name for row in rows if row.session == kind]
            only = ["--only", options.only] if options.only else []
            subprocess.run([sys.executable, "-m", "benchmarks.run", *names, *only], check=True)
        return
    warnings.simplefilter("ignore", FutureWarning)
    logging.getLogger("sparklr").setLevel(logging.ERROR)
    with started(kinds[0]) as spark:
        warm_up(spark, options.only)
        for row in rows:
            show(row, measured := measure(spark, row, options.only))
            if options.only is None:
                results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
                RESULTS.write_text(json.dumps(results | {row.name: measured}, indent=1))


if __name__ == "__main__":
    main()
