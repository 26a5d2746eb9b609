"""With a time column, a model is judged and calibrated on the latest rows, and trains on them."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss

import tightknit
from tightknit import Classifier, Files, Regressor

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1, "time_column": "when"}


def drifting(seed=0):
    """400 days, each with its luck, over which the slope on x turns. The last 80 are the test."""
    random = np.random.default_rng(seed)
    days, x = random.integers(400, size=5000), random.normal(size=5000)
    X = pd.DataFrame({"when": pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D"), "x": x})
    y = x * (3 - days / 100) + 0.3 * random.normal(size=400)[days] + 0.3 * random.normal(size=5000)
    return X[days < 320], y[days < 320], X[days >= 320], y[days >= 320]


def test_scores_are_of_the_latest_rows():
    X, y, X_later, y_later = drifting()
    model = Regressor(**FAST).fit(X, y, assess=True)
    at_random = Regressor(**FAST | {"time_column": None}).fit(X, y)
    assert model.scores_["rows"] == np.sum(X.when > X.when.quantile(0.8, "lower"))
    assert model.scores_["rmse"] > 1.5 * at_random.scores_["rmse"]
    assert model.scores_["rmse"] == pytest.approx(
        model.evaluate(X_later, y_later)["rmse"], rel=0.35
    )
    assert model.baseline_scores_["linear"]["rows"] == model.scores_["rows"]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["plain", "fast"])
def test_the_newest_rows_are_trained_on(preset):
    X, y, *_ = drifting()
    is_newest = (X.when > X.when.quantile(0.97)).to_numpy()
    X = X.assign(product=np.where(is_newest & (np.arange(len(X)) % 2 == 0), "new", "old"))
    model = Regressor(**FAST | {"preset": preset}).fit(X, y + 10 * (X["product"] == "new"))
    rows = X[X["product"] == "new"]
    assert np.mean(model.predict(rows) - model.predict(rows.assign(product="old"))) > 4


@pytest.mark.slow
def test_intervals_cover_later_rows():
    def coverage(seed, **settings):
        X, y, X_later, y_later = drifting(seed)
        model = Regressor(quantiles=(0.05, 0.95), **FAST | settings).fit(X, y)
        low, high = model.predict(X_later).T
        return np.mean((low <= y_later) & (y_later <= high))

    # The luck of 80 days moves one table's coverage by several points.
    assert np.mean([coverage(seed, time_column=None) for seed in range(3)]) < 0.8
    assert 0.86 < np.mean([coverage(seed) for seed in range(3)]) < 0.94


def test_probabilities_are_softened_for_later_rows():
    X, y, X_later, y_later = drifting()
    models = [Classifier(**FAST | {"time_column": name}).fit(X, y > 0) for name in ("when", None)]
    timed, _ = (log_loss(y_later > 0, model.predict_proba(X_later)) for model in models)
    assert timed < 1.0 and models[0]._fitted.readout.gain < models[1]._fitted.readout.gain


def test_the_trend_stays_level_and_half_the_members_do_without_it():
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=2000), random.uniform(0, 10, 2000)]
    model = Regressor(**FAST | {"time_column": 1}).fit(X, X[:, 0] + X[:, 1] / 5)
    assert_array_equal(model.predict([[0.0, 11.0]]), model.predict([[0.0, 12.0]]))
    features = model._fitted.encoder.transform(model._fitted.reader.read([[0, 1], [0, 9]]), "f4")
    heeds = [np.ptp(f(features)) > 0 for f in model._fitted.predictors("scores", model._hardware)]
    assert heeds == [True, False]


def test_dates_that_stand_for_none_do_not_bend_the_trend():
    hours = np.arange(3000)
    X = pd.DataFrame({"when": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")})
    y = hours / 500 + 0.3 * np.random.default_rng(0).normal(size=3000)
    X.loc[:2700:60, "when"] = pd.Timestamp("1970-01-01")
    assert Regressor(**FAST).fit(X[:2700], y[:2700]).evaluate(X[2701:], y[2701:])["rmse"] < 0.8


def test_with_groups_only_new_ones_are_scored():
    X, y, *_ = drifting()
    is_latest = (X.when > X.when.quantile(0.95)).to_numpy()
    groups = np.arange(len(X)) % 50
    assert (
        Regressor(**FAST).fit(X, y, groups=groups + 50 * is_latest).scores_["rows"]
        == is_latest.sum()
    )
    with pytest.warns(tightknit.DataWarning, match="too few later rows of new groups"):
        Regressor(**FAST).fit(X, y, groups=groups)


@pytest.mark.slow
def test_it_works_on_streams_and_resumes(run, monkeypatch):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", 1000)
    X, y, *_ = drifting()
    X.assign(y=y).sort_values("when").to_csv("t.csv", index=False)
    flags = "--target", "y", "--preset", "fast", "--max-memory", "1GB"
    assert "give --time-column when" in run("train", "t.csv", *flags, "-o", "a").err
    flags += "--time-column", "WHEN", "--checkpoint", "c", "--report", "r.html"
    assert "Warning" not in run("train", "t.csv", *flags, "-o", "a").err
    assert "resuming" in run("train", "t.csv", *flags, "-o", "b").err
    first, second = map(tightknit.load, "ab")
    assert_array_equal(first.predict(Files("t.csv")), second.predict(Files("t.csv")))
    assert first.scores_["rows"] == pytest.approx(200, abs=30)


def test_a_warm_start_follows_the_next_rows():
    X, y, X_later, y_later = drifting()
    Regressor(**FAST).fit(X, y).save(file := io.BytesIO())
    model = tightknit.load(io.BytesIO(file.getvalue())).set_params(warm_start=True)
    before = model.score(X_later, y_later)
    assert model.fit(X_later, y_later).score(X_later, y_later) > before + 0.3
    assert model.scores_["rows"] < len(X_later) / 4


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
@pytest.mark.parametrize("n_times", [1, 2, 4, 5])
@pytest.mark.parametrize(
    "settings", [{}, {"validation_fraction": 0}, {"validation_fraction": 0, "epochs": 30}]
)
def test_few_times_are_enough(n_times, settings):
    x = np.random.default_rng(0).normal(size=200)
    X = pd.DataFrame({"when": 2000 + np.arange(200) % n_times, "x": x})
    assert Regressor(**FAST | settings).fit(X, x).score(X, x) > 0.9


@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
def test_mistakes_are_named():
    X, y, *_ = drifting()
    gap = X.reset_index(drop=True).assign(when=lambda t: t.when.mask(t.index == 7))
    for table, words in [
        (X.rename(columns={"when": "whence"}), "names no feature. Did you mean 'whence'"),
        (X.assign(when=np.where(X.x > 0, "a", "b")), "needs dates or numbers"),
        (X.assign(when=[f"day {i}" for i in range(len(X))]), "left out .identifiers."),
        (gap, "row 7.*every row needs a time"),
    ]:
        with pytest.raises(ValueError, match=words):
            Regressor(**FAST).fit(table, y)
    with pytest.raises(ValueError, match=r"left out .row numbers."):
        Regressor(**FAST | {"time_column": "position"}).fit(X.assign(position=range(len(X))), y)
