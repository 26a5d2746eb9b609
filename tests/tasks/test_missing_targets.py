"""With several targets, NaN adds nothing to the loss, its derivatives or the scores."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from tightknit import Classifier, DataWarning, Files, Regressor

FAST = {"preset": "fast", "random_state": 0}


def table(n_rows=900, seed=0, share=0.4):
    """Return features, three targets, and the same targets with gaps, but never all three."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    means = np.c_[5 + X[:, 0] + X[:, 1], 100 + 10 * np.abs(X[:, 2]), 9 + X[:, 3] - X[:, 0]]
    y = means + random.normal(size=means.shape) * [0.3, 2, 0.3]
    is_missing = random.random(y.shape) < share
    is_missing[np.arange(n_rows), random.integers(3, size=n_rows)] = False
    return X, y, np.where(is_missing, np.nan, y)


def as_labels(y):
    return np.where(np.isnan(y), np.nan, y > [5.8, 108, 9])


def by_target(metric, y, predicted, weights):
    known = (~np.isnan(y)).T
    scores = [
        metric(y[k, j], predicted[k, j], sample_weight=weights[k]) for j, k in enumerate(known)
    ]
    return np.mean(scores)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preset": "plain"},
        {"preset": "default", "metric": "mae"},
        {"loss": "huber"},
        {"loss": "poisson"},
        {"loss": "gamma"},
        {"loss": "(z - y) ** 2"},
        {"solver": "lbfgs", "hidden": (16,)},
        {"solver": "newton", "hidden": (16,), "epochs": 30},
        {"solver": "lm", "hidden": (8,), "epochs": 40},
        {"preset": "smooth", "n_members": 1, "hidden": (6,), "epochs": 40},
        {"monotone": {1: 1}},
        {"validation_fraction": 0},
        {"time_column": 3},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
def test_gaps_do_not_pull_the_predictions(settings):
    (X, _, y), (fresh, truth, _) = table(), table(2000, 1)
    model = Regressor(**FAST | settings).fit(X, y, assess=True)
    predicted, spread = model.predict(fresh, return_std=True)
    assert metrics.r2_score(truth, predicted, multioutput="raw_values").min() > 0.8
    assert np.abs((predicted - truth).mean(axis=0) / truth.std(axis=0)).max() < 0.06
    assert 0.5 < np.std((predicted - truth) / spread) < 1.5
    for scores in filter(None, [model.scores_, *model.baseline_scores_.values()]):
        assert np.isfinite(list(scores.values())).all()


def test_quantiles_cover_each_target():
    (X, _, y), (fresh, truth, _) = table(2000), table(4000, 1)
    model = Regressor(quantiles=(0.1, 0.9), **FAST).fit(X, y)
    low, high = model.predict(fresh).transpose(2, 0, 1)
    assert np.mean((low < truth) & (truth < high), axis=0) == pytest.approx(0.8, abs=0.06)


def test_real_scores_are_scikit_learns_on_the_known_cells():
    (X, _, y), weights = table(400, 1), np.random.default_rng(0).random(400)
    model = Regressor(loss="poisson", **FAST).fit(*table()[::2])
    found, predicted = model.evaluate(X, y, weights), model.predict(X)
    theirs = {"mae": metrics.mean_absolute_error, "r2": metrics.r2_score}
    for name, metric in (theirs | {"deviance": metrics.mean_poisson_deviance}).items():
        assert found[name] == pytest.approx(by_target(metric, y, predicted, weights))
    squared = by_target(metrics.mean_squared_error, y, predicted, weights)
    assert found["rmse"] == pytest.approx(squared**0.5)
    assert model.score(X, y, weights) == pytest.approx(found["r2"])
    # A target that these rows lack is left out.
    rows = ~np.isnan(y[:, 0])
    alone = model.evaluate(X[rows], y[rows] * [1, np.nan, np.nan])
    assert alone["mae"] == pytest.approx(np.abs(y - predicted)[rows, 0].mean())


@pytest.mark.slow
def test_label_scores_are_scikit_learns_on_the_known_cells(tmp_path):
    (X, whole, y), weights = table(600, 1), np.random.default_rng(0).random(600)
    train, _, gappy = table(1500)
    model, y = Classifier(**FAST).fit(train, as_labels(gappy), assess=True), as_labels(y)
    found, called, chances = model.evaluate(X, y, weights), model.predict(X), model.predict_proba(X)
    assert chances.mean(axis=0) == pytest.approx(as_labels(whole).mean(axis=0), abs=0.03)
    for name, metric, predicted in [
        ("label_accuracy", metrics.accuracy_score, called),
        ("f1", metrics.f1_score, called),
        ("precision", metrics.precision_score, called),
        ("balanced_accuracy", metrics.balanced_accuracy_score, called),
        ("log_loss", metrics.log_loss, chances),
        ("auc", metrics.roc_auc_score, chances),
        ("average_precision", metrics.average_precision_score, chances),
    ]:
        assert found[name] == pytest.approx(by_target(metric, y, predicted, weights)), name
    right = np.average(((called == y) | np.isnan(y)).all(axis=1), weights=weights)
    assert found["accuracy"] == pytest.approx(right) == model.score(X, y, weights)
    model.report(tmp_path / "page.html")
    assert ">nan" not in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_every_way_to_write_a_gap_gives_one_model(kind, tmp_path):
    X, _, y = table(300)
    X = pd.DataFrame(X.round(3), columns=list("abcd"))
    y = pd.DataFrame(y.round(2) if kind is Regressor else as_labels(y), columns=list("uvw"))
    expected = kind(**FAST).fit(X, y)
    X.join(y).to_csv(tmp_path / "t.csv", index=False)
    others = [kind(**FAST).fit(Files(tmp_path / "t.csv"), list("uvw"))]
    others += [kind(**FAST).fit(X, y.astype(object).where(y.notna(), None))]
    others += [kind(**FAST).fit(X, y.convert_dtypes())]
    if kind is Regressor:
        others += [kind(missing=dict.fromkeys("uvw", -999), **FAST).fit(X, y.fillna(-999))]
    for model in others:
        assert model.scores_ == pytest.approx(expected.scores_, nan_ok=True)
    assert others[0].evaluate(Files(tmp_path / "t.csv"), list("uvw"))["rows"] == 300


