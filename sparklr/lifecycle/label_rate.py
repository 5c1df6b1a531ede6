"""Label rates that lie far outside a table's own history, as a whole or in one segment.

``now`` is this run's counts by period, and ``seen`` is the champion's. With no champion, the latest periods are
compared with each other.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from statistics import NormalDist, median

from sparklr.lifecycle.checks import Anomaly
from sparklr.lifecycle.noise import HISTORY_PERIODS, Rate, over_periods
from sparklr.lifecycle.periods import Clock, LabelCounts, periods_to_check

# The log-odds must move this far, however steady the table. With no champion, less is known of its seasons.
_LIMIT, _LIMIT_IN_SEGMENT, _LIMIT_WITHOUT_HISTORY = math.log(1.7), math.log(1.6), math.log(2.3)
# No overdispersion explains so large a move that lasts for seven periods.
_LIMIT_FOR_WEEK = math.log(5)
_ALPHA = 0.004  # the family-wise error rate of a run's tests, with Bonferroni's correction
_Z_OVERDISPERSION = 3.3
_RECENT, _LABEL_DELAY = 14, 3  # periods

Series = dict[int, LabelCounts]


@dataclass(frozen=True)
class Tolerance:
    """The limits of a series depend on these, as well as on its own history."""

    accepted: int | None = None  # the last period whose unusual rate was accepted, if any was
    overdispersion: float = 0.0  # of the whole table
    looks_back: bool = False  # spans may begin before the window, as a small segment or an incremental run needs


def period_anomalies(now: Series, seen: Series, clock: Clock, tolerance: Tolerance) -> Iterator[Anomaly]:
    names, least = _classes(now), _LIMIT if seen else _LIMIT_WITHOUT_HISTORY
    for name in names:
        outliers = _outliers(_rates(now, name), _rates(seen, name), clock, least, len(names), tolerance)
        for periods, rate, usual in outliers:
            subject = f"{name} {rate.hits / rate.rows > rate.expected_share(usual)}"
            yield Anomaly("label_rate", subject, f"Class {_describe(name, rate, usual)}", periods)


def segment_anomalies(
    now: dict[str, Series], whole: Series, seen: dict[str, Series], whole_seen: Series, clock: Clock, limits: Tolerance
) -> Iterator[Anomaly]:
    """A segment's odds are relative to the ``whole`` table's, so a change in every segment is no anomaly here."""
    names = _classes(whole)
    for (level, series), name in product(now.items(), names):
        rates, history = _rates(series, name, whole), _rates(seen.get(level, {}), name, whole_seen)
        for periods, rate, usual in _outliers(rates, history, clock, _LIMIT_IN_SEGMENT, len(now) * len(names), limits):
            text = f"In segment {level!r}, class {_describe(name, rate, usual)}"
            yield Anomaly("segment", f"{level} {name}", text, periods)


def overall_anomalies(now: Series, before: LabelCounts) -> Iterator[Anomaly]:
    """Compare all the periods together with a champion that recorded only one rate."""
    for name in _classes(now):
        rates, old = _rates(now, name), _rates({0: before}, name).get(0)
        if rates and old and (rate := _pooled(list(rates.values()))).differs_from(old, _LIMIT, z=4):
            shares = f"{rate.hits / rate.rows:.2%} of all rows, against the champion's {before.shares[name]:.2%}"
            yield Anomaly("label_rate", name, f"Class {name!r} is {shares}.")


def _describe(name: str, rate: Rate, usual: Rate) -> str:
    share, expected = rate.hits / rate.rows, rate.expected_share(usual)
    return f"{name!r} is {share:.2%} of the rows {{when}}, against the usual {expected:.2%}."


def _classes(series: Series) -> list[str]:
    """Return the classes to check: all of them or, of two, the rarer."""
    names = list(next(iter(series.values())).shares) if series else []
    if len(names) != 2:
        return names
    return [min(names, key=lambda name: sum(one.shares[name] for one in series.values()))]


def _rates(series: Series, name: str, whole: Series | None = None) -> dict[int, Rate]:
    baselines = {} if whole is None else {at: rate.log_odds for at, rate in _rates(whole, name).items()}
    return {
        at: Rate(counts.shares[name] * counts.effective_rows, counts.effective_rows, baselines.get(at, 0.0))
        for at, counts in sorted(series.items())
        if counts.effective_rows and name in counts.shares and (whole is None or at in baselines)
    }


def _outliers(
    now: dict[int, Rate], seen: dict[int, Rate], clock: Clock, least: float, n_series: int, tolerance: Tolerance
) -> Iterator[tuple[list[int], Rate, Rate]]:
    """Yield each period, or span of the latest periods, that is an outlier, with its rate and the usual rate.

    An outlier differs from the usual rate and from every precedent, significantly and by ``least`` or more.
    """
    checked = periods_to_check(now, seen)
    if not checked or (not seen and len(now) < 4):
        return
    history, known = dict(list((seen or now).items())[-HISTORY_PERIODS:]), seen | now
    # Longer spans show what a small table's single periods are too noisy to.
    spans = [checked[-length:] for length in {2, 3, 4, 6, 8, 12, 16, 28, len(checked)} if 1 < length <= len(checked)]
    if tolerance.looks_back:
        spans += [sorted(known)[-length:] for length in (8, 10, 12, 16) if len(checked) < length <= len(known) / 2]
    spans = [[at] for at in checked] + sorted(spans, key=len)
    z = NormalDist().inv_cdf(1 - _ALPHA / 2 / n_series / min(len(spans), 40))
    centre = median(rate.log_odds for rate in history.values())
    width = max(least, _robust_limit(history, centre), _extreme_limit(seen or now))
    inliers = {at: one for at, one in history.items() if (one.log_odds - centre) ** 2 < width**2 + 9 * one.variance}
    inliers = inliers or history
    # No season explains a change in periods that the champion saw. Its last few may still have awaited labels.
    if complete := [at for at in checked[1:] if at in seen and at <= max(seen) - _LABEL_DELAY]:
        new, old = (_pooled([rates[at] for at in complete]) for rates in (now, seen))
        if new.differs_from(old, least, z) and abs(new.log_odds - centre) > abs(old.log_odds - centre):
            yield complete, new, old
    explained: set[int] = set()
    for span in spans:
        if len(span) > 1 and explained.intersection(span):
            continue
        rate, length = _pooled([known[at] for at in span]), len(span)
        limit = max(least, width / length**0.2, over_periods(_Z_OVERDISPERSION * tolerance.overdispersion, length))
        limit = min(limit, _LIMIT_FOR_WEEK) if length >= 7 else limit
        # A break's first days may have had too few rows to show it. They must not then become the standard.
        earlier = [one for at, one in inliers.items() if at < span[0]]
        usual = _pooled(earlier if seen and len(earlier) >= max(5, length) else list(inliers.values()))
        if not rate.differs_from(usual, limit, z):
            continue
        explained.update(span if length == 1 else ())
        if all(at in seen for at in span) and not rate.differs_from(_pooled([seen[at] for at in span]), least, z):
            continue
        # A rate that drifts slowly leaves its long history behind, but not its last weeks.
        recent = [one for at, one in seen.items() if at < span[0]][-_RECENT:]
        precedents = [
            _pooled(recent) if len(recent) == _RECENT else None,
            _accepted(seen, tolerance.accepted, usual, min(width, limit), least),
            *(_same_phase(span[0], history, cycle) for cycle in clock.cycles if length == 1),
        ]
        if all(rate.differs_from(other, limit, z) for other in precedents if other):
            explained.update(span)
            yield span, rate, usual


def _robust_limit(history: dict[int, Rate], centre: float) -> float:
    """Return 2s + 6s², where s is the log-odds' robust standard deviation (1.48 MAD), net of sampling error."""
    spread = 1.48 * median(abs(rate.log_odds - centre) for rate in history.values())
    spread = math.sqrt(max(spread**2 - median(rate.variance for rate in history.values()), 0))
    # A rate that swings widely, as with the weather, has long tails too.
    return 2 * spread + 6 * spread**2


