"""`costs`: the threshold that follows from them, and the mean cost in the scores."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix

from tightknit import Classifier, load

COSTS = {"false_positive": 1, "false_negative": 9}
QUICK = {"preset": "fast", "hidden": (8,), "n_members": 2, "epochs": 15, "random_state": 0}


def rows(n, seed=0):
    """Return X, y and the true probabilities."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n, 2)), columns=["a", "b"])
    chances = expit(1.5 * X.a - X.b - 2.5).to_numpy()
    return X, pd.Series(1 * (random.random(n) < chances), name="y"), chances


def mean_cost(y, flagged, weights=None):
    (_, alarms), (missed, _) = confusion_matrix(y, flagged, sample_weight=weights, normalize="all")
    return alarms + 9 * missed


@pytest.fixture(scope="module")
def model():
    return Classifier(costs=COSTS, **QUICK).fit(*rows(3000)[:2])


def test_the_threshold_is_the_break_even_probability(model):
    X, y, _ = rows(4000, 1)
    flagged, weights = model.predict_proba(X)[:, 1] >= 0.1, 1 + np.arange(4000) % 3
    assert model.threshold_ == 0.1 and np.array_equal(model.predict(X), flagged)
    assert model.evaluate(X, y, weights)["cost"] == pytest.approx(mean_cost(y, flagged, weights))
    scores, by_row = model.evaluate(X, y), np.where(flagged, 1 - y, 9 * y)
    width = 2 * 1.96 * by_row.std() / len(y) ** 0.5
    assert scores["cost_high"] - scores["cost_low"] == pytest.approx(width, rel=0.2)


def test_held_out_costs_are_those_of_the_held_out_predictions(model):
    chances, y = model.held_out_predictions_[:, 1], rows(3000)[1]
    y, chances = y[~np.isnan(chances)], chances[~np.isnan(chances)]
    assert model.scores_["cost"] == pytest.approx(mean_cost(y, chances >= 0.1))
    best_constant = min(9 * y.mean(), 1 - y.mean())
    assert model.baseline_scores_["constant"]["cost"] == pytest.approx(best_constant)


@pytest.mark.parametrize("more", [{"metric": "cost"}, {"class_weight": "balanced"}])
def test_a_tuned_threshold_costs_nearly_the_least_possible(more, fits):
    model = Classifier(costs=COSTS, **QUICK, **more).fit(*rows(4000)[:2])
    X, _, chances = rows(20_000, 1)
    expected = np.where(model.predict(X), 1 - chances, 9 * chances).mean()
    assert expected < 1.04 * np.minimum(1 - chances, 9 * chances).mean()
    assert model.threshold_ not in [0.1, *(task.threshold for task in fits[0].judged.part_tasks)]
    assert fits[0].judged.part_tasks  # Each held-out row has a threshold that never saw it.
    if "class_weight" in more:
        with pytest.raises(ValueError, match="not the real ones"):
            model.set_params(costs=COSTS | {"false_positive": 2}).predict(X)


def test_costs_may_change_after_the_fit(model, tmp_path):
    model.save(tmp_path / "m")
    model, (X, y, _) = load(tmp_path / "m"), rows(500, 1)
    assert model.threshold_ == 0.1 and "cost" in model.scores_
    model.set_params(costs={"false_positive": 1, "false_negative": 3})
    assert model.threshold_ == 0.25 and "cost" not in model.scores_ and "auc" in model.scores_
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert session.get_modelmeta().custom_metadata_map["threshold"] == "0.25"
    assert model.set_params(threshold=0.6).threshold_ == 0.6 and "cost" in model.evaluate(X, y)
    assert model.set_params(threshold=None, costs=None).threshold_ == 0.5
    assert "cost" not in model.evaluate(X, y)
    model.set_params(positive=0, costs={"false_positive": 9, "false_negative": 1})
    flagged = model.predict_proba(X)[:, 1] > 0.1
    assert model.evaluate(X, y)["cost"] == pytest.approx(mean_cost(y, flagged))


def test_costs_last_through_further_training(model, tmp_path):
    model.save(tmp_path / "m")
    model, (X, y, _) = load(tmp_path / "m"), rows(300, 2)
    assert model.partial_fit(X, y).threshold_ == 0.1
    assert model.set_params(warm_start=True, costs=None).fit(X, y).threshold_ == 0.5


def test_a_comparison_is_on_the_cost_and_keeps_the_threshold(model):
    X, y, _ = rows(4000, 1)
    rule = 1 * (X.a > 1.5)
    found = model.evaluate(X, y, against=rule)
    assert found["against"]["cost"]["other"] == pytest.approx(mean_cost(y, rule))
    gap = found["cost"] - mean_cost(y, rule)
    assert found["against"]["cost"]["difference"] == pytest.approx(gap)
    assert "better" in found["verdict"] and "mean cost" in found["verdict"]
    linear = LogisticRegression().fit(*rows(3000)[:2])
    assert model.evaluate(X, y, against=linear)["against"]["cost"]["verdict"] == "within noise"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"costs": {"false_positive": 1}}, "a false_positive and a false_negative"),
        ({"costs": {"false_positives": 1, "false_negative": 2}}, "Did you mean 'false_positive'"),
        ({"costs": (1, 9)}, "costs must give"),
        ({"costs": COSTS | {"false_negative": 0}}, "each of costs must"),
        ({"costs": COSTS | {"false_negative": np.nan}}, "each of costs must"),
        ({"costs": COSTS, "loss": "hinge"}, "costs needs a loss that gives probabilities"),
        ({"metric": "cost"}, "metric='cost' needs costs"),
        (
            {"costs": COSTS, "class_weight": "balanced", "validation_fraction": 0, "epochs": 2},
            "needs held-out rows",
        ),
    ],
)
def test_costs_that_cannot_apply_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Classifier(**settings).fit(*rows(100)[:2])


def test_costs_need_two_classes_and_a_clear_positive_one():
    X, y, _ = rows(300)
    with pytest.raises(ValueError, match="costs needs two classes"):
        Classifier(costs=COSTS).fit(X, np.arange(300) % 3)
    with pytest.raises(ValueError, match="costs could be about either class"):
        Classifier(costs=COSTS).fit(X, np.where(y, "churned", "stayed"))


def test_costs_on_the_command_line(run):
    X, y, _ = rows(400)
    X.assign(y=y).to_csv("d.csv", index=False)
    costs = "--costs", "false_positive=1,false_negative=9"
    quick = "--preset", "fast", "--hidden", "4", "--epochs", "3", "--threshold", "0.7"
    assert "cost" in run("train", "d.csv", "--target", "y", "-o", "m", *quick, *costs).err
    flagged = load("m").predict_proba(X)[:, 1] >= 0.1
    printed = json.loads(run("evaluate", "m", "d.csv", "--json", *costs).out)
    assert printed["cost"] == pytest.approx(mean_cost(y, flagged))
    assert run("predict", "m", "d.csv", *costs).out.split()[1:] == list(map(str, 1 * flagged))
    for command in (("predict", "m", "d.csv"), ("export", "m")):
        assert "only one" in run(*command, *costs, "--threshold", "0.5", status=2).err
    flipped = "--positive", "0", "--threshold", "0.5"
    assert "Give --costs too" in run("evaluate", "m", "d.csv", *flipped, status=2).err
    assert "such as" in run("evaluate", "m", "d.csv", "--costs", "1,9", status=2).err
