"""The share of test rows that lie between the predicted quantiles 0.05 and 0.95.

python benchmarks/intervals.py FOLDER [--preset default] [TABLE ...]
"""

import argparse
from pathlib import Path

import numpy as np
from harness import print_table
from suite import read_split

from tightknit import Regressor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", default=["california", "diamonds"])
    parser.add_argument("--preset", default="default")
    arguments = parser.parse_args()

    def row(table: str) -> list[str]:
        split = read_split(arguments.folder, table)
        model = Regressor(preset=arguments.preset, quantiles=(0.05, 0.95), random_state=0)
        low, high = model.fit(split.X, split.y).predict(split.X_test).T
        covered = np.mean((low <= split.y_test) & (split.y_test <= high))
        return [table, f"{covered:.1%}", f"{np.mean(high - low) / split.y_test.std():.2f}"]

    print_table(["table", "covered", "width, in deviations"], map(row, arguments.tables))


if __name__ == "__main__":
    main()
