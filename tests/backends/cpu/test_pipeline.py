"""The compiled way from numbers to predictions gives what NumPy and the reference give."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from cases import EVERY_TARGET, assert_close
from scipy.special import softmax

from tightknit import Classifier
from tightknit.backends.choice import Hardware
from tightknit.backends.reference.backend import Reference
from tightknit.model.members import Member, Readout
from tightknit.sklearn import MLPClassifier
from tightknit.tables.arrays import numeric_table


def numbers(n_rows, seed, spread=1.0):
    """With holes, ties, a constant, and a column that varies only in its last digits."""
    generator = np.random.default_rng(seed)
    X = spread * generator.standard_t(3, size=(n_rows, 19))
    X[:, 1], X[:, 2], X[:, 3], X[:, 4] = X[:, 1].round(), 7, 1e12 + X[:, 3], X[:, 4] > 0
    X[:, 5:8][generator.random((n_rows, 3)) < 0.2] = np.nan
    return X


@cache
def fitted(precision="float32", **settings):
    X = numbers(300, 0)
    settings = {"hidden": (70, 9), "epochs": 5, "n_members": 3, "random_state": 0} | settings
    return Classifier(precision=precision, **settings).fit(X, np.digitize(X[:, 0], [-0.5, 0.5]))


def expected_scores(model, X):
    table = numeric_table(X) if isinstance(X, np.ndarray) else X
    features = model.encoder.transform(table, np.dtype(np.float64))
    each = [
        Reference(m.architecture, model.task.loss, features.dtype).predictor(m.theta, "scores")(
            features
        )
        for m in model.members
    ]
    return model.read_out(np.average(each, 0, [m.share for m in model.members]), features)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("target", EVERY_TARGET)
def test_on_every_target(target, precision, tolerance, monkeypatch):
    model, generator = fitted(precision)._model, np.random.default_rng(0)
    monkeypatch.setenv("TIGHTKNIT_TARGET", target)
    linear = generator.normal(size=(model.encoder.n_direct, 3))
    model = replace(model, readout=Readout(0.7, np.array([0.1, 0.2, -1.0]), linear))
    shapes = (replace(model.recipe, hidden=hidden) for hidden in ((), (5, 90, 4)))
    architectures = (shape.architecture(model.encoder, model.task) for shape in shapes)
    others = (
        Member(a, generator.normal(0, 0.2, a.n_parameters).astype(precision)) for a in architectures
    )
    model = replace(model, members=(*model.members, *(replace(m, share=2.5) for m in others)))
    X = numbers(401, 1, spread=3)
    X[0], X[1], X[2] = np.nan, 1e300, -1e300
    expected = expected_scores(model, X)
    assert_close(model.scores(numeric_table(X), Hardware(3)), expected, tolerance)
    assert_close(
        model.scores(numeric_table(X), Hardware(1), softmax=True),
        softmax(expected, axis=1),
        10 * tolerance,
    )


@pytest.mark.parametrize("settings", [{}, {"preset": "plain", "bias": False}, {"hidden": ()}])
def test_every_kind_of_array_gives_the_same(settings):
    estimator, X = fitted(**settings), numbers(50, 1).astype(np.float32)
    scores = estimator._scores(X)[0]
    assert_close(scores, expected_scores(estimator._model, X), 1e-5)
    unaligned = np.frombuffer(b" " + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    for same in (X.astype(float), X.astype(">f4"), X.T.copy().T, strided, unaligned, X.tolist()):
        assert (estimator._scores(same)[0] == scores).all()
        assert (estimator._scores(same[:1])[0] == scores[:1]).all()


@pytest.mark.parametrize("n_rows", [1, 500])
@pytest.mark.parametrize("column", [0, 18])
def test_an_infinite_number_is_named(n_rows, column):
    X = numbers(n_rows, 1)
    before = fitted().predict_proba(X)
    bad = X.copy()
    bad[-1, column] = -np.inf
    with pytest.raises(ValueError, match=f"Row {n_rows - 1} of column {column} is infinite"):
        fitted().predict(bad)
    assert (fitted().predict_proba(X) == before).all()


@pytest.mark.filterwarnings("ignore:Stochastic")
def test_threads_can_predict_at_once():
    X = np.nan_to_num(numbers(400, 1)) % 5
    spans = [slice(i, i + (1, 1, 7, 200)[i % 4]) for i in range(400)]
    for estimator in (fitted(), MLPClassifier(max_iter=2).fit(X, np.arange(400) % 3)):
        expected = estimator.predict_proba(X)
        with ThreadPoolExecutor(8) as callers:
            results = list(callers.map(estimator.predict_proba, [X[span] for span in spans]))
        assert all((own == expected[span]).all() for own, span in zip(results, spans, strict=True))


@pytest.mark.filterwarnings("ignore:Stochastic")
def test_the_drop_in_sees_every_edit_between_two_rows():
    X = np.random.default_rng(0).normal(size=(30, 4))
    mlp, row = MLPClassifier(5, max_iter=2, random_state=0).fit(X, np.arange(30) % 3), X[:1]

    def check(activation=lambda s: np.maximum(s, 0)):
        hidden = activation(row @ mlp.coefs_[0] + mlp.intercepts_[0])
        expected = softmax(hidden @ mlp.coefs_[1] + mlp.intercepts_[1], axis=1)
        assert_close(mlp.predict_proba(row), expected, 1e-12)

    check()
    mlp.coefs_[0] *= -2
    check()
    mlp.intercepts_[1] = np.array([3.0, 0, 1])
    check()
    mlp.coefs_, mlp.intercepts_[0] = [mlp.coefs_[0][:, :1], mlp.coefs_[1][:1]], np.array([9.0])
    check()
    mlp.activation = "tanh"
    check(np.tanh)


def mixed_frame(n_rows, seed):
    generator = np.random.default_rng(seed)
    X = numbers(n_rows, seed)
    words = generator.choice(["good", "bad", "dull", "very", "film", "plot", "cast"], (n_rows, 7))
    return pd.DataFrame(
        {
            "few": generator.choice(["a", "b", None, f"only {seed}"], n_rows),
            "x": X[:, 0],
            "user": generator.integers(40 + seed, size=n_rows).astype(str).astype(object) + "u",
            "day": pd.Timestamp("2020")
            + pd.to_timedelta(generator.integers(2e4, size=n_rows), "h"),
            "local": pd.to_datetime(
                1.5e9 + 9e7 * X[:, 6].clip(-30, 9), unit="s", utc=True
            ).tz_convert("America/St_Johns"),
            "holes": X[:, 5],
            "item": generator.integers(20 + seed, size=n_rows).astype(str).astype(object) + "i",
            "review": list(map(" ".join, words)),
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["plain", "default"])
@pytest.mark.parametrize(
    "columns", [None, ["few"], ["user", "few"], ["day", "local"], ["few", "holes"]]
)
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
def test_every_kind_of_column(columns, preset):
    train, later = (mixed_frame(n, seed) for n, seed in ((600, 0), (401, 1)))
    y = np.digitize(train["x"] + train["review"].str.count("good"), [0.5, 1.5])
    train = train[columns or list(train)]
    model = Classifier(preset=preset, epochs=3, n_members=2, random_state=0).fit(train, y)._model
    table = model.reader.read(later)
    expected = expected_scores(model, table)
    assert_close(model.scores(table, Hardware(3)), expected, 1e-5)
    assert_close(model.scores(table.take(slice(3)), Hardware(1)), expected[:3], 1e-5)
    by_columns = replace(table, numbers=np.asfortranarray(table.numbers))
    assert_close(model.scores(by_columns, Hardware(1)), expected, 1e-5)
