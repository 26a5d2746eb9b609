"""The real Optuna tunes and prunes fits, with the search space and the callback of the manual."""

import threading

import numpy as np
import optuna
import pytest
from lifetimes import lifetimes
from optuna.trial import TrialState
from tuning import from_the_manual

from tightknit import Classifier, Regressor, SurvivalRegressor

MANUAL = from_the_manual()
X = np.random.default_rng(0).normal(size=(300, 4))
Y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]
pytestmark = pytest.mark.filterwarnings("ignore")


def regressor(**settings):
    return Regressor(**{"preset": "fast", "n_members": 3, "random_state": 0} | settings)


@pytest.mark.parametrize(
    ("kind", "data"),
    [(Regressor, (X, Y)), (Classifier, (X, Y > 0)), (SurvivalRegressor, lifetimes(300))],
)
def test_the_search_space_and_the_callback_suit_each_task(kind, data):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    trial = study.ask()
    model = kind(preset="fast", epochs=4, random_state=0, **MANUAL.suggest_settings(trial))
    model.fit(*data, callback=MANUAL.pruning_callback(trial))
    assert trial.params.items() <= model.settings_.items()
    losses = [entry["validation_loss"] for entry in model.history_ if entry["member"] == 0]
    assert study.trials[0].intermediate_values == dict(enumerate(np.minimum.accumulate(losses), 1))


def test_what_is_reported_does_not_depend_on_how_members_take_turns():
    study = optuna.create_study(pruner=optuna.pruners.NopPruner())
    for n_jobs in 1, 2, 3:
        regressor(n_jobs=n_jobs).fit(X, Y, callback=MANUAL.pruning_callback(study.ask()))
    first, *others = (trial.intermediate_values for trial in study.trials)
    assert others == [pytest.approx(first, rel=1e-4)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_poor_trial_is_pruned_and_the_search_goes_on(n_jobs):
    def objective(trial):
        model = regressor(n_jobs=n_jobs, **MANUAL.suggest_settings(trial))
        return model.fit(X, Y, callback=MANUAL.pruning_callback(trial)).scores_["rmse"]

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(1, n_warmup_steps=14))
    for rate in 5e-3, 1e-3, 5e-3:
        study.enqueue_trial({"learning_rate": rate, "weight_decay": 0.3, "dropout": 0.0})
    study.optimize(objective, n_trials=3)
    good, poor, again = study.trials
    assert (poor.state, poor.last_step) == (TrialState.PRUNED, 14)
    assert (again.state, again.value) == (TrialState.COMPLETE, good.value)


def test_pruning_stops_every_member_and_keeps_the_earlier_model():
    model = regressor(epochs=2, n_jobs=3).fit(X, Y)
    expected, threads, calls = model.predict(X), set(), []

    def prune_once_all_have_begun(entry):
        calls.append(len(threads))
        threads.add(threading.current_thread())
        if len(threads) == 3:
            raise optuna.TrialPruned

    model.set_params(epochs=1_000_000, schedule="constant")
    with pytest.raises(optuna.TrialPruned):
        model.fit(X, Y, callback=prune_once_all_have_begun)
    for thread in threads:
        thread.join(60)
        assert not thread.is_alive()
    assert 3 not in calls
    assert (model.predict(X) == expected).all()
