"""One fit for each of the newer features, to be crossed with each way of running and exporting.

As a script under mpiexec, it trains them all on ranks.
"""

import warnings

import numpy as np
import pandas as pd

from tightknit import Regressor

QUICK = {"epochs": 30, "n_members": 2, "n_jobs": 1, "random_state": 0}
FEATURES = {
    "text": {"kinds": {"note": "text"}},
    "time": {"time_column": "day"},
    "directions": {"monotone": {"x": 1}},
    "exposure": {"exposure": "years", "loss": "tweedie"},
    "formulas": {
        "activation": lambda xp, s: s + xp.sin(s) ** 2,
        "loss": lambda xp, z, y: xp.log1p((z - y) ** 2),
    },
    "warm start": {"warm_start": True},
    "smooth": {"preset": "smooth"},
    "smooth targets": {"preset": "smooth"},
}
# The words of each refusal. Every other pair works.
REFUSED = {
    ("text", "onnx"): "cannot normalise and hash words",
    ("text", "c"): "cannot normalise and hash words",
}


def rows(feature, seed=0, n_rows=1500):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"x": random.normal(size=n_rows), "years": random.uniform(1, 2, n_rows)})
    X["day"] = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(700, size=n_rows), "D")
    X["colour"] = random.choice(["red", "blue"], n_rows)
    signal = 2 + np.tanh(X.x) + (X.colour == "red")
    if feature == "text":
        words = random.choice([f"word{i}" for i in range(30)], (n_rows, 5))
        X["note"], signal = list(map(" ".join, words)), signal + (words == "word1").any(axis=1)
    y = pd.DataFrame({"y": signal * X.years + random.normal(0, 0.05, n_rows)})
    return X, y.assign(other=X.x**2) if feature == "smooth targets" else y


def estimator(feature, **settings):
    """For a warm start, it has been fitted on other rows."""
    model = Regressor(**QUICK | FEATURES[feature])
    if model.warm_start:
        model.fit(*rows(feature, seed=2, n_rows=300))
    return model.set_params(**settings)


def check(model, feature):
    """That it has learned, and keeps what the feature promises. Gives its predictions."""
    X, y = rows(feature, seed=1, n_rows=300)
    predicted = model.predict(X)
    assert model.score(X, y) > 0.9
    if feature == "directions":
        assert (model.predict(X.assign(x=X.x + 0.5)) >= predicted - 1e-4).all()
    if feature == "exposure":
        assert np.allclose(model.predict(X.assign(years=2 * X.years)), 2 * predicted)
    return predicted


if __name__ == "__main__":
    from mpi4py.MPI import COMM_WORLD as comm

    warnings.simplefilter("ignore")
    for feature in FEATURES:
        own = [part[comm.rank :: comm.size] for part in rows(feature)]
        predicted = check(estimator(feature).fit(*own, comm=comm), feature)
        assert (comm.bcast(predicted) == predicted).all()
        print("passed", feature)
