"""Our error on tables from work, over that of recorded peers, and our CPU seconds.

    python benchmarks/work.py FOLDER [--models default best] [--families text time arena pricing]

The folder is laid out as `suite.py` describes, and has the peers' results in `peers.csv`. Our
models get each table as `pd.read_csv` leaves it, with only its time column, its exposure and a
pricing table's loss named. A model is a preset, with `+text` for a pretrained encoder, `+interval`
for the coverage of 90% intervals, `+monotone` for the table's directions, or `+rates` for weights
in place of the exposure.
The peers' times come from another machine, so only ours are shown.
"""

import argparse
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from harness import describe_machine, print_table
from scipy.stats import gmean
from sklearn.metrics import mean_tweedie_deviance
from suite import Split, error_of, read_split, run_jobs, scored_tables, warm_up
from threadpoolctl import threadpool_limits

from tightknit import Classifier, Regressor

TEXT_MODEL = "Xenova/all-MiniLM-L6-v2"
FAMILIES = "text", "time", "arena", "large", "pricing", "development", "untouched"
POWERS = {"poisson": 1, "tweedie": 1.5}


def deviance_of(model, split: Split, table: dict, is_of_rates: bool) -> float:
    """Fits it. The deviance is that of the rate, weighted by the exposure."""
    name, X_test = table.get("exposure"), split.X_test
    exposures, test_exposures = (X[name] if name else np.ones(len(X)) for X in (split.X, X_test))
    if is_of_rates:
        rates = model.fit(split.X, split.y / exposures, sample_weight=name).predict(X_test)
    else:
        model.set_params(exposure=name).fit(split.X, split.y)
        rates = model.predict(X_test) / test_exposures
    options = {"sample_weight": test_exposures, "power": POWERS[table["task"]]}
    return mean_tweedie_deviance(split.y_test / test_exposures, rates, **options)


def coverage_of(model, split: Split) -> float:
    low, high = model.predict(split.X_test).T
    return float(np.mean((low <= split.y_test) & (split.y_test <= high)))


def run(folder: Path, name: str, table: str, seed: int, fold: int | None = None) -> dict:
    warnings.simplefilter("ignore")
    split, (preset, _, extra) = read_split(folder, table, fold), name.partition("+")
    settings = {"preset": preset, "n_jobs": 1, "random_state": seed}
    facts = scored_tables(folder)[table]
    settings["time_column"] = facts.get("time")
    settings |= {"loss": facts["task"]} if facts["task"] in POWERS else {}
    settings |= {"monotone": facts.get("monotone")} if extra == "monotone" else {}
    settings |= {"quantiles": (0.05, 0.95)} if extra == "interval" else {}
    model = (Regressor if split.is_regression else Classifier)(**settings)
    warm_up(model, split)
    if extra == "text":
        model.set_params(text_model=TEXT_MODEL)
    with threadpool_limits(1):
        began = time.process_time()
        if facts["task"] in POWERS:
            value = deviance_of(model, split, facts, extra == "rates")
        else:
            model.fit(split.X, split.y)
            value = (coverage_of if extra == "interval" else error_of)(model, split)
        seconds = time.process_time() - began
    return {"model": name, "table": table, "seed": seed, "value": value, "seconds": seconds}


def run_all(folder: Path, jobs: list[tuple], n_workers: int, log: Path | None) -> pd.DataFrame:
    results = run_jobs(run, folder, jobs, n_workers, log).groupby(["table", "model"], sort=False)
    return results.agg({"value": gmean, "seconds": "mean"})


def report(family: str, results: pd.DataFrame, peers: pd.DataFrame, tasks: pd.Series) -> None:
    values, seconds = (results[name].unstack("model", sort=False) for name in ("value", "seconds"))
    errors = peers.error.unstack("model").loc[values.index]
    are_errors = [name for name in values if not name.endswith("+interval")]
    shown = values.copy()
    shown[are_errors] = values[are_errors].div(errors.min(axis=1), axis=0)
    rows = [[t, errors.loc[t].idxmin(), *(f"{v:.3f}" for v in row)] for t, row in shown.iterrows()]
    means = [gmean(shown[name]) if name in are_errors else shown[name].mean() for name in shown]
    rows.append(["mean", "", *(f"{mean:.3f}" for mean in means)])
    is_regression = tasks[values.index] == "regression"
    summaries = {"mean": gmean, "median": np.median}
    if 0 < is_regression.sum() < len(values):
        summaries["regression"] = lambda ratios: gmean(ratios[is_regression])
        summaries["classification"] = lambda ratios: gmean(ratios[~is_regression])
    for peer, (label, summary) in product(errors.dropna(axis=1), summaries.items()):
        found = {name: f"{summary(values[name] / errors[peer]):.3f}" for name in are_errors}
        rows.append([f"{label}, over", peer, *(found.get(name, "") for name in values)])
    rows.append(["CPU seconds", "", *(f"{total:.0f}" for total in seconds.sum())])
    print_table([family, "peer", *shown], rows)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=["default"])
    parser.add_argument(
        "--families", nargs="+", choices=FAMILIES, default=["text", "time", "arena", "pricing"]
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1, help="fits to run side by side")
    parser.add_argument("--log", type=Path, help="keeps each result, so that a run can resume")
    arguments = parser.parse_args()
    folder = arguments.folder
    peers = pd.read_csv(folder / "peers.csv", index_col=["dataset", "model"])
    peers = peers[~peers.index.get_level_values("model").str.startswith("tightknit")]
    tasks = pd.Series({name: table["task"] for name, table in scored_tables(folder).items()})
    print(describe_machine(1))
    for family in arguments.families:
        tables = [name for name, t in scored_tables(folder).items() if t["family"] == family]
        only_for = {"text": "text", "interval": "time", "monotone": "pricing", "rates": "pricing"}
        models = [
            m for m in arguments.models if only_for.get(m.partition("+")[2], family) == family
        ]
        jobs = [(m, t, seed) for m in models for seed in range(arguments.seeds) for t in tables]
        if jobs:
            report(family, run_all(folder, jobs, arguments.workers, arguments.log), peers, tasks)


if __name__ == "__main__":
    main()
