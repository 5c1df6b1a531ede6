"""Fitting any number of param settings, with one read of the data for all that use the same columns."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from sparklr.glm.dataset import Dataset
from sparklr.ml import translation
from sparklr.ml.coefficients import MLlibFit
from sparklr.ml.columns import declared_classes, features_field, numeric_field, selection_of
from sparklr.ml.decision import check_thresholds
from sparklr.ml.params import EstimatorParams
from sparklr.model.scorer import Scorer
from sparklr.settings.training import FitSettings
from sparklr.solvers.run import Stop
from sparklr.storage.location import locate
from sparklr.workflows.data.loading import load
from sparklr.workflows.fitting import checkpoints_for, fit_dataset

log = logging.getLogger(__name__)


def fit_grid(dataset: DataFrame, grid: Sequence[EstimatorParams]) -> list[MLlibFit]:
    selection = selection_of(dataset)
    groups: dict[tuple[str, str, str | None], list[int]] = defaultdict(list)
    for index, params in enumerate(grid):
        params._check()
        FitSettings.of(translation.solver_values(params))
        weight = params._value("weightCol")
        groups[
            features_field(selection, params.getFeaturesCol()).name,
            numeric_field(selection, params.getLabelCol(), "label").name,
            weight and numeric_field(selection, weight, "weight").name,
        ].append(index)
    fits = {}
    for (features, label, weight), indices in groups.items():
        reading = {"features": (features,), "label": label, "weight": weight, "missing": "error"}
        with load(dataset, FitSettings.of(reading)) as training_set:
            path = _RegularisationPath(
                training_set, reading, translation.count_classes(training_set, declared_classes(selection.field(label)))
            )
            for index in sorted(indices, key=lambda index: -grid[index].getRegParam()):
                fits[index] = path.fit(grid[index])
    return [fits[index] for index in range(len(grid))]


class _RegularisationPath:
    """A series of fits on the same rows. Each is warm-started from the last that differed only in its penalty."""

    def __init__(self, training_set: Dataset, reading: dict[str, Any], n_classes: int) -> None:
        self._loaded, self._reading, self._n_classes = training_set, reading, n_classes
        self._starts: dict[str, Scorer] = {}

    def fit(self, params: EstimatorParams) -> MLlibFit:
        n_classes = self._n_classes
        multinomial = translation.is_multinomial(params, n_classes)
        check_thresholds(params, n_classes)
        training_set = translation.with_mllib_conventions(self._loaded, params, n_classes)
        settings = translation.settings_for(params, training_set, self._reading, multinomial)
        key = repr(settings.model_copy(update={"reg": None, "l1_ratio": 0}))
        start = translation.initial_scorer(params, training_set, n_classes, multinomial) or self._starts.get(key)
        checkpoints = None
        if (folder := params._value("checkpointDir")) is not None:
            locate(folder).check_writable()
            checkpoints = checkpoints_for(locate(folder), training_set, settings)
        fitted = fit_dataset(training_set, settings, start, checkpoints, measured=False)
        fitted = translation.with_mllib_intercepts(fitted, training_set, settings)
        result = fitted.result
        if checkpoints is not None and result.stop_reason != Stop.MAX_ITER:
            checkpoints.clear()
        # Starting from an unfinished fit would let the grid's later fits outrun their maxIter.
        if result.stop_reason == Stop.CONVERGED:
            self._starts[key] = fitted.scorer
        if settings.std_errors != "none" and result.std_errors_withheld:
            log.warning("There are no standard errors. %s", result.std_errors_withheld)
        return MLlibFit.without_table(fitted, n_classes, training_set.stats.deviation)
