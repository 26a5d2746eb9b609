"""Targets that differ a thousandfold in size are predicted above a soft floor."""

import io

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from cases import assert_close
from compiled import Compiled, needs_compiler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor

import tightknit
from tightknit import Regressor
from tightknit.core.losses import SoftFloored
from tightknit.tasks.regression.skewed_targets import knee_of

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}
pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


def weekly_sales(sizes, n_weeks=100):
    random = np.random.default_rng(0)
    weeks, series = np.divmod(np.arange(n_weeks * len(sizes)), len(sizes))
    X = pd.DataFrame({"series": pd.Categorical(series.astype(str)), "week": weeks})
    X["promoted"] = random.random(len(X)) < 0.2
    factors = (1 + 0.25 * X.promoted.to_numpy()) * random.lognormal(0, 0.1, len(X))
    return X, sizes[series] * factors, sizes[series]


def rmse(predicted, y):
    return np.sqrt(np.mean(np.square(predicted - y)))


@pytest.mark.slow
@pytest.mark.parametrize("time_column", [None, "week"])
@pytest.mark.parametrize(
    "sizes", [np.geomspace(150, 150_000, 30), np.repeat([150, 150_000], 15)], ids=["even", "two"]
)
def test_small_series_are_no_worse_than_under_boosted_trees(sizes, time_column):
    X, y, size = weekly_sales(sizes)
    is_new, is_small = (X.week >= 80).to_numpy(), size < 1000
    model = Regressor(**FAST, time_column=time_column).fit(X[~is_new], y[~is_new])
    trees = HistGradientBoostingRegressor(random_state=0).fit(X[~is_new], y[~is_new])
    ours, theirs = model.predict(X), trees.predict(X)
    assert ours.min() > 50
    assert rmse(ours[rows := is_new & is_small], y[rows]) < rmse(theirs[rows], y[rows])
    assert rmse(ours[is_new], y[is_new]) < 1.03 * rmse(theirs[is_new], y[is_new])
    assert ours[~is_new].sum() == pytest.approx(y[~is_new].sum(), rel=0.01)


def test_only_values_that_crowd_towards_zero_get_a_knee():
    random = np.random.default_rng(0)
    usual = random.normal(200, 5, 5000), random.random(5000), random.exponential(size=5000)
    assert not any(map(knee_of, (*usual, random.normal(size=5000), np.zeros(9), np.ones(9))))
    assert knee_of(sizes := np.geomspace(1, 1000, 5000)) == pytest.approx(sizes.mean())


def test_the_loss_agrees_with_its_derivatives():
    loss, u, y, p = SoftFloored(), np.linspace(-3, 2, 20), 0.3, np.array([[0.0], [0.7]])
    for f, slope in ((loss.value, loss.derivative), (loss.derivative, loss.second_derivative)):
        differences = (f(np, u + 1e-6, y, p) - f(np, u - 1e-6, y, p)) / 2e-6
        assert_allclose(slope(np, u, y, p), differences, atol=1e-6)


def growth(seed):
    """Return X, and a target with a soft floor beside one without."""
    X = np.random.default_rng(seed).uniform(-1, 1, (1500, 2))
    return X, np.column_stack([np.exp(3.5 * X[:, 0] + 8), X[:, 1]])


@pytest.fixture(scope="module")
def model():
    return Regressor(**FAST).fit(*growth(0))


def test_it_is_stored_and_exported(model, tmp_path):
    expected = model.predict(X := growth(1)[0])
    model.save(file := io.BytesIO())
    assert_array_equal(tightknit.load(io.BytesIO(file.getvalue())).predict(X), expected)
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    [predicted] = session.run(None, {session.get_inputs()[0].name: X})
    assert_allclose(predicted, expected, rtol=1e-3, atol=1e-4)


@needs_compiler
def test_it_is_exported_to_c(model, tmp_path):
    model.to_c(tmp_path / "m.c")
    expected = model.predict(X := growth(1)[0])
    assert_allclose(Compiled(tmp_path / "m.c").predict(X), expected, rtol=1e-3, atol=1e-4)


def test_its_jacobian_is_the_slope():
    model = Regressor(**FAST | {"preset": "plain"}, precision="float64").fit(*growth(0))
    X, step = growth(1)[0][:50], np.array([1e-7, 0])
    differences = (model.predict(X + step) - model.predict(X - step)) / 2e-7
    assert_close(model.jacobian(X)[:, :, 0], differences, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["warm_start", "partial_fit", "distill"])
def test_further_training_keeps_small_predictions(way):
    model, (X, y) = Regressor(**FAST, warm_start=True).fit(*growth(0)), growth(1)
    further = {"warm_start": model.fit, "partial_fit": model.partial_fit}
    model = further[way](X, y) if way in further else model.distill(X)
    assert_allclose(model.predict(X)[:, 0], y[:, 0], rtol=0.7)
