"""The CPU time and the error of whole fits on the clean tables, table by table, beside LightGBM.

    python benchmarks/fits.py FOLDER [--seeds N]

Each fit has one thread, and they run one after another. A ratio's typical value is its geometric
mean, so that no one table decides it.
"""

import argparse
from pathlib import Path

import accuracy
from harness import describe_machine, print_table
from scipy.stats import gmean
from suite import score, scored_tables

PRESETS = "fast", "default"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=1, help="for our presets; LightGBM gets one")
    parser.add_argument("--log", type=Path, help="keeps each result, so that a run can resume")
    arguments = parser.parse_args()
    tables = list(scored_tables(arguments.folder))
    runs = [("lightgbm", 0), *((p, seed) for p in PRESETS for seed in range(arguments.seeds))]
    jobs = [(model, table, seed) for table in tables for model, seed in runs]
    results = accuracy.run_all(arguments.folder, jobs, 1, arguments.log)
    seconds, errors = (results[name].unstack("model").loc[tables] for name in ("seconds", "error"))
    ratios = seconds[list(PRESETS)].div(seconds.lightgbm, axis=0).sort_values("default")

    rows = [
        [t, f"{seconds.lightgbm[t]:.2f}", *(f"{r:.1f}" for r in ratios.loc[t])]
        for t in ratios.index
    ]
    rows.append(["geometric mean", "", *(f"{gmean(ratios[preset]):.2f}" for preset in PRESETS)])
    rows.append(["score", *(f"{score(errors[model]):.4f}" for model in ("lightgbm", *PRESETS))])
    print(describe_machine(1))
    print_table(["table", "LightGBM's seconds", *(f"{preset} over it" for preset in PRESETS)], rows)
    print()
    accuracy.report(results, tables)


if __name__ == "__main__":
    main()
