import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cases import PENGUINS, smooth_table

from tightknit import Classifier, Regressor
from tightknit.core.losses import CLASS_LOSSES, REAL_LOSSES
from tightknit.solvers.catalogue import OPTIONS
from tightknit.training.splits.folds import held_out_masks

X, y = smooth_table(600)
X_new, y_new = smooth_table(seed=1)
FAST = {"preset": "fast", "random_state": 0}


@pytest.mark.slow
def test_pandas_polars_and_arrow_give_one_model():
    table = pd.read_csv(PENGUINS)
    labels = table.pop("species")
    arrow = pa.Table.from_pandas(table)
    models = [Classifier(**FAST).fit(t, labels) for t in (table, arrow, pl.from_arrow(arrow))]
    first, *others = (model.predict_proba(table[table.columns[::-1]]) for model in models)
    assert all((first == other).all() for other in others)
    assert models[0].score(table, labels) > 0.98
    with pytest.raises(ValueError, match="lacks the column 'island'"):
        models[0].predict(table.drop(columns="island"))


@pytest.mark.slow
@pytest.mark.parametrize("loss", CLASS_LOSSES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_each_loss_for_classes(loss, n_classes):
    def labels(X):
        return np.array(["a", "b", "c"])[X[:, :n_classes].argmax(axis=1)]

    model = Classifier(loss=loss, **FAST).fit(X, labels(X))
    assert model.score(X_new, labels(X_new)) > 0.93
    assert hasattr(model, "predict_proba") == (loss in ("cross_entropy", "logistic"))


@pytest.mark.slow
@pytest.mark.parametrize("loss", REAL_LOSSES)
def test_each_loss_for_several_real_targets(loss):
    def targets(X, y):
        return np.column_stack([y + 20, 1000 * np.exp(X[:, 3] / 2)])

    model = Regressor(loss=loss, **FAST).fit(X, targets(X, y))
    assert model.predict(X_new).shape == (300, 2)
    assert model.score(X_new, targets(X_new, y_new)) > 0.85


def test_hubers_threshold_is_one_standard_deviation_unless_it_is_given():
    settings = {"loss": "huber", "epochs": 3, "n_members": 1, "precision": "float64"} | FAST
    unset, given = (Regressor(delta=delta, **settings).fit(X, y) for delta in (None, y.std()))
    np.testing.assert_allclose(unset.predict(X_new), given.predict(X_new), atol=1e-9)


def test_several_labels():
    model = Classifier(**FAST).fit(X, X[:, :3] > 0)
    assert (model.predict(X_new) == (X_new[:, :3] > 0)).mean() > 0.96
    assert model.predict_proba(X_new).shape == (300, 3)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["plain", "fast"])
@pytest.mark.parametrize("solver", OPTIONS)
def test_each_solver_learns(solver, preset):
    model = Regressor(preset=preset, solver=solver, hidden=16, random_state=0).fit(X, y)
    assert model.score(X_new, y_new) > 0.9


def test_class_weights_move_the_probabilities():
    labels = np.arange(600) % 4 == 0
    with pytest.warns(UserWarning, match="constant"):
        model = Classifier(class_weight="balanced", **FAST).fit(np.ones((600, 1)), labels)
    assert model.predict_proba([[1.0]])[0, 1] == pytest.approx(0.5, abs=0.03)


def test_history_and_features():
    model = Regressor(preset="plain", hidden=(9, 5), epochs=7, n_members=2, random_state=0)
    model.fit(X, y, X_val=X_new, y_val=y_new)
    assert [(r["member"], r["epoch"]) for r in model.history_][6:8] == [(0, 7), (1, 1)]
    assert model.history_[6]["validation_loss"] < model.history_[0]["validation_loss"]
    assert model.transform(X_new).shape == (300, 10)


def test_the_best_epoch_comes_back():
    model = Regressor(preset="plain", random_state=0)
    with pytest.warns(UserWarning, match="constant"):
        model.fit(X, y, X_val=X, y_val=-y)
    least = min(record["validation_loss"] for record in model.history_)
    assert np.mean((model.predict(X) + y) ** 2) / y.var() == pytest.approx(least, rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_same_seed_gives_the_same_bits(n_jobs):
    first, again, other = (
        Regressor(preset="fast", n_members=3, n_jobs=n_jobs, random_state=seed).fit(X, y).predict(X)
        for seed in (0, 0, 1)
    )
    assert first.tobytes() == again.tobytes() != other.tobytes()


@pytest.mark.parametrize("seed", range(10))
def test_folds_cover_every_row_once_and_keep_groups_whole(seed):
    generator = np.random.default_rng(seed)
    n_rows, n_folds = int(generator.integers(50, 400)), int(generator.integers(2, 9))
    groups = np.unique(generator.integers(40, size=n_rows), return_inverse=True)[1]
    for given in ({"classes": np.arange(n_rows) % 3}, {"groups": groups}):
        masks = held_out_masks(n_rows, 1 / n_folds, generator, **given)
        folds = np.array([next(masks) for _ in range(n_folds)])
        assert (folds.sum(axis=0) == 1).all()
    assert all(not set(groups[fold]) & set(groups[~fold]) for fold in folds)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "fats"}, "Did you mean 'fast'"),
        ({"hidden": (4, 0)}, "each width in hidden"),
        ({"dropout": 1}, "dropout must be"),
        ({"loss": "hinge"}, "for regression, loss"),
        ({"loss": "squared", "quantiles": 0.3}, "quantiles belong"),
        ({"solver": "gd", "batch_size": 8}, "takes no batch_size"),
        ({"time_limit": 0}, "time_limit"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        Regressor(**settings).fit(X, y)
