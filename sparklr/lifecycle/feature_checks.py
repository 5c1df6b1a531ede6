"""Features that have leaked the label, or gone missing, constant, to another unit or to other codes.

Each test compares one interval's statistics, ``now``, with a regime of the champion's, ``before``. It returns the
words that describe the change, or None.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np

from sparklr.errors import listing
from sparklr.lifecycle.checks import Anomaly
from sparklr.lifecycle.feature_history import FeatureHistory, Range, Regime, ScaleRange, regime_of
from sparklr.lifecycle.feature_stats import FeatureStats, Scale, auc_of, d_prime
from sparklr.lifecycle.noise import share_error
from sparklr.lifecycle.periods import Clock

# Each limit is for a change that no season explains. It must also exceed this many standard errors.
_Z = 4.5
# Each day that is promoted dilutes the champion's record of an effect, so pooled tests cannot wait as long.
_Z_POOLED = 3.0
_MORE_MISSING, _MORE_AT_ONE_VALUE, _FILLED_SHARE = 0.3, 0.4, 0.05  # shares of the rows
_UNIT_FACTOR, _SHIFT_IN_SPREADS = 1.8, 4.0
_VANISHED_SHARE, _LOST_SHARE, _RESHUFFLED_SHARE = 0.15, 0.3, 0.5  # of the rows, in levels that went or moved
_DAILY_UNIT_FACTOR = 30.0
_POWER_KEPT = 0.3  # a feature with less than this share of its old effect has lost it
# The share of a class that a feature may separate from the rest, and how much less if it never came near to that.
_DECIDED_SHARE, _NEWLY_DECIDED_SHARE = 0.05, 0.02
# Rises in d'. From an AUC of 0.5 they reach 0.64 and 0.74. A category's is noisier, as its levels are reranked.
_NUMBER_JUMP, _CATEGORY_JUMP = 0.5, 0.9
_LEAK = float(d_prime(0.99))
_MOST_REGIMES, _MOST_POOLED = 5, 7

# The kind of change, and the words that follow the feature's name.
Change = tuple[str, str]


def regimes_of(stats: Sequence[FeatureStats], follows_time: bool) -> tuple[list[Regime], bool]:
    """Split a feature's history at its change points. With too many of those, report that it follows time."""
    runs, unknown = [[stats[0]]], FeatureHistory([], follows_time)
    for (before, old), (after, new) in pairwise((one, regime_of([one])) for one in stats):
        if _changes(old, after, unknown, True) or _changes(new, before, unknown, True):
            runs.append([])
        runs[-1].append(after)
    if len(runs) > _MOST_REGIMES:
        return [regime_of(stats)], True
    return [regime_of(run) for run in runs], follows_time


def feature_anomalies(
    name: str, stats: Sequence[FeatureStats], history: FeatureHistory, clock: Clock, same_label: bool = True
) -> Iterator[Anomaly]:
    """An interval passes if it is like what the champion saw at that time, or in its last week."""
    lately = history.regimes[-1].last - clock.week
    for current in stats:
        at_the_time = [one for one in history.regimes if one.first <= current.last and current.first <= one.last]
        # An interval that spans an accepted change is a mixture, like neither side of it.
        if len(at_the_time) > 1 or (len(history.regimes) > 1 and current.last < history.regimes[0].first):
            continue
        regimes = at_the_time + [one for one in history.regimes[::-1] if one.last > lately and one not in at_the_time]
        changes = [_changes(regime, current, history, same_label) for regime in regimes]
        if all(changes):
            yield from (_anomaly(name, kind, words, current) for kind, words in changes[0])


def fading_effect(name: str, stats: Sequence[FeatureStats], history: FeatureHistory) -> Iterator[Anomaly]:
    """Test for a lost effect in the last few intervals pooled, since one alone may have too few rows to prove it."""
    if history.follows_time or len(history.regimes) > 1 or not _has_effect(history.regimes[0]):
        return
    for length in range(2, min(len(stats), _MOST_POOLED) + 1):
        run = regime_of(stats[-length:])
        pooled = replace(stats[-1], first=run.first, rows=run.rows, power=run.power, levels=run.levels)
        if words := _lost_power(history.regimes[0], pooled, _Z_POOLED):
            yield _anomaly(name, "power", words, pooled)
            return


