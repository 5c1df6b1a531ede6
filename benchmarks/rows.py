"""The rows of the benchmark. Each prepares what is not timed, and yields one function per side."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from pyspark.ml import Pipeline, classification
from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from pyspark.ml.feature import FeatureHasher, RFormula
from pyspark.ml.regression import GeneralizedLinearRegression
from pyspark.ml.tuning import CrossValidator
from pyspark.sql import DataFrame, SparkSession

import sparklr
import sparklr.ml
from benchmarks import peers
from benchmarks import workloads as data
from benchmarks.mllib_job import assembled, table
from benchmarks.objective import Answer
from benchmarks.workloads import FOLDER, Workload
from sparklr.cli.main import run as command

Sides = dict[str, Callable[[], Answer]]
MLlib = classification.LogisticRegression
PENALTIES = [1e-1, 1e-2, 1e-3, 1e-4, 1e-5]
OUTPUT = str(FOLDER / "output")


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    workload: Workload
    sides: Callable[[SparkSession, "Row"], AbstractContextManager[Sides]]
    reg: float = 0.0
    l1_ratio: float = 0.0
    one_vs_rest: bool = False
    session: str = "local"  # or "connect", or "standalone"
    least_runs: int = 1  # of each side
    standardize: bool = True

    @property
    def path(self) -> str:
        return self.workload.path


def ours(source: Any, row: Row, **settings: Any) -> Answer:
    model = sparklr.fit(source, **{"reg": row.reg or None, "l1_ratio": row.l1_ratio} | settings)
    assert model.result.converged
    coef = model.coefficients["estimate"].to_numpy().reshape(len(model.coefficients["class"].unique()), -1)
    if len(coef) == len(model.classes) - 1 > 1:
        coef = np.vstack([0 * coef[0], coef])
    return Answer(coef, model.result.objective, model.result.passes)


def mllib(spark: SparkSession, row: Row) -> Answer:
    return peers.fitted(MLlib(regParam=row.reg, elasticNetParam=row.l1_ratio).fit(assembled(spark, row.path)))


@contextmanager
def cached(frame: DataFrame) -> Iterator[DataFrame]:
    """MLlib's users cache what it reads many times. `LogisticRegression` and `OneVsRest` do so by themselves."""
    try:
        yield frame.cache()
    finally:
        frame.unpersist(blocking=True)


@contextmanager
def from_path(spark: SparkSession, row: Row) -> Iterator[Sides]:
    yield {"sparklr": partial(ours, row.path, row), "MLlib": partial(mllib, spark, row)}


@contextmanager
def against_all(spark: SparkSession, row: Row) -> Iterator[Sides]:
    """Also time the other libraries."""
    with from_path(spark, row) as sides:
        if row.workload is not data.CLASSES:
            sides["glum"] = partial(peers.glum, row.path, row.reg)
        for solver in ("lbfgs", "newton-cholesky"):
            sides[f"scikit-learn, {solver}"] = partial(peers.scikit_learn, row.path, row.reg, solver)
        yield sides


@contextmanager
def unpenalised(spark: SparkSession, row: Row) -> Iterator[Sides]:
    """Left unset, `reg` may give a model this wide a weak ridge, which MLlib's side does not have."""
    yield {"sparklr": partial(ours, row.path, row, reg=0), "MLlib": partial(mllib, spark, row)}


@contextmanager
def from_frame(spark: SparkSession, row: Row) -> Iterator[Sides]:
    yield {"sparklr": lambda: ours(table(spark, row.path), row), "MLlib": partial(mllib, spark, row)}


@contextmanager
def one_vs_rest(spark: SparkSession, row: Row) -> Iterator[Sides]:
    def theirs() -> Answer:
        model = classification.OneVsRest(classifier=MLlib()).fit(assembled(spark, row.path))
        return Answer(np.vstack([peers.coefficients(one) for one in model.models]))

    yield {"sparklr": partial(ours, row.path, row, multiclass="ovr"), "MLlib": theirs}


def cross_validated(estimator: Any, frame: DataFrame) -> Answer:
    grid = [{estimator.regParam: reg} for reg in PENALTIES]
    evaluator = MulticlassClassificationEvaluator(metricName="logLoss")
    model = CrossValidator(estimator=estimator, estimatorParamMaps=grid, evaluator=evaluator, numFolds=3, seed=0).fit(
        frame
    )
    return Answer(peers.coefficients(model.bestModel))


@contextmanager
def tuning(spark: SparkSession, row: Row) -> Iterator[Sides]:
    def theirs() -> Answer:
        with cached(assembled(spark, row.path)) as frame:
            return cross_validated(MLlib(), frame)

    yield {"sparklr": partial(ours, row.path, row, reg=PENALTIES, folds=3), "MLlib": theirs}


