"""`jacobian`, against finite differences of the predictions."""

import numpy as np
import pandas as pd
import pytest
from cases import assert_close
from scipy.optimize import minimize

from tightknit import Classifier, Regressor

QUICK = {"n_members": 2, "epochs": 15, "precision": "float64", "random_state": 0}
STEPS = {"far": 1e-6, "tiny": 1e-12, "count": 1e-6, "years": 1e-7, "when": 1}
pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


@pytest.fixture(scope="module")
def table():
    random, n = np.random.default_rng(0), 400
    X = pd.DataFrame({"id": np.arange(n), "far": random.lognormal(0, 2, n)})
    X["tiny"], X["count"] = random.normal(0, 1e-6, n), random.integers(5, size=n) * 1.0
    X["years"], X["town"] = random.uniform(1, 2, n), random.choice([*"abcdefghijklmnopqrst"], n)
    X["when"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        random.integers(1000, 1e8, size=n), "s"
    )
    signal = np.log(X.far) + 1e6 * X.tiny * X["count"] / 3 + np.sin(X.when.dt.hour / 4)
    return X.assign(far=X.far.where(X.index % 10 > 0)), signal.to_numpy()


CASES = [
    *((Regressor(preset=p), lambda s: s) for p in ("plain", "fast", "default", "best", "smooth")),
    (Regressor(preset="smooth"), lambda s: np.c_[np.exp(s / 4), s]),
    (Regressor(quantiles=(0.9, 0.1, 0.5)), lambda s: np.c_[np.exp(s / 2), s]),
    (Regressor(), lambda s: np.maximum(s, 0) ** 2),
    (Regressor(loss="poisson", exposure="years"), lambda s: np.exp(s / 3)),
    (Classifier(), lambda s: s > 0),
    (Classifier(), lambda s: np.digitize(s, [-1, 1])),
    (Classifier(loss="logistic"), lambda s: np.digitize(s, [-1, 1])),
    (Classifier(loss="squared"), lambda s: s > 0),
    (Classifier(), lambda s: np.c_[s > 0, s < 1]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "target"), CASES)
def test_it_matches_central_differences_even_on_knots(model, target, table):
    X, signal = table
    model.set_params(**QUICK).fit(X, target(signal))
    method = next(m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m))
    predict, rows = getattr(model, method), X[:40]
    jacobian = model.jacobian(rows)
    for name, step in STEPS.items():
        move = pd.Timedelta(seconds=step) if name == "when" else step
        ahead, behind = (predict(rows.assign(**{name: rows[name] + k * move})) for k in (1, -1))
        expected = (ahead - behind).reshape(len(rows), -1) / (2 * step)
        assert_close(jacobian[:, :, list(X).index(name)], expected, 1e-4)
    assert not jacobian[:, :, [0, 5]].any() and not jacobian[::10, :, 1].any()


@pytest.mark.slow
def test_it_leads_scipy_to_a_surrogates_minimum():
    X = np.random.default_rng(0).uniform([0, 1e3], [1e-3, 3e3], (80, 2))
    unit = np.array([1e-3, 1e3])
    model = Regressor(preset="smooth", random_state=0).fit(X, np.sum((X / unit - [0.4, 2]) ** 2, 1))
    found = minimize(
        lambda x: model.predict([x * unit])[0],
        [0.9, 1.2],
        jac=lambda x: model.jacobian([x * unit])[0, 0] * unit,
    )
    assert found.x == pytest.approx([0.4, 2], abs=1e-3)
