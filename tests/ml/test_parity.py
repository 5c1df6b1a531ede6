"""The same code, run against MLlib's class and against sparklr's."""

import numpy as np
import pytest
from pyspark.ml import classification
from pyspark.ml.linalg import Matrices, Vectors
from pyspark.sql import functions as F
from scipy.optimize import minimize

import sparklr.ml
from sparklr.ml.scoring import Scoring, score_in_sql
from tests.ml.frames import arrays, outputs, stacked

BOTH = (classification.LogisticRegression, sparklr.ml.LogisticRegression)
TIGHT = {"tol": 1e-12, "maxIter": 500}
INF = float("inf")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


GRID = [
    (2, {}),
    (2, {"regParam": 0.05, "elasticNetParam": 0.5, "weightCol": "w", "threshold": 0.7}),
    slow(2, {"regParam": 0.1, "standardization": False, "fitIntercept": False, "thresholds": [3.0, 1.0]}),
    slow(2, {"family": "multinomial", "thresholds": [0.2, 0.8]}),
    (
        2,
        {
            "lowerBoundsOnCoefficients": Matrices.dense(1, 4, [0.5, 0, -INF, 0]),
            "upperBoundsOnIntercepts": Vectors.dense(-1.0),
        },
    ),
    (3, {"weightCol": "w", "thresholds": [0.5, 0.1, 0.4]}),
    (3, {"regParam": 0.05, "upperBoundsOnCoefficients": Matrices.dense(3, 4, [0.1, 0.2, INF] * 4)}),
    slow(2, {"regParam": 0.05, "elasticNetParam": 1.0, "standardization": False}),
    slow(2, {"elasticNetParam": 1.0, "family": "Binomial", "aggregationDepth": 3, "maxBlockSizeInMB": 2.0}),
    slow(2, {"family": "multinomial", "regParam": 0.1}),
    slow(3, {"regParam": 0.02, "elasticNetParam": 0.7}),
    slow(3, {"regParam": 0.1, "standardization": False, "weightCol": "w"}),
    slow(3, {"fitIntercept": False, "thresholds": [0.5, 0.0, 0.5]}),
    slow(3, {"regParam": 0.1, "lowerBoundsOnIntercepts": Vectors.dense(1, 0, 0),
             "upperBoundsOnIntercepts": Vectors.dense(2, 0, 0.5)}),
]  # fmt: skip


@pytest.mark.parametrize(("n_classes", "params"), GRID)
def test_fits_and_outputs_agree(data, n_classes, params):
    def body(estimator):
        model = estimator(**params, **TIGHT).fit(data[n_classes])
        scored = model.transform(data[n_classes])
        found = outputs(scored)
        for row, expected in zip(arrays(n_classes)[0][:5], found, strict=False):
            vector = Vectors.dense(row)
            single = [*model.predictRaw(vector), *model.predictProbability(vector), model.predict(vector)]
            assert single == pytest.approx(expected, abs=1e-9)
        assert (model.numClasses, model.numFeatures) == (n_classes, 4)
        return model, scored.schema, found

    (mllib, their_schema, theirs), (model, schema, ours) = map(body, BOTH)
    assert model.converged
    assert stacked(model) == pytest.approx(stacked(mllib), abs=1e-4)
    assert ours == pytest.approx(theirs, abs=1e-3)
    assert schema == their_schema
    assert stacked(BOTH[1](**params).fit(data[n_classes])) == pytest.approx(stacked(mllib), abs=1e-4)
    scoring = Scoring("features", "rawPrediction", "probability", "prediction", model._decision())
    in_sql = score_in_sql(data[n_classes], model._mllib_fit, scoring)
    assert in_sql.schema == schema
    assert outputs(in_sql) == pytest.approx(ours, abs=1e-9)


def test_params_have_the_same_defaults_getters_and_setters(spark):
    mllib, ours = (estimator() for estimator in BOTH)
    assert len(mllib.params) == 21
    for param in mllib.params:
        name = param.name[0].upper() + param.name[1:]
        assert ours.hasDefault(param.name) == mllib.hasDefault(param)
        if mllib.hasDefault(param):
            assert getattr(ours, f"get{name}")() == mllib.getOrDefault(param)
            changed = getattr(BOTH[1](), f"set{name}")(mllib.getOrDefault(param))
            assert [one.name for one in changed.params if changed.isSet(one)] == [param.name]
    assert {name for name in dir(mllib) if not name.startswith("_")} <= set(dir(ours))


