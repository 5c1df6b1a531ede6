"""Validating a challenger: its fit against the champion's, and its data against the champion's profile."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from sparklr.data.aggregator import Aggregator
from sparklr.data.spec import Span
from sparklr.errors import InputError, listing
from sparklr.glm.dataset import Dataset
from sparklr.lifecycle import model_checks, records
from sparklr.lifecycle.checks import Check, apply_allow
from sparklr.lifecycle.comparison import EvaluationSet, PairedSums, compare, measure
from sparklr.lifecycle.data_checks import DataChecks, comparable_history
from sparklr.lifecycle.definitions import ClassWeight
from sparklr.lifecycle.drift import drift
from sparklr.lifecycle.findings import Findings, Scores, Training, select_fields
from sparklr.lifecycle.model_checks import BaseRateTest
from sparklr.lifecycle.noise import effect_error
from sparklr.lifecycle.profile import PROFILE_FILE, History, Profile
from sparklr.lifecycle.records import Version
from sparklr.lifecycle.scan import ScanPlan, scan
from sparklr.lifecycle.segments import segment_scores
from sparklr.lifecycle.store import Store, fingerprint
from sparklr.lifecycle.table_stats import TableStats
from sparklr.metrics.summary import Metrics, summarise
from sparklr.model import file
from sparklr.model.fitted import FittedModel
from sparklr.model.io import MODEL_FILE
from sparklr.model.result import FitResult
from sparklr.report.facts import cautions
from sparklr.settings.retraining import RetrainSettings
from sparklr.storage.location import redact
from sparklr.tables.base import Table
from sparklr.workflows.data.binding import check_columns

log = logging.getLogger(__name__)

JUDGED_FILE = "judged.parquet"  # beside a model that was fitted again with its holdout


@dataclass(frozen=True)
class Champion:
    version: Version
    fitted: FittedModel  # as it was judged
    profile: Profile | None
    settings: dict[str, str] | None = None  # a hash of each, read only if the profile has no history

    def class_weight(self, given: object, as_saved: ClassWeight) -> ClassWeight | None:
        """Return the champion's `class_weight`, if known. Format 1 kept only a hash, so the challenger's is tried."""
        if self.profile is not None and self.profile.history is not None:
            return self.profile.history.class_weight
        if self.settings is None:
            return None
        if "class_weight" not in self.settings:
            return {}
        for setting, saved in (("balanced", "balanced"), (given, as_saved)):
            if fingerprint({"class_weight": setting}).items() <= self.settings.items():
                return saved
        return "set otherwise"


def open_champion(store: Store, version: Version | None) -> Champion | None:
    if version is None:
        return None
    profile = None
    if PROFILE_FILE in version.files:
        profile = records.decode(store.read(version, PROFILE_FILE), Profile, store.folder(version) / PROFILE_FILE)
    settings = None if profile is not None and profile.history is not None else store.settings_of(version)
    return Champion(version, judged_model(store, version), profile, settings)


def judged_model(store: Store, version: Version) -> FittedModel:
    """Return the model that did not see the holdout. A refit has seen newer rows than the next challenger will."""
    name = JUDGED_FILE if JUDGED_FILE in version.files else MODEL_FILE
    return file.decode(store.read(version, name), store.folder(version) / name)


def _same_job(champion: FittedModel, challenger: FittedModel) -> bool:
    """Whether the models have the same features, weights and penalty. A tuned penalty may differ."""

    def job(fitted: FittedModel) -> tuple[object, ...]:
        result, scorer = fitted.result, fitted.scorer
        penalty = "tuned" if result.tuning else (result.reg, result.l1_ratio)
        return (
            {term.name for term in scorer.encoder.terms},
            set(scorer.encoder.inputs),
            scorer.offset,
            fitted.read_spec.weight,
            penalty,
        )

    return job(champion) == job(challenger)


class _HoldoutScores(NamedTuple):
    challenger: Metrics
    champion: Metrics | None
    segments: dict[str, PairedSums]
    error: str | None = None  # why the champion could not be measured


@dataclass(frozen=True)
class Challenger:
    fitted: FittedModel
    as_of: datetime | None
    dataset: Dataset
    settings: RetrainSettings
    prior: int | None = None  # the version that stands for the earlier rows
    warnings: tuple[str, ...] = ()
    rows_before: int | None = None

    def validate(self, champion: Champion | None) -> tuple[Findings, Profile]:
        """Run every check. Return the findings, and the profile to save, which carries on the champion's history."""
        old, old_profile = (champion.fitted, champion.profile) if champion else (None, None)
        scores = self._score(old)
        earlier = comparable_history(old, old_profile, self.fitted) if old else None
        now = self._table_stats(earlier, None if self.prior is None else old_profile)
        old_weights = champion.class_weight(self.settings.class_weight, now.class_weight) if champion else None
        data_checks = DataChecks(now, old, old_profile, old_weights).checks(scores.segments)
        checks = apply_allow([*self._model_checks(champion, scores, now), *data_checks], self.settings.allow)
        profile = now.profile(one.name for one in checks if not old or one.allowed or one.skipped or not one.passed)
        findings = Findings(
            checks,
            select_fields(Training, self.fitted.result),
            select_fields(Scores, scores.challenger),
            select_fields(Scores, scores.champion) if scores.champion else None,
            drift(old, old_profile, self.fitted, profile, now.holdout, scores.champion)
            if old and old_profile
            else None,
            [*self.warnings, *cautions(self.fitted.result), *(check.reason for check in checks if check.allowed)],
            segment_scores(scores.segments) if self.settings.segment else [],
            self.prior,
            rows_before=self.rows_before,
        )
        return findings, profile

    def _model_checks(self, champion: Champion | None, scores: _HoldoutScores, now: TableStats) -> Iterator[Check]:
        dataset, settings, weights = self.dataset, self.settings, self._class_weight
        fit, holdout = self._expanded_result(self.fitted), self._expanded(scores.challenger, weights)
        yield model_checks.converged(fit)
        yield model_checks.holdout_rows(fit, holdout, settings.min_class_rows)
        if holdout.rows:
            n_slopes = (dataset.encoder.n_fitted - 1) * (len(dataset.classes) - 1)
            error = effect_error(now.overdispersion, len(np.unique(now.holdout.rows["period"])))
            # A day's rows may be too few to show the signal that the prior's have shown.
            signal = self.prior is not None or now.has_predictive_feature
            totals, rates = dataset.class_totals, _inverse_rates(self.fitted)
            yield BaseRateTest(fit, holdout, totals, rates, weights, n_slopes, error, signal, self._recency).check()
        if champion is None:
            return
        yield self._training_rows(champion, now)
        if self.as_of and champion.version.as_of:
            yield model_checks.not_older(self.as_of, champion.version.as_of)
        if scores.champion is None:
            yield Check("comparable", False, f"The models cannot be compared. {scores.error}")
        elif scores.segments:
            # A limit that a person has set is a hard one.
            noise = None if "max_regression" in settings.model_fields_set else now.overdispersion
            paired, same_job = reduce(add, scores.segments.values()), _same_job(champion.fitted, self.fitted)
            yield model_checks.regression((holdout, scores.champion), paired, settings.max_regression, noise, same_job)

    def _training_rows(self, champion: Champion, now: TableStats) -> Check:
        own, theirs = self._expanded_result(self.fitted), self._expanded_result(champion.fitted)
        if own.prior is not None:
            check = model_checks.training_rows if self.prior is None else model_checks.no_rows_lost
            return check(_rows_behind(self.fitted), _rows_behind(champion.fitted))
        if theirs.prior is None:
            return model_checks.training_rows(own.rows, theirs.rows)
        # The champion stands for more rows than a window holds, so only those inside this one are counted.
        expected, split = _rows_behind(champion.fitted), self.dataset.spec.split
        if now.earlier and split and split.train.start is not None:
            first, end = now.clock.periods(np.array([split.train.start, split.train.end]))
            expected = round(sum(period.rows for at, period in now.earlier.periods.items() if first <= at < end))
        return model_checks.training_rows(own.rows, expected)

    def _score(self, champion: FittedModel | None) -> _HoldoutScores:
        dataset, message = self.dataset, None
        class_weight = dict(zip(dataset.classes.texts, self._class_weight, strict=True))
        test_set = EvaluationSet(dataset.spec, class_weight, self._sampling_weights)
        if champion is not None:
            try:
                return self._side_by_side(test_set, champion)
            except InputError as error:
                message = redact(str(error))
        own = self._own_metrics(dataset.blocks, test_set, dataset.statistics.row_counts.holdout_rows)
        return _HoldoutScores(own, None, {}, message)

    def _side_by_side(self, test_set: EvaluationSet, champion: FittedModel) -> _HoldoutScores:
        split, classes = champion.read_spec.split, champion.scorer.classes
        if set(classes.texts) != set(self.dataset.classes.texts):
            raise InputError(
                f"The champion's classes are {listing(classes.values)}, "
                f"and the challenger's are {listing(self.dataset.classes.values)}."
            )
        if split is None:
            raise InputError("The champion was trained with no holdout, so it may have seen any row.")
        table = check_columns(champion, self._table)
        test_set = test_set.with_champion(champion.scorer, split)
        if test_set.spec == self.dataset.spec:
            return self._compared(self.dataset.blocks, test_set, champion)
        log.info("Reading the holdout again, with the columns that only the champion needs.")
        table = table.with_expression(split.column, f"champion's {split.by}")
        assert test_set.spec.split is not None
        holdout_only = replace(test_set.spec, split=replace(test_set.spec.split, train=Span(0, 0)), missing="impute")
        with table.blocks(holdout_only) as blocks:
            return self._compared(blocks, test_set, champion)

    def _compared(self, blocks: Aggregator, test_set: EvaluationSet, champion: FittedModel) -> _HoldoutScores:
        sums = blocks.aggregate(compare, test_set, self.fitted.scorer, champion.scorer)
        theirs = summarise(sums.champion, list(champion.scorer.classes.values))
        return _HoldoutScores(self._own_metrics(blocks, test_set, theirs.rows), theirs, sums.segments)

    def _own_metrics(self, blocks: Aggregator, test_set: EvaluationSet, n_rows: int) -> Metrics:
        """The fit has measured the whole holdout already, which saves a pass if those are the rows to use."""
        measured = self.fitted.result.holdout_metrics
        if measured is not None and measured.rows == n_rows and self.dataset.encoding.class_weight is None:
            return measured
        return summarise(blocks.aggregate(measure, test_set, self.fitted.scorer), list(self.dataset.classes.values))

    def _table_stats(self, earlier: History | None, continued: Profile | None) -> TableStats:
        dataset = self.dataset
        plan = ScanPlan.of(dataset.spec, dataset.statistics, dataset.classes, self._sampling_weights)
        if earlier is not None:
            plan = plan.oversampling_after(earlier.periods, self._expanded_result(self.fitted).rows)
        weights = dataset.encoding.class_weight
        named = {} if weights is None else dict(zip(dataset.classes.texts, weights.tolist(), strict=True))
        named = {text: weight for text, weight in named.items() if weight != 1}
        class_weight = "balanced" if self.settings.class_weight == "balanced" else named
        scanned = dataset.blocks.aggregate(scan, plan)
        return TableStats(self.fitted, plan, scanned, self._table.schema(), class_weight, earlier, continued)

    @property
    def _recency(self) -> float:
        """The share of the training observations that ageing leaves."""
        aged = self.dataset.spec.half_life is not None
        return self.dataset.observations / self._expanded_result(self.fitted).rows if aged else 1.0

    @property
    def _sampling_weights(self) -> bool:
        return self.fitted.result.weight_kind == "sampling"

    def _expanded_result(self, fitted: FittedModel) -> FitResult:
        result = fitted.result
        if result.train_metrics is None or not (fitted.read_spec.weight or fitted.read_spec.trials):
            return result
        metrics = self._expanded(result.train_metrics, _inverse_rates(fitted))
        return replace(result, rows=metrics.rows, train_metrics=metrics)

    def _expanded(self, metrics: Metrics, class_weight: np.ndarray) -> Metrics:
        """Count a row that has a frequency weight, or trials, as the observations that it stands for."""
        if self._sampling_weights or not (self.settings.weight or self.settings.trials):
            return metrics
        pairs = zip(metrics.per_class, class_weight, strict=True)
        per_class = [replace(one, rows=round(one.weight / weight)) for one, weight in pairs]
        return replace(metrics, rows=sum(one.rows for one in per_class), per_class=per_class)

    @property
    def _table(self) -> Table:
        assert self.dataset.table is not None
        return self.dataset.table

    @property
    def _class_weight(self) -> np.ndarray:
        """Class weights shift probabilities on purpose, so a model is measured under those that it was fitted with."""
        class_weight = self.dataset.encoding.class_weight
        return _inverse_rates(self.fitted) * (1 if class_weight is None else class_weight)


def _rows_behind(fitted: FittedModel) -> int:
    return fitted.result.rows + (fitted.result.prior.rows if fitted.result.prior else 0)


def _inverse_rates(fitted: FittedModel) -> np.ndarray:
    """Return the weight of each class that undoes the downsampling of negatives."""
    return np.array([1 / fitted.read_spec.negative_rate] + [1] * (len(fitted.scorer.classes) - 1))
