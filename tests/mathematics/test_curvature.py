"""Both products and the Jacobian, against explicit matrices and against each other."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import EVERY_TARGET, HEADS, assert_close, differences, problem
from scipy import sparse

from tightknit import Network, Objective
from tightknit.backends.cpu import engine
from tightknit.core.activations import ACTIVATIONS, OUTPUTS

backends = pytest.mark.parametrize("backend", ["cpu", "reference"])


def explicit(operator):
    return operator @ np.eye(operator.shape[0])


def jacobian_of(network, theta, X):
    return differences(lambda point: network.forward(point, X), theta).transpose(1, 2, 0)


@backends
@pytest.mark.parametrize(
    ("loss", "output", "activation"),
    [(*head, "tanh") for head in HEADS] + [("squared", "identity", name) for name in ACTIVATIONS],
)
def test_the_hessian_is_the_derivative_of_the_gradient(loss, output, activation, backend):
    settings = {"activation": activation, "loss": loss, "output": output, "backend": backend}
    for more in ({"C": 2.0, "weighted": True}, {"bias": False}):
        f, theta = problem(**settings, **more)
        # A longer step would cross the leaky ReLU's kink.
        assert_close(explicit(f.hessian(theta)), differences(f.gradient, theta, 1e-7), 1e-7)


@backends
@pytest.mark.parametrize(
    ("loss", "output", "activation"),
    [(*head, "silu") for head in HEADS] + [("logistic", "sigmoid", name) for name in ACTIVATIONS],
)
def test_gauss_newton_is_the_matrix_of_its_definition(loss, output, activation, backend):
    f, theta = problem(
        activation=activation, loss=loss, output=output, C=2.0, weighted=True, backend=backend
    )
    data = f._problem.data
    inner = Network(f.network.widths, activation, output if loss == "squared" else "identity")
    J, u = jacobian_of(inner, theta, data.features), inner.forward(theta, data.features)
    z, y = f.network.forward(theta, data.features), data.targets
    B = {
        "squared": lambda i: 2 * np.eye(2),
        "logistic": lambda i: np.diag(z[i] * (1 - z[i])),
        "cross_entropy": lambda i: np.diag(z[i]) - np.outer(z[i], z[i]),
        "squared_hinge": lambda i: np.diag(2.0 * (y[i] * u[i] < 1)),
        "huber": lambda i: np.diag(2.0 * (abs(y[i] - u[i]) <= 1)),
        "poisson": lambda i: np.diag(z[i]),
        "gamma": lambda i: np.diag(y[i] / z[i]),
        "tweedie": lambda i: np.diag((z[i] + y[i]) / (2 * np.sqrt(z[i]))),
    }.get(loss, lambda i: np.zeros((2, 2)))
    terms = sum(weight * J[i].T @ B(i) @ J[i] for i, weight in enumerate(data.weights))
    assert_close(explicit(f.gauss_newton(theta)), np.eye(len(theta)) + 2 * terms, 1e-7)


@backends
@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("widths", [(3, 2), (4, 9, 5, 11)])
def test_the_jacobian_matches_finite_differences(widths, output, backend):
    activation = ("relu", "tanh")[: len(widths) - 2]
    f, theta = problem(widths, activation, output=output, n_rows=200, backend=backend)
    X = f._problem.data.features
    assert_close(f._problem.backend.jacobian(theta, X), jacobian_of(f.network, theta, X), 1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 5e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("target", EVERY_TARGET)
def test_the_engine_matches_the_reference(target, dtype, tolerance, monkeypatch):
    monkeypatch.setenv("TIGHTKNIT_TARGET", target)
    monkeypatch.setattr(engine.Engine, "threads_for", lambda self, *_: self.max_threads)
    for widths, n_rows in (((3, 2), 2), ((17, 65, 33, 18), 601), ((300, 7, 300, 3), 50)):
        settings = {"n_rows": n_rows, "dtype": dtype, "weighted": True}
        exact, theta = problem(widths, "silu", "cross_entropy", backend="reference", **settings)
        ours = problem(widths, "silu", "cross_entropy", n_jobs=3, **settings)[0]
        vector = np.random.default_rng(0).normal(size=len(theta))
        for name in ("gauss_newton", "hessian"):
            products = (getattr(f, name)(theta) @ vector for f in (ours, exact))
            assert_close(*products, tolerance)


def test_sparse_rows_give_the_same_products():
    X, network = (
        sparse.random_array((40, 9), density=0.3, random_state=0),
        Network([9, 5, 1], "tanh"),
    )
    both = [Objective(network, rows, np.arange(40)) for rows in (X, X.toarray())]
    assert_close(*(explicit(f.hessian(network.init(0))) for f in both), 1e-12)


@backends
def test_an_operator_stays_at_its_point_and_serves_many_threads(backend):
    f, theta = problem(n_rows=300, backend=backend)
    operator = f.hessian(theta)
    matrix = explicit(operator)
    theta += 1
    f.gradient(theta), f.hessian(theta) @ theta
    with ThreadPoolExecutor(4) as pool:
        assert (np.transpose(list(pool.map(operator.T.dot, np.eye(len(theta))))) == matrix).all()
    with pytest.raises(ValueError, match="NaN"):
        operator @ (theta * np.nan)


@backends
@pytest.mark.parametrize(("loss", "output"), [head for head in HEADS if head[0] != "cross_entropy"])
def test_a_missing_target_adds_nothing_to_any_derivative(loss, output, backend):
    whole, theta = problem((4, 5, 3), loss=loss, output=output, weighted=True, backend=backend)
    data, network = whole._problem.data, whole.network
    is_missing = np.random.default_rng(0).random(data.targets.shape) < 0.4
    Y = np.where(is_missing, np.nan, data.targets)
    f = Objective(network, data.features, Y, loss, sample_weight=data.weights, backend=backend)

    formula = whole._problem.backend.loss
    inner = Network(network.widths, "tanh", formula.chained_output(output))
    u, p = inner.forward(theta, data.features), formula.per_output(3)
    weights = data.weights[:, None] * ~is_missing / data.weights.sum()
    assert f.value(theta) == pytest.approx(np.sum(weights * formula.value(np, u, data.targets, p)))
    assert_close(f.gradient(theta), differences(f.value, theta), 1e-7)
    assert_close(explicit(f.hessian(theta)), differences(f.gradient, theta), 1e-7)
    J = jacobian_of(inner, theta, data.features)
    B = weights * formula.second_derivative(np, u, data.targets, p)
    expected = np.einsum("iok,io,iol->kl", J, B, J)
    assert_close(explicit(f.gauss_newton(theta)), expected, 1e-7)
    if loss == "squared":  # Levenberg-Marquardt forms the matrix itself.
        pieces = f._problem.gauss_newton_matrix(theta, None)
        with pytest.raises(StopIteration) as end:
            while True:
                next(pieces)
        assert_close(np.triu(end.value.value), np.triu(expected), 1e-7)
