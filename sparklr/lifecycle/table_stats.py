"""Statistics of one run's table, by period, segment and feature. They feed the data checks and the saved profile."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import MISSING
from sparklr.data.inputs import HashedInput
from sparklr.lifecycle.feature_checks import regimes_of
from sparklr.lifecycle.feature_history import FeatureHistory, calendar_features, turnover
from sparklr.lifecycle.feature_stats import FeatureStats, feature_stats, intervals
from sparklr.lifecycle.noise import overdispersion_of
from sparklr.lifecycle.periods import MOST_PERIODS, RECENT_PERIODS, Clock, LabelCounts, Period
from sparklr.lifecycle.profile import History, Profile, blended, profile_of
from sparklr.lifecycle.sampling import Sample, is_known, known_levels, position_names
from sparklr.lifecycle.scan import SEGMENT_PERIODS, ScanPlan, ScanResult, periods_of, segments_of
from sparklr.lifecycle.volume import idle_shares
from sparklr.model.fitted import FittedModel
from sparklr.terms.ops import Positions

# Intervals with fewer rows than this, or more overdispersion, are also checked pooled.
_AMPLE_ROWS, _VOLATILE = 1000, 0.15
_SIGNIFICANT_Z = 5.0  # standard errors
_SAVED_STATS = 3000  # over all the features, which is about 2 MB
_FEWEST_INTERVALS, _TURNOVER_KEPT = 5, 0.97


@dataclass(frozen=True)
class TableStats:
    fitted: FittedModel
    plan: ScanPlan
    scanned: ScanResult
    schema: dict[str, str]
    class_weight: str | dict[str, float]
    earlier: History | None = None  # the champion's, if its periods count the same things
    continued: Profile | None = None  # the champion's, if the run is incremental; it takes the place of a window

    @property
    def clock(self) -> Clock:
        return self.plan.clock

    @cached_property
    def periods(self) -> dict[int, Period]:
        return periods_of(self.scanned, self.plan)

    @cached_property
    def overdispersion(self) -> float:
        """This is estimated from the champion's periods if it has any, since a new break cannot inflate those."""
        return overdispersion_of(self.earlier.periods if self.earlier else self.periods)

    @cached_property
    def idle_shares(self) -> dict[int, float]:
        """A volatile table, such as flights in a storm, pauses for hours by nature, so its pauses are ignored."""
        return {} if self.overdispersion > _VOLATILE else idle_shares(self._sample.rows["position"], self.clock)

    @cached_property
    def segments(self) -> dict[str, dict[int, LabelCounts]]:
        return segments_of(self.scanned, self.plan)

    @property
    def earlier_segments(self) -> dict[str, dict[int, LabelCounts]]:
        return self.earlier.segments if self.earlier and self.earlier.segment == self.plan.spec.segment else {}

    @cached_property
    def holdout(self) -> Sample:
        return self._sample.take(np.flatnonzero(self._sample.rows["held_out"]))

    @cached_property
    def intervals(self) -> list[Sample]:
        return intervals(self._sample, self.plan.new_periods)

    @cached_property
    def stats(self) -> dict[str, list[FeatureStats]]:
        """Each feature's statistics in each interval."""
        return self._stats_of(self.intervals)

    @cached_property
    def lately(self) -> dict[str, list[FeatureStats]]:
        """The same, after those of the intervals that an incremental run did not read."""
        before = self.earlier.intervals if self.earlier and self.continued else {}
        return {
            name: [one for one in before.get(name, ()) if one.last < stats[0].first] + stats
            for name, stats in self.stats.items()
        }

    @cached_property
    def pooled_stats(self) -> dict[str, list[FeatureStats]]:
        """The statistics of the last three intervals pooled, and of all pooled, if single ones are too noisy."""
        n_intervals = len(self.intervals)
        noisy = self.overdispersion > _VOLATILE or np.median([len(one) for one in self.intervals]) < _AMPLE_ROWS
        lengths = {min(length, n_intervals) for length in (3, n_intervals)} - {1} if noisy else set()
        return self._stats_of([Sample.concatenate(self.intervals[-length:]) for length in sorted(lengths)])

    @cached_property
    def features(self) -> dict[str, FeatureHistory]:
        histories, known = {}, known_levels(self.fitted)
        for name, stats in self.lately.items():
            histories[name] = history = FeatureHistory(*regimes_of(stats, name in self.calendar_features))
            if name in self._sample.categories:
                first, last = (self.intervals[at].categories[name].codes for at in (0, -1))
                histories[name] = replace(
                    history,
                    # A change of codes that a person has accepted is no turnover.
                    turnover=turnover(first, last) if len(self.intervals) > 1 == len(history.regimes) else 0.0,
                    new_share=1 - _known_share(self.holdout, name, self._is_known(name, known)),
                    least_known=min(self.known_shares(name, self.fitted, known)),
                )
            if self.continued and self.earlier and (usual := self.earlier.features.get(name)):
                histories[name] = _continuing(histories[name], usual, len(stats))
        return histories

    @cached_property
    def calendar_features(self) -> set[str]:
        return calendar_features(self._sample)

    @cached_property
    def n_training(self) -> int:
        """The number of leading intervals that have only training rows."""
        return sum(not interval.rows["held_out"].any() for interval in self.intervals)

    @property
    def has_predictive_feature(self) -> bool:
        """Whether some feature's d', as an inverse-variance mean over the training intervals, is significant."""
        for name, stats in self.stats.items():
            powers = [one.power for one in stats[: self.n_training]]
            # A number's strength is above 0 even by chance, as its direction is chosen afresh.
            effects = np.array([one.strength if name in self._sample.categories else one.signed for one in powers])
            precision = np.array([one.error**-2 for one in powers])
            if abs(effects @ precision) > _SIGNIFICANT_Z * np.sqrt(precision.sum()):
                return True
        return False

    def known_shares(self, name: str, fitted: FittedModel, known: dict[str, pa.Array]) -> list[float]:
        """Return each interval's share of rows whose level the model knows, corrected for hash collisions."""
        hashed = [
            terms for _, terms in fitted.scorer.encoder.placed(Positions) if isinstance(terms.vector, HashedInput)
        ]
        by_chance = sum(terms.size / terms.width for terms in hashed if name in position_names(terms.vector))
        if by_chance > 0.8:
            return [0.0] * len(self.intervals)
        flags = self._is_known(name, known)
        return [(_known_share(one, name, flags) - by_chance) / (1 - by_chance) for one in self.intervals]

    def is_constant(self, name: str) -> bool:
        sample = self._sample
        values = (
            sample.categories[name].codes if name in sample.categories else sample.numbers[sample.names.index(name)]
        )
        return len(np.unique(values[values == values])) <= 1

    def profile(self, overruled: Iterable[str]) -> Profile:
        """Build the profile to save. ``overruled`` names the checks that serving this model would overrule."""
        periods, segments, segment, earlier = self.periods, self.segments, self.plan.spec.segment, self.earlier
        accepted = (earlier.accepted if earlier else {}) | dict.fromkeys(overruled, self.clock.last)
        if earlier is not None and self.clock.length is not None:
            # The window may begin partway through a period that the champion saw whole.
            kept = {
                at: one for at, one in earlier.periods.items() if at not in periods or periods[at].covered < one.covered
            }
            periods = dict(sorted((periods | kept).items())[-MOST_PERIODS:])
            segments = {
                level: dict(sorted((self.earlier_segments.get(level, {}) | own).items())[-SEGMENT_PERIODS:])
                for level, own in segments.items()
            }
        n_kept = min(RECENT_PERIODS, _SAVED_STATS // max(len(self.stats), 1))
        kept_stats = {name: stats[-n_kept:] for name, stats in self.lately.items()} if n_kept else {}
        history = History(
            self.clock.length, periods, self.features, self.class_weight, segment, segments, accepted, kept_stats
        )
        return replace(self._training_profile, history=history)

    @cached_property
    def _sample(self) -> Sample:
        return Sample.concatenate(self.scanned.samples)

    @cached_property
    def _training_profile(self) -> Profile:
        sample = self._sample.take(np.flatnonzero(~self._sample.rows["held_out"]))
        own, posterior, prior = profile_of(sample, self.schema), self.fitted.posterior, self.fitted.result.prior
        if self.continued is None or posterior is None or prior is None:
            return own
        return blended(self.continued, own, sample, 1 - prior.weight / posterior.weight)

    def _stats_of(self, samples: list[Sample]) -> dict[str, list[FeatureStats]]:
        each = [feature_stats(sample, len(self.plan.names), self.overdispersion) for sample in samples]
        return {name: [one[name] for one in each] for name in (each[0] if each else ())}

    def _is_known(self, name: str, known: dict[str, pa.Array]) -> np.ndarray:
        return is_known(self._sample.categories[name].levels, known[name])


def _continuing(own: FeatureHistory, usual: FeatureHistory, n_intervals: int) -> FeatureHistory:
    """Keep what the champion knew of a feature, where a day or two of rows cannot show it."""
    if n_intervals < _FEWEST_INTERVALS and len(own.regimes) == 1 == len(usual.regimes):
        own = replace(own, regimes=usual.regimes, follows_time=own.follows_time or usual.follows_time)
    return replace(own, turnover=max(own.turnover, _TURNOVER_KEPT * usual.turnover))


def _known_share(sample: Sample, name: str, flags: np.ndarray) -> float:
    """Return the share of rows whose level is flagged, among those that are not missing."""
    coded = sample.categories[name]
    weight = sample.weight * (coded.codes != coded.levels.index(MISSING).as_py())
    return float(weight @ flags[coded.codes] / weight.sum()) if weight.any() else 1.0
