"""The cost of curvature products, and what the second-order solvers and `approximate` reach.

python benchmarks/second_order.py FOLDER
"""

import argparse
import time
import warnings
from pathlib import Path

import blas_defaults  # noqa: F401

# isort: split
import numpy as np
from harness import SHAPES, Shape, best_seconds, describe_machine, print_table, use_cores
from sklearn.neural_network import MLPRegressor
from suite import read_split

from tightknit import Network, Objective, approximate, minimize

SEEDS = range(3)


def runge(X):
    return 1 / (1 + 25 * X[:, 0] ** 2)


def franke(X):
    x, y = 9 * X.T
    return (
        0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


FUNCTIONS = {
    "Runge's": (runge, [(-1, 1)], 1e-5),
    "Runge's, times 1e3, plus 5e6, on 1e6 ± 50": (
        lambda X: 5e6 + 1e3 * runge((X - 1e6) / 50),
        [(1e6 - 50, 1e6 + 50)],
        1e-2,
    ),
    "Franke's": (franke, [(0, 1), (0, 1)], 1e-3),
    "a Gaussian of five inputs": (lambda X: np.exp(-np.sum(X * X, axis=1)), [(-1, 1)] * 5, 1e-3),
}


def product_costs(name: str, shape: Shape) -> list[str]:
    network = Network(shape.widths, "tanh", "softmax")
    f, theta = Objective(network, *shape.data(), "cross_entropy"), network.init(0)
    gauss_newton, hessian = f.gauss_newton(theta), f.hessian(theta)
    rivals = {
        "gradient": lambda: f.gradient(theta),
        "Gauss-Newton": lambda: gauss_newton @ theta,
        "Hessian": lambda: hessian @ theta,
    }
    gradient, *products = best_seconds(rivals, 30).values()
    return [name, f"{1e3 * gradient:.1f}", *(f"{product / gradient:.2f}" for product in products)]


def newton_on_pendigits(folder: Path, seed: int) -> list[object]:
    split = read_split(folder, "pendigits")
    low, high = split.X.min(), split.X.max()
    X, X_test = ((2 * (x - low) / (high - low) - 1).to_numpy() for x in (split.X, split.X_test))
    network, began = Network([16, 300, 300, 10], "sigmoid"), time.perf_counter()
    f = Objective(network, X, np.eye(10)[split.y], "squared", C=1.0)
    theta = minimize(f, network.init(seed), "newton", seed=seed).theta
    accuracy = np.mean(network.forward(theta, X_test).argmax(axis=1) == split.y_test)
    return [seed, f"{accuracy:.2%}", f"{time.perf_counter() - began:.0f}"]


def runge_fit(solver: str) -> list[str]:
    """A 1-20-1 tanh network on 200 points. scikit-learn has no penalty and no tolerance."""
    X, X_test = (np.linspace(-1, 1, n)[:, None] for n in (200, 2001))
    network, errors, began = Network([1, 20, 1], "tanh"), [], time.perf_counter()
    for seed in SEEDS:
        if solver == "lm":
            result = minimize(
                Objective(network, X, runge(X)), network.init(seed), "lm", max_iter=500
            )
            predicted = network.forward(result.theta, X_test)[:, 0]
        else:
            limits = {"max_iter": 10_000, "max_fun": 10**6, "n_iter_no_change": np.inf, "tol": 0}
            mlp = MLPRegressor(hidden_layer_sizes=20, activation="tanh", alpha=0, **limits)
            mlp.set_params(solver=solver, learning_rate_init=0.01, random_state=seed)
            predicted = mlp.fit(X, runge(X)).predict(X_test)
        errors.append(np.sqrt(np.mean(np.square(predicted - runge(X_test)))))
    name = solver if solver == "lm" else f"scikit-learn's {solver}"
    return [name, f"{np.median(errors):.1e}", f"{(time.perf_counter() - began) / len(SEEDS):.1f}"]


def approximation(name: str) -> list[object]:
    g, bounds, tolerance = FUNCTIONS[name]
    X = np.random.default_rng(9).uniform(*np.transpose(bounds), (1_000_000, len(bounds)))
    results = []
    for seed in SEEDS:
        began = time.perf_counter()
        fit = approximate(g, bounds, tolerance, seed=seed)
        seconds = time.perf_counter() - began
        results.append((np.abs(fit(X) - g(X)).max(), fit.network.widths[1], seconds))
    error, width, seconds = np.max(results, axis=0)
    return [name, f"{tolerance:g}", f"{error:.1e}", int(width), f"{seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore")
    approximate(runge, [(-1, 1)], 0.1)  # compiles
    print(describe_machine(use_cores(None)))
    header = ["shape", "gradient, ms", "Gauss-Newton, in gradients", "Hessian, in gradients"]
    print_table(header, map(product_costs, SHAPES, SHAPES.values()))
    print_table(
        ["solver", "median RMSE", "seconds"], map(runge_fit, ["lm", "lbfgs", "adam", "sgd"])
    )
    header = ["function", "tolerance", "largest error", "most units", "most seconds"]
    print_table(header, map(approximation, FUNCTIONS))
    print_table(["seed", "accuracy", "seconds"], (newton_on_pendigits(folder, s) for s in SEEDS))


if __name__ == "__main__":
    main()
