"""`smooth` beside a Gaussian process, on Latin hypercubes of published test functions.

    python benchmarks/surrogates.py [--rows 100 300] [--functions borehole] [--noise 0.05]

The process has a length scale for each input, on standardised inputs. Of a squared exponential and
a Matern 5/2 kernel, it takes the one of higher evidence; past 1,000 rows, the first alone. The
error is the RMSE on 5,000 new points, over the function's deviation. The coverage is the share of
those points, with their noise, that lie within two of our deviations. Each fit has one thread.
"""

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import blas_defaults  # noqa: F401

# isort: split
import numpy as np
import pandas as pd
from harness import describe_machine, print_table
from scipy.stats import gmean
from simulators import FUNCTIONS, latin_hypercube
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from tightknit import Regressor


def gaussian_process(X: np.ndarray, y: np.ndarray):
    is_small, scales = len(X) <= 1000, (np.full(X.shape[1], 3.0), (1e-2, 1e5))
    noise, fits = kernels.WhiteKernel(1e-4, (1e-12, 1)), []
    for shape in [kernels.RBF(*scales), kernels.Matern(*scales, nu=2.5)][: 1 + is_small]:
        kernel = kernels.ConstantKernel(1, (1e-3, 1e6)) * shape + noise
        options = {"normalize_y": True, "n_restarts_optimizer": 2 * is_small, "random_state": 0}
        process = GaussianProcessRegressor(kernel, **options)
        fits.append(make_pipeline(StandardScaler(), process).fit(X, y))
    return max(fits, key=lambda fit: fit[-1].log_marginal_likelihood_value_)


def run(job: tuple[int, str, int, float]) -> dict:
    n_rows, name, seed, noise = job
    warnings.simplefilter("ignore")
    (X, y), (new, truth) = latin_hypercube(name, n_rows, seed), latin_hypercube(name, 5000, 99)
    random, unit = np.random.default_rng(seed), truth.std()
    y, noisy = (values + random.normal(0, noise * unit, len(values)) for values in (y, truth))
    smooth = Regressor(preset="smooth", n_jobs=1, random_state=seed)
    smooth.fit(X[:10], y[:10])  # compiles
    result = {"rows": n_rows, "function": name}
    with threadpool_limits(1):
        for label, fit in (("ours", smooth.fit), ("theirs", gaussian_process)):
            began = time.process_time()
            result[label] = np.sqrt(np.mean((fit(X, y).predict(new) - truth) ** 2)) / unit
            result[f"{label}_seconds"] = time.process_time() - began
    mean, deviation = smooth.predict(new, return_std=True)
    return result | {"coverage": np.mean(np.abs(noisy - mean) <= 2 * deviation)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 300])
    parser.add_argument("--functions", nargs="+", choices=FUNCTIONS, default=list(FUNCTIONS))
    parser.add_argument("--noise", type=float, default=0.0, help="over the function's deviation")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--workers", type=int, default=1, help="fits to run side by side")
    given = parser.parse_args()
    jobs = product(given.rows, given.functions, range(given.seeds), [given.noise])
    with ProcessPoolExecutor(given.workers) as workers:
        results = pd.DataFrame(workers.map(run, jobs))
    print(describe_machine(1))
    for n_rows, some in results.groupby("rows"):
        means = some.groupby("function", sort=False).agg(gmean)
        means.loc["geometric mean"] = means.agg(gmean)
        shown = "{0.ours:.1e} {0.theirs:.1e} {1:.2f} {0.ours_seconds:.1f} {0.theirs_seconds:.1f} "
        shown += "{0.coverage:.1%}"
        lines = [
            [name, *shown.format(r, r.ours / r.theirs).split()] for name, r in means.iterrows()
        ]
        header = "smooth", "process", "ratio", "seconds", "its seconds", "coverage"
        print_table([f"{n_rows:,} rows", *header], lines)
        print()


if __name__ == "__main__":
    main()
