"""What reading a CSV file adds to a prediction, beside the time that `pyarrow.csv` takes for it.

    python benchmarks/reading.py [--rows N]

Each table has 30 columns. The added time is that of `predict(Files(path))`, less that of `predict`
on the same rows once they are typed. Each time is the least of five, taken in turn.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from harness import print_table
from pyarrow import csv

from tightknit import Files, Regressor


def table(kind: str, n_rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.standard_normal((n_rows, 30), np.float32)).add_prefix("x")
    if kind == "numbers":
        return rows
    for name in rows.columns[:8]:
        rows[name] = random.integers(1000, size=n_rows)
    for name in rows.columns[8:16]:
        rows[name] = random.choice([f"label {n}" for n in range(12)], n_rows)
    for name in rows.columns[16:20]:
        rows[name] = rows[name].round(2).mask(random.random(n_rows) < 0.1)
    seconds = random.integers(10**8, size=n_rows).astype("timedelta64[s]")
    return rows.assign(x20=np.datetime64("2020-01-01T00:00:00") + seconds)


def measure(path: Path, rows: pd.DataFrame) -> list[str]:
    model = Regressor(preset="plain", hidden=(32,), epochs=1).fit(rows[:10_000], rows.x29[:10_000])
    typed = model._fitted.reader.read(rows)
    calls = (
        lambda: csv.read_csv(path),
        lambda: model.predict(typed),
        lambda: model.predict(Files(path)),
    )
    times = np.empty((5, len(calls)))
    for place in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[place[1]]()
        times[place] = time.perf_counter() - start
    arrow, in_memory, from_file = times.min(axis=0)
    added = from_file - in_memory
    return [
        f"{path.stat().st_size / 1e6:,.0f}",
        f"{arrow:.2f}",
        f"{added:.2f}",
        f"{added / arrow:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    n_rows, lines = parser.parse_args().rows, []
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for kind, quoting in (("numbers", "none"), ("mixed", "none"), ("mixed", "needed")):
            rows = table(kind, n_rows)
            csv.write_csv(pa.table(rows), path, csv.WriteOptions(quoting_style=quoting))
            lines.append([kind + ", text in quotes" * (quoting != "none"), *measure(path, rows)])
    print_table(["columns", "MB", "Arrow, s", "added, s", "over Arrow's"], lines)


if __name__ == "__main__":
    main()
