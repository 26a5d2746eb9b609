"""Once they are scored, members learn the rows that they held out."""

from unittest.mock import Mock, patch

import numpy as np
import pytest

from tightknit import Classifier, Regressor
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


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_the_scores_are_taken_before_finishing(kind):
    X, y = rugged(400, noise=0.1)
    y = y > 0 if kind is Classifier else y
    finished, other = kind(**FAST).fit(X, y), unfinished(kind(**FAST), X, y)
    assert finished.scores_ == other.scores_
    assert np.array_equal(finished.held_out_predictions_, other.held_out_predictions_)
    for new, old in zip(finished._fitted.members, other._fitted.members, strict=True):
        assert not np.array_equal(new.theta, old.theta)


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
