"""One small network in place of an ensemble."""

import numpy as np
import pandas as pd
import pytest

import tightknit
from tightknit import Classifier, Regressor

pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


@pytest.fixture(autouse=True)
def shorter_runs(monkeypatch):
    monkeypatch.setattr("tightknit.training.plan.distilling._ROWS_SEEN", 500_000)


def table(n_rows, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_rows, 2)), columns=["a", "b"])
    X["years"], X["town"] = (
        random.uniform(1, 2, n_rows),
        random.choice([*"abcdefghijklmnopqrst"], n_rows),
    )
    return X, (X.a + np.sin(2 * X.b) + (X.town < "h") + random.normal(0, 0.4, n_rows)).to_numpy()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "target", "score"),
    [
        (Regressor(), lambda s: s, "rmse"),
        (Regressor(quantiles=(0.1, 0.9)), np.exp, "quantile_loss"),
        (Regressor(loss="gamma", exposure="years"), np.exp, "deviance"),
        (Classifier(metric="f1"), lambda s: s > 1, "log_loss"),
        (Classifier(), lambda s: np.digitize(s, [0, 1]), "log_loss"),
    ],
)
def test_it_loses_little_and_says_how_much(model, target, score, tmp_path):
    (X, signal), (new, truth) = table(3000, 0), table(3000, 1)
    before = model.set_params(preset="fast", random_state=0).fit(X, target(signal)).predict(new)
    model.distill(X, hidden=(16, 8)).save(tmp_path / "small")
    small = tightknit.load(tmp_path / "small")
    scores = small.evaluate(new, target(truth), against=model)
    assert scores[score] < 1.02 * scores["against"][score]["other"]
    assert (model.predict(new) == before).all() and model.distillation_ is None
    facts = small.distillation_
    assert facts["parameters"] < facts["original_parameters"] / 5 and small.scores_ is None
    if isinstance(model, Classifier):
        assert facts["agreement"] == pytest.approx(np.mean(small.predict(new) == before), abs=0.03)
        assert getattr(small, "threshold_", None) == getattr(model, "threshold_", None)
    elif score == "rmse":
        assert facts["rms_difference"] == pytest.approx(
            np.std(small.predict(new) - before), rel=0.4
        )


def test_it_keeps_the_directions():
    X, signal = table(1000, 0)
    model = Regressor(preset="fast", monotone={"b": 1}, random_state=0).fit(X, signal)
    swept = X.iloc[[0] * 200].assign(b=np.linspace(-9, 9, 200))
    assert np.diff(model.distill(X).predict(swept)).min() > -1e-5


@pytest.mark.slow
def test_the_command(run, frame):
    run("train", "data.csv", "--target", "amount", "--preset", "smooth", "--epochs", 20)
    said = run("distill", "model.safetensors", "data.csv", "--hidden", 8, "--test", "data.csv").out
    assert "rms_difference" in said and "the other" in said
    assert tightknit.load("model.small.safetensors").score(frame, frame.amount) > 0.8
    again = run("distill", "model.safetensors", "data.csv", "-o", "model.safetensors", status=2)
    assert "also an input" in again.err


@pytest.mark.slow
@pytest.mark.parametrize(
    "teacher",
    [
        *(Classifier(preset=name) for name in ("fast", "plain")),
        Classifier(preset="fast", metric="f1", monotone={0: 1}, dropout=0.1, precision="float64"),
        Regressor(preset="fast", metric="mae"),
        Regressor(preset="fast", quantiles=(0.1, 0.9)),
        Regressor(preset="smooth"),
    ],
    ids=repr,
)
def test_a_student_goes_on_with_partial_fit(teacher):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = X[:, 0] > 0.5 if isinstance(teacher, Classifier) else X[:, 0]
    student = teacher.set_params(random_state=0).fit(X, y).distill(X)
    before, threshold = student.evaluate(X, y), getattr(student, "threshold_", None)
    after = student.partial_fit(X, y).partial_fit(X, y).evaluate(X, y)
    name = "accuracy" if threshold else "r2"
    assert after != before and after[name] > before[name] - 0.02
    assert getattr(student, "threshold_", None) == threshold
