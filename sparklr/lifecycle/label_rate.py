"""Label rates that lie far outside a table's own history, as a whole or in one segment."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist, median

from sparklr.lifecycle.periods import RECENT_PERIODS, Anomaly, Clock, LabelCounts

# The odds must move by this factor, however steady the table. With no champion, less is known of its seasons.
_FACTOR, _FACTOR_IN_SEGMENT, _FACTOR_UNAIDED = 1.7, 1.6, 2.3
# However restless the table, no weather moves the odds so far for seven periods.
_FACTOR_FOR_LONG = 5.0
# The chance that sampling noise alone makes any one of a run's many tests significant.
_CHANCE = 0.004
_HISTORY, _LATELY, _AWAITING = 56, 14, 3
# A single period may stray by so many times the table's overdispersion.
_OVERDISPERSION_LIMIT = 3.3

Series = dict[int, LabelCounts]


@dataclass(frozen=True)
class _Rate:
    """``hits`` of ``rows``, to be read against ``baseline``: the log-odds of all segments at that time."""

    hits: float
    rows: float
    baseline: float = 0.0

    def __add__(self, other: "_Rate") -> "_Rate":
        rows = self.rows + other.rows
        return _Rate(self.hits + other.hits, rows, (self.baseline * self.rows + other.baseline * other.rows) / rows)

    @property
    def log_odds(self) -> float:
        return math.log((self.hits + 0.5) / (self.rows - self.hits + 0.5)) - self.baseline

    @property
    def variance(self) -> float:
        return 1 / (self.hits + 0.5) + 1 / (max(self.rows - self.hits, 0) + 0.5)

    def share_at(self, log_odds: float) -> float:
        return 1 / (1 + math.exp(-log_odds - self.baseline))

    def deviations_from(self, other: "_Rate") -> float:
        """The root of the binomial deviance, which is near normal even for few hits, less the other's own noise."""
        expected = self.rows * self.share_at(other.log_odds)
        pairs = ((self.hits, expected), (self.rows - self.hits, self.rows - expected))
        deviance = 2 * sum(seen * math.log(seen / due) for seen, due in pairs if seen > 0)
        own_variance = 1 / expected + 1 / (self.rows - expected)
        return math.sqrt(max(deviance, 0) / (1 + other.variance / own_variance))


@dataclass(frozen=True)
class Tolerance:
    """What widens a series' limits beyond its own history."""

    accepted: int | None = None  # the last period whose unusual rate was accepted, if any was
    overdispersion: float = 0.0  # of the whole table
    looks_back: bool = False  # runs may begin before the window, as a small segment needs them to


def label_rate_faults(now: Series, seen: Series, clock: Clock, tolerance: Tolerance) -> Iterator[Anomaly]:
    """``seen`` is the champion's history. Without one, the latest periods are compared with each other."""
    names = _classes(now)
    factor = _FACTOR if seen else _FACTOR_UNAIDED
    for name in names:
        rates, history = _rates(now, name), _rates(seen, name)
        for periods, share, usual in _outliers(rates, history, clock, factor, len(names), tolerance):
            text = f"Class {name!r} is {share:.2%} of the rows {{when}}, against the usual {usual:.2%}."
            yield Anomaly("label_rate", f"{name} {share > usual}", text, periods)


def overall_rate_faults(now: Series, before: LabelCounts) -> Iterator[Anomaly]:
    """For a champion that recorded one rate for all its rows."""
    for name in _classes(now):
        rates, old = _rates(now, name), _rates({0: before}, name).get(0)
        if rates and old:
            rate = _pooled(list(rates.values()))
            if abs(rate.log_odds - old.log_odds) > math.log(_FACTOR) and rate.deviations_from(old) > 4:
                shares = f"{rate.hits / rate.rows:.2%} of all rows, against the champion's {before.shares[name]:.2%}"
                yield Anomaly("label_rate", name, f"Class {name!r} is {shares}.")


