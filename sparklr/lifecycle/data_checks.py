"""The checks on the data and on the score's meaning.

A model that has learned a break beats the champion on a holdout with the same break. So these checks hold every
period, in training or not, against what the champion saw. The champion stays while they fail, and they go on
failing until the break has left the window or a person has put a model that saw it in service.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sparklr.lifecycle import format_1
from sparklr.lifecycle.checks import Check
from sparklr.lifecycle.comparison import PairedSums
from sparklr.lifecycle.definitions import ClassWeight, definition_changes, same_label, same_outcome
from sparklr.lifecycle.feature_checks import faded, feature_faults, leaks, regimes_of, unknown_levels
from sparklr.lifecycle.feature_history import FeatureHistory
from sparklr.lifecycle.feature_stats import d_prime
from sparklr.lifecycle.label_rate import Series, Tolerance, label_rate_faults, overall_rate_faults, segment_faults
from sparklr.lifecycle.periods import Anomaly, Clock, Period, worded
from sparklr.lifecycle.profile import History, Profile
from sparklr.lifecycle.sampling import known_levels
from sparklr.lifecycle.segments import harmed_segments
from sparklr.lifecycle.table_stats import TableStats
from sparklr.lifecycle.volume import volume_faults
from sparklr.model.fitted import FittedModel

_MOST_TOLD = 5
_SEPARATED_AUC, _MODEL_JUMP = 0.999, 0.6
_SOUND = {
    "leak": "No feature has gained a suspect power over the label.",
    "features": "No feature has gone missing, constant, to another unit or to other codes.",
    "label_rate": "The label's rate is in line with the table's history.",
    "volume": "No period is missing, doubled or barely loaded.",
    "meaning": "The label, the positive class, `class_weight` and `negative_rate` are the champion's.",
    "segment": "No segment has become much worse or badly calibrated.",
}


def comparable_history(champion: FittedModel, profile: Profile | None, challenger: FittedModel) -> History | None:
    """The champion's, if its periods count the same things as the challenger's."""
    history, old, new = profile.history if profile else None, champion.read_spec.split, challenger.read_spec.split
    if history is None or old is None or new is None or history.period_length != Clock.of(new).length:
        return None
    return history if (new.by == "id" or old.column == new.column) and same_outcome(champion, challenger) else None


@dataclass(frozen=True)
class DataChecks:
    now: TableStats
    champion: FittedModel | None = None
    profile: Profile | None = None
    class_weight: ClassWeight | None = None  # the champion's, if it is known

    def checks(self, segments: dict[str, PairedSums]) -> list[Check]:
        """``segments`` has the two models' sums on the holdout, if the champion could be measured."""
        faults = [*self._features(), *self._counts(), *self._meaning(), *self._segments(segments)]
        if not any(fault.check == "leak" for fault in faults):
            faults += self._joint_leak()
        unused = {"meaning": self.champion is None, "segment": self.now.plan.spec.segment is None}
        return [
            self._check(name, [one for one in faults if one.check == name]) for name in _SOUND if not unused.get(name)
        ]

    def _check(self, name: str, faults: list[Anomaly]) -> Check:
        told, lack = worded(faults, self.now.clock), self._lacking(name)
        more = [f"There are {len(told) - _MOST_TOLD:,} more like these."] * (len(told) > _MOST_TOLD)
        sentences = [*told[:_MOST_TOLD], *more] or ["Nothing was found." if lack else _SOUND[name]]
        if lack:
            sentences.append(f"The comparison with the champion's {lack} was skipped, as it has no record to match.")
        return Check(name, not told, " ".join(sentences), skipped=lack is not None)

    def _lacking(self, name: str) -> str | None:
        if self.champion is None:
            return None
        if name in ("label_rate", "volume") and self.now.earlier is None:
            return "label rates by period" if name == "label_rate" else "rows by period"
        if name == "segment" and not self._seen_segments:
            return "label rates by segment"
        if name == "meaning":
            return "`class_weight`" if self.class_weight is None else None
        lacks = {"leak": "power of each feature", "features": "features by period"}
        return lacks.get(name) if self._recorded is None else None

    @property
    def _recorded(self) -> History | None:
        return self.profile.history if self.profile else None

    def _features(self) -> Iterator[Anomaly]:
        now, champion = self.now, self.champion
        alike = champion is None or same_outcome(champion, now.fitted)
        seen, known = self._seen_features(), known_levels(champion) if champion else {}
        for name, stats in now.stats.items():
            if name not in seen:
                yield from leaks(name, stats)
            if name not in seen or self._recorded is None:
                yield from self._holdout_against_training(name)
            if (history := seen.get(name)) is None or champion is None:
                continue
            faults = list(feature_faults(name, stats, history, now.clock, alike))
            if not faults and len(history.regimes) == 1:
                faults = list(feature_faults(name, now.pooled_stats.get(name, []), history, now.clock, alike))
            if not faults and alike:
                faults = list(faded(name, stats, history))
            if not faults and name in known:
                shares = list(zip(stats, now.known_shares(name, champion, known), strict=True))
                faults = list(unknown_levels(name, shares, history))
            yield from faults

    def _seen_features(self) -> dict[str, FeatureHistory]:
        if self.profile is None or self.champion is None:
            return {}
        if self._recorded is None:
            # Format 1 does not say how a feature moves with time, so today's rows must.
            old = format_1.feature_histories(self.profile, self.champion)
            return {name: self._as_it_moves_now(name, one) for name, one in old.items() if name in self.now.features}
        if self._recorded.period_length == self.now.clock.length:
            return self._recorded.features
        # Periods of another length are numbered otherwise, so only the latest regime can be placed.
        return {name: replace(one, regimes=one.regimes[-1:]) for name, one in self._recorded.features.items()}

    def _as_it_moves_now(self, name: str, history: FeatureHistory) -> FeatureHistory:
        own = self.now.features[name]
        # One value throughout may be the month, but not in a feature that had many.
        stuck = history.regimes[0].top[0] < 0.5 and self.now.is_constant(name)
        return replace(history, follows_time=own.follows_time and not stuck, turnover=own.turnover)

    def _holdout_against_training(self, name: str) -> Iterator[Anomaly]:
        stats, own = self.now.stats[name], self.now.features[name]
        if (n_training := self.now.n_training) >= 3:
            history = FeatureHistory(*regimes_of(stats[:n_training], own.follows_time), turnover=own.turnover)
            yield from feature_faults(name, stats[n_training:], history, self.now.clock)

    def _joint_leak(self) -> Iterator[Anomaly]:
        """A leak may be spread over several features, or lie deep in a vector, and then only the model shows it."""
        fitted, champion = self.now.fitted, self.champion
        holdout = fitted.result.holdout_metrics
        if holdout is None or holdout.auc is None or (rarest := min(one.rows for one in holdout.per_class)) < 10:
            return
        before, told = 0.0, ""
        if champion is not None and same_label(champion, fitted):
            measured = (champion.result.holdout_metrics, champion.result.train_metrics)
            auc = max((metrics.auc or 0.5 for metrics in measured if metrics), default=0.5)
            # A champion that was accepted with a stronger feature in its holdout had not yet learned to use it.
            accepted = [one.regimes[-1].power.strength for one in self._seen_features().values()]
            before, told = (
                max(float(d_prime(auc)), *accepted, 0.0),
                f", against the champion's {auc:.3f} in its day",
            )
        same_features = (
            bool(told)
            and champion is not None
            and champion.scorer.spec.feature_columns == fitted.scorer.spec.feature_columns
        )
        limit = max(_MODEL_JUMP, 7 / math.sqrt(rarest)) * (1 + before / 2) + self.now.overdispersion
        jumped = same_features and d_prime(holdout.auc) - before > limit
        if jumped or (holdout.auc >= _SEPARATED_AUC and before < d_prime(0.98)):
            text = f"The model has an AUC of {holdout.auc:.3f}{told}, as if the label had leaked into its features."
            yield Anomaly("leak", "(model)", text)

    def _counts(self) -> Iterator[Anomaly]:
        now, clock, champion = self.now.periods, self.now.clock, self.champion
        seen = self.now.earlier.periods if self.now.earlier else {}
        yield from volume_faults(now, seen, clock, self.now.idle_shares)
        yield from label_rate_faults(_labels(now), _labels(seen), clock, self._tolerance("label_rate"))
        if not seen and champion is not None and same_outcome(champion, self.now.fitted):
            # The champion's overall rate is known whatever else it lacks, but not how the days vary around it.
            yield from overall_rate_faults(_labels(now), format_1.label_counts(champion))

    def _tolerance(self, check: str) -> Tolerance:
        accepted = self.now.earlier.accepted.get(check) if self.now.earlier else None
        return Tolerance(accepted, self.now.overdispersion, looks_back=check == "segment")

    def _meaning(self) -> Iterator[Anomaly]:
        if self.champion is not None:
            for text in definition_changes(self.champion, self.now.fitted, self.class_weight, self.now.class_weight):
                yield Anomaly("meaning", text, text)

    @property
    def _seen_segments(self) -> dict[str, Series]:
        return (
            self.now.earlier.segments
            if self.now.earlier and self.now.earlier.segment == self.now.plan.spec.segment
            else {}
        )

    def _segments(self, compared: dict[str, PairedSums]) -> Iterator[Anomaly]:
        if self.now.plan.spec.segment is not None:
            seen, whole_seen = self._seen_segments, _labels(self.now.earlier.periods if self.now.earlier else {})
            yield from segment_faults(
                self.now.segments,
                _labels(self.now.periods),
                seen,
                whole_seen,
                self.now.clock,
                self._tolerance("segment"),
            )
            yield from harmed_segments(
                compared, self.now.fitted.scorer.classes.values, bool(seen), self.now.overdispersion
            )


def _labels(periods: dict[int, Period]) -> Series:
    return {at: period.labels for at, period in periods.items()}
