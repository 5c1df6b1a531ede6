"""The Python interface. Spark is imported only by the calls that use it."""

import os
from collections.abc import Sequence
from datetime import datetime
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sparklr.data.classes import Label
from sparklr.errors import InputError, type_name
from sparklr.model.fitted import FittedModel
from sparklr.model.local import LocalScorer, model_columns
from sparklr.model.outlining import outlined
from sparklr.model.result import FitResult
from sparklr.settings.applying import EvaluateSettings, ExportSettings
from sparklr.settings.reading import ModelChoice
from sparklr.settings.retraining import RetrainSettings
from sparklr.settings.signatures import takes
from sparklr.settings.training import TrainSettings
from sparklr.storage.location import locate
from sparklr.workflows.models import open_model, save_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pyspark.sql import DataFrame

    from sparklr.inference.wald import ChiSquaredTest
    from sparklr.workflows.evaluate import Evaluation
    from sparklr.workflows.retrain import RetrainResult


class Model:
    """A trained model: its encoder, its coefficients, and what the fit found."""

    def __init__(self, fitted: FittedModel, version: int | None = None) -> None:
        self.fitted = fitted
        self.version = version  # in the store that it was loaded from
        self._local = LocalScorer(fitted)

    def __repr__(self) -> str:
        state = "converged" if self.result.converged else f"not converged: {self.result.stop_reason}"
        return f"<sparklr.Model: {len(self.classes)} classes, {len(self.coefficients):,} coefficients, {state}>"

    @property
    def coefficients(self) -> pa.Table:
        """The table of estimates, with their errors, intervals and odds ratios: a row for each class and term."""
        return self.fitted.coefficients

    @property
    def result(self) -> FitResult:
        """What the fit found, with the fields of ``train --json``: convergence, metrics, likelihood and notes."""
        return self.fitted.result

    @property
    def classes(self) -> list[Label]:
        """The label's values, in the order of the probabilities. Of two, the second is the positive one."""
        return list(self.fitted.scorer.classes.values)

    @property
    def covariance(self) -> np.ndarray | None:
        """The estimates' covariance matrix, in the order of the rows of ``coefficients``.

        It is NaN for a separated or aliased term, and between the classes of a one-vs-rest model. It is None if
        the errors are withheld, or there are over 2,500 coefficients.

            errors = np.sqrt(model.covariance.diagonal())
        """
        return self.fitted.covariance

    def anova(self) -> pa.Table:
        """Test each feature: a Wald test that all its coefficients are 0, given the rest of the model.

        The table has ``feature``, ``df``, ``statistic``, ``p_value``; ``importance``, which is the standard
        deviation of what the feature adds to the log-odds; and for a curve or a random effect ``edf``, its
        effective degrees of freedom.

            model.anova().sort_by("p_value")
        """
        from sparklr.model.wald_tests import anova

        return anova(self.fitted)

    def test(self, hypothesis: str | Sequence[str]) -> "ChiSquaredTest":
        """Test linear equations in the coefficients jointly, by Wald's test.

        ``hypothesis`` has one or more equations, in a list or apart by commas. A name with spaces or signs goes in
        backticks. With several classes, ``term@class`` is one coefficient, and ``term`` stands for each class's.
        The result has ``statistic``, ``df`` and ``p_value``, and for one equation ``estimate`` and ``std_error``.

            model.test("`rank=2` = `rank=3`").p_value
            model.test("gpa = 100 * gre, `rank=4` = 0")
        """
        from sparklr.model.wald_tests import linear_test

        return linear_test(self.fitted, hypothesis)

    def lr_test(self, smaller: "Model") -> "ChiSquaredTest":
        """Test whether this model fits better than a nested one, by their likelihood ratio.

        ``smaller`` has some of this model's terms, and was fitted to the same rows. A test that would be invalid
        is refused. The result has ``statistic``, ``df`` and ``p_value``.

            model.lr_test(sparklr.fit(frame, label="admit", features=["gre", "gpa"])).p_value
        """
        from sparklr.model.likelihood_ratio import likelihood_ratio_test

        if not isinstance(smaller, Model):
            raise InputError(f"`lr_test` takes a sparklr model, not {type_name(smaller)}.")
        return likelihood_ratio_test(self.fitted, smaller.fitted)

    def margins(self, data: Any, **settings: Any) -> pa.Table:
        """Give average marginal effects on the probability, with errors by the delta method, in one pass.

        A number has its slope, through every transform, interaction and curve that reads it. A level has its
        difference from the reference. ``data`` is any that ``fit`` takes, and needs no label. ``features`` picks
        some of the features, ``where`` some of the rows, and ``weight`` a column other than that of training.
        The table has ``class``, ``term``, ``estimate``, ``std_error``, ``z``, ``p_value``, ``ci_low`` and ``ci_high``.

            model.margins(frame, features=["gpa", "rank"], where="gre > 600")
        """
        from sparklr.settings.margins import MarginsSettings
        from sparklr.workflows.effects import marginal_effects

        return marginal_effects(self.fitted, data, MarginsSettings.of(settings))

    def explain(self, rows: Any) -> pa.Table:
        """Split each row's log-odds into ``(base)``, those of the average training row, and a column per feature.

        ``rows`` are any that ``predict_proba`` takes. An offset has the column ``(offset)``. With several classes,
        the log-odds are of the likeliest, ``(class)``, against the next, ``(against)``; or for one-vs-rest,
        against the rest. A row that cannot be scored is null.

            model.explain(frame.head()).to_pandas()
        """
        from sparklr.model.explanation import Explainer

        return Explainer.of(self.fitted).table(model_columns(self.fitted, rows).to_batches())

    def summary(self, most: int | None = 20) -> str:
        """What ``sparklr show`` prints: every feature, with its importance, its test and its odds ratios.

        ``most`` limits the coefficients under each feature to its largest. None lists them all.

            print(model.summary(most=5))
        """
        from sparklr.report.text import summary

        return summary(outlined(self.fitted), _row_limit(most))

    def plot(self, feature: str, most: int | None = 30) -> "Figure":
        """Draw a feature's effect on the odds, with 95% intervals if the fit has errors, as a matplotlib figure.

        ``feature`` is a name from the summary, or the column that the feature is made of. A number gets a curve,
        against the average training row. A category gets an odds ratio for each of its ``most`` strongest levels.

            model.plot("hour").savefig("hour.png")
        """
        from sparklr.report.plot import plot

        return plot(self.fitted, feature, _row_limit(most))

    def _repr_html_(self) -> str:
        from sparklr.report.page import render_fragment

        return render_fragment(outlined(self.fitted))

    def predict_proba(self, rows: Any) -> np.ndarray:
        """Give each row's probabilities, as an array with a column for each of ``classes``. This needs no Spark.

        ``rows`` is a dict, a list of dicts, a pandas DataFrame or a pyarrow Table. A dict is one row, and has a key
        for each of the model's columns, with None for a missing value. A row that cannot be scored is NaN.

            model.predict_proba({"carrier": "UA", "hour": 17})[0, 1]
        """
        return self._local.predict_proba(rows)

    def transform(self, df: "DataFrame") -> "DataFrame":
        """``df`` with two more columns: ``prediction``, and ``probability`` in the order of ``classes``."""
        from sparklr.workflows.score import transform

        return transform(self.fitted, df)

    def export(self, to: str, path: str | os.PathLike[str], overwrite: bool = False, dialect: str = "spark") -> None:
        """Write the model at ``path``, for another system to score with. This needs no Spark.

        ``to`` is ``sql`` or ``onnx`` for a file, or ``mlflow`` or ``mllib`` for a folder. ``dialect`` is the SQL's:
        ``spark``, ``duckdb``, ``postgres``, or another that sqlglot writes. ``overwrite`` replaces an earlier
        export. A model that the format cannot express is refused, with what to use instead.

            model.export("sql", "late.sql", dialect="postgres")
        """
        from sparklr.workflows.export import export

        export(self.fitted, ExportSettings.of({"to": to, "output": path, "overwrite": overwrite, "dialect": dialect}))

    @takes(EvaluateSettings)
    def evaluate(self, data: Any, **settings: Any) -> "Evaluation":
        """Measure the model on labelled rows: any ``data`` that ``fit`` takes.

        The result has the fields of ``evaluate --json``.

            metrics = model.evaluate(frame, segment="country")
            print(metrics.auc, metrics.segments["NL"].log_loss)
        """
        from sparklr.workflows.evaluate import evaluate

        return evaluate(self.fitted, data, EvaluateSettings.of(settings))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write ``coefficients.parquet`` and ``report.html`` in the folder ``path``."""
        save_model(self.fitted, locate(path), overwrite)


def _row_limit(most: int | None) -> int | None:
    if most is not None and not (isinstance(most, Integral) and most >= 0):
        raise InputError(f"`most` should be a number of rows, or None for all, not {most!r}.")
    return int(most) if most else None


@takes(TrainSettings)
def fit(data: Any, **settings: Any) -> Model:
    """Train on a path, a table's name, a Spark DataFrame or an RDD, or without Spark on a pandas or Arrow table.

    The settings are those of ``sparklr train``.

        model = sparklr.fit(frame, label="arr_delay > 15", features=["carrier", "hour"], time="day")
    """
    from sparklr.workflows.train import train

    if isinstance(settings.get("warm_start"), Model):
        settings["warm_start"] = settings["warm_start"].fitted.scorer
    return Model(train(data, TrainSettings.of(_with_fitted_prior(settings))))


@takes(RetrainSettings, without=("fail_on_reject",))
def retrain(data: Any, **settings: Any) -> "RetrainResult":
    """Train a challenger on any data that ``fit`` takes, judge it, and promote it if it passes.

    The settings are those of ``sparklr retrain``, and the result has the fields of its ``--json``. A rejection
    is a result and raises nothing: see ``promoted`` and ``reasons``.

        result = sparklr.retrain(frame, store="models", run_id="2024-06-01", features=["price"], time="dt")
    """
    from sparklr.workflows.retrain import retrain

    chosen = RetrainSettings.of(_with_fitted_prior(settings))
    if chosen.fail_on_reject:
        raise InputError("`fail_on_reject` sets the command's exit code. In Python, test the result's `passed`.")
    return retrain(data, chosen).result(chosen.store)


def _with_fitted_prior(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {"prior": settings["prior"].fitted} if isinstance(settings.get("prior"), Model) else settings


def load(path: str | os.PathLike[str], version: int | None = None, as_of: datetime | str | None = None) -> Model:
    """Open a model's folder, or a store's current model unless ``version`` or ``as_of`` picks another."""
    choice = ModelChoice.of({"model": path, "version": version, "as_of": as_of})
    fitted, stored = open_model(choice.model, choice.version, choice.as_of)
    return Model(fitted, None if stored is None else stored.number)
