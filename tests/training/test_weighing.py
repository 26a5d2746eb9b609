"""Members that differ, on shared folds."""

import pickle

import numpy as np
import onnxruntime
import pytest
from cases import smooth_table
from numpy.testing import assert_allclose

from tightknit import Regressor
from tightknit.core.data import DataSet
from tightknit.core.own_losses import make_loss
from tightknit.model.settings import Settings
from tightknit.model.task import Head
from tightknit.training.plan.presets import choose_recipe
from tightknit.training.plan.profile import Profile
from tightknit.training.postprocess.member_weights import _best_shares
from tightknit.training.shared.baseline import Baseline

BEST = {"preset": "best", "random_state": 0, "n_jobs": 1, "epochs": 15}


@pytest.fixture(scope="module")
def model():
    return Regressor(**BEST).fit(*smooth_table(), assess=True)


def shares_for(n_rows, noises, seed=0):
    random = np.random.default_rng(seed)
    truth = random.normal(size=(n_rows, 1))
    data = DataSet(truth, truth + 0.5 * random.normal(size=truth.shape), None)
    scores = np.array([truth + noise * random.normal(size=truth.shape) for noise in noises])
    return _best_shares(scores, data, Baseline(1, "identity", make_loss("squared", {}), data))


def test_many_rows_give_shares_by_inverse_variance():
    noises = np.array([0.3, 0.6, 0.9])
    assert_allclose(shares_for(50_000, noises), noises**-2 / np.sum(noises**-2), atol=0.015)


def test_few_rows_keep_like_members_near_equal():
    assert max(shares_for(60, [0.1] * 5, seed).max() for seed in range(10)) < 0.45


@pytest.mark.slow
def test_members_differ_and_share_their_folds(model):
    members = model._fitted.members
    assert len({member.architecture for member in members}) > 3
    assert len(model._held_out.folds) == 5 and model.scores_["rows"] == 300
    shares = np.array([member.share for member in members]).reshape(-1, 5)
    assert not np.ptp(shares, axis=1).any() and np.ptp(shares) > 0.1


def test_members_never_differ_in_what_the_user_set():
    given = Settings(preset="best", hidden=(8,), dropout=0.05)
    recipe = choose_recipe(given, Head(), Profile(500, 4))
    members = [recipe.for_member(n) for n in range(recipe.n_members)]
    assert {(m.hidden, m.activation, m.dropout) for m in members} == {((8,), "silu", 0.05)}
    assert len({member.weight_decay for member in members}) > 1


@pytest.mark.slow
def test_a_time_limit_makes_room_for_more(model):
    longer = Regressor(**BEST | {"epochs": 1, "time_limit": 3600}).fit(*smooth_table())
    assert longer.settings_["n_members"] == 200 > model.settings_["n_members"]


@pytest.mark.slow
def test_they_are_exported_and_trained_further(model, tmp_path):
    X, y = smooth_table(seed=1)
    model.to_onnx(tmp_path / "m.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"X": X})[0]
    assert_allclose(found, model.predict(X), atol=1e-4)
    copy, before = pickle.loads(pickle.dumps(model)), model.score(X, y)
    assert copy.partial_fit(X, y).score(X, y) > before - 0.01
    assert copy.set_params(warm_start=True).fit(X, y).score(X, y) > before - 0.01