def _extreme_limit(history: dict[int, Rate]) -> float:
    """Return 1.6 times the third largest of the fortnights' extremes, so that recurring storms are no break."""
    rates, extremes = list(history.values())[-366:], []
    for fortnight in (rates[start : start + 14] for start in range(0, len(rates), 14)):
        centre = median(rate.log_odds for rate in fortnight)
        extremes.append(max(abs(rate.log_odds - centre) - 2 * math.sqrt(rate.variance) for rate in fortnight))
    return 1.6 * sorted(extremes)[-3] if len(extremes) >= 6 else 0.0


def _accepted(seen: dict[int, Rate], until: int | None, usual: Rate, width: float, least: float) -> Rate | None:
    """Return the champion's last rate, if that is unusual and has been since it was accepted."""
    then = {at: rate for at, rate in seen.items() if until is not None and at <= until}
    if not then:
        return None
    # The periods since have widened the history, and must not make the accepted one look ordinary.
    width_then = max(_robust_limit(dict(list(then.items())[-HISTORY_PERIODS:]), usual.log_odds), _extreme_limit(then))
    was_unusual = _unusual_end(list(then.values()), usual, min(width, width_then), least)
    return was_unusual and _unusual_end(list(seen.values()), usual, width, least)


def _unusual_end(history: list[Rate], usual: Rate, width: float, least: float) -> Rate | None:
    for length in (1, 2, 4, 8, 16):
        if (last := _pooled(history[-length:])).differs_from(usual, max(least, width / length**0.2), z=3):
            return last
    return None


def _same_phase(at: int, history: dict[int, Rate], cycle: int) -> Rate | None:
    """Return the median of the last three such weekdays, or hours, so that one odd day sets no precedent."""
    alike = [rate for other, rate in history.items() if other != at and (other - at) % cycle == 0][-3:]
    if not alike:
        return None
    rate = sorted(alike, key=lambda one: one.log_odds)[len(alike) // 2]
    # One period's noise must not excuse a break, so its rate is treated as exact.
    return Rate(rate.hits * 1e3 + 250, rate.rows * 1e3 + 500, rate.baseline) if rate.variance < 0.02 else None


def _pooled(rates: list[Rate]) -> Rate:
    return sum(rates[1:], rates[0])
