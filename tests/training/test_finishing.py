"""Once they are scored, members learn the rows that they held out."""

from unittest.mock import Mock, patch

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.metrics import balanced_accuracy_score

from tightknit import Classifier, Regressor
from tightknit.backends import choice
from tightknit.training.members.run import MemberRun

pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")

FAST = {"preset": "fast", "random_state": 0}


def rugged(n_rows, seed=0, noise=0.0):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (n_rows, 4))
    y = np.sin(4 * X[:, 0] * X[:, 1] + 3 * X[:, 2]) * np.cos(3 * X[:, 3] + 2 * X[:, 0])
    return X, y + noise * random.normal(size=n_rows)


def unfinished(model, *table):
    with patch.object(MemberRun, "finish"):
        return model.fit(*table)


def finishing_calls(model, *table, **arguments):
    with patch.object(MemberRun, "finish", autospec=True) as finish:
        model.fit(*table, **arguments)
    return [(run, rows, rate) for run, _, rows, rate, *_ in (c.args for c in finish.call_args_list)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_the_scores_are_taken_before_finishing(kind):
    X, y = rugged(400, noise=0.1)
    y = y > 0 if kind is Classifier else y
    finished, other = kind(**FAST).fit(X, y), unfinished(kind(**FAST), X, y)
    assert finished.scores_ == other.scores_
    assert np.array_equal(finished.held_out_predictions_, other.held_out_predictions_)
    for new, old in zip(finished._fitted.members, other._fitted.members, strict=True):
        assert not np.array_equal(new.theta, old.theta)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.05, 0.2, 0.6])
@pytest.mark.parametrize("epochs", [1, 30])
def test_every_member_sees_each_row_that_it_held_out(share, epochs):
    model = Regressor(validation_fraction=share, epochs=epochs, **FAST)
    calls = finishing_calls(model, *rugged(503))
    assert len(calls) == model.settings_["n_members"]
    for run, rows, _ in calls:
        assert set(np.flatnonzero(run.held_out)) < set(rows)


def test_finishing_lowers_the_error_where_rows_are_scarce():
    ratios = []
    for seed in range(3):
        table, (X, y) = rugged(600, seed), rugged(4000, 100)
        settings = FAST | {"n_members": 1, "random_state": seed}
        models = Regressor(**settings).fit(*table), unfinished(Regressor(**settings), *table)
        finished, other = (np.std(model.predict(X) - y) for model in models)
        ratios.append(finished / other)
    assert np.mean(ratios) < 0.95


def test_a_noisy_table_is_finished_gently():
    X, y = rugged(600)
    noisy = X[:, 0] + np.random.default_rng(1).normal(size=len(X))
    bold, gentle = (finishing_calls(Regressor(**FAST), X, each)[0][2] for each in (y, noisy))
    assert gentle < bold / 3


def test_a_fit_that_its_callback_stops_is_not_finished():
    stop = Mock(side_effect=StopIteration)
    assert not finishing_calls(Regressor(**FAST), *rugged(300), callback=stop)


@pytest.mark.slow
def test_quantiles_keep_their_coverage_on_few_rows():
    shares = []
    for seed in range(3):
        X, y = make_friedman1(3300, noise=1, random_state=seed)
        model = Regressor(quantiles=(0.05, 0.95), random_state=seed).fit(X[:300], y[:300])
        low, high = model.predict(X[300:]).T
        shares.append(np.mean((low < y[300:]) & (y[300:] < high)))
    assert np.mean(shares) > 0.87


@pytest.mark.slow
def test_a_rare_class_keeps_its_weight():
    gains = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        X = random.normal(size=(6000, 8))
        y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] + 0.3 * random.normal(size=6000) > 2.5
        rows, settings = (X[:1000], y[:1000]), {"class_weight": "balanced", "random_state": seed}
        models = Classifier(**settings).fit(*rows), unfinished(Classifier(**settings), *rows)
        finished, other = (balanced_accuracy_score(y[1000:], m.predict(X[1000:])) for m in models)
        gains.append(finished - other)
    assert np.mean(gains) > -0.01


def test_ctrl_c_while_finishing_keeps_the_model_that_was_scored():
    X, y = rugged(400)
    model, scored = (Classifier(metric="f1", n_jobs=1, **FAST) for _ in range(2))
    finish = MemberRun.finish

    def interrupted(run, *arguments):
        finish(run, *arguments)
        raise KeyboardInterrupt

    with patch.object(MemberRun, "finish", interrupted), pytest.raises(KeyboardInterrupt):
        model.fit(X, y > 0.3)
    unfinished(scored, X, y > 0.3)
    assert model.stop_reason_ == "interrupted" and model.scores_ == scored.scores_
    assert np.array_equal(model.predict_proba(X), scored.predict_proba(X))


def test_a_time_limit_leaves_time_to_finish(monkeypatch):
    ticks = iter(range(10**9))  # a clock that moves a second each time that it is read
    monkeypatch.setattr(choice, "working_clock", lambda: next(ticks))
    model = Regressor(n_members=45, epochs=15, time_limit=1500, n_jobs=1, random_state=0)
    assert len(finishing_calls(model, *rugged(300))) == model.settings_["n_members"] > 5
    assert model.stop_reason_ == "time_limit" and next(ticks) < 1400
