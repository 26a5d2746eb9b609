import numpy as np
import pytest
import torch
from cases import assert_close, problem
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from tightknit import Network, Objective, minimize
from tightknit.core.updates import RULES

TWINS = [
    ("gd", {}, torch.optim.SGD, {}),
    ("sgd", {}, torch.optim.SGD, {}),
    ("sgd", {"momentum": 0.9}, torch.optim.SGD, None),
    ("sgd", {"momentum": 0.8, "nesterov": True}, torch.optim.SGD, None),
    ("adagrad", {}, torch.optim.Adagrad, {}),
    ("rmsprop", {"alpha": 0.9}, torch.optim.RMSprop, None),
    ("adam", {}, torch.optim.Adam, {}),
    (
        "adam",
        {"betas": (0.8, 0.9), "epsilon": 1e-3},
        torch.optim.Adam,
        {"betas": (0.8, 0.9), "eps": 1e-3},
    ),
    ("adamw", {}, torch.optim.AdamW, {}),
    ("adamw", {"weight_decay": 0.5}, torch.optim.AdamW, None),
    ("amsgrad", {"betas": (0.9, 0.5)}, torch.optim.Adam, {"betas": (0.9, 0.5), "amsgrad": True}),
    ("nadam", {}, torch.optim.NAdam, {}),
]


def test_every_rule_has_a_twin():
    assert {row[0] for row in TWINS} == {"gd", *RULES}


@pytest.fixture
def torch_in_float64():
    torch.set_default_dtype(torch.float64)  # NAdam keeps its product of momenta in the default type
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("torch_in_float64")
@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(("solver", "options", "twin", "twin_options"), TWINS)
def test_ten_steps_give_pytorchs_weights(solver, options, twin, twin_options, backend):
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(20, 3)), generator.integers(4, size=20)
    network = Network([3, 6, 4], "tanh", "softmax")
    start = network.init(0)
    f = Objective(network, X, y, "cross_entropy", C=2.0, backend=backend)
    ours = minimize(f, start, solver, max_iter=10, learning_rate=0.05, **options)

    theta = torch.tensor(start, requires_grad=True)
    optimiser = twin([theta], lr=0.05, **(options if twin_options is None else twin_options))
    for _ in range(10):
        W1, b1, W2, b2 = theta.split([18, 6, 24, 4])
        scores = torch.tanh(torch.tensor(X) @ W1.view(3, 6) + b1) @ W2.view(6, 4) + b2
        loss = torch.nn.functional.cross_entropy(scores, torch.tensor(y))
        optimiser.zero_grad()
        (loss + theta @ theta / (2 * 2.0 * 20)).backward()
        optimiser.step()
    assert_close(ours.theta, theta.detach().numpy(), 1e-11)
    assert len(ours.history) == 10 and ours.stop_reason == "max_iter"


def linear_data():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(80, 5))
    return X, X @ generator.normal(size=5) + 0.5 + generator.normal(size=80)


CONVEX_SOLVERS = [
    ("gd", {"max_iter": 2000}, 1e-6),
    (
        "adam",
        {"max_iter": 3000, "learning_rate": 0.02, "schedule": "cosine", "batch_size": 40},
        3e-3,
    ),
]


@pytest.mark.parametrize(("solver", "options", "tolerance"), CONVEX_SOLVERS)
def test_no_hidden_layer_is_ridge_regression(solver, options, tolerance):
    X, y = linear_data()
    A = np.column_stack([X, np.ones(len(X))])
    exact = np.linalg.solve(np.eye(6) / (2 * 0.3) + A.T @ A, A.T @ y)
    f = Objective(Network([5, 1]), X, y, C=0.3)
    assert_close(minimize(f, np.zeros(6), solver, seed=0, **options).theta, exact, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "options", "tolerance"), CONVEX_SOLVERS)
@pytest.mark.parametrize(
    ("loss", "output", "liblinear"),
    [
        ("logistic", "sigmoid", LogisticRegression(C=0.3, solver="liblinear", tol=1e-12)),
        ("squared_hinge", "identity", LinearSVC(C=0.3, dual=False, tol=1e-12)),
    ],
)
def test_no_hidden_layer_reaches_liblinears_optimum(
    loss, output, liblinear, solver, options, tolerance
):
    X, y = linear_data()
    liblinear.fit(X, y > 0)
    f = Objective(Network([5, 1], output=output), X, y > 0, loss, C=0.3)
    result = minimize(f, np.zeros(6), solver, seed=0, **options)
    assert_close(result.theta, np.append(liblinear.coef_, liblinear.intercept_), tolerance)
    assert result.value == f.value(result.theta)


def test_weighted_batches_estimate_the_gradient_without_bias():
    f, theta = problem(n_rows=60, weighted=True)
    step = theta - minimize(f, theta, "sgd", max_iter=1, batch_size=6, learning_rate=1e-8).theta
    assert_close(step / (10 * 1e-8), f.gradient(theta), 1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["gd", "sgd"])
def test_divergence_is_reported_with_a_usable_theta(solver):
    f, theta = problem(activation="relu", C=1.0)
    with pytest.warns(RuntimeWarning, match="Lower learning_rate"):
        result = minimize(f, theta, solver, learning_rate=100.0)
    assert result.stop_reason == "diverged" and result.value < 1e12


def test_the_time_limit_ends_a_run():
    f, theta = problem()
    result = minimize(f, theta, "adam", max_iter=10**9, time_limit=0.05)
    assert result.stop_reason == "time_limit" and result.value < f.value(theta)


@pytest.mark.parametrize(
    ("solver", "options", "message"),
    [
        ("adma", {}, "Did you mean 'adam'"),
        ("adam", {"momentum": 0.9}, "takes no momentum. Use solver='sgd'"),
        ("gd", {"dropout": 0.1}, "takes no dropout"),
        ("sgd", {"nesterov": True}, "needs a momentum"),
        ("adam", {"learning_rate": -1}, "learning_rate must be"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(solver, options, message):
    with pytest.raises(ValueError, match=message):
        minimize(*problem(), solver, **options)
