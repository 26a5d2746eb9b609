"""`metric` as a function or a scorer: what it is given, what it steers, and how it is stored."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.base import clone

from tightknit import Classifier, Regressor, SurvivalRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")

QUICK = {"preset": "fast", "hidden": (8,), "n_members": 1, "epochs": 6, "random_state": 0}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(3000, 2))
CHANCES = expit(2 * X[:, 0] - 2)
IS_SO = RANDOM.random(3000) < CHANCES
AMOUNT = np.exp(X[:, 0] / 2 + RANDOM.normal(size=3000) / 4)
TARGETS = {
    "yes": np.where(IS_SO, "yes", "no"),
    "ones": 1 * IS_SO,
    "grade": np.digitize(AMOUNT, [0.8, 1.3]),
    "labels": 1 * np.column_stack([IS_SO, AMOUNT > 1]),
    "amount": AMOUNT,
    "amounts": np.column_stack([AMOUNT, X[:, 1]]),
}


def profit(y, predicted, weights):
    return np.average((predicted == "yes") * np.where(y == "yes", 4, -1), weights=weights)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "target", "scorer", "name"),
    [
        (Classifier, "yes", "neg_log_loss", "neg_log_loss"),
        (Classifier, "ones", "roc_auc", "roc_auc_score"),
        (Classifier, "grade", "accuracy", "accuracy_score"),
        (Classifier, "labels", "f1_micro", "f1_score"),
        (partial(Classifier, loss="hinge", positive="no"), "yes", "roc_auc", "roc_auc_score"),
        (Regressor, "amount", "neg_median_absolute_error", "neg_median_absolute_error"),
        (Regressor, "amounts", "explained_variance", "explained_variance_score"),
    ],
)
def test_a_scorer_gives_what_it_gives_in_scikit_learn(kind, target, scorer, name):
    scorer, y, weights = metrics.get_scorer(scorer), TARGETS[target], 1 + np.arange(300) % 3
    model = kind(metric=scorer, **QUICK).fit(X[:300], y[:300])
    found = model.evaluate(X[-300:], y[-300:], weights)
    assert found[name] == pytest.approx(scorer(model, X[-300:], y[-300:], sample_weight=weights))
    assert model.scores_[f"{name}_low"] < model.scores_[name] < model.scores_[f"{name}_high"]
    assert name in model.baseline_scores_["constant"] and model.settings_["metric"] == name


def test_a_function_tunes_the_threshold_without_flattering_it(fits):
    y = TARGETS["yes"]
    model = Classifier(metric=profit, **QUICK | {"epochs": 15}).fit(X, y)
    gains = 5 * CHANCES - 1  # of flagging each row
    assert gains[model.predict(X) == "yes"].sum() > 0.97 * gains[gains > 0].sum()
    judged = fits[0].judged
    flagged = np.empty(len(judged.truth), object)
    for part, task in zip(judged.parts, judged.part_tasks, strict=True):
        flagged[part] = task.classes[task.choices(judged.scores[part])]
    assert model.scores_["profit"] == pytest.approx(profit(y[judged.places], flagged, None))
    found = model.evaluate(X, y, against=np.full(3000, "yes"))
    assert "better" in found["verdict"] and "profit" in found["verdict"]


def test_a_function_chooses_the_epoch_in_its_own_direction():
    def spread(y, predicted, sample_weight):  # It is least before the network has learned.
        return 0.0 if np.array_equal(y, predicted) else 1 + np.std(predicted)

    def negated(y, predicted, sample_weight):
        return -spread(y, predicted, sample_weight)

    slow = QUICK | {"preset": "plain", "learning_rate": 0.002, "epochs": 12}
    usual, low, high = (
        Regressor(metric=metric, **slow).fit(X, AMOUNT).predict(X)
        for metric in ("rmse", spread, negated)
    )
    assert np.array_equal(low, high) and low.std() < 0.9 * usual.std()


def test_the_interval_of_a_function_is_like_the_built_in_one():
    def mae(y, predicted, sample_weight):
        return metrics.mean_absolute_error(y, predicted, sample_weight=sample_weight)

    model = Regressor(metric=mae, **QUICK).fit(X, AMOUNT)
    scores = model.scores_
    assert scores["own_mae"] == pytest.approx(scores["mae"])
    widths = [scores[f"{name}_high"] - scores[f"{name}_low"] for name in ("own_mae", "mae")]
    assert widths[0] == pytest.approx(widths[1], rel=0.5) and model.settings_["loss"] == "squared"


def test_a_file_holds_the_name_and_never_the_code(tmp_path):
    rows, new = (X[:300], TARGETS["yes"][:300]), (X[-300:], TARGETS["yes"][-300:])
    model = Classifier(metric=profit, **QUICK).fit(*rows)
    model.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert (loaded.metric, loaded.threshold_) == ("profit", model.threshold_)
    assert loaded.scores_ == model.scores_ and "profit" not in loaded.evaluate(*new)
    with pytest.raises(ValueError, match="keeps only the name of a function"):
        clone(loaded).fit(*rows)
    loaded.set_params(metric=profit)
    for twin in loaded, pickle.loads(pickle.dumps(model)), clone(model).fit(*rows):
        assert twin.evaluate(*new) == model.evaluate(*new)
    assert "profit" in loaded.set_params(warm_start=True).fit(*new).scores_
    assert "profit" in loaded.partial_fit(*rows).evaluate(*new)


def test_a_lambda_is_kept_by_copies_and_left_out_of_pickles(tmp_path):
    model = Regressor(
        metric=lambda y, z, w: np.abs(y - z).max(), checkpoint=tmp_path / "c", **QUICK
    )
    scores = model.fit(X[:300], AMOUNT[:300]).scores_
    assert copy.deepcopy(model).metric is model.metric
    unpickled = pickle.loads(pickle.dumps(model))
    assert unpickled.metric == "metric" and unpickled.scores_ == scores
    assert clone(model).fit(X[:300], AMOUNT[:300]).scores_["metric"] == scores["metric"]  # resumed


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (3, "a function or a scikit-learn scorer"),
        (lambda y, z: 0, "must take y, predicted and sample_weight"),
        (lambda estimator, X, y: 0, "takes an estimator and X"),
        (metrics.roc_auc_score, "response_method='predict_proba'"),
        (lambda y, z, w: 1, "which direction is better"),
        (lambda y, z, w: y == z, "must return one number"),
        (lambda y, z, w: y.values, "failed with AttributeError"),
        (metrics.get_scorer("f1"), "failed with ValueError: pos_label"),
    ],
)
def test_a_function_that_cannot_work_is_refused_before_training(metric, message, fits):
    with pytest.raises(ValueError, match=message):
        Classifier(metric=metric).fit(X[:100], TARGETS["yes"][:100])
    assert not fits


def test_other_tasks_refuse_a_function():
    with pytest.raises(ValueError, match="A function does not suit survival"):
        SurvivalRegressor(metric=profit).fit(X[:200], np.column_stack([AMOUNT, IS_SO])[:200])


def test_a_model_that_has_lost_its_function_is_compared_on_equal_terms_and_says_so(tmp_path):
    y = TARGETS["yes"]
    Classifier(**QUICK, metric=profit).fit(X, y).save(tmp_path / "m")
    rule = np.where(X[:, 0] + X[:, 1] > 1, "yes", "no")
    verdict = load(tmp_path / "m").evaluate(X, y, against=rule)["verdict"]
    assert "is better" in verdict and "no verdict on profit" in verdict


def test_the_reports_single_answer_is_the_commoner_class_at_any_threshold(tmp_path):
    Classifier(**QUICK, threshold=0.05).fit(X, IS_SO).report(tmp_path / "r.html", X, IS_SO)
    assert f"answer is right on {1 - IS_SO.mean():.1%}" in (tmp_path / "r.html").read_text("utf-8")
