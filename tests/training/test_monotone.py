"""Directions hold for every input, even where the data pulls the other way."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
from cases import assert_close, recipe_case

import tightknit
from tightknit import Classifier, Regressor
from tightknit.backends.choice import make_backend
from tightknit.core.problem import Problem
from tightknit.core.updates import Adam
from tightknit.solvers.minibatch import MiniBatch

SIGNS = {"up": 1, "down": -1, "flag": 1}
pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


def table(n_rows, seed=0):
    """Its signal goes against each direction: throughout, or in places."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(n_rows, 3)), columns=["up", "down", "free"])
    X["flag"], X["town"] = (
        random.random(n_rows) < 0.5,
        random.choice([*"abcdefghijklmnopqrst"], n_rows),
    )
    signal = np.sin(3 * X.up) + X.up * X.free + X.down + 2 * X.free - X.flag + (X.town < "h")
    return X.assign(down=X.down.where(random.random(n_rows) > 0.1)), signal.to_numpy()


def assert_monotone(predict, seed=1):
    rows = table(30, seed)[0]
    rows["free"] *= np.repeat([1, 10, 1e6], 10)
    far = np.geomspace(3, 1e12, 15)
    for name, sign in SIGNS.items():
        grid = [False, True] if name == "flag" else np.r_[-far[::-1], np.linspace(-3, 3, 100), far]
        swept = rows.loc[rows.index.repeat(len(grid))].assign(**{name: np.tile(grid, len(rows))})
        values = predict(swept).reshape(len(rows), len(grid), -1)
        rounding = 2e-5 * np.maximum(1, np.abs(values).max(axis=1, keepdims=True))
        assert (sign * np.diff(values, axis=1) >= -rounding).all(), name


CASES = [
    (Regressor(), lambda s: s),
    (Regressor(preset="best", n_members=45, epochs=3), lambda s: s),
    (Regressor(preset="plain", dropout=0.2), lambda s: s),
    (Regressor(hidden=()), lambda s: s),
    (Regressor(hidden=(1, 5), activation=("tanh", "sigmoid"), solver="sgd"), lambda s: s),
    (Regressor(batch_size=2, epochs=2, precision="float64"), lambda s: np.c_[s, -s]),
    (Regressor(quantiles=(0.1, 0.5, 0.9)), np.exp),
    (Regressor(loss="tweedie", validation_fraction=0, epochs=None), lambda s: np.maximum(s, 0)),
    (Classifier(), lambda s: s > 0),
    (Classifier(loss="cross_entropy", metric="f1"), lambda s: s > 0),
    (Classifier(), lambda s: np.c_[s > 0, s < 1]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "target"), CASES)
def test_no_input_breaks_a_direction(model, target):
    X, signal = table(500)
    quick = {"preset": "fast"} if model.preset == "default" else {}
    model.set_params(monotone=SIGNS, random_state=0, **quick).fit(X, target(signal))
    if isinstance(model, Regressor):
        assert_monotone(model.predict)
    else:
        assert_monotone(lambda rows: model.predict_proba(rows)[:, len(model.target_names_) == 1 :])


@pytest.mark.slow
def test_they_hold_through_more_training_saving_and_export(tmp_path):
    X, signal = table(600)
    model = Regressor(preset="fast", monotone=SIGNS, random_state=0)
    model.fit(X, X.up - X.down.fillna(0) + X.flag + X.free).save(tmp_path / "model")
    model = tightknit.load(tmp_path / "model")
    for _ in range(10):
        model.partial_fit(X, signal - 3 * X.up)
    assert_monotone(model.predict)
    model.set_params(warm_start=True).fit(*table(600, seed=2)).to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")

    def exported(rows):
        inputs = {c: rows[[c]].to_numpy(object if c == "town" else float) for c in rows}
        return session.run(None, inputs)[0]

    assert_monotone(exported)