def reported(model: Any) -> Answer:
    """For sides that encode the columns in their own ways, each one's own final objective."""
    return Answer(figure=model.summary.objectiveHistory[-1], passes=model.summary.totalIterations)


def ours_reported(path: str, **settings: Any) -> Answer:
    result = sparklr.fit(path, **settings).result
    return Answer(figure=result.objective, passes=result.passes)


@contextmanager
def flights(spark: SparkSession, row: Row) -> Iterator[Sides]:
    features = ["carrier", "origin", "dest", "hour", "distance"]

    def theirs() -> Answer:
        frame = table(spark, row.path).selectExpr("cast(arr_delay > 15 as double) late", *features).dropna()
        pipeline = Pipeline(stages=[RFormula(formula=f"late ~ {' + '.join(features)}"), MLlib()])
        with cached(frame):
            return reported(pipeline.fit(frame).stages[-1])

    yield {"sparklr": partial(ours_reported, row.path, label="arr_delay > 15", features=features), "MLlib": theirs}


@contextmanager
def hashed(spark: SparkSession, row: Row) -> Iterator[Sides]:
    columns = [f"x{j}" for j in range(40)]

    def theirs() -> Answer:
        frame = FeatureHasher(numFeatures=2**20, inputCols=columns, outputCol="features").transform(
            table(spark, row.path)
        )
        return reported(MLlib(regParam=row.reg, standardization=False).fit(frame))

    yield {"sparklr": partial(ours_reported, row.path, hash=columns, reg=row.reg), "MLlib": theirs}


@contextmanager
def with_errors(spark: SparkSession, row: Row) -> Iterator[Sides]:
    def theirs() -> Answer:
        with cached(assembled(spark, row.path)) as frame:
            model = GeneralizedLinearRegression(family="binomial").fit(frame)
            assert model.summary.coefficientStandardErrors and model.summary.pValues
        return Answer(np.r_[model.intercept, model.coefficients.toArray()][None], passes=model.summary.numIterations)

    yield {"sparklr": partial(ours, row.path, row), "MLlib": theirs}


def both_models(spark: SparkSession, path: str) -> tuple[sparklr.Model, Any]:
    """The same coefficients on both sides."""
    model = sparklr.fit(path, std_errors="none", model=FOLDER / "model", overwrite=True)
    shutil.rmtree(FOLDER / "exported", ignore_errors=True)
    model.export("mllib", FOLDER / "exported")
    return model, classification.LogisticRegressionModel.load(str(FOLDER / "exported"))


@contextmanager
def evaluating(spark: SparkSession, row: Row) -> Iterator[Sides]:
    model, theirs = both_models(spark, row.path)
    yield {
        "sparklr": lambda: Answer(figure=model.evaluate(row.path).auc),
        "MLlib": lambda: Answer(
            figure=BinaryClassificationEvaluator().evaluate(theirs.transform(assembled(spark, row.path)))
        ),
    }


def quietly(*arguments: object) -> Answer:
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        assert command(list(map(str, arguments))) == 0
    return Answer()


@contextmanager
def scoring(spark: SparkSession, row: Row) -> Iterator[Sides]:
    _, model = both_models(spark, row.path)

    def theirs() -> Answer:
        scored = model.transform(assembled(spark, row.path, keep=True)).drop("features", "rawPrediction")
        scored.write.mode("overwrite").parquet(f"{OUTPUT}/mllib-scores")
        return Answer()

    arguments = ["--model", FOLDER / "model", "--data", row.path, "--output", f"{OUTPUT}/scores", "--overwrite"]
    yield {"sparklr": partial(quietly, "score", *arguments), "MLlib": theirs}


@contextmanager
def retraining(spark: SparkSession, row: Row) -> Iterator[Sides]:
    """MLlib's side only fits, judges two models and saves one: it has no drift, report or store."""
    features, runs = ",".join(f"x{j}" for j in range(50)), count()
    retrain = partial(
        quietly, "retrain", "--store", f"{OUTPUT}/store", "--data", row.path, "--features", features, "--id", "id"
    )
    retrain("--run-id", "champion", "--where", "id < 950000")
    champion = MLlib(maxIter=5).fit(assembled(spark, row.path).limit(10_000))

    def theirs() -> Answer:
        with cached(assembled(spark, row.path, keep=True).select("id", "features", "label")) as frame:
            challenger = MLlib().fit(frame.where("pmod(hash(id), 5) > 0"))
            evaluator = MulticlassClassificationEvaluator(metricName="logLoss")
            for model in (champion, challenger):
                evaluator.evaluate(model.transform(frame.where("pmod(hash(id), 5) = 0")))
        challenger.write().overwrite().save(f"{OUTPUT}/mllib-model")
        return Answer()

    yield {"sparklr": lambda: retrain("--run-id", next(runs)), "MLlib": theirs}