@pytest.mark.parametrize("estimator", BOTH)
def test_the_threshold_is_strict_and_follows_the_model(spark, estimator):
    rows = [(0, Vectors.dense(1.0), 1.0), (1, Vectors.dense(-1.0), 0.0), (2, Vectors.dense(0.0), 1.0)]
    frame = spark.createDataFrame(rows, ["id", "features", "label"]).coalesce(1)
    model = estimator(fitIntercept=False, regParam=1.0, maxIter=5).fit(frame)
    assert outputs(model.transform(frame))[:, -1].tolist() == [1, 0, 0]
    assert model.predict(Vectors.dense(0.0)) == 0
    assert outputs(model.transform(frame, {model.threshold: 0.499}))[:, -1].tolist() == [1, 0, 1]
    assert (model.intercept, len(model.coefficients)) == (0, 1)
    model.setProbabilityCol("").setPredictionCol("guess")
    assert model.transform(frame).columns == [*frame.columns, "rawPrediction", "guess"]


@pytest.mark.parametrize("n_classes", [2, slow(3)])
def test_summaries_agree(data, n_classes):
    def body(estimator):
        model = estimator(regParam=0.1, weightCol="w", **TIGHT).fit(data[n_classes])
        summary, other = model.summary, model.evaluate(data[n_classes].where("id < 100").drop("w"))
        assert len(summary.objectiveHistory) == summary.totalIterations + 1
        found = {"objective": summary.objectiveHistory[-1], "other": [other.accuracy, other.weightedPrecision]}
        for name in dir(classification.BinaryLogisticRegressionSummary):
            if not name.startswith("_") and hasattr(summary, name) and name != "predictions":
                value = getattr(summary, name)
                if hasattr(value, "collect"):
                    found[f"{name} columns"], value = value.columns, np.array(value.collect())
                found[name] = value(2.0) if callable(value) else value
        return found, type(summary).__name__, summary.predictions.columns

    (theirs, *their_names), (ours, *names) = map(body, BOTH)
    assert names == their_names
    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        assert ours[name] == pytest.approx(value, abs=1e-6), name


@pytest.mark.parametrize("params", [{}, slow({"fitIntercept": False})])
def test_labels_are_indices_so_a_class_may_have_no_rows(data, params):
    gapped = data[2].withColumn("label", (F.col("label") * 2).cast("int"))
    gapped = gapped.withMetadata("label", {"ml_attr": {"type": "nominal", "num_vals": 4}})
    mllib, ours = (estimator(regParam=0.1, tol=1e-9, **params).fit(gapped) for estimator in BOTH)
    assert ours.numClasses == mllib.numClasses == 4
    assert ours.coefficientMatrix.toArray() == pytest.approx(mllib.coefficientMatrix.toArray(), abs=1e-4)
    assert ours.interceptVector.toArray().sum() == pytest.approx(0, abs=1e-9)
    found, expected = (outputs(model.transform(gapped))[:, 4:8] for model in (ours, mllib))
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("intercept", [slow(True), False])
def test_constant_and_empty_positions_get_zero(spark, intercept):
    x, label, _ = arrays(2, 60)
    rows = [
        (Vectors.sparse(1000, {3: row[0], 500: 7.0, 999: row[1]}), y) for row, y in zip(x, label.tolist(), strict=True)
    ]
    frame = spark.createDataFrame(rows, ["features", "label"]).coalesce(1)
    lower = Matrices.dense(1, 1000, [-0.1] * 1000)
    ours = sparklr.ml.LogisticRegression(
        regParam=0.01, fitIntercept=intercept, lowerBoundsOnCoefficients=lower, **TIGHT
    )
    *coef, fitted_intercept = stacked(ours.fit(frame))[0]

    # SciPy minimises MLlib's objective here, since MLlib's bounded solver fails an assertion of its own on these rows.
    def objective(point):
        margin, scaled = x[:, :2] @ point[:2] + point[2], point[:2] * x[:, :2].std(axis=0, ddof=1)
        return np.mean(np.logaddexp(0, margin) - label * margin) + 0.01 / 2 * scaled @ scaled

    bounds = [(-0.1, None), (-0.1, None), (None, None) if intercept else (0, 0)]
    expected = minimize(objective, np.zeros(3), bounds=bounds, tol=1e-14).x
    assert not np.delete(coef, [3, 999]).any()
    assert [coef[3], coef[999], fitted_intercept] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("params", [{"regParam": 1e-3}, {"regParam": 1e-3, "elasticNetParam": 0.5}])
def test_defaults_reach_as_low_as_mllib_on_a_wide_model(spark, params):
    rng = np.random.default_rng(0)
    coef, rows = rng.normal(size=5000), []
    for _ in range(4000):
        positions = np.unique(rng.zipf(1.2, 30) % 5000)
        label = float(coef[positions].sum() - coef[1:4].sum() + rng.logistic() > 0)
        rows.append((Vectors.sparse(5000, positions, np.ones(len(positions))), label))
    frame = spark.createDataFrame(rows, ["features", "label"]).coalesce(1)
    theirs, ours = (estimator(**params).fit(frame).summary.objectiveHistory[-1] for estimator in BOTH)
    assert theirs * 0.99 < ours <= theirs * (1 + 1e-9)
