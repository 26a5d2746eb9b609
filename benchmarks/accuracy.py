"""Error, log loss and CPU seconds on a folder of tables, for our presets and for peers.

    python benchmarks/accuracy.py FOLDER [--models fast default lightgbm ...]

Each fit has one thread. `suite.py` describes the folder. Peers that are not named take their
figures from the folder's `peers.csv`, if it has one. Those were timed on another machine, so their
times are left out.
"""

import argparse
import warnings
from pathlib import Path

import pandas as pd
from harness import describe_machine, print_table
from peers import PEERS
from suite import measure, read_split, run_jobs, score, scored_tables, warm_up

from tightknit import Classifier, Regressor

PRESETS = ("plain", "fast", "default", "best")


def run(folder: Path, model: str, table: str, seed: int) -> dict:
    warnings.simplefilter("ignore")
    split = read_split(folder, table)
    if model in PRESETS:
        kind = Regressor if split.is_regression else Classifier
        estimator = kind(preset=model, n_jobs=1, random_state=seed)
        warm_up(estimator, split)
    else:
        estimator = PEERS[model](split, seed)
    return {"model": model, "table": table, "seed": seed, **measure(estimator, split)._asdict()}


def run_all(folder: Path, jobs: list[tuple], n_workers: int, log: Path | None) -> pd.DataFrame:
    """The mean over seeds for each model and table."""
    results = run_jobs(run, folder, jobs, n_workers, log).drop(columns="seed")
    return results.groupby(["model", "table"], sort=False).mean()


def with_recorded(results: pd.DataFrame, path: Path, models: list) -> pd.DataFrame:
    recorded = pd.read_csv(path).rename(columns={"dataset": "table"}).drop(columns="cpu_seconds")
    recorded = recorded.set_index(["model", "table"])
    return pd.concat([results.loc[models], recorded.drop(models, level="model", errors="ignore")])


def report(results: pd.DataFrame, tables: list[str]) -> None:
    models = results.index.unique("model")
    wide = {name: results[name].unstack("model").loc[tables, models] for name in results}
    for name, digits in (("error", 4), ("log_loss", 4), ("calibration", 4), ("seconds", 1)):
        shown = wide[name].dropna(how="all").dropna(how="all", axis=1)
        rows = [[table, *(f"{v:.{digits}f}" for v in row)] for table, row in shown.iterrows()]
        print_table([name, *shown], rows)
        print()
    summary = pd.DataFrame(
        {
            "score": wide["error"].apply(score),
            "without poker": wide["error"].drop("poker", errors="ignore").apply(score),
            "log loss": wide["log_loss"].apply(
                lambda v: v.prod(min_count=1) ** (1 / max(1, v.count()))
            ),
            "CPU seconds": wide["seconds"].sum(min_count=1),
        }
    )
    rows = [[model, *(f"{value:.4g}" for value in row)] for model, row in summary.iterrows()]
    print_table(["model", *summary], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    choices = [*PRESETS, *PEERS]
    parser.add_argument("--models", nargs="+", choices=choices, default=["default", "lightgbm"])
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=3, help="for our presets; peers get one")
    parser.add_argument("--workers", type=int, default=1, help="fits to run side by side")
    parser.add_argument("--log", type=Path, help="keeps each result, so that a run can resume")
    arguments = parser.parse_args()
    folder, models = arguments.folder, arguments.models
    tables = arguments.tables or list(scored_tables(folder))

    jobs = [
        (model, table, seed)
        for model in models
        for seed in range(arguments.seeds if model in PRESETS else 1)
        for table in tables
    ]
    print(describe_machine(1))
    results = run_all(folder, jobs, arguments.workers, arguments.log)
    if (folder / "peers.csv").exists():
        results = with_recorded(results, folder / "peers.csv", models)
    report(results, tables)


if __name__ == "__main__":
    main()
