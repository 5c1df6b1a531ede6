"""Judging a challenger: its fit against the champion's, and its data against what the champion saw."""

import logging
from dataclasses import dataclass, replace
from datetime import datetime
from functools import reduce
from operator import add

import numpy as np

from sparklr.data.aggregator import Aggregator
from sparklr.data.spec import Span
from sparklr.errors import InputError, listing
from sparklr.lifecycle import records
from sparklr.lifecycle.base_rate import BaseRate
from sparklr.lifecycle.checks import settled
from sparklr.lifecycle.comparison import EvaluationSet, PairedSums, compare, measure
from sparklr.lifecycle.data_checks import DataChecks, comparable_history
from sparklr.lifecycle.definitions import ClassWeight
from sparklr.lifecycle.drift import Drift, drift
from sparklr.lifecycle.findings import Findings, Scores, Training, excerpt
from sparklr.lifecycle.model_checks import Contender, Gate
from sparklr.lifecycle.noise import effect_error
from sparklr.lifecycle.profile import PROFILE_FILE, History, Profile
from sparklr.lifecycle.records import Version
from sparklr.lifecycle.scan import ScanPlan, scan
from sparklr.lifecycle.segments import segment_scores
from sparklr.lifecycle.store import Store, fingerprint
from sparklr.lifecycle.table_stats import TableStats
from sparklr.metrics.summary import Metrics, summarise
from sparklr.model.fitted import FittedModel
from sparklr.model.result import FitResult
from sparklr.report.facts import cautions
from sparklr.settings.retraining import RetrainSettings
from sparklr.storage.location import redact
from sparklr.tables.base import Table
from sparklr.workflows.data.binding import check_columns
from sparklr.workflows.data.loading import Dataset
from sparklr.workflows.models import read_version

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Champion:
    version: Version
    fitted: FittedModel
    profile: Profile | None
    settings: dict[str, str] | None = None  # a hash of each, read only if the profile has no history

    def class_weight(self, given: object, worded: ClassWeight) -> ClassWeight | None:
        """None if it is not known. The arguments are the challenger's, as a setting and as a profile has it."""
        if self.profile is not None and self.profile.history is not None:
            return self.profile.history.class_weight
        if self.settings is None:
            return None
        if "class_weight" not in self.settings:
            return {}
        for setting, found in (("balanced", "balanced"), (given, worded)):
            if fingerprint({"class_weight": setting}).items() <= self.settings.items():
                return found
        return "set otherwise"


def open_champion(store: Store, version: Version | None) -> Champion | None:
    if version is None:
        return None
    profile = None
    if PROFILE_FILE in version.files:
        profile = records.decode(store.read(version, PROFILE_FILE), Profile, store.folder(version) / PROFILE_FILE)
    settings = None if profile is not None and profile.history is not None else store.settings_of(version)
    return Champion(version, read_version(store, version), profile, settings)


def _same_job(champion: FittedModel, challenger: FittedModel) -> bool:
    """Whether they have the same features, weights and penalty. One that is tuned or learned may move."""

    def job(fitted: FittedModel) -> tuple[object, ...]:
        result, scorer = fitted.result, fitted.scorer
        penalty = "tuned" if result.tuning else (result.reg, result.l1_ratio)
        return set(scorer.encoder.features), scorer.offset, fitted.read_spec.weight, penalty

    return job(champion) == job(challenger)


