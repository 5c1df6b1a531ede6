"""Periods that are missing, barely loaded, doubled or full of repeated rows."""

import math
from collections.abc import Iterator
from itertools import combinations
from statistics import median

import numpy as np

from sparklr.lifecycle.checks import Anomaly
from sparklr.lifecycle.noise import share_error
from sparklr.lifecycle.periods import DAY, RECENT_PERIODS, Clock, Period, periods_to_check

# A holiday or a storm can halve a day, and a campaign can add half to one. These are ratios to the expected rows.
_FEWEST, _MOST = 0.25, 1.75
_Z = 4.0
_COMPLETE = 0.95  # the share of a period that must lie inside the window
_MOST_GROWN = 3.0  # the largest factor of growth that is extrapolated
_LONG_HISTORY = 21  # periods
# A holiday thins every hour, but a load that was cut short leaves some hours empty.
_FEWEST_IF_IDLE, _IDLE, _FEWEST_TIMES = 0.75, 0.2, 100


def idle_shares(positions: np.ndarray, clock: Clock) -> dict[int, float]:
    """Find each period's longest pause, and return the share of all rows that come at those times of day."""
    if clock.length is None:
        return {}
    periods, shares, ordered = clock.periods(positions), {}, np.sort(positions % clock.length)
    for at in np.unique(periods)[-RECENT_PERIODS:].tolist():
        if len(own := np.sort(positions[periods == at] % clock.length)) >= _FEWEST_TIMES:
            shares[at] = float(np.diff(np.searchsorted(ordered, np.r_[0, own, clock.length])).max() / len(ordered))
    # Dates, and rows that are stamped in batches, pause in every period.
    return shares if len(shares) >= 4 and median(shares.values()) < _IDLE / 4 else {}


def volume_anomalies(
    now: dict[int, Period], seen: dict[int, Period], clock: Clock, idle: dict[int, float], continues: bool = False
) -> Iterator[Anomaly]:
    """``seen`` is the champion's history. Without one, the latest periods are compared with each other.

    If the run ``continues`` the champion, rows that have left the table are rows that no model will see.
    """
    now = now if continues and seen else _from_first_load(now, seen)
    checked = periods_to_check(now, seen)
    yield from _repeated_rows(now, seen, checked)
    if clock.length is None:
        return
    known = {at: period.rows for at, period in _from_first_load(seen or now, {}).items() if period.covered >= _COMPLETE}
    if not any(known.values()):
        return
    if (cadence := _cadence(known | {at: period.rows for at, period in now.items() if period.rows})) > 1:
        yield from _skipped_loads(now, seen, checked, cadence)
        checked = [at for at in checked if now[at].rows or known.get(at)]
        known = {at: rows for at, rows in known.items() if rows}
    fewest, most = _limits(known, clock)
    if seen and min(now) > max(known) + 1:
        # The table has gone on growing between the champion's window and this one.
        grown = math.exp(min(_growth(known) * (min(now) - max(known)), math.log(_MOST_GROWN)))
        known = {at: rows * grown for at, rows in known.items()}
    for at in checked:
        rows, covered = now[at].rows, now[at].covered
        # A table may begin at any hour, and traffic is not spread evenly over a period.
        least = 0.0 if at == min(now) and not seen else fewest * max(2 * covered - 1, 0)
        if cut_short := least and covered >= _COMPLETE and idle.get(at, 0) > _IDLE:
            least = _FEWEST_IF_IDLE
        expected = _expected(at, known, clock, by_phase=cadence == 1)
        before = known.get(at) if seen else None
        if before is not None and not _outside(rows, before, before, least, most):
            expected = []
        elif before and expected and 0.7 * min(expected) < before < 1.3 * max(expected):
            # What the champion saw in this very period is the best guide, unless that was itself unusual.
            expected = [before]
        if expected and (kind := _outside(rows, min(expected), max(expected), least, most)):
            usual = min(expected) if kind != "too many" else median(expected)
            amount = f"{rows:,.0f} rows, {rows / max(usual, 1):.1%} of the" if rows else "no rows, against the"
            pause = f", and none at times that usually bring {idle[at]:.0%} of them" if cut_short else ""
            yield Anomaly("volume", kind, f"The table has {amount} usual {usual:,.0f}, {{when}}{pause}.", (at,))
        elif covered >= _COMPLETE:
            # Sound periods join the history, so that growth since the champion is followed.
            known[at] = rows


def _from_first_load(now: dict[int, Period], seen: dict[int, Period]) -> dict[int, Period]:
    """Drop the periods before the table begins, or whose rows have expired. A stray row is not a beginning."""
    counts = [period.rows for period in now.values() if period.rows]
    # Unless the champion's window was full from its start: then so should this one be.
    window_start = seen.get(max(seen) - len(now) + 1) if seen else None
    if not counts or (window_start and window_start.rows and not now[min(now)].rows):
        return now
    begun = np.cumsum([period.rows for period in now.values()]) >= 0.01 * median(counts)
    return {at: period for (at, period), kept in zip(now.items(), begun, strict=True) if kept}


def _outside(rows: float, low: float, high: float, fewest: float, most: float) -> str | None:
    # The square root stabilises a Poisson count's variance at ¼, so a difference of two has a variance of ½.
    if rows < fewest * low and math.sqrt(low * min(fewest / _FEWEST, 1)) - math.sqrt(rows) > _Z / math.sqrt(2):
        return "too few" if rows else "none"
    if high and rows > most * high and math.sqrt(rows) - math.sqrt(high) > _Z / math.sqrt(2):
        return "too many"
    return None


