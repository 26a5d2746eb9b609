"""The CPU time and the score of whole fits on the clean tables, beside the release and LightGBM.

    python benchmarks/fits.py FOLDER [--seeds N]

Each fit has one thread, and they run one after another.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
from harness import describe_machine, print_table, release
from suite import score, scored_tables

FITS = """
import json, sys, pathlib, accuracy
folder, model, seed, *tables = sys.argv[1:]
print(json.dumps([accuracy.run(pathlib.Path(folder), model, t, int(seed)) for t in tables]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()

    def totals(model: str, environment: dict | None = None) -> tuple[float, float]:
        results = []
        for seed in range(arguments.seeds):
            command = [sys.executable, "-c", FITS, folder, model, str(seed), *scored_tables(folder)]
            printed = subprocess.check_output(command, cwd=Path(__file__).parent, env=environment)
            results += json.loads(printed)
        means = pd.DataFrame(results).groupby("table")[["error", "seconds"]].mean()
        return score(means["error"]), means["seconds"].sum()

    def row(preset: str, rival: str, theirs: tuple[float, float]) -> list[str]:
        ours = totals(preset)
        figures = [[f"{error:.4f}", f"{seconds:.1f}"] for error, seconds in (ours, theirs)]
        return [preset, *figures[0], rival, *figures[1], f"{ours[1] / theirs[1]:.2f}"]

    with release() as environment:
        rows = [row("default", "the release's default", totals("default", environment))]
    rows.append(row("fast", "LightGBM", totals("lightgbm")))
    print(describe_machine(1))
    print_table(["preset", "score", "seconds", "beside", "score", "seconds", "time ratio"], rows)


if __name__ == "__main__":
    main()
