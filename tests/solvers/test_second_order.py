import tracemalloc

import numpy as np
import pytest
from cases import assert_close, problem, smooth_table
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from tightknit import Classifier, Network, Objective, Regressor, load, minimize
from tightknit.solvers.catalogue import make_solver
from tightknit.solvers.driver import Driver
from tightknit.solvers.full_batch import strong_wolfe

solvers = pytest.mark.parametrize("solver", ["lbfgs", "newton", "lm"])


@solvers
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_weighted_ridge_regression_reaches_its_closed_form(solver, backend, form):
    generator = np.random.default_rng(0)
    X, Y, w = generator.normal(size=(90, 5)), generator.normal(size=(90, 2)), generator.random(90)
    f = Objective(Network([5, 2]), form(X), Y, C=0.7, sample_weight=w, backend=backend)
    A = np.column_stack([X, np.ones(90)])
    exact = np.linalg.solve(np.eye(6) + 1.4 * A.T * w @ A, 1.4 * A.T * w @ Y)
    result = minimize(f, np.zeros(12), solver)
    assert result.stop_reason in ("converged", "no_progress") and len(result.history) < 30
    assert_close(result.theta, exact.ravel(), 1e-6)


@pytest.mark.parametrize("solver", ["lbfgs", "newton"])
def test_logistic_regression_reaches_liblinears_optimum(solver):
    X, y = smooth_table(2000)
    theirs = LogisticRegression(C=0.5, solver="liblinear", tol=1e-12).fit(X, y > 0)
    f = Objective(Network([4, 1], output="sigmoid"), X, y > 0, "logistic", C=0.5)
    result = minimize(f, np.zeros(5), solver, seed=0)
    assert_close(result.theta, np.append(theirs.coef_, theirs.intercept_), 1e-6)


@solvers
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_iteration_lowers_the_value(solver, dtype):
    f, theta = problem(n_rows=400, dtype=dtype)
    result = minimize(f, theta, solver, max_iter=30, seed=0)
    values = [f.value(theta), *(entry["value"] for entry in result.history)]
    assert len(values) > 10 and (np.diff(values) < 0).all()
    assert result.value == pytest.approx(values[-1])


@pytest.mark.parametrize("length", [1e-6, 1e-2, 1, 1e2, 1e6])
@pytest.mark.parametrize("loss", ["squared", "poisson", "gamma", "tweedie"])
def test_the_line_search_meets_both_of_wolfes_conditions(loss, length):
    f, theta = problem(loss=loss)
    value, gradient = f.value_and_gradient(theta)
    step = -length * gradient
    share = strong_wolfe(f._problem, theta, value, gradient, step).share
    assert f.value(theta + share * step) <= value + 1e-4 * share * gradient @ step
    assert abs(f.gradient(theta + share * step) @ step) <= 0.9 * abs(gradient @ step)


@solvers
def test_a_run_goes_on_from_its_state_to_the_same_bits(solver):
    f, theta = problem(n_rows=400)
    whole, first, second = (make_solver(solver, 9, 0, {}).start(f._problem, theta) for _ in "abc")
    Driver(9).drive(whole, f._problem)
    Driver(4).drive(first, f._problem)
    second.restore(first.state())
    Driver(5).drive(second, f._problem)
    assert (second.theta == whole.theta).all()


@pytest.mark.slow
def test_lm_fits_runges_function_to_many_digits():
    X, network = np.linspace(-1, 1, 200)[:, None], Network([1, 10, 1], "tanh")
    f = Objective(network, X, 1 / (1 + 25 * X**2))
    assert minimize(f, network.init(0), "lm", max_iter=500).value ** 0.5 < 5e-5


@pytest.mark.slow
def test_the_memory_of_lm_does_not_grow_with_the_rows():
    peaks = []
    for n_rows in (10_000, 10_000, 100_000):
        f, theta = problem((4, 50, 1), n_rows=n_rows)
        tracemalloc.start()
        minimize(f, theta, "lm", max_iter=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@solvers
def test_the_time_limit_ends_a_run(solver):
    result = minimize(*problem(), solver, time_limit=1e-9)
    assert result.stop_reason == "time_limit" and len(result.history) <= 1


@pytest.mark.parametrize(
    ("solver", "settings", "options", "message"),
    [
        ("newton", {"loss": "hinge"}, {}, "'hinge' has none. Use solver='lbfgs'"),
        ("newton", {"loss": "quantile"}, {}, "'quantile' has none"),
        ("newton", {}, {"sample_fraction": 1.5}, "sample_fraction must be"),
        ("lm", {"loss": "logistic"}, {}, "needs loss='squared'.*solver='newton'"),
        ("lm", {"loss": "absolute"}, {}, "needs loss='squared'.*solver='lbfgs'"),
        ("lm", {"widths": (100, 50, 1)}, {}, "at most 5,000 .* has 5,101. Use solver='newton'"),
        ("lm", {}, {"damping": 0}, "damping must be"),
        ("lbfgs", {}, {"dropout": 0.1}, "takes no dropout. Use solver='adam'"),
        ("lbfgs", {}, {"memory": 0}, "memory must be"),
    ],
)
def test_a_solver_refuses_what_it_cannot_do(solver, settings, options, message):
    with pytest.raises(ValueError, match=message):
        minimize(*problem(**settings), solver, **options)


@solvers
def test_an_overflow_at_the_start_is_reported(solver):
    f, theta = problem(activation="exp")
    with pytest.warns(RuntimeWarning, match="diverged"):
        assert minimize(f, 1e3 * theta, solver).stop_reason == "diverged"


@pytest.mark.slow
def test_a_regressor_gets_many_digits_from_lm():
    X = np.random.default_rng(0).uniform(-1, 1, (1500, 2))
    y = 300 + np.sin(2 * X[:, 0]) * X[:, 1]
    model = Regressor(solver="lm", n_members=1, random_state=0).fit(X[:1000], y[:1000])
    assert np.median(abs(model.predict(X[1000:]) - y[1000:])) < 1e-4


@pytest.mark.slow
@solvers
def test_partial_fit_goes_on_through_a_file(solver, tmp_path):
    X, y = smooth_table()
    settings = {"preset": "plain", "hidden": 6, "loss": "squared", "random_state": 0}
    model = Classifier(solver=solver, **settings).partial_fit(X, y > 0)
    for _ in range(8):
        model.save(tmp_path / "model")
        twin = load(tmp_path / "model").partial_fit(X, y > 0)
        assert (twin.decision_function(X) == model.partial_fit(X, y > 0).decision_function(X)).all()
    assert model.score(X, y > 0) > 0.8
