import pickle

import numpy as np
import pytest
import scipy.optimize
from cases import HEADS, assert_close, differences, problem
from scipy.special import expit, softmax

from tightknit import Network, Objective
from tightknit.core.activations import ACTIVATIONS
from tightknit.core.losses import LOSSES

backends = pytest.mark.parametrize("backend", ["cpu", "reference"])


@backends
@pytest.mark.parametrize("C", [None, 0.7])
@pytest.mark.parametrize(("loss", "output"), HEADS)
def test_gradient_of_each_loss_matches_finite_differences(loss, output, C, backend):
    f, theta = problem(loss=loss, output=output, C=C, weighted=True, backend=backend)
    assert_close(f.gradient(theta), differences(f.value, theta), 1e-7)


@backends
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("activation", [*ACTIVATIONS, ("relu", "silu")])
def test_gradient_of_each_activation_matches_finite_differences(activation, bias, backend):
    f, theta = problem(activation=activation, bias=bias, backend=backend)
    assert_close(f.gradient(theta), differences(f.value, theta), 1e-7)


S = np.array([[0.5, -2.0], [3.0, 0.25]])
REALS, SIGNS = np.array([[1.0, 2.0], [0.0, 0.5]]), np.array([[1.0, 1.0], [-1.0, 1.0]])
R = REALS - S
CLOSED_FORMS = [
    ("squared", "identity", REALS, {}, R**2),
    ("squared", "sigmoid", REALS, {}, (expit(S) - REALS) ** 2),
    ("logistic", "sigmoid", SIGNS, {}, np.log(1 + np.exp(-SIGNS * S))),
    ("logistic", "sigmoid", SIGNS > 0, {}, np.log(1 + np.exp(-SIGNS * S))),
    ("cross_entropy", "softmax", [1, 0], {}, -np.eye(2)[[1, 0]] * np.log(softmax(S, axis=1))),
    ("cross_entropy", "softmax", np.eye(2), {}, -np.eye(2) * np.log(softmax(S, axis=1))),
    ("hinge", "identity", SIGNS, {}, np.maximum(0, 1 - SIGNS * S)),
    ("perceptron", "identity", SIGNS, {}, np.maximum(0, -SIGNS * S)),
    ("squared_hinge", "identity", SIGNS, {}, np.maximum(0, 1 - SIGNS * S) ** 2),
    ("absolute", "identity", REALS, {}, abs(R)),
    ("huber", "identity", REALS, {"delta": 2}, np.where(abs(R) <= 2, R**2, 4 * abs(R) - 4)),
    ("quantile", "identity", REALS, {}, abs(R) / 2),
    ("quantile", "identity", REALS, {"quantiles": 0.9}, np.maximum(0.9 * R, -0.1 * R)),
    ("poisson", "exp", REALS, {}, np.exp(S) - REALS * S),
    ("gamma", "exp", REALS + 1, {}, S + (REALS + 1) / np.exp(S)),
    ("tweedie", "exp", REALS, {}, 2 * np.exp(S / 2) + 2 * REALS / np.exp(S / 2)),
    ("tweedie", "exp", REALS, {"power": 1.2}, np.exp(0.8 * S) / 0.8 + 5 * REALS / np.exp(S / 5)),
]


def test_every_loss_has_a_closed_form():
    assert {row[0] for row in CLOSED_FORMS} == set(LOSSES)


@backends
@pytest.mark.parametrize(("loss", "output", "Y", "options", "terms"), CLOSED_FORMS)
def test_values_match_their_closed_forms(loss, output, Y, options, terms, backend):
    network, theta = Network([2, 2], output=output), np.array([1.0, 0, 0, 1, 0, 0])
    weights, rows = np.array([2.0, 3.0]), terms.sum(axis=1)

    def value(**more):
        return Objective(network, S, Y, loss, backend=backend, **options, **more).value(theta)

    assert value() == pytest.approx(rows.mean(), rel=1e-14)
    assert value(sample_weight=weights) == pytest.approx(weights @ rows / 5, rel=1e-14)
    assert value(C=4, sample_weight=weights) == pytest.approx(1 + 4 * weights @ rows, rel=1e-14)


@backends
@pytest.mark.parametrize(
    ("loss", "output"), [("logistic", "sigmoid"), ("cross_entropy", "softmax")]
)
def test_log_losses_stay_finite(loss, output, backend):
    f = Objective(Network([1, 2], output=output), [[1.0]], [[0, 1]], loss, backend=backend)
    value, gradient = f.value_and_gradient([1e6, -1e6, 0, 0])
    assert value == pytest.approx(2e6)
    assert gradient.tolist() == [1, -1, 1, -1]


