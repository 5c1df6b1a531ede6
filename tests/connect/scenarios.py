"""What the client does. Each function returns plain values for a test to check."""

import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from pyspark import SparkContext
from pyspark.errors import AnalysisException
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import OneVsRest, OneVsRestModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

import sparklr
from sparklr.cli.main import run as run_command
from sparklr.ml import LogisticRegression, LogisticRegressionModel
from sparklr.spark.formats.table import ReadOptions, open_table
from tests.ml.frames import frame, outputs, stacked


def run(url, scenario, *args):
    try:
        return scenario(SparkSession.builder.remote(url).getOrCreate(), *args)
    except Exception:
        # Not all of PySpark's errors can be pickled.
        raise RuntimeError(traceback.format_exc()[-6000:]) from None


def stop(spark):
    spark.stop()


def workers_have_sparklr(spark):
    """Asked of a new session, to which nothing has been shipped."""

    def look(_):
        import importlib.util

        return importlib.util.find_spec("sparklr") is not None

    fresh = spark.newSession()
    return fresh.range(1).select(F.udf(look, "boolean", useArrow=False)("id")).first()[0]


def native(spark, source, folder, distributed):
    if source is None:
        data = rows = frame(spark, 2).drop("w").repartition(2)
    else:
        data = source
        rows = (
            spark.read.csv(source, header=True, inferSchema=True)
            if "csv" in source[-3:]
            else spark.read.parquet(source)
        )
    spark.conf.set("spark.sparklr.driver.bytes", "0" if distributed else "32m")
    try:
        sparklr.fit(data, exclude="id").save(folder)
    finally:
        spark.conf.unset("spark.sparklr.driver.bytes")
    model = sparklr.load(folder)
    scored = sorted(model.transform(rows).select("id", "probability").collect())
    return model.coefficients["estimate"].to_numpy(), np.array([row[1] for row in scored]), model.evaluate(data).auc


def in_threads(spark, source):
    """Each thread is new, and so has no active session."""
    with ThreadPoolExecutor(2) as pool:
        models = list(pool.map(lambda _: sparklr.fit(source, exclude="id"), range(2)))
    return [model.coefficients["estimate"].to_numpy() for model in models], SparkContext._gateway is not None


def drop_in(spark, n_classes, folder):
    data = frame(spark, n_classes)
    fitted = LogisticRegression().fit(data)
    for _ in range(2):
        fitted.write().overwrite().save(folder)
    model = LogisticRegressionModel.load(folder)
    scored, summary = model.transform(data), model.evaluate(data)
    fields = [(field.name, type(field.dataType).__name__, field.metadata) for field in scored.schema[4:]]
    area = (summary.areaUnderROC, summary.roc.count()) if n_classes == 2 else None
    return stacked(model), outputs(scored), fields, summary.accuracy, area


def tuned_pipeline(spark, folder):
    data = frame(spark, 2).withColumnRenamed("features", "x")
    lr = LogisticRegression()
    maps = ParamGridBuilder().addGrid(lr.regParam, [0.0, 10.0]).baseOn({lr.elasticNetParam: 1.0}).build()
    cv = CrossValidator(
        estimator=lr, estimatorParamMaps=maps, evaluator=BinaryClassificationEvaluator(), numFolds=2, parallelism=2
    )
    Pipeline(stages=[VectorAssembler(inputCols=["x"], outputCol="features"), cv]).fit(data).save(folder)
    loaded = PipelineModel.load(folder)
    return isinstance(loaded.stages[1], CrossValidatorModel), outputs(loaded.transform(data))


def one_vs_rest(spark, folder):
    OneVsRest(classifier=LogisticRegression()).fit(frame(spark, 3)).save(folder)
    return np.concatenate([stacked(model) for model in OneVsRestModel.load(folder).models])


def stream(spark, folder):
    data = frame(spark, 2)
    data.write.parquet(folder)
    scored = LogisticRegression().fit(data).transform(spark.readStream.schema(data.schema).parquet(folder))
    scored.writeStream.format("memory").queryName("scored").trigger(availableNow=True).start().awaitTermination()
    return outputs(spark.table("scored"))


def wide(spark, folder):
    from pyspark.ml.linalg import Vectors

    vectors = [Vectors.sparse(1 << 20, {(1 << 20) - 1: 1.0} if index > 3 else {}) for index in range(8)]
    rows = zip(range(8), vectors, [1, 0, 0, 0, 1, 1, 1, 0], strict=True)
    data = spark.createDataFrame(list(rows), ["id", "features", "label"])
    LogisticRegression().fit(data).save(folder)
    return outputs(LogisticRegressionModel.load(folder).transform(data))


def with_settings_refused(spark, source, folder):
    """As on Databricks serverless, even a read with a default fails. Only what PySpark needs for itself is answered."""
    stub, asked = spark.client._stub, []
    answer = stub.Config

    def refuse(request, **options):
        callers = [call.filename for call in traceback.extract_stack()]
        within = [number for number, file in enumerate(callers) if file.endswith("connect/conf.py")]
        if not within or "/pyspark/" in callers[within[0] - 1]:
            return answer(request, **options)
        asked.append(request.operation.WhichOneof("op_type"))
        raise AnalysisException("[CONFIG_NOT_AVAILABLE] This configuration is not available.")

    stub.Config = refuse
    try:
        sparklr.fit(source, exclude="id", model=f"{folder}/model")
        model = sparklr.load(f"{folder}/model")
        code = run_command(["score", "--data", source, "--model", f"{folder}/model", "--output", f"{folder}/scored"])
        return model.coefficients["estimate"].to_numpy(), model.evaluate(source).auc, code, set(asked)
    finally:
        stub.Config = answer


def rows_of(spark, path):
    return [tuple(row) for row in open_table(spark, path, ReadOptions()).frame.collect()]
