"""Timing several sides of a comparison in one run."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

# Once it has the row's least number of runs, a side stops at this many, or when it has used this many seconds.
MOST_RUNS, PATIENCE = 5, 6.0


def timed_in_turns(sides: Mapping[str, Callable[[], Any]], least_runs: int) -> dict[str, tuple[list[float], Any]]:
    """The sides take turns, in alternating order, so that neither a slow minute nor a cold JVM falls on only one."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    answers = {}
    for turn in range(MOST_RUNS):
        for name in reversed(sides) if turn % 2 else sides:
            if turn < least_runs or sum(seconds[name]) < PATIENCE:
                start = time.perf_counter()
                answers[name] = sides[name]()
                seconds[name].append(time.perf_counter() - start)
    return {name: (seconds[name], answers[name]) for name in sides}


def medians(sides: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """Time at least three runs a side, print their medians and ranges, and return the medians."""
    runs = {name: seconds for name, (seconds, _) in timed_in_turns(sides, 3).items()}
    for name, seconds in runs.items():
        print(f"  {name:32}{statistics.median(seconds):7.2f} s ({min(seconds):.2f}-{max(seconds):.2f})", flush=True)
    return {name: statistics.median(seconds) for name, seconds in runs.items()}