@backends
def test_relu_has_slope_zero_at_zero(backend):
    f = Objective(Network([1, 1, 1], bias=False), [[1.0]], [1.0], backend=backend)
    assert f.gradient([0.0, 1.0]).tolist() == [0, 0]


def test_theta_stacks_columns_and_unpack_gives_views():
    network = Network([3, 2, 1], "tanh", "sigmoid")
    theta = np.arange(network.n_parameters) / 10
    (W1, b1), (W2, b2) = network.unpack(theta)
    assert np.concatenate([W1.ravel("F"), b1, W2.ravel("F"), b2]).tolist() == theta.tolist()
    assert W1.shape == (2, 3) and np.shares_memory(W1, theta)
    X = np.random.default_rng(0).normal(size=(5, 3))
    assert_close(network.forward(theta, X), expit(np.tanh(X @ W1.T + b1) @ W2.T + b2), 1e-14)
    assert network.forward(theta, X.astype(np.float32)).dtype == np.float32


def test_init_draws_from_the_stated_distribution():
    network = Network([400, 500, 1])
    (W, b), _ = network.unpack(network.init(seed=0))
    assert W.var() == pytest.approx(2 / 400, rel=0.02) and not b.any()
    assert (network.init(seed=0) == network.init(seed=0, scheme="he")).all()
    assert (np.random.default_rng(0).normal(0, (2 / 400) ** 0.5, (400, 500)) == W.T).all()


def test_glorots_initialisation_is_uniform_within_its_bound():
    network = Network([400, 200, 100])
    for W, b in network.unpack(network.init(0, "glorot")):
        assert np.abs(W).max() == pytest.approx((6 / sum(W.shape)) ** 0.5, rel=1e-3)
        assert W.var() == pytest.approx(2 / sum(W.shape), rel=0.03) and not b.any()


def test_scipy_takes_the_objective_as_it_is_and_it_pickles():
    f, theta = problem(C=1.0)
    copy = pickle.loads(pickle.dumps(f))
    result = scipy.optimize.minimize(copy.value, theta, jac=copy.gradient, method="L-BFGS-B")
    assert result.success and np.abs(f.gradient(result.x)).max() < 1e-2


X2, NET = np.ones((2, 3)), Network([3, 2])
MISTAKES = [
    (lambda: Network([3]), "widths"),
    (lambda: Network([3, 0, 1]), "each width"),
    (lambda: Network([3, 2, 1], "rleu"), "Did you mean 'relu'"),
    (lambda: Network([3, 2, 1], "mish"), "softplus, or a formula such as"),
    (lambda: NET.init(0, "xavier"), "scheme must be one of he, glorot"),
    (lambda: Network([3, 2, 1], ["relu", "tanh"]), "one for each of the 1 hidden"),
    (lambda: Objective(NET, np.ones((2, 4)), np.ones((2, 2))), r"X must have shape \(rows, 3\)"),
    (lambda: Objective(NET, X2, np.ones((3, 2))), "Y must have shape"),
    (lambda: Objective(NET, X2[:0], np.ones((0, 2))), "no rows"),
    (lambda: Objective(NET, X2 * [1, np.inf, 1], np.ones((2, 2))), "row 0, column 1"),
    (lambda: Objective(NET, X2, np.ones((2, 2)), "logistic"), "needs output='sigmoid'"),
    (lambda: Objective(NET, X2, [[1, 1], [1, 2]], "hinge"), "row 1, column 1"),
    (lambda: Objective(Network([3, 2], output="softmax"), X2, [0, 2], "cross_entropy"), "0 to 1"),
    (lambda: Objective(Network([3, 1], output="exp"), X2, [1, -1], "poisson"), "row 1"),
    (lambda: Objective(NET, X2, np.ones((2, 2)), C=0), "C must be"),
    (lambda: Objective(NET, X2, np.ones((2, 2)), delta=1), "delta belongs"),
    (lambda: Objective(NET, X2, np.ones((2, 2)), sample_weight=[1, -1]), "negative"),
    (lambda: Objective(NET, X2, np.ones((2, 2))).value(np.ones(3)), r"theta must have shape \(8,"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize(("loss", "output"), HEADS)
def test_a_pickle_is_the_same_function(loss, output):
    f, theta = problem(loss=loss, output=output, C=2.0, weighted=True, backend="reference")
    assert (pickle.loads(pickle.dumps(f)).gradient(theta) == f.gradient(theta)).all()
