"""Tables that suit trees: few of many columns matter, and the target jumps at thresholds."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from tightknit import Regressor
from tightknit.model.recipe import InputRates
from tightknit.model.settings import Settings
from tightknit.model.task import Head
from tightknit.training.plan import presets
from tightknit.training.plan.profile import Profile

SIGNALS = {
    "steps": lambda X: (X[:, 0] > 0.3) + 1.5 * (X[:, 1] < -0.5) * (X[:, 2] > 0),
    "a product": lambda X: X[:, 0] * X[:, 1] + np.abs(X[:, 2]),
}


def table(name):
    random = np.random.default_rng(0)
    X = random.normal(size=(9000, 50))
    y = SIGNALS[name](X) + 0.5 * random.normal(size=len(X))
    return (X[:3000], y[:3000]), X[3000:], y[3000:]


@pytest.mark.slow
@pytest.mark.parametrize("name", SIGNALS)
def test_three_columns_of_fifty_are_learned_about_as_well_as_by_trees(name):
    rows, X, y = table(name)
    trees = HistGradientBoostingRegressor(early_stopping=True, random_state=0)
    ours, theirs = (np.std(m.fit(*rows).predict(X) - y) for m in (Regressor(random_state=0), trees))
    assert ours < 1.05 * theirs


@pytest.mark.slow
def test_the_decay_of_the_scales_switches_idle_columns_off(monkeypatch):
    rows, X, _ = table("steps")
    other_idle_values = np.c_[X[:, :3], X[::-1, 3:]]

    def idle_effect():
        models = (Regressor(random_state=seed).fit(*rows) for seed in range(3))
        return np.mean([np.std(m.predict(X) - m.predict(other_idle_values)) for m in models])

    with_decay = idle_effect()
    monkeypatch.setattr(presets, "_SELECTIVE", InputRates())
    assert with_decay < 0.8 * idle_effect()


@pytest.mark.parametrize("given", [{"weight_decay": 0}, {"C": 1.0}, {"schedule": "constant"}])
def test_no_member_has_quick_scales_that_nothing_restrains(given):
    recipe = presets.choose_recipe(Settings(preset="best", **given), Head(), Profile(5000, 10))
    assert {v.input_rates or recipe.input_rates for v in recipe.variants} == {InputRates()}