def leaks(name: str, stats: Sequence[FeatureStats]) -> Iterator[Anomaly]:
    """A feature with no history leaks if it nearly decides the label alone."""
    return (_anomaly(name, "leak", words, one) for one in stats if (words := _decides(one)))


def unknown_levels(
    name: str, known: Iterable[tuple[FeatureStats, float]], history: FeatureHistory
) -> Iterator[Anomaly]:
    """Detect ids that were all replaced, from each interval's share of rows whose level the champion knows."""
    if history.follows_time or history.turnover > 0.25 or history.least_known < 0.3:
        return
    for current, share in known:
        if share < 0.1 * history.least_known and current.rows * (1 - current.missing) >= 30:
            shares = f"{max(share, 0):.0%} of the rows, against {history.least_known:.0%} before"
            yield _anomaly(
                name, "codes", f"has other codes {{when}}: the champion knows the level in {shares}", current
            )


def _anomaly(name: str, kind: str, words: str, stats: FeatureStats) -> Anomaly:
    check = "leak" if kind == "leak" else "features"
    return Anomaly(check, f"{name} {kind}", f"{name!r} {words}.", range(stats.first, stats.last + 1))


def _changes(before: Regime, now: FeatureStats, history: FeatureHistory, same_label: bool) -> list[Change]:
    """Return any leak, and the first other change. One break can fail several tests, so the most specific lead."""
    # Over several periods, a feature that follows time takes the credit for any change in the label's rate.
    comparable = same_label and not (history.follows_time and now.first < now.last)
    leak = _leak(before if comparable else replace(before, most_power=None), now)
    others = ((kind, words) for kind, words in _tests(before, now, history, same_label) if words)
    return [*([("leak", leak)] if leak else []), *islice(others, 1)]


def _tests(
    before: Regime, now: FeatureStats, history: FeatureHistory, same_label: bool
) -> Iterator[tuple[str, str | None]]:
    yield "missing", _missing(before, now)
    if history.follows_time:
        yield "unit", _daily_unit(before, now)
        return
    yield "constant", _constant(before, now)
    yield "filled", _filled(before, now)
    yield "unit", _unit(before, now)
    yield "codes", _codes(before, now, history.turnover)
    if same_label:
        yield "power", _lost_power(before, now)


def _rise(share: float, before: Range) -> float:
    """Return how far a share is above its highest. One that has varied may go twice as far again from its mean."""
    mean, highest = before
    return share - highest - 2 * (highest - mean)


def _missing(before: Regime, now: FeatureStats) -> str | None:
    (usual, most), rise = before.missing, _rise(now.missing, before.missing)
    gone = now.missing > 1 - 1e-9 and now.rows * rise >= 15
    if gone or rise > max(_MORE_MISSING, _Z * share_error((now.missing + most) / 2, now.rows, before.rows)):
        return f"is missing in {now.missing:.0%} of the rows {{when}}, against {usual:.0%} before"
    return None


def _constant(before: Regime, now: FeatureStats) -> str | None:
    sizes, rise = (now.rows * (1 - now.missing), before.rows * (1 - before.missing[0])), _rise(now.top, before.top)
    # A rare flag's absence counts only if it was expected often enough, and the champion saw it that often.
    constant = now.top > 1 - 1e-9 and min(sizes) * rise >= 25
    return (
        _one_value(before, now) if constant or rise > max(_MORE_AT_ONE_VALUE, _Z * share_error(0.5, *sizes)) else None
    )


def _filled(before: Regime, now: FeatureStats) -> str | None:
    """Detect missing values that were all replaced by one number, such as 0."""
    gaps = before.missing[0]
    if before.levels or now.missing or gaps < _FILLED_SHARE or gaps * now.rows < 30:
        return None
    if now.top > max(before.top[1] + _Z * share_error(now.top, now.rows, before.rows), 0.8 * gaps):
        return f"{_one_value(before, now)}, as if the {gaps:.0%} that were missing had been filled in"
    return None


