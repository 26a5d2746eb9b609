"""The errors and the CPU time of `Autoencoder`, beside its peers.

    python benchmarks/autoencoding.py FOLDER [PART...] [--preset NAME] [--seeds N] [--development]

FOLDER has the mixed tables, and the anomaly tables in `tasks`. The parts are anomaly, novelty,
imputation, reasons and scoring. The detectors' errors are those of peers.csv, and a LightGBM for
each column is run here. `--development` never opens a test file: it splits the training files.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import blas_defaults  # noqa: F401

# isort: split
import numpy as np
import pandas as pd
from harness import describe_machine, print_table
from scipy.stats import gmean
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from tightknit import Autoencoder

MIXED = ["adult", "bank", "diamonds", "california", "abalone"]
MIXED += ["work/hotel_rates", "work/online_shoppers", "work/car_claims"]


def split(folder: Path, is_development: bool) -> list[pd.DataFrame]:
    train = pd.read_csv(folder / "train.csv.gz")
    if not is_development:
        return [train, pd.read_csv(folder / "test.csv.gz")]
    is_test = np.random.default_rng(0).permutation(len(train)) % 3 == 0
    return [train[~is_test], train[is_test]]


def anomaly_tables(arguments: argparse.Namespace):
    """Yield each table's name, and the features and the labels of its training and test rows."""
    for table in json.loads((arguments.folder / "tasks/suite.json").read_text()):
        if table["family"] == "anomaly":
            parts = split(arguments.folder / "tasks" / table["name"], arguments.development)
            features = [part.drop(columns="is_anomaly").to_numpy(float) for part in parts]
            yield table["name"], *features, *(part.is_anomaly.to_numpy() for part in parts)


def models(arguments: argparse.Namespace, **settings) -> list[Autoencoder]:
    settings |= {"preset": arguments.preset, "n_jobs": 1}
    return [Autoencoder(random_state=seed, **settings) for seed in range(arguments.seeds)]


def timed(function, *arguments):
    began = time.process_time()
    return function(*arguments), time.process_time() - began


def peers(arguments: argparse.Namespace, family: str) -> pd.DataFrame:
    found = pd.read_csv(arguments.folder / "tasks/peers.csv").query("family == @family")
    return found.pivot(index="dataset", columns="model", values="error")


def show(table: pd.DataFrame) -> None:
    rows = [[name, *(f"{value:.3f}" for value in row)] for name, row in table.iterrows()]
    print_table(["", *table.columns], rows)


def detection(arguments: argparse.Namespace, family: str) -> None:
    errors, alarms = peers(arguments, family), {}
    for name, train, test, is_odd, is_odd_in_test in anomaly_tables(arguments):
        settings = {"contamination": 0} if family == "novelty" else {}
        train = train[is_odd == 0] if family == "novelty" else train
        fitted = [model.fit(train) for model in models(arguments, **settings)]
        scores = [model.decision_function(test) for model in fitted]
        errors.loc[name, "ours"] = np.mean([roc_auc_score(is_odd_in_test, s) for s in scores])
        is_like_training = is_odd_in_test == 0 if family == "novelty" else slice(None)
        alarms[name] = np.mean([s[is_like_training] < 0 for s in scores])
    errors["flagged"] = pd.Series(alarms)
    errors.loc["mean"] = means = errors.mean()
    show(errors)
    best = means.drop(["ours", "flagged"]).min()
    print(f"{family}: 1 - AUC over the best single peer's is {means.ours / best:.3f}")


