"""The positive class: how it is chosen, what it governs, where it is named, and that it is kept."""

import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from compiled import Compiled, needs_compiler
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from tightknit import Classifier, Files, load

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}
TINY = {"preset": "plain", "epochs": 1, "n_jobs": 1}
pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


def payments(n_rows, seed=0):
    """7% are fraud, and the more so the larger the amount."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_rows, 2)), columns=["amount", "other"])
    is_fraud = random.random(n_rows) < expit(1.4 * X.amount - 3.3)
    return X, pd.Series(np.where(is_fraud, "fraud", "legit"), name="kind")


@pytest.fixture(scope="module")
def flagging():
    return Classifier(metric="f1", **FAST).fit(*payments(3000))


@pytest.fixture
def model(flagging):
    return pickle.loads(pickle.dumps(flagging))


def ordered(labels):
    return pd.Series(pd.Categorical(labels, ["low", "high"], ordered=True))


@pytest.mark.parametrize(
    ("rare", "common", "n_rare", "kind", "expected"),
    [
        (0, 1, 10, list, 1),
        (-1.0, 1.0, 10, list, 1),
        (False, True, 10, list, True),
        ("No", "YES", 10, list, "YES"),
        ("-1", "+1", 10, list, "+1"),
        ("fraud", "legit", 10, list, "fraud"),
        ("spam", "ham", 10, list, "spam"),
        (1, 2, 10, list, 1),
        ("cat", "dog", 46, list, "dog"),
        ("low", "high", 10, pd.Categorical, "low"),
        ("low", "high", 10, ordered, "high"),
        ("low", "high", 10, lambda y: ordered(y).to_frame("y"), "high"),
        ("low", "high", 10, lambda y: pa.chunked_array([pa.array(ordered(y))]), "high"),
        ("low", "high", 10, lambda y: pl.Series(y, dtype=pl.Enum(["low", "high"])), "high"),
    ],
)
def test_the_usual_choice(rare, common, n_rare, kind, expected):
    y = kind([rare] * n_rare + [common] * (100 - n_rare))
    model = Classifier(**TINY).fit(payments(100)[0], y)
    assert model.positive_ == model.scores_["positive"] == expected
    assert model.classes_.tolist() == sorted([rare, common])


def test_a_parquet_file_keeps_its_order(tmp_path):
    table = payments(100)[0].assign(y=ordered(["low"] * 10 + ["high"] * 90))
    table.to_parquet(tmp_path / "t.parquet")
    assert Classifier(**TINY).fit(Files(tmp_path / "t.parquet"), "y").positive_ == "high"


def test_fraud_is_flagged_as_yes_would_be(model):
    (X, y), (new, truth) = payments(3000), payments(20_000, 1)
    twin = Classifier(metric="f1", **FAST).fit(X, np.where(y == "fraud", "yes", "no"))
    scores, chances = model.evaluate(new, truth), model.predict_proba(new)[:, 0]
    assert scores["f1"] == pytest.approx(
        metrics.f1_score(truth == "fraud", twin.predict(new) == "yes"), abs=0.02
    )
    assert scores["f1"] == pytest.approx(
        metrics.f1_score(truth, model.predict(new), pos_label="fraud")
    )
    assert scores["average_precision"] == pytest.approx(
        metrics.average_precision_score(truth == "fraud", chances)
    )
    assert model.scores_["f1"] == pytest.approx(scores["f1"], abs=0.06) and scores["auc"] > 0.8
    assert ((model.predict(new) == "fraud") == (chances >= model.threshold_)).all()
    rival = model.evaluate(new, truth, against=LogisticRegression().fit(X, y))["against"]
    assert rival["auc"]["other"] > 0.8 and rival["f1"]["other"] == pytest.approx(
        scores["f1"], abs=0.02
    )


@pytest.mark.parametrize("loss", [None, "cross_entropy", "hinge"])
def test_directions_and_reasons_are_about_it(loss):
    (X, y), (new, truth) = payments(2000), payments(2000, 1)
    settings = {"loss": loss, "class_weight": "balanced", "monotone": {"amount": 1}}
    model = Classifier(positive="fraud", **settings, **FAST).fit(X, y)
    assert model.evaluate(new, truth)["auc"] > 0.78
    rows = pd.DataFrame({"amount": np.linspace(-3, 3, 9), "other": 0.0})
    margins = (
        model.decision_function(rows)
        if loss == "hinge"
        else np.diff(model.predict_log_proba(rows))[:, 0]
    )
    reasons = model.explain(rows)
    assert reasons.output_names == ["fraud"] and (np.diff(margins) <= 1e-5).all()
    assert_allclose(reasons.values.sum(axis=1) + reasons.base_values, -margins, atol=1e-3)
    with pytest.raises(ValueError, match="directions are about 'fraud'"):
        model.set_params(positive="legit").evaluate(new, truth)


@pytest.mark.parametrize("setting", [{"monotone": {"amount": 1}}, {"threshold": 0.2}])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_what_could_mean_either_class_is_refused(setting, method):
    X, y = payments(300)
    with pytest.raises(ValueError, match=r"either class.*positive='fraud'.*positive='legit'"):
        getattr(Classifier(**setting, **TINY), method)(X, y)
    getattr(Classifier(**setting, **TINY, positive="legit"), method)(X, y)
    getattr(Classifier(**setting, **TINY), method)(X, y.replace("fraud", "theft"))


def test_it_can_be_given_after_the_fit(model):
    X, y = payments(500, 1)
    before, chances, threshold = model.predict(X), model.predict_proba(X), model.threshold_
    with pytest.raises(ValueError, match="either class"):
        model.set_params(threshold=0.3).predict(X)
    for i, name in enumerate(model.classes_):
        assert (
            (model.set_params(positive=name).predict(X) == name) == (chances[:, i] >= 0.3)
        ).all()
    model.set_params(threshold=None)
    assert (model.predict(X) == before).all() and model.threshold_ == pytest.approx(1 - threshold)
    assert model.scores_ is None and model.evaluate(X, y)["f1"] > 0.9


def test_a_class_that_cannot_be_positive_is_refused():
    X, y = payments(90)
    with pytest.raises(ValueError, match="positive names 'frod', but the classes are"):
        Classifier(positive="frod").fit(X, y)
    with pytest.raises(ValueError, match="positive needs two classes"):
        Classifier(positive=1).fit(X, np.arange(90) % 3)
    assert not hasattr(Classifier(**TINY).fit(X, np.arange(90) % 3), "positive_")


@pytest.mark.parametrize("way", ["file", "warm start", "partial_fit", "distill"])
def test_a_model_keeps_it_when_the_other_class_becomes_rarer(model, way, tmp_path, monkeypatch):
    monkeypatch.setattr("tightknit.training.plan.distilling._ROWS_SEEN", 1)
    X, y = payments(6000, 1)
    kept = (y == "fraud") | (np.arange(6000) < 100)
    if way == "file":
        model.save(tmp_path / "m")
        model = load(tmp_path / "m")
    elif way == "distill":
        model = model.distill(X[kept])
    else:
        (model.partial_fit if way == "partial_fit" else model.set_params(warm_start=True).fit)(
            X[kept], y[kept]
        )
    assert model.positive_ == "fraud"
    is_flagged = model.predict_proba(X)[:, 0] >= model.threshold_
    assert ((model.predict(X) == "fraud") == is_flagged).all()


def test_a_checkpoint_is_for_one_class(tmp_path):
    X, y = payments(300)
    model = Classifier(**TINY, checkpoint=tmp_path / "c")
    assert model.fit(X, y).positive_ == model.fit(X, y).positive_ == "fraud"
    with pytest.raises(ValueError, match="differs in positive"):
        model.set_params(positive="legit").fit(X, y)


def test_the_onnx_graph_flags_and_names_it(model, tmp_path):
    X = payments(300, 1)[0]
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    feed = {each.name: X[[each.name]].to_numpy() for each in session.get_inputs()}
    assert (session.run(None, feed)[0] == model.predict(X)).all()
    facts = session.get_modelmeta().custom_metadata_map
    assert facts["positive"] == '"fraud"' and float(facts["threshold"]) == model.threshold_


@needs_compiler
def test_the_c_file_flags_and_names_it(model, tmp_path):
    X = payments(300, 1)[0]
    model.to_c(path := tmp_path / "m.c")
    compiled = Compiled(path)
    choices = [compiled.library.m_class(row.ctypes) for row in compiled.predict(X)]
    assert (model.classes_[choices] == model.predict(X)).all()
    assert 'The positive class is "fraud"' in path.read_text("utf-8")


@pytest.mark.slow
def test_every_command_names_it(run):
    X, y = payments(600)
    X.assign(kind=y).to_csv("t.csv", index=False)
    train = "train", "t.csv", "--target", "kind", "--preset", "fast", "-o", "m"
    advice = run(*train, "--increasing", "amount", status=2).err
    assert "--positive fraud" in advice and "--positive legit" in advice
    trained = run(*train, "--positive", "fraud", "--threshold", 0.2)
    assert "The positive class is 'fraud'" in trained.out + trained.err
    assert "positive class" in run("inspect", "m").out
    assert "fraud" in run("evaluate", "m", "t.csv", "--report", "r.html").out
    assert "The positive class is “fraud”" in Path("r.html").read_text("utf-8")
    assert json.loads(run("evaluate", "m", "t.csv", "--json").out)["positive"] == "fraud"
    assert "for the class 'fraud'" in run("predict", "m", "t.csv", "--explain", 1).err
    assert (
        "Give --threshold too" in run("predict", "m", "t.csv", "--positive", "legit", status=2).err
    )


@pytest.mark.parametrize(("labels", "flag"), [((False, True), "false"), ((0, 1), "0")])
def test_the_flag_names_a_class_of_any_type(run, labels, flag):
    X, y = payments(200)
    X.assign(y=np.where(y == "fraud", *labels)).to_csv("t.csv", index=False)
    run("train", "t.csv", "--target", "y", "--preset", "plain", "--positive", flag, "-o", "m")
    assert load("m").positive_ == labels[0]
