"""Presets, ensembles, calibration and odd tables."""

import numpy as np
import pandas as pd
import pytest
from cases import assert_close, smooth_table
from scipy.special import expit
from sklearn.linear_model import Ridge as TheirRidge
from sklearn.linear_model import RidgeCV

from tightknit import Classifier, Regressor, load
from tightknit.backends import choice
from tightknit.backends.reference.backend import Reference
from tightknit.core.architecture import Architecture
from tightknit.core.data import DataSet
from tightknit.core.losses import CrossEntropy, Logistic, Poisson
from tightknit.core.problem import Problem
from tightknit.core.ridge import Ridge
from tightknit.core.schedules import SCHEDULES, resting_points
from tightknit.model.settings import Settings
from tightknit.model.task import Head
from tightknit.training.members.stopping import _lowest_loss
from tightknit.training.plan.presets import choose_recipe
from tightknit.training.plan.profile import Profile

FAST = {"preset": "fast", "random_state": 0}


def test_settings_show_the_presets_choices_and_keep_the_users():
    X, y = smooth_table()
    model = Regressor(dropout=0.3, epochs=15, random_state=0).fit(X, y)
    chosen = {"dropout": 0.3, "epochs": 15, "n_members": 10, "schedule": "cycles"}
    assert chosen.items() <= model.settings_.items()
    assert model.get_params()["n_members"] is None


@pytest.mark.parametrize("n_rows", [50, 3000, 10**5])
@pytest.mark.parametrize("preset", ["fast", "default", "best"])
def test_early_stopping_is_reviewed_where_the_rate_has_fallen_to_zero(preset, n_rows):
    recipe = choose_recipe(Settings(preset=preset), Head(), Profile(n_rows, 10))
    reviews = np.array(resting_points(recipe.schedule, recipe.epochs))
    assert len(reviews) == (4 if preset == "best" else 5) and reviews[-1] == recipe.epochs
    rates = SCHEDULES[recipe.schedule](reviews / recipe.epochs)
    assert np.abs(rates).max() < 1e-12


def test_plain_adds_nothing_to_the_network():
    model = Regressor(preset="plain", hidden=(6, 5), random_state=0).fit(*smooth_table())._fitted
    assert [len(m.theta) for m in model.members] == [5 * 6 + 7 * 5 + 6] and model.readout is None


@pytest.mark.parametrize("n_rows", [2, 100, 10**4, 10**8])
@pytest.mark.parametrize("n_columns", [1, 10**5])
def test_presets_grow_in_effort(n_rows, n_columns):
    recipes = [
        choose_recipe(Settings(preset=name), Head(), Profile(n_rows, n_columns))
        for name in ("fast", "default", "best")
    ]
    fast, default, best = (r.n_members * r.epochs * r.hidden[0] for r in recipes)
    assert 0 < fast < default < best


def test_probabilities_are_calibrated():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(8000, 3))
    truth = expit(3 * X[:, 0] * X[:, 1] + X[:, 2])
    model = Classifier(**FAST).fit(X[:4000], generator.random(4000) < truth[:4000])
    probabilities = model.predict_proba(X[4000:])[:, 1]
    bins = (probabilities * 9.999).astype(int)
    assert np.abs(np.bincount(bins, probabilities - truth[4000:])).sum() / 4000 < 0.025


def test_quantiles_cover_their_share_and_never_cross():
    generator = np.random.default_rng(0)
    X = generator.uniform(0, 1, (6000, 2))
    y = X[:, 0] + X[:, 1] * generator.exponential(size=6000)
    model = Regressor(quantiles=(0.95, 0.05, 0.5), **FAST).fit(X[:3000], y[:3000])
    shares = np.mean(y[3000:, None] < model.predict(X[3000:]), axis=0)
    np.testing.assert_allclose(shares, [0.95, 0.05, 0.5], atol=0.03)
    high, low, middle = model.predict(generator.normal(size=(1000, 2)) * 5).T
    assert (low <= middle).all() and (middle <= high).all()


@pytest.mark.slow
def test_a_straight_line_keeps_rising_past_the_training_range():
    x = np.linspace(0, 1, 200)[:, None]
    ends = Regressor(random_state=0).fit(x, 3 * x[:, 0]).predict([[1.0], [1.2], [1.5]])
    np.testing.assert_allclose(ends, [3.0, 3.6, 4.5], atol=0.25)


