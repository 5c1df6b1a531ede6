"""A penalty block with a centre and a full precision, against SciPy's minimum of the same objective."""

import numpy as np
import pytest
from scipy import optimize, sparse, special

from sparklr.glm import plan
from sparklr.glm.fit import fit
from sparklr.glm.plan import SolverOptions
from sparklr.glm.problem import Problem
from sparklr.objective.blocks import PenaltyBlock
from sparklr.settings.training import FitSettings
from sparklr.workflows.data.loading import load
from tests.local import column, columns_of, simulate, table_of

COLUMNS = np.array([0, 1, 3])


def problem(n_classes, as_matrix=np.asarray):
    matrix, label = simulate(3, 600, 4, n_classes)
    matrix[:, 0] += 400
    rng, size = np.random.default_rng(0), len(COLUMNS) * (n_classes - 1)
    root = rng.normal(size=(size, size))
    block = PenaltyBlock(COLUMNS, as_matrix(0.01 * root @ root.T), rng.normal(size=(n_classes - 1, len(COLUMNS))) / 9)
    return matrix, label, block


def fitted(matrix, label, block, partitions=1, **settings):
    settings = FitSettings(label="label", **settings)
    with load(table_of(columns_of(matrix) | {"label": label}, partitions), settings) as dataset:
        return fit(dataset, settings.as_a(Problem), settings.as_a(SolverOptions), blocks=(block,))


def minimum(matrix, label, block):
    """Return the least value, the contrasts there, and the Hessian, by Newton's method with a trust region."""
    design, members = np.c_[np.ones(len(label)), matrix], np.eye(label.max() + 1)[label]
    shape = members.shape[1] - 1, design.shape[1]
    places = np.arange(np.prod(shape)).reshape(shape)[:, block.columns].ravel()
    precision, center = np.zeros((np.prod(shape),) * 2), np.zeros(np.prod(shape))
    precision[np.ix_(places, places)], center[places] = (
        sparse.csr_array(block.precision).toarray(),
        block.center.ravel(),
    )

    def log_proba(flat):
        return special.log_softmax(np.c_[np.zeros(len(label)), design @ flat.reshape(shape).T], axis=1)

    def value(flat):
        pull, residual = precision @ (flat - center), (np.exp(log_proba(flat)) - members)[:, 1:]
        loss = -np.sum(log_proba(flat) * members) / len(label)
        return loss + pull @ (flat - center) / 2, (residual.T @ design).ravel() / len(label) + pull

    def hessian(flat):
        proba = np.exp(log_proba(flat))[:, 1:]
        weight = proba[:, :, None] * (np.eye(shape[0]) - proba[:, None, :])
        return np.einsum("nkm,ni,nj->kimj", weight, design, design).reshape(precision.shape) / len(label) + precision

    best = optimize.minimize(value, 0 * center, jac=True, hess=hessian, method="trust-exact", options={"gtol": 1e-10})
    return best.fun, best.x, hessian(best.x)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("solver", "partitions"), [("auto", 1), ("auto", 3), ("newton", 1), ("lbfgs", 1)])
def test_the_optimum_and_its_errors(n_classes, solver, partitions):
    matrix, label, block = problem(n_classes, sparse.csr_array if partitions > 1 else np.asarray)
    least, contrasts, hessian = minimum(matrix, label, block)
    model = fitted(matrix, label, block, partitions, solver=solver)
    assert model.result.converged
    assert model.result.objective == pytest.approx(least, rel=1e-9)
    assert column(model) == pytest.approx(contrasts, abs=1e-5)
    assert column(model, "std_error") == pytest.approx(np.sqrt(np.diag(np.linalg.inv(600 * hessian))), rel=1e-4)


@pytest.mark.parametrize("settings", [{"solver": "gd"}, {"solver": "sgd", "epochs": 60}])
def test_solvers_without_curvature(settings):
    matrix, label, block = problem(2)
    matrix[:, 0] -= 400
    assert fitted(matrix, label, block, **settings).result.objective == pytest.approx(
        minimum(matrix, label, block)[0], rel=1e-4
    )


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("narrow", [2000, 3])
def test_reg_leaves_a_block_alone(n_classes, narrow, monkeypatch):
    monkeypatch.setattr(plan, "NARROW", narrow)
    matrix, label, block = problem(n_classes)
    matrix[:, 0] -= 400
    model = fitted(matrix, label, block, reg=1e7)
    remaining = PenaltyBlock(np.arange(3), block.precision, block.center)
    assert model.result.objective == pytest.approx(minimum(matrix[:, [0, 2]], label, remaining)[0], rel=1e-6)
