"""A rival given as predictions: it scores as its model does, and is never misread in silence."""

import json
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import mean_absolute_error, mean_pinball_loss, roc_auc_score

from tightknit import Classifier, DataWarning, Files, Regressor

QUICK = {"preset": "plain", "hidden": (4,), "epochs": 3, "random_state": 0}
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(RANDOM.normal(size=(600, 2)).round(3), columns=["a", "b"])
SIGNAL = TABLE.a + RANDOM.normal(size=600)
TARGETS = {
    "up": SIGNAL > 0,
    "word": SIGNAL.map(lambda s: "yes" if s > 0 else "no"),
    "fate": SIGNAL.map(lambda s: "churned" if s > 1 else "stayed"),
    "grade": pd.Series(np.digitize(SIGNAL, [-1, 1]) + 1),
    "amount": SIGNAL,
}
X = TABLE[400:].assign(id=np.arange(200) + 1000)
HALF = np.linspace(0.1, 0.9, 200)


@cache
def case(target):
    """Return our model, a rival and the test rows' targets."""
    y, is_real = TARGETS[target].rename(target), target == "amount"
    models = (
        (Regressor(**QUICK), LinearRegression())
        if is_real
        else (Classifier(**QUICK), LogisticRegression())
    )
    return *(model.fit(TABLE[:400], y[:400]) for model in models), y[400:]


def others(found):
    return {name: each["other"] for name, each in found["against"].items()}


@pytest.mark.parametrize("target", ["up", "word", "fate", "grade"])
def test_probabilities_score_as_their_model_does(target, tmp_path):
    model, rival, y = case(target)
    expected = others(model.evaluate(X[["a", "b"]], y, against=rival))
    chances = rival.predict_proba(X[["a", "b"]])
    named = pd.DataFrame(chances, X.index, [f"p_{c}" for c in rival.classes_]).iloc[:, ::-1]
    named.assign(id=X.id).to_csv(tmp_path / "p.csv", index=False, sep=";", decimal=",")
    forms = [chances, named, pl.DataFrame(named.to_dict("list")), tmp_path / "p.csv"]
    forms.append(pd.DataFrame(chances, columns=rival.classes_))
    forms += [] if target == "grade" else [named.iloc[:, 0], dict(named.iloc[:, 1:])]
    for given in forms:
        assert others(model.evaluate(X, y, against=given)) == pytest.approx(expected)
    found = others(model.evaluate(X, y, against=rival.predict(X[["a", "b"]]).tolist()))
    assert found["accuracy"] == pytest.approx(expected["accuracy"]) and "auc" not in found


def test_the_verdict_says_which_class_a_bare_probability_is_of():
    model, _, y = case("word")
    found = model.evaluate(X, y, against=HALF)
    assert "taken as the probability of 'yes'" in found["verdict"]
    assert others(found)["auc"] == pytest.approx(roc_auc_score(y, HALF))


def test_numbers_are_matched_to_targets_and_quantiles():
    model, rival, y = case("amount")
    values, weights = rival.predict(X[["a", "b"]]), np.arange(200) % 3
    for given in values, pd.Series(values), pl.Series("old", values), {"amount": values}:
        found = others(model.evaluate(X, y, weights, against=given))
        assert found["mae"] == pytest.approx(mean_absolute_error(y, values, sample_weight=weights))
    bands = Regressor(quantiles=(0.1, 0.9), **QUICK).fit(TABLE[:400], SIGNAL[:400].rename("s"))
    found = others(bands.evaluate(X, y, against={"s_q0.9": values + 1, "s_q0.1": values - 1}))
    losses = [mean_pinball_loss(y, values + d, alpha=q) for q, d in ((0.1, -1), (0.9, 1))]
    assert found["quantile_loss"] == pytest.approx(np.mean(losses))
    assert "quantile_loss" not in others(bands.evaluate(X, y, against=values))


def test_several_labels_are_matched_by_name():
    y = pd.DataFrame({"up": SIGNAL > 0, "far": SIGNAL > 1})
    model, y = Classifier(**QUICK).fit(TABLE[:400], y[:400]), y[400:]
    expected = roc_auc_score(y, np.column_stack([HALF, 1 - HALF]))
    for given in {"p_far": 1 - HALF, "p_up": HALF}, {"far": 1 - HALF, "up": HALF}:
        assert others(model.evaluate(X, y, against=given))["auc"] == pytest.approx(expected)
    found = others(model.evaluate(X, y, against=np.zeros((200, 2))))
    assert found["label_accuracy"] == pytest.approx(1 - y.to_numpy().mean())


@pytest.mark.parametrize(
    ("target", "given", "message"),
    [
        ("amount", HALF[1:], "199 predictions for 200 rows"),
        ("amount", np.r_[HALF, 1], "201 predictions for 200 rows"),
        ("amount", pd.Series(HALF, X.index[::-1]), "index of against differs"),
        ("amount", {"id": X.id.to_numpy()[::-1], "p": HALF}, "in their order"),
        ("amount", {"b": X.b.to_numpy()[::-1], "p": HALF}, "in their order"),
        ("amount", {"amount": HALF, "old": HALF}, "not clear how to read"),
        ("amount", np.r_[HALF[1:], np.nan], "not a finite number"),
        ("amount", object(), "must be a fitted model, or"),
        ("fate", HALF, "probability of either class"),
        ("word", {"chance of no": HALF}, "probability of either class"),
        ("word", 100 * HALF, "not a probability"),
        ("word", np.column_stack([HALF, HALF]), "do not add up to 1"),
        ("word", ["yes", "maybe"] * 100, "'maybe', which is not one of"),
        ("grade", np.arange(200) % 3, "'0', which is not one of"),
        ("grade", {"p_1": HALF, "p_2": 1 - HALF}, "not clear how to read"),
    ],
)
def test_doubtful_predictions_are_refused(target, given, message):
    model, _, y = case(target)
    with pytest.raises(ValueError, match=message):
        model.evaluate(X, y, against=given)


def test_shuffled_rows_and_the_targets_themselves_are_noticed():
    model, _, y = case("amount")
    shuffled = X.reset_index(drop=True).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="index of against differs"):
        model.evaluate(shuffled, y.to_numpy(), against=pd.Series(HALF))
    with pytest.warns(DataWarning, match="the targets themselves"):
        model.evaluate(X, y, against=X.assign(amount=y))


@pytest.mark.filterwarnings("ignore:The model is no better")
def test_what_predict_wrote_stands_for_its_model(run):
    model, _, y = case("up")
    (
        model.save("new"),
        Classifier(**QUICK | {"epochs": 1})
        .fit(TABLE[:400], TARGETS["up"][:400].rename("up"))
        .save("old"),
    )
    X.assign(up=y.where(X.index != 404)).to_csv("test.csv", index=False)
    run("predict", "old", "test.csv", "--proba", "--keep", "id", "--explain", "1", "-o", "old.csv")
    by_model, by_file = (
        others(json.loads(run("evaluate", "new", "test.csv", "--json", "--against", rival).out))
        for rival in ("old", "old.csv")
    )
    assert by_file == pytest.approx(by_model, rel=1e-5)
    pd.read_csv("old.csv")[::-1].to_parquet("turned.parquet", index=False)
    said = run("evaluate", "new", "test.csv", "--against", "turned.parquet", status=2).err
    assert "--against does not have the scored rows in their order" in said
    with pytest.raises(ValueError, match="in their order"):
        model.evaluate(Files("test.csv"), "up", against=Files("turned.parquet"))
