"""Made-up tables of censored durations, whose true survival curves are known."""

import numpy as np
import pandas as pd

QUICK = {"preset": "fast", "n_jobs": 1, "random_state": 0}


def true_survival(X, times):
    scales, shapes = _weibull(X)
    return np.exp(-((np.asarray(times) / scales[:, None]) ** shapes[:, None]))


def lifetimes(n_rows=600, seed=0):
    """Return X and y. Age shortens life, and the two arms' curves cross at the time 100."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"age": random.normal(size=n_rows), "noise": random.normal(size=n_rows)})
    X["arm"] = random.choice(["surgery", "drugs"], n_rows)
    scales, shapes = _weibull(X)
    ends, censored = scales * random.weibull(shapes), random.uniform(0, 400, n_rows)
    return X, pd.DataFrame({"days": np.minimum(ends, censored), "died": ends <= censored})


def _weibull(X):
    return 100 * np.exp(-0.6 * X.age.to_numpy()), np.where(X.arm == "surgery", 0.7, 2.0)