def segment_faults(
    now: dict[str, Series],
    whole: Series,
    seen: dict[str, Series],
    whole_seen: Series,
    clock: Clock,
    tolerance: Tolerance,
) -> Iterator[Anomaly]:
    """A segment is read against the whole table, so that what moves every segment alike is no fault here."""
    names = _classes(whole)
    for level, series in now.items():
        for name in names:
            rates, history = _rates(series, name, whole), _rates(seen.get(level, {}), name, whole_seen)
            found = _outliers(rates, history, clock, _FACTOR_IN_SEGMENT, len(now) * len(names), tolerance)
            for periods, share, usual in found:
                shares = f"{share:.2%} of the rows {{when}}, against the usual {usual:.2%}"
                yield Anomaly(
                    "segment", f"{level} {name}", f"In segment {level!r}, class {name!r} is {shares}.", periods
                )


def _classes(series: Series) -> list[str]:
    """Of two classes, the rarer says it all."""
    names = list(next(iter(series.values())).shares) if series else []
    if len(names) != 2:
        return names
    return [min(names, key=lambda name: sum(one.shares[name] for one in series.values()))]


def _rates(series: Series, name: str, whole: Series | None = None) -> dict[int, _Rate]:
    baselines = {} if whole is None else {at: rate.log_odds for at, rate in _rates(whole, name).items()}
    return {
        at: _Rate(counts.shares[name] * counts.effective_rows, counts.effective_rows, baselines.get(at, 0.0))
        for at, counts in sorted(series.items())
        if counts.effective_rows and name in counts.shares and (whole is None or at in baselines)
    }


def _outliers(
    now: dict[int, _Rate], seen: dict[int, _Rate], clock: Clock, factor: float, n_series: int, tolerance: Tolerance
) -> Iterator[tuple[tuple[int, ...], float, float]]:
    """Single periods, and runs of them up to the latest, with their share and the usual one."""
    judged = [at for at in now if at >= min(seen)] if seen else list(now)[-RECENT_PERIODS:]
    if not judged or (not seen and len(now) < 4):
        return
    history = dict(list((seen or now).items())[-_HISTORY:])
    # Runs find what a small table's single periods are too noisy to show.
    runs = [judged[-length:] for length in {2, 3, 4, 6, 8, 12, 16, 28, len(judged)} if 1 < length <= len(judged)]
    known = seen | now
    if tolerance.looks_back:
        runs += [sorted(known)[-length:] for length in (8, 10, 12, 16) if len(judged) < length <= len(known) / 2]
    spans = [[at] for at in judged] + sorted(runs, key=len)
    deviations = NormalDist().inv_cdf(1 - _CHANCE / 2 / n_series / min(len(spans), 40))
    centre = median(rate.log_odds for rate in history.values())
    width = max(math.log(factor), _usual_swing(history, centre), _recurring_swing(seen or now))

    def differs(rate: _Rate, other: _Rate, limit: float) -> bool:
        return abs(rate.log_odds - other.log_odds) > limit and rate.deviations_from(other) > deviations

    ordinary = {at: one for at, one in history.items() if (one.log_odds - centre) ** 2 < width**2 + 9 * one.variance}
    ordinary = ordinary or history
    explained: set[int] = set()
    # No season explains a change in periods that the champion saw. Its last few may still have awaited labels.
    if settled := [at for at in judged[1:] if at in seen and at <= max(seen) - _AWAITING]:
        new, old = (_pooled([rates[at] for at in settled]) for rates in (now, seen))
        if differs(new, old, math.log(factor)) and abs(new.log_odds - centre) > abs(old.log_odds - centre):
            yield tuple(settled), new.hits / new.rows, new.share_at(old.log_odds)
    for span in spans:
        if len(span) > 1 and explained.intersection(span):
            continue
        rate = _pooled([known[at] for at in span])
        # Good and bad days offset each other in a run, though less than independent ones would.
        limit = max(
            math.log(factor),
            width / len(span) ** 0.2,
            _OVERDISPERSION_LIMIT * tolerance.overdispersion / len(span) ** 0.35,
        )
        limit = min(limit, math.log(_FACTOR_FOR_LONG)) if len(span) >= 7 else limit
        # A break's first days may have been too few rows to show it. They must not then become the standard.
        earlier = [one for at, one in ordinary.items() if at < span[0]]
        usual = _pooled(earlier if seen and len(earlier) >= max(5, len(span)) else list(ordinary.values()))
        if not differs(rate, usual, limit):
            continue
        explained.update(span[:1] if len(span) == 1 else ())
        # A rate that drifts slowly leaves its long history behind, but not its last weeks.
        lately = [one for at, one in seen.items() if at < span[0]][-_LATELY:]
        if len(lately) == _LATELY and not differs(rate, _pooled(lately), limit):
            continue
        same_time = [seen[at] for at in span if at in seen]
        if len(same_time) == len(span) and not differs(rate, _pooled(same_time), math.log(factor)):
            continue
        accepted = _accepted(seen, tolerance.accepted, usual, min(width, limit), math.log(factor))
        same_phase = [_same_phase(span[0], history, cycle) for cycle in clock.cycles if len(span) == 1]
        if all(differs(rate, other, limit) for other in (accepted, *same_phase) if other):
            explained.update(span)
            yield tuple(span), rate.hits / rate.rows, rate.share_at(usual.log_odds)


