"""What a new process waits for: compiling on the first fit, loading on later ones, and the CLI.

python benchmarks/start_up.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PENGUINS = Path(__file__).parent.parent / "examples" / "penguins.csv"
FIT = """
import numpy as np
from tightknit import Classifier
X = np.random.default_rng(0).normal(size=(300, 4))
Classifier().fit(X, X.argmax(axis=1)).predict(X)
from tightknit.kernels.compiler import seconds_compiling
print(seconds_compiling())
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def run(*command: object) -> tuple[float, str]:
            start = time.perf_counter()
            environment = os.environ | {"NUMBA_CACHE_DIR": folder}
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


if __name__ == "__main__":
    main()
