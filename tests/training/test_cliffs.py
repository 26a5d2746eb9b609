"""One more label, column or row does not lose the signal, and targets keep their meaning."""

import cliffs
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from cliffs import Case
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import Ridge

from tightknit import Files, Regressor
from tightknit.core.ridge import KrylovRidge
from tightknit.files.source import Source
from tightknit.files.survey import Survey
from tightknit.runtime.ranks import ALONE

pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "least"),
    [
        *((Case(rows=9 * n, labels=n), 0.98) for n in (16, 17, 99, 100)),
        (Case(rows=2400, labels=300, classes=50), 0.99),
        (Case(columns=101, shape="clusters"), 0.92),
        (Case(columns=101, shape="sentinel"), 0.96),
        (Case(columns=400, shape="wave"), 0.93),
        (Case(rows=5200, labels=260, offset=2e3, form="sparse"), 0.98),
        (Case(rows=3000, labels=260, shape="wave", form="sparse"), 0.93),
        (Case(rows=20_000, labels=4000, form="stream"), 0.98),
        (Case(rows=300, copies=5, noise=1), 0.93),
        *((Case(words=4, texts=n), 0.97) for n in (21, 150)),
        *((Case(days=n, noise=0.5), 0.9) for n in (260, 290)),
        (Case(weights=3), 0.98),
    ],
    ids=str,
)
def test_the_quick_part_of_the_sweep(case, least):
    linear = cliffs.peer_score(cliffs.linear_model(case), case, 0)
    assert cliffs.our_score("fast", case, 0) >= max(least, linear - cliffs.MARGIN)


@pytest.mark.parametrize("n_weeks", [3, 9, 10])
def test_new_stores_are_learned_from_a_few_weeks(random, n_weeks):
    sizes, stores = (
        random.uniform(2, 20, 45),
        np.r_[np.repeat(range(41), 100), np.repeat(range(41, 45), n_weeks)],
    )

    def rows(stores):
        return pd.DataFrame(
            {"store": [f"s{n}" for n in stores], "heat": random.normal(size=len(stores))}
        )

    model = Regressor(**FAST).fit(
        rows(stores), sizes[stores] * (1 + 0.05 * random.normal(size=len(stores)))
    )
    later = np.repeat(range(41, 45), 20)
    assert np.sqrt(np.mean((model.predict(rows(later)) - sizes[later]) ** 2)) < 0.2 * sizes.std()


def test_years_beside_one_hot_columns_stay_sparse_and_are_learned(random, tmp_path):
    years, codes = random.integers(2000, 2021, 6000), random.integers(300, size=6000)
    X = sparse.hstack([years[:, None], sparse.eye_array(300).tocsr()[codes]]).tocsr()
    y = (years - 2010) / 6 + random.normal(size=300)[codes]
    model = Regressor(**FAST).fit(X[:5000], y[:5000])
    assert model._fitted.encoder.is_sparse and model.score(X[5000:], y[5000:]) > 0.98
    model.to_onnx(tmp_path / "m")
    [exported] = onnxruntime.InferenceSession(tmp_path / "m").run(None, {"X": X[:50].toarray()})
    assert_allclose(exported, model.predict(X[:50]), atol=1e-4)


@pytest.mark.parametrize("others", [[], [0.5, 0.7]])
def test_rounding_noise_is_no_signal(random, others):
    X = np.c_[random.choice([0.3, 0.1 + 0.2, *others], 600), random.normal(size=600)]
    model = Regressor(**FAST).fit(X, X[:, 1] + random.normal(size=600))
    assert np.ptp(model.predict([[0.3000001, 0], [0.2999999, 0], [0.3, 0], [0.1 + 0.2, 0]])) < 1e-4