@pytest.mark.slow
def test_thirty_rows_do_about_as_well_as_ridge_regression():
    errors = []
    for seed in range(6):
        generator = np.random.default_rng(seed)
        X = generator.normal(size=(530, 4))
        y = X @ generator.normal(size=4) + generator.normal(size=530)
        models = Regressor(random_state=seed), RidgeCV()
        errors.append([np.std(m.fit(X[:30], y[:30]).predict(X[30:]) - y[30:]) for m in models])
    ours, theirs = np.mean(errors, axis=0)
    assert ours < 1.05 * theirs


@pytest.mark.parametrize("is_useful", [True, False])
def test_a_column_of_many_rare_categories(is_useful, tmp_path):
    generator = np.random.default_rng(0)
    codes, x = generator.integers(1000, size=5000), generator.normal(size=5000)
    y = x + is_useful * generator.normal(size=1000)[codes] + 0.3 * generator.normal(size=5000)
    table = pd.DataFrame({"x": x, "code": [f"c{code}" for code in codes]})
    model = Regressor(**FAST).fit(table[:4000], y[:4000])
    assert model.score(table[4000:], y[4000:]) > 0.89
    model.save(tmp_path / "model")
    assert (load(tmp_path / "model").predict(table) == model.predict(table)).all()
    assert model.predict(pd.DataFrame({"x": [1.0], "code": ["new"]})) == pytest.approx(1, abs=0.3)


def test_a_run_that_gains_nothing_stops_after_a_cycle():
    X, y = smooth_table()
    model = Regressor(epochs=150, n_members=1, random_state=0)
    with pytest.warns(UserWarning, match="constant"):
        model.fit(X, y, X_val=X, y_val=np.random.default_rng(1).normal(size=len(y)))
    assert model.stop_reason_ == "early_stopping" and len(model.history_) in (30, 70)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_time_limit_holds_for_the_whole_ensemble(n_jobs, monkeypatch):
    ticks = iter(range(10**9))  # a clock that moves a second each time that it is read
    monkeypatch.setattr(choice, "working_clock", lambda: next(ticks))
    model = Regressor(epochs=900, n_members=50, time_limit=300, n_jobs=n_jobs, random_state=0)
    model.fit(*smooth_table())
    assert model.stop_reason_ == "time_limit" and model.settings_["n_members"] <= 2
    assert next(ticks) < 420 and model.score(*smooth_table(seed=1)) > 0.8


@pytest.mark.parametrize("shape", [(40, 5), (5, 40)])
def test_ridge_matches_scikit_learns(shape):
    generator = np.random.default_rng(0)
    X, Y = generator.normal(size=shape), generator.normal(size=(shape[0], 2))
    weights = generator.uniform(0.1, 3, shape[0])
    slopes, intercepts = Ridge(X, Y, weights).solve(0.7)
    theirs = TheirRidge(0.7).fit(X, Y, weights)
    assert_close(slopes, theirs.coef_.T, 1e-10)
    assert_close(intercepts, theirs.intercept_, 1e-10)


@pytest.mark.slow
def test_a_cycle_must_earn_the_next_unless_the_length_is_given():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    y = np.sin(3 * X[:, 0]) + 0.3 * np.random.default_rng(1).normal(size=3000)
    results = []
    for seed in range(4):
        settings = {"n_members": 1, "random_state": seed}
        free = Regressor(**settings).fit(X, y)
        patient = Regressor(epochs=free.settings_["epochs"], **settings).fit(X, y)
        assert free.stop_reason_ == "early_stopping"
        results.append([(len(model.history_), model.scores_["rmse"]) for model in (free, patient)])
    n_epochs, rmse = np.mean(results, axis=0).T
    assert n_epochs[0] < n_epochs[1] and rmse[0] < 1.01 * rmse[1]


@pytest.mark.parametrize(
    ("loss", "n_outputs", "targets", "scores"),
    [
        (CrossEntropy((0.3,)), 3, [0.0], np.log([0.8, 0.1, 0.1])),
        (Logistic((0.2,)), 2, [1.0, -1.0], np.log([9, 1 / 9])),
        (Poisson(), 1, [4.0], np.log([4])),
    ],
)
def test_the_lowest_loss_is_that_of_perfect_scores(loss, n_outputs, targets, scores):
    network = Architecture((1, n_outputs), (), loss.output)
    problem = Problem(
        Reference(network, loss, np.dtype(float)), DataSet(np.zeros((1, 1)), np.array([targets]))
    )
    assert _lowest_loss(problem) == pytest.approx(problem.value(np.r_[0 * scores, scores]))