def _one_value(before: Regime, now: FeatureStats) -> str:
    return f"has one value in {now.top:.1%} of the rows {{when}}, against {before.top[0]:.1%} before"


def _beyond(value: float, limits: tuple[float, float]) -> float:
    return value - min(max(value, limits[0]), limits[1])


def _unit(before: Regime, now: FeatureStats) -> str | None:
    """A new factor shifts the mean of log |x|, and a new origin shifts the mean of x."""
    old, new = before.scale, now.scale
    if old is None or new is None or min(old.rows, new.rows) < 10:
        return None
    change, swing = _beyond(new.log_size, old.log_size), old.log_size[1] - old.log_size[0]
    noise = _Z * max(old.log_spread, new.log_spread) * math.sqrt(1 / old.rows + 1 / new.rows)
    # A number that merely drifts away from 0 grows too, but its spread does not grow with it.
    rescaled = new.spread >= 1.3 * old.spread[0] if change > 0 else 1.3 * new.spread <= old.spread[1]
    # The limit is tighter for a number that has held still, so that miles turned to kilometres show.
    least = max(math.log(_UNIT_FACTOR), 0.6 * old.log_spread) * min(0.65 + 2 * swing, 1)
    # A predictive number, such as a late departure, varies with the label's rate.
    least += 2 * now.effect_error * max(before.power.strength - 0.2, 0)
    if rescaled and abs(change) > max(least, noise, 1.5 * swing):
        return _resized(old, new)
    # A number that climbs with time may go on as far again as it has come.
    allowed = _SHIFT_IN_SPREADS * old.spread[1] + 2 * (old.centre[1] - old.centre[0])
    if before.top[0] < 0.8 and abs(_beyond(new.centre, old.centre)) > allowed > 0:
        return f"is around {new.centre:.4g} {{when}}, against {sum(old.centre) / 2:.4g} before, as in another unit"
    return None


def _daily_unit(before: Regime, now: FeatureStats) -> str | None:
    """A number with one value a period, such as an exchange rate, is checked only if it has held steady."""
    old, new = before.scale, now.scale
    if old is None or new is None or not min(old.rows, new.rows) or before.last - before.first < 4:
        return None
    change, steady = _beyond(new.log_size, old.log_size), 0 < old.log_size[1] - old.log_size[0] < math.log(1.5)
    # A count of days or weeks starts again.
    restarted = change < 0 and round(new.centre, 6).is_integer()
    return _resized(old, new) if steady and abs(change) > math.log(_DAILY_UNIT_FACTOR) and not restarted else None


def _resized(old: ScaleRange, new: Scale) -> str:
    factor = math.exp(min(new.log_size - sum(old.log_size) / 2, 700))
    return f"is about {factor:.3g} times its usual size {{when}}, as in another unit"


def _codes(before: Regime, now: FeatureStats, turnover: float) -> str | None:
    rows = now.rows * (1 - now.missing)
    if not before.levels or rows < 20:
        return None
    shares = {level: (share, now.levels.get(level, (0.0, 0.0))[0]) for level, (share, _) in before.levels.items()}
    # A level is only known to be absent if it would have been among the commonest that are listed.
    unlisted = min(max(1 - sum(share for share, _ in now.levels.values()), 0), *(s for s, _ in now.levels.values()))
    gone = [level for level, (old, new) in shares.items() if not new and old > 5 * unlisted and old * rows >= 3]
    vanished = sum(shares[level][0] for level in gone)
    fresh = sum(old - new for old, new in shares.values())
    if min(vanished, 1.5 * fresh) > _VANISHED_SHARE + 4 * turnover and vanished * rows >= 20:
        arrived = listing([level for level in now.levels if level not in before.levels], 3)
        return f"has other codes {{when}}: {listing(gone, 3)}, once {vanished:.0%} of the rows, gave way to {arrived}"
    if vanished > _LOST_SHARE + 10 * turnover and vanished * rows >= 20:
        return f"has lost levels {{when}}: {listing(gone, 3)}, once {vanished:.0%} of the rows"
    moved = sum(max(old - max(new, unlisted), 0) for old, new in shares.values())
    if moved > _RESHUFFLED_SHARE + 4 * turnover + math.sqrt(len(shares) / min(rows, before.rows)):
        return f"has other codes {{when}}: {moved:.0%} of the rows have moved to other levels"
    return None


