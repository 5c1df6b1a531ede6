"""Code that was written for MLlib's classes goes on working."""

import inspect

import numpy as np
import pytest
from pyspark.ml import Pipeline, classification

from sparklr.ml import LogisticRegression, summary
from sparklr.ml import model as model_module
from tests.ml.frames import outputs


@pytest.mark.parametrize("binary", ["", "Binary"])
@pytest.mark.parametrize("training", ["", "Training"])
def test_a_summary_is_one_of_pysparks_and_leaves_nothing_to_java(binary, training):
    name = f"{binary}LogisticRegression{training}Summary"
    ours, theirs = getattr(summary, name), getattr(classification, name)
    assert issubclass(ours, theirs)
    public = [member for member in dir(theirs) if not member.startswith("_")]
    assert [m for m in public if inspect.getattr_static(ours, m) is inspect.getattr_static(theirs, m)] == []


def test_scoring_does_without_mllibs_constructor(data, monkeypatch):
    model = LogisticRegression().fit(data[2])
    assert isinstance(model.summary, classification.BinaryLogisticRegressionTrainingSummary)
    expected = outputs(model.copy().transform(data[2]))
    monkeypatch.setattr(model_module, "mllib_scorer", lambda *_: None)
    np.testing.assert_allclose(outputs(model.transform(data[2])), expected, atol=1e-12)


def test_mlflow_autologging_saves_the_model(data, mlflow, monkeypatch):
    # To infer requirements, MLflow loads the model in another process, with another JVM.
    monkeypatch.setattr(mlflow.models, "infer_pip_requirements", lambda *_, fallback: fallback)
    mlflow.pyspark.ml.autolog(log_datasets=False, log_model_signatures=False, log_post_training_metrics=False)
    try:
        with mlflow.start_run() as run:
            fitted = Pipeline(stages=[LogisticRegression(regParam=0.1)]).fit(data[2])
    finally:
        mlflow.pyspark.ml.autolog(disable=True)
    loaded = mlflow.spark.load_model(f"runs:/{run.info.run_id}/model")
    assert mlflow.get_run(run.info.run_id).data.params["LogisticRegression.regParam"] == "0.1"
    np.testing.assert_array_equal(outputs(loaded.transform(data[2])), outputs(fitted.transform(data[2])))
