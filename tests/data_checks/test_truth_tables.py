"""A tiny table that gives a function for every input is learned exactly, and noise is not."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tightknit import Classifier, DataWarning, Regressor

SEEDED = {"random_state": 0, "n_jobs": 1}


def grid(*sizes):
    return np.array(list(itertools.product(*map(range, sizes))))


XOR, WORDS = np.array([0, 1, 1, 0]), np.array(["off", "on"])
FUNCTIONS = {
    "xor": (grid(2, 2), XOR),
    "xor of words": (pd.DataFrame(WORDS[grid(2, 2)], columns=["a", "b"]), XOR),
    "xor with a row twice": (grid(2, 2)[[0, 1, 2, 3, 3]], XOR[[0, 1, 2, 3, 3]]),
    "and": (grid(2, 2), np.array([0, 0, 0, 1])),
    "rock, paper, scissors": (grid(3, 3), grid(3, 3) @ [1, -1] % 3),
    "parity of five bits": (grid(2, 2, 2, 2, 2), grid(2, 2, 2, 2, 2).sum(axis=1) % 2),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("preset", ["default", "plain"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_complete_function_is_learned(name, preset):
    X, y = FUNCTIONS[name]
    assert Classifier(preset=preset, **SEEDED).fit(X, y).score(X, y) == 1
    assert_allclose(Regressor(preset=preset, **SEEDED).fit(X, y).predict(X), y, atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "X", [grid(2, 2, 2, 2, 2, 2), grid(8, 8), np.random.default_rng(1).normal(size=(40, 2))]
)
def test_noise_still_gives_a_constant(X):
    y = np.random.default_rng(0).permutation(len(X)) % 2
    with pytest.warns(DataWarning, match="constant"):
        model = Classifier(**SEEDED).fit(X, y)
    assert np.abs(model.predict_proba(X) - 0.5).mean() < 0.15  # 0.5 if it is learned by heart
