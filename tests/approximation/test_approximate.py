import itertools
import pickle

import numpy as np
import pytest

from tightknit import approximate, load


def runge(X):
    return 1 / (1 + 25 * X[:, 0] ** 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("g", "bounds", "tolerance"),
    [
        (runge, [(-1, 1)], 1e-5),
        (lambda X: 5e6 + 1e3 * runge((X - 1e6) / 50), [(1e6 - 50, 1e6 + 50)], 1e-1),
        (lambda X: 1e-12 * runge(X * 1e9), [(-1e-9, 1e-9)], 1e-15),
        (lambda X: np.sin(3 * X[:, 0]) * np.exp(X[:, 1] / 200), [(-1, 1), (0, 200)], 1e-2),
        (lambda X: np.sqrt(X), (0, 1), 1e-2),  # steep, and undefined just outside
        (lambda X: np.full(len(X), 7), [(0, 1)], 1e-9),
    ],
)
def test_the_tolerance_holds_on_points_that_it_never_saw(g, bounds, tolerance):
    fit = approximate(g, bounds, tolerance)
    low, high = fit.bounds.T
    X = np.vstack([np.random.default_rng(1).uniform(low, high, (100_000, len(low))), low, high])
    error = np.abs(fit(X) - np.ravel(g(X))).max()
    assert fit.stop_reason == "converged" and len(fit.network.widths) == 3
    assert error <= tolerance and error <= 1.1 * fit.max_error <= 1.1 * tolerance
    assert (fit(X) == fit.network.forward(fit.theta, X)[:, 0]).all()


def test_a_result_repeats_and_comes_back_from_a_file_and_a_pickle(tmp_path):
    fit, x = approximate(runge, [(-1, 1)], 1e-2), np.linspace(-1, 1, 9)
    fit.save(tmp_path / "runge")
    again = approximate(runge, [(-1, 1)], 1e-2)
    for other in (again, load(tmp_path / "runge"), pickle.loads(pickle.dumps(fit))):
        assert (other(x) == fit(x[:, None])).all() and repr(other) == repr(fit)


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"max_width": 2}, {"time_limit": 0.01}])
def test_a_missed_tolerance_gives_the_best_network_and_a_warning(limit):
    (name,) = limit
    with pytest.warns(RuntimeWarning, match=f"tolerance 1e-12 was missed.*Raise {name}"):
        fit = approximate(runge, [(-1, 1)], 1e-12, **limit)
    X = np.linspace(-1, 1, 10_001)[:, None]
    assert fit.stop_reason == name
    assert np.abs(fit(X) - runge(X)).max() == pytest.approx(fit.max_error, rel=0.01)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("g", "bounds", "message"),
    [
        (lambda X: np.log(X[:, 0] - 0.5), [(0, 1)], r"gives NaN at \[0\.\d"),
        (lambda X: X, [(0, 1), (0, 1)], r"must map \(rows, 2\) to \(rows,\)"),
        (lambda X: 1.0, [(0, 1)], r"returned the shape \(\)"),
        (lambda X: X[:, 0] * 1j, [(0, 1)], "must return real numbers"),
        (lambda X: np.sin(3 * X) + 0.01 * (X > 0.3), [(-1, 1)], r"jumps by 0.01 near \[0.3\]"),
        (lambda X: np.sum(X**2, axis=1) > 0.5, [(-1, 1), (-1, 1)], "jumps by 1 near"),
        (lambda X: np.floor(X), [(1e6 - 0.3, 1e6 + 0.4)], r"jumps by 1 near \[1e\+06\]"),
        (np.tan, [(0, 2)], r"jumps by .* near \[1.5708\]"),
        (lambda X: np.random.default_rng(0).normal(size=len(X)), [(0, 1)], "if g is noisy"),
        (runge, [(1, 1)], r"bounds\[0\] is \[1.0, 1.0\]"),
        (runge, [(0, np.inf)], "bounds has inf"),
        (runge, [(0, 1, 2)], r"a \(low, high\) for each input"),
    ],
)
def test_a_function_that_cannot_be_followed_is_refused(g, bounds, message):
    with pytest.raises(ValueError, match=message):
        approximate(g, bounds, 1e-4)


@pytest.mark.parametrize("f", [lambda x, y: x * y, lambda x, y=0: x if x > y else y])
def test_a_function_of_one_point_gets_advice_that_works(f):
    bounds = [(0, 1), (1, 2)]
    with pytest.raises((TypeError, ValueError), match=r"lambda X: np.vectorize\(f\)\(\*X.T\)"):
        approximate(f, bounds, 1e-2)
    assert approximate(lambda X: np.vectorize(f)(*X.T), bounds, 1e-2).stop_reason == "converged"


class Counted:
    def __init__(self, g):
        self.g, self.n_points = g, 0

    def __call__(self, X):
        self.n_points += len(X)
        return self.g(X)


def bell(X):
    return np.exp(-np.sum(X * X, axis=1))


def test_with_no_time_it_evaluates_little_but_every_corner():
    g = Counted(lambda X: np.exp(X.sum(axis=1) / 2))
    with pytest.warns(RuntimeWarning, match="Raise time_limit"):
        fit = approximate(g, [(-1, 1)] * 8, time_limit=0.001)
    assert g.n_points < 1000
    corners = np.array(list(itertools.product([-1, 1], repeat=8)), float)
    assert np.abs(fit(corners) - g(corners)).max() <= fit.max_error * (1 + 1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The tolerance")
@pytest.mark.parametrize(("n_inputs", "budget"), [(1, 20), (1, 300), (2, 2000), (4, 80), (4, 700)])
def test_a_budget_of_evaluations_is_kept(n_inputs, budget):
    g = Counted(bell)
    fit = approximate(g, [(-1, 1)] * n_inputs, 1e-3, max_evaluations=budget)
    assert g.n_points <= budget
    assert fit.max_error <= 1e-3 or budget not in (300, 2000)
    assert fit.stop_reason == ("converged" if fit.max_error <= 1e-3 else "max_evaluations")


@pytest.mark.slow
def test_a_slow_function_is_given_the_points_that_the_time_allows(monkeypatch):
    """On a clock that only g moves, by a second for a hundred points."""
    g = Counted(lambda X: np.sin(30 * X[:, 0] * X[:, 1]))
    monkeypatch.setattr("tightknit.approximation.search.working_clock", lambda: g.n_points / 100)
    with pytest.warns(RuntimeWarning, match="Raise time_limit"):
        approximate(g, [(-1, 1)] * 2, time_limit=3)
    assert 200 < g.n_points <= 320


def test_many_inputs_get_two_layers_with_exact_derivatives(tmp_path):
    approximate(bell, [(0, 1)] * 4, 2e-3).save(tmp_path / "fit")
    fit, X = load(tmp_path / "fit"), np.random.default_rng(0).uniform(size=(50_000, 4))
    assert len(fit.network.widths) == 4 and np.abs(fit(X) - bell(X)).max() < 2e-3
    assert np.abs(fit.jacobian(X)[:, 0] + 2 * X * bell(X)[:, None]).mean() < 2e-3
