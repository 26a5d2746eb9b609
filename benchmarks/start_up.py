"""What a new process waits for: compiling, loading kernels, a first prediction, and the CLI.

python benchmarks/start_up.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import print_table

PENGUINS = Path(__file__).parent.parent / "examples" / "penguins.csv"
COMMAND = "from tightknit.cli import main; main()"
FIT = """
import numpy as np
from tightknit import Classifier
X = np.random.default_rng(0).normal(size=(300, 4))
Classifier().fit(X, X.argmax(axis=1)).predict(X)
from tightknit.kernels.compiler import seconds_compiling
print(seconds_compiling())
"""
SAVE = """
import sys, pandas, tightknit
X = pandas.read_csv(sys.argv[1])
bills = X[["bill_length_mm", "bill_depth_mm"]].to_numpy()
tightknit.Classifier().fit(bills, X.species).save(sys.argv[2])
"""
PREDICT = """
import sys, numpy, tightknit
tightknit.load(sys.argv[1]).predict(numpy.array([[40.0, 18.0]]))
"""


def waits() -> dict[str, float]:
    """The seconds of each wait, with a kernel cache that starts empty."""
    with tempfile.TemporaryDirectory() as folder:
        model, environment = Path(folder, "model"), {**os.environ, "NUMBA_CACHE_DIR": folder}

        def run(*arguments: object) -> tuple[float, str]:
            start, command = time.perf_counter(), [sys.executable, "-c", *map(str, arguments)]
            printed = subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL)
            return time.perf_counter() - start, printed.decode()

        def best(*arguments: object) -> float:
            return min(run(*arguments)[0] for _ in range(3))

        found = {"compiling kernels, in the first fit and prediction": float(run(FIT)[1])}
        found["loading them, in a later process"] = min(float(run(FIT)[1]) for _ in range(2))
        found["tightknit --help"] = best(COMMAND, "--help")
        train = "train", PENGUINS, "--target", "species", "-o", model
        found["tightknit train on penguins, start to end"] = best(COMMAND, *train)
        run(SAVE, PENGUINS, model)
        return found | {"a new process that opens a model and predicts a row": best(PREDICT, model)}


def main() -> None:
    print_table(["wait", "seconds"], ([name, f"{s:.2f}"] for name, s in waits().items()))


if __name__ == "__main__":
    main()
