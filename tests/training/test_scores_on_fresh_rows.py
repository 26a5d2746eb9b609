"""`scores_` says what fresh rows from the same generator get, on noise and on a known signal."""

import warnings

import honesty
import numpy as np
import pytest
from honesty import Family
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tightknit import Classifier, DataWarning, Regressor

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}


def auc_of(model, X, y):
    return roc_auc_score(y, model.predict_proba(X)[:, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [
        *map(Family, ("numbers", "two categories", "rare labels", "pairs", "codes", "text")),
        *map(Family, ("repeated text", "patients", "reviews")),
        Family("two categories", "sparse"),
        Family("two categories", "weights"),
        Family("two categories", "streamed", 6000),
        Family("mixed", "warm start"),
        Family("dates", "time_column"),
    ],
    ids=str,
)
def test_the_quick_part_of_the_sweep(family):
    optimism, is_above, excess_loss, _ = np.moveaxis(honesty.outcomes(family, n_seeds=2), -1, 0)
    assert optimism.mean() <= honesty.MOST_OPTIMISM
    assert excess_loss[0].mean() <= honesty.MOST_EXCESS_LOSS
    assert is_above.sum() <= 2  # Three of eight would happen once in 170 families, at 5% each.


@pytest.mark.slow
@pytest.mark.parametrize(
    "family",
    [
        Family("two categories", rows=1000),
        Family("two categories", "default", 20_000),
        Family("two categories", "streamed", 20_000),
        Family("one category", rows=1000),
        Family("repeated text", rows=3000),
    ],
    ids=str,
)
@pytest.mark.parametrize("has_classes", [True, False])
def test_noise_scores_as_a_constant_and_says_so(family, has_classes):
    random = np.random.default_rng(0)
    X, y, X_fresh, y_fresh = honesty.draw(family, False, has_classes, random)
    model = (Classifier if has_classes else Regressor)(**FAST)
    with pytest.warns(DataWarning, match="constant"):
        scores = honesty.WAYS[family.way](model, X, y, random).scores_
    with warnings.catch_warnings(action="ignore"):  # A few fresh labels are new.
        if has_classes:
            assert scores["auc_low"] < 0.5 < scores["auc_high"]
            assert log_loss(y_fresh, model.predict_proba(X_fresh)) < 1.01 * np.log(2)
        else:
            assert scores["r2_low"] < 0 and model.score(X_fresh, y_fresh) > -0.01


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(40, 25), (40,)])
def test_categories_with_a_signal_deliver_what_they_say_and_match_logistic_regression(sizes):
    results = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        table, effects, _ = honesty.labels(random, 1000, *sizes)
        y = 1 * (0.5 * effects + random.logistic(size=len(table)) > 0)
        trained, fresh = (table[:1000], y[:1000]), (table[1000:], y[1000:])
        model = Classifier(**FAST).fit(*trained)
        with warnings.catch_warnings(action="ignore"):  # of defaults that will change
            logistic = LogisticRegressionCV(Cs=np.logspace(-2, 1, 7), scoring="neg_log_loss")
            peer = make_pipeline(OneHotEncoder(), logistic).fit(*trained)
        results.append([model.scores_["auc"], auc_of(model, *fresh), auc_of(peer, *fresh)])
    said, delivered, of_peer = np.mean(results, axis=0)
    # A member has a fifth fewer rows to learn the labels from, so the scores are a little modest.
    assert said - 0.01 < delivered < said + 0.03 and delivered > of_peer - 0.004


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X.assign(age_days=X.age_days + 30),
        lambda X: X.assign(x=X.x.round(1)),
        lambda X: X.assign(text=X.text.str.upper()),
    ],
    ids=["older", "rounded", "capitalised"],
)
def test_a_warm_start_on_changed_rows_delivers_what_it_says_and_loses_nothing(change):
    random = np.random.default_rng(0)
    table, effects, _ = honesty.texts(random, 3000)
    table = table.assign(x=random.normal(size=len(table)))
    table["age_days"] = random.integers(2000, size=len(table))
    y = 1 * (0.5 * effects + 0.5 * table.x + random.logistic(size=len(table)) > 0).to_numpy()
    model, fresh = Classifier(**FAST).fit(table[:3000], y[:3000]), (change(table[3000:]), y[3000:])
    before = auc_of(model, *fresh)
    model.set_params(warm_start=True).fit(change(table[:3000]), y[:3000])
    assert (after := auc_of(model, *fresh)) > before - 0.002
    assert after - 0.04 < model.scores_["auc"] < after + 0.02


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
@pytest.mark.parametrize("columns", ["numbers", "mixed"])
def test_a_warm_start_on_a_few_new_rows_loses_nothing(columns):
    changes = []
    for seed in range(4):
        X, y, *fresh = honesty.draw(
            Family(columns, rows=2200), True, False, np.random.default_rng(seed)
        )
        model = Regressor(**FAST, warm_start=True).fit(X[:2000], y[:2000])
        before = model.score(*fresh)
        changes.append(model.fit(X[2000:], y[2000:]).score(*fresh) - before)
    assert np.mean(changes) > -0.003


def test_idle_encodings_are_not_magnified():
    """With this seed, some folds shrink a column's encodings 16 times as hard as the model does."""
    outcome = honesty.outcome(Family("rare labels"), has_signal=False, has_classes=True, seed=8)
    assert outcome.excess_loss < honesty.MOST_EXCESS_LOSS