def lightgbm_fills(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    from lightgbm import LGBMRegressor

    filled = test.copy()
    for j in range(train.shape[1]):
        is_known, is_gap = ~np.isnan(train[:, j]), np.isnan(test[:, j])
        model = LGBMRegressor(n_jobs=1, verbose=-1)
        model.fit(np.delete(train[is_known], j, 1), train[is_known, j])
        filled[is_gap, j] = model.predict(np.delete(test[is_gap], j, 1))
    return filled


def imputation(arguments: argparse.Namespace) -> None:
    found = {}
    for name, train, test, *_ in anomaly_tables(arguments):
        centres, scales = train.mean(axis=0), np.where(np.ptp(train, axis=0), train.std(axis=0), 1)
        runs = []
        for seed, model in enumerate(models(arguments)):
            whole, generator = (
                [(x - centres) / scales for x in (train, test)],
                np.random.default_rng(seed),
            )
            holed = [np.where(generator.random(x.shape) < 0.2, np.nan, x) for x in whole]
            both = (
                timed(lambda a, b, m=model: m.fit(a).impute(b), *holed),
                timed(lightgbm_fills, *holed),
            )
            errors = [np.sqrt(np.mean((x - whole[1])[np.isnan(holed[1])] ** 2)) for x, _ in both]
            runs.append([*errors, *(seconds for _, seconds in both)])
        found[name] = np.mean(runs, axis=0)
    table = pd.DataFrame(found, ["ours", "lightgbm", "our seconds", "its seconds"]).T
    table["time ratio"] = table["our seconds"] / table["its seconds"]
    total = table["our seconds"].sum() / table["its seconds"].sum()
    table.loc["geometric mean"] = means = table.apply(gmean)
    show(table)
    recorded = peers(arguments, "imputation").apply(gmean).min()
    print(f"RMSE over LightGBM's: {means.ours / means.lightgbm:.3f} on the same gaps, ", end="")
    print(f"and {means.ours / recorded:.3f} over that of peers.csv. Total time ratio: {total:.2f}")


def corrupted(table: pd.DataFrame, way: str, generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the table with 1% of its cells changed, and a mask of those.

    A "swap" takes another row's cell. A "slip" moves a number by 2 to 5 standard deviations, and
    replaces any other cell by one of its column's distinct values.
    """
    changed = {}
    for name, column in table.items():
        known = column.dropna()
        others = generator.choice(
            (known if way == "swap" else known.drop_duplicates()).to_numpy(), len(column)
        )
        if way == "slip" and column.dtype.kind in "if" and known.nunique() > 2:
            sizes = generator.uniform(2, 5, len(column)) * generator.choice([-1, 1], len(column))
            others = (column + sizes * known.std()).to_numpy()
        is_chosen = (generator.random(len(column)) < 0.01) & column.notna()
        changed[name] = np.where(is_chosen, others, column.to_numpy())
    new = pd.DataFrame(changed, table.index).infer_objects()
    return new, (new != table) & table.notna()


def reasons(arguments: argparse.Namespace) -> None:
    found = {}
    for name in MIXED:
        parts = split(arguments.folder / name, arguments.development)
        for way in "slip", "swap":
            runs = []
            for seed, model in enumerate(models(arguments)):
                generator = np.random.default_rng(seed)
                (train, _), (test, is_wrong) = (
                    corrupted(part[:20_000], way, generator) for part in parts
                )
                is_flagged, has_error = (
                    model.fit(train).predict(test) < 0,
                    is_wrong.any(axis=1).to_numpy(),
                )
                cells = model.explain(test[is_flagged])
                is_first = is_wrong[cells.feature_names].to_numpy()[
                    is_flagged, cells.values.argmax(axis=1)
                ]
                runs.append(
                    [
                        is_first[has_error[is_flagged]].mean(),
                        has_error[is_flagged].mean(),
                        is_flagged[has_error].mean(),
                    ]
                )
            for key, value in zip(
                ("first", "precision", "recall"), np.mean(runs, axis=0), strict=True
            ):
                found.setdefault(name, {})[f"{way}: {key}"] = value
    table = pd.DataFrame(found).T
    table.loc["mean"] = table.mean()
    show(table)
    print("first: of the flagged rows that have a corrupted cell, those whose first reason it is")


def scoring(arguments: argparse.Namespace) -> None:
    """Time the scoring of 100,000 rows, which are a table's rows with a little noise.

    The five nearest neighbours are found by a k-d tree or by brute force, whichever is quicker.
    """
    found, generator = {}, np.random.default_rng(0)
    for name, train, *_ in anomaly_tables(arguments):
        train = (train - train.mean(axis=0)) / np.where(np.ptp(train, axis=0), train.std(axis=0), 1)
        old, new = (generator.choice(train, 100_000) for _ in range(2))
        old, new = (rows + generator.normal(0, 0.05, rows.shape) for rows in (old, new))
        model = models(arguments)[0].fit(old)
        indices = [NearestNeighbors(algorithm=name).fit(old) for name in ("kd_tree", "brute")]
        index = min(indices, key=lambda each: timed(each.kneighbors, new[:500])[1])
        seconds = timed(model.score_samples, new)[1], timed(index.kneighbors, new)[1]
        found[f"{name} ({train.shape[1]} columns)"] = *seconds, seconds[1] / seconds[0]
    table = pd.DataFrame(found, ["our seconds", "neighbours' seconds", "times as fast"]).T
    table.loc["geometric mean"] = table.apply(gmean)
    show(table)


def main() -> None:
    parts = {
        name: lambda given, name=name: detection(given, name) for name in ("anomaly", "novelty")
    }
    parts |= {"imputation": imputation, "reasons": reasons, "scoring": scoring}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--development", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(describe_machine(1))
    Autoencoder(preset="fast", n_jobs=1).fit(np.eye(20))  # loads the kernels
    with threadpool_limits(1):
        for name in arguments.parts:
            parts[name](arguments)


if __name__ == "__main__":
    main()
