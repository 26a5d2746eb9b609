"""The evidence, against a closed form and a Gaussian process."""

import numpy as np
import pandas as pd
import pytest
from cases import assert_close
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import ARDRegression, LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import tightknit
from tightknit import Classifier, Regressor

SMOOTH = {"preset": "smooth", "n_members": 3, "epochs": 100, "random_state": 0}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def runs(n_rows, seed=0):
    """The last column is of no use."""
    X = np.random.default_rng(seed).uniform(size=(n_rows, 4))
    return X, np.exp(X[:, 0]) * np.sin(2 * X[:, 1]) / (1 + X[:, 2] ** 2)


def rmse(model, X, y):
    return np.sqrt(np.mean(np.square(model.predict(X) - y), axis=0))


def test_with_no_hidden_layer_it_is_automatic_relevance_determination():
    random = np.random.default_rng(0)
    y = (X := random.normal(size=(600, 5))) @ [2, -1, 0.1, 0, 0] + random.normal(size=600)
    ours, theirs = Regressor(hidden=(), **SMOOTH).fit(X, y), ARDRegression().fit(X, y)
    assert ours.jacobian(X[:1])[0, 0] == pytest.approx(theirs.coef_, abs=3e-3)
    assert_close(*(model.predict(X / 2, return_std=True)[1] for model in (ours, theirs)), 0.02)


@pytest.mark.slow
def test_it_beats_a_gaussian_process_in_any_units():
    (X, y), new = runs(80), runs(1000, seed=1)
    process = GaussianProcessRegressor(1 * kernels.RBF([1] * 4), normalize_y=True).fit(X, y)
    units = np.array([1e-6, 1, 1e9, 3])
    model = Regressor(**SMOOTH).fit((X + 100) * units, 1e5 * y)
    assert rmse(model, (new[0] + 100) * units, 1e5 * new[1]) / 1e5 < rmse(process, *new)
    assert model.feature_importances_[3] < 1e-3 and model.scores_ is None


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"preset": "plain", "hidden": 12}])
def test_lm_alone_is_far_ahead_of_a_quadratic(settings):
    rows, new = runs(100), runs(1000, seed=1)
    quadratic = make_pipeline(PolynomialFeatures(2), LinearRegression()).fit(*rows)
    model = Regressor(solver="lm", random_state=0, **settings).fit(*rows)
    assert rmse(model, *new) < rmse(quadratic, *new) / 10


@pytest.mark.slow
def test_each_target_has_its_own_noise_and_they_survive_saving(tmp_path):
    (X, y), (new, truth), random = runs(200), runs(2000, seed=1), np.random.default_rng(2)
    Y = pd.DataFrame({"exact": y, "noisy": 100 * X[:, 3] ** 2 + random.normal(0, 2, 200)})
    Regressor(**SMOOTH).fit(X, Y, assess=True).save(tmp_path / "model")
    mean, deviation = tightknit.load(tmp_path / "model").predict(new, return_std=True)
    misses = mean - np.c_[truth, 100 * new[:, 3] ** 2 + random.normal(0, 2, 2000)]
    assert misses[:, 0].std() < 1e-3 and np.median(deviation[:, 0]) < 1e-3
    assert (
        misses[:, 1].std() < 2.1 and 0.9 < np.mean(abs(misses[:, 1]) < 2 * deviation[:, 1]) < 0.98
    )


@pytest.mark.slow
def test_without_noise_the_error_bars_pinch_at_the_rows():
    x = np.r_[np.linspace(0, 1, 12), np.linspace(2, 3, 12)][:, None]
    model = Regressor(**SMOOTH).fit(x, 1 / (1 + 9 * (x[:, 0] - 1.3) ** 2))
    at, between, far = (model.predict(rows, return_std=True)[1] for rows in (x, [[1.5]], [[9.0]]))
    assert 30 * at.max() < between < far
    assert abs(model.predict([[1.5]]) - 1 / 1.36) < 3 * between


@pytest.mark.slow
def test_the_command_takes_labels_gaps_and_a_checkpoint(run, frame):
    flags = "--preset", "smooth", "--epochs", 20, "--checkpoint", "state", "--report", "r.html"
    run("train", "data.csv", "--target", "amount", "--drop", "word", *flags)
    assert tightknit.load("model.safetensors").score(frame, frame.amount) > 0.9


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Classifier(), "is for regression"),
        (Regressor(loss="huber"), "under the squared loss"),
        (Regressor(solver="adam"), "takes no solver='adam'"),
        (Regressor(C=1), "takes no C=1"),
        (Regressor(precision="float32"), "takes no precision"),
        (Regressor(dropout=0.1), "takes no dropout"),
        (Regressor(monotone={0: 1}), "cannot be guaranteed"),
    ],
)
def test_what_it_would_ignore_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(preset="smooth").fit(runs(30)[0], np.arange(30) % 2)


def test_it_goes_on_by_a_warm_start_and_not_in_pieces():
    (X, y), (new, truth) = runs(40), runs(200)
    y, truth = np.c_[y, X[:, 0] ** 2], np.c_[truth, new[:, 0] ** 2]
    model = Regressor(**SMOOTH | {"epochs": 4}, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="needs all the rows at once"):
        model.partial_fit(X, y)
    before = np.abs(model.predict(new) - truth).mean(axis=0)
    assert (np.abs(model.fit(X, y).predict(new) - truth).mean(axis=0) < before).all()


def test_each_of_several_targets_is_fitted_as_it_would_be_alone():
    X, y = runs(40)
    y, model = np.c_[y, X[:, 0] ** 2], Regressor(**SMOOTH | {"epochs": 5, "n_jobs": 1})
    alone = np.column_stack([model.fit(X, target).predict(X) for target in y.T])
    assert np.allclose(model.fit(X, y).predict(X), alone, rtol=0, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("n_targets", [1, 2])
def test_held_out_rows_give_scores_and_are_then_trained_on(n_targets):
    X, y = runs(60)
    y = np.c_[y, X[:, 0] ** 2][:, :n_targets]
    model = Regressor(**SMOOTH, validation_fraction=0.2).fit(X, y)
    assert model.scores_["rows"] == 12
    is_held_out = ~np.isnan(model.held_out_predictions_[:, 0])
    assert np.abs(model.predict(X) - y)[is_held_out].mean() < model.scores_["mae"] / 2


@pytest.mark.slow
@pytest.mark.parametrize("n_targets", [1, 2])
def test_rows_held_out_for_scores_leave_the_model_as_it_would_be(n_targets):
    generator = np.random.default_rng(0)
    X = generator.uniform(-1, 1, (120, 3))
    y = np.sin(3 * X[:, :n_targets]) + X[:, 1:2] ** 2 + 0.2 * generator.normal(size=(120, 1))
    settings = {"preset": "smooth", "n_members": 2, "epochs": 40, "n_jobs": 1, "random_state": 0}
    plain = Regressor(**settings).fit(X, y)
    grouped = Regressor(**settings).fit(X, y, groups=np.arange(120) // 4)
    assert plain.scores_ is None and grouped.scores_["rows"] < 40
    assert np.allclose(grouped.predict(X, return_std=True), plain.predict(X, return_std=True))
