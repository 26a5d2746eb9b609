"""The hint about `time_column` follows from a date's effect, and not from the order of the rows."""

import warnings

import numpy as np
import pandas as pd
import pytest

from tightknit import Classifier, Regressor

LEVELS = {
    "trend": lambda days, random: days / 300,
    "random walk": lambda days, random: np.cumsum(0.1 * random.normal(size=1100))[days],
    "step": lambda days, random: 1.5 * (days > 900),
    "none": lambda days, random: 0,
    "daily noise": lambda days, random: random.normal(size=1100)[days],
    "seasons": lambda days, random: 2 * np.sin(days * 2 * np.pi / 365.25) + (days % 7 == 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("estimator", [Classifier, Regressor])
def test_a_level_that_drifts_gets_the_hint(level, is_sorted, estimator):
    random = np.random.default_rng(0)
    days, x = random.integers(1100, size=3000), random.normal(size=3000)
    days = np.sort(days) if is_sorted else days
    X = pd.DataFrame({"when": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), "x": x})
    y = 2 * x + LEVELS[level](days, random) + 0.5 * random.normal(size=3000)
    model = estimator(preset="fast", epochs=1, n_members=1, random_state=0, n_jobs=1)
    with warnings.catch_warnings(record=True, action="always") as said:
        model.fit(X, y > np.median(y) if estimator is Classifier else y)
    is_hinted = any("time_column='when'" in str(warning.message) for warning in said)
    assert is_hinted == (level in ("trend", "random walk", "step"))
