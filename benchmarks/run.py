"""Time each row's sides in one warm SparkSession, and print the medians and ranges.

python -m benchmarks.run [ROW ...] [--only SIDE]... [--runs N]
"""

import argparse
import json
import logging
import shutil
import statistics
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from benchmarks import rows, sparse, tables, workloads
from benchmarks.floor import floor
from benchmarks.objective import objective
from benchmarks.rows import OUTPUT, Row, against_all, from_frame, from_path
from benchmarks.sessions import started
from benchmarks.timing import timed_in_turns

RESULTS = workloads.FOLDER / "results.json"
ROWS = [*rows.ROWS, *sparse.ROWS, *tables.ROWS, *sparse.SCALING]


def measure(spark: SparkSession, row: Row, only: list[str] | None, least_runs: int | None = None) -> dict[str, Any]:
    shutil.rmtree(OUTPUT, ignore_errors=True)
    path, measured = row.path, {}
    for file in Path(path).iterdir():
        file.read_bytes()  # or the first side would pay for bringing it from the disk
    with row.sides(spark, row) as sides:
        chosen = {name: side for name, side in sides.items() if not only or name in only}
        timings = timed_in_turns(chosen, least_runs or row.least_runs)
    for name, (seconds, answer) in timings.items():
        figure = (
            answer.figure
            if answer.coef is None
            else objective(path, answer.coef, row.reg, row.l1_ratio, row.one_vs_rest, row.standardize)
        )
        measured[name] = {
            "seconds": statistics.median(seconds),
            "range": [min(seconds), max(seconds)],
            "runs": len(seconds),
            "passes": answer.passes,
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
        spread = "{:.2f}-{:.2f}".format(*side["range"]) if "range" in side else ""
        runs = f"{side['runs']} runs {spread:>13}"
        print(f"  {name:32}{side['seconds']:8.2f} s{ratio:7.2f}x  {runs} {passes:>5} passes  {figure}", flush=True)


def warm_up(spark: SparkSession, only: list[str] | None) -> None:
    small = [(from_path, workloads.WARM_UP), (from_frame, workloads.WARM_UP), (from_path, workloads.WARM_UP_CSV)]
    for kind, workload in small:
        with kind(spark, Row("", "", workload, kind)) as sides:
            for name, side in sides.items():
                if not only or name in only:
                    side()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(row.name for row in ROWS))
    parser.add_argument(
        "--only", metavar="SIDE", action="append", help="time only these sides; one alone is not recorded"
    )
    parser.add_argument("--runs", type=int, help="the least number of runs of each side, in place of the row's own")
    options = parser.parse_args()
    if unknown := set(options.rows) - {row.name for row in ROWS}:
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    chosen = [row for row in ROWS if row.name in options.rows or not options.rows]
    if len(kinds := list(dict.fromkeys(row.session for row in chosen))) > 1:
        # A process can only ever have one kind of session.
        flags = [f"--only={side}" for side in options.only or ()] + [f"--runs={options.runs}"] * bool(options.runs)
        for kind in kinds:
            names = [row.name for row in chosen if row.session == kind]
            subprocess.run([sys.executable, "-m", "benchmarks.run", *names, *flags], check=True)
        return
    warnings.simplefilter("ignore", FutureWarning)
    logging.getLogger("sparklr").setLevel(logging.ERROR)
    with started(kinds[0]) as spark:
        warm_up(spark, ["sparklr"] if all(row in tables.ROWS for row in chosen) else options.only)
        for row in chosen:
            show(row, measured := measure(spark, row, options.only, options.runs))
            if len(measured) > 1:
                results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
                RESULTS.write_text(json.dumps(results | {row.name: measured}, indent=1))


if __name__ == "__main__":
    main()
