"""Inputs on which scikit-learn's MLP goes wrong, each with the right result."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from cases import assert_close, smooth_table
from sklearn.metrics import roc_auc_score

from tightknit import Classifier, DataWarning, Regressor
from tightknit.solvers.minibatch import MiniBatchRun

pytestmark = pytest.mark.filterwarnings("error")
X, y = smooth_table()
X_new, y_new = smooth_table(seed=1)
presets = pytest.mark.parametrize("preset", ["plain", "fast"])


@pytest.mark.slow
@presets
@pytest.mark.parametrize("unit", [1e-4, 1e9, 1e-200])
def test_the_fit_is_the_same_in_any_units(unit, preset):
    def restated(X):
        return np.column_stack([X * [1e6, 1e-6, 1, 1] + [0, 0, 1e5, 0], np.full(len(X), 2024)])

    usual = Regressor(preset=preset, random_state=0).fit(X, y)
    other = Regressor(preset=preset, random_state=0).fit(restated(X), y * unit)
    assert usual.score(X_new, y_new) > 0.95
    assert np.std(other.predict(restated(X_new)) / unit - usual.predict(X_new)) < 0.1 * y.std()


@pytest.mark.slow
@presets
def test_one_huge_cell_barely_moves_the_fit(preset):
    spoiled = X.copy()
    spoiled[7, 0] = 1e30
    assert Regressor(preset=preset, random_state=0).fit(spoiled, y).score(X_new, y_new) > 0.95
    with pytest.warns(UserWarning, match="row 7"):
        model = Regressor(preset=preset, random_state=0).fit(
            X, np.where(spoiled == X, 1, 1e30)[:, 0] * y
        )
    assert model.score(X_new, y_new) > 0.9


@presets
def test_rare_positives_are_ranked_well(preset):
    threshold = np.quantile(y, 0.95)
    model = Classifier(preset=preset, random_state=0).fit(X, y > threshold)
    assert roc_auc_score(y_new > threshold, model.predict_proba(X_new)[:, 1]) > 0.97


def test_a_step_size_that_diverges_is_named_and_the_old_model_stays():
    model = Regressor(preset="plain", random_state=0).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=r"epoch 1\. Lower learning_rate"):
        model.set_params(solver="sgd", learning_rate=100.0).fit(X[:, :2], y)
    assert (model.predict(X) == before).all() and model.n_features_in_ == 4


@pytest.mark.parametrize("n_epochs", [0, 30])
def test_ctrl_c_keeps_the_best_weights_and_is_raised_again(n_epochs, monkeypatch):
    model = Regressor(preset="plain", random_state=0).fit(X, -y)
    step = MiniBatchRun.step

    def interrupted(run, *arguments):
        if run.n_epochs == n_epochs:
            raise KeyboardInterrupt
        return step(run, *arguments)

    monkeypatch.setattr(MiniBatchRun, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.score(X, y if n_epochs else -y) > 0.9
    assert (model.stop_reason_ == "interrupted") == bool(n_epochs)


@pytest.mark.slow
@presets
def test_a_row_of_weight_zero_is_absent(preset):
    weights = np.arange(len(X)) % 3 * 1.0
    kept = weights > 0
    with_zeros = Regressor(preset=preset, random_state=0).fit(X, np.where(kept, y, 1e9), weights)
    without = Regressor(preset=preset, random_state=0).fit(X[kept], y[kept], weights[kept])
    assert (with_zeros.predict(X) == without.predict(X)).all()
    with pytest.raises(ValueError, match="row 0, but a weight cannot be negative"):
        Regressor().fit(X, y, weights - 1)


@pytest.mark.parametrize("seed", range(5))
def test_a_class_with_one_row_stays_in_training(seed):
    features, labels = np.vstack([X, [0, 0, 0, 9]]), np.append(X[:, 0] > 0, 2)
    model = Classifier(preset="plain", validation_fraction=0.5, random_state=seed)
    with pytest.warns(DataWarning, match="Column 0 alone"):
        model.fit(features, labels)
    assert model.predict_proba(features[-1:])[0, 2] > 0.2


def test_partial_fit_carries_its_state_on_and_applies_or_refuses_a_change():
    settings = {"preset": "plain", "learning_rate": 2e-3, "random_state": 0}
    pieces = Regressor(**settings)
    for _ in range(20):
        pieces.partial_fit(X, y)
    whole = Regressor(epochs=20, schedule="constant", validation_fraction=0, **settings).fit(X, y)
    assert_close(pieces.predict(X), whole.predict(X), 1e-6)
    assert [record["epoch"] for record in pieces.history_] == list(range(1, 21))
    pieces.set_params(learning_rate=1e-12).partial_fit(X, -y)
    assert_close(pieces.predict(X), whole.predict(X), 1e-5)
    with pytest.raises(ValueError, match="cannot change hidden"):
        pieces.set_params(hidden=3).partial_fit(X, y)


def test_batches_are_of_even_size():
    def score(n_rows):
        model = Regressor(preset="plain", batch_size=200, validation_fraction=0, random_state=0)
        return model.fit(X[:n_rows], y[:n_rows]).score(X_new, y_new)

    assert score(201) > score(200) - 0.01


def test_a_penalty_means_the_same_at_any_batch_size():
    def slopes(batch_size, epochs):
        settings = {"hidden": (), "C": 2e-3, "validation_fraction": 0, "learning_rate": 0.02}
        model = Regressor(preset="plain", batch_size=batch_size, epochs=epochs, **settings)
        return model.set_params(random_state=0).fit(X, y).predict(np.eye(4))

    assert_close(slopes(5, 100), slopes(300, 1000), 0.02)
    assert slopes(300, 1000)[0] < 1.5


@pytest.mark.parametrize(
    ("model", "targets", "message"),
    [
        (Regressor(loss="poisson"), [1, 2, -3, 4], "-3.0 in row 2"),
        (Regressor(), [1, np.inf, 3, 4], "inf in row 1"),
        (Classifier(), [1, 0, np.nan, 1], "NaN in row 2"),
        (Classifier(), ["a", np.nan, "b", "a"], "NaN in row 1"),
        (Classifier(), pd.Series(["a", "b", "a", None]), "row 3"),
    ],
)
def test_a_bad_target_is_named_by_its_row(model, targets, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X[:4], targets)


@presets
def test_text_dates_and_gaps_just_work(preset):
    generator = np.random.default_rng(0)
    days, gaps = generator.integers(700, size=600), generator.random(600) < 0.3
    table = pd.DataFrame(
        {
            "colour": generator.choice(["red", "green", None], 600),
            "day": [dt.date(2020, 1, 6) + dt.timedelta(int(day)) for day in days],
            "size": np.where(gaps, np.nan, generator.normal(size=600)),
            "flag": generator.random(600) < 0.5,
        }
    )
    target = (table.colour == "red") * 1.0 + (days % 7 >= 5) + gaps + table.flag + days / 700
    with pytest.warns(DataWarning, match="drifts with column .day."):
        model = Regressor(preset=preset, random_state=0).fit(table[:500], target[:500])
    assert model.score(table[500:], target[500:]) > 0.95


@pytest.mark.parametrize("n_classes", [2, 3])
def test_log_probabilities_are_finite(n_classes):
    model = Classifier(preset="plain", hidden=(), learning_rate=30.0, random_state=0)
    model.set_params(weight_decay=0, validation_fraction=0)
    model.fit(X, X[:, :n_classes].argmax(axis=1))
    with pytest.warns(UserWarning, match="outside the training range"):
        logs = model.predict_log_proba(X * 100)
    assert np.isfinite(logs).all() and logs.min() < -100


@pytest.mark.slow
@presets
@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_a_model_no_better_than_a_constant_warns(kind, preset):
    """One that was lucky on its held-out rows gets the milder of the two warnings."""
    verdicts = []
    for seed in range(5):
        with pytest.warns(UserWarning, match="a constant prediction") as caught:
            kind(preset=preset, random_state=seed).fit(X, y_new > 0)
        verdicts.append("no better than a constant" in str(caught[0].message))
    assert sum(verdicts) >= 3


def test_a_fit_that_holds_out_no_rows_does_not_speak_of_them():
    model = Regressor(preset="plain", validation_fraction=0, epochs=1, learning_rate=1e-6)
    with pytest.warns(UserWarning, match="a constant prediction") as caught:
        model.set_params(random_state=0).fit(X[:12], y_new[:12])
    assert not any("held-out" in str(warning.message) for warning in caught)