def _has_effect(regime: Regime) -> bool:
    power = regime.power
    return (power.strength if regime.levels else abs(power.signed)) > 0.25 + 3 * power.error


def _lost_power(before: Regime, now: FeatureStats, z: float = _Z) -> str | None:
    """Test the ratio of a feature's effect to its old one. A bad join or swapped codes can change nothing else."""
    if before.most_power is None or not _has_effect(before):
        return None
    if before.levels:
        kept, error = _kept_by_levels(before, now)
    else:
        kept = now.power.signed / before.power.signed
        error = math.hypot(now.power.error, before.power.error) / abs(before.power.signed)
    error = math.hypot(error, now.effect_error / max(before.power.strength, 0.1))
    # A feature whose power has swung by so much one way may swing as far the other.
    swing = 2 * (before.most_power - before.power.strength) / max(before.power.strength, 0.1)
    if kept < _POWER_KEPT and kept + z * error < 0.8 - swing / math.sqrt(now.last - now.first + 1):
        return f"has lost its bearing on the label {{when}}: its effect is {kept:.0%} of what it was"
    return None


def _kept_by_levels(before: Regime, now: FeatureStats) -> tuple[float, float]:
    """Regress the levels' effects on their old ones, by weighted least squares. Return the slope and its error.

    An effect is (rate - mean) / (mean (1 - mean)), the first-order change in log-odds.
    """
    shared = [(*before.levels[level], *new) for level, new in now.levels.items() if level in before.levels]
    if len(shared) < 2:
        return 1.0, math.inf
    old_share, old_rate, share, rate = np.array(shared).T
    old_mean, mean = share @ old_rate / share.sum(), share @ rate / share.sum()
    old_variance, variance = old_mean * (1 - old_mean), mean * (1 - mean)
    if min(old_variance, variance) <= 0:
        return 1.0, math.inf
    effect = (old_rate - old_mean) / old_variance
    # Noise in the old rates would flatten the slope.
    if before.rows * old_variance * (old_share @ effect**2) < 10 * len(shared):
        return 1.0, math.inf
    spread = share @ effect**2
    return share @ (effect * (rate - mean)) / variance / spread, (now.rows * variance * spread) ** -0.5


def _decides(now: FeatureStats) -> str | None:
    if now.power.strength >= _LEAK and now.power.error < 0.5:
        return f"alone has an AUC of {auc_of(now.power.strength):.3f} {{when}}, as if it were made from the label"
    return _separates(now.power.decided) if now.power.decided >= _DECIDED_SHARE + now.effect_error else None


def _separates(share: float) -> str:
    return f"separates the classes {{when}}: {share:.0%} of one class's rows have values that no other class has"


def _leak(before: Regime, now: FeatureStats) -> str | None:
    old, new = before.power, now.power
    if before.most_power is None:
        return _decides(now) if old.strength < 0.8 * _LEAK else None
    jump = new.strength - before.most_power
    # Errors grow with the power, as ever fewer pairs of rows are out of order.
    noise = _Z * math.hypot(new.error, old.error, now.effect_error) * math.sqrt(1 + before.most_power**2 / 4)
    swing = before.most_power - old.strength
    if jump > max((_CATEGORY_JUMP if now.levels else _NUMBER_JUMP) * (1 + before.most_power / 4) + 2 * swing, noise):
        auc = f"{auc_of(new.strength):.3f} {{when}}, against {auc_of(max(old.strength, 0)):.3f} before"
        return f"alone has an AUC of {auc}, as if the label had leaked into it"
    for share, nearly in ((new.decided, old.nearly_decided), (new.beyond, old.nearly_beyond)):
        if share >= max(_NEWLY_DECIDED_SHARE, 3 * nearly) + now.effect_error:
            return _separates(share)
    return None
