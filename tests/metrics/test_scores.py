"""Scores, their intervals, comparisons, thresholds and held-out predictions."""

import copy
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import tightknit
from tightknit import Classifier, Files, Regressor
from tightknit.metrics.comparison import differences
from tightknit.model.task import Head
from tightknit.tasks.classification.task import Classification
from tightknit.tasks.classification.threshold import best_threshold

FAST = {"preset": "fast", "random_state": 0}
BINARY = Classification(("y",), Head("logistic", "sigmoid"), np.arange(2))
pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


def rare_events(n_rows, seed=0):
    """6% of the rows are positive."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5))
    return X, 1 * (random.random(n_rows) < expit(X[:, 0] + X[:, 1] * X[:, 2] - 3.6))


def scikit_learns(y, predicted, chances, weights):
    options, binary = {"sample_weight": weights}, y.ndim == 1 and y.max() == 1
    mean = {"average": "binary" if binary else "macro", "zero_division": 0}
    found = metrics.precision_recall_fscore_support(y, predicted, **options, **mean)
    scores = dict(zip(("precision", "recall", "f1"), found, strict=False))
    scores["accuracy"] = metrics.accuracy_score(y, predicted, **options)
    if y.ndim == 1:
        scores["balanced_accuracy"] = metrics.balanced_accuracy_score(y, predicted, **options)
        scores["log_loss"] = metrics.log_loss(y, chances, **options)
        y, chances = (y, chances[:, 1]) if binary else (np.eye(y.max() + 1)[y], chances)
    scores["auc"] = metrics.roc_auc_score(y, chances, **options)
    return scores | {"average_precision": metrics.average_precision_score(y, chances, **options)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", [lambda s: s[:, 0], lambda s: s.sum(axis=1), lambda s: s], ids=["two", "3", "labels"]
)
def test_scores_are_scikit_learns_with_weights_and_ties(target):
    random = np.random.default_rng(0)
    X, weights = random.integers(4, size=(900, 3)), random.uniform(0.1, 3, 900)
    y = target(1 * (X[:, :2] + random.normal(size=(900, 2)) > 2))
    model = Classifier(**FAST).fit(X[:500], y[:500])
    X, y, weights = X[500:], y[500:], weights[500:]
    scores = model.evaluate(X, y, weights)
    for name, value in scikit_learns(y, model.predict(X), model.predict_proba(X), weights).items():
        assert scores[name] == pytest.approx(value, rel=1e-6), name
        assert scores[f"{name}_low"] < value < scores[f"{name}_high"]
    assert scores.keys() == model.scores_.keys()


@pytest.mark.slow
def test_intervals_cover_the_truth_and_equal_models_seldom_differ():
    random = np.random.default_rng(0)

    def tallies(n_rows):
        signal, *noises = random.normal(size=(3, n_rows, 1))
        y = 1 * (random.random(n_rows) < expit(2 * signal[:, 0] - 1))
        weights = random.uniform(0.2, 2, n_rows)
        rivals = (BINARY.predictions(2 * signal - 1 + noise / 2) for noise in noises)
        return [BINARY.accumulator().add(predicted, y, weights) for predicted in rivals]

    truth = {name: values[0] for name, values in tallies(400_000)[0].replicates().items()}
    covered, differed = [], []
    for ours, theirs in (tallies(500) for _ in range(300)):
        scores = ours.results()
        covered.append([scores[f"{k}_low"] < v < scores[f"{k}_high"] for k, v in truth.items()])
        found = differences(ours.replicates(), theirs.replicates(), BINARY.metrics).values()
        differed.append([each["verdict"] != "within noise" for each in found])
    assert np.abs(np.mean(covered, axis=0) - 0.95).max() < 0.035
    assert np.abs(np.mean(differed, axis=0) - 0.05).max() < 0.035


def test_a_perfect_score_on_few_rows_is_not_certain():
    y = np.arange(20) % 2
    scores = BINARY.accumulator().add(BINARY.predictions(4.0 * y[:, None] - 2), y).results()
    assert (
        scores["accuracy"] == scores["accuracy_high"] == 1 and 0.75 < scores["accuracy_low"] < 0.87
    )


@pytest.mark.slow
def test_a_comparison_says_which_is_better(run):
    (X, y), (new, truth) = rare_events(6000), rare_events(6000, seed=1)
    model, linear = Classifier(**FAST).fit(X, y), LogisticRegression().fit(X, y)
    found = model.evaluate(new, truth, against=linear)
    auc = metrics.roc_auc_score(truth, linear.predict_proba(new)[:, 1])
    assert found["against"]["auc"]["other"] == pytest.approx(auc)
    assert 0 < found["against"]["auc"]["low"] < found["auc"] - auc < found["against"]["auc"]["high"]
    assert "better than the other, by more than noise" in found["verdict"]
    assert "within noise" in model.evaluate(new, truth, against=model)["verdict"]
    with pytest.raises(ValueError, match="of one kind"):
        model.evaluate(new, truth, against=Regressor(**FAST).fit(X[:99], X[:99, 0]))

    table = pd.DataFrame(new, columns=list("abcde")).assign(y=truth, w=np.arange(6000) % 3)
    table.assign(y=table.y.where(table.index != 4)).to_csv("new.csv", index=False)
    old = Classifier(**FAST).fit(pd.DataFrame({"a": X[:, 0]}), pd.Series(y, name="y"))
    best = Classifier(**FAST).fit(pd.DataFrame(X, columns=list("abcde")), pd.Series(y, name="y"))
    old.save("old"), best.save("best")
    command = "evaluate", "old", "new.csv", "--against", "best", "--weight", "w"
    printed, table = json.loads(run(*command, "--json").out), table.drop(index=4)
    expected = old.evaluate(table, table.y, "w", against=best)
    assert printed["against"]["auc"] == pytest.approx(expected["against"]["auc"])
    assert "worse than the other" in run(*command, "--report", "r.html").out
    assert expected["verdict"] in Path("r.html").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "more"),
    [("f1", {}), ("f1", {"class_weight": "balanced"}), ("balanced_accuracy", {})],
)
def test_a_metric_finds_nearly_the_best_threshold(metric, more):
    (X, y), (new, truth) = rare_events(10_000), rare_events(30_000, seed=1)
    model = Classifier(metric=metric, random_state=0, **more).fit(X, y)
    chances = model.predict_proba(new)[:, 1]
    precisions, recalls, _ = metrics.precision_recall_curve(truth, chances)
    false, true, _ = metrics.roc_curve(truth, chances)
    best = np.max(2 * precisions * recalls / (precisions + recalls + 1e-12))
    best = best if metric == "f1" else np.max(1 + true - false) / 2
    assert model.evaluate(new, truth)[metric] > best - 0.015
    assert (model.predict(new) == (chances >= model.threshold_)).all()


def test_a_threshold_by_hand_holds_in_every_door(run):
    X, y = rare_events(2000)
    model = Classifier(metric="f1", **FAST).fit(X, y)
    chances, chosen = model.predict_proba(X)[:, 1], model.threshold_
    model.set_params(threshold=0.03).save("model")
    model.to_onnx("m.onnx")
    expected = 1 * (chances >= 0.03)
    assert (onnxruntime.InferenceSession("m.onnx").run(None, {"X": X})[0] == expected).all()
    assert (tightknit.load("model").predict(X) == expected).all()
    assert model.evaluate(X, y)["recall"] == pytest.approx(metrics.recall_score(y, expected))
    assert tightknit.load("model").set_params(threshold=None).threshold_ == chosen < 0.4
    np.save("X.npy", X)
    lines = run("predict", "model", "X.npy", "--threshold", 0.2).out.split()[1:]
    assert lines.count("1") == np.sum(chances >= 0.2)


def test_a_metric_chooses_the_epoch():
    """The squared loss falls as it learns the rare large values, but the usual miss grows."""
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 2))
    y = 100.0 * (random.random(4000) < expit(3 * X[:, 0] - 5))
    settings = {"loss": "squared", "preset": "plain", "epochs": 12, "random_state": 0}
    usual, aimed = (Regressor(metric=m, **settings).fit(X, y).scores_ for m in (None, "mae"))
    assert aimed["mae"] < usual["mae"] and aimed["rmse"] > usual["rmse"]
    assert Regressor(metric="mae", **FAST).fit(X[:99], y[:99]).settings_["loss"] == "absolute"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Regressor(metric="auc"), "does not suit regression"),
        (Regressor(metric="deviance"), "under the squared loss"),
        (Classifier(metric="rmse"), "does not suit classification"),
        (Classifier(metric="recall"), "must be one of .* f1"),
        (Classifier(metric="f2"), "metric must be one of"),
        (Classifier(metric="f1", validation_fraction=0, epochs=3), "needs held-out rows"),
        (Classifier(threshold=0.3), "threshold needs two classes"),
        (Classifier(threshold=1), "threshold must be"),
    ],
)
def test_an_aim_that_does_not_suit_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(rare_events(60)[0], np.arange(60) % 3)


@pytest.mark.slow
@pytest.mark.parametrize("most_scored", [100_000, 100])
def test_held_out_predictions_follow_the_rows_given(most_scored, monkeypatch, tmp_path):
    monkeypatch.setattr("tightknit.training.postprocess.held_out._MOST_ROWS", most_scored)
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 60))
    y = 2 * X[:, 0] + random.normal(size=400)
    X[300:], y[300:], weights = X[:100], y[:100], 1.0 * (np.arange(400) != 150)
    model = Regressor(**FAST).fit(X, y, weights)
    held_out = model.held_out_predictions_
    assert np.flatnonzero(np.isnan(held_out)).tolist() == [150]
    assert (held_out[300:] == held_out[:100]).all()
    rmse = np.sqrt(np.nanmean((held_out - y) ** 2))
    assert 0.95 < rmse < 1.3  # The noise is 1, and the training rows' error is less.
    if most_scored > 400:
        assert model.scores_["rmse"] == pytest.approx(rmse, rel=1e-5)
    model.save(tmp_path / "model")
    assert tightknit.load(tmp_path / "model").held_out_predictions_ is None
    assert pickle.loads(pickle.dumps(model)).held_out_predictions_ is None


@pytest.mark.slow
@pytest.mark.parametrize("copier", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_the_held_out_rows_and_its_pickle_does_not(copier):
    X = np.random.default_rng(0).normal(size=(200, 3))
    assert vars(copier(Regressor(**FAST))) == vars(Regressor(**FAST))
    model = Regressor(**FAST).fit(X, X[:, 0], assess=True)
    twin, held_out, predicted = copier(model), model.held_out_predictions_, model.predict(X)
    assert (twin.held_out_predictions_ == held_out).all()
    assert np.shares_memory(twin.held_out_predictions_, held_out) == (copier is copy.copy)
    assert twin._held_out is model._held_out is not None  # which the report needs
    assert pickle.loads(pickle.dumps(twin)).held_out_predictions_ is None
    assert len(pickle.dumps(twin)) < len(pickle.dumps(model)) + len(X)
    twin.partial_fit(X, -X[:, 0])
    assert model.held_out_predictions_ is held_out and (model.predict(X) == predicted).all()


@pytest.mark.slow
def test_validation_rows_have_weights(tmp_path):
    X, y = rare_events(1500)
    table = pd.DataFrame(X, columns=list("abcde")).assign(w=1 + 9 * y, y=y)
    rows, watched = table[:1000], table[1000:]
    rows.to_csv(tmp_path / "t.csv", index=False), watched.to_csv(tmp_path / "v.csv", index=False)
    features, X_val = rows.drop(columns="y"), watched.drop(columns="y")
    files = Files(tmp_path / "t.csv"), Files(tmp_path / "v.csv")
    plain = FAST | {"preset": "plain"}  # It has no calibration, which would be cross-fitted.
    for model in (
        Classifier(**plain).fit(features, rows.y, "w", X_val=X_val, y_val=watched.y),
        Classifier(**plain).fit(files[0], "y", "w", X_val=files[1]),
        Classifier(**plain).fit(
            X[:1000], rows.y, X_val=X[1000:], y_val=y[1000:], sample_weight_val=watched.w
        ),
    ):
        X_given = X_val if hasattr(model, "feature_names_in_") else X[1000:]
        expected = model.evaluate(X_given, watched.y, watched.w.to_numpy())
        assert model.scores_ == pytest.approx(expected, rel=1e-4)
        assert model.scores_["precision"] > model.evaluate(X_given, watched.y)["precision"] + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("n_positives", [5, 20])
def test_intervals_cover_the_truth_with_few_positives(n_positives):
    random, task = np.random.default_rng(0), replace(BINARY, threshold=n_positives / 200)

    def scored(n_copies):
        y = 1 * (random.random(500 * n_copies) < n_positives / 500)
        log_odds = 1.5 * random.normal(1.5 * y - 0.75) + np.log(n_positives / 500)
        return task.accumulator().add(task.predictions(log_odds[:, None]), y).results()

    truth, trials = scored(1000), [scored(1) for _ in range(500)]
    for name in truth.keys() & task.metrics.keys():
        covers = [t[f"{name}_low"] <= truth[name] <= t[f"{name}_high"] for t in trials]
        assert np.mean(covers) >= 0.93, name
    assert np.nanmedian([t["auc_high"] - t["auc_low"] for t in trials]) < 1.2 / n_positives**0.5


class TrueModel:
    """The probabilities behind `rare_events`, with a threshold."""

    classes_ = np.arange(2)

    def __init__(self, threshold):
        self.threshold = threshold

    def predict_proba(self, X):
        chances = expit(X[:, 0] + X[:, 1] * X[:, 2] - 3.6)
        return np.c_[1 - chances, chances]

    def predict(self, X):
        return 1 * (self.predict_proba(X)[:, 1] >= self.threshold)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
def test_a_tuned_threshold_does_not_beat_the_true_model(metric):
    (X, y), (new, truth) = rare_events(3000), rare_events(20_000, seed=1)
    model = Classifier(metric=metric, **FAST).fit(X, y)
    found = model.evaluate(new, truth, against=TrueModel(0.5))
    assert "worse than the other" in found["verdict"] and "as many rows" in found["verdict"]
    assert found["against"][metric]["other"] > found[metric]

    tuned = TrueModel(0.15)  # Each has its own threshold, so each keeps it.
    found = model.evaluate(new, truth, against=tuned)["against"]["f1"]
    assert found["other"] == pytest.approx(metrics.f1_score(truth, tuned.predict(new)))

    found = Classifier(**FAST).fit(X, y).evaluate(new, truth, against=model)
    assert abs(found["against"][metric]["difference"]) < 0.03


def test_a_row_is_scored_at_a_threshold_that_never_saw_it(monkeypatch, fits):
    tuned = []

    def noting(metric, log_odds, *others):
        tuned.append((log_odds, best_threshold(metric, log_odds, *others)))
        return tuned[-1][1]

    monkeypatch.setattr("tightknit.tasks.classification.threshold.best_threshold", noting)
    model = Classifier(metric="f1", **FAST).fit(*rare_events(1500))
    log_odds, truth = tuned[0][0], fits[0].judged.truth
    cuts = [next(cut for seen, cut in tuned if value not in seen) for value in log_odds]
    assert model.threshold_ == tuned[0][1] not in cuts
    assert model.scores_["f1"] == pytest.approx(metrics.f1_score(truth, expit(log_odds) >= cuts))


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["f1", "balanced_accuracy"])
def test_scores_at_a_tuned_threshold_are_those_of_fresh_rows(metric):
    fresh, gaps = rare_events(20_000, seed=99), []
    for seed in range(12):
        model = Classifier(metric=metric, **FAST).fit(*rare_events(1000, seed))
        gaps.append(model.scores_[metric] - model.evaluate(*fresh)[metric])
    assert np.mean(gaps) < 0.03
