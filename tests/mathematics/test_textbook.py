"""What a course asks for: the perceptron, step sizes, callbacks and backpropagation laid open."""

import numpy as np
import pytest
from cases import HEADS, assert_close, differences, problem, smooth_table
from sklearn.linear_model import Perceptron

from tightknit import Classifier, Network, Objective, Regressor, minimize


def test_the_perceptron_takes_rosenblatts_steps():
    random = np.random.default_rng(0)
    y = np.sign((X := random.normal(size=(40, 3))) @ [1, -2, 0.5] + 0.3)
    theta, net = np.zeros(4), Network([3, 1])
    for x, label in zip(X, y, strict=True):
        f = Objective(net, [x], [label], "perceptron")
        theta = minimize(f, theta, "sgd", learning_rate=1, max_iter=1).theta
    theirs = Perceptron(max_iter=1, shuffle=False, tol=None).partial_fit(X, y, classes=[-1, 1])
    assert_close(theta, np.r_[theirs.coef_[0], theirs.intercept_], 1e-12)


@pytest.mark.parametrize("settings", [{"hidden": (), "preset": "plain"}, {"preset": "fast"}])
def test_a_classifier_learns_under_it(settings):
    X = smooth_table(1000)[0]
    y = X[:, 0] + X[:, 1] > 0.5
    assert Classifier(loss="perceptron", random_state=0, **settings).fit(X, y).score(X, y) > 0.96


@pytest.mark.parametrize("options", [{"solver": "gd"}, {"solver": "sgd", "batch_size": 1}])
def test_a_step_size_is_any_function_of_the_steps_number(options):
    """Steps of 1 / 2k keep a running mean."""
    y = np.random.default_rng(0).normal(size=7)
    f = Objective(Network([1, 1], bias=False), np.ones((7, 1)), y)
    result = minimize(f, [5.0], learning_rate=lambda k: 1 / (2 * k), max_iter=3, **options)
    assert result.theta[0] == pytest.approx(y.mean())
    with pytest.raises(ValueError, match="at step 2, learning_rate must"):
        minimize(f, [5.0], learning_rate=lambda k: 0.15 - k / 10, **options)


@pytest.mark.parametrize("solver", ["lbfgs", "lm", "adam"])
def test_a_callback_sees_each_iteration_and_can_end_the_run(solver):
    (f, theta), seen = problem(), []

    def callback(so_far):
        seen.append(so_far.theta)
        if len(so_far.history) == 3:
            raise StopIteration

    result = minimize(f, theta, solver, seed=0, callback=callback)
    assert result.stop_reason == "callback" and len(seen) == len(result.history) == 3
    assert (seen[-1] == result.theta).all()
    assert (seen[1] == minimize(f, theta, solver, seed=0, max_iter=2).theta).all()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_callback_of_fit_gets_the_history_and_stops_every_member(n_jobs):
    (X, y), seen = smooth_table(), []
    model = Regressor(preset="fast", n_jobs=n_jobs, random_state=0).fit(X, y, callback=seen.append)
    assert sorted(seen, key=lambda entry: entry["member"]) == model.history_

    last_seen = {}

    def stop(entry):
        last_seen[entry["member"]] = entry["epoch"]
        if entry["epoch"] == 20:
            raise StopIteration

    assert model.fit(X, y, callback=stop).stop_reason_ == "callback"
    # Members that were under way may end their epoch, but none starts another.
    assert all(e["epoch"] <= min(20, last_seen.get(e["member"], 0) + 1) for e in model.history_)
    assert len(model.history_) <= sum(last_seen.values()) + 2 * (n_jobs - 1)
    assert model.score(X, y) > 0.6
    with pytest.raises(ZeroDivisionError):
        model.fit(X, y, callback=lambda entry: 1 / 0)


@pytest.mark.parametrize(("loss", "output"), HEADS)
def test_a_trace_gives_the_outputs_and_the_gradient(loss, output):
    f, theta = problem(loss=loss, output=output)
    X, Y = f._problem.data.features, f._problem.data.targets
    layers = f.network.trace(theta, X, Y, loss)
    assert_close(layers[-1].z, f.network.forward(theta, X), 1e-12)
    gradients, inputs = f.network.unpack(len(X) * f.gradient(theta)), [X, *(a.z for a in layers)]
    for layer, z, (W, b), (dW, db) in zip(
        layers, inputs, f.network.unpack(theta), gradients, strict=False
    ):
        assert_close(layer.s, z @ W.T + b, 1e-12)
        assert_close(np.c_[layer.delta.T @ z, layer.delta.sum(axis=0)], np.c_[dW, db], 1e-10)
    assert f.network.trace(theta, X)[0].delta is None


@pytest.mark.parametrize("output", ["identity", "softmax", "exp"])
@pytest.mark.parametrize("widths", [(3, 2), (3, 6, 5, 2)])
def test_a_networks_jacobian_matches_finite_differences(widths, output):
    net, X = Network(widths, "silu", output), np.random.default_rng(0).normal(size=(4, 3))
    expected = [differences(lambda x: net.forward(net.init(0), [x])[0], x).T for x in X]
    assert_close(net.jacobian(net.init(0), X), np.array(expected), 1e-7)


def test_a_subclasss_own_objective_is_refused_and_not_ignored():
    class Penalised(Objective):
        def value(self, theta):
            return super().value(theta) + np.abs(theta).sum()

    class Named(Objective):
        name = "mine"

    net, rows = Network([4, 1]), smooth_table()
    with pytest.raises(TypeError, match="overrides value"):
        minimize(Penalised(net, *rows), net.init(0))
    assert minimize(Named(net, *rows), net.init(0)).stop_reason == "converged"


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"preset": "plain", "solver": "lm"}, {"solver": "lbfgs"}, {}])
def test_no_hidden_layer_gives_a_line_however_far_the_inputs_lie(settings):
    x = np.random.default_rng(0).lognormal(0, 1.5, (1000, 1))
    model = Regressor(hidden=(), random_state=0, **settings).fit(x, y := 2 * x[:, 0] + 1)
    assert model.score(x, y) > 0.9999
    assert_close(model.predict([[-1e3], [1e4]]), np.array([-1999, 20_001]), 0.01)


def test_a_network_that_the_user_shaped_is_that_network():
    X = np.random.default_rng(0).normal(size=(1000, 10))
    predicted = Regressor(hidden=(1,), n_members=1, random_state=0).fit(X, X).predict(X)
    assert np.linalg.matrix_rank(predicted - predicted.mean(axis=0), 1e-3) == 1
