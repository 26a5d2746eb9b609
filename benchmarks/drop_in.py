"""The drop-in beside scikit-learn's MLP, at default settings on real tables.

    python benchmarks/drop_in.py FOLDER [--rounds N] [TABLE ...]

Numbers are standardised, and categories are one-hot. Each time is of a whole `fit` of 20 epochs,
and scikit-learn keeps the better of one thread and all. The last row calls `partial_fit` on 32
rows of the first table at a time.
"""

import argparse
import warnings
from pathlib import Path

import blas_defaults  # noqa: F401

# isort: split
import numpy as np
from harness import best_seconds, describe_machine, print_table, use_cores
from peers import sklearn_mlp
from sklearn import neural_network
from suite import read_split
from threadpoolctl import threadpool_limits

from tightknit import sklearn as drop_in

EPOCHS, CALLS = 20, 400


def prepared(folder: Path, table: str) -> tuple[str, np.ndarray, np.ndarray]:
    split = read_split(folder, table)
    X = np.ascontiguousarray(sklearn_mlp(split, 0)[0].fit_transform(split.X))
    if split.is_regression:
        return "MLPRegressor", X, (split.y - split.y.mean()) / split.y.std()
    return "MLPClassifier", X, np.unique(split.y, return_inverse=True)[1]


def fit(kind: type, X: np.ndarray, y: np.ndarray) -> None:
    kind(max_iter=EPOCHS, n_iter_no_change=EPOCHS, random_state=0).fit(X, y)


def fit_in_pieces(kind: type, X: np.ndarray, y: np.ndarray) -> None:
    mlp = kind(random_state=0)
    mlp.partial_fit(X[:32], y[:32], **({"classes": np.unique(y)} if y.dtype.kind == "i" else {}))
    for first in range(32, 32 * CALLS, 32):
        mlp.partial_fit(X[first : first + 32], y[first : first + 32])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", default=["letter", "adult", "california"])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    n_threads = use_cores(None)
    warnings.simplefilter("ignore")

    def row(label, task, count, name, X, y):
        cells = [label]
        for dtype in (np.float64, np.float32):
            data = X.astype(dtype), y.astype(dtype) if name == "MLPRegressor" else y

            def theirs(threads, data=data):
                with threadpool_limits(threads):
                    task(getattr(neural_network, name), *data)

            rivals = {f"theirs/{n}": lambda n=n, run=theirs: run(n) for n in {1, n_threads}}
            rivals["ours"] = lambda data=data: task(getattr(drop_in, name), *data)
            seconds = best_seconds(rivals, arguments.rounds)
            cells += [f"{1e3 * seconds['ours'] / count:.2f}"]
            cells += [f"{seconds['theirs'] / seconds['ours']:.1f}"]
        return cells

    print(describe_machine(n_threads))
    tables = {table: prepared(arguments.folder, table) for table in arguments.tables}
    rows = [row(f"{table}, an epoch", fit, EPOCHS, *data) for table, data in tables.items()]
    rows.append(row("partial_fit, a call", fit_in_pieces, CALLS, *tables[arguments.tables[0]]))
    ratio = "times scikit-learn"
    print_table(["task", "float64, ms", ratio, "float32, ms", ratio], rows)


if __name__ == "__main__":
    main()