def _usual_swing(history: dict[int, _Rate], centre: float) -> float:
    """How far the log-odds may stray, from how much they have varied beyond sampling noise."""
    spread = 1.48 * median(abs(rate.log_odds - centre) for rate in history.values())
    spread = math.sqrt(max(spread**2 - median(rate.variance for rate in history.values()), 0))
    # A rate that swings widely, as with the weather, has long tails too.
    return 2 * spread + 6 * spread**2


def _recurring_swing(history: dict[int, _Rate]) -> float:
    """A little beyond what single periods have done in three separate fortnights: storms are rare, but no break."""
    rates, swings = list(history.values())[-366:], []
    for start in range(0, len(rates), 14):
        centre = median(rate.log_odds for rate in rates[start : start + 14])
        swings.append(
            max(abs(rate.log_odds - centre) - 2 * math.sqrt(rate.variance) for rate in rates[start : start + 14])
        )
    return 1.6 * sorted(swings)[-3] if len(swings) >= 6 else 0.0


def _accepted(seen: dict[int, _Rate], until: int | None, usual: _Rate, width: float, least: float) -> _Rate | None:
    """The champion's last rate, if that is unusual and has been since it was accepted."""
    then = {at: rate for at, rate in seen.items() if until is not None and at <= until}
    if not then:
        return None
    # The periods since have widened the history, and must not make the accepted one look ordinary.
    width_then = max(_usual_swing(dict(list(then.items())[-_HISTORY:]), usual.log_odds), _recurring_swing(then))
    was_unusual = _unusual_end(list(then.values()), usual, min(width, width_then), least)
    return was_unusual and _unusual_end(list(seen.values()), usual, width, least)


def _unusual_end(history: list[_Rate], usual: _Rate, width: float, least: float) -> _Rate | None:
    for length in (1, 2, 4, 8, 16):
        last, limit = _pooled(history[-length:]), max(least, width / length**0.2)
        if abs(last.log_odds - usual.log_odds) > limit and last.deviations_from(usual) > 3:
            return last
    return None


def _same_phase(at: int, history: dict[int, _Rate], cycle: int) -> _Rate | None:
    """The middle one of the last three such weekdays, or hours, so that one odd day sets no precedent."""
    alike = [rate for other, rate in history.items() if other != at and (other - at) % cycle == 0][-3:]
    if not alike:
        return None
    rate = sorted(alike, key=lambda one: one.log_odds)[len(alike) // 2]
    # One period's noise must not excuse a break, so its rate is taken as it stands.
    return _Rate(rate.hits * 1e3 + 250, rate.rows * 1e3 + 500, rate.baseline) if rate.variance < 0.02 else None


def _pooled(rates: list[_Rate]) -> _Rate:
    return sum(rates[1:], rates[0])