@pytest.mark.slow
def test_a_warm_start_can_add_them():
    model = Regressor(preset="fast", random_state=0, warm_start=True).fit(*table(600))
    assert_monotone(model.set_params(monotone=SIGNS).fit(*table(600, seed=2)).predict)


def test_true_directions_cost_little_and_leave_other_columns_free():
    X = np.random.default_rng(0).uniform(-2, 2, (5000, 3))
    y = np.tanh(3 * X[:, 0]) * (3 + X[:, 2]) - np.exp(X[:, 1]) + 2 * np.cos(2 * X[:, 2])
    model = Regressor(preset="fast", monotone={0: 1, 1: -1}, random_state=0).fit(X[:4000], y[:4000])
    assert model.score(X[4000:], y[4000:]) > 0.997


@pytest.mark.parametrize("batch_size", [2, 9])
def test_the_engine_clips_as_the_reference_does(batch_size):
    arguments, data, theta = recipe_case("all")
    solver = MiniBatch(Adam(), 0.1, batch_size, bounds=(theta - 0.15, theta + 0.05))
    ends = []
    for name in ("cpu", "reference"):
        run = solver.start(problem := Problem(make_backend(*arguments, name=name), data), theta)
        for _ in range(3):
            run.step(problem, 0.0)
        ends.append(run.theta)
    assert_close(*ends, 1e-9)
    assert (np.min(ends[0] - theta), np.max(ends[0] - theta)) == pytest.approx((-0.15, 0.05))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Regressor(monotone={"upp": 1}), "names no feature. Did you mean 'up'"),
        (Regressor(monotone={"town": 1}), "that column's kind is category"),
        (Regressor(monotone={"up": 2}), "must be a dict of 1 and -1"),
        (Regressor(monotone={"up": 1, "UP": -1}), "two directions"),
        (Regressor(monotone={"up": 1}, time_column="up"), "is the time_column"),
        (Regressor(monotone=SIGNS, solver="lbfgs"), "guaranteed with solver='lbfgs'"),
        (Regressor(monotone=SIGNS, preset="plain", activation="silu"), "guaranteed with silu"),
        (Regressor(monotone=SIGNS, output="silu"), "guaranteed with silu"),
        (Classifier(monotone=SIGNS), "guaranteed with 3 classes"),
    ],
)
def test_what_cannot_be_kept_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(table(60)[0], np.arange(60) % 3)


def test_a_sparse_table_gives_the_same_model_as_a_dense_one():
    X = scipy.sparse.random_array((200, 5), density=0.4, rng=0).tocsr()
    y, model = (
        np.sin(6 * X.toarray()[:, 0]),
        Regressor(preset="fast", monotone={0: 1}, random_state=0),
    )
    assert (model.fit(X, y).predict(X) == model.fit(X.toarray(), y).predict(X)).all()


def test_the_flags(run):
    X, signal = table(3000)
    X.assign(y=signal).to_csv("t.csv", index=False)
    train = "train", "t.csv", "--target", "y", "--preset", "fast", "--max-memory", "1GB"
    run(*train, "--increasing", "up", "--increasing", "FLAG", "--decreasing", "down")
    assert_monotone(tightknit.load("model.safetensors").predict)
    assert "number, decreasing" in run("inspect", "model.safetensors").out
    assert "--decreasing 'town' needs" in run(*train, "--decreasing", "town", status=2).err
    assert "both name" in run(*train, "--decreasing", "up", "--increasing", "up", status=2).err


def test_a_warm_start_cannot_constrain_what_was_the_time():
    """The earlier encoder gives that column a trend, which no constraint would bound."""
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = Regressor(time_column=0, epochs=3, n_members=1).fit(X, X.sum(axis=1))
    with pytest.raises(ValueError, match="cannot change which column of numbers"):
        model.set_params(warm_start=True, time_column=1, monotone={0: -1}).fit(X + 1, X.sum(axis=1))