@dataclass(frozen=True)
class Challenger:
    fitted: FittedModel
    as_of: datetime | None
    dataset: Dataset
    settings: RetrainSettings

    def judge(self, champion: Champion | None) -> tuple[Findings, Profile]:
        """The findings, and the profile to save, which carries the champion's history on."""
        own, theirs, segments, obstacle = self._metrics(champion)
        now = self._evidence(comparable_history(champion.fitted, champion.profile, self.fitted) if champion else None)
        data = DataChecks(now)
        if champion is not None:
            class_weight = champion.class_weight(self.settings.class_weight, now.class_weight)
            data = DataChecks(now, champion.fitted, champion.profile, class_weight)
        n_slopes = (self.dataset.encoder.starts[-1] - 1) * (len(self.dataset.classes) - 1)
        straying = effect_error(now.overdispersion, len(np.unique(now.holdout.rows["period"])))
        base_rate = BaseRate(
            self.dataset.class_totals, self._restoring, self._weights, n_slopes, straying, now.has_predictive_feature
        )
        same_job = champion is not None and _same_job(champion.fitted, self.fitted)
        settings, hard_limit = self.settings, "max_regression" in self.settings.model_fields_set
        gate = Gate(
            settings.max_regression, settings.min_class_rows, base_rate, now.overdispersion, hard_limit, same_job
        )
        contender = Contender(self._in_cases(self.fitted), self.as_of, self._counted(own, self._weights))
        rival = Contender(self._in_cases(champion.fitted), champion.version.as_of, theirs) if champion else None
        paired = reduce(add, segments.values()) if segments else None
        checks = settled(gate.checks(contender, rival, paired, obstacle) + data.checks(segments), self.settings.allow)
        profile = now.profile(
            one.name for one in checks if not champion or one.allowed or one.skipped or not one.passed
        )
        findings = Findings(
            checks,
            excerpt(Training, self.fitted.result),
            excerpt(Scores, own),
            excerpt(Scores, theirs) if theirs else None,
            self._drift(champion, profile, now, theirs),
            cautions(self.fitted.result) + [check.reason for check in checks if check.allowed],
            segment_scores(segments) if self.settings.segment else [],
        )
        return findings, profile

    def _metrics(self, champion: Champion | None) -> tuple[Metrics, Metrics | None, dict[str, PairedSums], str | None]:
        """The challenger's, and either the champion's and their paired sums, or what stands in the way of those."""
        class_weight = dict(zip(self.dataset.classes.texts, self._weights, strict=True))
        test_set, obstacle = EvaluationSet(self.dataset.spec, class_weight, self._sampling_weights), None
        if champion is not None:
            try:
                return *self._side_by_side(test_set, champion.fitted), None
            except InputError as error:
                obstacle = redact(str(error))
        return (
            self._own_metrics(self.dataset.blocks, test_set, self.dataset.statistics.row_counts.holdout_rows),
            None,
            {},
            obstacle,
        )

    def _side_by_side(
        self, test_set: EvaluationSet, champion: FittedModel
    ) -> tuple[Metrics, Metrics, dict[str, PairedSums]]:
        split, classes = champion.read_spec.split, champion.scorer.classes
        if set(classes.texts) != set(self.dataset.classes.texts):
            raise InputError(
                f"The champion's classes are {listing(classes.values)}, "
                f"and the challenger's are {listing(self.dataset.classes.values)}."
            )
        if split is None:
            raise InputError("The champion was trained with no holdout, so it may have seen any row.")
        if self.dataset.selection is not None:
            check_columns(champion, self.dataset.selection)
        test_set = test_set.with_champion(champion.scorer, split)
        if test_set.spec == self.dataset.spec:
            return self._compared(self.dataset.blocks, test_set, champion)
        log.info("Reading the holdout again, with the columns that only the champion needs.")
        selection = self._selection.with_expression(split.column, f"champion's {split.by}")
        assert test_set.spec.split is not None
        holdout_only = replace(test_set.spec, split=replace(test_set.spec.split, train=Span(0, 0)), missing="impute")
        with selection.blocks(holdout_only) as blocks:
            return self._compared(blocks, test_set, champion)

    def _compared(
        self, blocks: Aggregator, test_set: EvaluationSet, champion: FittedModel
    ) -> tuple[Metrics, Metrics, dict[str, PairedSums]]:
        found = blocks.aggregate(compare, test_set, self.fitted.scorer, champion.scorer)
        theirs = summarise(found.champion, list(champion.scorer.classes.values))
        return self._own_metrics(blocks, test_set, theirs.rows), theirs, found.segments

    def _own_metrics(self, blocks: Aggregator, test_set: EvaluationSet, n_rows: int) -> Metrics:
        """The fit has measured the whole holdout already, which saves a pass if those are the rows to judge on."""
        measured = self.fitted.result.holdout_metrics
        if measured is not None and measured.rows == n_rows and self.dataset.encoding.class_weight is None:
            return measured
        return summarise(blocks.aggregate(measure, test_set, self.fitted.scorer), list(self.dataset.classes.values))

    def _drift(
        self, champion: Champion | None, profile: Profile, now: TableStats, judged: Metrics | None
    ) -> Drift | None:
        if champion is None or champion.profile is None:
            return None
        return drift(champion.fitted, champion.profile, self.fitted, profile, now.holdout, judged)

    def _evidence(self, earlier: History | None) -> TableStats:
        dataset, selection = self.dataset, self.dataset.selection
        plan = ScanPlan.of(dataset.spec, dataset.statistics, dataset.classes, self._sampling_weights)
        if earlier is not None:
            plan = plan.oversampling_after(earlier.periods, self._in_cases(self.fitted).rows)
        schema = selection.schema() if selection else {}
        weights = dataset.encoding.class_weight
        named = {} if weights is None else dict(zip(dataset.classes.texts, weights.tolist(), strict=True))
        named = {text: weight for text, weight in named.items() if weight != 1}
        class_weight = "balanced" if self.settings.class_weight == "balanced" else named
        return TableStats(self.fitted, plan, dataset.blocks.aggregate(scan, plan), schema, class_weight, earlier)

    @property
    def _sampling_weights(self) -> bool:
        return self.fitted.result.weight_kind == "sampling"

    def _in_cases(self, fitted: FittedModel) -> FitResult:
        """The result, with each row of counts taken as the rows that it stands for."""
        result = fitted.result
        if result.train_metrics is None or not (fitted.read_spec.weight or fitted.read_spec.trials):
            return result
        restoring = np.array([1 / fitted.read_spec.negative_rate] + [1] * (len(result.classes) - 1))
        counted = self._counted(result.train_metrics, restoring)
        return replace(result, rows=counted.rows, train_metrics=counted)

    def _counted(self, metrics: Metrics, class_weight: np.ndarray) -> Metrics:
        if self._sampling_weights or not (self.settings.weight or self.settings.trials):
            return metrics
        pairs = zip(metrics.per_class, class_weight, strict=True)
        per_class = [replace(one, rows=round(one.weight / weight)) for one, weight in pairs]
        return replace(metrics, rows=sum(one.rows for one in per_class), per_class=per_class)

    @property
    def _selection(self) -> Table:
        assert self.dataset.selection is not None
        return self.dataset.selection

    @property
    def _restoring(self) -> np.ndarray:
        """Per class: negatives that were sampled down count for those left out."""
        return np.array([1 / self.settings.negative_rate] + [1] * (len(self.dataset.classes) - 1))

    @property
    def _weights(self) -> np.ndarray:
        """Class weights bend probabilities on purpose, so a model is judged under those that it was fitted with."""
        class_weight = self.dataset.encoding.class_weight
        return self._restoring * (1 if class_weight is None else class_weight)
