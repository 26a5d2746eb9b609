"""What a new process waits for: compiling, loading kernels, a first prediction, and the CLI.

python benchmarks/start_up.py
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from harness import release

PENGUINS = Path(__file__).parent.parent / "examples" / "penguins.csv"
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


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def run(*command: object, environment: Mapping = os.environ) -> tuple[float, str]:
            start = time.perf_counter()
            environment = {**environment, "NUMBA_CACHE_DIR": folder}
            done = subprocess.run(
                list(map(str, command)), env=environment, capture_output=True, text=True, check=True
            )
            return time.perf_counter() - start, done.stdout

        print(f"first fit, compiling kernels: {float(run(sys.executable, '-c', FIT)[1]):.2f} s")
        loading = min(float(run(sys.executable, "-c", FIT)[1]) for _ in range(3))
        print(f"later fit, loading kernels: {loading:.2f} s")
        tightknit = Path(sys.executable).with_name("tightknit")
        print(f"tightknit --help: {min(run(tightknit, '--help')[0] for _ in range(5)):.2f} s")
        train = "train", PENGUINS, "--target", "species", "-o", Path(folder) / "model.safetensors"
        print(f"training on penguins: {min(run(tightknit, *train)[0] for _ in range(4)):.2f} s")
        with release() as released:
            for name, environment in (("today", os.environ), ("in the release", released)):
                python = partial(run, sys.executable, "-c", environment=environment)
                python(SAVE, PENGUINS, model := Path(folder) / f"{name}.safetensors")
                seconds = min(python(PREDICT, model)[0] for _ in range(6))
                print(f"opening a model and predicting one row, {name}: {seconds:.2f} s")


if __name__ == "__main__":
    main()