@pytest.mark.parametrize("n_days", [365, 450, 545])
def test_a_season_is_learned_from_one_year(random, n_days):
    days = np.arange(n_days + 365)
    table = pd.DataFrame({"day": pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")})
    season = np.sin(2 * np.pi * days / 365.25 + 1)
    model = Regressor(**FAST).fit(
        table[:n_days], season[:n_days] + 0.1 * random.normal(size=n_days)
    )
    assert model.score(table[n_days:], season[n_days:]) > 0.9


@pytest.mark.slow
def test_rare_flags_that_a_sample_misses_are_learned(random):
    X = np.c_[random.normal(size=(500_000, 2)), np.zeros((500_000, 10))].astype(np.float32)
    X[random.permutation(500_000)[:50], 2 + np.arange(50) % 10] = 1
    y = X[:, 0] * X[:, 1] + 20 * X[:, 2:].sum(axis=1) + 0.1 * random.normal(size=len(X))
    effects = (
        Regressor(preset="fast", random_state=0).fit(X, y).predict(np.eye(12, dtype=np.float32)[2:])
    )
    assert effects.min() > 10


def test_huber_ignores_a_few_wild_targets(random):
    X = random.normal(size=(3000, 3))
    y = X @ [1, 2, 3] + 0.3 * random.normal(size=3000)
    model = Regressor(**FAST, loss="huber").fit(X[:2000], np.r_[[9999] * 10, y[10:2000]])
    assert model.evaluate(X[2000:], y[2000:])["rmse"] < 0.4


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["plain", "fast"])
def test_amounts_are_never_negative(random, tmp_path, preset):
    X = random.normal(size=(6000, 2))
    y, settings = np.exp(X[:, 0] + 2 * random.normal(size=6000)), FAST | {"preset": preset}
    mean = Regressor(**settings).fit(X[:3000], y[:3000])
    levels = Regressor(**settings, quantiles=(0.05, 0.95)).fit(X[:3000], y[:3000])
    assert_allclose(
        np.mean(y[3000:, None] < levels.predict(X[3000:]), axis=0), [0.05, 0.95], atol=0.02
    )
    assert mean.predict(X[:3000]).mean() == pytest.approx(y[:3000].mean(), rel=0.02)
    for model in (mean, levels):
        predicted = model.predict(X * 2)
        assert predicted.min() >= 0
        model.to_onnx(tmp_path / "m")
        [exported] = onnxruntime.InferenceSession(tmp_path / "m").run(None, {"X": X * 2})
        assert_allclose(exported, predicted, rtol=1e-3, atol=1e-3)


def test_rare_large_claims_belong_in_the_mean(random):
    X, y = random.normal(size=(3000, 3)), np.r_[[1e5] * 14, random.uniform(20, 60, 2986)]
    assert Regressor(**FAST).fit(X, y).predict(X).mean() == pytest.approx(y.mean(), rel=0.01)
    y[:14] = 1e30
    with pytest.warns(UserWarning, match="1e\\+30"):
        assert Regressor(**FAST).fit(X, y).predict(X).mean() == pytest.approx(40, rel=0.05)


@pytest.mark.parametrize("max_memory", [None, "1GB"])
def test_poisson_totals_match(random, run, monkeypatch, max_memory):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", 2000)
    table = pd.DataFrame(random.normal(size=(8000, 4))).add_prefix("x")
    table.assign(y=(y := random.poisson(0.2 * np.exp(table.x0 / 2)))).to_csv("t.csv", index=False)
    model = Regressor(**FAST, loss="poisson").fit(Files("t.csv", max_memory=max_memory), "y")
    assert model.predict(table).sum() == pytest.approx(y.sum(), rel=1e-3)
    with pytest.warns(UserWarning, match=r"looks like counts.*loss='poisson'"):
        Survey(Source.of(Files("t.csv")), ["y"], None, ALONE)


def test_a_network_that_the_user_shaped_is_that_network(random):
    X = random.normal(size=(1000, 10))
    assert Regressor(hidden=(1,), random_state=0).fit(X, X).score(X, X) < 0.25


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_iterative_ridge_is_the_exact_one(random, form):
    X = random.normal(size=(600, 120)) * (random.random((600, 120)) < 0.3)
    Y, weights = X[:, :2] + random.normal(size=(600, 2)) + 5, random.integers(3, size=600) * 1.0
    expected = Ridge(alpha=10).fit(X, Y, weights).predict(X)
    assert_allclose(KrylovRidge(form(X), Y, weights).predict(X, 10), expected, atol=1e-3)


def test_years_that_under_half_the_rows_have_are_learned_in_a_sparse_matrix(random):
    years = random.integers(2000, 2021, 5000) * (random.random(5000) < 0.45)
    X = sparse.hstack(
        [years[:, None], sparse.eye_array(300).tocsr()[random.integers(300, size=5000)]]
    ).tocsr()
    y = np.where(years, (years - 2010) / 6, 0)
    assert Regressor(**FAST).fit(X[:4000], y[:4000]).score(X[4000:], y[4000:]) > 0.95
