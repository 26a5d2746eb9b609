"""Pairs of many-valued categories."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tightknit import Regressor
from tightknit.encoding.target_encoding.combinations import Combinations

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}


def ratings(n_rows=6000, seed=0):
    """Each pair has an effect of its own, and neither label says anything alone."""
    random = np.random.default_rng(seed)
    users, items = random.integers(30, size=(2, n_rows))
    X = pd.DataFrame({"user": [f"u{n}" for n in users], "item": [f"i{n}" for n in items]})
    X["x"] = random.normal(size=n_rows)
    return X, np.random.default_rng(9).normal(size=(30, 30))[users, items] + X.x / 2


@pytest.fixture(scope="module")
def model():
    return Regressor(**FAST).fit(*ratings())


def test_a_pairs_effect_is_learned_and_scored_honestly(model):
    score = model.score(*ratings(seed=1))
    assert score > 0.95 and model.scores_["r2"] == pytest.approx(score, abs=0.03)


def test_labels_with_no_joint_effect_get_no_combinations():
    X, _ = ratings()
    y = X.user.str.len() + X.x + np.random.default_rng(1).normal(size=len(X))
    assert Regressor(**FAST, epochs=1).fit(X, y)._fitted.encoder.block(Combinations) is None


def test_counts_are_the_tables_and_leave_single_rows_out(model):
    [pair] = [
        c for c in model._fitted.encoder.block(Combinations).combinations if len(c.columns) > 1
    ]
    counts = ratings()[0].groupby(["user", "item"]).size()
    assert counts.min() == 1
    assert_allclose(
        np.sort(np.expm1(pair.values[:-1, -1] / 0.9)), np.sort(counts[counts > 1]), rtol=1e-5
    )


@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
def test_onnx_agrees(model, tmp_path):
    X = ratings(300, seed=1)[0]
    X.loc[:20, "user"], X.loc[10:30, "item"] = "new", None
    model.to_onnx(tmp_path / "m.onnx")
    inputs = {name: X[[name]].fillna("").to_numpy() for name in X}
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)[0]
    assert_allclose(found, model.predict(X), atol=1e-4)


def test_a_warm_start_keeps_the_pairs(model):
    warm = pickle.loads(pickle.dumps(model)).set_params(warm_start=True)
    X, y = ratings(300, seed=2)
    X.loc[:20, "user"] = "new"
    assert warm.fit(X, y).score(*ratings(seed=1)) > 0.9


def test_both_columns_get_the_credit():
    _, rises = Regressor(**FAST).fit(*ratings(), assess=True)._held_out.importances()
    assert rises[0] == pytest.approx(rises[1], rel=0.2) and rises[1] > rises[2]