def _expected(at: int, known: dict[int, float], clock: Clock, by_phase: bool = True) -> list[float]:
    """Return plausible row counts for a period: those of the same weekday or hour, or else of nearby periods."""
    near = [known[other] for step in range(1, 400) for other in (at - step, at + step) if other in known][:6]
    previous = known.get(at - 1, 0.0)
    for cycle in clock.cycles if by_phase else ():
        earlier = [known[other] for other in range(at - cycle, at - 4 * cycle, -cycle) if other in known]
        alike = [median(earlier)] if earlier else []
        alike += [rows for rows in (*earlier[:1], known.get(at + cycle)) if rows]
        if alike:
            # If yesterday has moved against its own last week, today may have moved with it.
            last_week = known.get(at - 1 - cycle)
            moved = [alike[-1] * previous / last_week] if previous and last_week else []
            return [*alike, *moved, *([median(near)] if median(near) > max(alike) and max(alike) else [])]
    if not near:
        return []
    if by_phase and clock.length != DAY:
        return near[:2]
    if by_phase and clock.on_weekend(at):
        weekend = [
            known[other]
            for other in range(at - 6, at + 7)
            if other != at and other in known and clock.on_weekend(other)
        ]
        return [median(near), *(weekend or [0.0])]
    return [median([rows for rows in near if rows] or [0.0]), *([previous] if previous else [])]


def _limits(known: dict[int, float], clock: Clock) -> tuple[float, float]:
    """Return the lowest and highest ratio to the expected rows. They widen with the spread of seasonal ratios."""
    cycle, latest = clock.cycles[-1], sorted(known)[-8 * clock.cycles[-1] :]
    ratios = [known[at] / known[at - cycle] for at in latest if known.get(at - cycle)]
    if len(ratios) < _LONG_HISTORY:
        return _FEWEST, _MOST
    low, middle, high = np.quantile(ratios, [0.2, 0.5, 0.8]).tolist()
    return (min(_FEWEST, (low / middle) ** 3), max(_MOST, (high / middle) ** 3)) if middle else (0.0, math.inf)


def _growth(known: dict[int, float]) -> float:
    """Return a cautious Theil-Sen slope of log(rows) per period: the lower quartile of the pairwise slopes."""
    counts = [(at, math.log(rows)) for at, rows in sorted(known.items()) if rows][-RECENT_PERIODS:]
    slopes = [(last - first) / (end - start) for (start, first), (end, last) in combinations(counts, 2)]
    return max(float(np.quantile(slopes, 0.25)), 0.0) if len(counts) >= 5 else 0.0


def _cadence(rows: dict[int, float]) -> float:
    """Return the median number of periods from one load to the next: 7 for a weekly table."""
    gaps = np.diff(sorted(at for at, count in rows.items() if count))
    return float(np.median(gaps)) if len(gaps) else 1.0


def _skipped_loads(
    now: dict[int, Period], seen: dict[int, Period], checked: list[int], cadence: float
) -> Iterator[Anomaly]:
    loads = [at for at, period in now.items() if period.rows]
    gaps = np.diff(sorted({*loads, *(at for at, period in seen.items() if period.rows)}))
    # Months differ in length. A table with no rhythm, or a few rows a week, cannot be said to skip a load.
    if not loads or np.mean(gaps < 1.2 * cadence) < 0.7 or median(now[at].rows for at in loads) < 20:
        return
    for start, end in zip(loads, [*loads[1:], max(now)], strict=True):
        between = range(start + 1, end)
        accepted = all(at in seen and not seen[at].rows for at in between[: round(1.5 * cadence)])
        # Loads may pause every night, or every weekend.
        accepted |= int(np.sum(gaps == end - start)) >= max(3, 0.1 * len(gaps))
        if end - start > 1.5 * cadence and not accepted and (not seen or end >= checked[0]):
            text = f"The table has no rows {{when}}, though it is loaded every {cadence:.0f} periods."
            yield Anomaly("volume", "skipped", text, between)


def _repeated_rows(now: dict[int, Period], seen: dict[int, Period], checked: list[int]) -> Iterator[Anomaly]:
    history = seen or now
    for name in next(iter(now.values())).repeats if now else ():
        shares = {at: _single_share(period, name) for at, period in history.items()}
        usable = [share for share in shares.values() if share is not None]
        for at in checked if usable else ():
            if (share := _single_share(now[at], name)) is None:
                continue
            accepted = (shares.get(at), usable[-1]) if seen else ()
            usual = min(one for one in (median(usable[-RECENT_PERIODS:]), *accepted) if one is not None)
            # Rows of a few discrete columns repeat by nature, and more so on a busy day.
            noise = _Z * share_error(usual, now[at].repeats[name][0])
            if usual > 0.3 and (share < 0.7 * usual**3 - noise or share == 0 < usual - 2 * noise):
                repeated = f"{1 - share:.0%} of the distinct rows of class {name!r} occur more than once"
                yield Anomaly("volume", "repeats", f"{repeated} {{when}}, against {1 - usual:.0%} before.", (at,))


def _single_share(period: Period, name: str) -> float | None:
    distinct, single = period.repeats.get(name, (0, 0))
    return single / distinct if distinct >= 10 else None
