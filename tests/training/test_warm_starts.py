"""partial_fit after fit, and a warm start on next month's table."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score, roc_auc_score

from tightknit import Classifier, DataWarning, Regressor, load

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}
EFFECTS = np.random.default_rng(9).normal(size=200)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def month(random, n_rows, n_shops=100, n_colours=3):
    shops, colours = random.integers(n_shops, size=n_rows), random.integers(n_colours, size=n_rows)
    table = pd.DataFrame(random.normal(size=(n_rows, 6))).add_prefix("x")
    table = table.assign(shop=[f"s{n}" for n in shops], colour=[f"c{n}" for n in colours])
    return table, (
        table.x0 * table.x1 + EFFECTS[shops] + colours + 0.5 * random.normal(size=n_rows)
    ).to_numpy()


@pytest.mark.slow
def test_partial_fit_keeps_the_blend(random):
    X = random.normal(size=(1400, 30))
    y = X.sum(axis=1) + 0.1 * random.normal(size=1400)
    model = Regressor(**FAST).fit(X[:300], y[:300])
    before = model.evaluate(X[400:], y[400:])["rmse"]
    assert (
        model.partial_fit(X[300:400], y[300:400]).evaluate(X[400:], y[400:])["rmse"] < 1.1 * before
    )
    for _ in range(300):  # and still follows a change
        model.partial_fit(X[:400], y[:400] + 3 * X[:400, 0] + 2)
    assert model.score(X[400:], y[400:] + 3 * X[400:, 0] + 2) > 0.95


def test_partial_fit_neither_caps_nor_spoils_probabilities(random):
    X = random.normal(size=(6000, 10))
    y = random.random(6000) < expit(3 * X[:, 0] + 2 * X[:, 1] * X[:, 2])
    model = Classifier(**FAST).fit(X[:2000], y[:2000])
    before = roc_auc_score(y[2000:], model.predict_proba(X[2000:])[:, 1])
    for _ in range(20):
        model.partial_fit(X[:2000], y[:2000])
    after = model.predict_proba(X[2000:])[:, 1]
    assert after.max() > 0.99 and roc_auc_score(y[2000:], after) > before - 0.005


@pytest.mark.parametrize("column", ["c", "t", "day"])
def test_partial_fit_names_the_column_that_it_cannot_follow(column):
    t = np.arange(200) * 1.5
    columns = {
        "c": np.array(list("abcd"))[np.arange(200) // 50],
        "t": t,
        "day": pd.to_datetime(t, unit="D"),
    }
    table = pd.DataFrame(columns)[[column]]
    model = Regressor(**FAST).partial_fit(table[:100], t[:100])
    with pytest.warns(DataWarning, match=f"Column '{column}'.*cannot follow"):
        model.partial_fit(table[100:], t[100:])


def test_a_warm_start_keeps_what_was_learned_and_takes_in_new_labels(random):
    old, new, later = month(random, 6000), month(random, 800, 120, 4), month(random, 4000, 120, 4)
    warm = Regressor(**FAST, warm_start=True).fit(*old)
    with pytest.warns(DataWarning, match="unseen"):
        stale = warm.score(*later)
    cold = Regressor(**FAST).fit(*new).score(*later)
    assert warm.fit(*new).score(*later) > max(stale + 0.1, cold + 0.02)
    with pytest.raises(ValueError, match="warm_start cannot change hidden"):
        warm.set_params(hidden=7).fit(*new)


@pytest.mark.slow
def test_a_warm_start_on_overlapping_rows_scores_honestly(random, run):
    X = pd.DataFrame(random.normal(size=(1200, 10))).add_prefix("x")
    y = random.integers(2, size=1200)
    Classifier(**FAST, validation_fraction=0, epochs=300, dropout=0).fit(X[:600], y[:600]).save(
        "old"
    )
    assert load("old").score(X[:600], y[:600]) > 0.95
    X.assign(y=y).to_csv("t.csv", index=False), X.assign(y=y)[:600].to_csv("same.csv", index=False)
    flags = "--start-from", "old", "--validation-fraction", "0.2", "--epochs", "15"
    run("train", "t.csv", *flags, "-o", "new")
    assert load("new").scores_["accuracy"] < 0.6 and not load("new").warm_start
    run("train", "same.csv", *flags, "-o", "same")
    assert load("same").scores_["accuracy"] < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("n_before", [2, 3])
def test_a_warm_start_takes_in_a_new_class(random, n_before):
    def rows(n_rows, n_classes):
        y = random.integers(n_classes, size=n_rows)
        return 3 * np.eye(4)[y] + random.normal(size=(n_rows, 4)), np.array(["d", "b", "c", "a"])[y]

    model = Classifier(**FAST, warm_start=True).fit(*rows(1000, n_before)).fit(*rows(400, 4))
    assert model.classes_.tolist() == list("abcd") and model.score(*rows(1000, 4)) > 0.92


@pytest.mark.slow
def test_a_warm_start_learns_a_column_that_was_constant_and_new_gaps(random):
    def rows(is_later):
        x, z = random.normal(size=(2, 800))
        promo, is_gap = is_later * (random.random((2, 800)) < 0.5)
        return np.c_[x, promo, np.where(is_gap, np.nan, z)], x + 5 * promo + 3 * is_gap

    model = Regressor(**FAST, warm_start=True).fit(*rows(False)).fit(*rows(True))
    assert model.score(*rows(True)) > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(("n_labels", "n_classes"), [(10, 5), (100, 6)])
def test_a_warm_start_keeps_the_effects_of_absent_labels(random, n_labels, n_classes):
    def rows(codes):
        table = pd.DataFrame(
            {"c": [f"v{code}" for code in codes], "x": random.normal(size=len(codes))}
        )
        return table, np.where(codes < 300, codes % 5, 5)

    old, new = (
        np.arange(2400) % 300,
        np.r_[np.arange(800) % n_labels, [300] * 80 * (n_classes > 5)].astype(int),
    )
    model = Classifier(**FAST, warm_start=True, known_entities=True)
    assert model.fit(*rows(old)).fit(*rows(new)).score(*rows(old)) > 0.97


@pytest.mark.slow
def test_a_warm_start_holds_out_new_groups(random):
    model = Regressor(**FAST, warm_start=True).fit(*month(random, 1200))
    assert model.fit(*month(random, 1200), groups=np.arange(1200) // 30).scores_["rows"] > 300


@pytest.mark.slow
@pytest.mark.parametrize("quantiles", [None, 0.5])
def test_a_floor_goes_once_a_target_is_negative(random, quantiles):
    X = random.normal(size=(800, 3))
    settings = FAST | {"quantiles": quantiles, "warm_start": True}
    first, second = (Regressor(**settings).fit(X[:400], np.exp(X[:400, 0])) for _ in range(2))
    y = np.exp(X[:, 0]) - 2
    assert first.fit(X[400:], y[400:]).predict(X).min() < -1
    for _ in range(60):
        second.partial_fit(X, y)
    assert second.predict(X).min() < -0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "change"),
    [
        ({}, {"loss": "poisson"}),
        ({}, {"output": "exp"}),
        ({"loss": "poisson"}, {"loss": "squared"}),
        ({"delta": 1.0}, {"loss": "squared", "delta": None}),
        ({"epochs": 2}, {"solver": "lbfgs", "epochs": 30}),
        ({"epochs": 2, "hidden": 8, "solver": "sgd"}, {"solver": "newton", "epochs": 30}),
        ({"epochs": 2, "hidden": 8, "solver": "sgd"}, {"solver": "lm", "epochs": 30}),
    ],
    ids=str,
)
def test_a_warm_start_may_change_the_loss_or_the_solver(before, change):
    def rows(seed):
        X = (generator := np.random.default_rng(seed)).normal(size=(1500, 2))
        return X, 5 * np.exp(X[:, 0] / 2) + generator.uniform(size=1500)

    model = Regressor(preset="fast", n_jobs=1, random_state=0, **before).fit(*rows(0))
    assert model.set_params(warm_start=True, **change).fit(*rows(1)).score(*rows(2)) > 0.96


def test_partial_fit_records_what_it_warned_of_in_reading():
    X = np.random.default_rng(0).normal(size=(50, 2))
    with pytest.warns(DataWarning, match="Left out 1 row"):
        model = Regressor(missing=[-999]).partial_fit(X, np.r_[-999, X[1:, 0]])
    assert any("Left out 1 row" in said for said in model.describe()["warnings"])


@pytest.mark.slow
@pytest.mark.parametrize("is_distilled", [False, True])
@pytest.mark.parametrize("rows", [slice(3000), slice(3000, 3300)], ids=["same", "a few new"])
def test_a_warm_start_keeps_a_good_threshold(random, is_distilled, rows):
    X = random.normal(size=(13_000, 4))
    y, fresh = random.random(len(X)) < expit(1.2 * X[:, 0] - 3), slice(3300, None)
    model = Classifier(**FAST, metric="f1").fit(X[:3000], y[:3000])
    model = model.distill(X[:3000]) if is_distilled else model
    before = f1_score(y[fresh], model.predict(X[fresh]))
    model.set_params(warm_start=True).fit(X[rows], y[rows])
    assert model.threshold_ < 0.3 and f1_score(y[fresh], model.predict(X[fresh])) > before - 0.01


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
@pytest.mark.parametrize(("n_rows", "change"), [(5, {}), (15, {}), (40, {"loss": "absolute"})])
def test_a_handful_of_rows_cannot_wreck_a_model(random, n_rows, change):
    model, later = Regressor(**FAST, warm_start=True).fit(*month(random, 2000)), month(random, 2000)
    for _ in range(5):
        warm = copy.deepcopy(model).set_params(**change).fit(*month(random, n_rows))
        assert warm.score(*later) > model.score(*later) - 0.01