@pytest.mark.slow
def test_gaps_work_with_categories_streams_and_further_training(tmp_path):
    X, truth, y = table(6000)
    shops = np.random.default_rng(0).integers(40, size=6000)
    truth[:, 0], y[:, 0] = truth[:, 0] + shops % 3, y[:, 0] + shops % 3
    X = pd.DataFrame(X, columns=list("abcd")).assign(shop=[f"s{i}" for i in shops])
    y = pd.DataFrame(y, columns=list("uvw"))
    X.join(y).to_csv(tmp_path / "t.csv", index=False)
    streamed = Regressor(**FAST).fit(Files(tmp_path / "t.csv", max_memory="1MB"), list("uvw"))
    assert streamed.score(X, truth) > 0.87
    model = Regressor(warm_start=True, **FAST).fit(X[:4000], y[:4000])
    model.fit(X[4000:], y[4000:], assess=True).report(tmp_path / "page.html")
    assert ">nan" not in (tmp_path / "page.html").read_text("utf-8")
    assert metrics.r2_score(truth, model.predict(X), multioutput="raw_values").min() > 0.8
    batch = y[:500].assign(w=np.nan).dropna(how="all")
    model.set_params(warm_start=False).partial_fit(X.loc[batch.index], batch)
    assert model.score(X, truth) > 0.85


def test_what_has_no_value_at_all_is_named():
    X, _, y = table(200)
    y[:3] = np.nan
    with pytest.warns(DataWarning, match="Left out 3 rows"):
        assert Regressor(**FAST).fit(X, y).scores_["rows"] == 197
    with pytest.raises(ValueError, match="'y1' has a value in 0 rows"):
        Regressor(**FAST).fit(X, table(200, share=0)[2] * [1, np.nan, 1])
    with pytest.raises(ValueError, match="NaN in row 0, but a target cannot be missing"):
        Regressor(**FAST).fit(X, y[:, 0])


def with_few(n_values, y):
    y = y.copy()
    y[n_values:, 1] = np.nan
    return y


@pytest.mark.parametrize("n_values", [0, 1])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_target_that_the_judging_rows_lack_is_neither_ruined_nor_disclosed(n_values):
    (X, _, y), (fresh, truth, _) = table(), table(600, 1)
    scarce = with_few(n_values, truth)
    with pytest.warns(DataWarning, match="y_val has next to no values of 'y1'"):
        judged = Regressor(**FAST).fit(X, y, X_val=fresh, y_val=scarce)
    assert judged._model.task.uncertainty.noises[1].variances.tolist() == [1]
    with pytest.raises(ValueError, match=f"'y1' has a value in {n_values} row"):
        judged.set_params(warm_start=True).fit(fresh, scarce)  # It would forget that target.
    assert metrics.r2_score(truth[:, 1], judged.predict(fresh)[:, 1]) > 0.75
    assert np.isfinite([*judged.evaluate(fresh, scarce).values()]).all()
    assert judged.score(fresh, scarce) == pytest.approx(judged.evaluate(fresh, scarce)["r2"])


def test_a_target_that_began_lately_does_not_stop_a_fit_in_time():
    X, y, _ = table()
    y[X[:, 3] < 1.4, 1] = np.nan
    with pytest.warns(DataWarning, match="no values before the latest rows"):
        assert Regressor(time_column=3, **FAST).fit(X, y).scores_["r2"] > 0.5


@pytest.mark.slow
def test_labels_take_markers_and_a_wider_y():
    X, _, y = table(400)
    labels = pd.DataFrame(as_labels(y), columns=list("uvw"))
    expected = Classifier(**FAST).fit(X, labels).predict_proba(X)
    for marker in -1, "?":
        model = Classifier(missing=dict.fromkeys("uvw", marker), **FAST)
        marked = labels.astype(object).where(labels.notna(), marker)
        assert np.array_equal(model.fit(X, marked).predict_proba(X), expected)
    known = labels.v.notna().to_numpy()
    model = Classifier(warm_start=True, **FAST).fit(X[known], labels.v[known])
    with pytest.warns(DataWarning):
        assert model.fit(X, labels).classes_.tolist() == [0, 1]
        assert model.evaluate(X, labels)["rows"] == known.sum()


def test_the_best_constant_sees_targets_that_alternate_by_row():
    random = np.random.default_rng(0)
    y = np.where(
        np.add.outer(np.arange(6000), np.arange(40)) % 2, random.random((6000, 40)) < 0.05, np.nan
    )
    with pytest.warns(DataWarning, match="constant"):
        model = Classifier(preset="plain", epochs=1).fit(random.normal(size=(6000, 2)), y)
    assert model.baseline_scores_["constant"]["log_loss"] == pytest.approx(0.1985, abs=0.02)
