"""A folder of tables, and the errors that are taken on them.

The folder has a `suite.json` that lists each table's name, task and target. Each table has a
folder with `train.csv.gz` and `test.csv.gz`. The peers' recorded errors are in `peers.csv`, with
the columns of `public_peers.csv`. The folders `work` and `tasks` within it are laid out alike, and
each of their tables also has a `family`.
"""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from threadpoolctl import threadpool_limits

_LEAST_TEST_ROWS = 100  # with fewer, one row would move the whole score
_DAY_FIRST = {"walmart_sales"}


@dataclass(frozen=True)
class Split:
    is_regression: bool
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray


class Measure(NamedTuple):
    error: float  # the misclassification rate, or RMSE over the test targets' deviation
    log_loss: float
    calibration: float  # the expected calibration error, for two classes
    seconds: float  # of CPU time, for the fit


def scored_tables(folder: Path) -> dict[str, dict[str, Any]]:
    tables = json.loads((folder / "suite.json").read_text())
    return {
        table["name"]: table
        for table in tables
        if isinstance(table["target"], str) and table["test_rows"] >= _LEAST_TEST_ROWS
    }


def read_split(folder: Path, name: str, fold: int | None = None) -> Split:
    """With a `fold`, that fifth of the training file stands in for the test file.

    In a table with a time column, fold 0 is the latest fifth, and each other one ends a tenth
    earlier. The rows after it are left out.
    """
    table = scored_tables(folder)[name]
    train = pd.read_csv(folder / name / "train.csv.gz")
    if fold is None:
        test = pd.read_csv(folder / name / "test.csv.gz")
    elif "time" in table:
        times = pd.to_datetime(train[table["time"]], format="mixed", dayfirst=name in _DAY_FIRST)
        shares = times.rank(method="min", pct=True) + fold / 10
        train, test = train[shares <= 0.8], train[shares.between(0.8, 1, inclusive="right")]
    else:
        test = train.iloc[np.random.default_rng(0).permutation(len(train))[fold % 5 :: 5]]
        train = train.drop(index=test.index)
    y, y_test = (part.pop(table["target"]).to_numpy() for part in (train, test))
    return Split(table["task"] in ("regression", "poisson", "tweedie"), train, y, test, y_test)


def measure(model: Any, split: Split) -> Measure:
    with threadpool_limits(1):
        began = time.process_time()
        model.fit(split.X, split.y)
        seconds = time.process_time() - began
        if split.is_regression:
            rmse = np.sqrt(np.mean(np.square(model.predict(split.X_test) - split.y_test)))
            return Measure(rmse / split.y_test.std(), np.nan, np.nan, seconds)
        probabilities = model.predict_proba(split.X_test)
    truth = split.y_test[:, None] == model.classes_
    error = np.mean(model.classes_[probabilities.argmax(axis=1)] != split.y_test)
    surprise = -np.mean(np.log(np.maximum(np.sum(probabilities * truth, axis=1), 1e-15)))
    is_binary = truth.shape[1] == 2
    calibration = calibration_error(probabilities[:, 1], truth[:, 1]) if is_binary else np.nan
    return Measure(error, surprise, calibration, seconds)


def error_of(model: Any, split: Split) -> float:
    """RMSE, 1 - AUC for two classes, or the log loss for more."""
    if split.is_regression:
        return root_mean_squared_error(split.y_test, model.predict(split.X_test))
    probabilities = model.predict_proba(split.X_test)
    if len(model.classes_) == 2:
        return 1 - roc_auc_score(split.y_test == model.classes_[1], probabilities[:, 1])
    return log_loss(split.y_test, probabilities, labels=model.classes_)


def calibration_error(probabilities: np.ndarray, happened: np.ndarray) -> float:
    """Over ten bins of equal width."""
    bins = np.minimum(probabilities * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, probabilities - happened)).sum() / len(bins))


def score(errors: Iterable[float]) -> float:
    return float(np.exp(np.mean(np.log(np.fromiter(errors, float) + 0.01))) - 0.01)


def warm_up(model: Any, split: Split) -> None:
    """Loads the kernels, as a peer's import loads its own."""
    clone(model).set_params(epochs=1, n_members=1).fit(split.X[::10], split.y[::10])


def run_jobs(
    run: Callable[..., dict], folder: Path, jobs: list[tuple], n_workers: int, log: Path | None
) -> pd.DataFrame:
    """A row for each model, table and seed. Those that the log has are not run again."""
    lines = log.read_text().splitlines() if log and log.exists() else []
    done = {(r["model"], r["table"], r["seed"]): r for r in map(json.loads, lines)}
    todo = (delayed(run)(folder, *job) for job in jobs if job not in done)
    for result in Parallel(n_workers, return_as="generator_unordered", batch_size=1)(todo):
        done[result["model"], result["table"], result["seed"]] = result
        if log:
            with log.open("a") as file:
                print(json.dumps(result, default=float), file=file)
    return pd.DataFrame([done[job] for job in jobs])
