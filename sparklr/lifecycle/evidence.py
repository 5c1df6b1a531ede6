"""What one run's rows show, arranged both for the checks and for the profile that is saved with its model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparklr.data.arrays import MISSING
from sparklr.data.spec import Hashed
from sparklr.lifecycle.drift import is_known, known_levels
from sparklr.lifecycle.feature_checks import regimes_of
from sparklr.lifecycle.feature_history import FeatureHistory, following_time, turnover
from sparklr.lifecycle.observation import SEGMENT_PERIODS, Observed, Plan, periods_of, segments_of
from sparklr.lifecycle.periods import MOST_PERIODS, Clock, LabelCounts, Period
from sparklr.lifecycle.profile import History, Profile, profile_of
from sparklr.lifecycle.sampling import Sample, position_names
from sparklr.lifecycle.summaries import Summary, stretches, summarise_features
from sparklr.lifecycle.unrest import unrest_of
from sparklr.lifecycle.volume import idle_shares
from sparklr.model.fitted import FittedModel
from sparklr.terms.base import VectorTerms

# Stretches with fewer rows than this, or more unrest, are also judged together.
_AMPLE_ROWS, _RESTLESS = 1000, 0.15
_TELLING = 5.0  # standard errors


@dataclass(frozen=True)
class Evidence:
    fitted: FittedModel
    plan: Plan
    observed: Observed
    schema: dict[str, str]
    class_weight: str | dict[str, float]
    earlier: History | None = None  # the champion's, if its periods count the same things

    @property
    def clock(self) -> Clock:
        return self.plan.clock

    @cached_property
    def periods(self) -> dict[int, Period]:
        return periods_of(self.observed, self.plan)

    @cached_property
    def unrest(self) -> float:
        """By the champion's periods where it has them, which no break can have touched since."""
        return unrest_of(self.earlier.periods if self.earlier else self.periods)

    @cached_property
    def idle_shares(self) -> dict[int, float]:
        """Storms stop a restless table for hours, so there an idle stretch says nothing about the load."""
        return {} if self.unrest > _RESTLESS else idle_shares(self._sample.rows["position"], self.clock)

    @cached_property
    def segments(self) -> dict[str, dict[int, LabelCounts]]:
        return segments_of(self.observed, self.plan)

    @cached_property
    def holdout(self) -> Sample:
        return self._sample.take(np.flatnonzero(self._sample.rows["held_out"]))

    @cached_property
    def stretches(self) -> list[Sample]:
        return stretches(self._sample, self.plan.watched)

    @cached_property
    def summaries(self) -> dict[str, list[Summary]]:
        """For each feature, one per stretch."""
        return self._summarised(self.stretches)

    @cached_property
    def pooled_summaries(self) -> dict[str, list[Summary]]:
        """Of the last few stretches together, and of them all, where one alone is too noisy to show much."""
        n_stretches = len(self.stretches)
        noisy = self.unrest > _RESTLESS or np.median([len(one) for one in self.stretches]) < _AMPLE_ROWS
        lengths = {min(length, n_stretches) for length in (3, n_stretches)} - {1} if noisy else set()
        return self._summarised([Sample.concatenate(self.stretches[-length:]) for length in sorted(lengths)])

    @cached_property
    def features(self) -> dict[str, FeatureHistory]:
        found, known = {}, known_levels(self.fitted)
        for name, summaries in self.summaries.items():
            found[name] = history = FeatureHistory(*regimes_of(summaries, name in self.following_time))
            if name in self._sample.categories:
                first, last = (self.stretches[at].categories[name].codes for at in (0, -1))
                found[name] = replace(
                    history,
                    # A change of codes that a person has accepted is no turnover.
                    turnover=turnover(first, last) if len(self.stretches) > 1 == len(history.regimes) else 0.0,
                    new_share=1 - _known_share(self.holdout, name, self._is_known(name, known)),
                    least_known=min(self.known_shares(name, self.fitted, known)),
                )
        return found

    @cached_property
    def following_time(self) -> set[str]:
        return following_time(self._sample)

    @cached_property
    def n_training(self) -> int:
        """How many of the first stretches have only training rows."""
        return sum(not stretch.rows["held_out"].any() for stretch in self.stretches)

    @property
    def has_telling_feature(self) -> bool:
        """Whether some feature alone ranks the training rows' labels, far beyond luck."""
        for name, summaries in self.summaries.items():
            powers = [one.power for one in summaries[: self.n_training]]
            # A number's strength is above 0 even by luck, as its direction is chosen afresh.
            effects = np.array([one.strength if name in self._sample.categories else one.signed for one in powers])
            precision = np.array([one.error**-2 for one in powers])
            if abs(effects @ precision) > _TELLING * np.sqrt(precision.sum()):
                return True
        return False

    def known_shares(self, name: str, fitted: FittedModel, known: dict[str, pa.Array]) -> list[float]:
        """Per stretch, the share of rows whose level that model knows, beyond those that hashing makes look known."""
        hashed = [terms for _, terms in fitted.scorer.encoder.placed(VectorTerms) if isinstance(terms.feature, Hashed)]
        by_chance = sum(terms.size / terms.width for terms in hashed if name in position_names(terms.feature))
        if by_chance > 0.8:
            return [0.0] * len(self.stretches)
        flags = self._is_known(name, known)
        return [(_known_share(one, name, flags) - by_chance) / (1 - by_chance) for one in self.stretches]

    def is_constant(self, name: str) -> bool:
        sample = self._sample
        values = (
            sample.categories[name].codes if name in sample.categories else sample.numbers[sample.names.index(name)]
        )
        return len(np.unique(values[values == values])) <= 1

    def profile(self, unproven: Iterable[str]) -> Profile:
        """``unproven`` names the checks that failed or had no history, which serving this model would overrule."""
        periods, segments, segment, earlier = self.periods, self.segments, self.plan.spec.segment, self.earlier
        accepted = (earlier.accepted if earlier else {}) | dict.fromkeys(unproven, self.clock.last)
        if earlier is not None and self.clock.length is not None:
            # The window may begin partway through a period that the champion saw whole.
            kept = {
                at: one for at, one in earlier.periods.items() if at not in periods or periods[at].covered < one.covered
            }
            periods = dict(sorted((periods | kept).items())[-MOST_PERIODS:])
            old = earlier.segments if earlier.segment == segment else {}
            segments = {
                level: dict(sorted((old.get(level, {}) | own).items())[-SEGMENT_PERIODS:])
                for level, own in segments.items()
            }
        history = History(self.clock.length, periods, self.features, self.class_weight, segment, segments, accepted)
        return replace(self._training_profile, history=history)

    @cached_property
    def _sample(self) -> Sample:
        return Sample.concatenate(self.observed.samples)

    @cached_property
    def _training_profile(self) -> Profile:
        return profile_of(self._sample.take(np.flatnonzero(~self._sample.rows["held_out"])), self.schema)

    def _summarised(self, samples: list[Sample]) -> dict[str, list[Summary]]:
        each = [summarise_features(sample, len(self.plan.names), self.unrest) for sample in samples]
        return {name: [one[name] for one in each] for name in (each[0] if each else ())}

    def _is_known(self, name: str, known: dict[str, pa.Array]) -> np.ndarray:
        return is_known(self._sample.categories[name].levels, known[name])


def _known_share(sample: Sample, name: str, flags: np.ndarray) -> float:
    """Among the rows that have a level."""
    coded = sample.categories[name]
    weight = sample.weight * (coded.codes != coded.levels.index(MISSING).as_py())
    return float(weight @ flags[coded.codes] / weight.sum()) if weight.any() else 1.0
