"""The C file, compiled strictly and set beside `predict`."""

from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
from cases import assert_close, smooth_table
from compiled import BUILDS, Compiled, needs_compiler, predicted_by_program
from promises.stored import NEW

import tightknit
from tightknit import Classifier, Regressor
from tightknit.sklearn import MLPClassifier, MLPRegressor

QUICK = {"n_members": 2, "epochs": 8, "random_state": 0}
ODD = ['a"; system("x"); //', "*/ $x \\", "??/", "é\n€", "%s" + "long" * 1200]
pytestmark = [
    needs_compiler,
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


def assert_agrees(model, X, folder):
    model.to_c(folder / "m.c")
    y = (compiled := Compiled(folder / "m.c")).predict(X)
    method = next(m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m))
    assert_close(y, expected := getattr(model, method)(X).reshape(y.shape), 1e-4)
    for build in BUILDS:
        assert_close(predicted_by_program(folder, X, build), expected, 1e-4)
    if hasattr(model, "classes_") and model.predict(X).ndim == 1:
        choices = [compiled.library.m_class(row.ctypes) for row in y]
        assert (model.classes_[choices] == model.predict(X)).all()
    return compiled


def mixed(n_rows, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"id": np.arange(n_rows), "x": random.lognormal(size=n_rows)})
    X["flag"], X["colour"] = random.random(n_rows) < 0.5, random.choice([*"rgb"], n_rows)
    X["shop"], X["item"] = (
        random.choice([f"{c} {i}" for i in range(20 + seed)], n_rows) for c in "ab"
    )
    hours = pd.to_timedelta(random.integers(24 * 1500 * (1 + seed), size=n_rows), "h")
    X["when"] = pd.Timestamp("2019-01-01", tz="Europe/Paris") + hours
    signal = (
        np.log(X.x) + X.flag + (X.shop < "a 15") * (X["item"] < "b 15") + 5 * (X.when.dt.day == 1)
    )
    for name in ("x", "colour", "shop", "when"):
        X[name] = X[name].where(random.random(n_rows) > 0.05)
    X["years"] = random.uniform(0.5, 2, n_rows)
    return X, signal.to_numpy()


CASES = [
    *((Regressor(preset=name), lambda s: s) for name in ("plain", "fast", "default", "smooth")),
    (Regressor(preset="best", n_members=15), lambda s: np.c_[s, np.exp(s)]),
    (Regressor(quantiles=(0.9, 0.1, 0.5), missing=["-1"]), lambda s: np.c_[np.exp(s), s]),
    (Regressor(loss="tweedie", exposure="years"), lambda s: np.maximum(s, 0)),
    (Regressor(hidden=(), bias=False, precision="float64"), lambda s: s),
    (Regressor(activation=lambda xp, s: xp.erf(s) + xp.sin(s) ** 2 + xp.softplus(s)), lambda s: s),
    (Regressor(hidden=(8,) * 4, activation=("gelu", "elu", "leaky_relu", "softplus")), lambda s: s),
    (Classifier(metric="f1"), lambda s: s > 2),
    (Classifier(), lambda s: np.digitize(s, [0, 1])),
    (Classifier(loss="logistic", preset="plain"), lambda s: np.digitize(s, [0, 1])),
    (Classifier(loss="hinge"), lambda s: s > 1),
    (Classifier(loss="squared"), lambda s: s > 1),
    (Classifier(), lambda s: np.c_[s > 0, s < 2]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "target"), CASES)
def test_it_agrees_with_predict(model, target, tmp_path):
    (X, signal), new = mixed(300 if model.preset == "smooth" else 2500, 0), mixed(300, 1)[0]
    model.set_params(**QUICK | {"n_members": model.n_members or 2}).fit(X, target(signal))
    new.loc[:2, "x"] = -1, 1e30, -1e3
    assert assert_agrees(model, new, tmp_path).texts("columns") == list(X)


@pytest.mark.slow
def test_names_and_labels_stay_text(tmp_path):
    codes = np.random.default_rng(0).integers(5, size=300)
    X = pd.DataFrame({ODD[0]: np.take(ODD, codes), ODD[1]: codes % 2 * 0.5})
    model = Classifier(kinds={ODD[0]: "category"}, **QUICK).fit(X, np.take(ODD, (codes + 1) % 5))
    compiled = assert_agrees(model, X, tmp_path)
    assert compiled.texts("columns") == ODD[:2] and compiled.texts("classes") == sorted(ODD)


@pytest.mark.slow
def test_a_sparse_model_takes_dense_rows(tmp_path):
    X = scipy.sparse.random_array((300, 400), density=0.02, random_state=0).toarray()
    X[:, 7] = np.random.default_rng(0).normal(2000, 5, 300)
    assert_agrees(Regressor(**QUICK).fit(scipy.sparse.csr_array(X), X[:, 7]), X, tmp_path)


def test_a_released_model_is_exported(tmp_path):
    """Its dates have the first format's inputs."""
    model = tightknit.load(Path(__file__).parents[1] / "promises/format_1/quantiles.safetensors")
    assert "Cycles" in str(model._model.encoder.blocks)
    assert_agrees(model, NEW, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (MLPRegressor(activation="tanh"), lambda y: y),
        (MLPRegressor(loss="poisson"), lambda y: np.c_[y > 0, y > 1] * 1.0),
        (MLPClassifier(activation="logistic"), lambda y: np.where(y > 0, "up", "down")),
        (MLPClassifier(), lambda y: np.digitize(y, [-1, 1])),
        (MLPClassifier(), lambda y: np.c_[y > 0, y < 1]),
    ],
)
def test_the_drop_in_exports_to_both(model, target, tmp_path):
    X, y = smooth_table()
    model.set_params(max_iter=10, random_state=0).fit(X, target(y)).to_onnx(tmp_path / "m.onnx")
    assert_agrees(model, X, tmp_path)
    outputs = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"X": X})
    assert_close(outputs[-1], getattr(model, "predict_proba", model.predict)(X), 1e-6)
    assert len(outputs) == 1 or (outputs[0] == model.predict(X)).all()


@pytest.mark.slow
def test_the_command_names_it_after_its_file_and_refuses_text(run, frame):
    X, y = smooth_table()
    Regressor(**QUICK).fit(X, y).save("model")
    run("export", "model", "-o", "2 fast-x.c")
    found = Compiled("2 fast-x.c", "model_2_fast_x").predict(X)
    assert_close(found[:, 0], tightknit.load("model").predict(X), 1e-4)
    assert Path("2 fast-x.c").read_text().count("#include") == 1
    run("train", "data.csv", "--target", "amount", "--text", "word", "--preset", "fast", "-o", "t")
    assert "cannot normalise and hash words" in run("export", "t", "-o", "t.c", status=2).err
    assert not Path("t.c").exists()
