"""A 30-128-128-1 network on rows streamed under a 1 GB limit, beside the same rows in memory.

    python benchmarks/streaming.py [--rows N] [--epochs N]

Each run is a new process, timed from the file to the model. The files are sorted by their target.
It needs Linux and, at 20 million rows, 12 GB of memory and 10 GB in the temporary folder.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from harness import print_table
from memory import in_a_new_process, resident_bytes
from pyarrow import csv, parquet

from tightknit import Files, Regressor

GROUP_ROWS = 1_000_000


def table(n_rows: int, seed: int) -> pd.DataFrame:
    X = np.random.default_rng(seed).standard_normal((n_rows, 30), np.float32)
    return pd.DataFrame(X).add_prefix("x").assign(y=X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]))


def write(path: Path, n_rows: int) -> Path:
    rows = pa.Table.from_pandas(table(n_rows, 0)).sort_by("y")
    if path.suffix == ".csv":
        csv.write_csv(rows, path)
    else:
        parquet.write_table(rows, path, GROUP_ROWS)
    return path


def fit(path: Path, max_memory: str | None, epochs: int) -> list[float]:
    settings = {"preset": "plain", "hidden": (128, 128), "validation_fraction": 0}
    test = table(10_000, 1)
    Regressor(epochs=1, **settings).fit(test.drop(columns="y"), test.y)  # loads the kernels
    model, start = Regressor(epochs=epochs, random_state=0, **settings), time.perf_counter()
    if max_memory:
        model.fit(Files(path, max_memory=max_memory), "y")
    else:
        rows = pd.read_parquet(path)
        y = rows.pop("y")
        model.fit(rows.to_numpy(), y)
    seconds, X = time.perf_counter() - start, test.drop(columns="y")
    error = 1 - model.score(X if max_memory else X.to_numpy(), test.y)
    return [seconds, model.history_[-1]["seconds"] / epochs, resident_bytes("VmHWM"), error]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    n_rows, epochs, lines, usual = arguments.rows, arguments.epochs, [], None
    runs = [("parquet", n_rows, None), ("parquet", n_rows, "1GB"), ("parquet", n_rows // 10, "1GB")]
    with tempfile.TemporaryDirectory() as folder:
        for form, count, limit in [
            *runs,
            ("csv", n_rows // 2, "1GB"),
            ("csv", n_rows // 20, "1GB"),
        ]:
            if not (path := Path(folder, f"{count}.{form}")).exists():
                in_a_new_process(write, path, count)
            whole, epoch, peak, error = in_a_new_process(fit, path, limit, epochs)
            speeds = count / np.array([epoch, whole])
            usual = speeds if usual is None else usual
            times = f"{epoch:.1f}", f"{whole:.0f}", *(f"{share:.0%}" for share in speeds / usual)
            lines.append([form, f"{count:,}", limit, f"{peak / 1e6:,.0f}", *times, f"{error:.1e}"])
    header = "file", "rows", "limit", "peak MB", "an epoch, s", "whole fit, s"
    print_table([*header, "speed in an epoch", "in the whole fit", "1 - R²"], lines)


if __name__ == "__main__":
    main()
