"""`predict_proba` on a data frame, many rows and one, beside LightGBM and CatBoost.

    python benchmarks/frames.py FOLDER

Every model has default settings and one thread. LightGBM's time includes turning text into
categories, which it needs. CatBoost gets rows with no gaps, and dates as numbers.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from harness import best_seconds, describe_machine, print_table
from suite import Split, read_split

from tightknit import Classifier

N_ROWS, N_CALLS = 325_000, 300


def each_call(runs: dict[str, tuple[Callable, list]]) -> dict[str, float]:
    """Seconds, with a new input at each call, as a server has."""

    def run(predict: Callable, inputs: list) -> None:
        for given in inputs:
            predict(given)

    seconds = best_seconds({name: partial(run, *pair) for name, pair in runs.items()}, 5)
    return {name: total / len(runs[name][1]) for name, total in seconds.items()}


def single_rows(frame: pd.DataFrame) -> list[pd.DataFrame]:
    return [pd.DataFrame([row]) for row in frame.head(N_CALLS).to_dict("records")]


def with_a_date(split: Split) -> Split:
    def dated(X: pd.DataFrame) -> pd.DataFrame:
        hours = np.random.default_rng(0).integers(20_000, size=len(X))
        return X.assign(date=pd.Timestamp("2022-01-01") + pd.to_timedelta(hours, "h"))

    return Split(False, dated(split.X), split.y, dated(split.X_test), split.y_test)


def fitted(X: object, y: np.ndarray) -> Callable:
    return Classifier(n_jobs=1, random_state=0).fit(X, y).predict_proba


def many_rows(split: Split, ours: Callable) -> list:
    frame = split.X_test.sample(N_ROWS, replace=True, random_state=0)
    theirs = peers.lightgbm(split, 0).fit(split.X, split.y).predict_proba
    seconds = each_call({"ours": (ours, [frame]), "theirs": (theirs, [frame])})
    return [f"{N_ROWS:,} rows of adult", seconds["ours"], "LightGBM", seconds["theirs"]]


def one_row(name: str, split: Split, ours: Callable) -> list[list]:
    def for_trees(X: pd.DataFrame) -> pd.DataFrame:
        return X.astype(dict.fromkeys(X.select_dtypes("datetime"), np.int64))

    numeric, rows = replace(split, X=for_trees(split.X)), split.X_test.dropna().head(N_CALLS)
    trees = peers.catboost(numeric, 0).fit(numeric.X, split.y)[-1]
    predict = partial(trees.predict_proba, thread_count=1)
    seconds = each_call(
        {
            "frame": (ours, single_rows(rows)),
            "dictionary": (ours, rows.to_dict("records")),
            "their frame": (predict, single_rows(for_trees(rows))),
            "their list": (predict, for_trees(rows).to_numpy(object).tolist()),
        }
    )
    return [
        [f"{name}, as a frame", seconds["frame"], "CatBoost", seconds["their frame"]],
        [
            f"{name}, as a dictionary",
            seconds["dictionary"],
            "CatBoost, on a list",
            seconds["their list"],
        ],
    ]


def wide_row() -> list:
    X = np.random.default_rng(0).normal(size=(3000, 500))
    frame = pd.DataFrame(X).add_prefix("column ")
    predict = fitted(frame, X[:, 0] > X[:, 1])
    arrays = np.split(X[:N_CALLS], N_CALLS)
    seconds = each_call({"frame": (predict, single_rows(frame)), "array": (predict, arrays)})
    return ["one row of 500 numbers, as a frame", seconds["frame"], "our array", seconds["array"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    adult = read_split(parser.parse_args().folder, "adult")
    warnings.simplefilter("ignore")
    ours, dated = fitted(adult.X, adult.y), with_a_date(adult)
    rows = [many_rows(adult, ours), *one_row("one row of adult", adult, ours)]
    rows += [*one_row("the same with a date", dated, fitted(dated.X, dated.y)), wide_row()]
    print(describe_machine(1))
    print_table(
        ["input", "ms", "beside", "its ms", "our time over its"],
        ([a, f"{1e3 * x:,.3f}", b, f"{1e3 * y:,.3f}", f"{x / y:.2f}"] for a, x, b, y in rows),
    )


if __name__ == "__main__":
    main()
