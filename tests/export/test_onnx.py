"""ONNX Runtime gives what the model gives."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from tightknit import Classifier, Regressor
from tightknit.core.activations import ACTIVATIONS, Activation
from tightknit.export.onnx.graph import Graph, activate

pytestmark = pytest.mark.filterwarnings("ignore:The model is no better")


def table(seed, n_rows):
    generator = np.random.default_rng(seed)
    x = generator.standard_t(2, (3, n_rows))

    def gappy(values):
        return pd.Series(values).mask(generator.random(n_rows) < 0.1)

    def codes(count):
        return gappy([f"ü{code}" for code in generator.integers(count + 3 * seed, size=n_rows)])

    hours = pd.to_timedelta(generator.integers(30_000, size=n_rows), "h")
    X = {
        "label": gappy(1e6 + x[0]),  # the name of an output
        "few": codes(3),
        "t1": gappy(generator.integers(4, size=n_rows))
        if seed
        else generator.integers(4, size=n_rows),
        "some": codes(20),
        "flag": x[1] > 0,
        "many": codes(150),
        "day": gappy(pd.Timestamp("2020-01-01") + hours),
        "constant": 7.0 + seed,
        "x": x[2],
    }
    return pd.DataFrame(X), np.tanh(x.T)


def feed(X):
    def column(values):
        if values.dtype.kind == "M":
            values = (values - pd.Timestamp(0)).dt.total_seconds()
        return (
            values.fillna("").to_numpy(object)
            if values.dtype.kind == "O"
            else values.to_numpy(float)
        )

    return {name: column(X[name])[:, None] for name in X}


def assert_agrees(model, X, inputs, tmp_path):
    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(str(tmp_path / "model.onnx"))
    for rows in (slice(None), slice(3, 4)):
        outputs = session.run(None, {name: values[rows] for name, values in inputs.items()})
        predicted = model.predict(X[rows])
        assert outputs[0].shape == predicted.shape
        if isinstance(model, Regressor):
            assert_allclose(outputs[0], predicted, rtol=1e-4, atol=1e-5)
        else:
            assert (outputs[0] == predicted).all()
        assert len(outputs) == 1 + hasattr(model, "predict_proba")
        if len(outputs) == 2:
            assert_allclose(outputs[1], model.predict_proba(X[rows]), rtol=1e-4)
    of_no_rows = session.run(None, {name: values[:0] for name, values in inputs.items()})
    assert [each.shape for each in of_no_rows] == [each[:0].shape for each in outputs]


TASKS = {
    "binary": (Classifier, {}, lambda s: s[:, 2] > 0),
    "classes": (Classifier, {}, lambda s: np.array(["a", "é", "c"])[s.argmax(axis=1)]),
    "against the rest": (Classifier, {"loss": "logistic"}, lambda s: s.argmax(axis=1) * 2.0),
    "labels": (Classifier, {}, lambda s: (s > 0).astype(int)),
    "hinge": (Classifier, {"loss": "hinge"}, lambda s: np.where(s[:, 2] > 0, 1, -1)),
    "squared labels": (Classifier, {"loss": "squared"}, lambda s: (s > 0).astype(int)),
    "real": (Regressor, {}, lambda s: 100 + s.sum(axis=1)),
    "reals": (Regressor, {"bias": False}, lambda s: s),
    "counts": (Regressor, {"loss": "poisson"}, lambda s: np.round(3 * s[:, :1] + 3)),
    "quantiles": (Regressor, {"quantiles": (0.9, 0.1, 0.5)}, lambda s: s[:, 1]),
    "quantiles of two": (Regressor, {"quantiles": (0.49, 0.5)}, lambda s: s[:, :2]),
}


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["plain", "fast", "default", "best"])
@pytest.mark.parametrize("task", TASKS)
def test_every_preset_and_task_on_a_table(task, preset, tmp_path):
    (kind, settings, targets), (X, signals), (X_new, _) = TASKS[task], table(0, 400), table(1, 100)
    model = kind(preset=preset, hidden=(16, 8), epochs=8, random_state=0, **settings)
    assert_agrees(model.fit(X, targets(signals)), X_new, feed(X_new), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_an_array_goes_in_as_one_matrix(activation, dtype, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 5)).astype(dtype)
    y = X[:, 0] * X[:, 1]
    X[X > 1.5] = np.nan
    settings = {"hidden": 8, "epochs": 5, "precision": np.dtype(dtype).name, "random_state": 0}
    assert_agrees(Regressor(activation=activation, **settings).fit(X, y), X, {"X": X}, tmp_path)


class Softplus(Activation):
    def value(self, xp, s):
        return xp.maximum(0.0, s) + xp.log1p(xp.exp(-xp.abs(s)))


class Medley(Activation):
    """Every other operator and function that a formula may use."""

    def value(self, xp, s):
        steps = xp.where(s <= -1, xp.ones_like(s), 2.0) + xp.where(s >= 1, 3.0, xp.zeros_like(s))
        size = xp.sqrt(xp.minimum(s * s, 9.0)) + xp.log(2 + xp.abs(s)) / 3
        return steps + xp.where(s > 0, 1.0, 0.5) * (2 - 1 / (1 + size))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", [*ACTIVATIONS, "new softplus", "new medley"])
def test_an_activation_needs_no_second_definition(name, dtype, monkeypatch):
    monkeypatch.setitem(ACTIVATIONS, "new softplus", Softplus())
    monkeypatch.setitem(ACTIVATIONS, "new medley", Medley())
    s, graph = np.linspace(-60, 60, 481, dtype=dtype)[:, None], Graph(["s"])
    graph.output("z", activate(name, graph.input("s", dtype, 1)), 1)
    [z] = onnxruntime.InferenceSession(graph.to_bytes("0", {})).run(None, {"s": s})
    assert z.dtype == dtype
    tolerance = 50 * np.finfo(dtype).eps
    # ONNX Runtime's own sigmoid has no relative accuracy in its lower tail.
    assert_allclose(z, ACTIVATIONS[name].value(np, s), tolerance, tolerance * (name == "silu"))


def test_tables_of_one_kind_and_sparse_ones(tmp_path):
    X, signals = table(0, 400)
    for names in (["some"], ["few"], ["flag"]):
        model = Regressor(hidden=(), epochs=3).fit(X[names], signals[:, 1])
        assert_agrees(model, X[names], feed(X[names]), tmp_path)
    X = sparse.random_array((400, 9), density=0.3, format="csr", random_state=0)
    model = Regressor(hidden=8, epochs=3).fit(X, signals[:, 1])
    assert_agrees(model, X, {"X": X.toarray()}, tmp_path)


def test_labels_keep_their_spelling_and_the_graph_meets_the_standard(tmp_path):
    X, signals = table(0, 400)
    y = np.array(["1.0", "1", "2.00"])[signals.argmax(axis=1)]
    assert_agrees(Classifier(hidden=8, epochs=8).fit(X, y), X, feed(X), tmp_path)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)  # types and shapes too
