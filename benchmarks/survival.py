"""The integrated Brier score and the CPU time of `SurvivalRegressor`, beside scikit-survival's.

    python benchmarks/survival.py FOLDER [--preset NAME] [--seeds N] [--development]

FOLDER has suite.json, peers.csv and a folder for each table. The Cox model and the survival forest
are run here, and the errors of peers.csv are shown too. `--development` never opens a test file: it
holds out each third of the training files in turn.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from harness import describe_machine, print_table
from scipy.stats import gmean
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored, integrated_brier_score
from sksurv.util import Surv

from tightknit import SurvivalRegressor

TARGETS = ["time", "event"]
Predicted = tuple[np.ndarray, Callable[[], np.ndarray]]  # the curves, and a way to get the risks


def splits(folder: Path, is_development: bool) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    train = pd.read_csv(folder / "train.csv.gz")
    if not is_development:
        yield train, pd.read_csv(folder / "test.csv.gz")
        return
    thirds = np.random.default_rng(0).permutation(len(train)) % 3
    for third in range(3):
        yield train[thirds != third], train[thirds == third]


def outcomes(rows: pd.DataFrame) -> np.ndarray:
    return Surv.from_arrays(rows.event == 1, rows.time)


def scored_times(test: pd.DataFrame) -> np.ndarray:
    return np.linspace(*test.time[test.event == 1].quantile([0.1, 0.8]), 20)


def brier(train: pd.DataFrame, test: pd.DataFrame, survival: np.ndarray) -> float:
    """Return the integrated Brier score, with the training rows' distribution of censoring."""
    times = scored_times(test)
    # scikit-survival refuses later durations, which make no difference at these times.
    end = train.time[train.time < train.time.max()].max()
    within = test.assign(time=test.time.clip(upper=end))
    return integrated_brier_score(outcomes(train), outcomes(within), survival, times)


def ours(train: pd.DataFrame, test: pd.DataFrame, **settings) -> Predicted:
    model = SurvivalRegressor(n_jobs=1, **settings).fit(train.drop(columns=TARGETS), train[TARGETS])
    X = test.drop(columns=TARGETS)
    return model.predict_survival(X, scored_times(test)), lambda: model.predict(X)


def peer(train: pd.DataFrame, test: pd.DataFrame, model) -> Predicted:
    """Fit one of scikit-survival's models to one-hot, standardised columns with no gaps."""
    both = pd.get_dummies(pd.concat([train, test]).drop(columns=TARGETS), dtype=float)
    both = both.fillna(both[: len(train)].median()).to_numpy(float)
    means, deviations = both[: len(train)].mean(axis=0), both[: len(train)].std(axis=0)
    X_train, X = np.split((both - means) / np.maximum(deviations, 1e-2), [len(train)])
    curves = model.fit(X_train, outcomes(train)).predict_survival_function(X, return_array=True)
    places = np.searchsorted(model.unique_times_, scored_times(test), "right")
    return np.where(places > 0, curves[:, places - 1], 1.0), lambda: model.predict(X)


def measure(folder: Path, arguments: argparse.Namespace) -> pd.DataFrame:
    """Return each model's mean error, concordance and CPU seconds for a fit and the curves."""
    runs = []
    for train, test in splits(folder, arguments.development):
        for seed in range(arguments.seeds):
            forest = RandomSurvivalForest(min_samples_leaf=15, n_jobs=1, random_state=seed)
            for name, run, settings in (
                ("ours", ours, {"preset": arguments.preset, "random_state": seed}),
                ("Cox here", peer, {"model": CoxPHSurvivalAnalysis(alpha=1)}),
                ("forest here", peer, {"model": forest}),
            ):
                start = time.process_time()
                survival, risks = run(train, test, **settings)
                found = {"model": name, "seconds": time.process_time() - start}
                concordance = concordance_index_censored(test.event == 1, test.time, risks())[0]
                runs.append(
                    found | {"error": brier(train, test, survival), "concordance": concordance}
                )
    return pd.DataFrame(runs).groupby("model", sort=False).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--development", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    folder = arguments.folder
    suite = json.loads((folder / "suite.json").read_text())
    names = [table["name"] for table in suite if table["family"] == "survival"]
    for name in names:  # so that no kernel is compiled or loaded on the clock
        train = pd.read_csv(folder / name / "train.csv.gz")
        ours(train, train, preset=arguments.preset, epochs=3)
    results = pd.concat({name: measure(folder / name, arguments) for name in names})
    errors, concordances, seconds = (
        results[figure].unstack(sort=False) for figure in ("error", "concordance", "seconds")
    )
    if not arguments.development:
        peers = pd.read_csv(folder / "peers.csv").query("family == 'survival'")
        errors = errors.join(peers.pivot(index="dataset", columns="model", values="error"))
    errors.loc["geometric mean"] = gmean(errors)
    errors["over the best peer"] = errors.ours / errors.drop(columns="ours").min(axis=1)
    concordances.loc["mean"] = concordances.mean()
    seconds.loc["all"], seconds.loc["geometric mean"] = seconds.sum(), gmean(seconds)
    seconds["over the forest's"] = seconds.ours / seconds["forest here"]
    print(describe_machine(1))
    for title, frame in ("Brier", errors), ("concordance", concordances), ("seconds", seconds):
        rows = ([name, *(f"{value:.4f}" for value in row)] for name, row in frame.iterrows())
        print_table([title, *frame], rows)
        print()


if __name__ == "__main__":
    main()
