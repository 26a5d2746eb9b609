"""The peak memory of a default fit, beyond its input, one encoded copy and the model's own needs.

    python benchmarks/memory.py [CASE ...]

The model's needs are each member's weights and Adam's two moments. Each case runs in a new
process, for three epochs. It needs Linux.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from harness import print_table
from scaling import sparse_rows

from tightknit import Classifier


def dense_rows(n_rows: int, n_columns: int) -> tuple:
    X = np.random.default_rng(0).standard_normal((n_rows, n_columns), np.float32)
    return X, X[:, :5].argmax(axis=1)


CASES = {
    "800,000 x 30": lambda: dense_rows(800_000, 30),
    "2,000,000 x 10": lambda: dense_rows(2_000_000, 10),
    "100,000 x 784": lambda: dense_rows(100_000, 784),
    "100,000 x 1,000,000, sparse": lambda: sparse_rows(1_000_000, 50),
}


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def measure(case: str) -> list[str]:
    Classifier(epochs=3).fit(*dense_rows(300, 5))
    libraries = resident_bytes("VmRSS")
    X, y = CASES[case]()
    model = Classifier(epochs=3, random_state=0).fit(X, y)._model
    peak = resident_bytes("VmHWM")
    if isinstance(X, np.ndarray):
        given, encoded = X.nbytes, 4 * len(X) * model.members[0].architecture.n_features
    else:
        given = encoded = X.data.nbytes + X.indices.nbytes
    known = given + y.nbytes, encoded, 3 * sum(m.theta.nbytes for m in model.members), libraries
    return [case, *(f"{size / 1e6:,.0f}" for size in (peak, *known, peak - sum(known)))]


def in_a_new_process(task: Callable, *arguments: object) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(task, *arguments).result()


if __name__ == "__main__":
    header = "MB", "peak", "input", "encoded", "model and optimiser", "libraries", "the rest"
    print_table(header, (in_a_new_process(measure, case) for case in sys.argv[1:] or CASES))