def drop_in(work: Callable[[Any, DataFrame], Callable[[], Answer]], in_cache: bool) -> Any:
    """The same code with each import."""

    @contextmanager
    def sides(spark: SparkSession, row: Row) -> Iterator[Sides]:
        frame = assembled(spark, row.path)
        if in_cache:
            frame.cache().count()
        yield {"sparklr": work(sparklr.ml.LogisticRegression(), frame), "MLlib": work(MLlib(), frame)}
        frame.unpersist(blocking=True)

    return sides


def _fit(estimator: Any, frame: DataFrame) -> Callable[[], Answer]:
    return lambda: peers.fitted(estimator.fit(frame))


def _cross_validate(estimator: Any, frame: DataFrame) -> Callable[[], Answer]:
    return partial(cross_validated, estimator, frame)


def whole_command(submit: bool) -> Any:
    """A new process, from its start to a saved model."""

    @contextmanager
    def sides(spark: SparkSession, row: Row) -> Iterator[Sides]:
        binaries = Path(sys.executable).parent
        environment = os.environ | {"PATH": f"{binaries}:{os.environ['PATH']}", "SPARK_DRIVER_MEMORY": "6g"}

        def launch(*arguments: object) -> Answer:
            subprocess.run(list(map(str, arguments)), check=True, capture_output=True, env=environment)
            return Answer()

        start = ["spark-submit", "jobs/train.py"] if submit else ["sparklr", "train"]
        yield {
            "sparklr": partial(launch, *start, "--data", row.path, "--model", f"{OUTPUT}/model", "--overwrite"),
            "MLlib": partial(
                launch,
                "spark-submit" if submit else "python",
                "benchmarks/mllib_job.py",
                row.path,
                f"{OUTPUT}/mllib-model",
            ),
        }

    return sides


ROWS = [
    Row("dense", "2M x 100", data.DENSE, against_all, least_runs=3),
    Row("classes", "500k x 50, 10 classes", data.CLASSES, against_all, least_runs=3),
    Row("wide", "100k x 1,000", data.WIDE, against_all, reg=1e-4, least_runs=3),
    Row("independent", "2M x 100, independent features", data.INDEPENDENT, from_path),
    Row("heavy-tailed", "1M x 60, heavy tails", data.HEAVY_TAILED, from_path),
    Row("misspecified", "1M x 60, misspecified", data.MISSPECIFIED, from_path),
    Row("rare", "1M x 60, 0.1% positives", data.RARE, from_path),
    Row("sparse", "2M x 2^18, sparse", data.SPARSE, from_path, reg=1e-3, least_runs=3),
    Row("elastic-net", "2M x 100, elastic net", data.DENSE, from_path, reg=1e-3, l1_ratio=0.5),
    Row("ovr", "500k x 50, one-vs-rest of 10", data.CLASSES, one_vs_rest, one_vs_rest=True),
    Row("tuning", "500k x 100, 3 folds x 5 penalties", data.MEDIUM, tuning),
    Row("flights", "the 337k flights, repeated to 3M, with categories", data.FLIGHTS, flights),
    Row("errors", "2M x 100, against MLlib's GLM with standard errors", data.DENSE, with_errors),
    Row("tiny", "1,000 x 10", data.TINY, from_path),
    Row("many-classes", "200k x 40, 100 classes", data.MANY_CLASSES, unpenalised),
    Row("hashed", "500k x 40 hashed columns", data.WORDS, hashed, reg=1e-4),
    Row("csv", "500k x 30, CSV", data.CSV, from_path, least_runs=3),
    Row("evaluate", "evaluate 2M x 100", data.DENSE, evaluating),
    Row("score", "score 2M x 100 to Parquet", data.DENSE, scoring),
    Row("retrain", "retrain 1M x 50", data.EVENTS, retraining),
    Row("frame", "sparklr.fit, DataFrame of 2M x 100", data.DENSE, from_frame, least_runs=3),
    Row("ml-fit", "sparklr.ml fit, cached 2M x 100", data.DENSE, drop_in(_fit, in_cache=True), least_runs=3),
    Row("ml-assembler", "sparklr.ml fit, uncached 2M x 100", data.DENSE, drop_in(_fit, in_cache=False)),
    Row("ml-tuning", "sparklr.ml CrossValidator, 500k x 100", data.MEDIUM, drop_in(_cross_validate, in_cache=True)),
    Row("cli-tiny", "whole command, 1,000 x 10", data.TINY, whole_command(submit=False), least_runs=3),
    Row("submit", "spark-submit, 2M x 100", data.DENSE, whole_command(submit=True)),
    Row("connect", "Spark Connect, 500k x 100", data.MEDIUM, from_path, session="connect"),
    Row("standalone", "standalone cluster, 2M x 100", data.DENSE, from_path, session="standalone"),
]
