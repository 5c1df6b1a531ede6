"""The checks on the data, and on what the probabilities mean.

A model that has learned a break beats the champion on a holdout with the same break. So these checks compare every
period, in training or not, with what the champion saw. The champion stays while they fail, and they go on
failing until the break has left the window or a person has put a model that saw it in service.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from sparklr.lifecycle import format_1, label_rate
from sparklr.lifecycle.checks import Anomaly, Check
from sparklr.lifecycle.comparison import PairedSums
from sparklr.lifecycle.definitions import ClassWeight, definition_changes, same_label, same_outcome
from sparklr.lifecycle.feature_checks import fading_effect, feature_anomalies, leaks, regimes_of, unknown_levels
from sparklr.lifecycle.feature_history import FeatureHistory
from sparklr.lifecycle.feature_stats import d_prime
from sparklr.lifecycle.label_rate import Series, Tolerance
from sparklr.lifecycle.periods import Clock, Period
from sparklr.lifecycle.profile import History, Profile
from sparklr.lifecycle.sampling import known_levels
from sparklr.lifecycle.segments import segment_score_anomalies
from sparklr.lifecycle.table_stats import TableStats
from sparklr.lifecycle.volume import volume_anomalies
from sparklr.model.fitted import FittedModel

_MOST_LISTED = 5
_SEPARATED_AUC, _MODEL_JUMP = 0.999, 0.6
_PASSED = {
    "leak": "No feature has gained a suspect power over the label.",
    "features": "No feature has gone missing, constant, to another unit or to other codes.",
    "label_rate": "The label's rate is in line with the table's history.",
    "volume": "No period is missing, doubled or barely loaded.",
    "meaning": "The label, the positive class, `class_weight` and `negative_rate` are the champion's.",
    "segment": "No segment has become much worse or badly calibrated.",
}


def comparable_history(champion: FittedModel, profile: Profile | None, challenger: FittedModel) -> History | None:
    """Return the champion's history, if its periods count the same things as the challenger's."""
    history, old, new = profile.history if profile else None, champion.read_spec.split, challenger.read_spec.split
    if history is None or old is None or new is None or history.period_length != Clock.of(new).length:
        return None
    return history if (new.by == "id" or old.column == new.column) and same_outcome(champion, challenger) else None


class DataChecks:
    """``class_weight`` and ``profile`` are the champion's, and are None if it did not record them."""

    def __init__(
        self, now: TableStats, champion: FittedModel | None, profile: Profile | None, class_weight: ClassWeight | None
    ) -> None:
        self.now, self.champion, self.profile, self.class_weight = now, champion, profile, class_weight
        self._recorded = profile.history if profile else None

    def checks(self, segments: dict[str, PairedSums]) -> list[Check]:
        """``segments`` has the two models' sums on the holdout, if the champion could be measured."""
        anomalies = [*self._features(), *self._counts(segments)]
        if not any(one.check == "leak" for one in anomalies):
            anomalies += self._joint_leak()
        if self.champion is not None:
            changes = definition_changes(self.champion, self.now.fitted, self.class_weight, self.now.class_weight)
            anomalies += [Anomaly("meaning", text, text) for text in changes]
        unused = {"meaning": self.champion is None, "segment": self.now.plan.spec.segment is None}
        return [self._check(name, anomalies) for name in _PASSED if not unused.get(name)]

    def _check(self, name: str, anomalies: list[Anomaly]) -> Check:
        """Write one sentence for each subject, with the figures of its latest anomaly and the periods of them all."""
        texts, periods = {}, defaultdict[str, set[int]](set)
        for one in anomalies:
            if one.check == name:
                texts[one.subject] = one.text
                periods[one.subject].update(one.periods)
        sentences = [text.replace("{when}", self.now.clock.during(periods[key])) for key, text in texts.items()]
        if len(texts) > _MOST_LISTED:
            sentences[_MOST_LISTED:] = [f"There are {len(texts) - _MOST_LISTED:,} more like these."]
        what, record = {
            "leak": ("power of each feature", self._recorded),
            "features": ("features by period", self._recorded),
            "label_rate": ("label rates by period", self.now.earlier),
            "volume": ("rows by period", self.now.earlier),
            "meaning": ("`class_weight`", self.class_weight),
            "segment": ("label rates by segment", self.now.earlier_segments or None),
        }[name]
        if self.champion is None or record is not None:
            return Check(name, not texts, " ".join(sentences) or _PASSED[name])
        note = f"The comparison with the champion's {what} was skipped, as it has no record to match."
        return Check(name, not texts, f"{' '.join(sentences) or 'Nothing was found.'} {note}", skipped=True)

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
            # Each test runs only if those before it found nothing.
            anomalies = list(feature_anomalies(name, stats, history, now.clock, alike))
            if not anomalies and len(history.regimes) == 1:
                anomalies += feature_anomalies(name, now.pooled_stats.get(name, []), history, now.clock, alike)
            if not anomalies and alike:
                anomalies += fading_effect(name, now.lately[name], history)
            if not anomalies and name in known:
                shares = now.known_shares(name, champion, known)
                anomalies += unknown_levels(name, zip(stats, shares, strict=True), history)
            yield from anomalies

    def _seen_features(self) -> dict[str, FeatureHistory]:
        if self.profile is None or self.champion is None:
            return {}
        if self._recorded is None:
            # Format 1 does not say how a feature moves with time, so today's rows must.
            old = format_1.feature_histories(self.profile, self.champion)
            return {
                name: self._with_current_dynamics(name, one) for name, one in old.items() if name in self.now.features
            }
        if self._recorded.period_length == self.now.clock.length:
            return self._recorded.features
        # Periods of another length are numbered otherwise, so only the latest regime can be placed.
        return {name: replace(one, regimes=one.regimes[-1:]) for name, one in self._recorded.features.items()}

    def _with_current_dynamics(self, name: str, history: FeatureHistory) -> FeatureHistory:
        own = self.now.features[name]
        # One value throughout may be the month, but not in a feature that had many.
        stuck = history.regimes[0].top[0] < 0.5 and self.now.is_constant(name)
        return replace(history, follows_time=own.follows_time and not stuck, turnover=own.turnover)

    def _holdout_against_training(self, name: str) -> Iterator[Anomaly]:
        stats, own = self.now.stats[name], self.now.features[name]
        if (n_training := self.now.n_training) >= 3:
            history = FeatureHistory(*regimes_of(stats[:n_training], own.follows_time), turnover=own.turnover)
            yield from feature_anomalies(name, stats[n_training:], history, self.now.clock)

    def _joint_leak(self) -> Iterator[Anomaly]:
        """A leak may be spread over several features, or lie deep in a vector, and then only the model shows it."""
        fitted, champion = self.now.fitted, self.champion
        holdout = fitted.result.holdout_metrics
        if holdout is None or holdout.auc is None or (rarest := min(one.rows for one in holdout.per_class)) < 10:
            return
        before, comparison, same_features = 0.0, "", False
        if champion is not None and same_label(champion, fitted):
            measured = (champion.result.holdout_metrics, champion.result.train_metrics)
            auc = max((metrics.auc or 0.5 for metrics in measured if metrics), default=0.5)
            # A champion that was accepted with a stronger feature in its holdout had not yet learned to use it.
            accepted = [one.regimes[-1].power.strength for one in self._seen_features().values()]
            before = max(float(d_prime(auc)), *accepted, 0.0)
            comparison = f", against the champion's {auc:.3f} in its day"
            same_features = champion.scorer.spec.feature_columns == fitted.scorer.spec.feature_columns
        limit = max(_MODEL_JUMP, 7 / math.sqrt(rarest)) * (1 + before / 2) + self.now.overdispersion
        jumped = same_features and d_prime(holdout.auc) - before > limit
        if jumped or (holdout.auc >= _SEPARATED_AUC and before < d_prime(0.98)):
            text = f"The model has an AUC of {holdout.auc:.3f}{comparison}"
            yield Anomaly("leak", "(model)", f"{text}, as if the label had leaked into its features.")

    def _counts(self, segments: dict[str, PairedSums]) -> Iterator[Anomaly]:
        """Check the rows and the labels of each period, and then of each segment."""
        now, champion, clock = self.now, self.champion, self.now.clock
        seen, accepted = (now.earlier.periods, now.earlier.accepted) if now.earlier else ({}, {})
        labels, old_labels, old_segments = _labels(now.periods), _labels(seen), now.earlier_segments
        continues = now.continued is not None
        yield from volume_anomalies(now.periods, seen, clock, now.idle_shares, continues)
        tolerance = Tolerance(accepted.get("label_rate"), now.overdispersion, looks_back=continues)
        yield from label_rate.period_anomalies(labels, old_labels, clock, tolerance)
        if not seen and champion is not None and same_outcome(champion, now.fitted):
            # The champion's overall rate is known whatever else it lacks, but not how the days vary around it.
            yield from label_rate.overall_anomalies(labels, format_1.label_counts(champion))
        if now.plan.spec.segment is not None:
            tolerance = Tolerance(accepted.get("segment"), now.overdispersion, looks_back=True)
            yield from label_rate.segment_anomalies(now.segments, labels, old_segments, old_labels, clock, tolerance)
            classes = now.fitted.scorer.classes.values
            yield from segment_score_anomalies(segments, classes, bool(old_segments), now.overdispersion)


def _labels(periods: dict[int, Period]) -> Series:
    return {at: period.labels for at, period in periods.items()}
